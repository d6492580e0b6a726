"""Working out a job's status and problems from its record."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from .._base.clock import Deadline
from .._base.time import MINUTE, Micros, as_datetime, as_timedelta, format_approximate, micros
from .._base.zones import Zone
from .._execution.worker import Worker
from .._jobs.reports import Health, JobState, JobStatus, run_record
from .._schedule import rules
from .._schedule.record import Outcome
from .._state.ledger import View
from .._state.shared_ledger import SharedLedger
from .supervisor import Supervisor

_REFRESH_SECONDS = 2
_FAILURES_IN_A_ROW = 3


class JobReport(NamedTuple):
    """A job's status, with what is wrong with it."""

    status: JobStatus
    problems: tuple[str, ...]
    zone: Zone
    thread_id: int | None
    """The thread in which it is running now, if that is in this process."""
    obstacle: str | None
    """Why it cannot claim a run."""


class Report(NamedTuple):
    """A whole scheduler at one moment."""

    now: datetime
    own_problems: tuple[str, ...]
    jobs: tuple[JobReport, ...]

    @property
    def health(self) -> Health:
        """The scheduler's own problems, then its jobs'."""
        return Health((*self.own_problems, *(each for job in self.jobs for each in job.problems)))


def inspect(supervisor: Supervisor) -> Report:
    """Report on every job that the supervisor knows."""
    process = supervisor.process()
    with process.lock:
        workers, live = list(supervisor.registry.latest.values()), supervisor.registry.live.copy()
    views = _views(workers)
    problems = []
    if supervisor.stopped or not supervisor.started:
        reason = "it has stopped" if supervisor.stopped else "it was not started in this process"
        problems.append(f"The scheduler is not running: {reason}.")
    if process.renewer and (away := process.renewer.client.problem):
        problems.append(away)
    jobs = tuple(_report(worker, views[worker], live.get(worker.name, [])) for worker in workers)
    return Report(as_datetime(supervisor.settings.clock.wall_us()), tuple(problems), jobs)


def _views(workers: Sequence[Worker]) -> dict[Worker, View]:
    """Read the stalest records first, and stop reading when a slow store has used up the time."""

    def last_seen(worker: Worker) -> Micros:
        seen = worker.ledger.seen if isinstance(worker.ledger, SharedLedger) else None
        return seen.answered if seen else -1

    deadline = Deadline(_REFRESH_SECONDS)
    return {
        worker: worker.ledger.view(refresh=bool(deadline.left()))
        for worker in sorted(workers, key=last_seen)
    }


def _report(worker: Worker, view: View, namesakes: list[Worker]) -> JobReport:
    tally, running_for = view.record.tally, _running_for(worker, view)
    state = _state(worker, view, running_for)
    status = JobStatus(
        name=worker.name,
        schedule=str(worker.ledger.schedule.trigger),
        tags=worker.job.config.tags,
        state=state,
        next_run_at=_next_run(worker, view) if worker.active and not tally.paused else None,
        running_for=None if running_for is None else as_timedelta(running_for),
        runs=tally.runs,
        successes=tally.successes,
        failures=tally.failures,
        timeouts=tally.timeouts,
        skipped=tally.skipped,
        consecutive_failures=tally.consecutive_failures,
        history=tuple(run_record(worker.name, entry) for entry in tally.history),
    )
    # The run in flight may be that of a job which this one replaces.
    busy = next((each for each in namesakes if each.claim), worker)
    problems = [
        f'Job "{worker.name}" {each}.' for each in _problems(worker, busy, view, running_for)
    ]
    if worker.active and worker.ledger.problem:
        problems.append(worker.ledger.problem)
    thread = busy.claim and busy.thread
    renewer = worker.process.renewer
    return JobReport(
        status,
        tuple(problems),
        zone=worker.job.config.time_zone or worker.process.settings.zone,
        thread_id=thread.ident if thread else None,
        obstacle=worker.ledger.problem
        or (renewer.client.problem if renewer and worker.shared else None),
    )


def _running_for(worker: Worker, view: View) -> Micros | None:
    holder = view.record.holder
    if holder is None or worker.ended:
        return None
    if claim := worker.claim:
        return worker.cancellation.clock.monotonic_us() - claim.began
    return max(0, view.now - holder.started) if view.now < holder.until else None


def _state(worker: Worker, view: View, running_for: Micros | None) -> JobState:
    if worker.cancelled:
        return JobState.CANCELLED
    if worker.ended:
        return JobState.COMPLETED
    if running_for is not None:
        return JobState.RUNNING
    if view.record.tally.paused:
        return JobState.PAUSED
    return JobState.WAITING if worker.thread else JobState.PENDING


def _next_run(worker: Worker, view: View) -> datetime | None:
    """Ask the rules, as if the scheduler had started and the run in flight had just ended."""
    record = view.record.copy()
    if record.anchor is None:
        record.anchor = view.now
    if record.holder:
        record.freed = view.now
        record.ended = record.ended if record.holder.tick is None else view.now
    upcoming = rules.settle(
        record, worker.ledger.schedule, view.now, worker.ledger.may_have_missed_ticks, []
    )
    with suppress(OverflowError):
        return as_datetime(upcoming[1] + view.to_wall) if upcoming else None
    return None


def _problems(
    worker: Worker, busy: Worker, view: View, running_for: Micros | None
) -> Iterator[str]:
    tally, spare = view.record.tally, _time_to_spare(busy, running_for)
    if worker.ended_by:
        yield f"was ended by {worker.ended_by}"
    if spare is not None and spare < 0:
        yield f"is still running {format_approximate(-spare)} past its time limit"
    if worker.cancelled:
        return
    if tally.consecutive_failures >= _FAILURES_IN_A_ROW:
        yield f"has failed {tally.consecutive_failures} times in a row"
    if tally.history and tally.history[-1].outcome is Outcome.LOST:
        yield "lost its last run"
    # A time limit says how long a run may take, so only a run without one makes its job overdue.
    expected = worker.thread and worker.active and not tally.paused and spare is None
    if expected and (late := _lateness(worker, view)) >= MINUTE:
        held = "" if running_for is None else f", behind a run of {format_approximate(running_for)}"
        yield f"is {format_approximate(late)} overdue{held}"


def _time_to_spare(worker: Worker, running_for: Micros | None) -> Micros | None:
    """Give how long the run in flight may still take, if there is one and it has a limit."""
    limit, retry = worker.job.config.max_execution_time, worker.job.config.retry
    if limit and (attempt := worker.runner.attempt):
        return attempt.limit - worker.cancellation.clock.monotonic_us()
    if limit is None or running_for is None:
        return None
    # It is between attempts, in a callback or in another process, so allow for every attempt.
    return (
        retry.attempts * micros(limit + retry.max_delay) if retry else micros(limit)
    ) - running_for


def _lateness(worker: Worker, view: View) -> Micros:
    record, schedule = view.record, worker.ledger.schedule
    tick = None if record.anchor is None else schedule.next_tick(record)
    if tick is None:
        return 0
    # A tick from before the registration, such as an `at` in the past, is not the job's fault.
    return view.now - max(tick + schedule.jitter_of(record, tick), record.anchor or 0)
