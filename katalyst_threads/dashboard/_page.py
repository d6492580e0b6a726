"""The dashboard's HTML, rendered on the server.

Job names, tags and error messages can contain anything, so all markup is built with `_tag`, which
escapes every string that is not marked as `_Html`. The style and the script are inlined, so the
page loads no other files, and the Content-Security-Policy allows just those two by their hashes.
To refresh, `page.js` fetches this same page again, so there is no second renderer in JavaScript.
"""

import base64
import hashlib
import math
from collections import Counter
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from html import escape
from importlib.resources import files

from .._base.stacks import stacks_of
from .._hosting.formatting import format_datetime, format_relative, format_timedelta
from .._jobs.reports import JobState, JobStatus, RunRecord
from .._schedule.record import HISTORY, Outcome
from .._scheduler.status import JobReport, Report

_STYLE, _SCRIPT = (
    files(__package__).joinpath(name).read_text("utf-8") for name in ("page.css", "page.js")
)
_PROBLEMS_SHOWN = 6
_BAR_HEIGHTS = 8  # page.css has a class for each height, h1 to h8.


def _csp_hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


POLICY = (
    f"default-src 'none'; style-src {_csp_hash(_STYLE)}; script-src {_csp_hash(_SCRIPT)}; "
    "connect-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'self'"
)
"""The value of the Content-Security-Policy header."""


class _Html(str):
    """A string of trusted markup, which `_tag` does not escape."""

    __slots__ = ()


def _tag(selector: str, *children: str | None, **attributes: str) -> _Html:
    """Build an HTML element from a selector such as `span.badge.running`.

    Children that are `None` or empty are left out. An underscore in an attribute's name becomes a
    hyphen, so `aria_label` is written as `aria-label`.
    """
    name, *classes = selector.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
    pairs = "".join(
        f' {key.replace("_", "-")}="{escape(value)}"' for key, value in attributes.items()
    )
    inner = "".join(each if isinstance(each, _Html) else escape(each) for each in children if each)
    return _Html(
        f"<{name}{pairs}>"
        if name in ("input", "link", "meta")
        else f"<{name}{pairs}>{inner}</{name}>"
    )


def page(report: Report, base: str, opened: Collection[str]) -> str:
    """Render the whole page.

    Args:
        report: The status of the scheduler and its jobs.
        base: The prefix for links to the dashboard's other routes.
        opened: The element ids of the rows that the user has expanded. Only those rows include
            their details, which keeps the page small when there are many jobs.
    """
    count = len(report.health.problems)
    headline = f"{count} problem{'s' * (count > 1)}" if count else "All is well"
    head = _tag(
        "head",
        _tag("meta", charset="utf-8"),
        _tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        _tag("link", rel="icon", href="data:,"),
        _tag("title", f"{headline} · Jobs"),
        _tag("style", _Html(_STYLE)),
    )
    links = [_tag("a", name, href=base + name) for name in ("status.json", "health")]
    columns = ("State", "Job", "Next run", "Recent runs", "Last run")
    body = _tag(
        "main",
        _tag(
            "header",
            _tag("h1", "Jobs"),
            _tag("p", f"As of {format_datetime(report.now, UTC)}", id="as-of"),
            _tag("nav", *links),
        ),
        _tag(
            "p",
            "The server does not answer, so this page is out of date.",
            id="stale",
            role="alert",
            hidden="",
        ),
        _health(report, headline),
        _toolbar(),
        _tag("div.columns", *(_tag("span", each) for each in columns), aria_hidden="true"),
        _tag("div", *(_job(job, report.now, opened) for job in report.jobs), id="jobs"),
        _tag("p", "No jobs to show.", id="empty"),
    )
    return "<!doctype html>" + _tag(
        "html", head, _tag("body", body, _tag("script", _Html(_SCRIPT))), lang="en"
    )


def _health(report: Report, headline: str) -> _Html:
    problems = [_tag("li", each) for each in report.own_problems]
    problems += [
        _tag("li", _tag("a", each, href=f"#{_row_id(job.status)}"))
        for job in report.jobs
        for each in job.problems
    ]
    if (more := len(problems) - _PROBLEMS_SHOWN) > 1:
        problems[_PROBLEMS_SHOWN:] = [_tag("li", f"And {more} more: tick “Needs a look”.")]
    states = Counter(job.status.state for job in report.jobs)
    counts = [
        _tag("li", _tag("b", str(states[each])), f" {each}") for each in JobState if states[each]
    ]
    return _tag(
        "section.bad" if problems else "section.good",
        _tag("h2", headline),
        _tag("ul.counts", *counts),
        _tag("ul.problems", *problems) if problems else None,
        id="health",
    )


