"""What counts as a problem or a warning, and the sentence that reports each."""

from collections.abc import Iterator

from .._base.time import (
    MINUTE,
    NEVER,
    Micros,
    as_datetime,
    format_approximate,
    format_duration,
    micros,
)
from .._engine.facts import JobFacts
from .._fleet.poller import BY_HANDLE
from .._rules.record import FinishedRun, Outcome
from .._rules.rules import MOST_TRIES

UNSERVED, NONE_STARTS = "is run by no live process", "and none has started for a minute"

_FAILURES_IN_A_ROW = 3
_LONG_BACKLOG = 15 * MINUTE
_GIVEN_UP_SHOWS_FOR = 10 * MINUTE
"""The least time for which a given-up tick is reported, so that the next success cannot hide it."""
_TIME_FOR_MONITORS = MINUTE
"""The time allowed for monitors, which `max_execution_time` does not cover."""


def job_problems(job: JobFacts, process: str) -> Iterator[str]:
    """Say what is wrong with a job, as seen from the process with that name."""
    for problem in _problems(job, process):
        yield f'Job "{job.config.task_name}" {problem}.'
    if _is_wanted(job) and job.problem:
        yield job.problem


def is_unserved(job: JobFacts) -> bool:
    """Tell whether a shared job has work to come, and no live process to do it."""
    needs_process = job.is_shared and _is_wanted(job) and not job.has_no_run_left
    return needs_process and not (job.is_run or job.is_stale)


def job_warnings(job: JobFacts) -> Iterator[str]:
    """Say what about a job deserves a look."""
    if not job.cancelled_by_user:
        for warning in _warnings(job):
            yield f'Job "{job.config.task_name}" {warning}.'


def _problems(job: JobFacts, here: str) -> Iterator[str]:
    tally, time_left = job.tally, _time_left(job)
    ended_in = [each for each in job.ended_in if each[1] != BY_HANDLE]
    for process, cause in ended_in:
        yield f"was ended by {cause} in {process}"
    if job.ended_by and (here, job.ended_by) not in ended_in:
        yield f"was ended by {job.ended_by}"
    if time_left is not None and time_left < 0:
        yield f"is still running {format_approximate(-time_left)} past its time limit"
    if job.cancelled:
        return
    if is_unserved(job):
        yield UNSERVED
    if tally.consecutive_failures >= _FAILURES_IN_A_ROW and not job.streak_is_over:
        yield f"has failed {tally.consecutive_failures} times in a row"
    if (tick := _given_up_tick(job)) is not None:
        yield f"gave up its run for {_when(tick)}, after losing it {MOST_TRIES} times"
    elif tally.history and tally.history[-1].outcome is Outcome.LOST and not job.will_repeat:
        yield "lost its last run"
    if late := job.stalled_calls:
        yield f"has calls {format_approximate(late)} overdue, {NONE_STARTS}"
    if job.max_backlog is not None and (job.backlog or 0) > job.max_backlog:
        yield f"{_about_backlog(job)}, past its max_backlog of {format_duration(job.max_backlog)}"
    # A time limit says how long a run may take, so only a run without one makes its job overdue.
    should_run = job.is_run and _is_wanted(job) and not (tally.paused or job.is_queued)
    if should_run and time_left is None and job.lateness >= MINUTE:
        running_for = job.running_for
        why = "" if running_for is None else f", behind a run of {format_approximate(running_for)}"
        yield f"is {format_approximate(job.lateness)} overdue{why}"


def _is_wanted(job: JobFacts) -> bool:
    """Tell whether a job should go on running. A shared one should, if it has ended only here."""
    return job.active or bool(job.is_shared and job.ended_by and not job.cancelled)


def _warnings(job: JobFacts) -> Iterator[str]:
    history, running_for = job.history, job.running_for
    if history and (warning := _about_last_run(job, history[-1])):
        yield warning
    if job.retrying and job.failing_for >= MINUTE:
        yield (
            f"has had attempts fail for {format_approximate(job.failing_for)} with no success, "
            f"and is retrying: {str(job.retrying.error).rstrip('.')}"
        )
    if _LONG_BACKLOG < (job.backlog or 0) <= (job.max_backlog or NEVER) and not job.waits_for_turns:
        yield _about_backlog(job)
    if job.failed_calls:
        yield f"has {job.failed_calls:,} failed call(s)"
    if job.missed_at is not None:
        yield f"missed its latest run, which was due at {_when(job.missed_at)}"
    if history and running_for is not None and not job.config.max_execution_time:
        longest = max(run.duration for run in history)
        if running_for > max(MINUTE, 10 * longest):
            yield (
                f"has been running for {format_approximate(running_for)}, and its longest "
                f"recorded run took {format_approximate(longest)}"
            )
    if where := [name for name, cause in job.ended_in if cause == BY_HANDLE]:
        yield f"was cancelled in {', '.join(where)}"


def _about_backlog(job: JobFacts) -> str:
    words = "is paused, and has" if job.tally.paused else "has"
    return f"{words} a backlog: a due call has waited for {format_approximate(job.backlog or 0)}"


def _about_last_run(job: JobFacts, run: FinishedRun) -> str | None:
    if run.outcome is Outcome.FAILURE:
        return f"failed in its last run: {str(run.error).rstrip('.')}"
    if run.outcome is Outcome.TIMEOUT:
        return "timed out in its last run"
    # Release 0248f89 stores no process, and does not say whether a run was interrupted.
    interrupted = run.interrupted or (run.outcome is not Outcome.SUCCESS and not run.process)
    if interrupted and not (job.will_repeat and job.running_for is not None):
        return f"was interrupted in its run for {_when(run.scheduled)}, which has not run again"
    return None


def _given_up_tick(job: JobFacts) -> Micros | None:
    """Return the tick that was given up, until a later run has succeeded."""
    if (at := job.given_up_at) is None:
        return None
    success = job.failures.last_success
    recovered = success and success.started >= at and job.now - at >= _GIVEN_UP_SHOWS_FOR
    return None if recovered else job.given_up_tick


def _time_left(job: JobFacts) -> Micros | None:
    """Return how long the run in flight may still take, if there is one and it has a time limit."""
    run = job.run_here
    if (known := run.time_left if run else job.time_left_elsewhere) is not None:
        return known
    config = run.config if run else job.config
    limit, retry = config.max_execution_time, config.retry
    if limit is None or job.running_for is None:
        return None
    # No deadline is known for the run, so allow the time limit and the delay for each attempt.
    allowed = retry.attempts * micros(limit + retry.max_delay) if retry else micros(limit)
    return allowed + (_TIME_FOR_MONITORS if job.has_monitors else 0) - job.running_for


def _when(instant: Micros) -> str:
    return f"{as_datetime(instant):%Y-%m-%d %H:%M:%S} UTC"
