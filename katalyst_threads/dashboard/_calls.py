"""A task's next and failed calls, and the look-up by key. Arguments are never shown."""

from collections.abc import Iterator, Sequence
from itertools import islice

from .._base.errors import SchedulerError
from .._hosting.formatting import format_datetime, format_relative
from .._jobs.reports import Call
from .._scheduler.task_access import calls_of
from .._status.job_report import JobReport
from ._controls import call_controls
from ._html import Html, section, table, table_row, tag
from ._run_error import run_error
from ._view import Context, View, row_id

_MOST_CALLS = 10


def call_sections(context: Context, job: JobReport, view: View) -> Iterator[Html]:
    """Render the look-up, then the calls that are failed, running and next."""
    status = job.status
    key = view.key if view.task == row_id(status) else ""
    found = _look_up(context, job, key, view) if key else None
    yield section("Find a call", _look_up_form(job, key, view), found)
    lists = (
        ("Failed calls", "failed", status.failed_calls),
        ("Running calls", "running", 0),
        ("Next calls", "waiting", status.waiting_calls),
    )
    try:
        calls = calls_of(context.supervisor, status.name)
        for heading, state, total in lists:
            if first := list(islice(calls.reader.in_state(state), _MOST_CALLS)):
                more = tag("p", f"And {total - len(first):,} more.") if total > len(first) else None
                yield section(heading, _table(context, job, heading, first, view), more)
    except SchedulerError as error:
        yield section("Calls", tag("p.sentence.bad", f"They could not be read. {error}"))


def _look_up_form(job: JobReport, key: str, view: View) -> Html:
    row = row_id(job.status)
    fields = [*view.only(row).fields(), ("task", row)]
    return tag(
        "form.look-up",
        *(tag("input", type="hidden", name=name, value=value) for name, value in fields),
        tag("input", name="key", value=key, placeholder="Its key", aria_label="Key of a call"),
        tag("button", "Look up"),
        action=f"./#{row}",
    )


def _look_up(context: Context, job: JobReport, key: str, view: View) -> Html:
    try:
        call = calls_of(context.supervisor, job.status.name).reader.get(key)
    except SchedulerError as error:
        return tag("p.sentence.bad", str(error))
    if call is None:
        return tag(
            "p", "No call has the key ", tag("code", key), ". One that succeeded is removed."
        )
    return _table(context, job, "found", [call], view)


def _table(context: Context, job: JobReport, name: str, calls: Sequence[Call], view: View) -> Html:
    rows = []
    for call in calls:
        at, run = call.next_run_at, call.last_run
        exact = format_datetime(at, job.zone) if at else None
        rows.append(
            table_row(
                call.key,
                tag("code.key", call.key),
                tag(f"span.outcome.{call.state}", call.state),
                call.function or call.schedule,
                tag("span", format_relative(at, context.now), title=exact) if at else None,
                run_error(run, name, row_id(job.status), view) if run else None,
                call_controls(job, call, view) if context.can_control else None,
            )
        )
    return table("calls", ("Key", "State", "Schedule", "Next run", "Last error", ""), rows)
