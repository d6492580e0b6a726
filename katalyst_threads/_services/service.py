"""The `Service` base class, and how a service gets its scheduler."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeAlias

from .._base.errors import SchedulerServiceNotAvailableError
from .._scheduler.scheduler import Scheduler

SchedulerGetter: TypeAlias = Callable[[], Scheduler]

BUILDER: ContextVar[SchedulerGetter | None] = ContextVar("katalyst_builder", default=None)
"""Set while an `Application` instantiates classes, so that `require_scheduler` works in `__init__`.

`connect` cannot do that, because it needs the finished instance.
"""

_GETTER_ATTRIBUTE = "_katalyst_source"


class Service:
    """The base class for objects that declare their own jobs.

    `Application.start()` or `discover()` calls each *job method* once. That is a public method
    that is annotated `-> JobHandle` and calls the scheduler's `jobs(...)`, either directly or
    through at most three calls to the class's other methods. Its parameters are injected by type.

    Example:
        ```python
        class Maintenance(Service):
            def jobs(self, db: Database) -> JobHandle:
                return self.require_scheduler().jobs(fixed_rate("heartbeat", 10, db.ping))


        app = Application()
        app.enable_scheduler()
        app.register(Database(), Maintenance)
        app.run()
        ```
    """

    def require_scheduler(self) -> Scheduler:
        """Get the scheduler on which this service should register its jobs.

        This works in `__init__` only if the class, not an instance, was registered.

        Returns:
            The scheduler of the `Application` that the service is registered with, or the one that
            was passed to `discover()` with it.

        Raises:
            SchedulerServiceNotAvailableError: The service has not been registered or passed to
                `discover()`, or its application has not called `enable_scheduler()`.
        """
        get_scheduler: SchedulerGetter | None = vars(self).get(_GETTER_ATTRIBUTE) or BUILDER.get()
        if get_scheduler is None:
            raise SchedulerServiceNotAvailableError(
                f"{type(self).__name__} has no scheduler yet. Register it with an Application "
                "that has called enable_scheduler(), or pass it to discover(). To use the "
                "scheduler in __init__, register the class and not an instance."
            )
        return get_scheduler()


def connect(service: Service, get_scheduler: SchedulerGetter) -> None:
    """Set the function that `service.require_scheduler()` calls.

    It is written straight to `__dict__`, so that a frozen class works too.
    """
    vars(service)[_GETTER_ATTRIBUTE] = get_scheduler
