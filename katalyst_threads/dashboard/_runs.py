"""A job's runs: the latest or, with `keep`, its history with a filter."""

from collections.abc import Iterable, Iterator
from datetime import time, timedelta
from itertools import islice, takewhile

from .._base.errors import SchedulerError
from .._hosting.formatting import describe_tick, format_datetime, format_timedelta, parse_time
from .._jobs.reports import RunRecord
from .._rules.record import Outcome
from .._scheduler.history import history_of
from .._status.job_report import JobReport
from ._html import Html, pager, section, table, table_row, tag
from ._run_error import run_error
from ._view import Context, Query, View, row_id

_PAGE = 20


def run_sections(context: Context, job: JobReport, view: View) -> Iterator[Html]:
    """Render what is known of a job's runs, newest first."""
    status = job.status
    if job.keeps_history and not status.stale:
        yield _history(context, job, view)
        return
    detailed = {(run.count, run.started_at): run for run in status.recent_failures}
    if recent := [detailed.pop((run.count, run.started_at), run) for run in status.history]:
        note = "With keep=, every run is listed with its process, and so are skipped ticks."
        hint = None if job.is_task or status.stale else tag("p", note)
        yield section("Recent runs", _table(job, reversed(recent), view), hint)
    if detailed:
        yield section("Earlier failures", _table(job, reversed(detailed.values()), view))


def _history(context: Context, job: JobReport, view: View) -> Html:
    row = row_id(job.status)
    form = _filter_form(job, query := view.query_of(row), view)
    try:
        found = _filtered(context, job, query)
        runs = list(islice(found, _PAGE))
        rest = list(islice(found, _PAGE))
    except SchedulerError as error:
        return section("History", form, tag("p.sentence.bad", str(error)))
    # The next page begins before a time, so runs that started together stay on one page.
    ties = list(takewhile(lambda each: each.started_at == runs[-1].started_at, rest))
    links = {"Newest": view.asking(row, before="")} if query.before else {}
    if len(rest) > len(ties) or len(rest) == _PAGE:
        links["Older"] = view.asking(row, before=runs[-1].started_at.isoformat())
    return section(
        "History",
        form,
        _table(job, runs + ties, view) if runs else tag("p", "There are no such runs."),
        pager(links),
    )


def _filtered(context: Context, job: JobReport, query: Query) -> Iterator[RunRecord]:
    since = parse_time(query.since, "From") if query.since else None
    until = parse_time(query.until, "To") if query.until else None
    if query.before:
        until = parse_time(query.before, "The page's start")
    elif until and until.time() == time():
        until += timedelta(days=1)  # The reader means that day too.
    key, outcome = query.of_key.strip() or None, query.outcome or None
    return history_of(context.supervisor, job.status.name, since, until, key, outcome)


def _filter_form(job: JobReport, query: Query, view: View) -> Html:
    options = [tag("option", each, selected=each == query.outcome) for each in Outcome]
    key = tag("input", name="of_key", value=query.of_key)
    return view.form(
        row_id(job.status),
        "filter",
        tag("label", "From", tag("input", type="date", name="since", value=query.since)),
        tag("label", "To", tag("input", type="date", name="until", value=query.until)),
        tag(
            "label",
            "Outcome",
            tag("select", tag("option", "any", value=""), *options, name="outcome"),
        ),
        tag("label", "Key", key) if job.is_task else None,
        tag("button", "Filter"),
    )


def _table(job: JobReport, runs: Iterable[RunRecord], view: View) -> Html:
    rows = [
        table_row(
            f"{run.count} {run.started_at.timestamp()} {run.key}",
            str(run.count or ""),
            _outcome(run),
            _call(run) if job.is_task else describe_tick(run, job.zone),
            _start(run, job),
            None if run.outcome is Outcome.SKIPPED else format_timedelta(run.duration),
            run_error(run, "run", row_id(job.status), view),
        )
        for run in runs
    ]
    what = "Call" if job.is_task else "For"
    return table("runs", ("Run", "Outcome", what, "Started", "Took", "Error"), rows)


def _outcome(run: RunRecord) -> Html:
    attempt = tag("small", f"attempt {run.attempt:,}") if run.attempt > 1 else None
    outcome = tag(f"span.outcome.{run.outcome}", run.outcome)
    return tag("span.cell", outcome, attempt) if attempt else outcome


def _call(run: RunRecord) -> Html:
    about = " · ".join(filter(None, (run.function, "manual" * run.manual)))
    return tag("span.cell", tag("code.key", run.key), about and tag("small", about))


def _start(run: RunRecord, job: JobReport) -> str:
    started = format_datetime(run.started_at, job.zone)
    return tag("span.cell", started, tag("small", f"in {run.process}")) if run.process else started
