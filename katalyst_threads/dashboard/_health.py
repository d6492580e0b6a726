"""The box at the top: whether all is well, and what is not."""

from collections import Counter

from .._hosting.formatting import counted
from .._jobs.reports import JobState
from .._status.report import Report
from ._html import Html, shortened, tag
from ._view import View, row_id

_MOST_SENTENCES = 5
_LONGEST_SENTENCE = 300


def verdict(report: Report) -> tuple[str, str]:
    """Return the headline, and the class that colours it."""
    health = report.health
    if health.problems:
        return counted(len(health.problems), "problem"), "bad"
    if health.warnings:
        return counted(len(health.warnings), "warning"), "doubtful"
    if report.processes_stale or any(job.status.stale for job in report.jobs):
        return "Partly out of date", "doubtful"
    return "All is well", "good"


def health_box(report: Report) -> Html:
    """Render the headline, the number of jobs in each state, and the first few sentences."""
    headline, tone = verdict(report)
    states = Counter(job.status.state for job in report.jobs)
    counts = [
        tag("li", tag("b", f"{states[each]:,}"), f" {each}") for each in JobState if states[each]
    ]
    if stale := sum(job.status.stale for job in report.jobs):
        counts.append(tag("li", tag("b", f"{stale:,}"), " stale"))
    if report.processes:
        label = counted(len(report.processes), "process", "processes")
        counts.append(tag("li", tag("a", label, href="#processes")))
    return tag(
        f"section.{tone}",
        tag("h2", headline),
        tag("ul.counts", *counts),
        tag("ul.sentences", *_sentences(report)),
        id="health",
        data_live=True,
    )


def _sentences(report: Report) -> list[Html]:
    found = [
        ("bad" if is_problem else "doubtful", text, job)
        for is_problem, text, job in sorted(report.findings(), key=lambda e: not e.is_problem)
        if is_problem or not (job and job.problems)
    ]
    items = []
    for tone, text, job in found[:_MOST_SENTENCES]:
        if job:
            row = row_id(job.status)
            link = f"{View(opened=(row,)).url()}#{row}"
            text = tag("a", shortened(text, _LONGEST_SENTENCE), href=link)
        items.append(tag(f"li.{tone}", text))
    if rest := found[_MOST_SENTENCES:]:
        link = View(trouble=True).url() if any(job for *_, job in rest) else "./health"
        items.append(tag("li", tag("a", f"And {len(rest):,} more", href=link)))
    return items
