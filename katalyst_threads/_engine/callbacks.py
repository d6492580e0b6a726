"""Calling users' `on_success`, `on_error` and listeners."""

from collections.abc import Callable
from functools import partial

from .._base.time import as_timedelta
from .._jobs.reports import run_record
from .._rules.decisions import CallFailed, CallNotRun, RunLost
from .._rules.record import SUCCESS
from .attempt import Attempt, RunState
from .events import Events, RunEnded, RunRecorded
from .job_context import JobContext
from .monitors import report_failed_call
from .settings import Settings
from .user_code import invoke_callback, within


def subscribe_listeners(events: Events, settings: Settings) -> None:
    """Have the scheduler's listeners called for each run that is recorded."""
    if settings.monitors:
        events.subscribe(CallFailed, report_failed_call)
    if settings.listeners:
        events.subscribe(RunRecorded, _call_listeners)
        events.subscribe(RunLost, _call_listeners)
        events.subscribe(CallNotRun, _call_listeners)


def call_back(job: JobContext, state: RunState, ended: RunEnded) -> bool:
    """Call the job's `on_success` or `on_error`, and tell whether `on_error` gave up."""
    config, run = job.config, ended.run
    if config.on_success and run.outcome is SUCCESS:
        duration = as_timedelta(run.duration)
        _invoke(job, state, "on_success", partial(config.on_success, job.name, duration))
    elif config.on_error and ended.failure is not None:
        call = partial(config.on_error, job.name, ended.failure, run.number)
        return _invoke(job, state, "on_error", call) is False
    return False


def _invoke(job: JobContext, state: RunState, option: str, call: Callable[[], object]) -> object:
    call, attempt = within(job.settings.around, call), Attempt(job, state)
    return invoke_callback(job, f"The {option} callback", call, attempt.count, attempt)


def _call_listeners(job: JobContext, event: RunRecorded | RunLost | CallNotRun) -> None:
    if event.run is None:
        return
    record = run_record(job.name, event.run)
    for number, listener in enumerate(job.settings.listeners, 1):
        call = within(job.settings.host_contexts, partial(listener, record))
        invoke_callback(job, f"Listener {number}", call, record.count)
