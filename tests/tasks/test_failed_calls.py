"""Running many failed calls again, and removing them."""

import pytest

from katalyst_threads import Retry, SchedulerConfigurationError, current_run
from katalyst_threads.stores import SQLiteStore
from katalyst_threads.stores._calls import FAILED
from support import PATIENCE, boom, eventually
from support.calls import UnreliableStore
from support.servers import on, row_locked


def fail(number):
    raise ValueError(f"Odd É {number}") if number % 2 else OSError("even")


def fill(scheduler, task, count):
    with scheduler.bulk():
        for number in range(count):
            task.schedule(number, key=number, priority=number % 3)


def test_on_every_store_they_are_chosen_by_their_error(anywhere):
    scheduler = anywhere()
    task = scheduler.task("task", threads=4)(fail)
    with scheduler:
        fill(scheduler, task, 450), eventually(lambda: scheduler.status("task").failed_calls == 450)
        scheduler.handle("task").pause()
        assert task.retry_failed(error="timeout") == 0
        assert task.retry_failed(error="odd  é") == 225
        waiting = {call.key: call.priority for call in task.calls("waiting")}
        assert waiting == {str(each): each % 3 for each in range(1, 450, 2)}
        assert (task.remove_failed(), task.remove_failed()) == (225, 0)
        scheduler.handle("task").resume()
        assert scheduler.handle("task").wait_for_runs(675, PATIENCE)


def test_a_retried_call_has_all_its_attempts_and_its_checkpoint(start, clock, store):
    seen = []

    def body():
        (
            seen.append(((run := current_run()).attempt, run.checkpoint)),
            run.save_checkpoint(1),
            boom(),
        )

    task = start(store=store).task("task", retry=Retry(attempts=2), max_lateness=5)(body)
    task.enqueue(), clock.advance(1000)
    assert task.retry_failed() == 1
    clock.advance(100)
    assert seen == [(1, None), (2, 1), (1, 1), (2, 1)]


@pytest.mark.slow
def test_calls_that_fail_again_meanwhile_are_run_once_in_bounded_batches(start, clock, tmp_path):
    store, batches = UnreliableStore(SQLiteStore(tmp_path / "jobs.db")), []
    scheduler = start(store=store)
    fill(scheduler, task := scheduler.task("task")(fail), 500), clock.advance(0)
    store.loses_reply = lambda name, *args: name == "clear_failed" and batches.append(len(args[1]))
    count = task._calls().failed.clear(None, retry=True, on_progress=lambda _: clock.advance(0.1))
    assert (count, batches, scheduler.status("task").failures) == (500, [200, 200, 100], 1000)


def test_a_call_that_has_changed_since_it_was_read_is_left_alone(anywhere):
    scheduler = anywhere()
    task = scheduler.task("task")(fail)
    with scheduler:
        fill(scheduler, task, 3), eventually(lambda: scheduler.status("task").failed_calls == 3)
        calls = task._calls()
        rows = list(calls._call_client.rows(calls.task, FAILED))
        task.schedule(0, key=0, after=600), task.run_now(1)
        eventually(lambda: scheduler.status("task").failures == 4 and task.get(1).state == "failed")
        assert calls._call_client.write(lambda e: e.clear_failed(calls.task.key, rows, None)) == 1
        assert sorted(call.key for call in task.calls()) == ["0", "1"]


@on("postgres", "django-mysql")
def test_a_locked_call_is_passed_over(make, server):
    scheduler = make(clock=None, store=server.store())
    task = scheduler.task("task")(fail)
    with scheduler:
        fill(scheduler, task, 3), eventually(lambda: scheduler.status("task").failed_calls == 3)
        with row_locked(server, "katalyst_calls", "1"):
            assert task.remove_failed() == 2


@pytest.mark.parametrize("error", ["", " ", ValueError])
def test_an_error_is_some_text(make, error):
    with pytest.raises(SchedulerConfigurationError, match="error must be some words"):
        make().task("task")(fail).remove_failed(error=error)
