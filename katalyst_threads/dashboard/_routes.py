"""Authorizing a request, and answering it."""

import gzip
import inspect
import json
from collections.abc import Callable
from http import HTTPStatus
from typing import TypeAlias
from urllib.parse import parse_qs, quote

from .._base.errors import class_name, is_interrupt
from .._hosting.formatting import as_json
from .._scheduler.reporting import report_on
from .._scheduler.scheduler import Scheduler, supervisor_of
from .._scheduler.supervisor import Supervisor
from ._actions import act
from ._controls import confirmation, question_for
from ._follow_up import watch
from ._page import POLICY, message_page, status_page
from ._request import MAX_FORM_BYTES, Request, body_length, is_from_script, is_same_origin
from ._view import View

Response: TypeAlias = tuple[HTTPStatus, dict[str, str], bytes]

_READ = ("GET", "HEAD")
ROUTES = {"/": _READ, "/status.json": _READ, "/health": _READ, "/action": ("POST",)}
"""Each route, with its methods."""
_JSON_ROUTES = ("/status.json", "/health")
_NOT_SIGNED_IN = (
    "You are not signed in, or your account may not see this page. Sign in to the site, then try "
    "again. If you are signed in, ask whoever runs the site for access."
)
_CHECK_FAILED = (
    "The check of your access raised {}, as it does if its database is down. The server's log has "
    "the error. Sign in again only if this goes on after that is repaired."
)


def respond(scheduler: Scheduler, request: Request) -> Response:
    """Answer one request."""
    supervisor, environ = supervisor_of(scheduler), request.environ
    route = environ.get("PATH_INFO") or "/"
    if (answer := _ask(supervisor, "authorize", request.authorize)) is not True:
        return (
            _plain(HTTPStatus.FORBIDDEN) if route in _JSON_ROUTES else _no_access(request, answer)
        )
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
    can_control = request.control and _ask(supervisor, "control", request.control)
    if route == "/action":
        return _action(supervisor, request, view, can_control)
    is_refresh = is_from_script(environ)
    page = status_page(supervisor, view, can_control=can_control is True, is_refresh=is_refresh)
    # Only the script's requests, which no other site can make, so that sizes give nothing away.
    if is_refresh and "gzip" in environ.get("HTTP_ACCEPT_ENCODING", ""):
        return _compressed(_html(HTTPStatus.OK, page))
    return _html(HTTPStatus.OK, page)


def _action(
    supervisor: Supervisor, request: Request, view: View, can_control: bool | str | None
) -> Response:
    back = ("Back to the jobs", view.url())
    if refusal := _refusal(request, can_control):
        return _html(refusal[0], message_page("Not done", refusal[1], tone="bad", link=back))
    form = request.form()
    action = form.get("action", "")
    wants_question = "ask" in parse_qs(request.environ.get("QUERY_STRING", ""))
    if wants_question and (question := question_for(action, form)):
        yes = confirmation(form, view)
        page = message_page(
            "Are you sure?", question, tone="doubtful", link=("No", view.url()), form=yes
        )
        return _html(HTTPStatus.OK, page)
    is_of_call = action == "run-now" and form.get("key")
    watched = watch(supervisor, form.get("job", ""), form["key"]) if is_of_call else None
    status, done = act(supervisor, form, request.user())
    if status is not HTTPStatus.OK:
        return _html(status, message_page("Not done", done.text, tone="bad", link=back))
    tone = "doubtful" if done.is_held_up else "good"
    return _html(status, message_page("Done", done.text, tone=tone, link=back, watch=watched))


def _ask(supervisor: Supervisor, name: str, ask: Callable[[], object]) -> bool | str:
    """Return the answer of one of the user's checks or, if it raises, the name of the error."""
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
        return class_name(error)


def _refusal(request: Request, can_control: bool | str | None) -> tuple[HTTPStatus, str] | None:
    """Say why a post is not even read, if it is not."""
    if isinstance(can_control, str):
        return HTTPStatus.FORBIDDEN, _CHECK_FAILED.format(can_control)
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


def _no_access(request: Request, answer: bool | str) -> Response:
    title, text = "Sign in first", _NOT_SIGNED_IN
    if isinstance(answer, str):
        title, text = "Access could not be checked", _CHECK_FAILED.format(answer)
    page = message_page(
        title, text, tone="bad" if answer else "doubtful", link=request.sign_in_link()
    )
    return _html(HTTPStatus.FORBIDDEN, page)


def _report(supervisor: Supervisor, route: str) -> Response:
    report = report_on(supervisor, own_view=False)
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


def _compressed(response: Response) -> Response:
    status, headers, body = response
    body = gzip.compress(body, compresslevel=3)
    return status, headers | {"Content-Encoding": "gzip", "Content-Length": str(len(body))}, body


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
