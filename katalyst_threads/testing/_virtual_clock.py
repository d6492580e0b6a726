"""A clock that moves only when told to, and knows when its threads have settled."""

import itertools
import threading
from bisect import bisect_left, insort
from collections.abc import Callable
from datetime import datetime, timedelta

from .._base.clock import REAL_CLOCK, Bell, Clock
from .._base.errors import SchedulerConfigurationError, SchedulerStateError, show
from .._base.log import stacks_of
from .._base.time import NEVER, SECOND, Duration, Micros, as_datetime, micros
from .._base.time import duration as checked_duration

_Alarm = tuple[Micros, bool, int, "_VirtualBell"]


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
        self._offset = micros(start.astimezone()) if start else REAL_CLOCK.wall() // SECOND * SECOND
        self._steady = 0
        self._driver = threading.Lock()
        self._lock = threading.Condition()
        self._busy: dict[_VirtualBell, None] = {}
        self._alarms: list[_Alarm] = []
        self._order = itertools.count()
        self._target: Micros | None = None
        self._progress = 0

    def now(self) -> datetime:
        """Read the wall clock, in UTC."""
        return as_datetime(self.wall())

    def monotonic(self) -> float:
        """Read the monotonic clock, in seconds from 0."""
        return self._steady / SECOND

    def advance(self, duration: Duration) -> None:
        """Let time pass, from one due time to the next, and return when every job is waiting."""
        span = micros(checked_duration(duration, "advance: the duration"))
        self._refuse_own_threads()
        with self._driver, self._lock:
            self._run_until(self._steady + span)

    def jump(self, duration: Duration) -> None:
        """Step only the wall clock, forward or back, and let the jobs react."""
        zero = timedelta() if isinstance(duration, timedelta) else 0
        back = isinstance(duration, timedelta | int | float) and duration < zero  # type: ignore[operator]
        span = micros(checked_duration(-duration if back else duration, "jump: the duration"))
        self._refuse_own_threads()
        with self._driver, self._lock:
            self._run_until(self._steady)
            self._offset += -span if back else span
            self._moved()
            for *_, bell in self._alarms.copy():
                self._unset(bell)
                self._set(bell, self._steady, urgent=False)
            self._run_until(self._steady)

    def wall(self) -> Micros:
        """Read the wall clock in microseconds, for the scheduler."""
        return self._offset + self._steady

    def steady(self) -> Micros:
        """Read the monotonic clock in microseconds, for the scheduler."""
        return self._steady

    def bell(self, name: str) -> Bell:
        """Make a place to wait, for the scheduler."""
        with self._lock:
            return _VirtualBell(name, self, next(self._order))

    def _moved(self) -> None:
        """Hear that the wall clock has moved, before any job wakes."""

    def _refuse_own_threads(self) -> None:
        with self._lock:
            if any(bell.thread_id == threading.get_ident() for bell in self._busy):
                raise SchedulerStateError(
                    "A job cannot move the clock, which would wait for that job. To let time "
                    "pass in a body, call katalyst_threads.sleep()."
                )

    def _run_until(self, target: Micros) -> None:
        self._target, self._progress = target, REAL_CLOCK.steady()
        try:
            self._step()
            while self._target is not None:
                left = self._progress + micros(self._patience) - REAL_CLOCK.steady()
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
        if (instant := due[0] if due else self._target) > self._steady:
            self._steady = instant
            self._moved()
        self._progress = REAL_CLOCK.steady()
        if due:
            self._wake(due[-1])
        else:
            self._target = None
            self._lock.notify()

    def _set(self, bell: "_VirtualBell", until: Micros, urgent: bool) -> None:
        bell.alarm = (until, not urgent, bell.order, bell)
        insort(self._alarms, bell.alarm)

    def _unset(self, bell: "_VirtualBell") -> None:
        if bell.alarm:
            del self._alarms[bisect_left(self._alarms, bell.alarm[:3])]
            bell.alarm = None

    def _wake(self, bell: "_VirtualBell") -> None:
        # Marked busy by whoever wakes it, or advance() could return before it has run.
        self._unset(bell)
        self._busy[bell] = None
        Bell.ring(bell)

    def _describe_blocked(self) -> str:
        stacks = stacks_of(bell.thread_id for bell in self._busy)
        places = [
            f'"{bell.name}" is at:\n{stack}' for bell, stack in zip(self._busy, stacks, strict=True)
        ]
        return (
            f"The virtual clock waited {self._patience.total_seconds():g} real seconds for a job "
            "to finish or sleep. In a body use katalyst_threads.sleep(), not time.sleep(), or "
            "raise patience=. " + "\n".join(places)
        )


class _VirtualBell(Bell):
    """Tells its clock when its thread waits, and for what."""

    __slots__ = ("_clock", "_rung", "alarm", "order", "thread_id")

    def __init__(self, name: str, clock: VirtualClock, order: int) -> None:
        super().__init__(name)
        self.order = order
        self.alarm: _Alarm | None = None
        self.thread_id: int | None = None
        self._clock = clock
        self._rung = False

    def ring(self) -> None:
        with self._clock._lock:
            if self.alarm:
                self._clock._wake(self)
            else:
                self._rung = True

    def wait(self, until: Micros = NEVER, urgent: bool = False) -> None:
        clock = self._clock
        with clock._lock:
            if self._rung or until <= clock._steady:
                self._rung = False
                return
            self.thread_id = threading.get_ident()
            clock._set(self, until, urgent)
            self.leave()
        self._silent.acquire()

    def start(self, waiter: Callable[[], None]) -> threading.Thread:
        def serve() -> None:
            self.thread_id = threading.get_ident()
            try:
                waiter()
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
