"""Warnings of what a scheduler leaves undone when it closes, or its process ends."""

from collections.abc import Sequence

from .._base.log import Log
from .._base.stacks import stacks_of
from .._engine.runtime import ProcessState
from .._engine.worker import Worker
from ..stores._calls import RUNNING, WAITING


def warn_of_stuck_runs(log: Log, stuck: Sequence[Worker]) -> None:
    """Show where each run is that has outlasted the grace."""
    busy = [(worker, thread.ident) for worker in stuck for thread in worker.busy_threads]
    for (worker, _), stack in zip(busy, stacks_of(ident for _, ident in busy), strict=True):
        template = 'Job "{job}" is still running after the grace. It is at:\n{}'
        log.emit("WARNING", template, stack, job=worker.name)


def warn_of_dropped_jobs(log: Log, workers: Sequence[Worker]) -> None:
    """Name the one-time jobs that never had their run."""
    for worker in workers:
        if worker.dropped:
            template = 'Job "{job}" was dropped before it ran: it was due {}'
            log.emit("WARNING", template, worker.ledger.schedule.trigger, job=worker.name)


def warn_of_dropped_requests(log: Log, workers: Sequence[Worker]) -> None:
    """Name the jobs for which a `run_now()` was still waiting."""
    for worker in workers:
        if worker.request.wanted and not worker.cancellation.by_user:
            template = 'Job "{job}" did not carry out a run_now(), as the scheduler stopped first'
            log.emit("WARNING", template, job=worker.name)


def warn_of_dropped_calls(log: Log, process: ProcessState) -> None:
    """Name the tasks that have calls in memory which will not run."""
    if process.store or not process.call_renewer:
        return
    calls = process.call_renewer.calls
    queues = calls.known_queues()
    for queue, survey in zip(queues, calls.survey(queues, counting=True), strict=True):
        if count := survey.counts[WAITING] + survey.counts[RUNNING]:
            template = 'Task "{job}" drops {} call(s), as there is no store to keep them in'
            log.emit("WARNING", template, count, job=queue.name)
