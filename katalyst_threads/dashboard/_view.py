"""What the reader asked to see. All of it is in the URL, so the page works without JavaScript."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qs, urlencode

import attrs

from .._jobs.reports import JobStatus
from .._scheduler.supervisor import Supervisor
from .._status.report import Report
from ._html import Html, element_id, hidden_inputs, tag

_LONGEST_SEARCH = 200
_MOST_OPEN, _MOST_WATCHED = 50, 5


class Context(NamedTuple):
    """The scheduler that is shown, its report, and whether to show controls."""

    supervisor: Supervisor
    report: Report
    can_control: bool

    @property
    def now(self) -> datetime:
        """The time of the report."""
        return self.report.now


class Query(NamedTuple):
    """What the reader asked of one open row, as it was typed. The names are those in the URL."""

    task: str = ""
    """The id of the row."""
    key: str = ""
    """The key of a call to look up."""
    error: str = ""
    """Words that the failed calls must have in their error."""
    after: str = ""
    """The position after which failed calls are listed."""
    since: str = ""
    """This and the rest filter the history."""
    until: str = ""
    outcome: str = ""
    of_key: str = ""
    before: str = ""
    """The time before which the history is listed, on its later pages."""


@attrs.frozen
class View:
    """The search, the filters, the place in the list, and what is open.

    Attributes:
        search: Words that a job's name or tags must all contain. `tag:NAME` is that very tag.
        trouble: Whether to list the jobs that need a look, and leave out the others.
        finished: The same for finished jobs.
        start: How many jobs of the list to pass over.
        opened: The ids of what the reader has opened. Only these have their details rendered.
        kept: The ids of rows that are in use, and stay although the list no longer has them.
        query: What is asked of one open row.
        watched: The calls that the reader has just run, each as the page's script has named it.
    """

    search: str = ""
    trouble: bool = False
    finished: bool = False
    start: int = 0
    opened: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()
    query: Query = attrs.Factory(Query)
    watched: tuple[str, ...] = ()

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
            query=Query(*(last.get(name, "") for name in Query._fields)),
            watched=tuple(lists.get("watch", ())[:_MOST_WATCHED]),
        )

    def closed(self) -> Self:
        """Return the same list with nothing open."""
        return attrs.evolve(self, opened=(), query=Query())

    def only(self, row: str) -> Self:
        """Return the same list with just this row open."""
        return attrs.evolve(self, opened=(row,), query=self.query_of(row))

    def query_of(self, row: str) -> Query:
        """Return what is asked of a row."""
        return self.query if self.query.task == row else Query()

    def asking(self, row: str, **changes: str) -> str:
        """Return the link that asks something else of a row."""
        query = self.query_of(row)._replace(task=row, **changes)
        return f"{self.only(row).url(query=query)}#{row}"

    def form(self, row: str, kind: str, *children: str | None) -> Html:
        """Build a form that asks something of a row."""
        fields = attrs.evolve(self, opened=(row,), query=Query(task=row)).fields()
        return tag(f"form.query.{kind}", *hidden_inputs(fields), *children, action=f"./#{row}")

    def fields(self) -> list[tuple[str, str]]:
        """Return the fields that choose the list, and those that say what is open."""
        chosen = {
            "q": self.search,
            "trouble": "1" * self.trouble,
            "finished": "1" * self.finished,
            "start": str(self.start or ""),
            **self.query._asdict(),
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
        more = self.content_of(name, content, inside)
        return tag("details", summary, more, id=name, open=name in self.opened)

    def content_of(
        self, name: str, content: Callable[[], Iterable[str | None]], inside: str = ""
    ) -> Html:
        """Render what opens under an id or, while that is closed, the link that opens it."""
        if name in self.opened:
            return tag("div.more", *content())
        link = self.url(opened=tuple(filter(None, (inside, name))), query=self.query_of(inside))
        return tag("div.more", tag("a.load", "Show details", href=f"{link}#{name}"))


def row_id(status: JobStatus) -> str:
    """Return the id by which the page and its URL refer to a job."""
    return element_id("job", status.name)
