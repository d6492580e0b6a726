"""Running calls on the test's own thread."""

import threading
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta

import pytest

from katalyst_threads import ConcurrencyLimit, Retry, SchedulerStateError, current_run, sleep
from katalyst_threads.testing import eager, recording, run_calls
from support import START, boom, nothing

TENANT, OTHER = ContextVar("tenant"), ContextVar("other")
HOUR = timedelta(hours=1)


@pytest.fixture
def scheduler(make, tmp_path):
    yield make(clock=None, store=f"sqlite:///{tmp_path}/real.db", propagate=[TENANT])
    assert not list(tmp_path.iterdir())


def test_eager_runs_a_due_call_here_as_it_would_be_run_later(scheduler):
    seen = []

    @scheduler.task("task", concurrency=ConcurrencyLimit("one"))
    def task(pair, *, depth):
        run = current_run()
        seen.append((pair, run.key, run.attempt, TENANT.get(), OTHER.get(None)))
        assert threading.current_thread() is threading.main_thread() and run.scheduler is scheduler
        if depth:
            task.using(key="inner", priority=-1).enqueue(pair, depth=0)

    tokens = TENANT.set("acme"), OTHER.set(1)
    with eager(scheduler):
        task.using(key="later", after=60).enqueue(0, depth=0)
        task.using(key="repeating", every=60, after=0).enqueue(0, depth=0)
        task.using(key="outer", after=60).enqueue(0, depth=0)
        task.using(key="later", replace=False).enqueue(0, depth=0)
        assert task.using(key="outer", at=START).enqueue((1, 2), depth=1) == "outer"
        assert seen == [([1, 2], key, 1, "acme", None) for key in ("outer", "inner")]
        assert [each.key for each in task.calls()] == ["repeating", "later"]
        assert scheduler.status()[0].successes == 2
    TENANT.reset(tokens[0]), OTHER.reset(tokens[1])


def test_eager_makes_one_attempt_and_raises_its_error(scheduler):
    errors = []
    task = scheduler.task("task", retry=Retry(), on_error=lambda *args: errors.append(args))(boom)
    with eager(scheduler):
        with pytest.raises(ValueError, match="boom"):
            task.schedule(key="a")
        assert (task.get("a").state, len(errors), run_calls(scheduler)) == ("failed", 1, 0)


def test_eager_runs_gathered_calls_at_the_end_of_their_block(scheduler):
    task = scheduler.task("task")((ran := []).append)
    with eager(scheduler), scheduler.bulk():
        task.enqueue(1), task.schedule(2, after=5), task.enqueue(3)
        assert ran == []
    assert ran == [1, 3]


def test_a_time_limit_applies(scheduler):
    task = scheduler.task("task", max_execution_time=0.01)(lambda: sleep(30))
    with eager(scheduler), pytest.raises(TimeoutError):
        task.enqueue()


def test_run_calls_goes_in_order_through_time_with_further_calls_and_retries(scheduler):
    ran, now = [], datetime.now(UTC)

    def note(word):
        ran.append((word, round((current_run().scheduled_at - now) / HOUR)))

    plain = scheduler.task("plain", max_lateness=60)(note)

    @scheduler.task("chain")
    def chain():
        note("chain"), chain.schedule(after=2 * HOUR)

    @scheduler.task("flaky", retry=Retry(attempts=2, delay=3 * HOUR, max_delay=3 * HOUR))
    def flaky():
        note("flaky")
        assert current_run().attempt == 2

    with recording(scheduler):
        plain.enqueue("first"), chain.enqueue(), flaky.enqueue()
        plain.schedule("every", every=2.4 * HOUR, key="every")
        assert ran == [] and run_calls(scheduler, until=now + HOUR) == 3
        assert run_calls(scheduler, until=now + 5 * HOUR) == 5
        assert [word for word, _ in ran] == [
            "first",
            "chain",
            "flaky",
            "chain",
            "every",
            "flaky",
            "chain",
            "every",
        ]
        assert [hour for word, hour in ran if word == "chain"] == [0, 2, 4]
        plain.enqueue("low"), plain.schedule("high", priority=1)
        assert run_calls(scheduler) == 2 and ran[-2:] == [("high", 0), ("low", 0)]


def test_without_until_retries_are_made_at_once_and_the_last_failure_is_raised(scheduler):
    attempts = []
    task = scheduler.task("task", retry=Retry(attempts=3, delay=60))(
        lambda: (attempts.append(current_run().attempt), boom())
    )
    with recording(scheduler):
        task.schedule(after=10), task.enqueue()
        with pytest.raises(ValueError, match="boom"):
            run_calls(scheduler)
        assert (attempts, run_calls(scheduler)) == ([1, 2, 3], 0)


def test_a_call_that_fails_without_running_is_raised_too(scheduler):
    task = scheduler.task("task", max_lateness=60)(nothing)
    with recording(scheduler), pytest.raises(SchedulerStateError, match="max_lateness"):
        task.schedule(at=START), run_calls(scheduler)


def test_a_paused_tasks_calls_are_only_recorded(scheduler):
    task = scheduler.task("task", start_paused=True)(nothing)
    with eager(scheduler):
        task.enqueue()
        assert run_calls(scheduler) == 0
        scheduler.handle("task").resume()
        assert run_calls(scheduler) == 1


def test_recording_begins_with_no_calls(make):
    task = (scheduler := make()).task("task")(nothing)
    task.enqueue()
    for _ in range(2):
        with recording(scheduler):
            assert list(task.calls()) == []
            task.enqueue()
    assert run_calls(scheduler) == 1


def test_a_running_scheduler_and_a_real_store_are_refused(scheduler, start):
    with pytest.raises(SchedulerStateError, match=r"recording\(scheduler\)"):
        run_calls(scheduler)
    for use in (run_calls, lambda it: eager(it).__enter__()):
        with pytest.raises(SchedulerStateError, match="is running"):
            use(start())
        with pytest.raises(ValueError, match="scheduler_for"):
            use(object())


def test_an_eager_body_may_sleep_on_a_virtual_clock_and_enqueue_its_own_key(make, clock):
    scheduler, ran = make(), []

    @scheduler.task("task")
    def task(left):
        sleep(10), ran.append((left, clock.monotonic()))
        task.using(key="a", after=0 if left else 5).enqueue(left - 1)

    with eager(scheduler):
        task.using(key="a").enqueue(2)
    assert ran == [(2, 10), (1, 20), (0, 30)]


def test_a_task_that_is_declared_while_recording_stays(scheduler):
    with eager(scheduler):
        task = scheduler.task("task")(nothing)
    with recording(scheduler):
        assert (task.enqueue(), run_calls(scheduler))[1] == 1


def test_run_calls_gives_up_on_calls_without_end(scheduler, monkeypatch):
    monkeypatch.setattr("katalyst_threads._scheduler.in_caller._MOST_ATTEMPTS", 20)
    task = scheduler.task("task")(lambda: task.enqueue())
    with recording(scheduler), pytest.raises(SchedulerStateError, match="20 attempts.*after="):
        task.enqueue(), run_calls(scheduler)
