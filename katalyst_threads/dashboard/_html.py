"""Building markup in which users' text stays text.

Names, tags, keys and errors can contain anything, so all markup is built with `tag`, which escapes
every string that is not marked as `Html`.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from html import escape

_WITHOUT_END_TAG = ("input", "link", "meta")


class Html(str):
    """A string of trusted markup, which `tag` does not escape."""

    __slots__ = ()


def tag(selector: str, /, *children: str | None, **attributes: str | bool | None) -> Html:
    """Build an element from a selector such as `span.badge.running`.

    Children that are `None` or empty are left out, as are attributes that are `None` or false.
    An underscore in an attribute's name becomes a hyphen, so `aria_label` is `aria-label`.
    """
    name, *classes = selector.split(".")
    attributes["class"] = " ".join(filter(None, classes)) or None
    start = name + "".join(_attribute(key, value) for key, value in attributes.items())
    if name in _WITHOUT_END_TAG:
        return Html(f"<{start}>")
    inner = "".join(
        each if isinstance(each, Html) else escape(each, quote=False) for each in children if each
    )
    return Html(f"<{start}>{inner}</{name}>")


def _attribute(key: str, value: str | bool | None) -> str:
    name = key.replace("_", "-")
    if isinstance(value, str):
        text = escape(value).replace("\r", "&#13;")  # A browser would read it as a line feed.
        return f' {name}="{text}"'
    return f" {name}" if value else ""


def table(kind: str, headings: Sequence[str], rows: Iterable[Html]) -> Html:
    """Build a table of rows that `table_row` made."""
    head = tag("tr", *(tag("th", each, scope="col") for each in headings))
    return tag(f"table.{kind}", tag("thead", head), tag("tbody", *rows))


def table_row(key: str, *cells: str | None) -> Html:
    """Build a row. By its `key` a refresh finds it again, wherever it has moved to."""
    return tag("tr", *(tag("td", cell) for cell in cells), data_key=key)


def hidden_inputs(fields: Iterable[tuple[str, str]]) -> list[Html]:
    """Build the inputs that a form sends without showing them."""
    return [tag("input", type="hidden", name=name, value=value) for name, value in fields]


def pager(links: Mapping[str, str]) -> Html:
    """Build the buttons that lead to other pages of a table, given each one's label and URL."""
    buttons = (tag("a.button", label, href=url, data_key=label) for label, url in links.items())
    return tag("nav.pager", *buttons)


def section(heading: str, *children: str | None) -> Html:
    """Build a titled part of a job's details."""
    return tag("section", tag("h3", heading), *children, data_key=heading)


def element_id(kind: str, *names: str) -> str:
    """Return an id that is the same in every process, and valid whatever the names."""
    text = "\t".join(names).encode(errors="backslashreplace")
    return f"{kind}-{hashlib.sha256(text).hexdigest()[:12]}"


def shortened(text: str, length: int) -> str:
    """Cut a text that is longer than `length`."""
    return text if len(text) <= length else text[: length - 1] + "…"
