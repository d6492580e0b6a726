"""What a task does with its calls, on the virtual clock, in memory and on SQLite."""

import uuid
from contextlib import contextmanager
from datetime import datetime, timedelta

import pytest

from katalyst_threads import (
    CronExpression,
    JobNotFoundError,
    Retry,
    SchedulerError,
    SchedulerStateError,
    current_run,
    fixed_rate,
    sleep,
)
from support import START, Body, boom, nothing, outcomes

DAY = 86_400


def at(seconds):
    return START + timedelta(seconds=seconds)


@pytest.fixture(params=["memory", "sqlite"])
def store(request, tmp_path):
    return f"sqlite:///{tmp_path}/jobs.db" if request.param == "sqlite" else None


@pytest.fixture
def scheduler(start, store):
    return start(store=store)


@pytest.fixture
def declare(scheduler, clock):
    """Declare a task whose arguments are a label, a time to sleep, and whether to fail."""

    def declare(scheduler=scheduler, **options):
        runs = []

        @scheduler.task("task", **options)
        def task(label="", seconds=0, fails=False):
            runs.append((label, clock.monotonic()))
            if seconds:
                sleep(seconds)
            if fails:
                boom()

        return task, runs

    return declare


def times(runs):
    return [time for _, time in runs]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0]),
        ({"after": 90}, [90]),
        ({"at": at(90)}, [90]),
        ({"at": at(-90)}, [0]),
        ({"at": datetime(2026, 1, 1, 1, 1)}, [60]),
        ({"at": datetime(2026, 1, 1, 9, 2), "time_zone": "Asia/Tokyo"}, [120]),
        ({"every": 100}, [100, 200, 300]),
        ({"every": 100, "after": 0}, [0, 100, 200, 300]),
        ({"every": 100, "at": at(150)}, [150, 250]),
        ({"every": 100, "end_at": at(200)}, [100, 200]),
        ({"cron": "0 */2 * * * ?"}, [120, 240]),
        ({"cron": CronExpression("0 */2 * * * ?"), "at": at(240)}, [240]),
        ({"cron": "0 * * * * ?", "after": 130, "end_at": at(299)}, [180, 240]),
        ({"cron": "0 3 1 * * ?"}, [180]),
        ({"cron": "0 3 9 * * ?", "time_zone": "Asia/Tokyo"}, [180]),
    ],
    ids=str,
)
def test_when_a_call_runs(declare, clock, options, expected):
    task, runs = declare(time_zone="Europe/Madrid")
    task.schedule("", 7, key="key", **options)
    clock.advance(310)
    assert times(runs) == expected
    assert (task.get("key") is not None) == (
        bool({"cron", "every"} & set(options)) and "end_at" not in options
    )


def test_a_call_follows_the_wall_clock(declare, clock):
    task, runs = declare()
    task.schedule(at=at(3600))
    clock.jump(3000), clock.advance(3600)
    assert times(runs) == [600]


def test_a_call_says_how_it_stands(declare, clock):
    task, _ = declare()
    task.schedule("a", 5, key="key", every=60)
    call = task.get("key")
    assert (call.key, call.args, call.schedule) == ("key", ("a", 5), "every 1 min")
    assert (call.state, call.next_run_at, call.last_run) == ("waiting", at(60), None)
    clock.advance(61)
    assert (task.get("key").state, task.get("key").next_run_at) == ("running", at(120))
    clock.advance(10)
    run = task.get("key").last_run
    assert (run.outcome, run.scheduled_at, run.key, task.name) == ("success", at(60), "key", "task")


def test_calls_are_listed_soonest_first_and_by_state(declare, clock):
    task, _ = declare(threads=2)
    task.schedule("", 0, True, key="failed")
    task.schedule("", 50, key="running"), task.schedule("", 50, key="replaced")
    clock.advance(1)
    task.schedule(key="late", after=30), task.schedule(key="soon", after=10)
    task.schedule(key="replaced", after=20)
    keys = {
        state: [call.key for call in task.calls(state)]
        for state in (None, "waiting", "running", "failed")
    }
    assert keys.pop(None) == ["running", "soon", "replaced", "late", "failed"]
    assert list(keys.values()) == [["soon", "replaced", "late"], ["running"], ["failed"]]


def test_calls_are_read_as_they_are_asked_for(make, store, declare):
    task, _ = declare(make(store=store))
    keys = [task.schedule(after=60) for _ in range(450)]
    calls = task.calls()
    assert next(calls).key == keys[0] and task.unschedule(keys.pop())
    assert [call.key for call in calls] == keys[1:]


