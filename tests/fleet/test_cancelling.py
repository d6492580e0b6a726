"""Cancelling one run, from its own process and from another."""

import threading
import time
from functools import partial
from pathlib import Path

import pytest

from katalyst_threads import (
    ConcurrencyLimit,
    JobCancelled,
    Retry,
    RetryLater,
    SchedulerStateError,
    current_run,
    fixed_rate,
    in_subprocess,
    one_time,
    sleep,
)
from support import PATIENCE, Body, eventually, nothing, outcomes
from support.cluster import kill, link_of
from support.mishaps import deaf_sleep

ALWAYS = {"retry": Retry(on=BaseException), "at_least_once": True}


@pytest.fixture
def pair(process):
    """Give a started worker, and the same task in a process that only steers."""

    def pair(body, **options):
        worker = process()
        worker.task("task", **options)(body)
        return worker.start(), process().task("task", **options)(nothing)

    return pair


@pytest.mark.parametrize("keep", [None, 100])
@pytest.mark.parametrize("state", ["waiting", "running", "failed"])
@pytest.mark.parametrize("every", [None, 50])
def test_a_call_ends_and_is_neither_retried_nor_repeated(start, clock, store, keep, state, every):
    body = Body(clock, {"waiting": RetryLater(9), "running": 1000, "failed": OSError()}[state])
    options = {"retry": Retry(on=JobCancelled), "on_error": lambda *_: False}
    task = start(store=store, keep=keep).task("task", **options)(lambda number: body())
    task.schedule(7, key="a", every=every, after=0), clock.advance(1)
    assert task.cancel("a").state == state
    clock.advance(90)
    assert (body.starts, list(task.calls())) == ([0], [])
    assert [(e.key, e.args) for e in task.calls("cancelled")] == [("a", (7,))] * bool(keep)
    clock.advance(20)
    assert (task.get("a"), task.cancel("a")) == (None, None)


@pytest.mark.parametrize(("looks", "state"), [(True, "cancelled"), (False, "succeeded")])
def test_a_body_that_returns_has_succeeded_unless_it_saw_it(pair, clock, looks, state):
    _, task = pair(lambda: (deaf_sleep(10), looks and current_run().cancelled, 5)[2], keep=100)
    task.schedule(key="a"), clock.advance(2), task.cancel("a"), clock.advance(2)
    task.schedule(key="a", once=True)
    assert task.get("a").state == "running"
    clock.advance(10)
    assert (task.get("a").state, task.get("a").result) == (state, None if looks else 5)
    assert task.cancel("a").state == task.get("a").state == state


@pytest.mark.parametrize("keep", [None, 100])
def test_it_reaches_the_run_and_not_the_call_that_replaces_it(pair, clock, keep):
    body = Body(clock, 1000, 5)
    worker, task = pair(body, keep=keep, threads=2, **ALWAYS)
    task.schedule(key="a"), clock.advance(2.5), task.cancel("a"), task.schedule(key="a")
    clock.advance(1)
    assert outcomes(worker) == ["cancelled"]
    clock.advance(10)
    assert (outcomes(worker), len(body.starts)) == (["cancelled", "success"], 2)


@pytest.mark.parametrize("keep", [None, 1000])
def test_a_cancelled_call_whose_process_dies_is_not_repeated(process, pair, clock, keep):
    body = Body(clock, 1000)
    worker, task = pair(body, keep=keep)
    task.schedule(key="a"), clock.advance(2), kill(worker), task.cancel("a")
    pair(body, keep=keep), clock.advance(200)
    assert (len(body.starts), [e.state for e in task.calls("cancelled")]) == (
        1,
        ["cancelled"] * bool(keep),
    )


def test_it_waits_for_a_worker_that_is_cut_off(pair, clock):
    worker, task = pair(Body(clock, 1000))
    task.schedule(key="a"), clock.advance(2)
    link_of(worker).down = True
    task.cancel("a"), clock.advance(5)
    link_of(worker).down = False
    clock.advance(3)
    assert outcomes(worker) == ["cancelled"]


def test_hundreds_are_cancelled_at_once(pair, clock):
    worker, task = pair(lambda: sleep(1000), threads=60)
    keys = [task.enqueue() for _ in range(300)]
    clock.advance(2), list(map(task.cancel, reversed(keys))), clock.advance(2)
    assert (worker.status()[0].runs, worker.status()[0].state) == (60, "waiting")


@pytest.mark.parametrize("first", [1000, OSError(), RetryLater(50)], ids=["body", "retry", "later"])
def test_a_jobs_run_ends_and_the_job_stays_scheduled(start, clock, store, first):
    body = Body(clock, first)
    options = {"retry": Retry(delay=50, on=BaseException), "at_least_once": True}
    scheduler = start(fixed_rate("job", 100, body, **options), store=store)
    clock.advance(1)
    assert scheduler.handle("job").cancel_run()
    clock.advance(1)
    assert not scheduler.handle("job").cancel_run()
    clock.advance(100)
    assert (body.starts, outcomes(scheduler)) == ([0, 100], ["cancelled", "success"])


