"""Working out each job's status from a snapshot of its worker, and from the live processes."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from datetime import datetime
from typing import NamedTuple

from .._base.time import NEVER, as_datetime, as_timedelta
from .._base.zones import Zone
from .._engine.facts import Phase, RunInFlight, WorkerSnapshot
from .._engine.worker import Worker
from .._fleet.directory import LiveProcess
from .._jobs.options import ConcurrencyLimit
from .._jobs.reports import Health, JobState, JobStatus, ProcessStatus, run_record
from .._records.ledger import refresh_ledgers
from .._rules import rules
from .._rules.record import Lease, Record
from .._rules.triggers import Cron
from .._scheduler.supervisor import Supervisor
from .._shared.connection_pool import StoreUnavailable
from .._tasks.control import refresh_tasks
from .._tasks.ledger import TaskLedger
from .health import job_problems, job_warnings, scheduler_problems
from .job_picture import JobPicture
from .orphans import orphan_warnings
from .processes import live_processes, process_status, whereabouts_of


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
    """During a run, its state does not say."""
    stack: str | None
    """Where its run in another process is, once that is past its limit or has taken a minute."""
    runs_in: tuple[str, ...]
    ended_in: tuple[tuple[str, str], ...]
    """Each process in which it was cancelled or ended, and by what."""
    run_requested: bool
    limit: ConcurrencyLimit | None
    schedule_in_words: str | None
    """A cron job's expression, as an English sentence."""


class Report(NamedTuple):
    """A whole scheduler at one moment."""

    now: datetime
    own_problems: tuple[str, ...]
    """The problems that belong to no one job."""
    own_warnings: tuple[str, ...]
    jobs: tuple[JobReport, ...]
    processes: tuple[ProcessStatus, ...]
    processes_stale: bool
    """Whether the processes could not be read. Then none is listed."""

    @property
    def health(self) -> Health:
        """The scheduler's own problems and warnings, then its jobs'."""
        problems = (*self.own_problems, *(each for job in self.jobs for each in job.problems))
        warnings = (*self.own_warnings, *(each for job in self.jobs for each in job.warnings))
        return Health(problems, warnings)


def report_on(supervisor: Supervisor, *, in_command: bool = False) -> Report:
    """Read the store, and report on every job. A command's process will never run them."""
    process = supervisor.process()
    with process.lock:
        workers, live = list(supervisor.registry.latest.values()), supervisor.registry.live.copy()
    ledgers = [worker.ledger for worker in workers]
    with process.client.pool.reusing_connections() if process.client else nullcontext():
        stale = refresh_ledgers(ledgers)
        stale |= refresh_tasks([e.task_view for e in ledgers if isinstance(e, TaskLedger)])
        processes, warnings = _read_processes(supervisor)
    all_whereabouts = whereabouts_of([worker.name for worker in workers], processes or ())
    starts_by_hand = not (in_command or supervisor.host.is_web_app or supervisor.started)
    jobs = []
    for worker, whereabouts in zip(workers, all_whereabouts, strict=True):
        snapshot, run = _snapshot_with_run(worker, live.get(worker.name, ()))
        job = JobPicture(
            snapshot,
            run,
            whereabouts,
            is_stale=worker.name in stale or (processes is None and worker.is_shared),
            may_yet_run_here=starts_by_hand and supervisor.placement.includes(worker.job),
            store=process.store,
            process=process.name,
        )
        jobs.append(_report(job, worker.is_task))
    return Report(
        as_datetime(supervisor.settings.clock.wall_us()),
        tuple(scheduler_problems(supervisor, in_command=in_command)),
        warnings,
        tuple(jobs),
        tuple(map(process_status, processes or ())),
        processes_stale=processes is None,
    )


def _snapshot_with_run(
    worker: Worker, namesakes: Sequence[Worker]
) -> tuple[WorkerSnapshot, RunInFlight | None]:
    """Give a job and its run in this process, which may be that of a job which it replaces."""
    job = worker.snapshot()
    for other in namesakes:
        if other is not worker and (run := other.run_in_flight()):
            if not job.view.record.lease and other.snapshot().running_for is not None:
                started = job.view.now - run.running_for
                job.view.record.lease = Lease(run.token, NEVER, started, None, None)
            return job._replace(run=run), run
    return job, job.run


