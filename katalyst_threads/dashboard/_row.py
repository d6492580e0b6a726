"""A job's row in the list: what can be seen without opening it."""

import math
from collections import Counter
from datetime import datetime, timedelta

from .._hosting.formatting import counted, format_datetime, format_relative, format_timedelta
from .._jobs.reports import JobState, JobStatus
from .._rules.record import Outcome
from .._status.job_report import JobReport
from ._controls import job_controls
from ._details import details
from ._html import Html, shortened, tag
from ._view import Context, View, row_id

_BAR_HEIGHTS = 8  # page.css has a class for each height, h1 to h8.
_MOST_TAGS = 8
_LONGEST_ERROR = 240
_LONGEST_SENTENCE = 240


def row(context: Context, job: JobReport, view: View) -> Html:
    """Render a job, with its details if it is open."""
    status, now = job.status, context.now
    summary = tag(
        "summary",
        _state(job),
        _name(job),
        _next_run(job, now),
        _history_bars(status),
        _last_run(status, now),
        *_sentences(job),
        _last_error(status, now),
    )
    tone = "bad" if job.problems else "doubtful" if job.warnings else ""
    return tag(
        f"div.job.{tone}.{'stale' * status.stale}",
        view.fold(row_id(status), summary, lambda: details(context, job, view)),
        job_controls(job, view) if context.can_control else None,
        data_key=row_id(status),
    )


def legend() -> Html:
    """Explain the bars."""
    items = [tag("li", tag(f"i.{each}.h4"), each) for each in Outcome]
    return tag("ul.legend", *items, aria_label="Legend: a taller bar is a longer run")


def _cell(kind: str, main: str, subtext: str | None = None) -> Html:
    return tag(f"span.cell.{kind}", main, tag("small", subtext) if subtext else None)


def _state(job: JobReport) -> Html:
    status = job.status
    return tag(
        "span.cell.state",
        tag(f"span.badge.{status.state}", status.state),
        tag("span.mark.paused", "paused")
        if job.is_paused and status.state is JobState.RUNNING
        else None,
        tag("span.mark.doubtful", "stale", title="It could not be read") if status.stale else None,
        tag("small", "run requested") if job.run_requested else None,
    )


def _name(job: JobReport) -> Html:
    status = job.status
    tags = [tag("span.tag", each) for each in sorted(status.tags)[:_MOST_TAGS]]
    if more := len(status.tags) - len(tags):
        tags.append(tag("span.tag", f"+{more}"))
    in_words = shortened(job.schedule_in_words or "", _LONGEST_SENTENCE)
    subtext = " · ".join(filter(None, (status.schedule, in_words, status.description)))
    return _cell("name", tag("span", tag("b", status.name), *tags), subtext)


def _next_run(job: JobReport, now: datetime) -> Html:
    """Say when it runs next or, since that has to wait, what it is doing now."""
    status, at = job.status, job.status.next_run_at
    if status.state is JobState.QUEUED:
        limit = f"{job.limit.name}: {job.limit.size} at a time" if job.limit else None
        return _cell("next.now", "waiting for a place", limit)
    if status.running_for is not None:
        where = status.process and f"in {status.process}"
        return _cell("next.now", f"running for {format_timedelta(status.running_for)}", where)
    when = "none" if at is None else format_relative(at, now)
    if job.is_task:
        return _cell("next", when, counted(status.waiting_calls, "waiting call"))
    return _cell("next", when, format_datetime(at, job.zone) if at else None)


def _history_bars(status: JobStatus) -> Html:
    """Draw one bar for each recent run, with a height relative to the longest of them."""
    longest = max((run.duration for run in status.history), default=None) or timedelta.max
    bars = []
    for run in status.history:
        height = max(1, math.ceil(_BAR_HEIGHTS * (run.duration / longest)))
        outcome = "" if run.outcome is Outcome.SUCCESS else run.outcome  # It saves bytes.
        bars.append(tag(f"i.{outcome}.h{height}"))
    outcomes = Counter(run.outcome for run in status.history)
    label = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()) or "none"
    return tag("span.strip", *bars, role="img", aria_label=f"Recent runs: {label}")


def _last_run(status: JobStatus, now: datetime) -> Html:
    if not status.history:
        return _cell("last", "never")
    run = status.history[-1]
    took = tag("small", f"in {format_timedelta(run.duration)}")
    outcome = tag("span", tag(f"span.outcome.{run.outcome}", run.outcome), " ", took)
    return _cell("last", outcome, format_relative(run.started_at, now))


def _sentences(job: JobReport) -> list[Html]:
    """Return the problems and warnings, but not a warning that only repeats the last error."""
    errors = [run.error.rstrip(".") for run in job.status.history[-1:] if run.error]
    warnings = [text for text in job.warnings if not any(error in text for error in errors)]
    return [
        *(tag("span.sentence.bad", text) for text in job.problems),
        *(tag("span.sentence.doubtful", text) for text in warnings),
        *(
            tag("span.sentence", f"Ended in {process} by {cause}.")
            for process, cause in job.ended_in[:3]
        ),
    ]


def _last_error(status: JobStatus, now: datetime) -> Html | None:
    run = next((each for each in reversed(status.history) if each.error), None)
    if run is None:
        return None
    return tag(
        "span.error" if run is status.history[-1] else "span.error.past",
        tag("small", f"Last error, {format_relative(run.started_at, now)}"),
        tag("code", shortened(run.error or "", _LONGEST_ERROR)),
    )
