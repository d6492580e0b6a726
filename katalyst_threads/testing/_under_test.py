"""Putting an app's own scheduler object under test."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import attrs

from .._base.errors import SchedulerConfigurationError, SchedulerStateError, show
from .._engine.settings import Settings
from .._scheduler.placement import Host
from .._scheduler.scheduler import Scheduler, jobs_to_copy, set_supervisor, supervisor_of
from .._scheduler.supervisor import Supervisor


def idle_supervisor(scheduler: Scheduler, function: str) -> Supervisor:
    """Check that a user has passed a scheduler that is not running, and return its supervisor."""
    if not isinstance(scheduler, Scheduler):
        raise SchedulerConfigurationError(
            f"{function}() takes a Scheduler; got {show(scheduler)}. In Flask pass "
            "jobs.scheduler_for(app)."
        )
    if scheduler.is_running:
        raise SchedulerStateError(
            f"{function}() cannot take over a scheduler that is running. Do not start it in tests; "
            "in Flask, set app.testing before the first request."
        )
    return supervisor_of(scheduler)


@contextmanager
def afresh(scheduler: Scheduler, settings: Settings) -> Iterator[Supervisor]:
    """Give a scheduler a new state in memory, with the same jobs, while the block lasts."""
    own, fresh = supervisor_of(scheduler), Supervisor(attrs.evolve(settings, store=None))
    fresh.host = Host(is_under_test=lambda: True)
    fresh.add(jobs_to_copy(own), replace=False)
    set_supervisor(scheduler, fresh)
    try:
        with closing(scheduler):
            yield fresh
    finally:
        set_supervisor(scheduler, own)
