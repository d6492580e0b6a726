"""What counts as a problem, and the sentence that reports each."""

from collections.abc import Iterator

from .._base.time import MINUTE, Micros, format_approximate, micros
from .._execution.worker import Phase, RunInFlight, WorkerSnapshot
from .._schedule.record import Outcome
from .supervisor import Supervisor

_FAILURES_IN_A_ROW = 3


def scheduler_problems(supervisor: Supervisor) -> Iterator[str]:
    """Say what is wrong with the scheduler as a whole."""
    if supervisor.stopped or not supervisor.started:
        reason = "it has stopped" if supervisor.stopped else "it was not started in this process"
        yield f"The scheduler is not running: {reason}."
    if (renewer := supervisor.process().renewer) and (outage := renewer.client.pool.outage):
        yield outage


def job_problems(job: WorkerSnapshot, run: RunInFlight | None) -> Iterator[str]:
    """Say what is wrong with a job. `run` is the run of that name in this process, if any."""
    for problem in _problems(job, run):
        yield f'Job "{job.config.task_name}" {problem}.'
    if job.active and job.view.problem:
        yield job.view.problem


def _problems(job: WorkerSnapshot, run: RunInFlight | None) -> Iterator[str]:
    tally, time_left = job.view.record.tally, _time_left(job, run)
    if job.ended_by:
        yield f"was ended by {job.ended_by}"
    if time_left is not None and time_left < 0:
        yield f"is still running {format_approximate(-time_left)} past its time limit"
    if job.cancelled:
        return
    if tally.consecutive_failures >= _FAILURES_IN_A_ROW:
        yield f"has failed {tally.consecutive_failures} times in a row"
    if tally.history and tally.history[-1].outcome is Outcome.LOST:
        yield "lost its last run"
    # A time limit says how long a run may take, so only a run without one makes its job overdue.
    should_run = job.phase is not Phase.PENDING and job.active and not tally.paused
    if should_run and time_left is None and (late := _lateness(job)) >= MINUTE:
        running_for = job.running_for
        why = "" if running_for is None else f", behind a run of {format_approximate(running_for)}"
        yield f"is {format_approximate(late)} overdue{why}"


def _time_left(job: WorkerSnapshot, run: RunInFlight | None) -> Micros | None:
    """Give how long the run in flight may still take, if there is one and it has a time limit."""
    if run and run.time_left is not None:
        return run.time_left
    config = run.config if run else job.config
    limit, retry = config.max_execution_time, config.retry
    if limit is None or job.running_for is None:
        return None
    # It is between attempts, in a callback or in another process, so allow for every attempt.
    allowed = retry.attempts * micros(limit + retry.max_delay) if retry else micros(limit)
    return allowed - job.running_for


def _lateness(job: WorkerSnapshot) -> Micros:
    record = job.view.record
    tick = None if record.anchor is None else job.schedule.next_tick(record)
    if tick is None:
        return 0
    # A tick from before the registration, such as an `at` in the past, is late only since then.
    return job.view.now - max(job.schedule.start_of(record, tick), record.anchor or 0)
