"""Tasks that several schedulers share: polls, deaths, lost replies and damage, in virtual time."""

import json
import sqlite3
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest

from katalyst_threads import Retry, SchedulerStateError, current_run, sleep
from katalyst_threads._scheduler.scheduler import supervisor_of
from katalyst_threads._shared.store_clock import StoreClock, StoreTime
from katalyst_threads._tasks.call_client import CallClient
from katalyst_threads._tasks.declaration import task_job
from katalyst_threads.stores._sql.calls import SQLCalls
from katalyst_threads.testing import VirtualClock
from support import START, Body, boom, eventually, nothing, outcomes
from support.calls import UnreliableStore, edit_call
from support.mishaps import deaf_sleep

pytestmark = pytest.mark.parametrize("server", ["sqlite"], indirect=True)
SECRET = "hunter2"


@pytest.fixture
def process(make, server):
    """Make a scheduler with one task, as another process would."""

    def process(body=nothing, *, started=True, poll=1, listeners=(), **options):
        store = UnreliableStore(server.store(), poll=poll)
        scheduler = make(store=store, listeners=listeners)
        task = scheduler.task("task", **options)(body)

        def die():
            store.down = True
            scheduler.close()

        if started:
            scheduler.start()
        return SimpleNamespace(scheduler=scheduler, store=store, task=task, die=die)

    return process


@pytest.fixture
def web(process):
    return process(lambda *args: None, started=False)


def lose_one_reply(store, method, *, about="", then_down=False):
    """Lose the reply to the next such request that mentions `about`. Return a list that gets it."""
    lost = []

    def loses_reply(name, *args):
        if name == method and about in str(args):
            store.loses_reply, store.down = lambda *_: False, then_down
            lost.append(args)
        return bool(lost)

    store.loses_reply = loses_reply
    return lost


def test_processes_run_different_calls_side_by_side(process, web, clock):
    body = Body(clock, 100, 100)  # Longer than a lease.
    process(body), process(body), clock.advance(5)
    for _ in range(3):
        web.task.schedule()
    clock.advance(500)
    assert (body.starts, outcomes(web.scheduler)) == ([5, 5, 105], ["success"] * 3)


def test_a_pause_from_elsewhere_holds_the_calls_until_it_is_lifted(process, web, clock):
    process(body := Body(clock)), clock.advance(0)
    web.scheduler.handle("task").pause(), web.task.schedule(), clock.advance(100)
    web.scheduler.handle("task").resume(), clock.advance(0)
    assert body.starts == [100]


def test_without_a_poll_an_idle_process_leaves_the_store_alone(process, web, clock):
    worker = process(body := Body(clock), poll=None)
    clock.advance(0), worker.store.requests.clear()
    web.task.schedule(), clock.advance(100)
    assert (body.starts, worker.store.requests) == ([], {})
    worker.task.schedule(after=5), clock.advance(5)
    assert body.starts == [100, 105]


def test_without_a_poll_a_pause_from_elsewhere_is_seen_before_a_call_runs(process, web, clock):
    process(body := Body(clock, 10), poll=None).task.schedule()
    web.task.schedule(after=5), clock.advance(1)
    web.scheduler.handle("task").pause(), clock.advance(100)
    assert body.starts == [0]


@pytest.mark.parametrize("tasks", [0, 30])
def test_a_poll_does_not_grow_with_the_tasks_and_a_virtual_clock_never_steps_for_one(
    process, clock, tasks
):
    worker = process()
    for number in range(tasks):
        worker.scheduler.task(str(number))(nothing)
    clock.advance(0), worker.store.requests.clear(), clock.advance(1)
    assert worker.store.requests["swap"] == 1  # The poll as advance() begins has nothing to write.
    clock.advance(60)  # It looks once for calls that were kept earlier.
    worker.store.requests.clear(), clock.advance(86_400)
    assert worker.store.requests == {"read": 2, "swap": 1, "survey": 2}  # At its start and its end.


def test_polls_that_take_longer_than_their_interval_do_not_keep_runs_from_being_saved(make, server):
    store = UnreliableStore(server.store(), poll=0.01)
    worker, web = make(clock=None, store=store), make(clock=None, store=server.store())
    store.loses_reply = lambda *_: threading.Event().wait(0.02)
    worker.task("task")(nothing), web.task("task")(nothing).schedule(), worker.start()
    eventually(lambda: web.status()[0].successes == 1)


