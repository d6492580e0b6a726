"""The commands that show jobs, runs and calls."""

import json
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from ..._base.errors import shorten
from ..._jobs.reports import JobState, RunRecord
from ..._scheduler.history import history_of, known_runs
from ..._scheduler.reporting import report_on
from ..._scheduler.scheduler import Scheduler, supervisor_of
from ..._scheduler.steering import find_workers
from ..._scheduler.task_access import calls_of
from ..._status.job_report import JobReport
from ..._tasks.declaration import is_task
from ..formatting import (
    as_json,
    describe_tick,
    format_datetime,
    format_relative,
    format_timedelta,
    parse_time,
    printable,
    printable_table,
)
from .command import FAILED, Result

_FINISHED = (JobState.COMPLETED, JobState.CANCELLED)
_MOST_FINISHED_ROWS = 10
_LONGEST_SENTENCE = 80
_MOST_RUNS = 1000
_NO_STORE = " Without a store, each process has only its own."


class HistoryFilter(NamedTuple):
    """The options of the `history` command, as they were typed."""

    since: str | None
    until: str | None
    key: str | None
    outcome: str | None


def listing(scheduler: Scheduler, *, json_wanted: bool) -> str:
    """Describe each job, as a table or as JSON."""
    supervisor = supervisor_of(scheduler)
    report = report_on(supervisor, in_command=True)
    if json_wanted:
        return json.dumps([as_json(job.status) for job in report.jobs], indent=2)
    if not report.jobs:
        return "No jobs are registered."
    shown, notes = report.jobs, []
    finished = Counter(job.status.state for job in shown if job.status.state in _FINISHED)
    if finished.total() > _MOST_FINISHED_ROWS:
        shown = tuple(job for job in shown if job.status.state not in _FINISHED)
        counts = " and ".join(f"{count:,} {state}" for state, count in finished.items())
        notes.append(f"Not shown: {counts} jobs. `list --json` gives them all.")
    if stale := [job for job in report.jobs if job.status.stale]:
        notes.append(printable(f"Stale rows may be out of date. {_why_stale(stale[0])}"))
    columns = ["JOB", "SCHEDULE", "NEXT RUN", "LAST RUN"]
    if supervisor.process().store:  # Without one, a command knows of no process that runs a job.
        columns.append("STATE")
    if any(job.schedule_in_words for job in shown):
        columns.append("IN WORDS")
    if any(job.status.description for job in shown):
        columns.append("DESCRIPTION")
    cells = [_job_cells(job, report.now) for job in shown]
    rows = [columns, *([each[column] for column in columns] for each in cells)]
    return "\n".join([*printable_table(rows), *notes])


def history(scheduler: Scheduler, name: str, wanted: HistoryFilter, *, json_wanted: bool) -> Result:
    """Describe a job's latest runs and failures, or those that a filter finds, oldest first."""
    supervisor = supervisor_of(scheduler)
    name = find_workers(supervisor, name)[0].name
    jobs = report_on(supervisor, in_command=True).jobs
    job = next(each for each in jobs if each.status.name == name)
    if job.status.stale:
        error = f'The history of job "{name}" could not be read. {_why_stale(job)}'
        return Result(error=error, status=FAILED)
    runs, notes = known_runs(job.status), []
    if is_filtered := any(each is not None for each in wanted):
        since, until = (
            None if text is None else parse_time(text, flag)
            for flag, text in (("--since", wanted.since), ("--until", wanted.until))
        )
        found = history_of(supervisor, name, since, until, wanted.key, wanted.outcome)
        runs = list(islice(found, None if json_wanted else _MOST_RUNS))[::-1]
        if next(found, None):
            notes.append(f"These are the latest {_MOST_RUNS:,}. --json gives them all.")
        if not job.keeps_history:
            notes.append("Without keep=, only its latest runs and failures are known.")
    if json_wanted:
        return Result(json.dumps([as_json(run) for run in runs], indent=2))
    why = "" if supervisor.settings.store else _NO_STORE
    none = f'Job "{name}" has no {"such" if is_filtered else "recorded"} runs.{why}'
    return Result("\n".join([*(_history_lines(job, runs) if runs else [none]), *notes]))


def calls(scheduler: Scheduler, name: str, *, failed: bool, json_wanted: bool) -> str:
    """Describe a task's calls, as a table or as JSON."""
    supervisor = supervisor_of(scheduler)
    (worker,) = find_workers(supervisor, name)
    found = calls_of(supervisor, name).reader.in_state("failed" if failed else None)
    if json_wanted:
        return json.dumps([as_json(call) for call in found], indent=2)
    zone = worker.job.config.time_zone or supervisor.settings.zone
    names_functions = is_task(worker.job) and worker.job.config_of is not None
    rows = [["KEY", "STATE", "FUNCTION" if names_functions else "SCHEDULE", "NEXT RUN", "LAST RUN"]]
    for call in found:
        upcoming = format_datetime(call.next_run_at, zone) if call.next_run_at else "-"
        run, key = call.last_run, call.key if call.key.isprintable() else repr(call.key)
        last = ": ".join(filter(None, (run.outcome, run.error))) if run else "-"
        rows.append([key, call.state, call.function or call.schedule, upcoming, last])
    if rows[1:]:
        return "\n".join(printable_table(rows))
    why = "" if supervisor.settings.store else _NO_STORE
    return f'Task "{worker.name}" has no {"failed " * failed}calls.{why}'


def _why_stale(job: JobReport) -> str:
    return job.blocked_by or "The store did not answer."


def _job_cells(job: JobReport, now: datetime) -> dict[str, str]:
    status, upcoming, last = job.status, str(job.status.state), "-"
    if at := status.next_run_at:
        upcoming = f"{format_datetime(at, job.zone)} ({format_relative(at, now)})"
    for run in status.history[-1:]:
        last = f"{run.outcome}, {format_relative(run.started_at, now)}"
    state = f"{status.state} in {status.process}" if status.process else str(status.state)
    notes = [f"ended by {cause} in {process}" for process, cause in job.ended_in]
    notes += ["run requested"] * job.run_requested + ["stale"] * status.stale
    return {
        "JOB": status.name,
        "SCHEDULE": status.schedule,
        "NEXT RUN": upcoming,
        "LAST RUN": last,
        "STATE": f"{state} ({', '.join(notes)})" if notes else state,
        "IN WORDS": shorten(job.schedule_in_words or "", _LONGEST_SENTENCE),
        "DESCRIPTION": status.description or "",
    }


def _history_lines(job: JobReport, runs: Sequence[RunRecord]) -> list[str]:
    rows = [
        [
            "RUN",
            "STARTED",
            "DURATION",
            "OUTCOME",
            "PROCESS",
            "KEY" if job.is_task else "FOR",
            "ERROR",
        ]
    ]
    for run in runs:
        started, took = format_datetime(run.started_at, job.zone), format_timedelta(run.duration)
        call = " ".join(filter(None, (run.key, run.function))) or "-"
        what = call if job.is_task else describe_tick(run, job.zone)
        number, process = str(run.count or "-"), run.process or "-"
        rows.append([number, started, took, run.outcome, process, what, run.error or ""])
    heading, *lines = printable_table(rows)
    result = [heading]
    for run, line in zip(runs, lines, strict=True):
        result.append(line)
        if run.traceback:
            result += [f"    {each}" for each in run.traceback.rstrip().split("\n")]
    return result
