"""Running an app's own scheduler object on a virtual clock."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

import attrs

from .._base.errors import SchedulerConfigurationError, SchedulerStateError, show
from .._engine.monitors import Monitor
from .._scheduler.placement import Host
from .._scheduler.scheduler import (
    Scheduler,
    as_monitors,
    jobs_to_copy,
    set_supervisor,
    supervisor_of,
)
from .._scheduler.supervisor import Supervisor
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
    if not isinstance(scheduler, Scheduler):
        raise SchedulerConfigurationError(
            f"simulate() takes a Scheduler; got {show(scheduler)}. In Flask pass "
            "jobs.scheduler_for(app)."
        )
    if not isinstance(clock, VirtualClock):
        raise SchedulerConfigurationError(f"simulate() takes a VirtualClock; got {show(clock)}.")
    if scheduler.is_running:
        raise SchedulerStateError(
            "simulate() cannot take over a scheduler that is running. Do not start it in tests; "
            "in Flask, set app.testing before the first request."
        )
    own = supervisor_of(scheduler)
    jobs, chosen = jobs_to_copy(own), jobs_to_copy(own, only)
    settings = attrs.evolve(own.settings, clock=clock, store=None, monitors=as_monitors(monitors))
    simulated = Supervisor(settings)
    simulated.host = Host(is_under_test=lambda: True)
    simulated.add(jobs, replace=False)
    set_supervisor(scheduler, simulated)
    try:
        with closing(scheduler):
            simulated.start(skip={job.name for job in jobs} - {job.name for job in chosen})
            yield scheduler
    finally:
        set_supervisor(scheduler, own)
