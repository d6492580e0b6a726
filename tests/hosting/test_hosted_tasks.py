"""Tasks in real Flask and Django processes: at boot, in a shell, and under their test runners."""

import json

import pytest

from support import needs
from support.processes import write

STORE = {"KATALYST_STORE": "sqlite:///jobs.db"}
DJANGO = pytest.mark.parametrize("site", ["django"], indirect=True)
TASK = """
@{owner}.task("remind")
def remind(word):
    note("call", os.getpid(), word)
    if word == "hunter2":
        raise ValueError("no such user")
"""
VIEW = {
    "flask": 'app.before_request(lambda: remind.schedule("request") and None)',
    "django": "from django.core.signals import request_started\n"
    'request_started.connect(lambda **_: remind.schedule("request"), weak=False)',
}


def append(site, text, name=None):
    name = name or ("wsgi.py" if site.framework == "flask" else "shop/jobs.py")
    with (site.folder / name).open("a") as file:
        file.write(f"\n{text}\n")


@pytest.fixture(autouse=True)
def task(site):
    append(site, TASK.format(owner="jobs" if site.framework == "flask" else "scheduler"))


def shell(site, code, **env):
    if site.framework == "django":
        return site.command("shell", "-c", f"from shop.jobs import *\n{code}", **env)
    startup = write(site.folder / "startup.py", f"from wsgi import *\n{code}")
    return site.command("shell", PYTHONSTARTUP=str(startup), **env)


def gunicorn(site, *options, **env):
    needs("gunicorn")
    write(
        site.folder / "gunicorn.conf.py", "from katalyst_threads.gunicorn import post_worker_init"
    )
    return site.python(
        "-m", "gunicorn", "-b", site.address, *options, "wsgi", HOME=str(site.folder), **env
    )


def test_without_a_store_schedule_raises_in_a_shell(site):
    assert "would never run: this is a command" in shell(site, "remind.schedule('a')").finish(1)


def test_a_call_at_boot_runs_under_scheduler_run_though_the_web_tier_is_off(site):
    append(site, "remind.schedule('boot')")
    if site.framework == "django":  # Commands import the URLs for their checks.
        append(site, "from shop.jobs import remind; remind.schedule('urls')", "urls.py")
    process = site.command("scheduler", "run", KATALYST_ENABLED="0")
    process.until(lambda: len(site.notes("call")) == 1 + (site.framework == "django"))
    assert "drops" not in process.terminate()


def test_a_switched_off_web_tier_boots_but_refuses_a_requests_call(site):
    append(site, f"remind.schedule('boot')\n{VIEW[site.framework]}")
    server = gunicorn(site, KATALYST_ENABLED="0")
    with pytest.raises(OSError, match="500"):
        site.get(server)
    server.expect("would never run: KATALYST_ENABLED turns the scheduler off here")


def test_a_call_at_boot_runs_in_a_preloaded_worker_and_the_master_does_not_miss_it(site):
    append(site, "remind.schedule('boot')")
    server = gunicorn(site, "--preload")
    server.until(lambda: site.notes("call"))
    assert site.pids("call") == {site.get(server)}
    assert "drops" not in server.terminate()


def test_a_call_from_a_shell_runs_elsewhere_and_the_calls_command_lists_it(site):
    code = (
        "remind.schedule('hunter2', key='bad'); remind.schedule('hunter2', after=600, key='later')"
    )
    shell(site, code, **STORE).finish()
    process = site.command("scheduler", "run", **STORE)
    process.expect("no such user")
    process.terminate()
    table, text, unknown = (
        site.command("scheduler", "calls", *arguments, **STORE)
        for arguments in (["remind"], ["remind", "--failed", "--json"], ["tick"])
    )
    rows = [line.split()[:2] for line in table.finish().splitlines()[1:]]
    assert rows == [["later", "waiting"], ["bad", "failed"]]
    assert [call["key"] for call in json.loads(text.finish())] == ["bad"]
    assert "is no task" in unknown.finish(status=2)


DJANGO_TESTS = """
    from contextlib import suppress
    from django.db import transaction
    from django.test import TestCase, TransactionTestCase
    from katalyst_threads.django import scheduler
    from katalyst_threads.testing import VirtualClock, simulate
    from shop.jobs import remind

    def keys():
        return [call.key for call in remind.calls()]

    class Simulated:
        def setUp(self):
            self.enterContext(simulate(scheduler, VirtualClock(), only=[]))

    class Transactions(Simulated, TransactionTestCase):
        databases = "__all__"

        def test_commit_and_savepoints(self):
            remind.schedule("", key="old")
            with transaction.atomic():
                assert remind.unschedule("old").key == "old"
                with transaction.atomic():
                    remind.schedule("", key="released")
                with suppress(KeyError), transaction.atomic():
                    remind.schedule("", key="rolled back")
                    raise KeyError
                assert keys() == ["old"]
            assert keys() == ["released"]

        def test_rollback(self):
            remind.schedule("", key="old")
            with suppress(KeyError), transaction.atomic():
                remind.schedule("")
                remind.unschedule("old")
                raise KeyError
            assert keys() == ["old"]

        def test_only_the_default_database_counts(self):
            with transaction.atomic(using="other"):
                assert remind.get(remind.schedule(""))

        def test_atomic_requests(self):
            self.client.raise_request_exception = False
            assert [self.client.get(f"/{n}").status_code for n in (0, 1)] == [500, 200]
            assert keys() == ["1"]

    class InTestCase(Simulated, TestCase):
        def test_its_own_transaction_does_not_hold_a_call_back(self):
            assert remind.get(remind.schedule(""))

        def test_the_apps_does_as_for_any_on_commit(self):
            with self.captureOnCommitCallbacks(execute=True):
                self.client.get("/1")
                assert keys() == []
            assert keys() == ["1"]

    class NotStarted(TestCase):
        def test_all_is_in_memory(self):
            import wsgi
            remind.run_now(remind.schedule("", key="key"))
            scheduler.handle("tick").run_now()
            scheduler.handle("slow").pause()
            assert keys() == ["boot", "key"] and not scheduler.is_running
            assert scheduler.status()[1].state == "paused"
"""
DJANGO_URLS = """
    from django.http import HttpResponse
    from django.urls import path
    from shop.jobs import remind

    def view(request, number):
        remind.schedule("", key=number)
        return HttpResponse(1 / number)

    urlpatterns = [path("<int:number>", view)]
"""


@DJANGO
@pytest.mark.parametrize("runner", ["django", "pytest_django"])
def test_djangos_transactions_and_test_runners(site, runner):
    needs(runner)
    append(site, "remind.schedule('boot', key='boot')")
    other = 'DATABASES["other"] = {**DATABASES["default"], "NAME": "other.db"}'
    append(site, f'{other}\nDATABASES["default"]["ATOMIC_REQUESTS"] = True', "settings.py")
    write(site.folder / "urls.py", DJANGO_URLS)
    write(site.folder / "test_shop.py", DJANGO_TESTS)
    if runner == "django":
        assert "Ran 7 tests" in (output := site.command("test", **STORE).finish())
    else:
        assert "7 passed" in (output := site.python("-m", "pytest", **STORE).finish())
    assert not list(site.folder.glob("jobs.db*")) and not (site.folder / "notes").exists()
    assert "drops" not in output
