"""The `trigger` command: one run of one job, in this process."""

from datetime import time, timedelta

from ..._base.errors import SchedulerConfigurationError, show
from ..._base.time import SECOND, Micros, as_datetime, micros
from ..._engine.events import RunRecorded
from ..._engine.job_context import JobContext
from ..._rules.record import FinishedRun, Outcome
from ..._scheduler.history import known_runs
from ..._scheduler.placement import Host, Placement
from ..._scheduler.reporting import report_on
from ..._scheduler.scheduler import Scheduler, supervisor_of
from ..._status.job_report import JobReport
from ..._tasks.call_options import instant
from ..._tasks.declaration import is_task
from ..formatting import format_datetime, parse_time
from .command import FAILED, Result


def trigger(scheduler: Scheduler, name: str, at: str | None) -> Result:
    """Run one job once in this process, as `run_now` does or for a tick, and say what happened."""
    own = supervisor_of(scheduler)
    single = scheduler.copy(name, store=own.process().store)  # Under test, that is none.
    supervisor = supervisor_of(single)
    supervisor.host = Host(is_under_test=own.host.is_under_test, is_eager=own.host.is_eager)
    supervisor.placement = Placement()
    supervisor.has_heartbeat = False  # Or `health` would take it for a process that runs the job.
    if is_task((worker := supervisor.registry.named(name)).job):
        raise SchedulerConfigurationError(
            f'Job "{worker.name}" is a task, which runs only its calls. Use `calls` to list them, '
            "and `retry` to run one."
        )
    runs: list[FinishedRun] = []

    def stop_after_run(job: JobContext, event: RunRecorded) -> None:
        runs.append(event.run)
        single.stop()

    supervisor.events.subscribe(RunRecorded, stop_after_run)
    (job,) = report_on(supervisor).jobs
    if job.blocked_by:
        return Result(error=job.blocked_by, status=FAILED)
    what = f'Job "{job.status.name}"'
    if at is not None:
        worker.request.tick = tick = _tick_at(job, at)
        what += f" for {format_datetime(as_datetime(tick), job.zone)}"
        if _match_from(job, tick) not in (tick, None):
            supervisor.log.emit("WARNING", "{}: that is no tick, so it has no checkpoint.", what)
    single.handle(name).run_now()
    single.run()
    if not runs:
        return Result(error=f"{what} was interrupted.", status=FAILED)
    ended = runs[0]
    text = f"{what}: {ended.outcome} after {ended.duration / SECOND:.3f} s"
    text += f": {ended.error}" if ended.error else ""
    return Result(text) if ended.outcome is Outcome.SUCCESS else Result(error=text, status=FAILED)


def _tick_at(job: JobReport, text: str) -> Micros:
    """Read `--at`. A tick that is off by a microsecond would miss its checkpoint."""
    moment = parse_time(text, "--at")
    tick = instant(moment, job.zone, "--at")
    is_date = moment.time() == time() and ":" not in text
    if is_date and (match := _match_from(job, tick)) not in (tick, None):
        example = as_datetime(match or 0).astimezone(job.zone)
        raise SchedulerConfigurationError(
            f"--at {show(text)} has no time of day, and midnight is no tick of this job. The next "
            f"is {example:%Y-%m-%dT%H:%M:%S}."
        )
    # The page and `history` show whole seconds.
    ticks = (micros(run.scheduled_at) for run in reversed(known_runs(job.status)))
    return next((each for each in ticks if each - each % SECOND == tick), tick)


def _match_from(job: JobReport, since: Micros) -> Micros | None:
    """Return a cron job's first match at or after an instant."""
    before = (as_datetime(since) - timedelta(microseconds=1)).astimezone(job.zone)
    match = job.status.expression and job.status.expression.next_execution_after(before)
    return micros(match) if match else None
