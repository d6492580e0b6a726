"""The threads that serve all of a scheduler's jobs, such as the one that renews leases."""

from collections.abc import Callable

from .clock import Clock
from .errors import summarize
from .log import Log
from .time import HOUR, SECOND, Micros


class HelperThread:
    """A loop that works and then waits, and that no error ends. A subclass does the work."""

    pause_after_fault: Micros = SECOND // 2

    def __init__(self, name: str, duty: str, clock: Clock, log: Log) -> None:
        self.waiter = clock.waiter(name)
        self.fault: str | None = None
        """The last unexpected error, as a sentence for `health()`. Cleared by a success."""
        self._clock = clock
        self._duty = duty
        self._log = log
        self._logged: tuple[str | None, Micros] = (None, 0)
        """The fault that was logged last, and when."""

    def serve(self, needed: Callable[[], bool]) -> None:
        """Work and wait in a loop, for as long as `needed()` returns true."""
        while needed():
            try:
                until = self._work()
                self.fault = None
                self._wait(until)
            except BaseException as error:
                self._note_fault(error)
                until = self._clock.monotonic_us() + self.pause_after_fault
                while needed() and self._clock.monotonic_us() < until:
                    self.waiter.wait(until, urgent=True)

    def _work(self) -> Micros:
        """Do the work that is due, and return when more will be due.

        Work that raises must stay due, so that it is tried again.
        """
        raise NotImplementedError

    def _wait(self, until: Micros) -> None:
        # On a virtual clock, a helper goes before the jobs that are due at the same instant.
        self.waiter.wait(until, urgent=True)

    def _note_fault(self, error: BaseException) -> None:
        what = f"The thread that {self._duty} failed, and is trying again"
        now = self._clock.monotonic_us()
        self.fault = f"{what}: {summarize(error).rstrip('.')}."
        logged, logged_at = self._logged
        if self.fault != logged or now - logged_at >= HOUR:
            self._logged = (self.fault, now)
            self._log.failure(what, error)
