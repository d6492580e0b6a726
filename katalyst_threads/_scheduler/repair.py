"""Retrying, removing and cancelling, for the page and the commands. Each says what came of it."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from .._base.errors import JobNotFoundError, SchedulerConfigurationError, SchedulerStateError
from .._base.time import as_datetime
from .._jobs.reports import Call
from .._tasks.declaration import is_task
from .reporting import report_on
from .steering import cancel_runs, find_workers
from .supervisor import Supervisor
from .task_access import calls_of


class Done(NamedTuple):
    """What an action has done."""

    text: str
    is_held_up: bool = False
    """Whether the run that it asked for cannot start yet."""


def retry_call(supervisor: Supervisor, name: str, key: str) -> Done:
    """Run one call now."""
    calls_of(supervisor, name).run_now(key)
    return _with_outlook(supervisor, name, f'Call "{key}" of task "{name}" is due now')


def clear_failed(
    supervisor: Supervisor,
    name: str,
    error: str | None,
    *,
    retry: bool,
    on_progress: Callable[[int], object] = lambda _: None,
) -> Done:
    """Run the failed calls again, or remove them."""
    calls = calls_of(supervisor, name)
    if retry:
        calls.check_can_run()
    count = calls.failed.clear(error, retry=retry, on_progress=on_progress)
    which = f' with "{error}" in the error' if error else ""
    if not count:
        return Done(f'Task "{name}" has no failed call{which}.')
    noun, verb = ("call", "is") if count == 1 else ("calls", "are")
    text = f'{count:,} failed {noun} of task "{name}"{which} {verb}'
    return _with_outlook(supervisor, name, f"{text} due now") if retry else Done(f"{text} removed.")


def remove_call(supervisor: Supervisor, name: str, key: str) -> Done:
    """Unschedule one call."""
    call = _found(calls_of(supervisor, name).unschedule(key, None), name, key)
    running = " Its run in flight goes on." if call.state == "running" else ""
    return Done(f'Call "{key}" of task "{name}" is removed.{running}')


def cancel(supervisor: Supervisor, name: str, key: str | None) -> Done:
    """Cancel a call or, without a key, a job's run in progress."""
    if key is not None:
        call = _found(calls_of(supervisor, name).cancel(key), name, key)
        if call.state == "succeeded":
            return Done(f'Call "{key}" of task "{name}" has succeeded, so nothing was changed.')
        running = " Its run is told within a poll." if call.state == "running" else ""
        return Done(f'Call "{key}" of task "{name}" is cancelled.{running}')
    (worker,) = find_workers(supervisor, name)
    if is_task(worker.job):
        raise SchedulerConfigurationError(f'Job "{name}" is a task. Give the key of a call too.')
    if cancel_runs(supervisor, [worker]):
        return Done(f'The run of job "{name}" is cancelled. The job stays scheduled.')
    return Done(f'Job "{name}" has no run in progress.')


def _found(call: Call | None, name: str, key: str) -> Call:
    if call is None:
        raise JobNotFoundError(f'Task "{name}" has no call with the key "{key}".')
    return call


def _with_outlook(supervisor: Supervisor, name: str, text: str) -> Done:
    text += f", at {as_datetime(supervisor.settings.clock.wall_us()):%H:%M:%S} UTC."
    with suppress(SchedulerStateError):
        (job,) = report_on(supervisor, only=name, own_view=False).jobs
        if job.is_paused:
            return Done(f"{text} Nothing starts until the task is resumed, as it is paused.", True)
        if job.is_unserved:
            return Done(f"{text} Nothing starts yet, as no live process runs the task.", True)
    return Done(text)