def test_a_slow_status_does_not_hide_a_call_from_its_thread(process, clock, monkeypatch):
    worker = process(body := Body(clock), poll=None)
    survey = CallClient.survey

    def overwritten(calls, queues, **options):
        surveys = survey(calls, queues, **options)
        queues[0].first_wakes = empty
        return surveys

    clock.advance(0)
    empty = supervisor_of(worker.scheduler).process().tasks().call_client.task("task").first_wakes
    monkeypatch.setattr(CallClient, "survey", overwritten)
    worker.task.schedule(after=5), clock.advance(10)
    assert body.starts == [5]


def test_a_slow_reply_does_not_set_the_stores_clock_back(server):
    store_clock, times = StoreClock(VirtualClock(START), True, 30_000_000), []
    for now, asked in [(500, -2), (500, -2), (470, -60), (505, -2), (100, -2)]:
        store_clock.note_read(StoreTime(now, asked, 0))
        times.append(store_clock.now(nothing).now)
    assert times == [500, 500, 500, 505, 100]


@pytest.mark.parametrize("schedule", [{}, {"every": 1000, "after": 0}], ids=str)
@pytest.mark.parametrize(
    ("end", "again_at", "outcome"), [("stop", 1, "cancelled"), ("death", 30, "lost")]
)
def test_an_interrupted_call_runs_again_as_the_same_attempt(
    process, web, clock, schedule, end, again_at, outcome
):
    runs = []

    def body():
        runs.append((clock.monotonic(), current_run().scheduled_at, current_run().attempt))
        sleep(5)

    first = process(body, max_lateness=1)
    first.task.schedule(**schedule, key=1), clock.advance(1)
    process(body, max_lateness=1)
    first.scheduler.close() if end == "stop" else first.die()
    clock.advance(100)
    assert runs == [(0, START, 1), (again_at, START, 1)]
    assert (outcomes(web.scheduler), web.scheduler.status()[0].failed_calls) == (
        [outcome, "success"],
        0,
    )


@pytest.mark.parametrize("store", [True, False])
def test_replacing_a_task_interrupts_its_call_and_the_new_one_repeats_it(
    make, server, clock, store
):
    scheduler, new = make(store=server.store() if store else None).start(), Body(clock)
    scheduler.task("task")(Body(clock, 10)).schedule(), clock.advance(1)
    scheduler.jobs(task_job("task", 1, None, None, {})(new), replace=True), clock.advance(1)
    assert (new.starts, outcomes(scheduler)) == ([1], ["cancelled", "success"])


def test_a_retry_outlives_its_process(process, clock):
    attempts, retry = [], Retry(attempts=2, delay=50)
    first = process(boom, retry=retry)
    first.task.schedule(), clock.advance(1), first.die()
    process(lambda: attempts.append((current_run().attempt, clock.monotonic())), retry=retry)
    clock.advance(100)
    assert attempts == [(2, 50)]


@pytest.mark.parametrize("schedule", [{}, {"every": 1000, "after": 0}], ids=str)
def test_a_run_is_given_up_after_five_deaths_and_stops_do_not_count(
    process, web, clock, logs, schedule
):
    body = Body(clock, *[100] * 11)
    web.task.schedule(key="fatal", **schedule)
    for number in range(11):
        worker = process(body)
        clock.advance(0)
        worker.die() if number >= 6 else worker.scheduler.close()
        clock.advance(31)
    last = process(body)
    clock.advance(1), last.scheduler.close()
    assert (len(body.starts), web.task.get("fatal").state) == (
        11,
        "waiting" if schedule else "failed",
    )
    assert sum("'fatal' of job \"task\" gave up" in each for each in logs.at("ERROR")) == 1
    assert "gave up its run" in str(web.scheduler.health().problems)


@pytest.mark.parametrize("end", ["stop", "death"])
def test_without_at_least_once_an_interrupted_run_is_not_repeated(process, web, clock, end):
    first = process(body := Body(clock, 10, 10), at_least_once=False, threads=2)
    web.task.schedule(key="once"), web.task.schedule(key="often", every=100, after=0)
    clock.advance(1)
    first.scheduler.close() if end == "stop" else first.die()
    process(body, at_least_once=False), clock.advance(100)
    assert (body.starts, web.task.get("once").state) == ([0, 0, 100], "failed")


@pytest.mark.parametrize("replaced", [False, True])
def test_a_run_that_was_unscheduled_or_replaced_is_not_repeated(process, web, clock, replaced):
    first, runs = process(lambda label: sleep(10)), []
    web.task.schedule("old", key=1), clock.advance(1)
    web.task.schedule("new", key=1) if replaced else web.task.unschedule(1)
    first.die(), process(runs.append), clock.advance(100)
    assert (runs, list(web.task.calls())) == (["new"] * replaced, [])


