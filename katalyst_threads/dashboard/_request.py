"""A request as WSGI and Django both give it, and whether it comes from the page itself."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

MAX_FORM_BYTES = 8192
"""Enough for the longest name and key, with every character percent-encoded."""


class Request(NamedTuple):
    """One request. Its functions are called only when the answer is needed."""

    environ: Mapping[str, Any]
    authorize: Callable[[], object]
    control: Callable[[], object] | None
    form: Callable[[], Mapping[str, str]]
    user: Callable[[], str | None]
    sign_in_link: Callable[[], tuple[str, str]] = lambda: ("Go to the site", "/")
    """Returns the label and the URL of the link for a reader who may not see the page."""


def body_length(environ: Mapping[str, Any]) -> int | None:
    """Return the length that the request declares, if it declares one."""
    text = str(environ.get("CONTENT_LENGTH", ""))[:20]
    return int(text) if text.isdecimal() else None


def is_from_script(environ: Mapping[str, Any]) -> bool:
    """Tell whether the page's script sent it. A browser lets no other site add that header."""
    return "HTTP_X_KATALYST_PAGE" in environ


def is_same_origin(environ: Mapping[str, Any]) -> bool:
    """Tell whether a browser sent it from the page's own origin.

    `Sec-Fetch-Site` decides, because it holds whatever a proxy does to `Host`. Browsers send it
    only over HTTPS and to localhost. Elsewhere `Origin` must name this host.
    """
    if site := environ.get("HTTP_SEC_FETCH_SITE"):
        return bool(site == "same-origin")
    scheme, _, origin = environ.get("HTTP_ORIGIN", "").lower().partition("://")
    if not origin or (scheme != "https" and environ.get("wsgi.url_scheme") == "https"):
        return False
    # A form on another site cannot set X-Forwarded-Host, so it can be believed here.
    hosts = [environ.get("HTTP_HOST", ""), *environ.get("HTTP_X_FORWARDED_HOST", "").split(",")]
    default_port = ":443" if scheme == "https" else ":80"
    own_hosts = {host.strip().lower().removesuffix(default_port) for host in hosts}
    return origin in own_hosts or is_from_script(environ)
