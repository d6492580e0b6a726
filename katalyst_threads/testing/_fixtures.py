"""What the pytest fixtures are made of."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from .._base.clock import REAL_CLOCK, Clock
from .._base.errors import SchedulerConfigurationError, missing_extra
from .._base.time import SECOND, as_timedelta
from .._base.tracebacks import traceback_of
from .._engine.events import RunEnded, on_new_scheduler
from .._engine.job_context import JobContext
from ._virtual_clock import VirtualClock


class _TimeMachineClock(VirtualClock):
    """A virtual clock that moves the process's wall clock with it."""

    def __init__(self, shift: Callable[[timedelta], object]) -> None:
        super().__init__()
        self._shift = shift
        self._shifted_to = self.wall_us()

    def _after_move(self) -> None:
        # A shift by a timedelta is exact. A move to a float timestamp would not be.
        self._shift(as_timedelta(self.wall_us() - self._shifted_to))
        self._shifted_to = self.wall_us()


@contextmanager
def time_machine_clock() -> Iterator[VirtualClock]:
    """Make a virtual clock that `datetime.now()` and `time.time()` follow."""
    try:
        import time_machine
    except ImportError:
        raise SchedulerConfigurationError(missing_extra("virtual_clock", "testing")) from None
    with time_machine.travel(REAL_CLOCK.wall_us() // SECOND, tick=False) as traveller:
        yield _TimeMachineClock(traveller.shift)


@contextmanager
def unhandled_failures(clock: Clock) -> Iterator[list[str]]:
    """Collect the failures of the jobs on this clock that have no `on_error`."""
    failures: list[str] = []

    def collect(job: JobContext, event: RunEnded) -> None:
        if job.clock is clock and event.failure is not None and not job.config.on_error:
            text = traceback_of(event.failure)
            failures.append(f'Job "{job.name}" failed, and has no on_error:\n{text}')

    on_new_scheduler.append(subscribe := lambda events: events.subscribe(RunEnded, collect))
    try:
        yield failures
    finally:
        on_new_scheduler.remove(subscribe)