def test_a_run_that_is_queued_never_begins(start, clock, store):
    body, limit = Body(clock), ConcurrencyLimit("one")
    jobs = one_time("hog", lambda: sleep(50)), fixed_rate("job", 100, body, initial_delay=1)
    scheduler = start(*jobs, store=store, concurrency=limit)
    clock.advance(5), scheduler.handle("job").cancel_run(), clock.advance(100)
    assert (body.starts, outcomes(scheduler, 1)) == ([101], ["cancelled", "success"])


def test_it_never_hits_a_jobs_later_run(process, clock):
    job = fixed_rate("job", 2, lambda: sleep(1.9), **ALWAYS)
    worker, web = process(job).start(), process(job)
    link_of(worker).fail(lambda method, keys: "cancelled" in str(keys)), clock.advance(1)
    assert web.handle("job").cancel_run()
    clock.advance(2), link_of(worker).fail(lambda *_: False), clock.advance(20)
    assert set(outcomes(worker)) == {"success"}


def test_a_cancelled_tick_whose_process_dies_is_not_repeated(process, clock):
    body = Body(clock, 1000)
    job = fixed_rate("job", 500, body, **ALWAYS)
    worker, other = process(job).start(), process(job)
    clock.advance(2), kill(worker), other.handle("job").cancel_run()
    other.start(), clock.advance(600)
    assert body.starts == [0, 500]


def test_a_tasks_handle_says_what_to_use(make):
    (scheduler := make()).task("task")(nothing)
    with pytest.raises(SchedulerStateError, match=r"cancel\(key\)"):
        scheduler.handle("task").cancel_run()


def look_at_the_flag(began):
    Path(began).touch()
    eventually(lambda: current_run().cancelled)


def be_in_sleep(began):
    Path(began).touch(), sleep(1000)


def be_called_back(began):
    with current_run().on_cancel((event := threading.Event()).set):
        Path(began).touch(), event.wait(2 * PATIENCE)


def never_end(began):
    Path(began).touch(), time.sleep(1000)


def be_in_a_subprocess(began):
    in_subprocess(partial(never_end, began))()


def test_it_reaches_every_kind_of_wait_on_every_store(anywhere, tmp_path):
    bodies = [look_at_the_flag, be_in_sleep, be_called_back, be_in_a_subprocess]
    worker = anywhere(keep=60)
    web = anywhere(keep=60) if anywhere.server else worker
    for scheduler in {worker, web}:
        scheduler.jobs(fixed_rate("job", 1000, lambda: be_in_sleep(tmp_path / "job"), **ALWAYS))
        declared = [scheduler.task(str(n), **ALWAYS)(body) for n, body in enumerate(bodies)]
        if scheduler is web:
            tasks = declared
    with worker:
        for task in tasks:
            task.schedule(str(tmp_path / task.name), key="a")
        eventually(lambda: len(list(tmp_path.iterdir())) == 5)
        assert web.handle("job").cancel_run()
        assert [task.cancel("a").state for task in tasks] == ["running"] * 4
        assert [task.wait("a", PATIENCE).state for task in tasks] == ["cancelled"] * 4
        eventually(lambda: outcomes(web) == ["cancelled"])


@pytest.mark.parametrize("is_manual", [False, True])
def test_a_queued_run_whose_process_dies_stays_cancelled(process, clock, is_manual):
    body, limit = Body(clock), ConcurrencyLimit("one", per_process=True)
    job = fixed_rate("job", 500, body, initial_delay=500 if is_manual else 1, tags="heavy")
    worker = process(one_time("hog", lambda: sleep(50)), job, concurrency=limit).start()
    web = process(job, skip_tags="heavy").handle("job")
    clock.advance(1), is_manual and web.run_now(), clock.advance(3), kill(worker)
    assert web.cancel_run()
    process(job).start(), clock.advance(400)
    assert body.starts == []


def test_a_run_that_has_lost_its_lease_does_not_shield_its_successor(process, clock):
    first = process(fixed_rate("job", 500, lambda: deaf_sleep(100), **ALWAYS)).start()
    clock.advance(1)
    second = process(fixed_rate("job", 500, lambda: sleep(400), **ALWAYS)).start()
    link_of(first).down = True
    clock.advance(60)
    link_of(first).down = False
    clock.advance(5), first.handle("job").cancel_run(), clock.advance(50)
    assert outcomes(second) == ["lost", "cancelled"]


def test_it_reaches_a_run_that_begins_and_is_replaced_while_the_call_is_read(pair, clock):
    worker, task = pair(Body(clock, 1000), keep=100)
    task.schedule(key="a", after=1)
    client, get = task._calls()._call_client, task._calls()._call_client.get

    def slow_get(*arguments):
        client.get, row = get, get(*arguments)
        clock.advance(3), task.schedule(key="a", after=50)
        return row

    client.get = slow_get
    task.cancel("a"), clock.advance(2)
    assert (outcomes(worker), task.get("a").state) == (["cancelled"], "waiting")
