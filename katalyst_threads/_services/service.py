"""The base class of services, and how one finds its scheduler."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeAlias

from .._base.errors import SchedulerServiceNotAvailableError
from .._scheduler.scheduler import Scheduler

SchedulerGetter: TypeAlias = Callable[[], Scheduler]

BUILDER: ContextVar[SchedulerGetter | None] = ContextVar("katalyst_builder", default=None)
"""The source of a service that is being built, and so cannot have been given its own yet."""

_GETTER_ATTRIBUTE = "_katalyst_source"


class Service:
    """Declares jobs in public methods that are annotated `-> JobHandle`."""

    def require_scheduler(self) -> Scheduler:
        """Give the scheduler of the application or `discover` call that has this service."""
        get_scheduler: SchedulerGetter | None = vars(self).get(_GETTER_ATTRIBUTE) or BUILDER.get()
        if get_scheduler is None:
            raise SchedulerServiceNotAvailableError(
                f"{type(self).__name__} has no scheduler yet. Register it with an Application "
                "that has called enable_scheduler(), or pass it to discover(). To use the "
                "scheduler in __init__, register the class and not an instance."
            )
        return get_scheduler()


def connect(service: Service, get_scheduler: SchedulerGetter) -> None:
    """Tell a service where its scheduler comes from, even if its class is frozen."""
    vars(service)[_GETTER_ATTRIBUTE] = get_scheduler
