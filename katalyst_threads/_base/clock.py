"""Reading the time, and waiting for it.

The scheduler does both only through a `Clock` and the `Waiter`s that it makes. That lets
`VirtualClock` replace them, and know at every moment which threads are waiting and for what.
"""

import contextvars
import sys
import threading
import time
from collections.abc import Callable

from .errors import SchedulerStateError
from .time import HOUR, NEVER, SECOND, Duration, Micros, duration, micros

# Linux may fire a timer 50 microseconds late and mostly does, so ask for that much less.
_TIMER_SLACK = 50 if sys.platform == "linux" else 0
_SMALLEST_STEP = SECOND // 10
_LONGEST_WAIT = 24 * HOUR  # Lock.acquire overflows on very long timeouts.
# Before Python 3.13, Windows' monotonic clock steps by 15.6 ms. Since then it is this counter.
_MONOTONIC = "perf_counter_ns" if sys.platform == "win32" else "monotonic_ns"


class _Real:
    """A holder of the real monotonic clock, safe from freezegun, under which no timeout ends.

    freezegun may be active already at import. It replaces `time.monotonic_ns` wherever that is a
    module's global, but not where it is a class attribute.
    """

    monotonic_ns: Callable[[], int] = getattr(
        sys.modules.get("freezegun.api"), f"real_{_MONOTONIC}", getattr(time, _MONOTONIC)
    )


class Waiter:
    """The object on which one thread waits until a time, or until another thread wakes it.

    If nobody is waiting, a wake-up ends the next wait. A wait may also end early, so check its
    condition in a loop. `wake` only releases a lock. Unlike `Event.set` it cannot block, which
    makes it safe in a signal handler.
    """

    __slots__ = ("_asleep", "name")

    def __init__(self, name: str = "") -> None:
        self.name = name
        self._asleep = threading.Lock()
        self._asleep.acquire()

    def wake(self) -> None:
        """End the present wait, or the next."""
        try:  # noqa: SIM105
            self._asleep.release()
        except RuntimeError:
            pass  # A wake-up is already pending.

    def wait(self, until: Micros = NEVER, urgent: bool = False) -> None:
        """Block until `wake` is called, or the monotonic clock reads `until`.

        When waits end at the same time on a virtual clock, the `urgent` ones end first.
        """
        span = until - _Real.monotonic_ns() // 1000
        if span > _TIMER_SLACK:
            span = span - _TIMER_SLACK if span < _LONGEST_WAIT else _LONGEST_WAIT
        if span > 0:
            self._asleep.acquire(True, span / SECOND)

    def start(self, target: Callable[[], None]) -> threading.Thread:
        """Start the daemon thread that will wait here, with empty context variables."""
        thread = threading.Thread(
            target=contextvars.Context().run, args=(target,), name=self.name, daemon=True
        )
        try:
            thread.start()
        except RuntimeError as error:
            raise SchedulerStateError(
                f'No thread could be started for "{self.name}" ({error}). Each job needs one: '
                "use fewer jobs, or raise the process's limit on threads or memory."
            ) from error
        return thread

    def leave(self) -> None:
        """Tell a virtual clock to stop waiting for this thread to become idle.

        A thread that `start` created does this by itself when it ends.
        """


class Clock:
    """The real clock, and the interface of `VirtualClock`."""

    step_check_interval: Micros = SECOND // 2
    """How often to check whether the wall clock was stepped, by NTP or a suspend for instance."""

    def wall_us(self) -> Micros:
        """Read the wall clock, in microseconds since 1970."""
        return time.time_ns() // 1000

    def monotonic_us(self) -> Micros:
        """Read the monotonic clock, in microseconds."""
        return _Real.monotonic_ns() // 1000

    def wall_offset(self) -> Micros:
        """Return how far the wall clock is ahead of the monotonic. Only a step changes that."""
        return self.wall_us() - self.monotonic_us()

    def was_stepped(self, earlier_offset: Micros) -> bool:
        """Tell whether the wall clock was stepped, or the host suspended, since a `wall_offset`."""
        return abs(self.wall_offset() - earlier_offset) > _SMALLEST_STEP

    def waiter(self, name: str) -> Waiter:
        """Make a waiter that follows this clock."""
        return Waiter(name)

    def waiter_for_test(self, name: str) -> Waiter:
        """Make a waiter for a test's own thread. On a virtual clock, its waits advance the time."""
        return Waiter(name)

    def wait_for_poll(self, waiter: Waiter, poll_at: Micros) -> None:
        """Wait until it is time to poll a store. A virtual clock does not stop for each poll."""
        waiter.wait(poll_at)

    def wake_pollers(self) -> None:
        """Tell a virtual clock that this process has changed a store."""


REAL_CLOCK = Clock()


class Deadline:
    """A timeout in real time that is shared by several waits."""

    def __init__(self, timeout: Duration | None, what: str = "timeout") -> None:
        self.at = NEVER
        if type(timeout) is int and 0 <= timeout < 3600:  # Our own limits need no further checks.
            self.at = REAL_CLOCK.monotonic_us() + timeout * SECOND
        elif timeout is not None:
            self.at = REAL_CLOCK.monotonic_us() + micros(duration(timeout, what))

    def left(self) -> float | None:
        """Return the seconds that remain, or `None` for no limit."""
        return None if self.at == NEVER else max(0, self.at - REAL_CLOCK.monotonic_us()) / SECOND

    def limited_to(self, least: float, most: float) -> "Deadline":
        """Return this deadline, clamped to between `least` and `most` seconds from now."""
        left = self.left()
        return Deadline(most if left is None else min(max(left, least), most))

    def join(self, thread: threading.Thread) -> bool:
        """Wait for a thread to end, and tell whether it did."""
        left = self.left()
        thread.join(left and min(left, threading.TIMEOUT_MAX))
        return not thread.is_alive()
