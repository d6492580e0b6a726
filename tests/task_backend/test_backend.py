"""The back end for Django's own tasks, in a real project, with each package that is installed."""

import json
import re
import shlex
import shutil
import sqlite3
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

import pytest

from support import DATA, PATIENCE, ROOT, needs
from support.processes import free_port, is_listening, write
from support.servers import on

needs("django"), needs("django_tasks")
PACKAGES = list(filter(find_spec, ["django.tasks", "django_tasks"]))
SHORT_LEASE = "from katalyst_threads.stores import DjangoStore; KATALYST_STORE = DjangoStore(lease=2, poll=0.1)"


class Project:
    def __init__(self, spawn, folder):
        shutil.copytree(Path(__file__).with_name("project"), folder, dirs_exist_ok=True)
        self.spawn, self.port = spawn, free_port()
        self.environment = {"DJANGO_SETTINGS_MODULE": "settings", "TASKS_PACKAGE": PACKAGES[0]}
        self.use_database("sqlite:///site.db")

    def use_database(self, url):
        parts = urlsplit(url)
        engine = f"django.db.backends.{parts.scheme.replace('sqlite', 'sqlite3')}"
        login = {"USER": parts.username, "PASSWORD": parts.password, "HOST": parts.hostname}
        database = {"ENGINE": engine, "NAME": parts.path[1:], "PORT": parts.port, **login}
        self.environment["DATABASE"] = json.dumps(database)

    def python(self, *arguments, **environment):
        return self.spawn(*arguments, env=self.environment | environment)

    def manage(self, *arguments, **environment):
        return self.python("-m", "django", *arguments, **environment)

    def get(self, path):
        address = f"http://127.0.0.1:{self.port}/{path}"
        with build_opener(ProxyHandler({})).open(address, timeout=PATIENCE) as response:
            return json.load(response)

    def enqueue(self, server, name):
        server.until(lambda: is_listening(self.port))
        return self.get(f"enqueue/{name}")["id"]

    def result(self, server, result_id):
        server.until(lambda: self.get(f"result/{result_id}")["status"] == "SUCCESSFUL")
        return self.get(f"result/{result_id}")


@pytest.fixture
def project(spawn, tmp_path):
    return Project(spawn, tmp_path)


@pytest.mark.parametrize("package", PACKAGES)
def test_the_contract(project, package):
    options = "-q --tb=short --show-capture=no -p no:django -p no:katalyst_threads"
    project.python("-m", "pytest", *options.split(), "cases.py", TASKS_PACKAGE=package).finish(
        timeout=170
    )


DATABASES = on("sqlite", "postgres", "mysql")


@DATABASES
@pytest.mark.parametrize("host", ["runserver", "gunicorn"])
def test_a_web_server_runs_them_with_no_worker(project, server, host):
    project.use_database(server.url)
    address = f"127.0.0.1:{project.port}"
    if host == "runserver":
        web = project.manage("runserver", address)
    else:
        web = project.python("-m", needs(host).__name__, "-w2", "-b", address, "config.wsgi")
    result = project.result(web, project.enqueue(web, "where"))
    assert [each.rpartition(":")[2] for each in result["workers"]] == [str(result["value"])]
    assert "no live process" not in web.output


@DATABASES
def test_a_worker_has_its_own_queue_and_a_task_whose_process_is_killed_runs_again(project, server):
    project.use_database(server.url)
    project.environment["MORE_SETTINGS"] = SHORT_LEASE
    address = f"127.0.0.1:{project.port}"
    web = project.manage("runserver", "--noreload", address, KATALYST_SKIP_TAGS="mail")
    result_id = project.enqueue(web, "die_once")
    assert project.result(web, project.enqueue(web, "where"))["value"] == web.pid
    web.expect('Task "tasks.mail": no live process runs it')
    (first := project.manage("scheduler", "run", "--only-tags", "mail")).finish(status=-9)
    second = project.manage("scheduler", "run", "--only-tags", "mail")
    result = project.result(second, result_id)
    assert [int(each.rpartition(":")[2]) for each in result["workers"]] == [first.pid, second.pid]
    assert (result["value"], result["errors"]) == (second.pid, ["SchedulerError"])


