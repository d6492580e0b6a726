"""Waiting for a place under a `ConcurrencyLimit`. A place is the right to run one attempt."""

import threading
from collections.abc import Callable

from .._base.clock import Waiter
from .._base.log import Log
from .._base.time import NEVER, Micros
from .._engine.attempt import Attempt, RunState
from .._engine.job_context import JobContext
from .._engine.ledger import Ledger
from .._engine.runtime import Gate
from .._jobs.options import ConcurrencyLimit
from .._rules.record import Outcome
from .._shared.shared_store import SharedStore
from .shared_places import LONGEST_CHECK_INTERVAL, Place, SharedPlaces


class Limiter:
    """One limit in one process: its places, and the threads that wait, first come first served.

    Only the first of those threads asks the store.
    """

    def __init__(self, shared: SharedPlaces | None) -> None:
        self.shared = shared
        self._lock = threading.Lock()
        self._taken = 0
        self._queue: dict[Waiter, None] = {}

    def join(self, waiter: Waiter) -> None:
        """Join the end of the queue."""
        with self._lock:
            self._queue[waiter] = None

    def leave(self, waiter: Waiter) -> None:
        """Leave the queue, with or without a place."""
        with self._lock:
            del self._queue[waiter]
            is_empty = not self._wake_first()
        if is_empty and self.shared:
            self.shared.stop_waiting()

    def has_waiting(self) -> bool:
        """Tell whether a thread here or, as far as was last seen, another process is waiting."""
        return bool(self._queue or (self.shared and self.shared.waiting()))

    def is_turn_of(self, waiter: Waiter, size: int) -> bool:
        """Tell whether a waiter is first in the queue and this process has a place free.

        If not, the waiter is woken when that changes.
        """
        with self._lock:
            return next(iter(self._queue)) is waiter and self._taken < size

    def take(self, place: Place, size: int) -> bool:
        """Take a place, for the thread whose turn it is, unless other processes have them all."""
        if self.shared and not self.shared.take(place, size):
            return False
        with self._lock:
            self._taken += 1
        return True

    def give_back(self, place: Place) -> None:
        """Free a place."""
        try:
            if self.shared:
                self.shared.give_back(place)
        finally:
            with self._lock:
                self._taken -= 1
                self._wake_first()

    def _wake_first(self) -> bool:
        if first := next(iter(self._queue), None):
            first.wake()
        return first is not None


class Limiters:
    """A process's limiters, each made on first use."""

    def __init__(self, shared: SharedStore | None, process: str, log: Log) -> None:
        self._shared = shared
        self._process = process
        self._log = log
        self._by_name: dict[tuple[str, bool], Limiter] = {}

    def gate(self, limit: ConcurrencyLimit, thread: JobContext) -> Gate:
        """Return the gate at which one of a job's threads waits under a limit."""
        key, places = (limit.name, limit.per_process), None
        if self._shared and not limit.per_process and key not in self._by_name:
            places = SharedPlaces(self._shared, limit.name, self._process, self._log)
        return ConcurrencyGate(self._by_name.setdefault(key, Limiter(places)), limit.size, thread)


class ConcurrencyGate:
    """The `Gate` at which one of a job's threads takes a place, and gives it back."""

    def __init__(self, limiter: Limiter, size: int, job: JobContext) -> None:
        self.place: Place | None = None
        self.is_waiting = False
        self._limiter = limiter
        self._size = size
        self._job = job

    def reserve(self, on_wait: Callable[[], None] | None) -> bool:
        job = self._job
        if self.place or (on_wait is None and self._limiter.has_waiting()):
            return self.place is not None

        def until() -> Micros | None:
            if on_wait is None:
                return None
            on_wait()
            return NEVER

        self._wait(lambda: job.cancellation.is_set, until)
        return self.place is not None

    def enter(self, run: RunState, ledger: Ledger) -> bool:
        self.is_waiting = True
        waited, was_queued = (
            (0, False) if self.place else self._wait_in_run(run, ledger, is_first=True)
        )
        may_begin, claim = self.place is not None, run.claim
        if may_begin and was_queued:
            started = ledger.leave_queue(claim, run.attempt, waited)
            if may_begin := started is not None:
                monotonic = claim.started_monotonic + waited
                run.claim = claim._replace(started=started, started_monotonic=monotonic)
        self.is_waiting = False
        if not may_begin or self._has_run_out():
            self.leave()
            return False
        return True

    def enter_again(self, run: RunState, ledger: Ledger) -> Outcome | None:
        self.is_waiting = True
        while True:
            waited, was_queued = self._wait_in_run(run, ledger, is_first=False)
            if was_queued:
                ledger.leave_queue(run.claim, run.attempt, waited)
                run.queued_for += waited
            if not self._has_run_out():
                self.is_waiting = False
                return None if self.place else Attempt(self._job, run).cause()
            self.leave()

    def leave(self) -> None:
        if place := self.place:
            self.place = None
            self._limiter.give_back(place)

    def _has_run_out(self) -> bool:
        """Tell whether the place expired during a freeze or a slow request, so may be another's."""
        return self.place is not None and self.place.expires <= self._job.clock.monotonic_us()

    def _wait_in_run(self, run: RunState, ledger: Ledger, *, is_first: bool) -> tuple[Micros, bool]:
        """Wait for a place until the run is cancelled. Return the wait, and whether it queued."""
        job, attempt, lease = self._job, Attempt(self._job, run), run.claim.lease
        began, was_queued, is_noted = job.clock.monotonic_us(), False, False

        def until() -> Micros:
            nonlocal was_queued, is_noted
            was_queued, is_noted = True, is_noted or ledger.enter_queue(run.claim, run.attempt)
            retry_at = NEVER if is_noted else job.clock.monotonic_us() + LONGEST_CHECK_INTERVAL
            return min(retry_at, lease.expires if lease else NEVER)

        self._wait(lambda: bool(attempt.cause() or (is_first and job.cancellation.is_set)), until)
        return job.clock.monotonic_us() - began, was_queued

    def _wait(self, is_cancelled: Callable[[], bool], until: Callable[[], Micros | None]) -> None:
        """Queue for a place. Before each wait, `until` returns its end, or `None` to give up."""
        job, limiter = self._job, self._limiter
        limiter.join(job.waiter)
        try:
            while not is_cancelled():
                check_at = NEVER
                if limiter.is_turn_of(job.waiter, self._size):
                    if limiter.take(place := Place(job.wake_all), self._size):
                        self.place = place
                        return
                    assert limiter.shared
                    check_at = limiter.shared.next_check()
                if (end := until()) is None:
                    return
                job.note_idle()
                job.waiter.wait(min(check_at, end))
        finally:
            limiter.leave(job.waiter)
