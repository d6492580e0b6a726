"""What health and status say of runs that did not succeed."""

import os
import socket
from contextlib import contextmanager, suppress
from datetime import timedelta

import pytest

from katalyst_threads import JobCancelled, cron, fixed_delay, fixed_rate, sleep
from katalyst_threads._base.time import SECOND
from katalyst_threads._engine import watchdog
from katalyst_threads._records import ledger
from support import PATIENCE, START, Body, boom, eventually, nothing
from support.mishaps import STORED, deaf_sleep, kill

HOUR = 3600
HERE = f"{socket.gethostname()}:{os.getpid()}"


@pytest.fixture
def make(make, store):
    return lambda *jobs, **options: make(*jobs, store=store, **options)


@pytest.fixture
def status(make, store):
    """Give a job's status: with a store, as another process sees it."""
    return lambda own: (make(fixed_rate("job", 1, nothing)) if store else own).status()[0]


def second(number):
    return START + timedelta(seconds=number)


def warnings(scheduler):
    health = scheduler.health()
    assert health.problems == ()
    return [each.removeprefix('Job "job" ') for each in health.warnings]


@pytest.mark.parametrize(
    ("part", "warning"),
    [(OSError("no."), "failed in its last run: OSError: no."), (9, "timed out in its last run.")],
)
def test_a_failed_last_run_is_a_warning_until_the_next_success(start, clock, part, warning):
    scheduler = start(fixed_rate("job", 10, Body(clock, part), max_execution_time=1))
    clock.advance(9)
    assert warnings(scheduler) == [warning] and scheduler.health().ok
    clock.advance(1)
    assert warnings(scheduler) == []


@pytest.mark.parametrize("at_least_once", [False, True])
def test_an_interrupted_run_is_a_warning_unless_it_runs_again(start, clock, at_least_once):
    job = cron("job", "0 0 * * * ?", Body(clock, 100, 100), at_least_once=at_least_once)
    scheduler = start(job)
    clock.advance(HOUR + 1)
    handle = scheduler.jobs(job, replace=True)
    clock.advance(1)
    warning = "was interrupted in its run for 2026-01-01 01:00:00 UTC, which has not run again."
    assert warnings(scheduler) == ([] if at_least_once else [warning])
    handle.pause()
    scheduler.jobs(job, replace=True)
    clock.advance(1)
    assert warnings(scheduler) == [warning]


def test_a_missed_latest_tick_is_a_warning_until_the_next_run(start, clock):
    scheduler = start(cron("job", "0 0 * * * ?", nothing))
    clock.advance(0)
    clock.jump(2.5 * HOUR)
    clock.advance(0)
    assert warnings(scheduler) == [
        "missed its latest run, which was due at 2026-01-01 02:00:00 UTC."
    ]
    clock.advance(HOUR)
    assert warnings(scheduler) == []


@STORED
@pytest.mark.parametrize("options", [{}, {"missed": "all", "max_lateness": HOUR}])
def test_a_latest_tick_that_is_yet_to_be_made_up_was_not_missed(make, start, clock, options):
    job = cron("job", "0 0 * * * ?", Body(clock, 100, 100), at_least_once=True, **options)
    with start(job):
        clock.advance(HOUR + 1)
    clock.advance(3 * HOUR)
    assert "missed" not in str(make(job).health().warnings)
    scheduler = start(job)
    clock.advance(1)
    assert warnings(scheduler) == []


def test_a_job_that_works_through_its_backlog_is_not_overdue_between_runs(start, clock):
    seen = []
    job = cron("job", "0 0 * * * ?", Body(clock, 5, 5, 5), missed="all", max_lateness=None)
    scheduler = start(job, listeners=[lambda run: seen.append(scheduler.health().problems)])
    clock.advance(0)
    clock.jump(3.5 * HOUR)
    clock.advance(1)
    assert warnings(scheduler) == []
    clock.advance(20)
    assert seen == [()] * 3


@pytest.mark.parametrize(
    ("before", "limit", "after"), [(1, None, 60), (20, None, 200), (1, HOUR, None)]
)
def test_a_run_that_is_far_longer_than_any_before_is_a_warning(start, clock, before, limit, after):
    body = Body(clock, before, 0, 999)
    scheduler = start(fixed_rate("job", HOUR, body, max_execution_time=limit))
    clock.advance(2 * HOUR + (after or 500))
    assert warnings(scheduler) == []
    clock.advance(1)
    assert ["has been running for" in each for each in warnings(scheduler)] == [True] * bool(after)


