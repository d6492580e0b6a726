"""Changing jobs while the scheduler runs: `start_paused`, `cancel_running`, `in` and `forever`."""

import threading
from datetime import timedelta

import pytest

from katalyst_threads import ConcurrencyLimit, Retry, cron, fixed_delay, fixed_rate, one_time
from support import PATIENCE, Body, eventually, nothing, outcomes


def test_a_job_that_starts_paused_runs_only_once_resumed(make, clock, store):
    scheduler = make(fixed_rate("job", 10, body := Body(clock), start_paused=True), store=store)
    assert scheduler.status()[0].state == "paused"
    scheduler.start(), clock.advance(25), scheduler.handle("job").resume(), clock.advance(10)
    assert body.starts == [30]


def test_a_task_that_starts_paused_holds_its_calls(start, clock, store):
    scheduler = start(store=store)
    scheduler.task("task", start_paused=True)(body := Body(clock)).schedule()
    clock.advance(25)
    assert scheduler.status()[0].state == "paused"
    scheduler.handle("task").resume(), clock.advance(0)
    assert body.starts == [25]


@pytest.mark.parametrize("started", [True, False])
def test_a_stored_record_wins_over_start_paused(make, clock, tmp_path, started):
    job, url = (
        fixed_rate("job", 10, Body(clock), start_paused=True),
        f"sqlite:///{tmp_path}/jobs.db",
    )
    first = make(job, store=url)
    if started:
        first.start(), clock.advance(0)
    first.handle("job").resume(), first.close()
    assert make(job, store=url).start().status()[0].state != "paused"


@pytest.mark.parametrize("started", [True, False])
@pytest.mark.parametrize("old", [True, False])
def test_the_job_that_it_replaces_wins(make, clock, store, old, started):
    scheduler = make(cron("job", "0 0 2 * * ?", nothing, start_paused=old), store=store)
    if started:
        scheduler.start(), clock.advance(0)
    scheduler.jobs(cron("job", "0 0 3 * * ?", nothing, start_paused=not old), replace=True)
    scheduler.start(), clock.advance(0)
    assert scheduler.status()[0].state == ("paused" if old else "waiting")


@pytest.mark.parametrize("cancel_running", [True, False])
def test_the_status_is_running_while_the_old_body_lasts(start, store, gate, cancel_running):
    scheduler = start(fixed_rate("job", 1000, gate), store=store)
    gate.reached()
    scheduler.jobs(cron("job", "0 0 2 * * ?", nothing), replace=True, cancel_running=cancel_running)
    (job,) = scheduler.status()
    assert (job.state, job.running_for is not None, bool(job.process)) == ("running", True, True)
    gate.open()
    assert eventually(lambda: scheduler.status()[0].state == "waiting")


def test_without_cancel_running_the_old_run_finishes_with_its_retries(start, clock, store):
    old, new = Body(clock, OSError(), 20), Body(clock)
    scheduler = start(fixed_rate("job", 5, old, retry=Retry(delay=10)), store=store)
    before = scheduler.handle("job")
    clock.advance(1)
    scheduler.jobs(fixed_rate("job", 100, new), replace=True, cancel_running=False)
    assert (before.is_cancelled, before.is_completed) == (True, False)
    clock.advance(99)
    assert (old.starts, len(new.starts), outcomes(scheduler)) == ([0, 10], 1, ["success"] * 2)
    assert new.starts[0] >= 30


@pytest.mark.parametrize(
    "end",
    [
        lambda scheduler: scheduler.stop(),
        lambda scheduler: scheduler.handle("job").cancel(),
        lambda scheduler: scheduler.jobs(cron("job", "0 0 3 * * ?", nothing), replace=True),
    ],
)
def test_a_run_that_was_left_to_finish_can_still_be_cancelled(start, clock, store, end):
    scheduler = start(fixed_rate("job", 5, Body(clock, 1000)), store=store)
    clock.advance(1)
    scheduler.jobs(cron("job", "0 0 2 * * ?", nothing), replace=True, cancel_running=False)
    clock.advance(1), end(scheduler), clock.advance(0)
    assert outcomes(scheduler) == ["cancelled"]


def test_a_queued_tick_is_not_in_flight_and_passes_to_the_new_job(start, clock, store):
    old, new = Body(clock), Body(clock)
    jobs = cron("job", "1 0 * * * ?", old), one_time("slow", Body(clock, 50))
    scheduler = start(*jobs, store=store, concurrency=ConcurrencyLimit("serial"))
    clock.advance(5)
    scheduler.jobs(cron("job", "1 0 * * * ?", new), replace=True, cancel_running=False)
    clock.advance(100)
    assert (old.starts, new.starts) == ([], [50])


