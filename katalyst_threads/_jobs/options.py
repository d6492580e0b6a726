"""The options of a job, checked where they are written."""

import unicodedata
from collections.abc import Callable, Iterable
from datetime import timedelta, tzinfo
from typing import TypeAlias, TypedDict

import attrs

from .._base.errors import SchedulerConfigurationError
from .._base.time import Duration, duration
from .._base.validation import check_callable, refuse
from .._base.zones import resolve_zone
from .retries import Retry

OnSuccess: TypeAlias = Callable[[str, timedelta], object]
OnError: TypeAlias = Callable[[str, BaseException, int], bool | None]

MAX_NAME = 200
MAX_DESCRIPTION = 500


@attrs.frozen(init=False)
class ConcurrencyLimit:
    """A limit on how many jobs run at once. Pass it as the `concurrency` of jobs or a scheduler.

    A job that has to wait is `queued`. It keeps its tick, and its time limit has not begun.

    Args:
        name: Limits with the same name are one limit, also across processes.
        size: How many of its jobs may run at once.
        per_process: Count in each process by itself, even if there is a store.

    Raises:
        SchedulerConfigurationError: If an argument is wrong.

    Example:
        >>> cron("reindex", "0 0 3 * * ?", reindex, concurrency=ConcurrencyLimit("heavy", 2))
    """

    name: str
    size: int
    per_process: bool

    def __init__(self, name: str, size: int = 1, *, per_process: bool = False) -> None:
        name = check_label(name, "A ConcurrencyLimit's name")
        if type(size) is not int or size < 1:
            raise refuse(f'ConcurrencyLimit "{name}": size', "a whole number, 1 or more", size)
        if not isinstance(per_process, bool):
            raise refuse(f'ConcurrencyLimit "{name}": per_process', "True or False", per_process)
        self.__attrs_init__(name, size, per_process)


def check_concurrency(value: object, what: str) -> ConcurrencyLimit | None:
    """Check a user's `concurrency`."""
    if not isinstance(value, ConcurrencyLimit | None):
        raise refuse(what, "a ConcurrencyLimit, such as ConcurrencyLimit('heavy', 2)", value)
    return value


@attrs.frozen(init=False)
class RateLimit:
    """A limit on how often attempts start. Pass it as the `rate_limit` of jobs and tasks.

    Their attempts are spaced evenly, across all processes, and idle time earns no burst.

    Args:
        name: Limits with the same name are one limit, also across processes.
        count: How many attempts start in each `per`.
        per: Seconds, or a `timedelta`.

    Raises:
        SchedulerConfigurationError: If an argument is wrong.

    Example:
        >>> @scheduler.task("charge", threads=8, rate_limit=RateLimit("psp", 50))
        ... def charge(account_id: int) -> None: ...
    """

    name: str
    count: int
    per: timedelta

    def __init__(self, name: str, count: int, per: Duration = 1) -> None:
        name = check_label(name, "A RateLimit's name")
        if type(count) is not int or count < 1:
            wanted = "a whole number, 1 or more (for a slower rate, raise per)"
            raise refuse(f'RateLimit "{name}": count', wanted, count)
        self.__attrs_init__(name, count, duration(per, f'RateLimit "{name}": per', positive=True))


class TaskOptions(TypedDict, total=False):
    """The fields of `ScheduleConfig` that a task takes as keyword options."""

    tags: str | Iterable[str]
    time_zone: str | tzinfo | None
    max_execution_time: Duration | None
    on_success: OnSuccess | None
    on_error: OnError | None
    retry: Retry | None
    at_least_once: bool
    description: str | None
    concurrency: ConcurrencyLimit | None
    start_paused: bool
    keep: Duration | None
    rate_limit: RateLimit | None


class JobOptions(TaskOptions, total=False):
    """All the fields of `ScheduleConfig` as keyword options."""

    initial_delay: Duration
    jitter: Duration
    per_process: bool


