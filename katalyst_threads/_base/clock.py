"""All reading of time and all waiting, so that a virtual clock can stand in for both."""

import contextvars
import sys
import threading
import time
from collections.abc import Callable

from .errors import SchedulerStateError
from .time import HOUR, NEVER, SECOND, Duration, Micros, duration, micros

# Linux lets a timer fire 50 microseconds late and mostly does, so ask for that much less.
_SLACK = 50 if sys.platform == "linux" else 0
_LONGEST = 24 * HOUR  # Far longer waits overflow.


class Waiter:
    """Where one thread waits, for a time or until anyone rings.

    A ring is kept for the next wait, and a wait may end early, so a waiter checks its condition
    in a loop. Ringing never blocks, which makes it safe in a signal handler, unlike `Event.set`.
    """

    __slots__ = ("_silent", "name")

    def __init__(self, name: str = "") -> None:
        self.name = name
        self._silent = threading.Lock()
        self._silent.acquire()

    def wake(self) -> None:
        """Wake the waiter."""
        try:  # noqa: SIM105
            self._silent.release()
        except RuntimeError:
            pass  # It has rung already.

    def wait(self, until: Micros = NEVER, urgent: bool = False) -> None:
        """Block until a ring, or until the monotonic clock reads `until`.

        Of waits that end together on a virtual clock, an urgent one ends first.
        """
        span = until - time.monotonic_ns() // 1000
        if span > _SLACK:
            self._silent.acquire(True, (span - _SLACK if span < _LONGEST else _LONGEST) / SECOND)
        elif span > 0:
            self._silent.acquire(True, span / SECOND)

    def start(self, target: Callable[[], None]) -> threading.Thread:
        """Start the daemon thread that waits here, with empty context variables."""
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
        """Say that the waiter will not come back. A thread from `start` need not call it."""


class Clock:
    """The real clock, and the interface of `VirtualClock`."""

    step_poll: Micros = SECOND // 2
    """How often to look for a step of the wall clock."""

    def wall_us(self) -> Micros:
        """Read the wall clock."""
        return time.time_ns() // 1000

    def monotonic_us(self) -> Micros:
        """Read the monotonic clock."""
        return time.monotonic_ns() // 1000

    def waiter(self, name: str) -> Waiter:
        """Make a waiter on this clock."""
        return Waiter(name)

    def note_failure(self, job: str, error: BaseException) -> None:
        """Hear of a failure that no `on_error` hears of. The pytest fixture's clock listens."""


REAL_CLOCK = Clock()


class Deadline:
    """A timeout in real time, to be spent over several waits."""

    def __init__(self, timeout: Duration | None, what: str = "timeout") -> None:
        self.at = (
            NEVER
            if timeout is None
            else REAL_CLOCK.monotonic_us() + micros(duration(timeout, what))
        )

    def left(self) -> float | None:
        """Give the seconds that remain, or `None` for no limit."""
        return None if self.at == NEVER else max(0, self.at - REAL_CLOCK.monotonic_us()) / SECOND

    def join(self, thread: threading.Thread) -> bool:
        """Wait for a thread to end, and tell whether it did."""
        left = self.left()
        thread.join(left and min(left, threading.TIMEOUT_MAX))
        return not thread.is_alive()
