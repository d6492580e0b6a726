"""`run`, `list`, `trigger` and `calls`, once for the command line, Flask and Django."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from .._base.errors import SchedulerConfigurationError
from .._base.time import SECOND, duration
from .._execution.events import RunRecorded
from .._execution.job_context import JobContext
from .._schedule.record import FinishedRun, Outcome
from .._scheduler.host import Host
from .._scheduler.scheduler import Scheduler, supervisor_of
from .._scheduler.status import report_on
from .._scheduler.task_calls import TaskCalls
from .formatting import as_json, format_datetime, format_relative, table

HELP = {
    "run": "Run the jobs until a signal, then let them drain.",
    "list": "Show each job's schedule and next run, running nothing.",
    "trigger": "Run one job once, and no other.",
    "calls": "List a task's calls, soonest first, without their arguments.",
}


@contextmanager
def event_set_after(seconds: float | None) -> Iterator[threading.Event]:
    """Give an event for `run(until)` that is set after so many seconds, or never."""
    elapsed = threading.Event()
    limit = None if seconds is None else duration(seconds, "--for").total_seconds()
    timer = threading.Timer(limit or 0, elapsed.set)
    if limit is not None:
        timer.start()
    try:
        yield elapsed
    finally:
        timer.cancel()


def listing(scheduler: Scheduler, *, json_wanted: bool) -> str:
    """Describe each job, as a table or as JSON."""
    report = report_on(supervisor_of(scheduler))
    if json_wanted:
        return json.dumps([as_json(job.status) for job in report.jobs], indent=2)
    rows = [["JOB", "SCHEDULE", "NEXT RUN", "LAST RUN", "DESCRIPTION"]]
    for job in report.jobs:
        status, upcoming, last = job.status, str(job.status.state), "-"
        if at := status.next_run_at:
            upcoming = f"{format_datetime(at, job.zone)} ({format_relative(at, report.now)})"
        for run in status.history[-1:]:
            last = f"{run.outcome}, {format_relative(run.started_at, report.now)}"
        rows.append([status.name, status.schedule, upcoming, last, status.description or ""])
    if not any(job.status.description for job in report.jobs):
        rows[0][-1] = ""
    return "\n".join(table(rows)) if report.jobs else "No jobs are registered."


def calls(scheduler: Scheduler, name: str, *, failed: bool, json_wanted: bool) -> str:
    """Describe a task's calls, as a table or as JSON."""
    supervisor = supervisor_of(scheduler)
    with supervisor.process().lock:
        worker = supervisor.registry.named(name)
    if not worker.is_task:
        raise SchedulerConfigurationError(f'Job "{worker.name}" is no task. Use `list` for it.')
    found = TaskCalls(supervisor, worker.job).in_state("failed" if failed else None)
    if json_wanted:
        return json.dumps([as_json(call) for call in found], indent=2)
    zone = worker.job.config.time_zone or supervisor.settings.zone
    rows = [["KEY", "STATE", "SCHEDULE", "NEXT RUN", "LAST RUN"]]
    for call in found:
        upcoming = format_datetime(call.next_run_at, zone) if call.next_run_at else "-"
        run, key = call.last_run, call.key if call.key.isprintable() else repr(call.key)
        last = ": ".join(filter(None, (run.outcome, run.error))) if run else "-"
        rows.append([key, call.state, call.schedule, upcoming, last])
    if rows[1:]:
        return "\n".join(table(rows))
    why = "" if supervisor.settings.store else " Without a store, each process has only its own."
    return f'Task "{worker.name}" has no {"failed " * failed}calls.{why}'


def trigger(scheduler: Scheduler, name: str) -> tuple[bool, str]:
    """Run one job once, as `run_now` does. Tell whether it succeeded, and what happened."""
    own = supervisor_of(scheduler)
    single = scheduler.copy(name, store=own.process().store)  # Under test, that is none.
    supervisor_of(single).host = Host(is_under_test=own.host.is_under_test)
    if (worker := supervisor_of(single).registry.named(name)).is_task:
        raise SchedulerConfigurationError(
            f'Job "{worker.name}" is a task, which runs only its calls. Use `calls` to list them, '
            "and its schedule(...) or run_now(key) to run one."
        )
    runs: list[FinishedRun] = []

    def stop_after_run(job: JobContext, event: RunRecorded) -> None:
        runs.append(event.run)
        single.stop()

    supervisor_of(single).events.subscribe(RunRecorded, stop_after_run)
    (job,) = report_on(supervisor_of(single)).jobs
    if job.blocked_by:
        return False, job.blocked_by
    single.handle(name).run_now()
    single.run()
    if not runs:
        return False, f'Job "{name}" was interrupted.'
    run = runs[0]
    text = f'Job "{job.status.name}": {run.outcome} after {run.duration / SECOND:.3f} s'
    return run.outcome is Outcome.SUCCESS, f"{text}: {run.error}" if run.error else text
