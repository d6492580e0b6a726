"""What an open row shows: the facts, the stack, the last failure and the runs."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from .._base.stacks import stacks_of
from .._hosting.formatting import counted, format_datetime, format_relative, format_timedelta
from .._jobs.reports import RunRecord
from .._status.job_report import JobReport
from ._calls import call_sections
from ._html import Html, section, shortened, table, table_row, tag
from ._run_error import run_error
from ._view import Context, View, row_id

_LONGEST_LIST = 600


def details(context: Context, job: JobReport, view: View) -> Iterator[Html]:
    """Render the parts that a job has."""
    status = job.status
    facts = _facts(job, context.now)
    yield tag(
        "dl",
        *(tag("div", tag("dt", name), tag("dd", text), data_key=name) for name, text in facts),
    )
    if status.running_for is not None:
        yield section("Where it is now", _stack(job))
    if status.recent_failures:
        yield _last_failure(job, status.recent_failures[-1], context.now)
    if job.is_task:
        yield from call_sections(context, job, view)
    if status.history:
        yield section("Recent runs", _runs(job, status.history, view))
    recent = {(run.count, run.started_at) for run in status.history}
    if older := [
        run for run in status.recent_failures if (run.count, run.started_at) not in recent
    ]:
        yield section("Earlier failures", _runs(job, older, view))


def _facts(job: JobReport, now: datetime) -> Iterator[tuple[str, str]]:
    def when(moment: datetime) -> Html:
        exact = tag("small", format_datetime(moment, job.zone))
        return tag("span.cell", format_relative(moment, now), exact)

    status = job.status
    if status.failing_since:
        yield "Failing since", when(status.failing_since)
    yield "Last success", when(status.last_success_at) if status.last_success_at else "none"
    if status.next_run_at and status.running_for is not None:  # Otherwise the row says it.
        yield "Next run", when(status.next_run_at)
    outcomes = (
        counted(status.successes, "success", "successes"),
        counted(status.failures, "failure"),
        counted(status.timeouts, "timeout"),
        counted(status.skipped, "skipped tick"),
    )
    yield "In all", tag("span.cell", counted(status.runs, "run"), tag("small", ", ".join(outcomes)))
    if job.runs_in:
        yield "Runs in", shortened(", ".join(sorted(job.runs_in)), _LONGEST_LIST)
    if job.ended_in:
        ended = ", ".join(f"{process} (by {cause})" for process, cause in job.ended_in)
        yield "Ended in", shortened(ended, _LONGEST_LIST)
    if limit := job.limit:
        scope = " in each process" if limit.per_process else ""
        yield "Concurrency limit", f"{limit.name}: {limit.size} at a time{scope}"


def _stack(job: JobReport) -> Html:
    if stack := stacks_of([job.thread_id])[0] if job.thread_id else job.stack:
        return tag("pre", stack)
    return tag("p", "Its stack shows once the run is past its time limit, or has taken a minute.")


def _last_failure(job: JobReport, run: RunRecord, now: datetime) -> Html:
    about = (
        f" in run {run.count:,}",
        run.key and f", call {run.key}",
        run.process and f", in {run.process}",
        f", {format_relative(run.started_at, now)}",
    )
    text = run.traceback or run.error
    return section(
        "Last failure",
        tag("p", tag(f"span.outcome.{run.outcome}", run.outcome), *about),
        tag("pre", text) if text else None,
    )


def _runs(job: JobReport, runs: Sequence[RunRecord], view: View) -> Html:
    failures = {(run.count, run.started_at): run for run in job.status.recent_failures}
    rows = []
    for run in reversed(runs):
        run = failures.get((run.count, run.started_at), run)  # That one has the traceback.
        rows.append(
            table_row(
                f"{run.count} {run.started_at.timestamp()}",
                str(run.count),
                tag(f"span.outcome.{run.outcome}", run.outcome),
                format_datetime(run.started_at, job.zone),
                format_timedelta(run.duration),
                run.key if job.is_task else run.process,
                run_error(run, "run", row_id(job.status), view),
            )
        )
    where = "Call" if job.is_task else "Process"
    return table("runs", ("Run", "Outcome", "Started", "Took", where, "Error"), rows)
