"""What a body can know of its run, and how it learns that the run is cancelled."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from datetime import UTC, datetime, timedelta

from .._base.clock import Clock, Waiter
from .._base.errors import JobCancelled
from .._base.log import Log
from .._base.time import NEVER, SECOND, Duration, Micros, as_datetime, as_timedelta, micros
from .._base.time import duration as checked_duration
from .._base.validation import check_callable
from .._schedule.record import Outcome
from .._state.ledger import Claim

CURRENT: ContextVar["Attempt | None"] = ContextVar("katalyst_run", default=None)


class Run:
    """One run of a job, as `current_run()` gives it. This base is the inert run outside a job."""

    __slots__ = ("_made",)

    def __init__(self) -> None:
        self._made = datetime.now(UTC)

    @property
    def name(self) -> str:
        """The job's name; empty outside a job."""
        return ""

    @property
    def count(self) -> int:
        """Which run of the job this is, from 1."""
        return 1

    @property
    def scheduled_at(self) -> datetime:
        """When the run was due, in UTC and without jitter. A manual run is due as it starts."""
        return self._made

    @property
    def cancelled(self) -> bool:
        """Whether the body should end as soon as it can."""
        return False

    @property
    def remaining(self) -> timedelta | None:
        """The time left until `max_execution_time`, or `None` without one."""
        return None

    def raise_if_cancelled(self) -> None:
        """Raise `JobCancelled` if the run is cancelled."""
        if self.cancelled:
            raise JobCancelled(self.name)

    def on_cancel(self, callback: Callable[[], object]) -> AbstractContextManager[None]:
        """Call `callback`, on another thread, if the run is cancelled inside the `with` block.

        It can break a blocking call, by shutting a socket down or cancelling a query.
        """
        check_callable(callback, "on_cancel: the callback")
        return self._watch(callback)

    def _watch(self, callback: Callable[[], object]) -> AbstractContextManager[None]:
        return nullcontext()

    def _sleep(self, span: Micros) -> None:
        time.sleep(span / SECOND)


def current_run() -> Run:
    """Give the run that this code is part of. Outside a job it is inert and never cancelled."""
    attempt = CURRENT.get()
    return attempt if attempt and attempt.cancellation.pid == os.getpid() else Run()


def sleep(duration: Duration) -> None:
    """Wait on the scheduler's clock, and raise `JobCancelled` as soon as the run is cancelled.

    Outside a job this is a plain sleep.
    """
    current_run()._sleep(micros(checked_duration(duration, "sleep: the duration")))


class Cancellation:
    """A job's cancellation, and the waiters of all who wait on the job.

    It takes no lock, so a signal handler may use it.
    """

    __slots__ = ("cancelled_at", "clock", "log", "name", "others", "own", "pid", "waiter")

    def __init__(self, name: str, clock: Clock, log: Log, own: threading.local) -> None:
        self.name = name
        self.clock = clock
        self.log = log
        self.own = own
        self.pid = os.getpid()
        self.cancelled_at = NEVER
        self.waiter = clock.waiter(name)
        self.others: dict[Waiter, None] = {}

    def cancel(self) -> None:
        """Cancel the job, and with it the run in flight. Those who wait see it once woken."""
        if self.cancelled_at == NEVER:
            self.cancelled_at = self.clock.monotonic_us()

    def wake(self) -> None:
        """Have everyone look again."""
        self.waiter.wake()
        self.wake_others()

    def wake_others(self) -> None:
        """Have everyone but the job's own thread look again."""
        for waiter in self.others.copy():
            waiter.wake()

    @contextmanager
    def ringing(self, waiter: Waiter) -> Iterator[Waiter]:
        """Ring `waiter` too, while the block lasts."""
        self.others[waiter] = None
        try:
            yield waiter
        finally:
            del self.others[waiter]

    def adopt_thread(self) -> None:
        """Mark this thread as the job's, so that it never waits for the job to end."""
        self.own.cancellation = self


