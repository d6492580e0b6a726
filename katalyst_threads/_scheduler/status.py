"""Working out each job's status from a snapshot of its worker."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from .._base.time import as_datetime, as_timedelta
from .._base.zones import Zone
from .._execution.snapshot import Phase, RunInFlight, WorkerSnapshot
from .._execution.worker import Worker
from .._jobs.reports import Health, JobState, JobStatus, run_record
from .._schedule import rules
from .._schedule.record import Record
from .._state.shared_ledger import refresh_ledgers
from .._state.task_ledger import TaskLedger
from .._state.task_view import refresh_tasks
from .health import job_problems, job_warnings, scheduler_problems
from .supervisor import Supervisor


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


class Report(NamedTuple):
    """A whole scheduler at one moment."""

    now: datetime
    own_problems: tuple[str, ...]
    """The problems that belong to no one job."""
    jobs: tuple[JobReport, ...]

    @property
    def health(self) -> Health:
        """The scheduler's own problems, then its jobs'."""
        problems = (*self.own_problems, *(each for job in self.jobs for each in job.problems))
        return Health(problems, tuple(each for job in self.jobs for each in job.warnings))


def report_on(supervisor: Supervisor) -> Report:
    """Read the shared jobs' records from the store, and report on every job."""
    with supervisor.process().lock:
        workers, live = list(supervisor.registry.latest.values()), supervisor.registry.live.copy()
    ledgers = [worker.ledger for worker in workers]
    refresh_ledgers(ledgers)
    refresh_tasks([each.task_view for each in ledgers if isinstance(each, TaskLedger)])
    jobs = tuple(_report(worker.snapshot(), live.get(worker.name, ())) for worker in workers)
    now = as_datetime(supervisor.settings.clock.wall_us())
    return Report(now, tuple(scheduler_problems(supervisor)), jobs)


def _report(job: WorkerSnapshot, namesakes: Sequence[Worker]) -> JobReport:
    name, view, tally = job.config.task_name, job.view, job.view.record.tally
    running_for, lease = job.running_for, view.record.lease
    success, failure = view.failures.last_success, view.failures.first_failure
    expected, next_run_at = _look_ahead(job)
    status = JobStatus(
        name=name,
        schedule=str(job.schedule.trigger),
        tags=job.config.tags,
        state=_state(job),
        next_run_at=next_run_at,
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
        process=lease.process if lease and running_for is not None else None,
        recent_failures=tuple(run_record(name, run) for run in view.failures.runs),
        waiting_calls=view.calls.waiting if view.calls else 0,
        failed_calls=view.calls.failed if view.calls else 0,
    )
    # The run in flight may be that of a job which this one replaces.
    run: RunInFlight | None = next(filter(None, map(Worker.run_in_flight, namesakes)), None)
    return JobReport(
        status,
        tuple(job_problems(job, run)),
        tuple(job_warnings(job, expected)),
        job.zone,
        thread_id=run.thread_id if run else None,
        blocked_by=view.problem or view.outage,
    )


def _state(job: WorkerSnapshot) -> JobState:
    if job.cancelled:
        return JobState.CANCELLED
    if job.ended:
        return JobState.COMPLETED
    if job.running_for is not None:
        return JobState.RUNNING
    if job.view.record.tally.paused:
        return JobState.PAUSED
    return JobState.PENDING if job.phase is Phase.PENDING else JobState.WAITING


def _look_ahead(job: WorkerSnapshot) -> tuple[Record, datetime | None]:
    """Give the record as the job's next claim will leave it, and when the job runs next.

    That is worked out as if the scheduler had started, and the run in flight had just ended.
    """
    view, record, schedule = job.view, job.view.record.copy(), job.schedule
    if not job.active or record.tally.paused:
        return record, None
    if job.phase is Phase.PENDING:
        rules.register(record, schedule, view.now)
    if record.anchor is None:
        record.anchor = view.now
    if lease := record.lease:
        record.any_run_ended = view.now
        if lease.tick is not None:
            record.scheduled_run_ended = view.now
            record.progress.repeat_ended = view.now if lease.is_repeat else None
    tick, start, _ = rules.skip_late_ticks(record, schedule, view.now, view.may_have_missed_ticks)
    if view.calls:
        tick = start = view.calls.next_due
    elif schedule.at_least_once and record.progress.unfinished_tick is not None and not lease:
        tick = start = view.now
    with suppress(OverflowError):  # It is past the year 9999.
        return record, None if tick is None else as_datetime(start + view.wall_offset)
    return record, None
