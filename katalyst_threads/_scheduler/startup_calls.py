"""Repeating calls that an app schedules as it loads, while its store cannot be reached.

Every command loads the app, also `collectstatic` in an image build that has no database. Such a
call is scheduled again at every load, so it is safe to go on without it, and write it later.
"""

import os
from collections.abc import Callable

from .._base.clock import REAL_CLOCK, Waiter
from .._base.errors import SchedulerStateError, show
from .._base.log import Log
from .._base.time import SECOND

_RETRY_INTERVAL = SECOND


class StartupCalls:
    """The changes to calls that wait for the store. A forked child inherits them."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._waiting: dict[tuple[str, str], Callable[[], object]] = {}
        self._writing_in: dict[int, Waiter] = {}
        """The waiter of the thread that writes them, by the pid of its process."""
        self._is_stopped = False

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, task: str, key: str, write: Callable[[], object], why: str) -> None:
        """Keep the change to a call. `write` raises until the store is back."""
        if not self._waiting:
            template = (
                "{error} The app goes on loading. Its repeating calls are written once the store "
                "is back, if this process is still running."
            )
            self._log.emit("WARNING", template, error=why)
        self._waiting[task, key] = write

    def forget(self, task: str, key: str) -> None:
        """Drop the change to a call, which a later change replaces."""
        self._waiting.pop((task, key), None)

    def write_in_background(self) -> None:
        """Start the thread that keeps trying to write them, unless this process has it."""
        waiter = Waiter("katalyst-startup-calls")
        if self._waiting and self._writing_in.setdefault(os.getpid(), waiter) is waiter:
            waiter.start(lambda: self._write_all(waiter))

    def stop(self) -> None:
        """End that thread. It takes no lock."""
        self._is_stopped = True
        if waiter := self._writing_in.get(os.getpid()):
            waiter.wake()

    def _write_all(self, waiter: Waiter) -> None:
        while self._waiting and not self._is_stopped:
            waiter.wait(REAL_CLOCK.monotonic_us() + _RETRY_INTERVAL)
            for call, write in self._waiting.copy().items():
                if (
                    self._waiting.get(call) is write
                    and not self._is_stopped
                    and not self._try(call, write)
                ):
                    break
        del self._writing_in[os.getpid()]
        if not self._is_stopped:
            self.write_in_background()  # One may have been added just now.

    def _try(self, call: tuple[str, str], write: Callable[[], object]) -> bool:
        try:
            write()
        except SchedulerStateError:
            return False
        except Exception as error:
            self._log.failure(
                f'Task "{call[0]}": call {show(call[1])} was not written', error, job=call[0]
            )
        if self._waiting.get(call) is write:
            del self._waiting[call]
        return True
