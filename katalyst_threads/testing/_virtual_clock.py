"""A clock that moves only when told to, and knows when its threads have settled."""

import itertools
import threading
from bisect import bisect_left, insort
from collections.abc import Callable
from datetime import datetime, timedelta

from .._base.clock import REAL_CLOCK, Clock, Waiter
from .._base.errors import SchedulerConfigurationError, SchedulerStateError, show
from .._base.log import stacks_of
from .._base.time import NEVER, SECOND, Duration, Micros, as_datetime, micros
from .._base.time import duration as checked_duration

_Alarm = tuple[Micros, bool, int, "_VirtualWaiter"]


class VirtualClock(Clock):
    """Pass it as `Scheduler(clock=...)`. Jobs run on their real threads, in virtual time.

    `start` defaults to the present second; a naive one is in the system's zone. If a job blocks
    for `patience` real seconds, `advance` raises with its name and stack.
    """

    step_poll = NEVER  # The only steps are those of jump(), which wakes everyone.

    def __init__(self, start: datetime | None = None, *, patience: Duration = 10) -> None:
        if not isinstance(start, datetime | None):
            raise SchedulerConfigurationError(f"start must be a datetime; got {show(start)}.")
        self._patience = checked_duration(patience, "patience", positive=True)
        self._offset = (
            micros(start.astimezone()) if start else REAL_CLOCK.wall_us() // SECOND * SECOND
        )
        self._monotonic = 0
        self._driver = threading.Lock()
        self._lock = threading.Condition()
        self._busy: dict[_VirtualWaiter, None] = {}
        self._alarms: list[_Alarm] = []
        self._order = itertools.count()
        self._target: Micros | None = None
        self._progress = 0

    def now(self) -> datetime:
        """Read the wall clock, in UTC."""
        return as_datetime(self.wall_us())

    def monotonic(self) -> float:
        """Read the monotonic clock, in seconds from 0."""
        return self._monotonic / SECOND

    def advance(self, duration: Duration) -> None:
        """Let time pass, from one due time to the next, and return when every job is waiting."""
        span = micros(checked_duration(duration, "advance: the duration"))
        self._refuse_own_threads()
        with self._driver, self._lock:
            self._run_until(self._monotonic + span)

    def jump(self, duration: Duration) -> None:
        """Step only the wall clock, forward or back, and let the jobs react."""
        zero = timedelta() if isinstance(duration, timedelta) else 0
        back = isinstance(duration, timedelta | int | float) and duration < zero  # type: ignore[operator]
        span = micros(checked_duration(-duration if back else duration, "jump: the duration"))
        self._refuse_own_threads()
        with self._driver, self._lock:
            self._run_until(self._monotonic)
            self._offset += -span if back else span
            self._moved()
            for *_, waiter in self._alarms.copy():
                self._unset(waiter)
                self._set(waiter, self._monotonic, urgent=False)
            self._run_until(self._monotonic)

    def wall_us(self) -> Micros:
        """Read the wall clock in microseconds, for the scheduler."""
        return self._offset + self._monotonic

    def monotonic_us(self) -> Micros:
        """Read the monotonic clock in microseconds, for the scheduler."""
        return self._monotonic

    def waiter(self, name: str) -> Waiter:
        """Make a place to wait, for the scheduler."""
        with self._lock:
            return _VirtualWaiter(name, self, next(self._order))

    def _moved(self) -> None:
        """Hear that the wall clock has moved, before any job wakes."""

    def _refuse_own_threads(self) -> None:
        with self._lock:
            if any(waiter.thread_id == threading.get_ident() for waiter in self._busy):
                raise SchedulerStateError(
                    "A job cannot move the clock, which would wait for that job. To let time "
                    "pass in a body, call katalyst_threads.sleep()."
                )

    def _run_until(self, target: Micros) -> None:
        self._target, self._progress = target, REAL_CLOCK.monotonic_us()
        try:
            self._step()
            while self._target is not None:
                left = self._progress + micros(self._patience) - REAL_CLOCK.monotonic_us()
                if left <= 0:
                    raise SchedulerStateError(self._describe_blocked())
                self._lock.wait(min(left / SECOND, 60))
        finally:
            self._target = None

    def _step(self) -> None:
        """Once all have settled, wake the next. The last to settle does so, saving a switch."""
        if self._busy or self._target is None:
            return
        due = self._alarms[0] if self._alarms and self._alarms[0][0] <= self._target else None
        if (instant := due[0] if due else self._target) > self._monotonic:
            self._monotonic = instant
            self._moved()
        self._progress = REAL_CLOCK.monotonic_us()
        if due:
            self._wake(due[-1])
        else:
            self._target = None
            self._lock.notify()

    def _set(self, waiter: "_VirtualWaiter", until: Micros, urgent: bool) -> None:
        waiter.alarm = (until, not urgent, waiter.order, waiter)
        insort(self._alarms, waiter.alarm)

    def _unset(self, waiter: "_VirtualWaiter") -> None:
        if waiter.alarm:
            del self._alarms[bisect_left(self._alarms, waiter.alarm[:3])]
            waiter.alarm = None

    def _wake(self, waiter: "_VirtualWaiter") -> None:
        # Marked busy by whoever wakes it, or advance() could return before it has run.
        self._unset(waiter)
        self._busy[waiter] = None
        Waiter.wake(waiter)

    def _describe_blocked(self) -> str:
        stacks = stacks_of(waiter.thread_id for waiter in self._busy)
        places = [
            f'"{waiter.name}" is at:\n{stack}'
            for waiter, stack in zip(self._busy, stacks, strict=True)
        ]
        return (
            f"The virtual clock waited {self._patience.total_seconds():g} real seconds for a job "
            "to finish or sleep. In a body use katalyst_threads.sleep(), not time.sleep(), or "
            "raise patience=. " + "\n".join(places)
        )


class _VirtualWaiter(Waiter):
    """Tells its clock when its thread waits, and for what."""

    __slots__ = ("_clock", "_rung", "alarm", "order", "thread_id")

    def __init__(self, name: str, clock: VirtualClock, order: int) -> None:
        super().__init__(name)
        self.order = order
        self.alarm: _Alarm | None = None
        self.thread_id: int | None = None
        self._clock = clock
        self._rung = False

    def wake(self) -> None:
        with self._clock._lock:
            if self.alarm:
                self._clock._wake(self)
            else:
                self._rung = True

    def wait(self, until: Micros = NEVER, urgent: bool = False) -> None:
        clock = self._clock
        with clock._lock:
            if self._rung or until <= clock._monotonic:
                self._rung = False
                return
            self.thread_id = threading.get_ident()
            clock._set(self, until, urgent)
            self.leave()
        self._silent.acquire()

    def start(self, target: Callable[[], None]) -> threading.Thread:
        def serve() -> None:
            self.thread_id = threading.get_ident()
            try:
                target()
            finally:
                self.leave()

        with self._clock._lock:
            self._clock._busy[self] = None
        try:
            return super().start(serve)
        except BaseException:
            self.leave()
            raise

    def leave(self) -> None:
        with self._clock._lock:
            self._clock._busy.pop(self, None)
            self._clock._step()