@pytest.mark.parametrize("back_first", [False, True])
def test_a_run_that_loses_its_lease_is_repeated_and_counted_once(process, web, clock, back_first):
    first = process(body := Body(clock, 1000))
    first.task.schedule(), clock.advance(1)
    first.store.down = True
    clock.advance(27)
    if not back_first:  # Another process takes the lease.
        process(body), clock.advance(20)
    first.store.down = False
    clock.advance(50)
    assert (len(body.starts), sorted(outcomes(web.scheduler))) == (2, ["lost", "success"])


@pytest.mark.parametrize(
    ("looks", "taken", "expected"),
    [
        (False, False, ["success"]),
        (True, False, ["lost", "success"]),
        (False, True, ["lost", "success"]),
    ],
)
def test_a_body_that_returns_past_its_lease_has_succeeded_unless_it_saw_that_or_was_taken(
    process, web, clock, looks, taken, expected
):
    def body():
        if not clock.monotonic():
            deaf_sleep(50)
            return looks and current_run().cancelled
        return None

    first = process(body)
    first.task.schedule(), clock.advance(1)
    first.store.down = True
    if taken:
        process(body)
    clock.advance(48.9)
    first.store.down = False
    clock.advance(50)
    assert (outcomes(web.scheduler), list(web.task.calls())) == (expected, [])


def test_a_step_of_the_wall_clock_does_not_take_a_live_run_away(process, web, clock):
    other = process(body := Body(clock, 10))  # It is first to wake after the step.
    other.store.down = True
    process(body).task.schedule(), clock.advance(1)
    other.store.down = False
    clock.advance(1), clock.jump(3600), clock.advance(100)
    assert (body.starts, outcomes(web.scheduler)) == ([0], ["success"])


def test_a_death_is_reported_although_the_reply_to_its_record_was_lost(process, web, clock):
    first, records = process(body := Body(clock, 10)), []
    web.task.schedule(), clock.advance(1), first.die()
    second = process(body, listeners=[records.append])
    clock.advance(0), lose_one_reply(second.store, "advance"), clock.advance(100)
    assert [run.outcome for run in records] == outcomes(web.scheduler) == ["lost", "success"]


@pytest.mark.parametrize("at_least_once", [True, False])
@pytest.mark.parametrize("timing", [{}, {"every": 1000, "after": 0}])
def test_the_log_says_whether_a_lost_run_is_due_again(process, clock, logs, at_least_once, timing):
    first = process(body := Body(clock, 10), at_least_once=at_least_once)
    first.task.schedule(key="a", **timing), clock.advance(1), first.die()
    process(body, at_least_once=at_least_once), clock.advance(100)
    (line,) = [each for each in logs.at("ERROR") if "lost a run" in each]
    assert ("The run is due again" in line) is (len(body.starts) == 2) is at_least_once


@pytest.mark.parametrize("meanwhile", ["replaced", "succeeded"])
def test_moving_a_retry_does_not_bring_it_back_if_it_ends_meanwhile(
    process, web, clock, monkeypatch, meanwhile
):
    attempts, stale = [], []

    def body():
        attempts.append(current_run().attempt)
        if len(attempts) == 1:
            boom()

    process(body, retry=Retry(delay=10))
    web.task.schedule(key="a", every=1000, after=0), clock.advance(1)
    real_get = SQLCalls.get
    with monkeypatch.context() as patch:
        patch.setattr(SQLCalls, "get", lambda *args: stale.append(real_get(*args)) or stale[0])
        web.task.get("a")
    if meanwhile == "replaced":
        web.task.schedule(key="a", every=2000)
    clock.advance(50), attempts.append("moved")
    with monkeypatch.context() as patch:
        patch.setattr(SQLCalls, "get", lambda *args: stale[0])
        web.task.reschedule("a", after=5)
    clock.advance(10)
    assert attempts[-2:] == ["moved", 1]


def test_claims_that_are_refused_for_a_long_time_leave_no_backlog(process, clock):
    worker = process(body := Body(clock))
    worker.task.schedule(after=1), clock.advance(0)
    worker.store.refused = {"advance", "page"}
    clock.advance(100)
    worker.store.refused, worker.store.requests["page"] = set(), 0
    clock.advance(5)
    assert len(body.starts) == 1 and worker.store.requests["page"] < 5


def test_a_status_stops_counting_at_a_hundred_thousand(web, server):
    web.task.schedule()
    copy = """WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100000)
        INSERT INTO katalyst_calls SELECT task, i, format, args, schedule, end_at, i, due, phase,
            wake, token, started, extra_runs, state FROM katalyst_calls, n"""
    with closing(sqlite3.connect(server.path)) as database, database:
        database.execute(copy)
    assert web.scheduler.status()[0].waiting_calls == 100_000


