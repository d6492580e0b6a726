"""Each format of a task's calls and record must always open, and the release must run beside it."""

import json
import queue
import sqlite3
import uuid
from contextlib import closing
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal

import pytest

from katalyst_threads import Retry, current_run
from katalyst_threads._tasks import call_format, record_format
from katalyst_threads.stores._calls import CallRow
from katalyst_threads.stores._store import Write, backend_of
from support import DATA, PATIENCE, START, eventually
from support.processes import write
from support.released import unpack_released
from support.servers import Postgres, Redis

# Its failed call is kept until 2100, and not for 30 days, because servers follow the real clock.
FIXTURE = json.loads((DATA / "calls-format-1.json").read_text())
TABLE = """CREATE TABLE katalyst_calls (
    task TEXT NOT NULL, key TEXT NOT NULL, format BIGINT NOT NULL, args TEXT NOT NULL,
    schedule TEXT NOT NULL, end_at BIGINT NOT NULL, revision TEXT NOT NULL, due BIGINT NOT NULL,
    phase BIGINT NOT NULL, wake BIGINT NOT NULL, token TEXT NOT NULL, started BIGINT NOT NULL,
    extra_runs BIGINT NOT NULL, state TEXT NOT NULL, PRIMARY KEY (task, key))"""


def load(server, fixture=FIXTURE):
    """Write the fixture as the manual describes it, without the library's code for calls."""
    with closing(backend_of(server.store()).connect()) as connection:
        records = fixture["records"].items()
        connection.swap([Write(key, None, "v1", json.dumps(each)) for key, each in records])
    if isinstance(server, Redis):
        for row in fixture["calls"]:
            times = {name: f"{row[name]:019}" for name in ("end_at", "due", "wake")}
            fields = {**row, **times, "started": f"{row['started']:019}" if row["started"] else 0}
            task, key = f"katalyst:{fields.pop('task')}", row["key"]
            server.command("HSET", f"{task}\tcall\t{key}", *sum(fields.items(), ()))
            member = f"{times['wake']}{row['revision']} {key}"
            if row["phase"] > 1000:
                server.command("ZADD", f"{task}\tlanes\t0", 0, row["phase"])
            server.command(
                "ZADD", f"{task}\t{row['phase']}" + "\t0" * (row["phase"] > 2), 0, member
            )
        return
    on_postgres = isinstance(server, Postgres)
    opened = server.driver.connect(server.url) if on_postgres else sqlite3.connect(server.path)
    with closing(opened) as database:
        database.execute(TABLE)
        for row in fixture["calls"]:
            marks = ", ".join(["%s" if on_postgres else "?"] * len(row))
            insert = f"INSERT INTO katalyst_calls ({', '.join(row)}) VALUES ({marks})"
            database.execute(insert, list(row.values()))
        database.commit()


def test_format_1_is_what_is_written():
    for row in FIXTURE["calls"]:
        assert list(row) == ["task", *CallRow._fields]
        if row["state"]:
            state = call_format.decode_state(row["state"])
            assert state.unknown == {} and call_format.encode_state(state) == row["state"]
    stored = FIXTURE["records"]["default:task\ttask"]
    record = record_format.decode_task(json.dumps(stored), None)
    assert record.unknown == {} and json.loads(record_format.encode_task(record)[0]) == stored


def test_it_opens_whole_on_each_store(make, server):
    load(server)
    scheduler = make(clock=None, store=server.store())
    task = scheduler.task("task")(print)
    calls = {call.key: call for call in task.calls()}
    assert list(calls) == ["running", "once", "cron", "retrying", "every", "failed"]
    assert all(call.args[0] == key and task.get(key) == call for key, call in calls.items())
    assert calls["once"].args == ("once", 7, {"é": [None, 1.5]})
    minutes = [(calls[key].next_run_at - START) / timedelta(minutes=1) for key in list(calls)[1:5]]
    assert minutes == [10, 30, 50, 51]
    assert "0 30 9 * * ?" in calls["cron"].schedule and "Asia/Tokyo" in calls["cron"].schedule
    assert calls["every"].schedule == "every 1 h"
    assert (calls["failed"].state, calls["retrying"].state) == ("failed", "waiting")
    assert calls["retrying"].last_run.traceback.endswith("OSError: down")
    (status,) = scheduler.status()
    assert (status.runs, status.successes, status.failed_calls) == (3, 2, 1)
    assert [run.key for run in status.history[1:]] == ["failed", "every"]
    assert status.recent_failures[0].traceback.endswith("ValueError: no such user")


