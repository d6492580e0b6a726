"""Answering `Scheduler.history`, from the long history or else from a job's status."""

from collections.abc import Iterator
from datetime import datetime

from .._base.errors import SchedulerConfigurationError, show
from .._base.time import NEVER, micros
from .._jobs.reports import JobStatus, RunRecord, run_record
from .._rules.record import Outcome
from .._tasks.call_options import check_key, instant
from ..stores._runs import RunFilter
from .reporting import report_on
from .steering import find_workers
from .supervisor import Supervisor


def history_of(
    supervisor: Supervisor,
    name: str,
    since: datetime | None,
    until: datetime | None,
    key: object,
    outcome: object,
) -> Iterator[RunRecord]:
    """Check the filters now, and read the entries as they are asked for."""
    (worker,) = find_workers(supervisor, name)
    zone, what = worker.job.config.time_zone or supervisor.settings.zone, "history:"
    wanted = RunFilter(
        "",
        0 if since is None else instant(since, zone, f"{what} since"),
        (NEVER if until is None else instant(until, zone, f"{what} until"), ""),
        None if key is None else check_key(key, what),
        None if outcome is None else _outcome(outcome),
    )
    if keep := worker.context.keep:
        runs = supervisor.process().history().read(worker.name, keep, wanted)
        return (run_record(worker.name, run) for run in runs)
    return _from_status(supervisor, worker.name, wanted)


def known_runs(status: JobStatus) -> list[RunRecord]:
    """List the runs that a status has, oldest first. Successes push a failure out of `history`."""
    first = [status.first_failure] if status.first_failure else []
    runs = {(e.started_at, e.count): e for e in (*first, *status.history, *status.recent_failures)}
    return [runs[key] for key in sorted(runs)]


def _from_status(supervisor: Supervisor, name: str, wanted: RunFilter) -> Iterator[RunRecord]:
    (job,) = report_on(supervisor, only=name).jobs
    for run in reversed(known_runs(job.status)):
        is_in_span = wanted.since <= micros(run.started_at) < wanted.before[0]
        if is_in_span and wanted.key in (None, run.key) and wanted.outcome in (None, run.outcome):
            yield run


def _outcome(given: object) -> str:
    if (text := str(given).strip().lower()) not in list(Outcome):
        raise SchedulerConfigurationError(
            f"history: outcome must be one of {', '.join(Outcome)}; got {show(given)}."
        )
    return text
