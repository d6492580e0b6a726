"""A call or a tick is given up, or failed, only through its own fault."""

import json
from collections import Counter

import pytest

from katalyst_threads import cron, current_run, sleep
from katalyst_threads._tasks import rules
from support import Body, eventually, nothing, outcomes
from support.calls import UnreliableStore, edit_call
from support.mishaps import deaf_sleep
from support.processes import lines
from support.servers import on

pytestmark = on("sqlite")
NIGHTLY = "1 0 0 * * ?"


def declare(scheduler, kind, name, body, *, is_first):
    """Declare a job or a call that is due after a second."""
    if kind == "job":
        scheduler.jobs(cron(name, NIGHTLY, body, at_least_once=True))
    elif (task := scheduler.task(name)(body)) and is_first:
        task.schedule(after=1)


@pytest.mark.parametrize("kind", ["job", "call"])
def test_runs_that_outlast_the_grace_are_not_counted_as_deaths(make, server, clock, logs, kind):
    starts = []

    def body():
        starts.append(clock.monotonic())
        if len(starts) <= 7:
            deaf_sleep(20)

    for number in range(8):
        scheduler = make(store=(store := UnreliableStore(server.store())))
        declare(scheduler, kind, "it", body, is_first=not number)
        scheduler.start(), clock.advance(2), scheduler.close(0)
        store.down = True  # The process exits.
        clock.advance(40)
    assert len(starts) == 8 and "gave up" not in str(logs.at("ERROR"))


@pytest.mark.parametrize("guilty_kind", ["job", "call"])
@pytest.mark.parametrize("kills_after", [0, 3])
@pytest.mark.parametrize("position", [0, 3, 6])
def test_only_the_run_that_kills_its_process_is_given_up(
    make, server, clock, logs, guilty_kind, kills_after, position
):
    finished, deaths = Counter(), []

    def start_process():
        scheduler = make(store=(store := UnreliableStore(server.store())))

        def guilty():
            sleep(kills_after) if kills_after else None
            store.down = True
            deaths.append(clock.monotonic()), scheduler.stop()

        def innocent():
            sleep(5)
            finished[current_run().name] += 1

        for number in range(7):
            kind, name, body = ("job", "call")[number % 2], f"innocent-{number}", innocent
            if number == position:
                kind, name, body = guilty_kind, "guilty", guilty
            declare(scheduler, kind, name, body, is_first=not deaths)
        return scheduler.start()

    scheduler = start_process()
    for _ in range(100):
        clock.advance(4)
        scheduler = scheduler if scheduler.is_running else start_process()
    given_up = [each for each in logs.at("ERROR") if "gave up" in each]
    assert (len(deaths), ['"guilty"' in each for each in given_up]) == (5, [True])
    assert len(finished) == 6


def test_a_call_that_really_kills_its_only_worker_takes_no_other_with_it(
    make, server, script, tmp_path
):
    program = """
        import os, sys, time
        from katalyst_threads import Scheduler, stores

        scheduler = Scheduler(store=stores.SQLiteStore(sys.argv[1], lease=1, poll=0.05))

        def body(name):
            time.sleep(0.1 if name == "guilty" else 0.4)
            with open("ends", "a") as file:
                print(name, file=file)
            if name == "guilty":
                os._exit(9)

        scheduler.task("a", threads=3)(body), scheduler.task("b", threads=3)(body), scheduler.run()
    """
    web = make(clock=None, store=server.store())
    a, b = (web.task(name)(print) for name in "ab")
    a.schedule("guilty", key="guilty"), [task.schedule("innocent") for task in (a, a, b, b, b)]
    for _ in range(5):
        script(program, server.path).finish(status=9)
    script(program, server.path)
    eventually(
        lambda: [(e.key, e.state) for e in (*a.calls(), *b.calls())] == [("guilty", "failed")]
    )
    assert lines(tmp_path / "ends").count("guilty") == 5


def test_a_lease_is_renewed_until_the_end_of_its_run_is_written(make, server, clock):
    store, body = UnreliableStore(server.store()), Body(clock, 1)
    slow, rival = make(store=store), make(store=server.store())
    slow.task("task")(body).schedule(), rival.task("task")(body)
    slow.start(), clock.advance(0.5), rival.start()
    store.refused = {"advance"}
    clock.advance(100)
    store.refused = set()
    clock.advance(100)
    assert (body.starts, outcomes(rival)) == ([0], ["success"])


