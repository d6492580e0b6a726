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
from ._progress import progress_bar
from ._run_error import ended_at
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
        _state(context, job),
        _name(job),
        _next_run(job, now),
        _history_bars(status),
        _last_run(status, now),
        progress_bar(status.progress) if status.progress else None,
        *_sentences(job),
        _last_error(job, now),
    )
    tone, name = "bad" if job.problems else "doubtful" if job.warnings else "", row_id(status)
    # The controls come before what opens, so that they are one Tab from the summary.
    return tag(
        f"div.job.{tone}.{'stale' * status.stale}",
        tag("details", summary, id=name, open=name in view.opened),
        job_controls(job, view) if context.can_control else None,
        view.content_of(name, lambda: details(context, job, view)),
        data_key=name,
    )


def legend() -> Html:
    """Explain the bars."""
    items = [tag("li", tag(f"i.{each}.h4"), each) for each in Outcome if each != Outcome.SKIPPED]
    return tag("ul.legend", *items, aria_label="Legend: a taller bar is a longer run")


def _cell(kind: str, main: str, subtext: str | None = None) -> Html:
    return tag(f"span.cell.{kind}", main, tag("small", subtext) if subtext else None)


def _state(context: Context, job: JobReport) -> Html:
    status, report = job.status, context.report
    is_own = report.trouble_elsewhere and not job.is_shared
    return tag(
        "span.cell.state",
        tag(f"span.badge.{(word := _state_in_a_word(job))}", word),
        tag("span.mark.paused", "paused")
        if job.is_paused and status.state is JobState.RUNNING
        else None,
        tag("span.mark.doubtful", "stale", title="It could not be read") if status.stale else None,
        tag("small", "run requested") if job.run_requested else None,
        tag("small", f"only in {report.process}") if is_own else None,
    )


def _state_in_a_word(job: JobReport) -> str:
    status = job.status
    if status.state is JobState.RUNNING and job.retry_at and not job.is_task:
        return "retrying" if status.retrying else JobState.WAITING
    has_failed = any(run.outcome is not Outcome.SUCCESS for run in status.history[-1:])
    return "failed" if status.state is JobState.COMPLETED and has_failed else status.state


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
    if _is_unknown(status):
        return _cell("next", "unknown")
    calls = _waiting_calls(status) if job.is_task else None
    if status.state is JobState.QUEUED:
        limit, rate = job.limit, job.config.rate_limit
        if rate:
            return _cell("next.now", f"waiting for a turn at {rate.name}", calls)
        about = f"{limit.name}: {limit.size} at a time" if limit else None
        return _cell("next.now", "waiting for a place", ", ".join(filter(None, (about, calls))))
    if job.retry_at and not job.is_task:
        when = format_relative(job.retry_at, now)
        return _cell("next.now", f"again {when}", format_datetime(job.retry_at, job.zone))
    if status.running_for is not None:
        about = calls if status.waiting_calls else status.process and f"in {status.process}"
        return _cell("next.now", f"running for {format_timedelta(status.running_for)}", about)
    when = "none" if at is None else format_relative(at, now)
    return _cell("next", when, calls or (format_datetime(at, job.zone) if at else None))


def _waiting_calls(status: JobStatus) -> str:
    text = counted(status.waiting_calls, "waiting call")
    if status.backlog and status.backlog >= timedelta(seconds=1):
        return f"{text}, backlog {format_timedelta(status.backlog)}"
    return text


def _is_unknown(status: JobStatus) -> bool:
    """Tell whether this process may never have read the job, so that its zeros mean nothing."""
    return status.stale and not status.runs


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
        return _cell("last", "unknown" if _is_unknown(status) else "never")
    run = status.history[-1]
    took = tag("small", f"in {format_timedelta(run.duration)}")
    outcome = tag("span", tag(f"span.outcome.{run.outcome}", run.outcome), " ", took)
    return _cell("last", outcome, format_relative(ended_at(run), now))


def _sentences(job: JobReport) -> list[Html]:
    """Return the problems and warnings, but not a warning that only repeats the last error."""
    shown = (job.status.retrying,) if job.status.retrying else job.status.history[-1:]
    errors = [run.error.rstrip(".") for run in shown if run.error]
    warnings = [text for text in job.warnings if not any(error in text for error in errors)]
    return [
        *(tag("span.sentence.bad", text) for text in job.problems),
        *(tag("span.sentence.doubtful", text) for text in warnings),
        *(
            tag("span.sentence", f"Ended in {process} by {cause}.")
            for process, cause in job.ended_in[:3]
        ),
    ]


def _last_error(job: JobReport, now: datetime) -> Html | None:
    history, retrying = job.status.history, job.status.retrying
    if not (run := retrying or next((each for each in reversed(history) if each.error), None)):
        return None
    label = f"Last error, {format_relative(ended_at(run), now)}"
    if retrying:
        attempts = (
            f" of {job.config.retry.attempts:,}" if job.config.retry and not run.function else ""
        )
        label = f"Attempt {run.attempt:,}{attempts} failed {format_relative(ended_at(run), now)}"
        label += f", the next is {format_relative(job.retry_at, now)}" if job.retry_at else ""
    return tag(
        "span.error" if retrying or run is history[-1] else "span.error.past",
        tag("small", label),
        tag("code", shortened(run.error or "", _LONGEST_ERROR)),
    )
