"""Where a job's thread waits before an attempt: for a place, for its turn, or for both."""

from collections.abc import Callable
from typing import NamedTuple

from .._base.log import Log
from .._base.time import NEVER, SECOND, Micros
from .._engine.attempt import Attempt, RunState
from .._engine.job_context import JobContext
from .._engine.ledger import Ledger
from .._engine.runtime import Gate
from .._jobs.options import ConcurrencyLimit, RateLimit
from .._rules.record import Outcome
from .._shared.shared_store import SharedStore
from .concurrency import Limiter
from .rate import Pacer
from .shared_places import LONGEST_CHECK_INTERVAL, Place, SharedPlaces


class Limits:
    """A process's limits, each made on first use. Without a store, rates are kept in memory."""

    def __init__(
        self,
        shared: SharedStore | None,
        store_or_memory: Callable[[], SharedStore],
        process: str,
        log: Log,
    ) -> None:
        self._shared = shared
        self._store_or_memory = store_or_memory
        self._process = process
        self._log = log
        self._limiters: dict[tuple[str, bool], Limiter] = {}
        self._pacers: dict[RateLimit, Pacer] = {}

    def gate(
        self, thread: JobContext, concurrency: ConcurrencyLimit | None, rate: RateLimit | None
    ) -> Gate:
        """Return the gate at which one of a job's threads waits under its limits."""
        if rate and rate not in self._pacers:
            self._pacers[rate] = Pacer(self._store_or_memory().client, rate)
        pacer = self._pacers[rate] if rate else None
        if concurrency:
            return LimitGate(thread, self._limiter(concurrency), concurrency.size, pacer)
        return LimitGate(thread, None, 0, pacer)

    def _limiter(self, limit: ConcurrencyLimit) -> Limiter:
        key, places = (limit.name, limit.per_process), None
        if self._shared and not limit.per_process and key not in self._limiters:
            places = SharedPlaces(self._shared, limit.name, self._process, self._log)
        return self._limiters.setdefault(key, Limiter(places))


class _Request(NamedTuple):
    """On what terms a thread waits at its gate."""

    is_cancelled: Callable[[], bool]
    before_wait: Callable[[], Micros | None]
    """Returns the latest end of the wait that is about to begin, or `None` to give up."""
    is_wanted: Callable[[], bool] = lambda: True


class LimitGate:
    """The `Gate` of one of a job's threads."""

    def __init__(
        self, job: JobContext, limiter: Limiter | None, size: int, pacer: Pacer | None
    ) -> None:
        self.place: Place | None = None
        self.is_waiting = False
        self._is_open = False
        self._job = job
        self._limiter = limiter
        self._size = size
        self._pacer = pacer

    def reserve(
        self, on_wait: Callable[[], None] | None, is_wanted: Callable[[], bool] = lambda: True
    ) -> bool:
        may_have_to_wait = self._pacer or (self._limiter and self._limiter.has_waiting())
        if self._is_open or (on_wait is None and may_have_to_wait):
            return self._is_open

        def before_wait() -> Micros | None:
            if on_wait is None:
                return None
            on_wait()
            return NEVER

        self._open(_Request(lambda: self._job.cancellation.is_set, before_wait, is_wanted))
        return self._is_open

    def enter(self, run: RunState, ledger: Ledger) -> bool:
        self.is_waiting = True
        waited, was_queued = (
            (0, False) if self._is_open else self._wait_in_run(run, ledger, is_first=True)
        )
        may_begin, claim = self._is_open, run.claim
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
                ledger.leave_queue(run.claim, _later_attempt(run), waited)
                run.queued_for += waited
            if not self._has_run_out():
                self.is_waiting = False
                return None if self._is_open else Attempt(self._job, run).cause()
            self.leave()

    def leave(self) -> None:
        self._is_open = False
        if self._limiter and (place := self.place):
            self.place = None
            self._limiter.give_back(place)

    def _has_run_out(self) -> bool:
        """Tell whether the place expired during a freeze or a slow request, so may be another's."""
        return self.place is not None and self.place.expires <= self._job.clock.monotonic_us()

    def _wait_in_run(self, run: RunState, ledger: Ledger, *, is_first: bool) -> tuple[Micros, bool]:
        """Wait until the gate opens or the run is cancelled. Return the wait, and if it queued."""
        job, attempt, lease = self._job, Attempt(self._job, run), run.claim.lease
        began, was_queued, is_noted = job.clock.monotonic_us(), False, False
        number = run.attempt if is_first else _later_attempt(run)

        def before_wait() -> Micros:
            nonlocal was_queued, is_noted
            was_queued, is_noted = True, is_noted or ledger.enter_queue(run.claim, number)
            retry_at = NEVER if is_noted else job.clock.monotonic_us() + LONGEST_CHECK_INTERVAL
            return min(retry_at, lease.expires if lease else NEVER)

        def is_cancelled() -> bool:
            return bool(attempt.cause() or (is_first and job.cancellation.is_set))

        self._open(_Request(is_cancelled, before_wait))
        return job.clock.monotonic_us() - began, was_queued

    def _open(self, request: _Request) -> None:
        """Get a place and then a turn, so that the attempt starts when its turn says.

        Others may have the place during a long wait for a turn. If the turn has passed by the time
        that it is back, it is kept for the next wait, or the job might never get both.
        """
        turn_ends, keeps_place = -NEVER, False
        while self.place or not self._limiter or self._take_place(self._limiter, request):
            if not self._pacer or self._job.clock.monotonic_us() <= turn_ends:
                self._is_open = True
                return
            if (turn := self._take_turn(self._pacer, request, keeps_place)) is None:
                break
            turn_ends, keeps_place = turn, True
        self.leave()

    def _take_place(self, limiter: Limiter, request: _Request) -> bool:
        job = self._job
        limiter.join(job.waiter)
        try:
            while not request.is_cancelled():
                check_at = NEVER
                if limiter.is_turn_of(job.waiter, self._size):
                    if limiter.take(place := Place(job.wake_all), self._size):
                        self.place = place
                        return True
                    assert limiter.shared
                    check_at = limiter.shared.next_check()
                if not self._wait(request, check_at):
                    break
        finally:
            limiter.leave(job.waiter)
        return False

    def _take_turn(self, pacer: Pacer, request: _Request, keeps_place: bool) -> Micros | None:
        """Wait for a turn, and return until when it holds."""
        job, now = self._job, self._job.clock.monotonic_us
        checked_at, was_wanted = now(), True

        def is_wanted() -> bool:
            nonlocal checked_at, was_wanted
            if now() - checked_at > SECOND:
                was_wanted, checked_at = request.is_wanted(), now()
            return was_wanted

        pacer.join(job)
        try:
            while was_wanted and not request.is_cancelled():
                has_turn, time = pacer.take(job, is_wanted)
                if has_turn:
                    return time
                if time > now():
                    if self.place and not keeps_place and pacer.has_long_wait:
                        self.leave()
                    if not self._wait(request, time):
                        break
        finally:
            pacer.leave(job)
        return None

    def _wait(self, request: _Request, check_at: Micros) -> bool:
        if (end := request.before_wait()) is not None:
            self._job.note_idle()
            self._job.waiter.wait(min(check_at, end))
        return end is not None


def _later_attempt(run: RunState) -> int:
    """`RetryLater` uses no attempt, but to a ledger, a wait for attempt 1 means no run began."""
    return max(run.attempt, 2)