def test_in_tells_whether_an_active_job_has_a_name(start, clock):
    scheduler = start(fixed_rate("job", 10, nothing), one_time("once", nothing))
    clock.advance(0)
    assert [each in scheduler for each in ("job", " job ", "Job", "once", None)] == [
        True,
        True,
        False,
        False,
        False,
    ]
    scheduler.handle("job").cancel()
    assert "job" not in scheduler


def test_run_forever_goes_on_while_there_are_no_jobs(make, logs):
    scheduler = make(clock=None)
    runner = threading.Thread(target=scheduler.run, kwargs={"forever": True})
    runner.start()
    eventually(lambda: scheduler.is_running)
    for name in ("first", "second"):
        assert scheduler.jobs(one_time(name, nothing)).join(PATIENCE)
        runner.join(0.15)
        assert scheduler.is_running
    scheduler.stop(), runner.join(PATIENCE)
    assert (runner.is_alive(), logs.at("WARNING")) == (False, [])


@pytest.mark.parametrize("at_least_once", [True, False])
def test_a_run_that_was_left_to_finish_keeps_its_lease_and_is_not_repeated(
    start, clock, store, at_least_once
):
    old, new = Body(clock, 500), Body(clock)
    scheduler = start(fixed_rate("job", 5, old, at_least_once=at_least_once), store=store)
    clock.advance(1)
    job = cron("job", "0 0 2 * * ?", new, at_least_once=at_least_once)
    scheduler.jobs(job, replace=True, cancel_running=False)
    clock.advance(400)
    assert (scheduler.status()[0].state, scheduler.health().problems) == ("running", ())
    clock.advance(200)
    assert (outcomes(scheduler), new.starts) == (["success"], [])


def test_a_run_that_was_left_to_finish_keeps_its_time_limit(start, clock, store):
    scheduler = start(fixed_rate("job", 5, Body(clock, 500), max_execution_time=50), store=store)
    clock.advance(1)
    for _ in range(3):
        scheduler.jobs(cron("job", "0 0 2 * * ?", nothing), replace=True, cancel_running=False)
    clock.advance(60)
    assert outcomes(scheduler) == ["timeout"]


def test_a_pause_and_a_request_pass_a_run_that_was_left_to_finish(start, clock, store):
    scheduler = start(fixed_rate("job", 5, Body(clock, 50)), store=store)
    clock.advance(1)
    scheduler.jobs(fixed_rate("job", 7, new := Body(clock)), replace=True, cancel_running=False)
    scheduler.handle("job").pause(), scheduler.handle("job").run_now(), clock.advance(100)
    assert (new.starts, scheduler.status()[0].state) == ([50], "paused")


def test_a_job_that_has_ended_still_waits_for_the_run_that_it_left_to_finish(start, clock, store):
    scheduler = start(fixed_rate("job", 5, Body(clock, 50)), store=store)
    clock.advance(1)
    job = fixed_rate("job", 5, nothing, end_at=clock.now() - timedelta(seconds=1))
    scheduler.jobs(job, replace=True, cancel_running=False), clock.advance(1)
    assert scheduler.status()[0].state == "running"
    clock.advance(100)
    assert (outcomes(scheduler), scheduler.status()[0].state) == (["success"], "completed")


@pytest.mark.parametrize("declare", [fixed_rate, fixed_delay])
def test_no_run_begins_after_an_end_that_passed_while_the_old_run_finished(
    start, clock, store, declare
):
    scheduler = start(fixed_rate("job", 5, Body(clock, 500)), store=store)
    clock.advance(1)
    job = declare("job", 5, new := Body(clock), end_at=clock.now() + timedelta(seconds=100))
    scheduler.jobs(job, replace=True, cancel_running=False), clock.advance(600)
    assert new.starts == []


@pytest.mark.parametrize("anchored", [True, False])
def test_the_new_job_runs_no_backlog_from_its_wait_for_the_old_run(start, clock, store, anchored):
    scheduler = start(fixed_rate("job", 1000, Body(clock, 503)), store=store)
    clock.advance(1)
    job = fixed_rate("job", 5, new := Body(clock), start_at=clock.now() if anchored else None)
    scheduler.jobs(job, replace=True, cancel_running=False), clock.advance(502)
    assert len(new.starts) <= 1
