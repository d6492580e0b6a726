"""The status page, as a WSGI app."""

from collections.abc import Callable, Iterable
from functools import partial
from io import BytesIO
from urllib.parse import parse_qsl
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from .._base.errors import SchedulerConfigurationError, show
from .._base.validation import check_callable
from .._hosting.hosted_scheduler import HostedScheduler
from .._scheduler.scheduler import Scheduler
from ._request import MAX_FORM_BYTES, Request, body_length
from ._routes import respond

__all__ = ["dashboard"]


def dashboard(
    scheduler: Scheduler,
    *,
    authorize: Callable[[WSGIEnvironment], object],
    control: Callable[[WSGIEnvironment], object] | None = None,
) -> WSGIApplication:
    """Make a WSGI app that serves the status page, `status.json` and `health`, under any prefix.

    Args:
        scheduler: The scheduler to show.
        authorize: Called with each request's WSGI environ, to say whether it may see them. If it
            returns false or raises, the answer is 403.
        control: Called in the same way, to say whether the request may also pause, resume and run
            jobs, and run and remove calls. Each action is logged with `environ["REMOTE_USER"]`,
            which either function may set. Without it nothing can be changed.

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
    if control is not None:
        check_callable(control, "dashboard: control", "environ")

    def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if isinstance(scheduler, HostedScheduler):
            scheduler.start_if_serving()  # Flask, which starts it otherwise, never sees these.
        form = _read_form(environ)
        request = Request(
            environ,
            authorize=partial(authorize, environ),
            control=None if control is None else partial(control, environ),
            form=lambda: form,
            user=lambda: environ.get("REMOTE_USER"),
        )
        status, headers, body = respond(scheduler, request)
        start_response(f"{status.value} {status.phrase}", list(headers.items()))
        return [] if environ["REQUEST_METHOD"] == "HEAD" else [body]

    return application


def _read_form(environ: WSGIEnvironment) -> dict[str, str]:
    """Read a small form, and put it back, because `authorize` and `control` may read it too."""
    length = body_length(environ)
    if environ["REQUEST_METHOD"] != "POST" or not length or length > MAX_FORM_BYTES:
        return {}
    body = environ["wsgi.input"].read(length)
    environ["wsgi.input"] = BytesIO(body)
    # A body that was cut short could name another job or call.
    return dict(parse_qsl(body.decode(errors="replace"))) if len(body) == length else {}
