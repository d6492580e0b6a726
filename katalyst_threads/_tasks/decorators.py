"""What a `Scheduler` and a `FlaskScheduler` both offer for tasks."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, ParamSpec, TypeVar, Unpack

from .._base.time import Duration
from .._jobs.decorators import JobDecorators
from .._jobs.options import ScheduleConfig, TaskOptions
from .declaration import TaskJob, task_job
from .task import Task

if TYPE_CHECKING:
    from .control import TaskSource
    from .task_calls import TaskCalls

P = ParamSpec("P")
R = TypeVar("R")


class Decorators(JobDecorators):
    """The decorators for all five kinds of job."""

    def task(
        self,
        name: str | ScheduleConfig,
        *,
        threads: int = 1,
        max_lateness: Duration | None = None,
        max_backlog: Duration | None = None,
        **options: Unpack[TaskOptions],
    ) -> Callable[[Callable[P, R]], Task[P, R]]:
        """Register the decorated function as a task, whose calls are scheduled at run time.

        Args:
            name: The job's name, or a `ScheduleConfig`. Stored calls find their task by it.
            threads: How many of its calls each process runs at once.
            max_lateness: A call that is later than this does not run. By default any does.
            max_backlog: It is a health problem if a due call has waited for longer than this.
            **options: Those of `ScheduleConfig`, except `initial_delay`, `jitter` and
                `per_process`. Here `at_least_once` is on by default.

        Raises:
            SchedulerConfigurationError: If an argument is wrong, or the function is a method.

        Example:
            >>> @scheduler.task("remind", max_execution_time=30)
            ... def remind(user_id: int) -> None: ...
        """
        make_job = task_job(name, threads, max_lateness, max_backlog, options)

        def register(fn: Callable[P, R]) -> Task[P, R]:
            self._register(job := make_job(fn))
            return Task(fn, job, self._calls_of)

        return register

    def bulk(self) -> AbstractContextManager[None]:
        """Gather what this thread schedules and unschedules in the block, and write it at the end.

        The result is that of the same operations one by one, in far fewer statements. If the block
        raises, nothing is written. It joins the transaction that its calls would have joined.

        Raises:
            SchedulerStateError: At the 100,001st call, or if the store is unavailable at the end.

        Example:
            >>> with transaction.atomic(), scheduler.bulk():
            ...     for pk in accounts:
            ...         charge.enqueue(pk)
        """
        return self._task_source().bulk.gathering()

    def _task_source(self) -> "TaskSource":
        raise NotImplementedError

    def _calls_of(self, job: TaskJob) -> "TaskCalls":
        raise NotImplementedError
