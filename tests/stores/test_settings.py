import os
import sqlite3
import sys
import traceback
from contextlib import closing
from datetime import timedelta

import pytest

from katalyst_threads import Scheduler, SchedulerConfigurationError, SchedulerStateError, fixed_rate
from katalyst_threads.stores import RedisStore, SQLiteStore
from support import needs, nothing
from support.servers import KINDS, on


@pytest.mark.parametrize(
    ("url", "remedy"),
    [
        ("jobs.db", "sqlite:///jobs.db"),
        ("", "sqlite:///jobs.db"),
        ("sqlite://jobs.db", "four slashes"),
        ("sqlite:///:memory:", "path of a file"),
        ("mysql://me:PASS@127.0.0.1/db", "SQLAlchemyStore"),
        ("postgresql//me:PASS@127.0.0.1/db", "postgresql://"),
        ("host=127.0.0.1 password=PASS", "postgresql://"),
        ("postgresql://me:PASS@127.0.0.1:port/db", "host:port"),
        ("postgresql://me:PASS@127.0.0.1/db?colour=red", "colour"),
        ("postgresql://me:PASS@PASS@127.0.0.1/db", "%40"),
        ("redis://:PASS/PASS@127.0.0.1", "%2F"),
        ("redis://:PASS@127.0.0.1:99999", "host:port"),
    ],
)
def test_a_bad_url_is_refused_without_its_password(url, remedy):
    needs("psycopg"), needs("redis")
    with pytest.raises(SchedulerConfigurationError, match=remedy) as caught:
        Scheduler(store=url)
    assert "PASS" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("url", "modules", "extra"),
    [
        ("postgres://127.0.0.1", ["psycopg", "psycopg.conninfo"], "postgres"),
        ("redis://127.0.0.1", ["redis"], "redis"),
    ],
)
def test_a_missing_driver_names_the_extra(monkeypatch, url, modules, extra):
    for module in modules:
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SchedulerConfigurationError, match=f"'{extra}' extra"):
        Scheduler(store=url)


def test_a_network_store_hides_its_password_and_refuses_a_virtual_clock(clock):
    needs("redis")
    store = RedisStore(" Redis://:PASS@127.0.0.1\n")
    with pytest.raises(SchedulerConfigurationError, match="VirtualClock") as caught:
        Scheduler(store=store, clock=clock)
    assert "PASS" not in f"{store} {store!r} {caught.value}"


@pytest.mark.parametrize(
    "options",
    [{"lease": 0}, {"lease": 0.01}, {"lease": "30"}, {"namespace": " "}, {"namespace": "a\0"}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(SchedulerConfigurationError, match=next(iter(options))):
        SQLiteStore("jobs.db", **options)


@on(*KINDS, "django-sqlite", "sqlalchemy-sqlite")
def test_every_store_polls_once_a_second_by_default(server):
    assert server.store().poll == timedelta(seconds=1)


def test_a_relative_path_is_fixed_when_the_store_is_made(make, clock, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scheduler = make(fixed_rate("job", 1, nothing), store=" SQLite:///my jobs.db\n")
    monkeypatch.chdir("/")
    with scheduler:
        clock.advance(0)
    assert os.listdir(tmp_path) == ["my jobs.db"]


def test_a_corrupt_file_is_refused_untouched(make, tmp_path):
    path = tmp_path / "jobs.db"
    path.write_text("my thesis " * 100)
    with pytest.raises(SchedulerConfigurationError, match="left untouched: file is not a database"):
        make(store=SQLiteStore(path)).start()
    assert path.read_text() == "my thesis " * 100


@pytest.mark.parametrize("name", ["missing/jobs.db", "."])
def test_a_path_that_cannot_be_a_file_is_refused(make, tmp_path, name):
    with pytest.raises(SchedulerConfigurationError, match="a folder that exists"):
        make(store=SQLiteStore(tmp_path / name)).start()


@pytest.mark.parametrize("server", ["sqlite"], indirect=True)
def test_an_unwritable_file_is_refused(make, server, script):
    make(store=server.url).start().close()
    server.path.chmod(0o444)
    server.folder.chmod(0o777)
    output = script(f"""
        import os
        from katalyst_threads import Scheduler, SchedulerConfigurationError

        scheduler = Scheduler(store={server.url!r})
        if os.geteuid() == 0:  # Root may write to anything.
            os.seteuid(65534)
        try:
            scheduler.start()
        except SchedulerConfigurationError as error:
            print(error)
    """).finish()
    assert "readonly" in output and "can write to" in output


def test_other_tables_in_the_file_are_kept(start, clock, tmp_path):
    with closing(sqlite3.connect(tmp_path / "app.db")) as database:
        database.executescript("CREATE TABLE mine (x); INSERT INTO mine VALUES (1)")
        start(fixed_rate("job", 1, nothing), store=SQLiteStore(tmp_path / "app.db"))
        clock.advance(1)
        assert database.execute("SELECT * FROM mine").fetchall() == [(1,)]


def test_a_sqlite_that_is_too_old_for_tasks_is_named(make, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(SchedulerStateError, match="SQLite 3.35 or later"):
        make().task("task")(nothing).schedule()
    monkeypatch.undo()
