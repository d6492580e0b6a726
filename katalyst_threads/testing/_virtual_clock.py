"""A clock that moves only when it is told to.

Jobs run on real threads, so time may move on only when every one of them is waiting. The clock
knows that because they all wait on its waiters. A thread counts as busy from the moment another
thread wakes it, not from when it gets to run; otherwise `advance` could return too early.
"""

import itertools
import threading
import weakref
from bisect import bisect_left, insort
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import TypeAlias

from .._base.clock import REAL_CLOCK, Clock, Waiter
from .._base.errors import SchedulerConfigurationError, SchedulerStateError, show
from .._base.stacks import stacks_of
from .._base.time import NEVER, SECOND, Duration, Micros, as_datetime, as_timedelta, micros
from .._base.time import duration as checked_duration

_Timer: TypeAlias = tuple[Micros, bool, int, "_VirtualWaiter"]
"""Sorts by when it is due, then urgent first, then by when its waiter was made."""


class VirtualClock(Clock):
    """A clock for virtual time, in which a year of a schedule is an exact test of a moment.

    Args:
        start: What the wall clock shows at first; by default the present second. A naive
            datetime is in the system's zone.
        patience: How long a job may block in real time, in seconds or as a `timedelta`,
            before `advance` raises.

    Raises:
        SchedulerConfigurationError: If an argument is wrong, here or in a method.

    Example:
        >>> clock = VirtualClock()
        >>> with Scheduler([fixed_rate("hourly", 3600, work)], clock=clock) as scheduler:
        ...     clock.advance(timedelta(days=1))
        ...     scheduler.status()[0].runs
        25
    """

    step_check_interval = NEVER  # The only steps are those of jump(), which wakes every thread.

    def __init__(self, start: datetime | None = None, *, patience: Duration = 10) -> None:
        if not isinstance(start, datetime | None):
            raise SchedulerConfigurationError(f"start must be a datetime; got {show(start)}.")
        patience = checked_duration(patience, "patience", positive=True)
        self._timeline = _Timeline(patience, self._after_move)
        self._moving = threading.Lock()
        self._wall_offset = (
            micros(start.astimezone()) if start else REAL_CLOCK.wall_us() // SECOND * SECOND
        )

    def now(self) -> datetime:
        """Read the wall clock, in UTC."""
        return as_datetime(self.wall_us())

    def monotonic(self) -> float:
        """Read the monotonic clock, in seconds from 0."""
        return self._timeline.now / SECOND

    def advance(self, duration: Duration) -> None:
        """Let time pass, from one due time to the next, and return when every job is waiting.

        Args:
            duration: Seconds, or a `timedelta`. What is due at its very end runs too, so 0 waits
                for what is due now.

        Raises:
            SchedulerStateError: If a job blocks for longer than `patience` (the message has its
                name and stack), or if a job calls this.
        """
        span = micros(checked_duration(duration, "advance: the duration"))
        self._timeline.refuse_own_threads()
        with self._moving, self._timeline.lock:
            self.wake_pollers()  # Another process, or the test itself, may have written.
            self._timeline.run_for(span)

    def advance_to(self, when: datetime) -> None:
        """Let time pass, as `advance` does, until the wall clock shows `when`.

        Args:
            when: Now or later. A naive datetime is in the system's zone.

        Raises:
            SchedulerConfigurationError: If it is in the past. To step back, use `jump`.
            SchedulerStateError: As for `advance`.
        """
        if not isinstance(when, datetime):
            raise SchedulerConfigurationError(f"advance_to() takes a datetime; got {show(when)}.")
        if (span := micros(when.astimezone(UTC)) - self.wall_us()) < 0:
            raise SchedulerConfigurationError(
                f"advance_to() cannot go back from {self.now()} to {when}. To step back use jump()."
            )
        self.advance(as_timedelta(span))

    def jump(self, duration: Duration) -> None:
        """Step only the wall clock, as a suspend or a correction would, and let the jobs react.

        Args:
            duration: Seconds, or a `timedelta`. A negative one steps back.

        Raises:
            SchedulerStateError: As for `advance`.
        """
        zero = timedelta() if isinstance(duration, timedelta) else 0
        back = isinstance(duration, timedelta | int | float) and duration < zero  # type: ignore[operator]
        span = micros(checked_duration(-duration if back else duration, "jump: the duration"))
        self._timeline.refuse_own_threads()
        with self._moving, self._timeline.lock:
            self._timeline.run_for(0)
            self._wall_offset += -span if back else span
            self._after_move()
            self._timeline.make_all_due()
            self._timeline.run_for(0)

    def wall_us(self) -> Micros:
        """Read the wall clock in microseconds, for the scheduler."""
        return self._wall_offset + self._timeline.now

    def monotonic_us(self) -> Micros:
        """Read the monotonic clock in microseconds, for the scheduler."""
        return self._timeline.now

    def waiter_for_test(self, name: str) -> Waiter:
        """Make a waiter for the thread that moves this clock."""
        return _AdvancingWaiter(self)

    def waiter(self, name: str) -> Waiter:
        """Make a waiter that follows this clock, for the scheduler."""
        return _VirtualWaiter(name, self._timeline)

    def wait_for_poll(self, waiter: Waiter, poll_at: Micros) -> None:
        """Wait for a change of the store, or a step that passes `poll_at`, for the scheduler."""
        with self._timeline.lock:
            self._timeline.pollers[waiter] = poll_at
        waiter.wait()

    def wake_pollers(self) -> None:
        """Have every scheduler on this clock poll its store, for the scheduler."""
        with self._timeline.lock:
            for waiter in list(self._timeline.pollers):
                waiter.wake()

    def _after_move(self) -> None:
        """Called when the wall clock has moved, before any job wakes."""


