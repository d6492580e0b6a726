"""What counts as a problem or a warning, and the sentence that reports each."""

from collections.abc import Iterator

from .._base.time import MINUTE, Micros, as_datetime, format_approximate, micros
from .._engine.facts import WorkerSnapshot
from .._rules.record import FinishedRun, Outcome, Record
from .._rules.rules import MOST_TRIES
from .._scheduler.poller import BY_HANDLE
from .._scheduler.supervisor import Supervisor
from .job_picture import JobPicture

_FAILURES_IN_A_ROW = 3
_GIVEN_UP_SHOWS_FOR = 10 * MINUTE
"""The least time for which a given-up tick is reported, so that the next success cannot hide it."""
_TIME_FOR_MONITORS = MINUTE
"""The time allowed for monitors, which `max_execution_time` does not cover."""


def scheduler_problems(supervisor: Supervisor, *, in_command: bool) -> Iterator[str]:
    """Say what is wrong with the scheduler as a whole."""
    process = supervisor.process()
    runs_elsewhere = process.store and (in_command or supervisor.host.is_switched_off)
    if supervisor.stopped or not (supervisor.started or runs_elsewhere):
        reason = "it has stopped" if supervisor.stopped else "it was not started in this process"
        yield f"The scheduler is not running: {reason}."
    if process.client and (outage := process.client.pool.outage):
        yield outage


def job_problems(picture: JobPicture) -> Iterator[str]:
    """Say what is wrong with a job."""
    job = picture.job
    for problem in _problems(picture):
        yield f'Job "{job.config.task_name}" {problem}.'
    if _is_wanted(job) and job.view.problem:
        yield job.view.problem


def job_warnings(picture: JobPicture, expected: Record) -> Iterator[str]:
    """Say what deserves a look. `expected` is the job's record as its next claim will leave it."""
    job = picture.job
    if not job.cancelled_by_user:
        for warning in _warnings(job, expected):
            yield f'Job "{job.config.task_name}" {warning}.'
        if where := [name for name, cause in picture.whereabouts.ended_in if cause == BY_HANDLE]:
            yield f'Job "{job.config.task_name}" was cancelled in {", ".join(where)}.'


def _problems(picture: JobPicture) -> Iterator[str]:
    job, time_left = picture.job, _time_left(picture)
    tally = job.view.record.tally
    ended_in = [each for each in picture.whereabouts.ended_in if each[1] != BY_HANDLE]
    for process, cause in ended_in:
        yield f"was ended by {cause} in {process}"
    if job.ended_by and (picture.process, job.ended_by) not in ended_in:
        yield f"was ended by {job.ended_by}"
    if time_left is not None and time_left < 0:
        yield f"is still running {format_approximate(-time_left)} past its time limit"
    if job.cancelled:
        return
    is_run = picture.is_run
    needs_process = job.is_shared and _is_wanted(job) and not picture.has_no_run_left
    if needs_process and not (is_run or picture.is_stale):
        yield "is run by no live process"
    if tally.consecutive_failures >= _FAILURES_IN_A_ROW:
        yield f"has failed {tally.consecutive_failures} times in a row"
    if (tick := _given_up_tick(job)) is not None:
        yield f"gave up its run for {_when(tick)}, after losing it {MOST_TRIES} times"
    elif tally.history and tally.history[-1].outcome is Outcome.LOST and not _will_repeat(job):
        yield "lost its last run"
    if (calls := job.view.calls) and not (tally.paused or calls.queued):
        late = job.view.now - calls.next_due
        if min(late, job.view.now - calls.last_started) >= MINUTE:
            yield f"has calls {format_approximate(late)} overdue, and none has started for a minute"
    # A time limit says how long a run may take, so only a run without one makes its job overdue.
    should_run = is_run and _is_wanted(job) and not (tally.paused or job.is_queued)
    if should_run and time_left is None and (late := picture.lateness) >= MINUTE:
        running_for = job.running_for
        why = "" if running_for is None else f", behind a run of {format_approximate(running_for)}"
        yield f"is {format_approximate(late)} overdue{why}"


def _is_wanted(job: WorkerSnapshot) -> bool:
    """Tell whether it should go on running. A shared job should, if it has ended only here."""
    return job.active or bool(job.is_shared and job.ended_by and not job.cancelled)


def _warnings(job: WorkerSnapshot, expected: Record) -> Iterator[str]:
    history, running_for = job.history, job.running_for
    if history and (warning := _about_last_run(job, history[-1])):
        yield warning
    if (calls := job.view.calls) and calls.failed:
        yield f"has {calls.failed:,} failed call(s)"
    if (missed := _missed_latest_tick(job, expected)) is not None:
        yield f"missed its latest run, which was due at {_when(missed + job.view.wall_offset)}"
    if history and running_for is not None and not job.config.max_execution_time:
        longest = max(run.duration for run in history)
        if running_for > max(MINUTE, 10 * longest):
            yield (
                f"has been running for {format_approximate(running_for)}, and its longest "
                f"recorded run took {format_approximate(longest)}"
            )


def _missed_latest_tick(job: WorkerSnapshot, expected: Record) -> Micros | None:
    missed = expected.progress.missed_tick
    if missed is None or missed != expected.last_tick:
        return None
    following = job.schedule.next_tick(expected)  # If that is due, it is about to be made up.
    return missed if following is None or following > job.view.now else None


def _about_last_run(job: WorkerSnapshot, run: FinishedRun) -> str | None:
    if run.outcome is Outcome.FAILURE:
        return f"failed in its last run: {str(run.error).rstrip('.')}"
    if run.outcome is Outcome.TIMEOUT:
        return "timed out in its last run"
    # A run without a process has no details: a release that stores none has recorded it.
    interrupted = run.interrupted or (run.outcome is not Outcome.SUCCESS and not run.process)
    if interrupted and not (_will_repeat(job) and job.running_for is not None):
        return f"was interrupted in its run for {_when(run.scheduled)}, which has not run again"
    return None


def _will_repeat(job: WorkerSnapshot) -> bool:
    unfinished = job.view.calls or job.view.record.progress.unfinished_tick is not None
    return job.config.at_least_once and bool(unfinished)


def _given_up_tick(job: WorkerSnapshot) -> Micros | None:
    """Give the tick that was given up, until a later run has succeeded."""
    progress, success = job.view.record.progress, job.view.failures.last_success
    if (at := progress.given_up_at) is None:
        return None
    recovered = success and success.started >= at and job.view.now - at >= _GIVEN_UP_SHOWS_FOR
    return None if recovered else progress.given_up_tick


def _time_left(picture: JobPicture) -> Micros | None:
    """Give how long the run in flight may still take, if there is one and it has a time limit."""
    job, run = picture.job, picture.run_here
    if (known := run or picture.long_run) and known.time_left is not None:
        return known.time_left
    config = run.config if run else job.config
    limit, retry = config.max_execution_time, config.retry
    if limit is None or job.running_for is None:
        return None
    # It is between attempts, in a callback or in another process, so allow for every attempt.
    allowed = retry.attempts * micros(limit + retry.max_delay) if retry else micros(limit)
    return allowed + (_TIME_FOR_MONITORS if job.has_monitors else 0) - job.running_for


def _when(instant: Micros) -> str:
    return f"{as_datetime(instant):%Y-%m-%d %H:%M:%S} UTC"
