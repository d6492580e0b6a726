"""Connecting a `Task` to the scheduler that it addresses."""

from functools import partial
from typing import TYPE_CHECKING

from .._base.errors import SchedulerConfigurationError, SchedulerStateError
from .._tasks.declaration import TaskJob, is_task
from .shutdown import warn_of_calls_at_exit
from .steering import find_workers
from .supervisor import Supervisor

if TYPE_CHECKING:
    from .._tasks.task_calls import TaskCalls


def task_calls(supervisor: Supervisor, job: TaskJob) -> "TaskCalls":
    """Return the calls of a task in this scheduler."""
    process = supervisor.process()
    calls = process.task_calls.get(job.name)
    if calls is None or calls.job is not job:
        from .._tasks.task_calls import TaskCalls

        check = None if process.store else partial(_check_can_run, supervisor, job)
        calls = TaskCalls(job, process.tasks().call_client, supervisor.settings, check)
        process.task_calls[job.name] = calls
    if process.client and not supervisor.stopped:
        process.client.keep_connections()
    return calls


def calls_of(supervisor: Supervisor, name: str) -> "TaskCalls":
    """Return the calls of the task with this name, for the page and the commands."""
    (worker,) = find_workers(supervisor, name)
    if not is_task(worker.job):
        raise SchedulerConfigurationError(f'Job "{worker.name}" is no task, so it has no calls.')
    return task_calls(supervisor, worker.job)


def _check_can_run(supervisor: Supervisor, job: TaskJob) -> None:
    """Refuse to keep a call in memory where nothing will ever run it."""
    if supervisor.host.is_under_test():
        return
    if supervisor.stopped:
        reason: str | None = "the scheduler has stopped"
    elif not supervisor.registry.active(job.name):
        reason = "the task is cancelled, or not registered with this scheduler"
    else:
        reason = supervisor.why_not_here(job)
    if reason:
        raise SchedulerStateError(
            f'Task "{job.name}": the call would never run: {reason}, and without a store no other '
            "process can take it. Give the scheduler a store, such as sqlite:///jobs.db."
        )
    if not supervisor.started:
        warn_of_calls_at_exit(supervisor)