def _toolbar() -> _Html:
    legend = [_tag("li", _tag(f"i.{each}.h4"), each) for each in Outcome]
    return _tag(
        "div.toolbar",
        _tag(
            "input",
            type="search",
            id="filter",
            placeholder="Filter by name or tag",
            aria_label="Filter by name or tag",
        ),
        _tag("label", _tag("input", type="checkbox", id="troubled"), "Needs a look"),
        _tag("ul.legend", *legend, aria_label="Legend: a taller bar is a longer run"),
    )


def _job(job: JobReport, now: datetime, opened: Collection[str]) -> _Html:
    status, at, key = job.status, job.status.next_run_at, _row_id(job.status)
    tags = sorted(status.tags)
    summary = _tag(
        "summary",
        _cell(
            "state",
            _tag(f"span.badge.{status.state}", status.state),
            None if status.running_for is None else f"for {format_timedelta(status.running_for)}",
        ),
        _cell(
            "name",
            _tag("span", _tag("b", status.name), *(_tag("span.tag", each) for each in tags)),
            " · ".join(filter(None, (status.schedule, status.description))),
        ),
        _cell("next", format_relative(at, now), format_datetime(at, job.zone))
        if at
        else _cell("next", "none", None),
        _history_bars(status),
        _last_run(status, now),
        *(_tag("span.problem", each) for each in job.problems),
        *(_tag("span.warning", each) for each in job.warnings if not status.consecutive_failures),
        _last_error(status, now),
    )
    needs_attention = job.problems or job.warnings or status.consecutive_failures
    return _tag(
        "details.troubled" if needs_attention else "details",
        summary,
        _tag("div.more", *(_details(job) if key in opened else ["Loading…"])),
        id=key,
        data_search=" ".join([status.name, *tags]),
        **({"open": ""} if key in opened else {}),
    )


def _cell(kind: str, main: str, subtext: str | None) -> _Html:
    return _tag(
        f"span.cell.{kind}", _tag("span", main), _tag("small", subtext) if subtext else None
    )


def _history_bars(status: JobStatus) -> _Html:
    """Draw one bar for each recent run, with a height relative to the longest of them."""
    longest = max((run.duration for run in status.history), default=None) or timedelta.max
    bars = [
        _tag(
            f"i.{run.outcome}.h{max(1, math.ceil(_BAR_HEIGHTS * (run.duration / longest)))}",
            title=f"Run {run.count}: {run.outcome}, {format_timedelta(run.duration)}",
        )
        for run in status.history
    ]
    outcomes = Counter(run.outcome for run in status.history)
    label = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()) or "none"
    return _tag("span.strip", *bars, role="img", aria_label=f"Latest {HISTORY} runs: {label}")


def _outcome(run: RunRecord) -> _Html:
    return _tag(f"span.outcome.{run.outcome}", run.outcome)


def _last_run(status: JobStatus, now: datetime) -> _Html:
    if not status.history:
        return _cell("last", "never", None)
    run = status.history[-1]
    took = _tag("small", f" in {format_timedelta(run.duration)}".replace(" ", "\N{NO-BREAK SPACE}"))
    return _cell("last", _tag("span", _outcome(run), took), format_relative(run.started_at, now))


def _last_error(status: JobStatus, now: datetime) -> _Html | None:
    run = next((each for each in reversed(status.history) if each.error), None)
    if run is None:
        return None
    kind = "span.error" if run is status.history[-1] else "span.error.past"
    return _tag(
        kind,
        _tag("small", f"Last error, {format_relative(run.started_at, now)}"),
        _tag("code", run.error),
    )


def _details(job: JobReport) -> list[_Html]:
    status = job.status
    totals = ("runs", "successes", "failures", "timeouts", "skipped")
    parts = [
        _tag(
            "ul.counts",
            *(_tag("li", _tag("b", f"{getattr(status, each):,}"), f" {each}") for each in totals),
        )
    ]
    if job.thread_id and (stack := stacks_of([job.thread_id])[0]):
        parts += [_tag("h3", "Where it is now"), _tag("pre", stack)]
    rows = [
        (
            str(run.count),
            _outcome(run),
            format_datetime(run.started_at, job.zone),
            format_timedelta(run.duration),
            _tag("code", run.error),
        )
        for run in reversed(status.history)
    ]
    if rows:
        header_row = _tag(
            "tr", *(_tag("th", each) for each in ("Run", "Outcome", "Started", "Took", "Error"))
        )
        parts.append(
            _tag(
                "table",
                header_row,
                *(_tag("tr", *(_tag("td", cell) for cell in row)) for row in rows),
            )
        )
    return parts


def _row_id(status: JobStatus) -> str:
    """Return an element id that is stable across refreshes, and valid whatever the job's name."""
    return "job-" + hashlib.sha256(status.name.encode()).hexdigest()[:12]
