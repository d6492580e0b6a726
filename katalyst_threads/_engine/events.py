"""What happens as a job runs, and how other code subscribes to it.

The job's loop only emits events. Logging, listeners, the pytest plugin and the `trigger` command
are subscribers. The events of the rules, in `_rules.decisions`, are emitted too.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import attrs

from .._base.time import Micros
from .._rules.record import FinishedRun, Outcome
from .job_context import JobContext
from .ledger import Claim

Event = TypeVar("Event")


class RetryScheduled(NamedTuple):
    """The event of an attempt that failed, and is followed by another after `delay`."""

    claim: Claim
    attempt: FinishedRun
    attempts: int
    error: BaseException
    delay: Micros


class RunPostponed(NamedTuple):
    """The event of a body that has raised `RetryLater`, and runs again after `delay`."""

    claim: Claim
    delay: Micros


@attrs.define
class RunEnded:
    """The event of a run whose last attempt has ended. The job still holds its lease."""

    claim: Claim
    run: FinishedRun
    error: BaseException | None

    @property
    def failure(self) -> BaseException | None:
        """The error, if the run failed or timed out."""
        return self.error if self.run.outcome in (Outcome.FAILURE, Outcome.TIMEOUT) else None


class RunRecorded(NamedTuple):
    """The event of a run that is in the job's history, and whose lease is released."""

    run: FinishedRun
    claim: Claim
    last_attempt: tuple[Micros, Micros] | None
    """The start and the duration of its last attempt, unless that is all of the run."""


class RunStuck(NamedTuple):
    """The event of a body that still runs after its time limit.

    Unlike the other events, it is not emitted on the job's thread.
    """

    number: int
    overtime: Micros
    stack: str


class Events:
    """The subscribers to a scheduler's events, which are called in the order of subscribing."""

    def __init__(self) -> None:
        self.subscribers: dict[type, tuple[Callable[[JobContext, Any], None], ...]] = {}
        """The subscribers by event class. An event that has none need not be created."""

    def subscribe(self, kind: type[Event], subscriber: Callable[[JobContext, Event], None]) -> None:
        """Call `subscriber` with each event of that class. It must not raise."""
        self.subscribers[kind] = (*self.subscribers.get(kind, ()), subscriber)

    def emit(self, job: JobContext, event: object) -> None:
        """Call the event's subscribers, on this thread."""
        for subscriber in self.subscribers.get(type(event), ()):
            subscriber(job, event)


on_new_scheduler: list[Callable[[Events], None]] = []
"""Functions to call with each new scheduler's `Events`. The pytest plugin adds one."""
