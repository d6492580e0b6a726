"""Tasks: jobs whose runs are scheduled while the program runs."""

import functools
from collections.abc import Callable, Iterator
from datetime import datetime, tzinfo
from typing import TYPE_CHECKING, Any, Generic, Literal, ParamSpec, TypeVar, Unpack, overload

from .._base.time import Duration
from .._cron.expression import CronExpression
from .._jobs.decorators import JobDecorators
from .._jobs.options import ScheduleConfig, TaskOptions
from .._jobs.reports import Call
from .call_options import CallOptions, Key
from .declaration import TaskJob, task_job

if TYPE_CHECKING:
    from .task_calls import TaskCalls

P = ParamSpec("P")
R = TypeVar("R")
A1 = TypeVar("A1")
A2 = TypeVar("A2")
A3 = TypeVar("A3")
A4 = TypeVar("A4")
A5 = TypeVar("A5")
A6 = TypeVar("A6")


class Task(Generic[P, R]):
    """A function that can be scheduled with arguments. `Scheduler.task` makes one.

    Calling it calls the function directly. With a store, its methods work in any process, whether
    or not the scheduler is started there, and raise `SchedulerStateError` if the store is
    unavailable. A bad key or state raises `SchedulerConfigurationError`.

    Example:
        >>> @scheduler.task("remind", retry=Retry(attempts=5, delay=60))
        ... def remind(user_id: int) -> None: ...
        >>> remind.schedule(7, after=1800, key="user-7")
        'user-7'
    """

    def __init__(
        self, fn: Callable[P, R], job: TaskJob, calls_of: Callable[[TaskJob], Any]
    ) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._fn = fn
        self._job = job
        self._calls_of: Callable[[TaskJob], TaskCalls] = calls_of

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function here and now."""
        return self._fn(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Task {self.name!r}>"

    @property
    def name(self) -> str:
        """The name of the task's job."""
        return self._job.name

    # One overload for each number of arguments, because a ParamSpec cannot be followed by keywords.
    @overload
    def schedule(self: Callable[[], object], /, **options: Unpack[CallOptions]) -> str: ...
    @overload
    def schedule(
        self: Callable[[A1], object], a1: A1, /, **options: Unpack[CallOptions]
    ) -> str: ...
    @overload
    def schedule(
        self: Callable[[A1, A2], object], a1: A1, a2: A2, /, **options: Unpack[CallOptions]
    ) -> str: ...
    @overload
    def schedule(
        self: Callable[[A1, A2, A3], object],
        a1: A1,
        a2: A2,
        a3: A3,
        /,
        **options: Unpack[CallOptions],
    ) -> str: ...
    @overload
    def schedule(
        self: Callable[[A1, A2, A3, A4], object],
        a1: A1,
        a2: A2,
        a3: A3,
        a4: A4,
        /,
        **options: Unpack[CallOptions],
    ) -> str: ...
    @overload
    def schedule(
        self: Callable[[A1, A2, A3, A4, A5], object],
        a1: A1,
        a2: A2,
        a3: A3,
        a4: A4,
        a5: A5,
        /,
        **options: Unpack[CallOptions],
    ) -> str: ...
    @overload
    def schedule(
        self: Callable[[A1, A2, A3, A4, A5, A6], object],
        a1: A1,
        a2: A2,
        a3: A3,
        a4: A4,
        a5: A5,
        a6: A6,
        /,
        **options: Unpack[CallOptions],
    ) -> str: ...
    @overload
    def schedule(
        self,
        a1: Any,
        a2: Any,
        a3: Any,
        a4: Any,
        a5: Any,
        a6: Any,
        a7: Any,
        /,
        *more: Any,
        **options: Unpack[CallOptions],
    ) -> str: ...
    def schedule(
        self: Any,
        /,
        *args: Any,
        key: Key | None = None,
        after: Duration | None = None,
        at: datetime | None = None,
        cron: str | CronExpression | None = None,
        every: Duration | None = None,
        time_zone: str | tzinfo | None = None,
        end_at: datetime | None = None,
        replace: bool = True,
        session: object = None,
    ) -> str:
        """Store a call of the function. With no time given, it is due now.

        Inside Django's `atomic()`, or with `session`, it is stored only if that commits. If the
        store is that same database, it is part of the transaction, and raises its errors.

        Args:
            *args: The function's arguments, by position. They must be JSON, of 64 KiB at most.
            key: Names the call within this task: a string of up to 200 characters, an integer or
                a UUID. By default a new one is made.
            after: How long from now it runs, or its repetition begins.
            at: When it runs, or its repetition begins.
            cron: Repeat at each match of this expression. It needs a `key`.
            every: Repeat at this fixed rate, by default beginning one period from now. It needs
                a `key`.
            time_zone: The zone of `cron` and of naive datetimes. By default it is the task's.
            end_at: A repeating call has no run after this.
            replace: Whether to replace a waiting or running call with the same key. One with the
                same `cron` or `every` keeps its next time.
            session: A SQLAlchemy session, or an alias in Django's `DATABASES`, whose transaction
                must commit.

        Returns:
            The call's key.

        Raises:
            SchedulerConfigurationError: If an argument is wrong, or the schedule has no run left.
            SchedulerValidationError: If `cron` is wrong.
            SchedulerStateError: If the store is unavailable or, without one, if the task will
                never run in this process.

        Example:
            >>> digest.schedule("acme", cron="0 0 9 * * ?", time_zone="Asia/Tokyo", key="acme")
            'acme'
        """
        options = CallOptions(
            key=key,
            after=after,
            at=at,
            cron=cron,
            every=every,
            time_zone=time_zone,
            end_at=end_at,
            replace=replace,
            session=session,
        )
        calls: TaskCalls = self._calls()
        return calls.schedule(args, options)

    def unschedule(self, key: Key, *, session: object = None) -> Call | None:
        """Remove a call. A run in flight goes on, and is neither retried nor repeated.

        Inside Django's `atomic()`, or with `session`, it is removed only if that commits.

        Args:
            key: The call's key.
            session: A SQLAlchemy session, or an alias in Django's `DATABASES`, whose transaction
                must commit.

        Returns:
            The call as it was, or `None` if there was none.
        """
        return self._calls().unschedule(key, session)

    def run_now(self, key: Key) -> None:
        """Run a one-off call now, return a repeating one an extra run, or revive a failed one.

        Args:
            key: The call's key.

        Raises:
            JobNotFoundError: If no call has that key.
            SchedulerStateError: If there is no store, and the task will never run here.
        """
        self._calls().run_now(key)

    def get(self, key: Key) -> Call | None:
        """Look up a call, or return `None`.

        Args:
            key: The call's key.
        """
        return self._calls().get(key)

    def calls(self, state: Literal["waiting", "running", "failed"] | None = None) -> Iterator[Call]:
        """Iterate over the calls, soonest first, reading a few hundred at a time.

        It is no snapshot. Calls that this process schedules meanwhile are left out, and one whose
        time changes otherwise may be missed or given twice.

        Args:
            state: Only those that are "waiting", "running" or "failed". By default it is all:
                the running first, and the failed last.
        """
        return self._calls().in_state(state)

    def _calls(self) -> "TaskCalls":
        return self._calls_of(self._job)


