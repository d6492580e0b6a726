"""The list of jobs: which ones, in what order, and how many at a time."""

from collections.abc import Callable, Sequence

from .._hosting.formatting import counted
from .._jobs.reports import JobState
from .._status.job_report import JobReport
from ._html import Html, tag
from ._view import View, row_id

_MOST_ROWS = 50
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

    hint = "Search by name or tag"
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


def listing(
    jobs: Sequence[JobReport], view: View, render: Callable[[JobReport, View], Html]
) -> Html:
    """Render one page of the jobs that the view chooses, trouble first."""
    ordered = sorted(jobs, key=lambda job: (not job.problems, not job.warnings, is_finished(job)))
    chosen = [job for job in ordered if _is_chosen(job, view)]
    # The list may have become shorter since the link was made.
    start = view.start if view.start < len(chosen) else 0
    on_page = _as_many_as_fit(chosen[start:], view, render)
    shown = {*(row_id(job.status) for job in on_page), *view.opened, *view.kept}
    rows = [render(job, view) for job in ordered if row_id(job.status) in shown]
    columns = tag("div.columns", *(tag("span", each) for each in _COLUMNS), aria_hidden="true")
    empty = tag("p.empty", "No jobs to show." if jobs else "No jobs are registered.")
    return tag(
        "section",
        columns,
        tag("div.card", *(rows or [empty]), id="jobs"),
        _pager(view, start, len(on_page), len(chosen), sum(map(is_finished, jobs))),
        id="listing",
        aria_label="Jobs",
        data_live=True,
    )


def _is_chosen(job: JobReport, view: View) -> bool:
    text = " ".join([job.status.name, *job.status.tags]).casefold()
    words = view.search.casefold().split()
    if not all(word in text for word in words):
        return False
    if view.trouble or view.finished:
        return (view.trouble and needs_a_look(job)) or (view.finished and is_finished(job))
    return bool(words) or not is_finished(job)


def _as_many_as_fit(
    jobs: list[JobReport], view: View, render: Callable[[JobReport, View], Html]
) -> list[JobReport]:
    size = 0
    for count, job in enumerate(jobs[:_MOST_ROWS]):
        size += len(render(job, view.closed()).encode(errors="backslashreplace"))
        if count and size > _MOST_BYTES:
            return jobs[:count]
    return jobs[:_MOST_ROWS]


def _pager(view: View, start: int, shown: int, total: int, finished: int) -> Html:
    def link(label: str, to: int) -> Html:
        return tag("a.button", label, href=view.closed().url(start=to), data_key=label)

    end, parts = start + shown, []
    if finished and not (view.trouble or view.finished or view.search.strip()):
        label = f"Show {counted(finished, 'finished job')}"
        parts.append(tag("a", label, href=View(finished=True).url(), data_key="finished"))
    if shown < total:
        parts.append(tag("span", f"{start + 1:,} to {end:,} of {counted(total, 'job')}"))
    if start:
        parts.append(link("Previous", max(0, start - (shown if end < total else _MOST_ROWS))))
    if end < total:
        parts.append(link("Next", end))
    return tag("nav.pager", *parts, aria_label="More jobs")