OURS = "TASKS['default']"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            "INSTALLED_APPS.remove('katalyst_threads.django')",
            'Add "katalyst_threads.django" to INSTALLED_APPS',
        ),
        (f"{OURS}['OPTIONS']['thread'] = 2", "has no option 'thread'. Did you mean 'threads'?"),
        (f"{OURS}['OPTIONS']['Threads '] = 0", "threads must be a whole number"),
        (
            f"{OURS}['OPTIONS']['queues']['mail']['packages'] = []",
            "['mail'] has no option 'packages'",
        ),
        (
            f"{OURS}['OPTIONS']['queues']['post'] = {{}}",
            "has 'post', which is no queue. Add it to QUEUES",
        ),
        (f"{OURS}['OPTIONS']['queues'] = ['mail']", "must be a dict"),
        (f"{OURS}['OPTIONS']['packages'] = 'lib'", "must be a list of names"),
        (f"{OURS}['QUEUES'] = 'mail'", "must be a list of names"),
        (f"{OURS}['QUEUES'] += ['x' * 41]", "at most 40 characters"),
        ("KATALYST_STORE = None", "Remove KATALYST_STORE"),
    ],
)
def test_a_mistake_in_the_settings_gets_its_remedy(project, change, words):
    check = project.manage("check", "--fail-level", "WARNING", MORE_SETTINGS=change)
    assert words in check.finish(status=1)


def test_a_function_in_the_main_script_is_refused(project, tmp_path):
    program = """
        import django; django.setup()
        from shop import package
        @package.task
        def work(): pass
        work.enqueue()
    """
    assert "Move it from the main script" in project.python(
        write(tmp_path / "main.py", program)
    ).finish(status=1)


@pytest.mark.parametrize(
    "change",
    [
        f"{OURS}['OPTIONS']['packages'] = ['outside']",
        "KATALYST_OPTIONS['propagate'] += ['outside.tenant']",
    ],
    ids=["it is in packages", "it is imported as the apps load"],
)
def test_a_worker_finds_a_function_outside_the_apps_if(project, change):
    project.environment["MORE_SETTINGS"] = change
    project.manage("shell", "-c", "import outside; outside.work.enqueue()").finish()
    project.manage("scheduler", "run").expect('(outside.work) of job "tasks.default" succeeded')


def test_without_our_back_end_nothing_of_djangos_tasks_is_imported(project):
    program = """import django, sys; django.setup()
from katalyst_threads.django import *
print(scheduler.status(), [e for e in sys.modules if e.startswith(("django.tasks", "django_tasks")) or "django._tasks" in e])"""
    change = "del TASKS; INSTALLED_APPS = ['katalyst_threads.django']"
    assert "() []" in project.python("-c", program, MORE_SETTINGS=change).finish()


def test_without_either_package_the_error_says_what_to_install(project):
    change = "import sys; INSTALLED_APPS.pop(); sys.modules['django.tasks'] = sys.modules['django_tasks'] = None"
    assert "pip install django-tasks" in project.manage("check", MORE_SETTINGS=change).finish(
        status=1
    )


def test_the_guide_from_startproject_to_a_result_a_periodic_task_and_a_test(spawn, tmp_path):
    guide = (ROOT / "docs/django-tasks.md").read_text("utf-8").replace("django.tasks", PACKAGES[0])
    blocks = re.findall(
        r"^```sh\n(.*?)^```", guide.replace("django-admin", "python -m django"), re.S | re.M
    )
    create, (migrate, serve), (enqueue,), (test,) = (
        [shlex.split(each) for each in re.split(r"^python ", block, flags=re.M)[1:]]
        for block in blocks[:4]
    )
    for command in create:
        spawn(*command).finish()
    for name, text in re.findall(r"^```python\n# In ([\w/.]+).*?\n(.*?)^```", guide, re.S | re.M):
        with (tmp_path / name).open("a") as file:
            file.write(text)
    spawn(*migrate).finish()
    server = spawn(*serve, f"127.0.0.1:{(port := free_port())}")
    server.until(lambda: is_listening(port))
    assert "SUCCESSFUL 0" in spawn(*enqueue).finish()
    assert "nightly-count" in spawn("manage.py", "scheduler", "list").finish()
    assert "Ran 1 test" in spawn(*test).finish(timeout=90)


def test_stored_results_open_whole(project, tmp_path):
    fixture = json.loads((DATA / "django-tasks-format-2.json").read_text("utf-8"))
    project.manage("shell", "-c", "from shop.tasks import echo; echo.enqueue()").finish()
    with closing(sqlite3.connect(tmp_path / "site.db")) as database, database:
        for row in fixture["rows"]:
            names, marks = ", ".join(row), ", ".join("?" * len(row))
            database.execute(
                f"INSERT INTO katalyst_calls ({names}) VALUES ({marks})", [*row.values()]
            )
    program = f"""from shop import package
found = map(package.default_task_backend.get_result, {[row["key"] for row in fixture["rows"]]})
print([[e.task.name, e.status.value, e.args, e.attempts, len(e.errors), e._return_value] for e in found])"""
    assert str(fixture["results"]) in project.manage("shell", "-c", program).finish()
