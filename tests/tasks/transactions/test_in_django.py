"""A Django project whose store is its own database."""

import json
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from support import needs
from support.processes import write

needs("django")


def settings_of(database):
    url = urlsplit(database.url)
    if url.scheme == "sqlite":
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": str(database.path)}
    return {
        "ENGINE": f"django.db.backends.{url.scheme}",
        "NAME": url.path[1:],
        "USER": url.username,
        "PASSWORD": url.password,
        "HOST": url.hostname,
        "PORT": url.port,
    }


def test_transactions(database, spawn, request):
    kind = request.node.callspec.params["database"]
    if kind == "postgres":
        needs("psycopg_pool")
    env = {"KIND": kind, "DATABASE": json.dumps(settings_of(database))}
    cases = Path(__file__).with_name("django_cases.py")
    process = spawn("-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", cases, env=env)
    assert " passed" in process.finish(timeout=150)


SETTINGS = """
    from katalyst_threads.stores import DjangoStore

    DATABASES = {databases!r}
    if "mysql" in str(DATABASES):
        import pymysql
        pymysql.install_as_MySQLdb()
    KATALYST_STORE = {store}
    INSTALLED_APPS = ["django.contrib.contenttypes", "katalyst_threads.django", "shop"]
    SECRET_KEY, ALLOWED_HOSTS, ROOT_URLCONF = "key", ["*"], "shop.jobs"
    DATABASE_ROUTERS = ["shop.Router"]
"""
ROUTER = """
    class Router:
        def db_for_read(self, model, **hints):
            return "other"
        db_for_write = db_for_read
"""
JOBS = """
    import queue
    from django.http import HttpResponse
    from django.urls import path
    from katalyst_threads.django import scheduler

    ran = queue.Queue()

    @scheduler.task("remind")
    def remind(value):
        ran.put(value)

    def view(request, value):
        remind.schedule(value, key=value)
        assert remind.get(value) is None
        if value == "fails":
            raise ValueError
        return HttpResponse()

    urlpatterns = [path("<value>", view)]
"""
SERVE = """
    import django
    from django.core.management import call_command
    from django.test import Client
    from katalyst_threads.django import scheduler, start

    django.setup()
    from shop.jobs import ran, remind

    remind.schedule("later", key="later", after=3600)
    call_command("migrate")
    call_command("makemigrations", "--check")
    call_command("flush", "--no-input")
    start()
    client = Client(raise_request_exception=False)
    assert [client.get(path).status_code for path in ("/fails", "/works")] == [500, 200]
    assert ran.get(timeout=30) == "works"
    scheduler.close(30)
    assert ran.empty() and [call.key for call in remind.calls()] == ["later"]
"""
TESTS = """
    from django.test import TestCase
    from .jobs import remind

    class Test(TestCase):
        def test(self):
            with self.captureOnCommitCallbacks(execute=True):
                self.client.get("/works")
            assert remind.get("works")
"""
MEMORY = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:", "ATOMIC_REQUESTS": True}


@pytest.fixture
def project(spawn, tmp_path):
    def project(store, default, *arguments):
        databases = {"default": default, "other": {**MEMORY, "ATOMIC_REQUESTS": False}}
        write(tmp_path / "settings.py", SETTINGS.format(databases=databases, store=store))
        for name, text in {"__init__": ROUTER, "jobs": JOBS, "tests": TESTS}.items():
            write(tmp_path / "shop" / f"{name}.py", text)
        write(tmp_path / "serve.py", SERVE)
        return spawn(*arguments, env={"DJANGO_SETTINGS_MODULE": "settings"})

    return project


def test_atomic_requests_a_router_and_djangos_commands(database, project):
    store = {"p": "DjangoStore(lease=60)", "m": "'database'", "s": "' Database: default '"}
    default = {**settings_of(database), "ATOMIC_REQUESTS": True, "CONN_MAX_AGE": 60}
    assert "No changes detected" in project(store[database.url[0]], default, "serve.py").finish()


def test_a_wrong_alias_is_refused_with_the_choices(project):
    output = project("'database:mian'", MEMORY, "-m", "django", "check").finish(1)
    assert "no alias 'mian'" in output and "['default', 'other']" in output


def test_a_database_in_memory_does_no_harm_under_the_test_runner(project):
    assert "Ran 1 test" in project("'database'", MEMORY, "-m", "django", "test", "shop").finish()
