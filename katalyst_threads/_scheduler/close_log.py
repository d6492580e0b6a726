"""Warnings of what a scheduler leaves undone when it closes, or its process ends."""

from collections.abc import Sequence

from .._base.log import Log
from .._base.stacks import stacks_of
from .._engine.worker import Worker
from .features import Features


def warn_of_stuck_runs(log: Log, stuck: Sequence[Worker]) -> None:
    """Log the stack of each run that is still going after the grace period."""
    busy = [(worker, thread.ident) for worker in stuck for thread in worker.busy_threads]
    for (worker, _), stack in zip(busy, stacks_of(ident for _, ident in busy), strict=True):
        template = 'Job "{job}" is still running after the grace. It is at:\n{}'
        log.emit("WARNING", template, stack, job=worker.name)


def warn_of_dropped_jobs(log: Log, workers: Sequence[Worker]) -> None:
    """Name the one-time jobs that never had their run."""
    for worker in workers:
        schedule = worker.control.schedule
        was_stopped = worker.cancelled and not worker.cancellation.by_user
        if was_stopped and schedule and not schedule.trigger.repeats and not _has_ticked(worker):
            template = 'Job "{job}" was dropped before it ran: it was due {}'
            log.emit("WARNING", template, schedule.trigger, job=worker.name)


def warn_of_dropped_requests(log: Log, workers: Sequence[Worker]) -> None:
    """Name the jobs for which a `run_now()` was still waiting."""
    for worker in workers:
        if worker.request.wanted and not worker.cancellation.by_user:
            template = 'Job "{job}" did not carry out a run_now(), as the scheduler stopped first'
            log.emit("WARNING", template, job=worker.name)


def warn_of_dropped_work(log: Log, process: Features) -> None:
    """Name the work in memory that will not run, such as the calls of tasks without a store."""
    for source in process.sources:
        source.warn_of_dropped_work(log)


def _has_ticked(worker: Worker) -> bool:
    from .._engine.facts import facts_of

    return facts_of(worker).has_ticked
