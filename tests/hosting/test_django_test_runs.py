"""Only a real test run leaves the store alone."""

import pytest

from support import needs
from support.processes import write

pytestmark = pytest.mark.parametrize("site", ["django"], indirect=True)

ENV = {"KATALYST_STORE": "sqlite:///jobs.db", "KATALYST_ENABLED": "0"}
JOBS = """
    from katalyst_threads.django import scheduler

    @scheduler.task("remind")
    def remind():
        pass
"""
LOCMEM = """
from django.core import mail
from django.core.mail.backends.locmem import EmailBackend
EmailBackend().send_messages([mail.EmailMessage("Hello", "", "a@example.com", ["b@example.com"])])
"""
TESTS = """
    from django.test import SimpleTestCase
    from shop.jobs import remind

    class First(SimpleTestCase):
        def test(self):
            assert remind.get(remind.schedule())

    class Second(First):
        pass
"""
COMMAND = "from django.core.management import call_command, execute_from_command_line\n"


@pytest.mark.parametrize(
    ("sign", "arguments"),
    [
        pytest.param(LOCMEM, [], id="locmem"),
        pytest.param(f"import django.test.runner{LOCMEM}", [], id="locmem and django.test"),
        pytest.param("import pytest_django.plugin", [], id="pytest_django"),
        pytest.param("import django.core.management", ["test"], id="an argument"),
    ],
)
def test_a_site_with_a_sign_of_a_test_run_stores_its_call(site, sign, arguments):
    if "pytest_django" in sign:
        needs("pytest_django")
    write(site.folder / "shop/jobs.py", JOBS)
    schedule = "from shop.jobs import remind\nremind.schedule(key='kept')"
    write(site.folder / "send.py", f"{sign}\nimport django\ndjango.setup()\n{schedule}")
    site.python("send.py", *arguments, **ENV).finish()
    assert "kept" in site.command("scheduler", "calls", "remind", **ENV).finish()


@pytest.mark.parametrize(
    ("program", "schedules_at_boot"),
    [
        pytest.param("execute_from_command_line(['', 'test'])", True, id="own command line"),
        pytest.param("django.setup(); call_command('test')", False, id="call_command"),
        pytest.param("django.setup(); unittest.main('test_shop')", False, id="unittest"),
        pytest.param(
            "multiprocessing.set_start_method('spawn')\n"
            "    execute_from_command_line(['', 'test', '--parallel=2'])",
            True,
            id="spawned workers",
        ),
        pytest.param("sys.exit(__import__('pytest').main([]))", True, id="pytest_django"),
    ],
)
def test_a_test_run_leaves_the_store_alone(site, program, schedules_at_boot):
    if "pytest" in program:
        needs("pytest_django")
    write(site.folder / "shop/jobs.py", JOBS + "\n    remind.schedule()" * schedules_at_boot)
    write(site.folder / "test_shop.py", TESTS)
    imports = f"import django, multiprocessing, sys, unittest\n{COMMAND}"
    write(site.folder / "run.py", f"{imports}if __name__ == '__main__':\n    {program}")
    output = site.python("run.py", **ENV).finish()
    assert "Ran 2 tests" in output or "2 passed" in output
    assert not list(site.folder.glob("jobs.db*"))


def test_a_manage_py_that_loads_the_apps_itself_leaves_it_alone_too(site):
    write(site.folder / "shop/jobs.py", f"{JOBS}\n    remind.schedule()")
    write(site.folder / "test_shop.py", TESTS)
    program = f"import django\n{COMMAND}django.setup()\nexecute_from_command_line()"
    write(site.folder / "manage.py", program)
    assert "Ran 2 tests" in site.python("manage.py", "test", **ENV).finish()
    assert not list(site.folder.glob("jobs.db*"))
