"""The project's one scheduler, and when it starts."""

import functools
from typing import Any
from zoneinfo import ZoneInfo

import django
from django.apps import apps
from django.conf import settings
from django.core.signals import request_started
from django.db import close_old_connections, connections, reset_queries

from .._base.errors import SchedulerConfigurationError
from .._engine.settings import HostContext, loaded
from .._hosting.hosted_scheduler import SETTINGS, HostedScheduler
from .._hosting.servers import in_other_command
from .._scheduler.scheduler import SchedulerOptions, supervisor_of
from ..stores import DjangoStore
from ._options import read_options
from ._testing import RunnerDetector

BACKEND = "katalyst_threads.django.TaskBackend"


@functools.cache
def project_scheduler() -> HostedScheduler:
    """Make the scheduler from the settings."""
    options: SchedulerOptions = {
        "time_zone": ZoneInfo(settings.TIME_ZONE) if settings.TIME_ZONE else None
    }
    options.update(read_options())
    given = {name: getattr(settings, name) for name in SETTINGS if hasattr(settings, name)}
    return HostedScheduler(
        (),
        options,
        settings={"KATALYST_STORE": "database"} | given if _own_backends() else given,
        database=lambda alias: DjangoStore(alias or "default"),
        context=HostContext(_AsInARequest, on_idle=connections.close_all),
        is_testing=RunnerDetector().is_testing,
        eager_setting=lambda: getattr(settings, "KATALYST_EAGER", None),
        is_loading=lambda: not apps.ready,
    )


def import_dotted_paths() -> None:
    """Import the functions that the options name, so that a wrong path fails as the apps load."""
    if hasattr(settings, "KATALYST_OPTIONS"):
        used = supervisor_of(project_scheduler()).settings
        loaded((*used.around, *used.listeners, *used.monitors, *used.propagate))


def declare_queues() -> None:
    """Declare the queues of Django's own tasks, if `TASKS` names our back end."""
    for alias, params in _own_backends().items():
        from ._tasks.packages import first_installed
        from ._tasks.queues import queues_of

        first_installed()
        queues_of(alias, params)


def _own_backends() -> dict[str, dict[str, Any]]:
    backends = getattr(settings, "TASKS", None)
    return {
        alias: params
        for alias, params in (backends.items() if isinstance(backends, dict) else ())
        if isinstance(params, dict) and params.get("BACKEND") == BACKEND
    }


def start() -> None:
    """Run the jobs in the processes that serve this project. Call it in wsgi.py or asgi.py.

    In a server's master, in tests and in commands such as `shell`, it starts nothing.

    Raises:
        SchedulerConfigurationError: If a `KATALYST_` setting is wrong, or this package is not in
            `INSTALLED_APPS`.

    Example:
        >>> application = get_wsgi_application()
        >>> start()
    """
    if not apps.ready:
        django.setup(set_prefix=False)
    if not apps.is_installed("katalyst_threads.django"):
        raise SchedulerConfigurationError(
            'No jobs.py was imported. Add "katalyst_threads.django" to INSTALLED_APPS.'
        )
    scheduler = project_scheduler()
    request_started.disconnect(warn_if_not_started)
    request_started.connect(_start_on_request)
    if not (scheduler.prepare_for_server() or in_other_command()):
        scheduler.start_if_serving()


def warn_if_not_started(**_: object) -> None:
    """Warn, at the first request, that `start()` was never called."""
    scheduler = project_scheduler()
    if (
        request_started.disconnect(warn_if_not_started)
        and scheduler.should_run()
        and not scheduler.is_running
    ):
        supervisor_of(scheduler).log.emit(
            "WARNING",
            "No job runs here: call katalyst_threads.django.start() in wsgi.py or asgi.py, or set "
            "KATALYST_ENABLED=0 if the jobs have a process of their own.",
        )


def _start_on_request(**_: object) -> None:
    project_scheduler().on_request()


class _AsInARequest:
    """A context that closes the connections that are broken or past `CONN_MAX_AGE`.

    It is a class because `contextmanager` assigns to an error's `__traceback__`, which may raise.
    """

    def __enter__(self) -> None:
        close_old_connections()

    def __exit__(self, *exc_info: object) -> None:
        reset_queries()  # With DEBUG on, Django keeps them until a request begins.
        close_old_connections()
