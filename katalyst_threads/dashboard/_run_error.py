"""The error of a run, as the tables of runs and of calls show it."""

from datetime import datetime

from .._jobs.reports import RunRecord
from ._html import Html, element_id, shortened, tag
from ._view import View

_LONGEST_ERROR = 160


def ended_at(run: RunRecord) -> datetime:
    """Return when a run ended. The page counts every "ago" from there."""
    return run.started_at + run.duration


def run_error(run: RunRecord, table: str, row: str, view: View) -> Html | None:
    """Render the error's first words, which open to its traceback.

    `table` names the table that it is in, and `row` is the id of the job's row.
    """
    if not run.error:
        return None
    name = element_id("error", row, table, str(run.count), str(run.key), str(run.started_at))
    summary = tag("summary", tag("code", shortened(run.error, _LONGEST_ERROR)))
    where = tag("p", f"In {run.process}") if run.process else None
    return view.fold(name, summary, lambda: [where, tag("pre", run.traceback or run.error)], row)