def test_a_loop_that_postpones_each_call_comes_to_an_end(make, store, declare):
    task, _ = declare(make(store=store))
    keys, seen = [task.schedule(after=60) for _ in range(450)], []
    for call in task.calls():
        seen.append(task.schedule(key=call.key, at=call.next_run_at + timedelta(hours=1)))
        assert len(seen) <= len(keys)
    assert seen == keys


def test_keys_are_case_sensitive_text_and_unique_in_their_task(scheduler, declare):
    (task, _), other, key = declare(), scheduler.task("other")(nothing), uuid.uuid4()
    given = [task.schedule(key=each, after=5) for each in ("a", "A", 7, "7", key, str(key))]
    other.schedule(key="a", after=5), other.unschedule("a")
    assert given[::2] == ["a", "7", str(key)]
    assert [call.key for call in task.calls()] == ["a", "A", "7", str(key)]
    assert task.schedule() != task.schedule()


def test_scheduling_a_key_again_replaces_its_call_and_a_success_frees_it(declare, clock):
    task, runs = declare()
    task.schedule("old", key=1, after=10), task.schedule("new", 5, key=1, after=20)
    for wait in (21, 10, 0):  # It is waiting, then running, and then gone.
        task.schedule("polite", key=1, replace=False)
        clock.advance(wait)
    assert runs == [("new", 20), ("polite", 31)]


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("unschedule_first", [False, True])
def test_a_call_that_replaces_a_running_one_stands_and_does_not_overlap(
    declare, clock, fails, unschedule_first
):
    task, runs = declare(threads=2, retry=Retry(attempts=2, delay=1))
    task.schedule("old", 10, fails, key=1), clock.advance(1)
    if unschedule_first:
        task.unschedule(1)
    task.schedule("new", key=1)
    assert task.get(1).state == "waiting"
    clock.advance(100)
    assert (runs, task.get(1)) == ([("old", 0), ("new", 10)], None)


def test_a_run_can_schedule_its_own_key(scheduler, clock):
    @scheduler.task("task")
    def task(left):
        if left:
            task.schedule(left - 1, key=current_run().key, after=10)

    task.schedule(3), clock.advance(100)
    assert [run.started_at for run in scheduler.status()[0].history] == [
        at(0),
        at(10),
        at(20),
        at(30),
    ]


@pytest.mark.parametrize("schedule", [{"every": 60}, {"cron": "0 * * * * ?"}], ids=str)
def test_the_same_repetition_keeps_its_time_and_last_run(declare, clock, schedule):
    task, runs = declare()
    task.schedule("old", key=1, **schedule), clock.advance(70)
    before = task.get(1)
    task.schedule("new", key=1, after=5, end_at=at(180), **schedule)
    assert (task.get(1).next_run_at, task.get(1).last_run) == (at(120), before.last_run)
    clock.advance(1000)
    assert runs == [("old", 60), ("new", 120), ("new", 180)]


def test_another_zone_begins_afresh_and_an_end_before_the_next_time_ends_it(declare, clock):
    task, runs = declare()
    task.schedule(key=1, cron="0 * * * * ?"), task.schedule(key=2, every=60, after=500)
    clock.advance(60)
    task.schedule(key=1, cron="0 * * * * ?", time_zone="Asia/Tokyo")
    task.schedule(key=2, every=60, end_at=at(400))
    assert (task.unschedule(1).last_run, task.get(2)) == (None, None)
    clock.advance(1000)
    assert times(runs) == [60]


def test_unschedule_gives_the_call_as_it_was(declare, clock):
    task, runs = declare()
    task.schedule(key=1, after=5)
    assert task.unschedule(1).next_run_at == at(5) and task.unschedule(1) is None
    clock.advance(10)
    assert runs == []


@pytest.mark.parametrize("schedule", [{}, {"every": 20, "after": 0}], ids=str)
def test_a_run_that_is_unscheduled_goes_on_as_its_last_attempt(
    scheduler, declare, clock, logs, schedule
):
    errors = []
    task, runs = declare(
        retry=Retry(attempts=3, delay=1), on_error=lambda *each: errors.append(each)
    )
    task.schedule("", 10, True, key=1, **schedule), clock.advance(1)
    assert (task.unschedule(1).state, task.get(1), task.unschedule(1)) == ("running", None, None)
    clock.advance(100)
    assert (times(runs), list(task.calls()), logs.at("WARNING")) == ([0], [], [])
    assert (len(errors), outcomes(scheduler)) == (1, ["failure"])