@attrs.frozen(init=False)
class ScheduleConfig:
    """A job's name and options. Each option is also a keyword of `cron` and the others.

    A duration is given as seconds or a `timedelta`, and held as a `timedelta`.

    Args:
        task_name: The job's name: one line of at most 200 characters.
        tags: A string or several, for `Scheduler.handle(tag=...)`.
        initial_delay: How long after `start()`, or a later registration, the schedule begins.
        time_zone: A name or a `tzinfo`. By default it is the scheduler's, else the system's.
        max_execution_time: After this long an attempt is cancelled, and counts as timed out.
        on_success: Called with the job's name and the run's duration after each success.
        on_error: Called with the job's name, the exception and the run's number after a failure
            or a timeout. If it returns `False`, the job ends in this process.
        retry: How to try a failed run again.
        jitter: Each run is delayed by up to this much. Later ticks do not move.
        per_process: Keep the job out of the store, so that every process runs it.
        at_least_once: Start a run again, before any later tick, if its process stops, dies or
            loses the lease, or the job is replaced. The body must be idempotent. It needs a
            store to outlive the process.
        description: A line for people, of at most 500 characters, shown wherever the job is.
        concurrency: The limit that it shares with other jobs. By default it is the scheduler's.
        start_paused: Register it paused, unless it has a stored record or replaces another job.
        keep: How long its history and a task's finished calls are remembered. By default it is the
            scheduler's.
        rate_limit: The limit on how often its attempts start, which it may share with others.

    Raises:
        SchedulerConfigurationError: If an argument is wrong.
    """

    task_name: str
    tags: frozenset[str]
    initial_delay: timedelta
    time_zone: tzinfo | None
    max_execution_time: timedelta | None
    on_success: OnSuccess | None
    on_error: OnError | None
    retry: Retry | None
    jitter: timedelta
    per_process: bool
    at_least_once: bool
    description: str | None
    concurrency: ConcurrencyLimit | None
    start_paused: bool
    keep: timedelta | None
    rate_limit: RateLimit | None

    def __init__(
        self,
        task_name: str,
        *,
        tags: str | Iterable[str] = (),
        initial_delay: Duration = 0,
        time_zone: str | tzinfo | None = None,
        max_execution_time: Duration | None = None,
        on_success: OnSuccess | None = None,
        on_error: OnError | None = None,
        retry: Retry | None = None,
        jitter: Duration = 0,
        per_process: bool = False,
        at_least_once: bool = False,
        description: str | None = None,
        concurrency: ConcurrencyLimit | None = None,
        start_paused: bool = False,
        keep: Duration | None = None,
        rate_limit: RateLimit | None = None,
    ) -> None:
        name = check_label(task_name, "A job's name")
        job = f'Job "{name}":'
        if max_execution_time is not None:
            what = f"{job} max_execution_time"
            max_execution_time = duration(max_execution_time, what, positive=True)
        if on_success is not None:
            check_callable(on_success, f"{job} on_success", "task_name", "execution_time")
        if on_error is not None:
            check_callable(on_error, f"{job} on_error", "task_name", "exception", "execution_count")
        if not isinstance(retry, Retry | None):
            raise refuse(f"{job} retry", "a Retry, such as Retry(attempts=3)", retry)
        if not isinstance(rate_limit, RateLimit | None):
            wanted = "a RateLimit, such as RateLimit('psp', 100, per=60)"
            raise refuse(f"{job} rate_limit", wanted, rate_limit)
        flags = {
            "per_process": per_process,
            "at_least_once": at_least_once,
            "start_paused": start_paused,
        }
        for option, value in flags.items():
            if not isinstance(value, bool):
                raise refuse(f"{job} {option}", "True or False", value)
        if per_process and at_least_once:
            raise SchedulerConfigurationError(
                f"{job} at_least_once needs the store to remember the run, and per_process keeps "
                "the job out of the store. Drop one of them."
            )
        self.__attrs_init__(
            name,
            check_tags(tags, f"{job} a tag"),
            duration(initial_delay, f"{job} initial_delay"),
            resolve_zone(time_zone, f"{job} time_zone"),
            max_execution_time,
            on_success,
            on_error,
            retry,
            duration(jitter, f"{job} jitter"),
            per_process,
            at_least_once,
            _description(description, f"{job} description"),
            check_concurrency(concurrency, f"{job} concurrency"),
            start_paused,
            optional_duration(keep, f"{job} keep"),
            rate_limit,
        )


def optional_duration(value: object, what: str) -> timedelta | None:
    """Check a duration that is above zero, or `None`."""
    return None if value is None else duration(value, what, positive=True)


_NO_TAGS: frozenset[str] = frozenset()


def check_tags(given: object, what: str) -> frozenset[str]:
    """Check a user's tag, or several."""
    tags = [given] if isinstance(given, str | bytes) or not isinstance(given, Iterable) else given
    return frozenset([check_label(tag, what) for tag in tags]) or _NO_TAGS


def check_label(text: object, what: str, limit: int = MAX_NAME) -> str:
    """Check a name or the like, and strip it."""
    if not isinstance(text, str) or not text.strip():
        raise refuse(what, "a string that is not blank, such as 'nightly'", text)
    if len(text) > limit:
        raise refuse(what, f"at most {limit} characters, not {len(text)}", text)
    if any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in text):
        raise refuse(what, "one line, without control characters", text)
    return text.strip()


def _description(text: object, what: str) -> str | None:
    """Take any white space, so that a docstring will do."""
    if not isinstance(text, str | None):
        raise refuse(what, "a string, such as 'Bills every customer'", text)
    line = " ".join((text or "").split())
    return check_label(line, what, MAX_DESCRIPTION) if line else None
