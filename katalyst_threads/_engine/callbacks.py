"""The subscribers that call users' `on_success`, `on_error` and listeners."""

from collections.abc import Callable
from functools import partial

from .._base.time import as_timedelta
from .._jobs.reports import run_record
from .._rules.decisions import CallNotRun, RunLost
from .._rules.record import SUCCESS
from .events import Events, RunEnded, RunRecorded
from .job_context import JobContext
from .run_context import Attempt
from .settings import Settings
from .user_code import invoke_callback, within


def subscribe_callbacks(events: Events, settings: Settings) -> None:
    """Call each job's callbacks, and the scheduler's listeners."""
    events.subscribe(RunEnded, _call_job_callbacks)
    if settings.listeners:
        events.subscribe(RunRecorded, _call_listeners)
        events.subscribe(RunLost, _call_listeners)
        events.subscribe(CallNotRun, _call_listeners)


def _call_job_callbacks(job: JobContext, event: RunEnded) -> None:
    config, run = job.config, event.run
    if config.on_success and run.outcome is SUCCESS:
        duration = as_timedelta(run.duration)
        _call_back(job, "on_success", partial(config.on_success, job.name, duration), event)
    elif config.on_error and event.failure is not None:
        call = partial(config.on_error, job.name, event.failure, run.number)
        event.claim.give_up = _call_back(job, "on_error", call, event) is False


def _call_back(job: JobContext, option: str, call: Callable[[], object], event: RunEnded) -> object:
    call, attempt = within(job.settings.around, call), Attempt(job, event.claim)
    return invoke_callback(job, f"The {option} callback", call, event.run.number, attempt)


def _call_listeners(job: JobContext, event: RunRecorded | RunLost | CallNotRun) -> None:
    if event.run is None:
        return
    record = run_record(job.name, event.run)
    for number, listener in enumerate(job.settings.listeners, 1):
        call = within(job.settings.host_contexts, partial(listener, record))
        invoke_callback(job, f"Listener {number}", call, record.count)
