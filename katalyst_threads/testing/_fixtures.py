"""The clock behind the pytest fixtures."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .._errors import SchedulerConfigurationError, missing_extra, traceback_of
from .._time import SECOND
from ._virtual_clock import VirtualClock


class TravellingClock(VirtualClock):
    """Takes the process's wall clock along, and keeps the failures that no `on_error` heard."""

    def __init__(self) -> None:
        super().__init__()
        self.unheard: list[str] = []
        self.move_to: Callable[[float], object] = bool

    def note_failure(self, job: str, error: BaseException) -> None:
        self.unheard.append(f'Job "{job}" failed, and has no on_error:\n{traceback_of(error)}')

    def _moved(self) -> None:
        self.move_to(self.wall() / SECOND)


@contextmanager
def travelling_clock() -> Iterator[TravellingClock]:
    """Make the clock, and hold `datetime.now()` and `time.time()` to it."""
    try:
        import time_machine
    except ImportError:
        raise SchedulerConfigurationError(missing_extra("virtual_clock", "testing")) from None
    clock = TravellingClock()
    with time_machine.travel(clock.wall() / SECOND, tick=False) as traveller:
        clock.move_to = traveller.move_to
        yield clock