def test_a_scheduler_goes_on_from_it_on_each_store(make, server):
    load(server)
    scheduler, runs = make(clock=None, store=server.store()), queue.SimpleQueue()

    @scheduler.task("task", retry=Retry(attempts=2))
    def task(key, *more):
        runs.put((key, (current_run().attempt, current_run().scheduled_at)))

    with scheduler:
        found = dict(runs.get(timeout=PATIENCE) for _ in range(5))
        eventually(lambda: {call.key for call in task.calls()} <= {"every", "failed"})
    assert found["retrying"] == (2, START - timedelta(minutes=10))
    assert found["running"] == (1, START - timedelta(seconds=10))
    assert found["cron"] == (1, datetime(2026, 1, 1, 0, 30, tzinfo=UTC))  # Its last before end_at.
    assert found["once"] == (1, START + timedelta(minutes=10))
    assert found["every"][1].minute == 51


RELEASED = """
    import sys
    import katalyst_threads
    from katalyst_threads import Scheduler, current_run, fixed_rate

    assert not hasattr(katalyst_threads, "Task")
    job = fixed_rate("job", 0.05, lambda: print("run", current_run().count))
    Scheduler([job], store=sys.argv[1]).run()
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return unpack_released(tmp_path_factory.mktemp("released") / "code")


def test_a_store_of_the_release_gains_calls_and_the_release_still_runs_on_it(
    make, server, released, spawn, tmp_path
):
    program, ran = write(tmp_path / "old.py", RELEASED), queue.SimpleQueue()
    old = spawn(program, server.url, env=released)
    old.expect("run 1\n")

    scheduler = make(clock=None, store=server.store())
    task = scheduler.task("task")(ran.put)
    task.schedule("now")
    task.schedule("later", after=600, key="later")
    with scheduler:
        assert ran.get(timeout=PATIENCE) == "now"
    old.expect(f"run {old.output.count('run ') + 2}\n")
    assert "ERROR" not in old.terminate()

    restarted = spawn(program, server.url, env=released)
    restarted.expect("succeeded")
    assert "ERROR" not in restarted.terminate() and "run 1\n" not in restarted.output
    assert task.get("later").args == ("later",)


def test_format_2_opens_and_runs(make, server):
    load(server, json.loads((DATA / "calls-format-2.json").read_text()))
    scheduler, ran, seven = make(clock=None, store=server.store()), queue.Queue(), uuid.UUID(int=7)
    task = scheduler.task("task")(
        lambda *args, **kwargs: ran.put((args, kwargs, current_run().headers))
    )
    assert {(e.priority, e.created_at) for e in task.calls()} == {(n, START) for n in (-10, 0, 10)}
    scheduler.start()
    typed = (
        START,
        START.date(),
        time(9),
        timedelta(1, 2, 3),
        Decimal("1.50"),
        seven,
        b"\0",
        {"$date": 1},
    )
    assert [ran.get(timeout=PATIENCE) for _ in range(4)] == [
        ((), {}, {"tenant": seven}),
        (typed, {"word": "ñ"}, {}),
        ((1,), {}, {"id": 1}),
        ((), {}, {}),
    ]


def test_kept_calls_open_and_keep_their_keys(make, server):
    load(server, json.loads((DATA / "kept-calls-format-1.json").read_text()))
    task = make(clock=None, store=server.store()).task("task", keep=60)(
        lambda *args, **kwargs: None
    )
    task.schedule(key="plain", once=True)
    assert [
        (e.key, e.state, e.args, e.kwargs, e.result, e.priority)
        for e in (*task.calls(), *task.calls("succeeded"), *task.calls("cancelled"))
    ] == [
        ("plain", "succeeded", (7, {"$date": 1}), {}, None, 0),
        ("typed", "succeeded", (START.date(),), {"word": "n"}, {"total": Decimal("1.50")}, 10),
        ("cancelled", "cancelled", (8,), {}, None, 0),
    ]
    assert task.get("plain").last_run.started_at == START
