"""The table of the processes that announce themselves in the store."""

from collections.abc import Sequence
from datetime import datetime

from .._hosting.formatting import counted, format_relative
from .._jobs.reports import ProcessStatus
from .._status.report import Report
from ._html import Html, shortened, table, table_row, tag
from ._view import View

_SHOWN_AT_FIRST = 10
_LONGEST_NAMES = 120


def processes(report: Report, view: View, has_store: bool) -> Html:
    """Render the live processes, or say why there are none."""
    ordered = sorted(report.processes, key=lambda process: process.name)
    first, rest = ordered[:_SHOWN_AT_FIRST], ordered[_SHOWN_AT_FIRST:]
    if not has_store:
        parts = [tag("p", "There is no store, so this page shows only the process that answered.")]
    elif first:
        parts = [_table(first, report.now)]
    elif report.processes_stale:
        parts = [tag("p", "The list could not be read from the store.")]
    else:
        parts = [tag("p", "No running scheduler has announced itself in the store.")]
    if rest:
        summary = tag("summary", f"And {len(rest):,} more")
        parts.append(view.fold("more-processes", summary, lambda: [_table(rest, report.now)]))
    stale = tag("span.mark.doubtful", "stale") if report.processes_stale else None
    heading = tag("h3", "Processes", stale)
    return tag("section", heading, tag("div.card", *parts), id="processes", data_live=True)


def _table(shown: Sequence[ProcessStatus], now: datetime) -> Html:
    rows = (
        table_row(
            f"{process.name} {process.started_at.timestamp()}",
            tag("code", process.name),
            format_relative(process.started_at, now),
            format_relative(min(process.seen_at, now), now),
            tag(
                "span",
                f"{counted(len(process.jobs), 'job')} ",
                tag("small", shortened(", ".join(sorted(process.jobs)), _LONGEST_NAMES)),
            ),
        )
        for process in shown
    )
    return table("processes", ("Process", "Started", "Last seen", "Runs"), rows)
