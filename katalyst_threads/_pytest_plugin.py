"""The pytest fixtures.

Every test run in a project that installs us loads this. So the library is imported only on use,
and nothing here needs a recent pytest or pluggy.
"""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ._scheduler.scheduler import Scheduler
    from .testing import VirtualClock

_SHUTDOWN = "katalyst_threads._scheduler.shutdown"

_in_use: "dict[object, tuple[VirtualClock, list[str]]]" = {}
"""The clock of each running test that has one, and the failures of its jobs."""


@pytest.fixture
def virtual_clock(request: "pytest.FixtureRequest") -> Iterator["VirtualClock"]:
    """A `VirtualClock` that also moves `datetime.now()` and `time.time()`.

    The test fails if a job on this clock fails and has no `on_error`.
    """
    from .testing._fixtures import time_machine_clock, unhandled_failures

    with time_machine_clock() as clock, unhandled_failures(clock) as failures:
        _in_use[request.node] = (clock, failures)
        yield clock
        del _in_use[request.node]
    _fail_if_any(failures)


@pytest.fixture
def virtual_scheduler(virtual_clock: "VirtualClock") -> Iterator["Scheduler"]:
    """A scheduler that is started on `virtual_clock`, and closed after the test."""
    from ._scheduler.scheduler import Scheduler

    with Scheduler(clock=virtual_clock) as scheduler:
        yield scheduler


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item: "pytest.Item") -> None:
    """After a test has passed, report a job's failure as its own and not as its teardown's."""
    if item in _in_use:
        clock, failures = _in_use[item]
        clock.advance(0)
        _fail_if_any(failures)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_makereport(item: "pytest.Item", call: "pytest.CallInfo[None]") -> None:
    """Forget the jobs' failures if the test has failed already. The log holds them."""
    if call.when == "call" and call.excinfo and item in _in_use:
        _in_use[item][1].clear()


def pytest_load_initial_conftests(early_config: "pytest.Config") -> None:
    """Close the schedulers that tests leave running, while they can still write their log."""
    earlier = sys.modules.get(_SHUTDOWN)
    spared = [*earlier.open_schedulers(), *earlier.unstarted_with_calls()] if earlier else []

    def close_the_rest() -> None:
        if shutdown := sys.modules.get(_SHUTDOWN):
            left = [each for each in shutdown.open_schedulers() if each not in spared]
            shutdown.close_together(left, logs_stop=False)
            shutdown.warn_of_unstarted_calls(spared)

    early_config.add_cleanup(close_the_rest)


def _fail_if_any(failures: list[str]) -> None:
    if failures:
        first, *others = failures
        failures.clear()
        more = f"\n\n... and {len(others)} more failed run(s)." if others else ""
        pytest.fail(first + more, pytrace=False)