def test_run_now_runs_a_call_early_or_once_more_or_revives_it(declare, clock):
    task, runs = declare()
    task.schedule("once", key=1, after=50), task.schedule("often", key=2, every=60)
    task.schedule("failed", 0, True, key=3), clock.advance(10)
    for key in (1, 2, 3):
        task.run_now(key)
    clock.advance(110)
    assert runs[1:] == [("once", 10), ("often", 10), ("failed", 10), ("often", 60), ("often", 120)]
    with pytest.raises(JobNotFoundError, match="no call with the key '1'"):
        task.run_now(1)


def test_run_now_during_the_last_run_of_a_repeating_call_is_not_dropped(declare, clock):
    task, runs = declare()
    task.schedule("", 10, key=1, every=60, end_at=at(60)), clock.advance(61)
    task.run_now(1), clock.advance(1000)
    assert (times(runs), task.get(1)) == ([60, 70], None)


def test_an_extra_run_and_its_retry_leave_the_regular_times_alone(scheduler, clock):
    body = Body(clock, OSError())
    task = scheduler.task("task", retry=Retry(attempts=2, delay=7))(body)
    task.schedule(key=1, every=60), task.run_now(1), clock.advance(120)
    assert body.starts == [0, 7, 60, 120]


def test_each_thread_takes_the_call_that_has_been_due_longest(declare, clock):
    task, runs = declare(threads=2)
    for label, after, seconds in [
        ("d", 4, 10),
        ("c", 3, 10),
        ("e", 4, 1),
        ("b", 1, 15),
        ("a", 0, 10),
    ]:
        task.schedule(label, seconds, after=after)
    clock.advance(100)
    assert runs == [("a", 0), ("b", 1), ("c", 10), ("d", 16), ("e", 20)]


def test_calls_that_fall_due_together_wake_all_the_threads(declare, clock):
    task, runs = declare(threads=5)
    for _ in range(6):
        task.schedule("", 10, after=5)
    clock.advance(100)
    assert times(runs) == [5] * 5 + [15]


def test_a_retry_waits_in_the_store_and_on_error_hears_of_the_last(scheduler, declare, clock):
    errors = []
    task, runs = declare(
        retry=Retry(attempts=3, delay=10), on_error=lambda *_: errors.append(current_run().attempt)
    )
    task.schedule("bad", 0, True, key=1), task.schedule("good", after=1), clock.advance(5)
    assert (task.get(1).state, task.get(1).next_run_at, errors) == ("waiting", at(10), [])
    assert (task.get(1).last_run.outcome, scheduler.status()[0].state) == ("failure", "waiting")
    clock.advance(100)
    assert (runs, errors) == ([("bad", 0), ("good", 1), ("bad", 10), ("bad", 30)], [3])
    assert outcomes(scheduler) == ["success", "failure"]


def test_the_wait_of_a_retry_does_not_overflow_at_any_attempt(scheduler, clock):
    task = scheduler.task("task", retry=Retry(attempts=10**9, delay=1, factor=1e9, max_delay=DAY))(
        boom
    )
    task.schedule(key=1), clock.advance(50 * DAY)
    assert task.get(1).next_run_at == at(50 * DAY + 1)


def test_the_wait_of_a_retry_is_right_after_the_clock_was_set_back_in_the_run(declare, clock):
    task, runs = declare(retry=Retry(attempts=2, delay=10))
    task.schedule("", 5, True), clock.jump(-3600), clock.advance(100)
    assert times(runs) == [0, 15]


def test_a_failed_call_stays_for_thirty_days_as_a_warning(scheduler, declare, clock):
    task, _ = declare(max_execution_time=1)
    task.schedule("", 5, key=1), clock.advance(30 * DAY)
    call, health = task.get(1), scheduler.health()
    assert (call.state, call.next_run_at, call.last_run.outcome) == ("failed", None, "timeout")
    assert health.ok and 'Job "task" has 1 failed call(s).' in health.warnings
    clock.advance(1)
    assert (task.get(1), scheduler.status()[0].failed_calls) == (None, 0)


