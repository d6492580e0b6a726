"""A read-only status page, as a WSGI app."""

from collections.abc import Callable, Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from .._base.errors import SchedulerConfigurationError, show
from .._base.validation import check_callable
from .._scheduler.scheduler import Scheduler
from ._routes import respond

__all__ = ["dashboard"]


def dashboard(
    scheduler: Scheduler, *, authorize: Callable[[WSGIEnvironment], object]
) -> WSGIApplication:
    """Make the app that serves the page, `status.json` and `health`, under any prefix.

    `authorize(environ)` tells whether a request may see them. If it raises, the answer is no.
    """
    if not isinstance(scheduler, Scheduler):
        raise SchedulerConfigurationError(
            f"dashboard() takes a Scheduler; got {show(scheduler)}. In Flask pass "
            "jobs.scheduler_for(app)."
        )
    check_callable(authorize, "dashboard: authorize", "environ")

    def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        scheduler._serve()  # Mounted beside a Flask app, these requests never reach it.
        status, headers, body = respond(scheduler, environ, lambda: authorize(environ))
        start_response(f"{status.value} {status.phrase}", list(headers.items()))
        return [] if environ["REQUEST_METHOD"] == "HEAD" else [body]

    return application
