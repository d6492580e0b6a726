"""The base class of services, and how one finds its scheduler."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeAlias

from .._base.errors import SchedulerServiceNotAvailableError
from .._scheduler.scheduler import Scheduler

Source: TypeAlias = Callable[[], Scheduler]

BUILDER: ContextVar[Source | None] = ContextVar("katalyst_builder", default=None)
"""The source of a service that is being built, and so cannot have been given its own yet."""

_SOURCE = "_katalyst_source"


class Service:
    """Declares jobs in public methods that are annotated `-> JobHandle`."""

    def require_scheduler(self) -> Scheduler:
        """Give the scheduler of the application or `discover` call that has this service."""
        source: Source | None = vars(self).get(_SOURCE) or BUILDER.get()
        if source is None:
            raise SchedulerServiceNotAvailableError(
                f"{type(self).__name__} has no scheduler yet. Register it with an Application "
                "that has called enable_scheduler(), or pass it to discover(). To use the "
                "scheduler in __init__, register the class and not an instance."
            )
        return source()


def connect(service: Service, source: Source) -> None:
    """Tell a service where its scheduler comes from, even if its class is frozen."""
    vars(service)[_SOURCE] = source