@pytest.mark.parametrize(
    "unknown", [{"zone": "Mars/Olympus"}, {"dialect": "martian"}, {"cron": "@dusk"}], ids=str
)
def test_a_schedule_that_this_process_cannot_follow_is_offered_again_and_never_deleted(
    make, server, clock, logs, unknown, monkeypatch
):
    monkeypatch.setattr("katalyst_threads._tasks.rules.MISFIT_INTERVAL", 1800 * 10**6)  # For speed.
    scheduler, body = make(store=server.store(poll=None)), Body(clock)
    task = scheduler.task("task")(body)
    task.schedule(key="key", cron="0 0 1 * * ?")
    (known,) = server.sql("SELECT schedule FROM katalyst_calls")[0]
    edit_call(server, "key", schedule=json.dumps(json.loads(known) | unknown))
    scheduler.start(), clock.advance(3600 + 3599)
    assert (task.get("key").state, len(logs.at("WARNING")), logs.at("ERROR")) == ("waiting", 1, [])
    clock.advance(31 * 86_400)
    assert task.get("key").state == "waiting" and "cannot follow" in task.get("key").last_run.error
    edit_call(server, "key", schedule=known), clock.advance(1801)
    assert len(body.starts) == 1 and task.get("key").next_run_at.hour == 1


@pytest.mark.parametrize(
    ("level", "summary"),
    [
        (
            "ERROR",
            '1,997 more call(s) of job "task" failed in the last minute: they were past max_lateness.',
        ),
        (
            "WARNING",
            '1,997 more call(s) of job "task" did not run in the last minute: their arguments',
        ),
    ],
)
@pytest.mark.parametrize("closes_first", [False, True])
def test_many_calls_with_one_fault_are_summed_up(
    make, server, clock, logs, level, summary, closes_first
):
    heard, web = [], make(store=server.store()).task("task")(print)
    for number in range(2000):
        web.schedule(number)
    clock.advance(10)
    worker = make(store=server.store(), listeners=[heard.append])
    worker.task("task", max_lateness=5 if level == "ERROR" else None)(nothing)
    worker.start(), clock.advance(1 if closes_first else 61)
    if closes_first:
        worker.close()
    eventually(lambda: len(logs.at(level)) >= 4)
    assert [each.startswith(summary) for each in logs.at(level)] == [False] * 3 + [True]
    assert len(heard) == (2000 if level == "ERROR" else 0)


def test_a_suspect_that_runs_for_a_day_does_not_hold_up_the_others(make, server, clock):
    starts = []

    def process():
        scheduler = make(store=(store := UnreliableStore(server.store())))
        long = scheduler.task("long")(lambda: sleep(86_400))
        short = scheduler.task("short")(lambda: (starts.append(clock.monotonic()), sleep(10)))
        return scheduler, store, long, short

    _, _, long, short = process()
    long.schedule(), short.schedule(key="a", after=1)
    for _ in range(2):  # Two crashes that are the fault of neither.
        scheduler, store, *_ = process()
        scheduler.start(), clock.advance(2)
        store.down = True
        scheduler.close(), clock.advance(28)
    scheduler, store, *_ = process()
    scheduler.start(), clock.advance(900)
    assert short.get("a") is None, (starts, store.requests)


def test_a_fault_as_a_run_ends_does_not_keep_its_lease_for_ever(
    make, server, clock, monkeypatch, logs
):
    first, second, keys = make(store=server.store()), make(store=server.store()), []
    first.task("task")(nothing).schedule(key="a")
    with monkeypatch.context() as patch:
        patch.setattr(rules, "after_run", lambda *_, **__: 1 / 0)
        first.start(), clock.advance(1)
    logs.clear()
    second.task("task")(lambda: keys.append(current_run().key))
    second.start(), clock.advance(600)
    assert keys == ["a"]


@pytest.mark.parametrize("kind", ["job", "call"])
def test_a_suspect_that_was_claimed_and_had_not_begun_is_not_blamed_for_a_death(
    make, server, clock, logs, kind
):
    body = Body(clock, 100, 100)
    for number in range(9):
        scheduler = make(store=(store := UnreliableStore(server.store())))
        declare(scheduler, kind, "it", body, is_first=not number)

        def die_after_the_claim(name, *args, store=store):
            is_call = name == "advance" and args[1]
            store.down = bool(is_call or (name == "swap" and '"excused_token"' in str(args)))

        if 2 <= number < 8:
            store.loses_reply = die_after_the_claim
        scheduler.start(), clock.advance(2)
        store.down = True
        scheduler.stop(), clock.advance(40)
    assert len(body.starts) == 3 and "gave up" not in str(logs.at("ERROR"))
