"""Running an app's own scheduler object on a virtual clock."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import attrs

from .._base.errors import SchedulerConfigurationError, show
from .._base.log import Log
from .._engine.monitors import Monitor
from .._scheduler.scheduler import Scheduler, as_monitors, jobs_to_copy
from ._under_test import afresh, idle_supervisor
from ._virtual_clock import VirtualClock


@contextmanager
def simulate(
    scheduler: Scheduler,
    clock: VirtualClock,
    *,
    only: str | Iterable[str] | None = None,
    monitors: Iterable[Monitor] = (),
) -> Iterator[Scheduler]:
    """Run a scheduler on a virtual clock, from a fresh state in memory, while the block lasts.

    Views, callbacks and tasks that name the scheduler reach the one under test, and its store is
    not touched. Afterwards it is as it was.

    Args:
        scheduler: The app's own scheduler. In Flask, that is `jobs.scheduler_for(app)`.
        clock: The clock to run it on.
        only: The name of the job to run, or several. Calls of other tasks are kept, and not run.
        monitors: The monitors to run, in place of the scheduler's own.

    Raises:
        JobNotFoundError: If a name in `only` is unknown.
        SchedulerConfigurationError: If an argument is of the wrong type.
        SchedulerStateError: If the scheduler is running.

    Example:
        >>> with simulate(scheduler, clock):
        ...     client.post("/signup")
        ...     clock.advance(timedelta(minutes=30))
    """
    own = idle_supervisor(scheduler, "simulate")
    if not isinstance(clock, VirtualClock):
        raise SchedulerConfigurationError(f"simulate() takes a VirtualClock; got {show(clock)}.")
    others = {job.name for job in jobs_to_copy(own)} - {e.name for e in jobs_to_copy(own, only)}
    _warn_in_test_case(own.log)
    settings = attrs.evolve(own.settings, clock=clock, monitors=as_monitors(monitors))
    with afresh(scheduler, settings) as simulated:
        simulated.start(skip=others)
        yield scheduler


def _warn_in_test_case(log: Log) -> None:
    from .._shared.transactions.django import is_in_test_case

    if is_in_test_case():
        log.emit(
            "WARNING",
            "simulate() runs jobs on their own threads, which cannot see into this TestCase's "
            "transaction. Run calls on the test's thread with eager() or run_calls() from "
            "katalyst_threads.testing, or use a TransactionTestCase.",
        )
