"""A run in progress, as its own thread and its body see it."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import copy_context
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Protocol

from .._base.clock import Waiter
from .._base.errors import JobCancelled
from .._base.stacks import stacks_of
from .._base.time import NEVER, Micros, as_datetime, as_timedelta
from .._jobs.reports import Progress
from .._rules.record import Outcome
from .job_context import JobContext
from .ledger import Claim, Ending, Expiring
from .run_context import Run

if TYPE_CHECKING:
    from .._scheduler.scheduler import Scheduler


class Checkpoint(Protocol):
    """A run's way to the checkpoint of its work. Values are JSON."""

    def read(self, attempt: "Attempt") -> str:
        """Return the value that was last committed."""

    def save(self, attempt: "Attempt", value: str, session: object) -> None:
        """Write a value now, or with the app's transaction."""

    def forget(self) -> None:
        """Have the next attempt read afresh."""

    def clean_up(self, ending: Ending) -> None:
        """Delete the checkpoint if no run will need it. The ledger has been given the ending."""


class RunState:
    """A run in progress: its claim, and how far it has come."""

    __slots__ = (
        "attempt",
        "cancelled_at",
        "checkpoint",
        "claim",
        "has_lost_call",
        "last_attempt",
        "lost_at",
        "open_checkpoint",
        "progress",
        "queued_for",
        "result",
        "why_lost",
    )

    def __init__(self, claim: Claim, open_checkpoint: Callable[["RunState"], Checkpoint]) -> None:
        self.claim = claim
        self.open_checkpoint = open_checkpoint
        self.checkpoint: Checkpoint | None = None
        """It is `None` until the body uses it."""
        self.attempt = claim.first_attempt
        self.queued_for: Micros = 0
        """How long its later attempts have waited at the gate."""
        self.last_attempt: tuple[Micros, Micros] | None = None
        """The start on the wall clock and the duration of its latest attempt after the first."""
        self.result: object = None
        self.progress: Progress | None = None
        self.cancelled_at = self.lost_at = NEVER
        """When this run in particular was cancelled, and when it was shut out of its checkpoint."""
        self.why_lost: str | None = None
        self.has_lost_call = False
        """Whether a call that the body scheduled could not be written after the commit."""

    @property
    def is_cancelled(self) -> bool:
        """Whether this run in particular was cancelled, so that it is not retried or repeated."""
        return self.cancelled_at != NEVER

    def begin_again(self) -> None:
        """Forget what the last attempt has left."""
        self.progress, self.has_lost_call = None, False
        if self.checkpoint:
            self.checkpoint.forget()


