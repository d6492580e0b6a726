"""The main paths of a task, in memory and on each store."""

import queue
from datetime import timedelta

import pytest

from katalyst_threads import Retry, current_run
from support import PATIENCE, START, eventually


@pytest.fixture(params=["memory", "sqlite"])
def scheduler(request, make, tmp_path):
    return make(store=f"sqlite:///{tmp_path}/jobs.db" if request.param == "sqlite" else None)


def test_calls_run_at_their_times_and_are_then_gone(scheduler, clock):
    runs = []
    task = scheduler.task("task")(lambda name: runs.append((name, clock.monotonic())))
    task.schedule("late", after=30)
    task.schedule("cancelled", after=20, key=7)
    task.schedule("hourly", cron="0 0 * * * ?", key="hourly")
    task.schedule("now")
    assert task.unschedule("7").args == ("cancelled",)
    with scheduler:
        clock.advance(7200)
        assert runs == [("now", 0), ("late", 30), ("hourly", 3600), ("hourly", 7200)]
        (call,) = task.calls()
        assert (call.key, call.next_run_at) == ("hourly", START + timedelta(hours=3))
        (status,) = scheduler.status()
        assert (status.successes, status.waiting_calls, status.state) == (4, 1, "waiting")


def test_a_call_is_retried_then_failed_and_can_be_revived(scheduler, clock):
    attempts = []

    @scheduler.task("task", retry=Retry(attempts=3, delay=10))
    def task():
        attempts.append((current_run().attempt, clock.monotonic()))
        if len(attempts) <= 3:
            raise OSError("down")

    with scheduler:
        key = task.schedule()
        clock.advance(100)
        assert (task.get(key).state, task.get(key).last_run.error) == ("failed", "OSError: down")
        assert 'Job "task" has 1 failed call(s).' in scheduler.health().warnings
        task.run_now(key)
        clock.advance(0)
    assert (attempts, task.get(key)) == ([(1, 0), (2, 10), (3, 30), (1, 100)], None)


def test_a_call_from_a_process_that_is_not_started_runs_in_one_that_is(make, server):
    done = queue.SimpleQueue()

    def body(number):
        done.put(number)
        if number < 0:
            raise ValueError

    web, worker = (make(clock=None, store=server.store(poll=0.05)) for _ in range(2))
    task = web.task("task")(body)
    worker.task("task")(body)
    worker.start()
    for number in range(-1, 5):
        task.schedule(number, key=number)
    task.schedule(9, every=0.05, key="again")
    assert [done.get(timeout=PATIENCE) for _ in range(8)] == [-1, 0, 1, 2, 3, 4, 9, 9]
    assert task.unschedule("again").schedule == "every 50 ms"
    eventually(lambda: [(call.key, call.state) for call in task.calls()] == [("-1", "failed")])
    eventually(lambda: "in body" in str([run.traceback for run in web.status()[0].recent_failures]))
    assert web.status()[0].failed_calls == 1
