"""Tasks with the breadth, the backlogs and the neighbours of a real app. Nothing here is timed."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta

import pytest
import time_machine

from katalyst_threads import SchedulerStateError
from katalyst_threads._base.time import NEVER
from katalyst_threads._rules.window import NO_END
from katalyst_threads.stores._calls import CallRow, Finish, LeasedCall, Take
from katalyst_threads.stores._sql.calls import SQLCalls
from katalyst_threads.stores._sql.dialects import POSTGRESQL
from katalyst_threads.stores._store import backend_of
from support import PATIENCE, eventually, nothing
from support.proxy import Proxy
from support.servers import on, row_locked

TASK = "default:task"


def drain_through_proxy(make, server, calls, threads):
    """Return how many round trips the second half of a backlog takes, 20 ms away."""
    near, trips = make(clock=None, store=server.store()).task("task")(nothing), []
    for _ in range(calls):
        near.schedule()
    with closing(Proxy(server)) as proxy, make(clock=None, store=server.setting(proxy.url)) as far:
        far.task("task", threads=threads)(lambda: trips.append(proxy.round_trips))
        assert far.handle("task").wait_for_runs(calls, PATIENCE)
    assert len(trips) == calls
    return trips[-1] - trips[calls // 2]


@on("postgres", "redis", "django-mysql", "sqlalchemy-postgres")
def test_threads_share_their_round_trips(make, server):
    assert drain_through_proxy(make, server, calls=1000, threads=32) < 500 / 2


@on("postgres", "django-mysql", "sqlalchemy-mysql")
def test_a_call_takes_one_round_trip(make, server):
    assert (
        drain_through_proxy(make, server, calls=60, threads=1) < 30 * 2
    )  # Histories and polls too.


def add_backlog(server, count):
    server.sql(
        f"""INSERT INTO katalyst_calls SELECT '{TASK}', md5(random()::text), 1, '[]', '', {NO_END},
            lpad(n::text, 32, '0'), 1000, 0, 1000, '', 0, 0, '' FROM generate_series(1, {count}) AS n"""
    )


@pytest.fixture
def measured(server):
    """A table of calls on PostgreSQL, whose `buffers` has what each request has read."""
    fetched = """SELECT sum(pg_stat_get_xact_blocks_fetched(oid)) FROM pg_class
        WHERE oid = ANY(ARRAY['katalyst_calls', 'katalyst_calls_pkey', 'katalyst_calls_by_time']::regclass[])"""
    with closing(backend_of(server.store()).connect()) as connection:
        connection.call_table.get("", "")
        server.sql("ALTER TABLE katalyst_calls SET (autovacuum_enabled = off)")

        def run(statements, patient=True):
            before, *results, after = connection._session.run(
                [(fetched, ()), *statements, (fetched, ())]
            )
            table.buffers.append(int(after[0][0]) - int(before[0][0]))
            return results

        table = SQLCalls(run, POSTGRESQL)
        table.buffers, table.session = [], connection._session
        yield table


def use_once(table):
    table.put(TASK, CallRow("first", 1, "[]", "", NO_END, "r", 1), True)
    (rows,) = table.advance([], [Take(TASK, "token", 5000, 9000, limit=2)])[1]
    table.renew([LeasedCall(TASK, row.key, "token") for row in rows], 9000)
    ticks = zip(sorted(rows, key=lambda row: row.due), (NEVER, 7000), strict=False)
    ends = [
        Finish(TASK, e.key, "token", NEVER, 5000, e.revision, tick, due=tick) for e, tick in ticks
    ]
    assert all(table.advance(ends, [])[0])
    table.survey([TASK], False), table.get(TASK, "none"), table.remove(TASK, "none")
    table.run_now(TASK, "none", 1)


@on("postgres", "sqlalchemy-postgres")
@pytest.mark.parametrize("statistics", ["none", "of the drained table", "of one call", "current"])
def test_a_backlog_is_never_scanned_whatever_the_statistics(server, measured, statistics):
    if statistics.startswith("of"):
        add_backlog(server, 3000), server.sql("DELETE FROM katalyst_calls")
        (
            add_backlog(server, int(statistics == "of one call")),
            server.sql("VACUUM ANALYZE katalyst_calls"),
        )
    for _ in range(7):  # Until the server keeps a plan for each statement.
        use_once(measured)
    add_backlog(server, 30_000)
    if statistics == "current":
        server.sql("ANALYZE katalyst_calls")
    measured.buffers.clear(), use_once(measured)
    assert 0 < max(measured.buffers) < 80, measured.buffers


@on("postgres")
def test_the_poll_is_one_small_statement_for_any_number_of_tasks(measured):
    for count in (1, 3, 300):
        assert len(measured.survey([f"task-{n}" for n in range(count)], False)) == count
    query = "SELECT length(statement) FROM pg_prepared_statements WHERE statement LIKE '%ORDER BY w' || 'ake%'"
    ((length,),) = measured.session.run([(query, ())])[0]
    assert (len(measured.buffers), int(length) < 1000) == (3, True)


@on("postgres")
def test_a_held_snapshot_does_not_make_a_drain_step_over_the_calls_that_have_passed(make, server):
    def buffers():
        eventually(lambda: server.connections() <= 1)  # A backend reports as it ends.
        return server.sql(
            "SELECT heap_blks_hit + heap_blks_read + idx_blks_hit + idx_blks_read "
            "FROM pg_statio_user_tables WHERE relname = 'katalyst_calls'"
        )[0][0]

    def cost_of_draining():
        server.sql("UPDATE katalyst_calls SET wake = 2000, due = 2000"), (before := buffers())
        with make(clock=None, store=server.store()) as scheduler:
            scheduler.task("task")(nothing)
            assert scheduler.handle("task").wait_for_runs(3000, 4 * PATIENCE)
        return buffers() - before

    with closing(backend_of(server.store()).connect()) as connection:
        connection.call_table.get("", "")
    add_backlog(server, 3000)
    usual = cost_of_draining()
    with server.connect() as dump:
        dump.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        (
            add_backlog(server, 20_000),
            server.sql("DELETE FROM katalyst_calls"),
            add_backlog(server, 3000),
        )
        assert cost_of_draining() < 5 * usual


@on("postgres", "django-mysql")
def test_a_call_that_comes_in_ahead_of_a_drain_is_not_left_for_its_end(make, server, monkeypatch):
    monkeypatch.setattr("katalyst_threads._tasks.drain_position._MOST_CLAIMS_UNSURVEYED", 50)
    worker, web = (make(clock=None, store=server.store(poll=0.1)) for _ in range(2))
    far, found = web.task("task")(lambda name: None), threading.Event()
    far._calls()._call_client.hint_sender = None  # The poll must find it.

    @worker.task("task")
    def endless(name):
        found.set() if name == "early" else endless.schedule("later")

    for _ in range(10):
        far.schedule("later")
    assert worker.start().handle("task").wait_for_runs(100, PATIENCE)
    far.schedule("early", at=datetime(2020, 1, 1, tzinfo=UTC))
    assert found.wait(PATIENCE)


@on("postgres", "sqlalchemy-postgres", "django-mysql")
def test_threads_that_wait_for_a_locked_call_hold_up_no_other(make, server, monkeypatch):
    monkeypatch.setattr("katalyst_threads._tasks.call_client._LOCK_PATIENCE", 2 * PATIENCE)
    scheduler, ran = make(clock=None, store=server.store()).start(), threading.Semaphore(0)
    task, other = scheduler.task("task")(print), scheduler.task("other")(ran.release)
    task.schedule("old", key="locked", after=3600)
    with ThreadPoolExecutor(9) as pool:
        with row_locked(server, "katalyst_calls", "locked"):
            waiting = [
                pool.submit(task.schedule, "new", key="locked", after=3600) for _ in range(8)
            ]
            one_by_one = pool.submit(lambda: [(other.schedule(), ran.acquire()) for _ in range(20)])
            assert one_by_one.result(PATIENCE) and not any(each.done() for each in waiting)
        assert [each.result(PATIENCE) for each in waiting] == ["locked"] * 8
    assert task.get("locked").args == ("new",)


def fill_the_disk(server, stack, monkeypatch):
    """Have the store refuse new calls, as it does when it has no space, and take small changes."""
    if server.dialect == "postgresql":
        server.sql(
            """CREATE OR REPLACE FUNCTION no_space() RETURNS trigger LANGUAGE plpgsql AS
                $$ BEGIN RAISE disk_full USING MESSAGE = 'could not extend file'; END $$;
            CREATE TRIGGER no_space BEFORE INSERT ON katalyst_calls EXECUTE FUNCTION no_space()"""
        )
    elif server.dialect == "mysql":
        server.sql(
            "CREATE TRIGGER no_space BEFORE INSERT ON katalyst_calls FOR EACH ROW "
            "SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1114, MESSAGE_TEXT = 'The table is full'"
        )
    elif server.dialect == "sqlite":
        connect, pages = sqlite3.connect, server.sql("PRAGMA page_count")[0][0] + 20

        def limited(*args, **options):
            (database := connect(*args, **options)).execute(f"PRAGMA max_page_count = {pages}")
            return database

        monkeypatch.setattr(sqlite3, "connect", limited)
    else:
        server.command("CONFIG", "SET", "maxmemory", 1)
        stack.callback(server.command, "CONFIG", "SET", "maxmemory", 0)


@on("sqlite", "postgres", "django-mysql", "redis")
def test_a_full_store_refuses_calls_is_a_problem_and_can_be_drained(
    make, server, logs, monkeypatch
):
    before = make(clock=None, store=server.store()).task("task")(len)
    before.schedule("a"), before.schedule("b")
    with ExitStack() as stack:
        fill_the_disk(server, stack, monkeypatch)
        scheduler = make(clock=None, store=server.store(poll=0.02))
        task = scheduler.task("task")(len)
        for _ in range(3):
            with pytest.raises(SchedulerStateError, match="no space left for calls"):
                task.schedule("x" * 60_000)
        assert scheduler.start().handle("task").wait_for_runs(2, PATIENCE)
        assert ["no space left" in each for each in scheduler.health().problems] == [True]
        scheduler.close()
    assert ["no space left" in each for each in logs.at("ERROR")] == [True]


@on("postgres", "redis")
@pytest.mark.parametrize(
    ("minutes", "words"), [(5, "5 min behind"), (-5, "5 min ahead of"), (0, None)]
)
def test_a_store_whose_clock_is_minutes_away_gets_a_warning(make, server, logs, minutes, words):
    with time_machine.travel(datetime.now(UTC) + timedelta(minutes=minutes)):
        scheduler = make(clock=None, store=server.store())
        scheduler.task("task")(nothing).schedule(after=60)
        warnings = [
            each.replace("4 min 59 s", "5 min").replace("5 min 1 s", "5 min")
            for each in scheduler.health().warnings
        ]
        scheduler.close()
    assert [words in each for each in warnings] == [True] * bool(words)
    assert len(logs.at("WARNING")) == len(warnings)
