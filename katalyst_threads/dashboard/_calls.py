"""A task's running and next calls, and the look-up by key. Arguments are never shown."""

from collections.abc import Iterator
from itertools import islice

from .._base.errors import SchedulerError
from .._scheduler.task_access import calls_of
from .._status.job_report import JobReport
from ._call_table import call_table
from ._failed_calls import failed_calls
from ._html import Html, section, tag
from ._view import Context, View, row_id

_MOST_CALLS = 10


def call_sections(context: Context, job: JobReport, view: View) -> Iterator[Html]:
    """Render the look-up, then the calls that are failed, running and next."""
    status, row = job.status, row_id(job.status)
    key = view.query_of(row).key
    box = tag("input", name="key", value=key, placeholder="Its key", aria_label="Key of a call")
    form = view.form(row, "look-up", box, tag("button", "Look up"))
    if status.stale:
        yield section("Calls", tag("p.sentence.bad", "They could not be read."))
        return
    yield section("Find a call", form, _look_up(context, job, key, view) if key else None)
    lists = (("Running calls", "running", 0), ("Next calls", "waiting", status.waiting_calls))
    try:
        if status.failed_calls:
            yield failed_calls(context, job, view)
        reader = calls_of(context.supervisor, status.name).reader
        for heading, state, total in lists:
            if first := list(islice(reader.in_state(state), _MOST_CALLS)):
                more = tag("p", f"And {total - len(first):,} more.") if total > len(first) else None
                yield section(heading, call_table(context, job, heading, first, view), more)
    except SchedulerError as error:
        yield section("Calls", tag("p.sentence.bad", f"They could not be read. {error}"))


def _look_up(context: Context, job: JobReport, key: str, view: View) -> Html:
    try:
        reader = calls_of(context.supervisor, job.status.name).reader
        keys = dict.fromkeys(filter(None, (key, key.strip())))  # A key may have spaces of its own.
        call = next(filter(None, map(reader.get, keys)), None)
    except SchedulerError as error:
        return tag("p.sentence.bad", str(error))
    if call is None:
        return tag("p", "No call has the key ", tag("code", key.strip()), " now.")
    return call_table(context, job, "found", [call], view)
