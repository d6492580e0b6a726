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

__all__ = ["dashboard_urls", "scheduler", "start"]

scheduler: Scheduler
"""The project's scheduler, whose decorators declare jobs in each app's jobs.py."""

if not TYPE_CHECKING:
    # Made on first use, because settings.py may import this package before the settings exist.
    def __getattr__(name: str) -> Scheduler:
        if name == "scheduler":
            return project_scheduler()
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
