"""Calls inside Django's transactions. test_in_django.py runs this in a process of its own."""

import json
import os
from contextlib import contextmanager

import django
import pytest
from django.conf import settings
from django.db import connections, transaction
from transaction_cases import (  # noqa: F401
    OnEveryDatabase,
    OnServers,
    keys,
    only_on,
    ran,
    remind,
    reset,
    rolled_back,
    scheduler,
)

from katalyst_threads.stores import DjangoStore
from support import PATIENCE, eventually, nothing

KIND, DATABASE = os.environ["KIND"], json.loads(os.environ["DATABASE"])
VARIANTS = {
    "postgres": {
        "pooled": {"pool": {"min_size": 1}, "server_side_binding": True},
        "repeatable": {"isolation_level": 3},
    },
    "mysql": {"repeatable": {"isolation_level": "repeatable read", "charset": "utf8mb3"}},
    "sqlite": {"immediate": {"transaction_mode": "IMMEDIATE"}} if django.VERSION >= (5, 1) else {},
}[KIND]
if KIND == "mysql":
    import pymysql

    pymysql.install_as_MySQLdb()
if django.VERSION < (5, 1):
    VARIANTS.pop("pooled", None)
settings.configure(
    DATABASES={
        "default": {**DATABASE, "CONN_MAX_AGE": None},
        "manual": {**DATABASE, "AUTOCOMMIT": False},
        **{alias: {**DATABASE, "OPTIONS": options} for alias, options in VARIANTS.items()},
    }
)
django.setup()


class App:
    kind, joined = KIND, {}

    def __init__(self, alias):
        self.alias = alias

    def store(self, **options):
        return DjangoStore(self.alias, **options)

    @contextmanager
    def transaction(self):
        with transaction.atomic(self.alias):
            yield

    def sql(self, statement):
        with connections[self.alias].cursor() as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else None


@pytest.fixture(params=["default", *VARIANTS])
def app(request):
    reset(App("default"))
    yield App(request.param)
    connections.close_all()


class TestAtomic(OnEveryDatabase):
    pass


@pytest.mark.parametrize("app", ["repeatable"] * (KIND != "sqlite"), indirect=True)
class TestLocks(OnServers):
    pass


@pytest.mark.parametrize("app", ["manual"], indirect=True)
class TestAutocommitOff:
    def test_claims_persist_and_the_callers_work_is_not_committed(self, app, make, ran):  # noqa: F811
        polling = make(clock=None, store=app.store(poll=0.05))
        task = polling.task("task")(lambda value: ran.put(value))
        polling.start()
        for value, end in (("undone", transaction.rollback), ("kept", transaction.commit)):
            app.sql("INSERT INTO orders VALUES (1)")
            task.schedule(value)
            assert App("default").sql("SELECT * FROM orders") == []
            end("manual")
        assert ran.get(timeout=PATIENCE) == "kept"
        eventually(lambda: App("default").sql("SELECT * FROM katalyst_calls") == [])
        assert ran.empty()

    def test_atomic_waits_for_the_commit_by_hand_and_leaves_no_hook(self, app, make):
        only_on(app, "postgres", "mysql")
        task = make(clock=None, store=app.store()).task("task")(nothing)
        with app.transaction():
            task.schedule(key="k")
        assert keys(task) == []
        transaction.commit("manual")
        assert keys(task) == ["k"]
        assert connections["manual"].run_on_commit == []  # Django would never run or drop it.


@pytest.mark.parametrize("app", list(VARIANTS)[:1], indirect=True)
def test_a_store_on_a_second_alias_follows_a_transaction_on_the_default_one(app, make):
    task, default = make(clock=None, store=app.store()).task("task")(nothing), App("default")
    with rolled_back(default):
        task.schedule(key="undone")
    with default.transaction():
        task.schedule(key="kept")
        assert keys(task) == []
    assert keys(task) == ["kept"]


@pytest.mark.parametrize("app", ["default"], indirect=True)
def test_an_app_that_swallows_the_databases_error_commits_nothing(app, make):
    only_on(app, "postgres", "mysql")
    task = make(clock=None, store=app.store()).task("task")(nothing)
    keys(task)
    app.sql("ALTER TABLE katalyst_calls ADD CONSTRAINT refuses CHECK (due < 0)")
    with app.transaction():
        app.sql("INSERT INTO orders VALUES (1)")
        with pytest.raises(django.db.Error):
            task.schedule()
    assert app.sql("SELECT * FROM orders") == []


def test_a_dry_run_in_bulk_writes_nothing(app, scheduler, remind):  # noqa: F811
    with app.transaction(), scheduler.bulk():
        remind.enqueue()
        transaction.set_rollback(True, app.alias)
    assert keys(remind) == []
