"""What the reader asked to see. All of it is in the URL, so the page works without JavaScript."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qs, urlencode

import attrs

from .._jobs.reports import JobStatus
from .._scheduler.supervisor import Supervisor
from ._html import Html, element_id, tag

_LONGEST_SEARCH = 200
_MOST_OPEN = 50


class Context(NamedTuple):
    """The scheduler that is shown, the time of its report, and whether to show controls."""

    supervisor: Supervisor
    now: datetime
    can_control: bool


@attrs.frozen
class View:
    """The search, the filters, the place in the list, and what is open.

    Attributes:
        search: Words that a job's name or tags must all contain.
        trouble: Whether to list the jobs that need a look, and leave out the others.
        finished: The same for finished jobs.
        start: How many jobs of the list to pass over.
        opened: The ids of what the reader has opened. Only these have their details rendered.
        kept: The ids of rows that are in use, and stay although the list no longer has them.
        task: The id of the row in which a call is looked up.
        key: The key of that call.
    """

    search: str = ""
    trouble: bool = False
    finished: bool = False
    start: int = 0
    opened: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()
    task: str = ""
    key: str = ""

    @classmethod
    def from_query(cls, query: str) -> Self:
        """Read a query string, and ignore what makes no sense."""
        lists = parse_qs(query)
        last = {name: values[-1] for name, values in lists.items()}
        start = last.get("start", "")[:9]
        return cls(
            search=last.get("q", "")[:_LONGEST_SEARCH],
            trouble="trouble" in last,
            finished="finished" in last,
            start=int(start) if start.isdecimal() else 0,
            opened=tuple(lists.get("open", ())[:_MOST_OPEN]),
            kept=tuple(lists.get("keep", ())[:_MOST_OPEN]),
            task=last.get("task", ""),
            key=last.get("key", ""),
        )

    def closed(self) -> Self:
        """Return the same list with nothing open."""
        return attrs.evolve(self, opened=())

    def only(self, name: str) -> Self:
        """Return the same list with just this open."""
        return attrs.evolve(self, opened=(name,))

    def fields(self) -> list[tuple[str, str]]:
        """Return the fields that choose the list, and those that say what is open."""
        chosen = {
            "q": self.search,
            "trouble": "1" * self.trouble,
            "finished": "1" * self.finished,
            "start": str(self.start or ""),
        }
        return [
            *((name, value) for name, value in chosen.items() if value),
            *(("open", each) for each in self.opened),
        ]

    def url(self, route: str = "", **changes: Any) -> str:
        """Return a relative link, which holds behind a proxy that adds a prefix of its own."""
        query = urlencode(attrs.evolve(self, **changes).fields())
        return f"./{route}?{query}" if query else f"./{route}"

    def fold(
        self,
        name: str,
        summary: Html,
        content: Callable[[], Iterable[str | None]],
        inside: str = "",
    ) -> Html:
        """Build a `details` element whose content is rendered only while it is open.

        `name` is its id, and `inside` is the id of the one that contains it, if any.
        """
        if is_open := name in self.opened:
            children = content()
        else:
            link = self.url(opened=tuple(filter(None, (inside, name))))
            children = [tag("a.load", "Show details", href=f"{link}#{name}")]
        return tag("details", summary, tag("div.more", *children), id=name, open=is_open)


def row_id(status: JobStatus) -> str:
    """Return the id by which the page and its URL refer to a job."""
    return element_id("job", status.name)