def test_a_store_that_is_down_refuses_calls_and_keeps_the_end_of_a_run_for_later(
    process, web, clock
):
    worker = process(body := Body(clock, 5))
    worker.task.schedule(), worker.task.schedule(), clock.advance(1)
    worker.store.down = True
    with pytest.raises(SchedulerStateError, match="unavailable"):
        worker.task.schedule()
    clock.advance(100)
    worker.store.down = False
    clock.advance(100)
    assert (len(body.starts), outcomes(web.scheduler), list(web.task.calls())) == (
        2,
        ["success"] * 2,
        [],
    )


@pytest.mark.parametrize("then_down", [False, True])
def test_a_claim_whose_reply_was_lost_is_undone_and_is_no_death(process, web, clock, then_down):
    worker = process(body := Body(clock), at_least_once=False)
    clock.advance(0), lose_one_reply(worker.store, "advance", then_down=then_down)
    web.task.schedule(), clock.advance(1)
    worker.store.down = False
    clock.advance(2)
    assert (len(body.starts), outcomes(web.scheduler)) == (1, ["success"])


@pytest.mark.parametrize("then_down", [False, True])
def test_runs_whose_save_got_no_reply_count_once_and_keep_their_tracebacks(
    process, web, clock, then_down
):
    worker = process(boom)
    lost = lose_one_reply(worker.store, "swap", about='"failures":1', then_down=then_down)
    web.task.schedule(), clock.advance(1)
    worker.store.down = False
    clock.advance(2)
    (status,) = web.scheduler.status()
    assert (status.runs, "in boom" in status.recent_failures[0].traceback) == (1, True)
    assert lost


def test_a_renewal_that_failed_is_tried_again_soon(process, web, clock):
    worker = process(body := Body(clock, 100))
    worker.task.schedule(), clock.advance(1)
    worker.store.refused = {"renew"}  # At 10 s and at 20 s. At 30 s it would be too late.
    clock.advance(24)
    worker.store.refused = set()
    clock.advance(100)
    assert (body.starts, outcomes(web.scheduler)) == ([0], ["success"])


def test_a_call_is_not_taken_back_if_it_is_renewed_after_it_was_found_expired(
    process, web, server, clock
):
    first, renewals = process(body := Body(clock, 1000)), []
    web.task.schedule(key=1), clock.advance(1), first.die()

    def renew_after_the_read(name, *args):
        if name == "page" and not renewals:
            renewals.append(clock.monotonic())
            edit_call(server, 1, wake=clock.wall_us() + 30_000_000)

    process(body).store.loses_reply = renew_after_the_read
    clock.advance(100)
    assert (renewals, body.starts) == ([30], [0, 60])


def test_a_call_that_does_not_fit_is_offered_again_and_uses_no_attempt(process, web, clock):
    runs = []
    old = process(nothing)
    web.task.schedule(7), clock.advance(1800), old.scheduler.close()
    process(lambda number: runs.append((current_run().attempt, clock.monotonic())), max_lateness=5)
    clock.advance(100)
    assert (runs, outcomes(web.scheduler)) == ([(1, 1860)], ["success"])


def test_a_call_that_never_fits_fails_after_an_hour_and_holds_up_no_other(
    process, web, clock, logs
):
    worker = process(body := Body(clock))
    web.task.schedule(SECRET, key=1), web.task.schedule(), clock.advance(3599)
    assert (body.starts, web.task.get(1).state) == ([0], "waiting")
    clock.advance(1), worker.scheduler.close()
    assert web.task.get(1).state == "failed" and "signature" in web.task.get(1).last_run.error
    assert (len(logs.at("WARNING")), len(logs.at("ERROR")), SECRET in str(logs)) == (1, 1, False)


def test_calls_of_a_task_that_a_process_does_not_declare_are_left_untouched(process, web, clock):
    other = web.scheduler.task("other")(nothing)
    before = other.get(other.schedule())
    process(), clock.advance(40 * 86_400)
    assert list(other.calls()) == [before]


def test_a_call_of_a_later_format_is_left_as_it_was(process, web, server, clock):
    web.task.schedule(key=1, every=100), web.task.run_now(1), edit_call(server, 1, format=3)
    process(body := Body(clock)), clock.advance(70)
    edit_call(server, 1, format=1), clock.advance(130)
    assert (body.starts, outcomes(web.scheduler)) == ([120, 120, 200], ["success"] * 3)


