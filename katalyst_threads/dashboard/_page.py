"""Whole documents: the status page, and the short pages that carry a message.

The style and the script are inlined, so nothing else is loaded, and the Content-Security-Policy
allows just those two by their hashes. To refresh, the script fetches this same page again, so there
is no second renderer in JavaScript.
"""

import base64
import hashlib
from datetime import UTC
from importlib.resources import files

from .._hosting.formatting import format_datetime
from .._scheduler.reporting import report_on
from .._scheduler.supervisor import Supervisor
from ._follow_up import follow_ups
from ._health import health_box, verdict
from ._html import Html, tag
from ._listing import listing, toolbar
from ._processes import processes
from ._row import legend
from ._view import Context, View


def _read(*names: str) -> Html:
    return Html("".join(files(__package__).joinpath(name).read_text("utf-8") for name in names))


def _csp_hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


_STYLE = _read("page.css")
_SCRIPT = _read("patch.js", "position.js", "messages.js", "actions.js", "page.js")

POLICY = (
    f"default-src 'none'; style-src {_csp_hash(_STYLE)}; script-src {_csp_hash(_SCRIPT)}; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'self'; frame-ancestors 'self'"
)
"""The value of the Content-Security-Policy header."""


def status_page(supervisor: Supervisor, view: View, *, can_control: bool, is_refresh: bool) -> str:
    """Render the status page. A refresh leaves out the style and the script."""
    report = report_on(supervisor, own_view=False)
    context = Context(supervisor, report, can_control)
    header = tag(
        "header",
        tag("h1", tag("a", "Jobs", href="./")),
        tag("p", f"As of {format_datetime(report.now, UTC)}", id="as-of", data_live=True),
        tag("nav", *(tag("a", name, href=f"./{name}") for name in ("status.json", "health"))),
    )
    main = tag(
        "main.with-controls" if can_control else "main",
        header,
        health_box(report),
        tag("div.toolbar", toolbar(report.jobs, view), legend()),
        listing(context, view),
        processes(report, view, has_store=supervisor.process().store is not None),
        data_store_is_down=report.processes_stale,
    )
    headline, _ = verdict(report)
    if is_refresh:
        return _document(headline, main, follow_ups(supervisor, view), style=None)
    notices = tag(
        "div.notices", tag("p", id="outage", role="alert"), tag("div", id="result", role="status")
    )
    return _document(headline, main, notices, tag("script", _SCRIPT))


def message_page(
    title: str,
    text: str,
    *,
    tone: str,
    link: tuple[str, str],
    form: Html | None = None,
    watch: str | None = None,
) -> str:
    """Render a page that says one thing, with a link given as its label and its URL.

    The script shows its message instead, and asks about `watch` with each refresh.
    """
    label, url = link
    box = tag(
        f"section.{tone}",
        tag("h2", title),
        tag("p", text, id="message", data_watch=watch),
        form,
        tag("a.button", label, href=url, autofocus=True),
        id="health",
    )
    return _document(title, tag("main.message", tag("header", tag("h1", "Jobs")), box))


def _document(title: str, *body: Html, style: Html | None = _STYLE) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("link", rel="icon", href="data:,"),
        tag("title", f"{title} · Jobs"),
        style and tag("style", style),
    )
    return "<!doctype html>" + tag("html", head, tag("body", *body), lang="en")