class Decorators(JobDecorators):
    """The decorators for all five kinds of job."""

    def task(
        self,
        name: str | ScheduleConfig,
        *,
        threads: int = 1,
        max_lateness: Duration | None = None,
        **options: Unpack[TaskOptions],
    ) -> Callable[[Callable[P, R]], Task[P, R]]:
        """Register the decorated function as a task, whose calls are scheduled at run time.

        Args:
            name: The job's name, or a `ScheduleConfig`. Stored calls find their task by it.
            threads: How many of its calls each process runs at once.
            max_lateness: A call that is later than this does not run. By default any does.
            **options: Those of `ScheduleConfig`, except `initial_delay`, `jitter` and
                `per_process`. Here `at_least_once` is on by default.

        Raises:
            SchedulerConfigurationError: If an argument is wrong, or the function has a required
                keyword-only parameter.

        Example:
            >>> @scheduler.task("remind", max_execution_time=30)
            ... def remind(user_id: int) -> None: ...
        """
        make_job = task_job(name, threads, max_lateness, options)

        def register(fn: Callable[P, R]) -> Task[P, R]:
            self._register(job := make_job(fn))
            return Task(fn, job, self._calls_of)

        return register

    def _calls_of(self, job: TaskJob) -> "TaskCalls":
        raise NotImplementedError
