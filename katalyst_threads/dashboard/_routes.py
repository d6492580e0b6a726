"""Authorizing a request, and answering it with the page, `status.json` or `health`."""

import inspect
import json
from collections.abc import Callable
from http import HTTPStatus
from typing import TypeAlias
from urllib.parse import parse_qs, quote
from wsgiref.types import WSGIEnvironment

from .._base.errors import is_interrupt
from .._hosting.formatting import as_json
from .._scheduler.scheduler import Scheduler, supervisor_of
from .._scheduler.status import report_on
from ._page import POLICY, page

Response: TypeAlias = tuple[HTTPStatus, dict[str, str], bytes]

ROUTES = ("/", "/status.json", "/health")


def respond(
    scheduler: Scheduler, environ: WSGIEnvironment, authorize: Callable[[], object]
) -> Response:
    """Answer one request."""
    route = environ.get("PATH_INFO") or "/"
    if not _is_allowed(scheduler, authorize):
        return _refusal(HTTPStatus.FORBIDDEN)
    if route not in ROUTES:
        return _refusal(HTTPStatus.NOT_FOUND)
    if environ["REQUEST_METHOD"] not in ("GET", "HEAD"):
        return _refusal(HTTPStatus.METHOD_NOT_ALLOWED)
    report = report_on(supervisor_of(scheduler))
    if route == "/":
        opened = parse_qs(environ.get("QUERY_STRING", "")).get("open", [])
        return _response(
            HTTPStatus.OK, "text/html; charset=utf-8", page(report, _base(environ), opened)
        )
    health = report.health
    summary = {"ok": health.ok, "problems": health.problems, "warnings": health.warnings}
    if route == "/health":
        return _json(HTTPStatus.OK if health.ok else HTTPStatus.SERVICE_UNAVAILABLE, summary)
    jobs = [as_json(job.status) for job in report.jobs]
    return _json(HTTPStatus.OK, {**summary, "now": report.now.isoformat(), "jobs": jobs})


def _is_allowed(scheduler: Scheduler, authorize: Callable[[], object]) -> bool:
    try:
        answer = authorize()
        # A method that was not called, or a coroutine that was not awaited, would count as true.
        if inspect.isawaitable(answer) or inspect.isroutine(answer):
            raise TypeError(f"it must return True or False, not a {type(answer).__name__}")
        return bool(answer)
    except BaseException as error:
        if is_interrupt(error):
            raise
        supervisor_of(scheduler).log.failure("The dashboard's authorize failed", error)
        return False


def _base(environ: WSGIEnvironment) -> str:
    """Give the start of a relative link, which holds behind a proxy that adds its own prefix."""
    if environ.get("PATH_INFO"):
        return "./"
    return f"./{quote(environ.get('SCRIPT_NAME', '').rpartition('/')[2], encoding='latin-1')}/"


def _refusal(status: HTTPStatus) -> Response:
    return _response(status, "text/plain; charset=utf-8", status.phrase)


def _json(status: HTTPStatus, value: object) -> Response:
    return _response(status, "application/json", json.dumps(value).replace("<", "\\u003c"))


def _response(status: HTTPStatus, kind: str, text: str) -> Response:
    body = text.encode(errors="backslashreplace")
    headers = {
        "Content-Type": kind,
        "Content-Length": str(len(body)),
        "Allow": "GET, HEAD",
        "Cache-Control": "no-store",
        "Content-Security-Policy": POLICY,
        "X-Content-Type-Options": "nosniff",
    }
    return status, headers, body
