"""`run`, `list` and `trigger`, once for the command line, Flask and Django."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from .._base.time import duration
from .._jobs.reports import RunRecord
from .._schedule.record import Outcome
from .._scheduler.scheduler import Scheduler
from .formatting import as_json, relative, stamp, table

HELP = {
    "run": "Run the jobs until a signal, then let them drain.",
    "list": "Show each job's schedule and next run, running nothing.",
    "trigger": "Run one job once, and no other.",
}


@contextmanager
def elapsing(seconds: float | None) -> Iterator[threading.Event]:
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
    report = scheduler._inspect()
    if json_wanted:
        return json.dumps([as_json(job.status) for job in report.jobs], indent=2)
    rows = [["JOB", "SCHEDULE", "NEXT RUN", "LAST RUN"]]
    for job in report.jobs:
        status, upcoming, last = job.status, str(job.status.state), "-"
        if at := status.next_run_at:
            upcoming = f"{stamp(at, job.zone)} ({relative(at, report.now)})"
        for run in status.history[-1:]:
            last = f"{run.outcome}, {relative(run.started_at, report.now)}"
        rows.append([status.name, status.schedule, upcoming, last])
    return "\n".join(table(rows)) if report.jobs else "No jobs are registered."


def trigger(scheduler: Scheduler, name: str) -> tuple[bool, str]:
    """Run one job once, as `run_now` does. Tell whether it succeeded, and what happened."""
    settings = scheduler._supervisor.settings
    began = threading.Event()
    runs: list[RunRecord] = []

    @contextmanager
    def mark_beginning() -> Iterator[None]:
        began.set()
        yield

    def stop_after(run: RunRecord) -> None:
        if began.is_set():  # Before that, it is another process's run that was found lost.
            runs.append(run)
            single.stop()

    single = scheduler.copy(
        name,
        store=settings.store,
        around=(mark_beginning, *settings.around),
        listeners=(*settings.listeners, stop_after),
    )
    if obstacle := single._inspect().jobs[0].obstacle:
        return False, obstacle
    single.handle(name).run_now()
    single.run()
    if not runs:
        return False, f'Job "{name}" was interrupted.'
    run = runs[0]
    text = f'Job "{run.name}": {run.outcome} after {run.duration.total_seconds():.3f} s'
    return run.outcome is Outcome.SUCCESS, f"{text}: {run.error}" if run.error else text
