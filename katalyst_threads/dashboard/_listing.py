"""The list of jobs: which ones, in what order, and how many at a time."""

import heapq
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from html import escape

from .._base.errors import SchedulerError
from .._hosting.formatting import counted
from .._jobs.reports import JobState
from .._scheduler.task_access import calls_of
from .._status.job_report import JobReport
from ._html import Html, tag
from ._row import row
from ._view import Context, View, row_id

_TAG = re.compile(r'\btag: *(?:"([^"]*)"|(\S+))')
_PAGE_SIZES = (50, 40, 25, 10, 5)
_MOST_BYTES = 66_000
"""Of closed rows. With long names and errors a page has fewer rows, so a refresh stays small."""
_COLUMNS = ("State", "Job", "Next run", "Recent runs", "Last run")


def needs_a_look(job: JobReport) -> bool:
    """Tell whether a job has a problem or a warning."""
    return bool(job.problems or job.warnings)


def is_finished(job: JobReport) -> bool:
    """Tell whether a job has ended without trouble, so that the list can leave it out."""
    state = job.status.state
    # A shared job is cancelled in one process only, and the others may still run it.
    ended = state is JobState.COMPLETED or (state is JobState.CANCELLED and not job.is_shared)
    return ended and not needs_a_look(job)


def toolbar(jobs: Sequence[JobReport], view: View) -> Html:
    """Render the search and the filters."""

    def checkbox(name: str, label: str, checked: bool, test: Callable[[JobReport], bool]) -> Html:
        count = tag("small", f"{sum(map(test, jobs)):,}", id=f"{name}-count", data_live=True)
        box = tag("input", type="checkbox", name=name, value="1", checked=checked)
        return tag("label", box, label, count)

    hint = "Search by name, or tag:NAME"
    return tag(
        "form",
        tag("input", type="search", name="q", value=view.search, placeholder=hint, aria_label=hint),
        checkbox("trouble", "Needs a look", view.trouble, needs_a_look),
        checkbox("finished", "Finished", view.finished, is_finished),
        tag("noscript", tag("button", "Search")),
        id="search",
        action="./",
        role="search",
    )


def listing(context: Context, view: View) -> Html:
    """Render one page of the jobs that the view chooses, trouble first."""
    jobs, render = context.report.jobs, partial(row, context)
    ordered = sorted(jobs, key=lambda job: (not job.problems, not job.warnings, is_finished(job)))
    chosen = [job for job in ordered if _is_chosen(job, view)]
    size = _page_size(chosen, lambda job: render(job, view.closed()))
    # The list may have become shorter since the link was made.
    start = view.start if view.start < len(chosen) else 0
    on_page = chosen[start : start + size]
    shown = {*(row_id(job.status) for job in on_page), *view.opened, *view.kept}
    rows = [render(job, view) for job in ordered if row_id(job.status) in shown]
    columns = tag("div.columns", *(tag("span", each) for each in _COLUMNS), aria_hidden="true")
    return tag(
        "section",
        columns,
        tag("div.card", *(rows or [_why_empty(context, view)]), id="jobs"),
        _pager(view, start, size, len(chosen), sum(map(is_finished, jobs))),
        id="listing",
        aria_label="Jobs",
        data_live=True,
    )


def _is_chosen(job: JobReport, view: View) -> bool:
    text = " ".join([job.status.name, *job.status.tags]).casefold()
    words, tags = view.search.casefold().split(), {each.casefold() for each in job.status.tags}
    wanted_tags = {"".join(each) for each in _TAG.findall(view.search.casefold())}
    others = _TAG.sub("", view.search.casefold()).split()
    if not (wanted_tags <= tags and all(word in text for word in others)):
        return False
    if view.trouble or view.finished:
        return (view.trouble and needs_a_look(job)) or (view.finished and is_finished(job))
    return bool(words) or not is_finished(job)


def _page_size(jobs: list[JobReport], render: Callable[[JobReport], Html]) -> int:
    """Return how many rows fit on any page. All pages have that many, whichever way one goes."""
    longest = heapq.nlargest(_PAGE_SIZES[0], jobs, key=_length_of_texts)
    sizes = [len(render(job).encode(errors="backslashreplace")) for job in longest]
    return next((each for each in _PAGE_SIZES if sum(sizes[:each]) <= _MOST_BYTES), 1)


def _length_of_texts(job: JobReport) -> int:
    status = job.status
    errors = [run.error for run in (*status.history, status.retrying) if run and run.error]
    texts = [
        *[status.name] * 3,
        status.description or "",
        *status.tags,
        *job.problems,
        *job.warnings,
    ]
    return len(escape("".join([*texts, *errors[-1:]])).encode(errors="replace")) + 20 * len(
        status.history
    )


def _why_empty(context: Context, view: View) -> Html:
    if not context.report.jobs:
        return tag("p.empty", "No jobs are registered.")
    tasks = [job.status for job in context.report.jobs if job.is_task and not job.status.stale]
    if not (tasks and (key := view.search.strip())):
        return tag("p.empty", "No jobs to show.")
    links = []
    with suppress(SchedulerError):
        names = calls_of(context.supervisor, tasks[0].name).reader.tasks_with(
            key, [e.name for e in tasks]
        )
        links = [
            tag("a", e.name, href=View().asking(row_id(e), key=key))
            for e in tasks
            if e.name in names
        ]
    if not links:
        return tag("p.empty", "No job has that name or tag, and no call has that key.")
    return tag(
        "p.empty", "A call has that key in ", *(part for e in links[:5] for part in (e, " "))
    )


def _pager(view: View, start: int, size: int, total: int, finished: int) -> Html:
    def link(label: str, to: int) -> Html:
        return tag("a.button", label, href=view.closed().url(start=to), data_key=label)

    end, parts = min(start + size, total), []
    if finished and not (view.trouble or view.finished or view.search.strip()):
        label = f"Show {counted(finished, 'finished job')}"
        parts.append(tag("a", label, href=View(finished=True).url(), data_key="finished"))
    if end - start < total:
        parts.append(tag("span", f"{start + 1:,} to {end:,} of {counted(total, 'job')}"))
    if start:
        parts.append(link("Previous", max(0, start - size)))
    if end < total:
        parts.append(link("Next", end))
    return tag("nav.pager", *parts, aria_label="More jobs")
