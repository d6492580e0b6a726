"""A table of calls."""

from collections.abc import Iterable

from .._hosting.formatting import format_datetime, format_relative
from .._jobs.reports import Call
from .._status.job_report import JobReport
from ._controls import call_controls
from ._html import Html, table, table_row, tag
from ._progress import progress_bar
from ._run_error import ended_at, run_error
from ._view import Context, View, row_id


def call_table(
    context: Context, job: JobReport, name: str, calls: Iterable[Call], view: View
) -> Html:
    """Render calls, without their arguments, results or headers. `name` names the table."""
    rows = [
        table_row(
            call.key,
            tag("span.cell", tag("code.key", call.key), _what_it_is(call)),
            tag("span.cell", tag(f"span.outcome.{call.state}", call.state), _attempts(call)),
            _when(context, job, call),
            progress_bar(call.progress) if call.progress else _error(job, name, call, view),
            call_controls(job, call, view) if context.can_control else None,
        )
        for call in calls
    ]
    details = "Progress" if name == "Running calls" else "Last error"
    return table("calls", ("Key", "State", "When", details, ""), rows)


def _what_it_is(call: Call) -> Html | None:
    text = call.function or (call.schedule if call.schedule != "once" else None)
    return tag("small", text) if text else None


def _attempts(call: Call) -> Html | None:
    if call.state == "waiting" and call.attempts:
        return tag("small", f"for attempt {call.attempts + 1:,}")
    return tag("small", f"attempt {call.attempts:,}") if call.attempts > 1 else None


def _when(context: Context, job: JobReport, call: Call) -> Html | None:
    """Say when it runs next or, if it is over, when it ended."""
    is_over = call.state not in ("waiting", "running")
    at = ended_at(call.last_run) if is_over and call.last_run else call.next_run_at
    if at is None:
        return None
    return tag("span", format_relative(at, context.now), title=format_datetime(at, job.zone))


def _error(job: JobReport, name: str, call: Call, view: View) -> Html | None:
    return run_error(call.last_run, name, row_id(job.status), view) if call.last_run else None
