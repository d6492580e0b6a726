"""Connecting a `Task` to the scheduler that it addresses."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from .._base.errors import SchedulerConfigurationError, SchedulerStateError
from .._engine.ledger import RunId
from .._engine.worker import progress_of
from .._jobs.reports import Progress
from .._tasks.declaration import TaskJob, is_task
from .features import Features
from .shutdown import warn_of_calls_at_exit
from .steering import find_workers, pass_on_cancellations
from .supervisor import Supervisor

if TYPE_CHECKING:
    from .._tasks.call_writer import CallChange
    from .._tasks.task_calls import TaskCalls


def task_calls(supervisor: Supervisor, job: TaskJob) -> "TaskCalls":
    """Return the calls of a task in this scheduler."""
    process = supervisor.process()
    calls = process.task_calls.get(job.name)
    if calls is None or calls.job is not job:
        from .._tasks.task_calls import TaskCalls

        host = _TaskHost(supervisor, job, process)
        calls = TaskCalls(job, process.tasks(), supervisor.settings, host)
        process.task_calls[job.name] = calls
    if supervisor.host.is_recording:
        from .._shared.transactions.django import commit_in_test

        commit_in_test()
    elif process.client and not supervisor.stopped:
        process.client.keep_connections()
    return calls


def calls_of(supervisor: Supervisor, name: str) -> "TaskCalls":
    """Return the calls of the task with this name, for the page and the commands."""
    (worker,) = find_workers(supervisor, name)
    if not is_task(worker.job):
        raise SchedulerConfigurationError(f'Job "{worker.name}" is no task, so it has no calls.')
    return task_calls(supervisor, worker.job)


class _TaskHost:
    """A scheduler as the `CallHost` of one of its tasks."""

    def __init__(self, supervisor: Supervisor, job: TaskJob, process: Features) -> None:
        self._supervisor = supervisor
        self._job = job
        self._client = process.client

    def is_loading(self) -> bool:
        return not self._supervisor.started and self._supervisor.host.is_loading()

    def is_starting_up(self) -> bool:
        """Tell whether a web app is being imported, or a script has yet to call `start()`."""
        return self.is_loading() or not (
            self._supervisor.started or self._supervisor.host.is_web_app
        )

    def cancel_run(self, run: RunId) -> None:
        pass_on_cancellations(self._supervisor, [run])

    def progress(self) -> dict[RunId, Progress]:
        """Return what the runs in flight have reported. That is most recent for this process's."""
        directory, found = self._supervisor.process().directory, dict[RunId, Progress]()
        for process in directory.read() if directory else ():
            found |= process.heartbeat.progress
        return found | progress_of(self._supervisor.registry.live.get(self._job.name, ()))

    def is_run_anywhere(self) -> bool:
        from .reporting import live_processes

        if self.is_loading() or not (self._client and self._client.store.poll):
            return True
        return any(self._job.name in each.jobs.running for each in live_processes(self._supervisor))

    def is_eager(self) -> bool:
        return self._supervisor.host.is_eager()

    def run_eagerly(self, change: "CallChange") -> None:
        from .in_caller import run_eagerly

        run_eagerly(self._supervisor, self._job, change)

    def check_can_run(self) -> None:
        """Refuse to keep a call in memory where nothing will ever run it."""
        supervisor, job = self._supervisor, self._job
        if self._client or supervisor.host.is_under_test():
            return
        if supervisor.stopped:
            reason: str | None = "the scheduler has stopped"
        elif not supervisor.registry.active(job.name):
            reason = "the task is cancelled, or not registered with this scheduler"
        else:
            reason = supervisor.why_not_here(job)
        if reason:
            raise SchedulerStateError(
                f'Task "{job.name}": the call would never run: {reason}, and without a store no '
                "other process can take it. Give the scheduler a store, such as sqlite:///jobs.db."
            )
        if not supervisor.started:
            warn_of_calls_at_exit(supervisor)

    def defers(self, key: str, write: Callable[["TaskCalls"], object]) -> bool:
        """Keep a change for later, if the app is loading and the store cannot be reached."""
        supervisor, job = self._supervisor, self._job
        if not (self._client and self.is_loading()):
            return False
        # After one failure the store is not asked again, so that loading waits only once.
        if (why := "" if supervisor.startup_calls else self._client.pool.why_unreachable()) is None:
            return False
        supervisor.startup_calls.add(
            job.name, key, partial(_write_if_reachable, supervisor, job, write), why
        )
        if not supervisor.host.is_master():  # A thread must not run as the workers are forked.
            supervisor.startup_calls.write_in_background()
        return True

    def note_change(self, key: str) -> None:
        """Drop any deferred change to a call, which has now been changed again."""
        self._supervisor.startup_calls.forget(self._job.name, key)


def _write_if_reachable(
    supervisor: Supervisor, job: TaskJob, write: Callable[["TaskCalls"], object]
) -> None:
    """Ask quietly first. The warning has been given, and a failed write would log an outage."""
    if (client := supervisor.process().client) and (why := client.pool.why_unreachable()):
        raise SchedulerStateError(why)
    write(task_calls(supervisor, job))
