"""A job's status, worked out from the facts about it."""

from datetime import datetime
from typing import NamedTuple

from .._base.time import Micros, as_datetime, as_datetime_if_possible, as_timedelta
from .._base.zones import Zone
from .._engine.facts import JobFacts
from .._engine.worker import Worker
from .._jobs.options import ConcurrencyLimit, ScheduleConfig
from .._jobs.reports import JobState, JobStatus, run_record
from .._rules.record import process_of
from .._tasks.declaration import is_task
from .health import is_unserved, job_problems, job_warnings


class JobReport(NamedTuple):
    """A job's status, with what the page and the commands show beside it."""

    status: JobStatus
    problems: tuple[str, ...]
    warnings: tuple[str, ...]
    zone: Zone
    thread_id: int | None
    """The thread in which it is running now, if that is in this process."""
    blocked_by: str | None
    """Why it cannot claim a run: its store is unavailable, or its record is unusable."""
    is_task: bool
    is_shared: bool
    is_paused: bool
    """Whether the job is paused, which its state does not show during a run."""
    stack: str | None
    """Where its run in another process is, once that is past its limit or has taken a minute."""
    runs_in: tuple[str, ...]
    ended_in: tuple[tuple[str, str], ...]
    """Each process in which it was cancelled or ended, and by what."""
    run_requested: bool
    limit: ConcurrencyLimit | None
    config: ScheduleConfig
    is_unserved: bool
    """Whether it needs a process, and no live one runs it."""
    keeps_history: bool
    retry_at: datetime | None
    """When its next attempt is due, while one is waited for."""
    last_missed_at: datetime | None

    @property
    def schedule_in_words(self) -> str | None:
        """A cron job's expression, as an English sentence."""
        return self.status.expression.describe() if self.status.expression else None


def job_report(job: JobFacts, process: str, worker: Worker) -> JobReport:
    """Report on a job, as seen from the process with that name."""
    return JobReport(
        _status(job),
        tuple(job_problems(job, process)),
        tuple(job_warnings(job)),
        job.zone,
        thread_id=job.run_here.thread_id if job.run_here and not job.is_queued else None,
        blocked_by=job.problem or job.outage,
        is_task=is_task(worker.job),
        is_shared=job.is_shared,
        is_paused=bool(job.tally.paused),
        stack=job.stack_elsewhere,
        runs_in=tuple(job.runs_in),
        ended_in=tuple(job.ended_in),
        run_requested=job.run_requested,
        limit=job.limit,
        config=job.config,
        is_unserved=is_unserved(job),
        keeps_history=bool(worker.context.keep),
        retry_at=_as_datetime(job.retry_at),
        last_missed_at=_as_datetime(job.last_missed_at),
    )


def _status(job: JobFacts) -> JobStatus:
    name, tally, running_for = job.config.task_name, job.tally, job.running_for
    success, failure = job.failures.last_success, job.failures.first_failure
    holder = process_of(job.token) if job.token and running_for is not None else None
    return JobStatus(
        name=name,
        schedule=job.schedule,
        tags=job.config.tags,
        state=_state(job),
        next_run_at=_as_datetime(job.next_run_at),
        running_for=None if running_for is None else as_timedelta(running_for),
        runs=tally.runs,
        successes=tally.successes,
        failures=tally.failures,
        timeouts=tally.timeouts,
        skipped=tally.skipped,
        consecutive_failures=tally.consecutive_failures,
        history=tuple(run_record(name, run) for run in job.history),
        description=job.config.description,
        last_success_at=as_datetime(success.started + success.duration) if success else None,
        failing_since=as_datetime(failure.started) if failure else None,
        process=holder,
        recent_failures=tuple(run_record(name, run) for run in job.failures.runs),
        waiting_calls=job.waiting_calls,
        failed_calls=job.failed_calls,
        stale=job.is_stale,
        failed_attempts=tally.failures + tally.timeouts + job.retried_attempts,
        retrying=job.retrying and run_record(name, job.retrying),
        backlog=None if job.backlog is None else as_timedelta(job.backlog),
        first_failure=failure and run_record(name, failure),
        progress=job.progress,
        period=None if job.period is None else as_timedelta(job.period),
        expression=job.expression,
    )


def _as_datetime(instant: Micros | None) -> datetime | None:
    return None if instant is None else as_datetime_if_possible(instant)


def _state(job: JobFacts) -> JobState:
    if job.cancelled:
        return JobState.CANCELLED
    if job.ended:
        return JobState.COMPLETED
    if job.running_for is not None:
        return JobState.RUNNING
    if job.tally.paused:
        return JobState.PAUSED
    if job.is_queued:
        return JobState.QUEUED
    if not job.is_pending:
        return JobState.WAITING
    if job.may_yet_run_here:
        return JobState.PENDING
    if job.has_no_run_left:
        return JobState.COMPLETED
    return JobState.WAITING if job.is_run else JobState.PENDING