class _Timeline:
    """Virtual time, the timers that are set in it, and the threads that are busy."""

    def __init__(self, patience: timedelta, after_move: Callable[[], None]) -> None:
        self.now: Micros = 0
        self.lock = threading.Condition()
        """Guards all of this class, and the state of its waiters."""
        self.busy: dict[_VirtualWaiter, None] = {}
        self.pollers = weakref.WeakKeyDictionary[Waiter, Micros]()
        """The threads that poll a store, and when each would next do so in real time."""
        self.order = itertools.count()
        self._patience = patience
        self._after_move = after_move
        self._timers: list[_Timer] = []
        self._target: Micros | None = None
        self._last_progress: Micros = 0

    def refuse_own_threads(self) -> None:
        with self.lock:
            if any(waiter.thread_id == threading.get_ident() for waiter in self.busy):
                raise SchedulerStateError(
                    "A job cannot move the clock, which would wait for that job. To let time "
                    "pass in a body, call katalyst_threads.sleep()."
                )

    def run_for(self, span: Micros) -> None:
        self._target, self._last_progress = self.now + span, REAL_CLOCK.monotonic_us()
        try:
            self.step()
            while self._target is not None:
                left = self._last_progress + micros(self._patience) - REAL_CLOCK.monotonic_us()
                if left <= 0:
                    raise SchedulerStateError(self._describe_blocked())
                self.lock.wait(min(left / SECOND, 60))
        finally:
            self._target = None

    def step(self) -> None:
        """If no thread is busy, move to the next timer and wake its thread.

        The thread that was busy last calls this, which saves a switch to the test's thread.
        """
        if self.busy or self._target is None:
            return
        due = self._timers[0] if self._timers and self._timers[0][0] <= self._target else None
        if (instant := due[0] if due else self._target) > self.now:
            self.now = instant
            self._after_move()
        self._last_progress = REAL_CLOCK.monotonic_us()
        if poller := self._late_poller() if self.pollers else None:
            poller.wake()
        elif due:
            self.wake(due[-1])
        else:
            self._target = None
            self.lock.notify()

    def _late_poller(self) -> Waiter | None:
        """Return a poller that is late. So heartbeats stay fresh, with no step for each poll."""
        late = (each for each, at in self.pollers.items() if at <= self.now)
        return next(
            (each for each in late if isinstance(each, _VirtualWaiter) and each.timer), None
        )

    def set_timer(self, waiter: "_VirtualWaiter", until: Micros, urgent: bool) -> None:
        waiter.timer = (until, not urgent, waiter.order, waiter)
        insort(self._timers, waiter.timer)

    def make_all_due(self) -> None:
        for *_, waiter in self._timers.copy():
            self._remove_timer(waiter)
            self.set_timer(waiter, self.now, urgent=False)

    def wake(self, waiter: "_VirtualWaiter") -> None:
        self._remove_timer(waiter)
        self.busy[waiter] = None
        Waiter.wake(waiter)

    def _remove_timer(self, waiter: "_VirtualWaiter") -> None:
        if waiter.timer:
            del self._timers[bisect_left(self._timers, waiter.timer[:3])]
            waiter.timer = None

    def _describe_blocked(self) -> str:
        stacks = stacks_of(waiter.thread_id for waiter in self.busy)
        places = [
            f'"{waiter.name}" is at:\n{stack}'
            for waiter, stack in zip(self.busy, stacks, strict=True)
        ]
        return (
            f"The virtual clock waited {self._patience.total_seconds():g} real seconds for a job "
            "to finish or sleep. In a body use katalyst_threads.sleep(), not time.sleep(), or "
            "raise patience=. " + "\n".join(places)
        )


class _VirtualWaiter(Waiter):
    """A waiter that tells the timeline when its thread waits, and until when."""

    __slots__ = ("__weakref__", "_timeline", "_woken", "order", "thread_id", "timer")

    def __init__(self, name: str, timeline: _Timeline) -> None:
        super().__init__(name)
        with timeline.lock:
            self.order = next(timeline.order)
        self.timer: _Timer | None = None
        self.thread_id: int | None = None
        self._timeline = timeline
        self._woken = False

    def wake(self) -> None:
        with self._timeline.lock:
            if self.timer:
                self._timeline.wake(self)
            else:
                self._woken = True

    def wait(self, until: Micros = NEVER, urgent: bool = False) -> None:
        timeline = self._timeline
        with timeline.lock:
            if self._woken or until <= timeline.now:
                self._woken = False
                return
            self.thread_id = threading.get_ident()
            timeline.set_timer(self, until, urgent)
            self.leave()
        self._asleep.acquire()

    def start(self, target: Callable[[], None]) -> threading.Thread:
        def run_and_leave() -> None:
            self.thread_id = threading.get_ident()
            try:
                target()
            finally:
                self.leave()

        with self._timeline.lock:
            self._timeline.busy[self] = None
        try:
            return super().start(run_and_leave)
        except BaseException:
            self.leave()
            raise

    def leave(self) -> None:
        with self._timeline.lock:
            self._timeline.busy.pop(self, None)
            self._timeline.step()


class _AdvancingWaiter(Waiter):
    """The waiter of a test's own thread, for which nobody else would move the clock."""

    def __init__(self, clock: VirtualClock) -> None:
        super().__init__()
        self._clock = clock

    def wait(self, until: Micros = NEVER, urgent: bool = False) -> None:
        self._clock.advance(as_timedelta(until - self._clock.monotonic_us()))
