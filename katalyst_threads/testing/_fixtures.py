"""The clock behind the pytest fixtures."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from .._base.clock import REAL_CLOCK
from .._base.errors import SchedulerConfigurationError, missing_extra, traceback_of
from .._base.time import SECOND, as_timedelta
from ._virtual_clock import VirtualClock


class TravellingClock(VirtualClock):
    """Takes the process's wall clock along, and keeps the failures that no `on_error` heard."""

    def __init__(self, shift: Callable[[timedelta], object]) -> None:
        super().__init__()
        self.unheard: list[str] = []
        self._shift = shift
        self._shifted_to = self.wall_us()

    def note_failure(self, job: str, error: BaseException) -> None:
        self.unheard.append(f'Job "{job}" failed, and has no on_error:\n{traceback_of(error)}')

    def _moved(self) -> None:
        # A shift is exact, where a move to a float timestamp is not.
        self._shift(as_timedelta(self.wall_us() - self._shifted_to))
        self._shifted_to = self.wall_us()


@contextmanager
def travelling_clock() -> Iterator[TravellingClock]:
    """Make the clock, and hold `datetime.now()` and `time.time()` to it."""
    try:
        import time_machine
    except ImportError:
        raise SchedulerConfigurationError(missing_extra("virtual_clock", "testing")) from None
    with time_machine.travel(REAL_CLOCK.wall_us() // SECOND, tick=False) as traveller:
        yield TravellingClock(traveller.shift)
