"""The subscribers that turn the events of a job with `keep` into entries of the history."""

from collections.abc import Callable
from typing import Any

from .._engine.events import Events, RetryScheduled, RunRecorded
from .._engine.job_context import JobContext
from .._rules.decisions import CallNotRun, RunLost, TicksSkipped
from .._rules.record import FinishedRun, Outcome
from .log import HistoryLog


def subscribe_history(events: Events, log: Callable[[], HistoryLog]) -> None:
    """Add an entry for each attempt, and for each stretch of skipped ticks."""

    def subscribe(kind: type, entry_of: Callable[[JobContext, Any], FinishedRun | None]) -> None:
        def add(job: JobContext, event: object) -> None:
            if job.keep and (entry := entry_of(job, event)):
                log().add(job.name, entry)

        events.subscribe(kind, add)

    subscribe(RunRecorded, _last_attempt)
    subscribe(RetryScheduled, lambda job, event: event.attempt)
    subscribe(RunLost, lambda job, event: event.run)
    subscribe(CallNotRun, _call_not_run)
    subscribe(TicksSkipped, _skipped_ticks)


def _last_attempt(job: JobContext, event: RunRecorded) -> FinishedRun:
    run = event.run
    if run.outcome is Outcome.LOST and event.claim.claimed_at:
        # Another process may record the loss too. With the same start, the two are one entry.
        return run._replace(started=event.claim.claimed_at)
    if event.last_attempt:
        return run._replace(started=event.last_attempt[0], duration=event.last_attempt[1])
    return run


def _call_not_run(job: JobContext, event: CallNotRun) -> FinishedRun | None:
    if (tick := event.skipped_tick) is None:
        return event.run
    return FinishedRun(0, tick, job.clock.wall_us(), 0, Outcome.SKIPPED, event.why, key=event.key)


def _skipped_ticks(job: JobContext, event: TicksSkipped) -> FinishedRun:
    """A stretch starts when it was found to be skipped, and was scheduled for its first tick."""
    why = f"{event.ticks:,} tick(s) were {event.cause.value}."
    return FinishedRun(0, event.first, event.first + event.lateness, 0, Outcome.SKIPPED, why)