def _read_processes(supervisor: Supervisor) -> tuple[list[LiveProcess] | None, tuple[str, ...]]:
    """Give the live processes, unless they cannot be read, and the warnings about orphans."""
    try:
        processes = live_processes(supervisor)
        has_store = supervisor.process().store is not None
        return processes, tuple(orphan_warnings(supervisor, processes) if has_store else ())
    except StoreUnavailable:
        return None, ()


def _report(picture: JobPicture, is_task: bool) -> JobReport:
    job = picture.job
    name, view, tally = job.config.task_name, job.view, job.view.record.tally
    running_for, lease = job.running_for, view.record.lease
    success, failure = view.failures.last_success, view.failures.first_failure
    expected, next_run_at = _look_ahead(picture)
    status = JobStatus(
        name=name,
        schedule=str(job.schedule.trigger),
        tags=job.config.tags,
        state=_state(picture),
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
        stale=picture.is_stale,
    )
    run, long_run, trigger = picture.run_here, picture.long_run, job.schedule.trigger
    return JobReport(
        status,
        tuple(job_problems(picture)),
        tuple(job_warnings(picture, expected)),
        job.zone,
        thread_id=run.thread_id if run and not job.is_queued else None,
        blocked_by=view.problem or view.outage,
        is_task=is_task,
        is_shared=job.is_shared,
        is_paused=bool(tally.paused),
        stack=(long_run and long_run.stack) or None,
        runs_in=tuple(picture.whereabouts.runs_in),
        ended_in=tuple(picture.whereabouts.ended_in),
        run_requested=job.run_requested or view.record.progress.run_requested,
        limit=job.limit,
        schedule_in_words=trigger.expression.describe() if isinstance(trigger, Cron) else None,
    )


def _state(picture: JobPicture) -> JobState:
    job = picture.job
    if job.cancelled:
        return JobState.CANCELLED
    if job.ended:
        return JobState.COMPLETED
    if job.running_for is not None:
        return JobState.RUNNING
    if job.view.record.tally.paused:
        return JobState.PAUSED
    if job.is_queued:
        return JobState.QUEUED
    if job.phase is not Phase.PENDING:
        return JobState.WAITING
    if picture.may_yet_run_here:
        return JobState.PENDING
    if picture.has_no_run_left:
        return JobState.COMPLETED
    return JobState.WAITING if picture.is_run else JobState.PENDING


def _look_ahead(picture: JobPicture) -> tuple[Record, datetime | None]:
    """Give the record as the job's next claim will leave it, and when the job runs next.

    That is worked out as if the scheduler had started, and the run in flight had just ended.
    """
    job = picture.job
    view, record, schedule = job.view, job.view.record.copy(), job.schedule
    if not job.active or record.tally.paused:
        return record, None
    may_have_missed_ticks = view.may_have_missed_ticks
    if job.phase is Phase.PENDING and picture.is_run:
        may_have_missed_ticks = False
    elif job.phase is Phase.PENDING:
        rules.register(record, schedule, view.now)
    if record.anchor is None:
        record.anchor = view.now
    if lease := record.lease:
        record.any_run_ended = view.now
        if lease.tick is not None:
            record.scheduled_run_ended = view.now
            began_late = lease.is_repeat or lease.tick == record.progress.queued_tick
            record.progress.repeat_ended = view.now if began_late else None
    tick, start, _ = rules.skip_late_ticks(record, schedule, view.now, may_have_missed_ticks)
    if view.calls:
        tick = start = view.calls.next_due
    elif schedule.at_least_once and record.progress.unfinished_tick is not None and not lease:
        tick = start = view.now
    with suppress(OverflowError):  # It is past the year 9999.
        return record, None if tick is None else as_datetime(start + view.wall_offset)
    return record, None
