"""The pytest fixtures. Every test run loads this, so the library is imported only on use."""

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ._scheduler.scheduler import Scheduler
    from .testing import VirtualClock
    from .testing._fixtures import TravellingClock

_CLOCK = pytest.StashKey["TravellingClock"]()


@pytest.fixture
def virtual_clock(request: pytest.FixtureRequest) -> Iterator["VirtualClock"]:
    """A `VirtualClock` that also moves `datetime.now()` and `time.time()`.

    The test fails if a job on this clock fails and has no `on_error`.
    """
    from .testing._fixtures import travelling_clock

    with travelling_clock() as clock:
        request.node.stash[_CLOCK] = clock
        yield clock
    _fail_for_jobs(clock)


@pytest.fixture
def virtual_scheduler(virtual_clock: "VirtualClock") -> Iterator["Scheduler"]:
    """A scheduler that is started on `virtual_clock`, and closed after the test."""
    from ._scheduler.scheduler import Scheduler

    with Scheduler(clock=virtual_clock) as scheduler:
        yield scheduler


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Report a job's failure as the test's own, not as an error in its teardown."""
    clock = item.stash.get(_CLOCK, None)
    try:
        yield
    except BaseException:
        if clock:
            clock.unheard.clear()  # The test has failed already, and the log holds these.
        raise
    if clock:
        clock.advance(0)
        _fail_for_jobs(clock)


def _fail_for_jobs(clock: "TravellingClock") -> None:
    failures, clock.unheard = clock.unheard, []
    if failures:
        more = f"\n\n... and {len(failures) - 1} more failed run(s)." if failures[1:] else ""
        pytest.fail(failures[0] + more, pytrace=False)
