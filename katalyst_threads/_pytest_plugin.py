"""The pytest fixtures. Every test run loads this, so the library is imported only on use."""

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ._scheduler.scheduler import Scheduler
    from .testing import VirtualClock

_CLOCK = pytest.StashKey["VirtualClock"]()
_FAILURES = pytest.StashKey[list[str]]()


@pytest.fixture
def virtual_clock(request: pytest.FixtureRequest) -> Iterator["VirtualClock"]:
    """A `VirtualClock` that also moves `datetime.now()` and `time.time()`.

    The test fails if a job on this clock fails and has no `on_error`.
    """
    from .testing._fixtures import time_machine_clock, unhandled_failures

    with time_machine_clock() as clock, unhandled_failures(clock) as failures:
        request.node.stash[_CLOCK], request.node.stash[_FAILURES] = clock, failures
        yield clock
    _fail_if_any(failures)


@pytest.fixture
def virtual_scheduler(virtual_clock: "VirtualClock") -> Iterator["Scheduler"]:
    """A scheduler that is started on `virtual_clock`, and closed after the test."""
    from ._scheduler.scheduler import Scheduler

    with Scheduler(clock=virtual_clock) as scheduler:
        yield scheduler


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Report a job's failure as the test's own, not as an error in its teardown."""
    clock, failures = item.stash.get(_CLOCK, None), item.stash.get(_FAILURES, list[str]())
    try:
        yield
    except BaseException:
        failures.clear()  # The test has failed already, and the log holds these.
        raise
    if clock:
        clock.advance(0)
        _fail_if_any(failures)


def _fail_if_any(failures: list[str]) -> None:
    if failures:
        first, *others = failures
        failures.clear()
        more = f"\n\n... and {len(others)} more failed run(s)." if others else ""
        pytest.fail(first + more, pytrace=False)