class Attempt(Run):
    """The run, as one attempt of the body or one callback sees it.

    No timer cancels it. It compares the clock with three instants: its time limit, the job's or
    the run's cancellation, and the end of its lease or of its place under a concurrency limit.
    """

    __slots__ = (
        "_cause",
        "job",
        "limit",
        "place",
        "saw_cancellation",
        "stack",
        "state",
        "thread_id",
    )

    def __init__(
        self, job: JobContext, state: RunState, limit: Micros = NEVER, place: Expiring | None = None
    ) -> None:
        self.place = place
        self.job = job
        self.state = state
        self.limit = limit
        self.thread_id = threading.get_ident()
        self.saw_cancellation = False
        self.stack: str | None = None
        """The body's stack at the moment when it reached its time limit."""
        self._cause: Outcome | None = None

    @property
    def claim(self) -> Claim:
        """The claim that the run began with."""
        return self.state.claim

    @property
    def name(self) -> str:
        return self.job.name

    @property
    def count(self) -> int:
        return self.claim.number

    @property
    def attempt(self) -> int:
        return self.state.attempt

    @property
    def key(self) -> str | None:
        return self.claim.key

    @property
    def args(self) -> tuple[Any, ...]:
        return self.claim.args

    @property
    def kwargs(self) -> dict[str, Any]:
        return dict(self.claim.kwargs)

    @property
    def headers(self) -> dict[str, Any]:
        return dict(self.claim.headers)

    @property
    def scheduler(self) -> "Scheduler":
        return self.job.settings.scheduler

    @property
    def scheduled_at(self) -> datetime:
        return as_datetime(self.claim.scheduled)

    @property
    def cancelled(self) -> bool:
        if self.cause() is None:
            return False
        self.note_cancellation_seen()
        return True

    @property
    def remaining(self) -> timedelta | None:
        if self.limit == NEVER:
            return None
        return as_timedelta(max(0, self.limit - self.job.clock.monotonic_us()))

    def on_cancel(self, callback: Callable[[], object]) -> AbstractContextManager[None]:
        super().on_cancel(callback)  # It checks the callback.
        return _OnCancel(self, callback)

    def cause(self) -> Outcome | None:
        """Return the first cause of cancellation, if there has been one."""
        now = self.job.clock.monotonic_us()
        cancelled = min(self.job.cancellation.at, self.state.cancelled_at)
        limit, lost = self.limit, self._lost_at()
        if self._cause is None and (limit <= now or cancelled <= now or lost <= now):
            # If instants are equal, the dict keeps the last value, so a time limit wins a tie.
            causes = {lost: Outcome.LOST, cancelled: Outcome.CANCELLED, limit: Outcome.TIMEOUT}
            self._cause = causes[min(causes)]
        return self._cause

    def _lost_at(self) -> Micros:
        lease, place = self.state.claim.lease, self.place
        return min(
            lease.expires if lease else NEVER, place.expires if place else NEVER, self.state.lost_at
        )

    def lose(self, why: str) -> None:
        """Cancel the run as lost, because it can save no further checkpoint."""
        self.state.why_lost = self.state.why_lost or why
        self.state.lost_at = min(self.state.lost_at, self.job.clock.monotonic_us())
        self.note_cancellation_seen()
        self.job.wake_all()

    def _read_checkpoint(self) -> str:
        return self.state.open_checkpoint(self.state).read(self)

    def _write_checkpoint(self, text: str, session: object) -> None:
        self.state.open_checkpoint(self.state).save(self, text, session)

    def _note_progress(self, progress: Progress) -> None:
        self.state.progress = progress

    def note_cancellation_seen(self) -> None:
        """Note that the body has been told of the cancellation."""
        self.saw_cancellation = True
        if self._cause is Outcome.TIMEOUT and self.stack is None:
            (self.stack,) = stacks_of([self.thread_id])

    def wait(
        self, waiter: Waiter, until: Micros, done: Callable[[], bool] = lambda: False
    ) -> Outcome | None:
        """Wait for `until` or `done`. If the run is cancelled first, return the cause."""
        while not (cause := self.cause()):
            if self.job.clock.monotonic_us() >= until or done():
                break
            deadline = min(self.limit, self._lost_at())
            waiter.wait(min(until, deadline), urgent=deadline <= until)
        return cause

    def sleep(self, span: Micros) -> None:
        """Wait, and raise `JobCancelled` as soon as the run is cancelled."""
        job = self.job
        until = job.clock.monotonic_us() + span
        if threading.get_ident() == self.thread_id:
            cause = self.wait(job.waiter, until)
        else:  # The body has passed its context variables to a thread of its own.
            with job.waking(job.clock.waiter(job.name)) as waiter:
                cause = self.wait(waiter, until)
                waiter.leave()
        if cause:
            self.note_cancellation_seen()
            raise JobCancelled(job.name)


class _OnCancel:
    """The `with` block of `on_cancel`.

    Its thread starts with the block, not at the cancellation: that may come at interpreter exit,
    when no thread can be started.
    """

    def __init__(self, attempt: Attempt, callback: Callable[[], object]) -> None:
        self._attempt = attempt
        self._callback = callback
        self._context = copy_context()

    def __enter__(self) -> None:
        job = self._attempt.job
        self._in_block = self._callback_wanted = True
        self._waiter = job.clock.waiter(f"{job.name} (on_cancel)")
        self._thread = self._waiter.start(self._call_back_if_cancelled)

    def __exit__(self, *exc_info: object) -> None:
        # A cancellation inside the block counts, even if the thread has not seen it yet.
        self._callback_wanted = self._attempt.cause() is not None
        self._in_block = False
        self._waiter.wake()
        self._thread.join()

    def _call_back_if_cancelled(self) -> None:
        attempt, job = self._attempt, self._attempt.job
        job.adopt_thread()
        with job.waking(self._waiter) as waiter:
            cause = attempt.wait(waiter, NEVER, lambda: not self._in_block)
        try:
            if cause and self._callback_wanted:
                attempt.note_cancellation_seen()
                self._context.run(self._callback)
        except BaseException as error:
            what = f'The on_cancel callback of job "{job.name}" failed'
            job.log.failure(what, error, job=job.name, run=attempt.count)
