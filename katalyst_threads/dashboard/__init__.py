"""A read-only status page, as a WSGI app."""

from collections.abc import Callable, Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from .._base.errors import SchedulerConfigurationError, show
from .._base.validation import check_callable
from .._hosting.hosted_scheduler import HostedScheduler
from .._scheduler.scheduler import Scheduler
from ._routes import respond

__all__ = ["dashboard"]


def dashboard(
    scheduler: Scheduler, *, authorize: Callable[[WSGIEnvironment], object]
) -> WSGIApplication:
    """Make a WSGI app that serves the status page, `status.json` and `health`, under any prefix.

    Args:
        scheduler: The scheduler to show.
        authorize: Called with each request's WSGI environ, to say whether it may see them. If it
            returns false or raises, the answer is 403.

    Raises:
        SchedulerConfigurationError: If an argument is wrong.

    Example:
        >>> dashboard(scheduler, authorize=lambda environ: environ.get("REMOTE_USER") == "ops")
    """
    if not isinstance(scheduler, Scheduler):
        raise SchedulerConfigurationError(
            f"dashboard() takes a Scheduler; got {show(scheduler)}. In Flask pass "
            "jobs.scheduler_for(app)."
        )
    check_callable(authorize, "dashboard: authorize", "environ")

    def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if isinstance(scheduler, HostedScheduler):
            scheduler.start_if_serving()  # Flask, which starts it otherwise, never sees these.
        status, headers, body = respond(scheduler, environ, lambda: authorize(environ))
        start_response(f"{status.value} {status.phrase}", list(headers.items()))
        return [] if environ["REQUEST_METHOD"] == "HEAD" else [body]

    return application
