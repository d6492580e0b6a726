"""Jobs in a Django project. Add this package to `INSTALLED_APPS`, and call `start()` in wsgi.py."""

from typing import TYPE_CHECKING

from .._base.errors import missing_extra
from .._scheduler.scheduler import Scheduler

try:
    import django  # noqa: F401
except ImportError as error:
    raise ImportError(missing_extra(__name__, "django")) from error

from ._project import project_scheduler, start
from ._urls import dashboard_urls

# `TaskBackend` is public too. It is left out, as `import *` would then need Django's tasks.
__all__ = ["dashboard_urls", "scheduler", "start"]

scheduler: Scheduler
"""The project's scheduler, whose decorators declare jobs in each app's jobs.py."""

if TYPE_CHECKING:
    from ._tasks.backend import TaskBackend as TaskBackend
else:
    # Made on first use, because settings.py may import this package before the settings exist.
    def __getattr__(name):
        if name == "scheduler":
            return project_scheduler()
        if name == "TaskBackend":
            from ._tasks.backend import TaskBackend

            return TaskBackend
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
