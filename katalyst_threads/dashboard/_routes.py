"""Authorizing a request, and answering it."""

import inspect
import json
from collections.abc import Callable
from http import HTTPStatus
from typing import TypeAlias
from urllib.parse import quote

from .._base.errors import is_interrupt
from .._hosting.formatting import as_json
from .._scheduler.reporting import report_on
from .._scheduler.scheduler import Scheduler, supervisor_of
from .._scheduler.supervisor import Supervisor
from ._actions import act
from ._page import POLICY, message_page, status_page
from ._request import MAX_FORM_BYTES, Request, body_length, is_from_script, is_same_origin
from ._view import View

Response: TypeAlias = tuple[HTTPStatus, dict[str, str], bytes]

_READ = ("GET", "HEAD")
ROUTES = {"/": _READ, "/status.json": _READ, "/health": _READ, "/action": ("POST",)}
"""Each route, with its methods."""
_JSON_ROUTES = ("/status.json", "/health")


def respond(scheduler: Scheduler, request: Request) -> Response:
    """Answer one request."""
    supervisor, environ = supervisor_of(scheduler), request.environ
    route = environ.get("PATH_INFO") or "/"
    if not _says_yes(supervisor, "authorize", request.authorize):
        return _plain(HTTPStatus.FORBIDDEN) if route in _JSON_ROUTES else _sign_in()
    if route not in ROUTES:
        return _plain(HTTPStatus.NOT_FOUND)
    if environ["REQUEST_METHOD"] not in ROUTES[route]:
        return _plain(HTTPStatus.METHOD_NOT_ALLOWED, Allow=", ".join(ROUTES[route]))
    query, folder = environ.get("QUERY_STRING", ""), environ.get("SCRIPT_NAME", "").split("/")[-1]
    if folder and not environ.get("PATH_INFO"):
        # The page's links are relative, so its URL must end in a slash.
        target = f"./{quote(folder, encoding='latin-1')}/{'?' * bool(query)}{query}"
        return _plain(HTTPStatus.PERMANENT_REDIRECT, Location=target)
    supervisor.keep_connections()
    if route in _JSON_ROUTES:
        return _report(supervisor, route)
    view = View.from_query(query)
    can_control = request.control is not None and _says_yes(supervisor, "control", request.control)
    if route == "/action":
        status, text = _refusal(request, can_control) or act(
            supervisor, request.form(), request.user()
        )
        title, tone = ("Done", "good") if status is HTTPStatus.OK else ("Not done", "bad")
        return _html(
            status, message_page(title, text, tone=tone, link=("Back to the jobs", view.url()))
        )
    page = status_page(
        supervisor, view, can_control=can_control, is_refresh=is_from_script(environ)
    )
    return _html(HTTPStatus.OK, page)


def _says_yes(supervisor: Supervisor, name: str, ask: Callable[[], object]) -> bool:
    try:
        answer = ask()
        # A method that was not called, or a coroutine that was not awaited, would count as true.
        if inspect.isawaitable(answer) or inspect.isroutine(answer):
            raise TypeError(f"it must return True or False, not a {type(answer).__name__}")
        return bool(answer)
    except BaseException as error:
        if is_interrupt(error):
            raise
        supervisor.log.failure(f"The dashboard's {name} failed", error)
        return False


def _refusal(request: Request, can_control: bool) -> tuple[HTTPStatus, str] | None:
    """Say why a post is not even read, if it is not."""
    if not can_control:
        return HTTPStatus.FORBIDDEN, "You may see the jobs, but not change them."
    if not is_same_origin(request.environ):
        return HTTPStatus.FORBIDDEN, (
            "This request did not come from the status page. If it did, make the proxy in front "
            "of it pass on the Host header, or set X-Forwarded-Host."
        )
    if (length := body_length(request.environ)) is None:
        return HTTPStatus.LENGTH_REQUIRED, "The request has no Content-Length."
    if length > MAX_FORM_BYTES:
        return HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"The form is over {MAX_FORM_BYTES:,} bytes."
    return None


def _sign_in() -> Response:
    text = (
        "You are not signed in, or your account may not see this page. Sign in to the site, then "
        "try again. If you are signed in, ask whoever runs the site for access."
    )
    page = message_page("Sign in first", text, tone="doubtful", link=("Go to the site", "/"))
    return _html(HTTPStatus.FORBIDDEN, page)


def _report(supervisor: Supervisor, route: str) -> Response:
    report = report_on(supervisor)
    health = report.health
    summary = {"ok": health.ok, "problems": health.problems, "warnings": health.warnings}
    if route == "/health":
        return _json(HTTPStatus.OK if health.ok else HTTPStatus.SERVICE_UNAVAILABLE, summary)
    everything = {
        **summary,
        "now": report.now.isoformat(),
        "jobs": [as_json(job.status) for job in report.jobs],
        "processes": [as_json(process) for process in report.processes],
    }
    return _json(HTTPStatus.OK, everything)


def _plain(status: HTTPStatus, **headers: str) -> Response:
    return _response(status, "text/plain; charset=utf-8", status.phrase, **headers)


def _html(status: HTTPStatus, page: str) -> Response:
    return _response(status, "text/html; charset=utf-8", page)


def _json(status: HTTPStatus, value: object) -> Response:
    return _response(status, "application/json", json.dumps(value).replace("<", "\\u003c"))


def _response(status: HTTPStatus, kind: str, text: str, **more_headers: str) -> Response:
    body = text.encode(errors="backslashreplace")
    headers = {
        "Content-Type": kind,
        "Content-Length": str(len(body)),
        "Cache-Control": "no-store",
        "Content-Security-Policy": POLICY,
        "Referrer-Policy": "same-origin",  # Under a site's no-referrer, a post's Origin is "null".
        "X-Content-Type-Options": "nosniff",
        **more_headers,
    }
    return status, headers, body
