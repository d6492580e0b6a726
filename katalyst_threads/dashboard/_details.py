"""What an open row shows: the facts, the stack, the last failure and the runs."""

from collections.abc import Iterator
from datetime import datetime

from .._base.stacks import stacks_of
from .._hosting.formatting import counted, format_datetime, format_relative, format_timedelta
from .._jobs.reports import JobStatus, RunRecord
from .._rules.record import Outcome
from .._status.job_report import JobReport
from ._calls import call_sections
from ._html import Html, section, shortened, tag
from ._run_error import ended_at
from ._runs import run_sections
from ._view import Context, View

_LONGEST_LIST = 600


def details(context: Context, job: JobReport, view: View) -> Iterator[Html]:
    """Render the parts that a job has."""
    status = job.status
    facts = _facts(job, context.now)
    yield tag(
        "dl",
        *(tag("div", tag("dt", name), tag("dd", text), data_key=name) for name, text in facts),
    )
    if status.running_for is not None and (job.is_task or not job.retry_at):
        yield section("Where it is now", _stack(job))
    if run := status.retrying or _last_unsuccessful(status):
        yield _failure(run, is_retried=run is status.retrying, now=context.now)
    if job.is_task:
        yield from call_sections(context, job, view)
    yield from run_sections(context, job, view)


def _facts(job: JobReport, now: datetime) -> Iterator[tuple[str, str]]:
    def when(moment: datetime) -> Html:
        exact = tag("small", format_datetime(moment, job.zone))
        return tag("span.cell", format_relative(moment, now), exact)

    status = job.status
    if status.failing_since:
        yield "Failing since", when(status.failing_since)
    yield "Last success", when(status.last_success_at) if status.last_success_at else "none"
    if status.running_for is not None:
        yield "Started", when(now - status.running_for)
        if not job.is_task and not job.retry_at and (at := status.next_run_at):
            earliest = tag("small", f"not before {format_datetime(max(at, now), job.zone)}")
            yield "Next run", tag("span.cell", "after this one", earliest)
    if time_limit := job.config.max_execution_time:
        yield "Time limit", format_timedelta(time_limit)
    if job.last_missed_at:
        yield "Last missed tick", when(job.last_missed_at)
    outcomes = [
        counted(status.successes, "success", "successes"),
        counted(status.failures, "failure"),
        counted(status.timeouts, "timeout"),
        counted(status.skipped, "skipped tick"),
    ]
    if retried := status.failed_attempts - status.failures - status.timeouts:
        outcomes.append(f"{counted(retried, 'failed attempt')} retried")
    yield "In all", tag("span.cell", counted(status.runs, "run"), tag("small", ", ".join(outcomes)))
    if job.runs_in:
        yield "Runs in", shortened(", ".join(sorted(job.runs_in)), _LONGEST_LIST)
    if job.ended_in:
        ended = ", ".join(f"{process} (by {cause})" for process, cause in job.ended_in)
        yield "Ended in", shortened(ended, _LONGEST_LIST)
    if limit := job.limit:
        scope = " in each process" if limit.per_process else ""
        yield "Concurrency limit", f"{limit.name}: {limit.size} at a time{scope}"
    if rate := job.config.rate_limit:
        yield "Rate limit", f"{rate.name}: {rate.count:,} in {format_timedelta(rate.per)}"


def _stack(job: JobReport) -> Html:
    if stack := stacks_of([job.thread_id])[0] if job.thread_id else job.stack:
        return tag("pre", stack)
    return tag("p", "Its stack shows once the run is past its time limit, or has taken a minute.")


def _last_unsuccessful(status: JobStatus) -> RunRecord | None:
    """Return the last run that went wrong or, if there is none, the last that was cancelled."""
    runs = status.recent_failures[::-1]
    return next((e for e in runs if e.outcome is not Outcome.CANCELLED), runs[0] if runs else None)


def _failure(run: RunRecord, *, is_retried: bool, now: datetime) -> Html:
    about = (
        f" in attempt {run.attempt:,} of run {run.count:,}"
        if is_retried
        else f" in run {run.count:,}",
        run.key and f", call {run.key}",
        run.function and f" ({run.function})",
        run.process and f", in {run.process}",
        f", {format_relative(ended_at(run), now)}",
    )
    heading = "Last cancelled run" if run.outcome is Outcome.CANCELLED else "Last failure"
    text = run.traceback or run.error
    return section(
        "Last failed attempt" if is_retried else heading,
        tag("p", tag(f"span.outcome.{run.outcome}", run.outcome), *about),
        tag("pre", text) if text else None,
    )