def test_a_monitors_time_is_not_held_against_the_time_limit_unless_it_hangs(start, clock):
    @contextmanager
    def slow(run):
        deaf_sleep(100)
        yield

    scheduler = start(fixed_rate("job", HOUR, nothing, max_execution_time=1), monitors=[slow])
    clock.advance(10)
    assert scheduler.health().problems == ()
    clock.advance(60)
    assert "is still running" in scheduler.health().problems[0]
    clock.advance(30)


def test_since_when_a_job_fails_outlasts_its_history(start, clock, status):
    scheduler = start(fixed_rate("job", 10, Body(clock, OSError(), 3, *[OSError()] * 30)))
    clock.advance(0)
    assert (status(scheduler).last_success_at, status(scheduler).failing_since) == (None, START)
    clock.advance(310)
    job = status(scheduler)
    assert (job.last_success_at, job.failing_since) == (second(13), second(20))
    assert [run.count for run in job.recent_failures] == list(range(13, 33))
    clock.advance(10)
    job = status(scheduler)
    assert (job.last_success_at, job.failing_since) == (second(320), None)


def test_recent_failures_outlast_any_number_of_successes(start, clock, status):
    job = fixed_rate("job", 10, Body(clock, OSError("no"), 9, 9), max_execution_time=5)
    scheduler = start(job)
    clock.advance(21)
    scheduler.jobs(job, replace=True)
    clock.advance(500)
    job = status(scheduler)
    assert {run.outcome for run in job.history} == {"success"}
    assert [(run.outcome, run.process, run.key) for run in job.recent_failures] == [
        (outcome, HERE, None) for outcome in ("failure", "timeout", "cancelled")
    ]
    assert job.recent_failures[0].traceback.endswith("OSError: no")


def test_where_a_job_is_running_and_where_it_ran(start, clock, store, status):
    heard = []
    scheduler = start(fixed_rate("job", 10, Body(clock, 5)), listeners=[heard.append])
    clock.advance(1)
    assert status(scheduler).process == HERE
    clock.advance(5)
    job = status(scheduler)
    assert (job.process, job.history[0].traceback, heard[0].process) == (None, None, HERE)
    assert job.history[0].process == (None if store else HERE)


@STORED
def test_a_lost_run_names_the_process_that_died(start, clock, status):
    job = fixed_rate("job", HOUR, Body(clock, 100))
    doomed = start(job)
    clock.advance(1)
    kill(doomed, clock)
    survivor = start(job)
    clock.advance(60)
    assert [(run.outcome, run.process) for run in status(survivor).history] == [("lost", HERE)]


@STORED
def test_details_that_are_saved_after_those_of_a_later_run_are_seen(
    make, start, clock, monkeypatch
):
    job = fixed_rate("job", 10, boom)
    watcher, save, late = make(job), ledger.save_failures, []
    with monkeypatch.context() as patch:
        patch.setattr(ledger, "save_failures", lambda *call: late.append(call))
        with start(job):
            clock.advance(1)
    start(job)
    clock.advance(10)
    assert [bool(run.traceback) for run in watcher.status()[0].history] == [False, True]
    save(*late[0])
    assert [bool(run.traceback) for run in watcher.status()[0].history] == [True, True]


def test_a_traceback_has_its_frames_and_a_cut_message_without_local_variables(start, clock, status):
    def fail():
        secret = "hunter" + str(2)
        raise ValueError("x" * lengths.pop() + "end" * bool(secret))

    lengths = [15_000, 1]
    scheduler = start(fixed_rate("job", 1, fail))
    clock.advance(1)
    short, long = (run.traceback for run in status(scheduler).history)
    assert "in fail\n" in short and "hunter2" not in short
    assert "in fail\n" in long and len(long) < 8000 and long.endswith("x[...]")


@pytest.mark.parametrize("caught", [(), JobCancelled])
def test_a_timeouts_traceback_says_where_the_body_was(start, clock, status, caught):
    def wait_for_the_bank():
        with suppress(caught):
            sleep(100)

    scheduler = start(fixed_rate("job", 10, wait_for_the_bank, max_execution_time=1))
    clock.advance(1)
    (run,) = status(scheduler).history
    assert run.outcome == "timeout" and "sleep(100)" in run.traceback


@pytest.mark.parametrize("time_to_react", [0, SECOND // 2])  # 0 is as if the watchdog were late.
def test_so_does_that_of_a_body_which_never_looks(
    start, gate, logs, status, monkeypatch, time_to_react
):
    monkeypatch.setattr(watchdog, "_TIME_TO_REACT", time_to_react)
    scheduler = start(fixed_delay("job", HOUR, gate, max_execution_time=1), clock=None)
    eventually(lambda: "is still running" in str(logs.at("ERROR")))
    gate.open()
    assert scheduler.handle("job").wait_for_runs(1, PATIENCE)
    assert "self._opened.wait" in status(scheduler).history[0].traceback
