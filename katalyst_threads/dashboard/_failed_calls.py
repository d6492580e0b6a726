"""A task's failed calls: grouped by error, and a page at a time."""

import re
from collections.abc import Iterable
from itertools import takewhile

from .._hosting.formatting import counted
from .._jobs.reports import Call
from .._scheduler.task_access import calls_of
from .._status.job_report import JobReport
from .._tasks.failed_calls import has_error
from ..stores._calls import Position
from ._call_table import call_table
from ._controls import failed_call_controls
from ._html import Html, pager, section, table, table_row, tag
from ._view import Context, View, row_id

_PAGE, _MOST_GROUPS, _LONGEST_GROUP = 10, 5, 120
_READ_AT_ONCE = 500
"""A refresh reads no more than this from the start, and as many from the reader's position."""


def failed_calls(context: Context, job: JobReport, view: View) -> Html:
    """Render the groups, and the page that the reader has chosen."""
    row, total = row_id(job.status), job.status.failed_calls
    query, failed = view.query_of(row), calls_of(context.supervisor, job.status.name).failed
    oldest, after = failed.page(None, _READ_AT_ONCE), _position(query.after)
    read = failed.page(after, _READ_AT_ONCE) if after else oldest
    chosen = [at for at, call in read.items() if has_error(_error_of(call), query.error)]
    links = {"All errors": view.asking(row, error="", after="")} if query.error else {}
    if after:
        earlier = [e for e in oldest if e <= after and has_error(_error_of(oldest[e]), query.error)]
        if len(oldest) < _READ_AT_ONCE or after in oldest:
            links["Previous"] = view.asking(row, after=_as_text(earlier[:-_PAGE][-1:]))
        else:
            links["First"] = view.asking(row, after="")
    if chosen[_PAGE:] or len(read) == _READ_AT_ONCE:
        last = chosen[_PAGE - 1] if chosen[_PAGE:] else max(read)
        links["Next"] = view.asking(row, after=_as_text([last]))
    summary = counted(total, "call") + (", oldest first" if total > 1 else "")
    if total > len(oldest):
        summary += f". The groups are of the oldest {len(oldest):,}"
    controls = failed_call_controls(job, "", view) if context.can_control and total > 1 else None
    shown = [read[each] for each in chosen[:_PAGE]]
    return section(
        "Failed calls",
        tag("div.bar", tag("p", f"{summary}."), controls),
        _groups(context, job, list(map(_error_of, oldest.values())), view) if total > 1 else None,
        tag("p", "Those with ", tag("code", query.error), " in their error:")
        if query.error
        else None,
        call_table(context, job, "Failed calls", shown, view) if shown else tag("p", "None here."),
        pager(links),
    )


def _groups(context: Context, job: JobReport, errors: list[str], view: View) -> Html:
    """Each group's count is of the calls that its buttons would reach."""
    rows = []
    for words in _common_beginnings(errors):
        count = sum(has_error(each, words) for each in errors)
        link = view.asking(row_id(job.status), error=words, after="")
        controls = failed_call_controls(job, words, view) if context.can_control else None
        rows.append(
            table_row(words, f"{count:,}", tag("a", tag("code", words), href=link), controls)
        )
    return table("groups", ("Calls", "Error", ""), rows)


def _common_beginnings(errors: Iterable[str]) -> list[str]:
    """Return how the commonest kinds of error begin. A kind's errors differ only in their ids."""
    kinds: dict[str, list[list[str]]] = {}
    for error in filter(None, errors):
        kinds.setdefault(re.sub(r"\S*[\d@]\S*", "#", error), []).append(error.split())
    commonest = sorted(kinds.values(), key=len, reverse=True)[:_MOST_GROUPS]
    beginnings = (_shared_words(each)[:_LONGEST_GROUP] for each in commonest)
    return list(dict.fromkeys(filter(None, beginnings)))


def _shared_words(errors: list[list[str]]) -> str:
    columns = takewhile(lambda words: len(set(words)) == 1, zip(*errors, strict=False))
    return " ".join(words[0] for words in columns)


def _error_of(call: Call) -> str:
    return (call.last_run and call.last_run.error) or ""


def _position(text: str) -> Position | None:
    found = re.fullmatch(r"([0-9]{1,18})-([0-9a-f]{1,32})", text)
    return Position(int(found[1]), found[2]) if found else None


def _as_text(positions: list[Position]) -> str:
    return "".join(f"{each.wake}-{each.revision}" for each in positions)
