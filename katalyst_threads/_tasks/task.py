"""Tasks: jobs whose runs are scheduled while the program runs."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime, tzinfo
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar, Unpack, overload

from .._base.time import Duration
from .._cron.expression import CronExpression
from .._jobs.reports import Call, CallStateName
from .call_options import CallOptions, Key
from .declaration import TaskJob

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

_OPTIONS_OF_SCHEDULE = (
    "key",
    "after",
    "at",
    "cron",
    "every",
    "time_zone",
    "end_at",
    "session",
    "headers",
)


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

    def __reduce__(self) -> str:
        """Pickle it by reference, like a function."""
        from .pickling import where_declared

        self.__module__, name = where_declared(self, self._fn)
        return name

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    if not TYPE_CHECKING:  # Or mypy would accept any attribute.

        def __getattr__(self, name: str) -> object:
            from .mistakes import advice_on_attribute

            raise AttributeError(f"A task has no {name!r}. {advice_on_attribute(name)}".rstrip())

    @property
    def name(self) -> str:
        """The name of the task's job."""
        return self._job.name

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """Store a call of the function that is due now. For another time or a key, see `using`.

        Inside Django's `atomic()`, it is stored only if that commits.

        Args:
            *args: The function's arguments: JSON, datetimes, dates, times, timedeltas, `Decimal`s,
                `UUID`s and bytes, of 1 MiB in all.
            **kwargs: Its keyword arguments. None of them is an option.

        Returns:
            The call's key.

        Raises:
            SchedulerConfigurationError: If an argument does not fit, or cannot be stored.
            SchedulerStateError: As for `schedule`.

        Example:
            >>> send_mail.enqueue(7, template="welcome")
        """
        return self._calls().enqueue(args, kwargs, {})

    def using(self, **options: Unpack[CallOptions]) -> "TaskWithOptions[P]":
        """Choose the options of a call, to `enqueue` it with any arguments.

        Args:
            **options: Those of `schedule`.

        Raises:
            TypeError: If one is no option.

        Example:
            >>> send_mail.using(after=60, key=7, priority=10).enqueue(7, template="welcome")
        """
        return TaskWithOptions[P](self._job, self._calls_of, {}).using(**options)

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
        priority: int = 0,
        headers: Mapping[str, object] | None = None,
        once: bool = False,
        **unknown: object,
    ) -> str:
        """Store a call with arguments by position. With no time given, it is due now.

        Inside Django's `atomic()`, or with `session`, it is stored only if that commits. If the
        store is that same database, it is part of the transaction, and raises its errors.

        Args:
            *args: The function's arguments, as for `enqueue`.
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
            priority: From -100 to 100. Of this task's due calls, the highest starts first.
            headers: Values for `current_run().headers`, beside those of `propagate`.
            once: Leave alone a call with this key that is waiting, running, or succeeded and still
                kept. It needs `key`, and `keep` on the task.
            **unknown: Any other keyword raises `TypeError`, with what to write instead.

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
        values = (key, after, at, cron, every, time_zone, end_at, session, headers)
        options: Any = {}
        if values.count(None) < len(values):
            given = zip(_OPTIONS_OF_SCHEDULE, values, strict=True)
            options = {name: value for name, value in given if value is not None}
        if replace is not True:
            options["replace"] = replace
        if once is not False:
            options["once"] = once
        if priority or type(priority) is not int:
            options["priority"] = priority
        if unknown:
            _refuse_unknown(self._job, "schedule", unknown)
        calls: TaskCalls = self._calls()
        return calls.schedule(args, options)

    def reschedule(
        self,
        key: Key,
        *,
        after: Duration | None = None,
        at: datetime | None = None,
        session: object = None,
    ) -> None:
        """Move the next run of a waiting call. A call with `every` continues from there.

        Args:
            key: The call's key.
            after: How long from now it runs.
            at: When it runs. A naive datetime is in the task's zone.
            session: As for `schedule`, whose transactions this follows too.

        Raises:
            JobNotFoundError: If no call has that key.
            SchedulerStateError: If the call is running or failed.
            SchedulerConfigurationError: If the time is wrong, or is after the call's `end_at`.

        Example:
            >>> digest.reschedule("acme", at=next_monday)
        """
        self._calls().reschedule(key, {"after": after, "at": at, "session": session})

    def unschedule(self, key: Key, *, session: object = None) -> Call | None:
        """Remove a call. A run in flight goes on, and is neither retried nor repeated.

        Inside Django's `atomic()`, or with `session`, it is removed only if that commits.

        Args:
            key: The call's key.
            session: A SQLAlchemy session, or an alias in Django's `DATABASES`, whose transaction
                must commit.

        Returns:
            The call as it was, or `None` if there was none or `bulk()` has gathered the change.
        """
        return self._calls().unschedule(key, session)

    def cancel(self, key: Key) -> Call | None:
        """End a call at once, outside any transaction. With `keep` it stays, as "cancelled".

        A run in progress is cancelled within a poll, in whatever process it is, and is neither
        retried nor repeated. If its body returns without seeing that, the call has succeeded.

        Args:
            key: The call's key.

        Returns:
            The call as it was, or `None` if there was none. One that has succeeded is left alone.

        Example:
            >>> export.cancel(key)
        """
        return self._calls().cancel(key)

    def run_now(self, key: Key) -> None:
        """Run a one-off call now, give a repeating one an extra run, or revive a failed one.

        Args:
            key: The call's key.

        Raises:
            JobNotFoundError: If no call has that key.
            SchedulerStateError: If there is no store, and the task will never run here.
        """
        self._calls().run_now(key)

    def retry_failed(self, *, error: str | None = None) -> int:
        """Run the failed calls again, each with all its attempts. It joins no transaction.

        Args:
            error: Only those whose error contains this text, in any letter case.

        Returns:
            How many are now due.

        Example:
            >>> charge.retry_failed(error="ConnectionError")
        """
        (calls := self._calls()).check_can_run()
        return calls.failed.clear(error, retry=True)

    def remove_failed(self, *, error: str | None = None) -> int:
        """Remove the failed calls. It joins no transaction.

        Args:
            error: Only those whose error contains this text, in any letter case.

        Returns:
            How many were removed.
        """
        return self._calls().failed.clear(error, retry=False)

    def get(self, key: Key) -> Call | None:
        """Look up a call, or return `None`.

        Args:
            key: The call's key.
        """
        return self._calls().reader.get(key)

    def wait(self, key: Key, timeout: Duration | None) -> Call | None:
        """Wait until a call has succeeded, failed or been cancelled. The task needs `keep`.

        Args:
            key: The call's key.
            timeout: How long to wait at most, in real time. `None` is no limit.

        Returns:
            The call, or `None` at the timeout.

        Raises:
            JobNotFoundError: If no call has that key.
            SchedulerStateError: Inside the transaction or `bulk()` that holds the call.
            SchedulerConfigurationError: If the task has no `keep`.

        Example:
            >>> call = export.wait(export.enqueue(report_id), timeout=30)
            >>> call and call.result
        """
        return self._calls().reader.wait(key, timeout)

    def calls(self, state: CallStateName | None = None) -> Iterator[Call]:
        """Iterate over the calls, soonest first, reading a few hundred at a time.

        It is no snapshot. Calls that this process schedules meanwhile are left out, and one whose
        time changes otherwise may be missed or given twice.

        Args:
            state: Only those in this state. By default it is the running, the waiting and the
                failed, in that order. Those that `keep` has kept are "succeeded" or "cancelled".
        """
        return self._calls().reader.in_state(state, with_args=True)

    def _calls(self) -> "TaskCalls":
        return self._calls_of(self._job)


class TaskWithOptions(Generic[P]):
    """A task with the options of a call, as `Task.using` returns it. It can be used many times."""

    __slots__ = ("_calls_of", "_job", "_options")

    def __init__(
        self, job: TaskJob, calls_of: "Callable[[TaskJob], TaskCalls]", options: CallOptions
    ) -> None:
        self._job = job
        self._calls_of = calls_of
        self._options = options

    def __repr__(self) -> str:
        return f"<Task {self._job.name!r} using {', '.join(self._options) or 'no option'}>"

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """Store a call with these options, and return its key. See `Task.enqueue`."""
        return self._calls_of(self._job).enqueue(args, kwargs, self._options)

    def using(self, **options: Unpack[CallOptions]) -> "TaskWithOptions[P]":
        """Return a copy with these options too. Later ones win, and headers are merged."""
        _refuse_unknown(self._job, "using", options.keys() - CallOptions.__optional_keys__)
        earlier, later = self._options.get("headers"), options.get("headers")
        if isinstance(earlier, Mapping) and isinstance(later, Mapping):
            options["headers"] = {**earlier, **later}
        return TaskWithOptions(self._job, self._calls_of, self._options | options)


def _refuse_unknown(job: TaskJob, method: str, names: Iterable[str]) -> None:
    for name in names:
        from .mistakes import unknown_option

        raise unknown_option(job, method, name)
