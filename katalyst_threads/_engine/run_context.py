"""What a body can know of its run, and how it learns that the run is cancelled."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar, copy_context
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from .._base.clock import Waiter
from .._base.errors import JobCancelled
from .._base.stacks import stacks_of
from .._base.time import NEVER, SECOND, Duration, Micros, as_datetime, as_timedelta, micros
from .._base.time import duration as checked_duration
from .._base.validation import check_callable
from .._rules.record import Outcome
from .job_context import JobContext
from .ledger import Claim, Expiring

if TYPE_CHECKING:
    from .._scheduler.scheduler import Scheduler

CURRENT_ATTEMPT: ContextVar["Attempt | None"] = ContextVar("katalyst_run", default=None)


class Run:
    """One run of a job, as `current_run()` returns it.

    Outside a job it has no name and is never cancelled, so a test can call a body directly.
    """

    __slots__ = ("_created",)

    def __init__(self) -> None:
        self._created = datetime.now(UTC)

    @property
    def name(self) -> str:
        """The job's name; empty outside a job."""
        return ""

    @property
    def count(self) -> int:
        """Which run of the job this is, from 1."""
        return 1

    @property
    def attempt(self) -> int:
        """Which attempt of the run this is, from 1. Only `retry` makes more than one."""
        return 1

    @property
    def key(self) -> str | None:
        """The key of the call, if this is a run of a task."""
        return None

    @property
    def args(self) -> tuple[Any, ...]:
        """The call's positional arguments, if this is a run of a task."""
        return ()

    @property
    def kwargs(self) -> dict[str, Any]:
        """The call's keyword arguments, if this is a run of a task."""
        return {}

    @property
    def headers(self) -> dict[str, Any]:
        """What `propagate` and `using(headers=...)` stored with the call, by name."""
        return {}

    @property
    def scheduler(self) -> "Scheduler | None":
        """The scheduler that is running the job; `None` outside a job."""
        return None

    @property
    def scheduled_at(self) -> datetime:
        """When the run was due, in UTC and without jitter. A manual run is due as it starts."""
        return self._created

    @property
    def cancelled(self) -> bool:
        """Whether the body should end as soon as it can.

        It turns true when the job is cancelled, replaced or stopped, when the time limit is
        reached, and when the lease is lost.
        """
        return False

    @property
    def remaining(self) -> timedelta | None:
        """The time left until `max_execution_time`, or `None` without one."""
        return None

    def raise_if_cancelled(self) -> None:
        """End the body here if the run is cancelled.

        Raises:
            JobCancelled: If `cancelled` is true.
        """
        if self.cancelled:
            raise JobCancelled(self.name)

    def on_cancel(self, callback: Callable[[], object]) -> AbstractContextManager[None]:
        """Break a blocking call if the run is cancelled inside the `with` block.

        Args:
            callback: Called without arguments, on another thread. It might shut a socket down or
                cancel a query. An error in it is logged.

        Raises:
            SchedulerConfigurationError: If `callback` cannot be called without arguments.

        Example:
            >>> with current_run().on_cancel(lambda: feed.shutdown(socket.SHUT_RDWR)):
            ...     feed.recv(4096)
        """
        check_callable(callback, "on_cancel: the callback")
        return _OnCancel(self, callback) if isinstance(self, Attempt) else nullcontext()


def current_run() -> Run:
    """Return the run that the calling code is part of.

    Example:
        >>> def export():
        ...     for page in pages(day=current_run().scheduled_at.date()):
        ...         current_run().raise_if_cancelled()
        ...         upload(page)
    """
    attempt = CURRENT_ATTEMPT.get()
    return attempt if attempt and attempt.job.pid == os.getpid() else Run()


def sleep(duration: Duration) -> None:
    """Wait on the scheduler's clock, but no longer than the run lasts.

    Outside a job this is `time.sleep`.

    Args:
        duration: Seconds, or a `timedelta`.

    Raises:
        JobCancelled: As soon as the run is cancelled.
        SchedulerConfigurationError: If `duration` is negative, or is no duration.
    """
    span, run = micros(checked_duration(duration, "sleep: the duration")), current_run()
    if isinstance(run, Attempt):
        run.sleep(span)
    else:
        time.sleep(span / SECOND)


class RunState:
    """A run in progress: its claim, and how far it has come. Only its own thread changes it."""

    __slots__ = ("attempt", "claim", "last_attempt", "queued_for", "result")

    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        self.attempt = claim.first_attempt
        self.queued_for: Micros = 0
        """How long its later attempts have waited at the gate."""
        self.last_attempt: tuple[Micros, Micros] | None = None
        """The start on the wall clock and the duration of its latest attempt after the first."""
        self.result: object = None


class Attempt(Run):
    """The run, as one attempt of the body or one callback sees it.

    No timer cancels it. It compares the clock with three instants: its time limit, the job's
    cancellation, and the end of its lease or of its place under a concurrency limit.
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

    def cause(self) -> Outcome | None:
        """Return the first cause of cancellation, if there has been one."""
        now = self.job.clock.monotonic_us()
        limit, cancelled, lost = self.limit, self.job.cancellation.at, self._lost_at()
        if self._cause is None and (limit <= now or cancelled <= now or lost <= now):
            # If instants are equal, the dict keeps the last value, so a time limit wins a tie.
            causes = {lost: Outcome.LOST, cancelled: Outcome.CANCELLED, limit: Outcome.TIMEOUT}
            self._cause = causes[min(causes)]
        return self._cause

    def _lost_at(self) -> Micros:
        lease, place = self.state.claim.lease, self.place
        return min(lease.expires if lease else NEVER, place.expires if place else NEVER)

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