def test_a_repeating_call_goes_on_after_a_failure_and_its_missed_runs_become_one(scheduler, clock):
    body = Body(clock, OSError(), 35)
    scheduler.task("task")(body).schedule(key=1, every=10), clock.advance(60)
    assert body.starts == [10, 20, 55, 60]
    assert [run.scheduled_at for run in scheduler.status()[0].history] == [
        at(10),
        at(20),
        at(50),
        at(60),
    ]


def test_a_call_past_max_lateness_moves_on_or_fails(scheduler, declare, clock):
    task, runs = declare(max_lateness=20)
    task.schedule("slow", 90), task.schedule("often", key=1, every=60)
    task.schedule("late", key=2, after=69), task.schedule("in time", after=70)
    clock.advance(120)
    assert runs == [("slow", 0), ("in time", 90), ("often", 120)]
    assert task.get(2).state == "failed" and "past max_lateness" in task.get(2).last_run.error
    assert scheduler.status()[0].skipped == 1
    task.run_now(2), clock.advance(0)
    assert runs[-1] == ("late", 120)


@pytest.mark.parametrize(
    ("schedule", "after_revival"), [({}, [130]), ({"every": 60}, [130, 180])], ids=str
)
def test_on_error_returning_false_fails_only_that_call(scheduler, clock, schedule, after_revival):
    body = Body(clock, OSError())
    task = scheduler.task("task", on_error=lambda *_: False)(body)
    task.schedule(key=1, after=0, **schedule), task.schedule(after=5), clock.advance(130)
    assert (body.starts, task.get(1).state) == ([0, 5], "failed")
    task.run_now(1), clock.advance(60)
    assert body.starts[2:] == after_revival


def test_a_task_has_a_status_and_a_pause_holds_its_calls(scheduler, declare, clock):
    task, runs = declare()
    task.schedule("", 5), task.schedule(after=1), task.schedule(after=10), clock.advance(2)
    (status,) = scheduler.status()
    assert (status.state, status.waiting_calls, status.next_run_at) == ("running", 2, at(1))
    scheduler.handle("task").pause(), clock.advance(998)
    assert (scheduler.status()[0].state, scheduler.health().ok, times(runs)) == (
        "paused",
        True,
        [0],
    )
    scheduler.handle("task").resume(), clock.advance(0)
    assert (times(runs), scheduler.status()[0].successes) == ([0, 1000, 1000], 3)


def test_a_handles_run_now_passes_over_a_task_in_a_group_and_otherwise_raises(
    scheduler, declare, clock
):
    (task, runs), body = declare(tags="group"), Body(clock)
    scheduler.jobs(fixed_rate("job", 60, body, initial_delay=60, tags="group"))
    task.schedule(after=60), scheduler.handle(tag="group").run_now(), clock.advance(0)
    assert (body.starts, runs) == ([0], [])
    with pytest.raises(SchedulerError, match="task"):
        scheduler.handle("task").run_now()


def test_overdue_calls_are_a_problem_only_if_none_has_started_for_a_minute(
    scheduler, declare, clock
):
    task, _ = declare()
    for seconds in (50, 50, 100, 0):
        task.schedule("", seconds)
    clock.advance(159)
    assert scheduler.health().ok
    clock.advance(1)
    assert scheduler.health().problems == (
        'Job "task" has calls 2 min 40 s overdue, and none has started for a minute.',
    )


def test_monitors_wrap_each_attempt_and_the_key_is_shown_everywhere(start, store, clock, logs):
    seen, records = [], []

    @contextmanager
    def monitor(run):
        try:
            yield
        except ValueError:
            seen.append((run.key, run.attempt, run.scheduled_at))
            raise

    scheduler = start(store=store, monitors=[monitor], listeners=[records.append])
    scheduler.task("task", retry=Retry(attempts=2, delay=10))(boom).schedule(key="user-{7}")
    clock.advance(100)
    assert seen == [("user-{7}", 1, START), ("user-{7}", 2, START)]
    (status,) = scheduler.status()
    assert [run.key for run in (*records, *status.history, *status.recent_failures)] == [
        "user-{7}"
    ] * 3
    scheduler.close()
    assert ["user-{7}" in each for each in logs.at("WARNING") + logs.at("ERROR")] == [True, True]


def test_without_a_store_calls_are_never_dropped_in_silence(start, logs):
    task = (scheduler := start()).task("task")(nothing)
    task.schedule(after=60), scheduler.close()
    assert logs.at("WARNING") == [
        'Task "task" drops 1 call(s), as there is no store to keep them in'
    ]
    with pytest.raises(SchedulerStateError, match="would never run"):
        task.schedule()