class Attempt(Run):
    """The run as one attempt of the body, or one callback, sees it.

    Nobody has to cancel it: it compares the clock with the three instants at which it must end.
    """

    __slots__ = ("_cause", "cancellation", "claim", "limit", "thread")

    def __init__(self, cancellation: Cancellation, claim: Claim, limit: Micros = NEVER) -> None:
        self.cancellation = cancellation
        self.claim = claim
        self.limit = limit
        self.thread = threading.get_ident()
        self._cause: Outcome | None = None

    @property
    def name(self) -> str:
        return self.cancellation.name

    @property
    def count(self) -> int:
        return self.claim.number

    @property
    def scheduled_at(self) -> datetime:
        return as_datetime(self.claim.scheduled)

    @property
    def cancelled(self) -> bool:
        return self.cause(self.cancellation.clock.monotonic_us()) is not None

    @property
    def remaining(self) -> timedelta | None:
        if self.limit == NEVER:
            return None
        return as_timedelta(max(0, self.limit - self.cancellation.clock.monotonic_us()))

    def cause(self, now: Micros) -> Outcome | None:
        """Give the first cause of cancellation, if one has come by `now`."""
        limit, cancelled, lost = self.limit, self.cancellation.cancelled_at, self.claim.expires
        if self._cause is None and (limit <= now or cancelled <= now or lost <= now):
            # Of equal instants the last entry wins, so a time limit beats the others.
            causes = {lost: Outcome.LOST, cancelled: Outcome.CANCELLED, limit: Outcome.TIMEOUT}
            self._cause = causes[min(causes)]
        return self._cause

    def wait(
        self, waiter: Waiter, until: Micros, done: Callable[[], bool] = lambda: False
    ) -> Outcome | None:
        """Wait for `until` or `done`. Give the cause if cancellation comes first."""
        while not (cause := self.cause(now := self.cancellation.clock.monotonic_us())):
            if now >= until or done():
                break
            deadline = min(self.limit, self.claim.expires)
            waiter.wait(min(until, deadline), urgent=deadline <= until)
        return cause

    def _sleep(self, span: Micros) -> None:
        cancellation = self.cancellation
        until = cancellation.clock.monotonic_us() + span
        if threading.get_ident() == self.thread:
            cause = self.wait(cancellation.waiter, until)
        else:  # The body has handed its context to another thread.
            with cancellation.ringing(cancellation.clock.waiter(self.name)) as waiter:
                cause = self.wait(waiter, until)
                waiter.leave()
        if cause:
            raise JobCancelled(self.name)

    def _watch(self, callback: Callable[[], object]) -> "_Watch":
        return _Watch(self, callback)


class _Watch:
    """The block of an `on_cancel`. Its thread starts with it: at exit it might be too late."""

    def __init__(self, attempt: Attempt, callback: Callable[[], object]) -> None:
        self._attempt = attempt
        self._callback = callback
        self._context = copy_context()

    def __enter__(self) -> None:
        cancellation = self._attempt.cancellation
        self._inside = self._wanted = True
        self._waiter = cancellation.clock.waiter(f"{cancellation.name} (on_cancel)")
        self._thread = self._waiter.start(self._serve)

    def __exit__(self, *exc_info: object) -> None:
        self._wanted = self._attempt.cancelled  # Inside the block, though the body has left it.
        self._inside = False
        self._waiter.wake()
        self._thread.join()

    def _serve(self) -> None:
        attempt, cancellation = self._attempt, self._attempt.cancellation
        cancellation.adopt_thread()
        with cancellation.ringing(self._waiter) as waiter:
            cause = attempt.wait(waiter, NEVER, lambda: not self._inside)
        try:
            if cause and self._wanted:
                self._context.run(self._callback)
        except BaseException as error:
            what = f'The on_cancel callback of job "{cancellation.name}" failed'
            cancellation.log.failure(what, error, job=cancellation.name, run=attempt.count)