def state(**fields):
    names = (
        "tick",
        "failed_attempts",
        "deaths",
        "misfit_since",
        "resume_at",
        "last_tick",
        "last_run",
    )
    return json.dumps(dict.fromkeys(names) | fields)


RUN = {"number": 1, "scheduled": 10**30, "started": 0, "duration": 0, "outcome": "success"}
RUN |= {"error": None, "process": None, "traceback": None, "interrupted": False, "key": None}


@pytest.mark.parametrize(
    "damage",
    [
        {"args": f'["{SECRET}'},
        {"args": f'"{SECRET}"'},
        {"args": "[" * 100_000},
        {"schedule": "[]"},
        {"schedule": '{"every":0}'},
        {"schedule": '{"every":1000000000000000000000000000000}'},
        {"schedule": '{"cron":7,"dialect":[],"zone":null}'},
        {"due": -(2**63)},
        {"state": "7"},
        {"state": state(tick=2**61)},
        {"state": state(failed_attempts=-(10**400))},
        {"state": state(last_run=RUN)},
        {"state": state(last_run=0)},
    ],
    ids=lambda damage: str(damage)[:60],
)
def test_a_damaged_call_fails_and_affects_no_other(process, web, server, clock, logs, damage):
    (
        web.task.schedule("damaged", key=1),
        web.task.schedule("sound", key=2),
        edit_call(server, 1, **damage),
    )
    assert [call.schedule for call in web.task.calls()] == ["damaged", "once"]
    runs = []
    worker = process(runs.append)
    clock.advance(1), worker.scheduler.close()
    assert (runs, [(call.key, call.state) for call in web.task.calls()]) == (
        ["sound"],
        [("1", "failed")],
    )
    assert "damaged" in web.scheduler.status()[0].recent_failures[0].error
    assert (len(logs.at("ERROR")), SECRET in str(logs)) == (1, False)


@pytest.mark.parametrize(
    "damage",
    [{"started": 2**62}, {"started": -(2**63)}, {"wake": -(2**63)}, {"due": 2**61}],
    ids=str,
)
def test_damaged_times_in_a_lost_run_break_neither_the_task_nor_its_status(
    process, web, server, clock, damage
):
    first = process(body := Body(clock, 10))
    web.task.schedule(key=1), clock.advance(1), first.die(), edit_call(server, 1, **damage)
    assert len(web.scheduler.status()) == len(list(web.task.calls())) == 1
    process(body), clock.advance(100)
    assert (len(body.starts), web.scheduler.status()[0].successes) == (2, 1)


def test_a_damaged_time_at_the_end_of_a_page_does_not_make_the_list_endless(web, server):
    keys = [web.task.schedule() for _ in range(200)]
    edit_call(server, keys[0], wake="soon")
    assert len(list(zip(web.task.calls(), range(1000), strict=False))) == 200


def test_arguments_are_never_printed(process, clock, logs):
    records = []
    worker = process(lambda _: boom(), retry=Retry(attempts=2, delay=1), listeners=[records.append])
    worker.task.schedule(SECRET, key=1), clock.advance(5)
    shown = [worker.task.get(1), worker.scheduler.status(), worker.scheduler.health(), records]
    worker.store.down = True
    with pytest.raises(SchedulerStateError) as error:
        worker.task.schedule(SECRET)
    worker.scheduler.close()
    assert "boom" in str(logs) and SECRET not in str([shown, logs, error.value])


@pytest.mark.parametrize(("first", "second"), [(True, False), (False, True)])
@pytest.mark.parametrize("has_run", [False, True])
def test_a_stored_pause_holds_when_the_task_is_declared_again_with_another_start_paused(
    process, clock, first, second, has_run
):
    worker, body = process(start_paused=first), Body(clock)
    handle = worker.scheduler.handle("task")
    if has_run:
        handle.resume(), worker.task.schedule(), clock.advance(1)
    handle.pause(), clock.advance(1), handle.cancel(), clock.advance(0)
    task = worker.scheduler.task("task", start_paused=second)(body)
    task.schedule(), clock.advance(10)
    assert (body.starts, worker.scheduler.status()[0].state) == ([], "paused")


def test_a_history_whose_reply_was_lost_counts_once_however_long_another_process_was_busy(
    process, web, clock
):
    first = process()
    lost = lose_one_reply(first.store, "swap", about='"successes":1', then_down=True)
    first.task.schedule(), clock.advance(0.25)
    busy = process()
    for _ in range(24):
        busy.task.schedule(), clock.advance(0.25)
    first.store.down = False
    clock.advance(5)
    assert lost and web.scheduler.status()[0].runs == 25
