"""Declaring jobs. These functions check their arguments and start nothing."""

from collections.abc import Callable
from datetime import UTC, datetime
from types import EllipsisType
from typing import Any, TypeAlias, Unpack, get_args

import attrs
import pytz

from .._base.errors import SchedulerConfigurationError, SchedulerValidationError, show
from .._base.time import NEVER, Duration, Micros, as_datetime, duration, micros
from .._base.validation import check_callable
from .._base.zones import Zone, locate
from .._cron.dialects import Dialect
from .._cron.expression import CronExpression
from .._rules.schedule import Schedule
from .._rules.triggers import (
    MAX_LATENESS,
    Cron,
    FixedDelay,
    FixedRate,
    Missed,
    Once,
    OnceAt,
    Overrun,
    Trigger,
)
from .._rules.window import ALWAYS, Window
from .options import JobOptions, ScheduleConfig

Body: TypeAlias = Callable[[], object]


@attrs.frozen
class Job:
    """A function with a schedule. `cron`, `fixed_rate`, `fixed_delay` and `one_time` make one.

    Attributes:
        config: Its name and options.
        fn: The function that it runs: its *body*.
    """

    config: ScheduleConfig
    fn: Body
    _trigger: Trigger | None

    def __attrs_post_init__(self) -> None:
        check_callable(self.fn, f'Job "{self.name}": the body')

    @property
    def name(self) -> str:
        """The job's name, which is unique in its scheduler."""
        return self.config.task_name


def cron(
    name: str | ScheduleConfig,
    expression: str | CronExpression,
    fn: Body,
    *,
    dialect: Dialect | None = None,
    max_lateness: Duration | EllipsisType | None = ...,
    missed: Missed = "latest",
    start_at: datetime | None = None,
    end_at: datetime | None = None,
    **options: Unpack[JobOptions],
) -> Job:
    """Declare a job that runs at each match of a cron expression.

    Args:
        name: The job's name, or a `ScheduleConfig` with the name and options.
        expression: By default six fields: second, minute, hour, day of the month, month and day
            of the week (Sunday is 0).
        fn: The body: a plain function that takes no arguments.
        dialect: How to read the text: `"katalyst"` (the default), `"crontab"`, `"quartz"` or
            `"apscheduler"`.
        max_lateness: A match that was missed is made up only if it is no older than this. `None`
            is any age. The default is 5 minutes, or `None` with `at_least_once`.
        missed: `"latest"` makes up the latest of the matches missed in downtime. `"all"` makes up
            each, oldest first, and also those under a slow run: the latest 1,000 at most.
        start_at: No tick falls before this. A naive datetime is in the job's zone.
        end_at: No tick falls after this, and the job completes after its last.
        **options: Any option of `ScheduleConfig`, such as `retry` or `max_execution_time`.

    Returns:
        The job, to pass to `Scheduler` or `Scheduler.jobs`.

    Raises:
        SchedulerConfigurationError: If an argument is wrong.
        SchedulerValidationError: If the expression is wrong.

    Example:
        >>> cron("nightly", "0 0 2 * * ?", send_report, time_zone="Europe/Madrid")
    """
    config = configure(name, options, "cron")
    job = f'Job "{config.task_name}":'
    expression = parse_expression(expression, dialect, job)
    if isinstance(max_lateness, EllipsisType):
        limit = NEVER if config.at_least_once else MAX_LATENESS
    else:
        limit = lateness_limit(max_lateness, job)
    runs_all = _choice(missed, Missed, f"{job} missed") == "all"
    window = _window(config, start_at, end_at)
    return Job(config, fn, Cron(expression, limit, runs_all_missed=runs_all, window=window))


def fixed_delay(
    name: str | ScheduleConfig,
    delay: Duration,
    fn: Body,
    *,
    start_at: datetime | None = None,
    end_at: datetime | None = None,
    **options: Unpack[JobOptions],
) -> Job:
    """Declare a job that runs after its initial delay, and then `delay` after each run ends.

    Args:
        name: The job's name, or a `ScheduleConfig` with the name and options.
        delay: Seconds, or a `timedelta`.
        fn: The body: a plain function that takes no arguments.
        start_at: No tick falls before this. A naive datetime is in the job's zone.
        end_at: No tick falls after this, and the job completes after its last.
        **options: Any option of `ScheduleConfig`, such as `retry` or `max_execution_time`.

    Returns:
        The job, to pass to `Scheduler` or `Scheduler.jobs`.

    Raises:
        SchedulerConfigurationError: If an argument is wrong.

    Example:
        >>> fixed_delay("poll", 5, fetch_orders)
    """
    config = configure(name, options, "fixed_delay")
    delay = duration(delay, f'Job "{config.task_name}": delay', positive=True)
    return Job(config, fn, FixedDelay(micros(delay), window=_window(config, start_at, end_at)))


def fixed_rate(
    name: str | ScheduleConfig,
    period: Duration,
    fn: Body,
    *,
    overrun: Overrun = "catch_up",
    start_at: datetime | None = None,
    end_at: datetime | None = None,
    **options: Unpack[JobOptions],
) -> Job:
    """Declare a job that runs after its initial delay, and then every `period`, without drift.

    Args:
        name: The job's name, or a `ScheduleConfig` with the name and options.
        period: Seconds, or a `timedelta`.
        fn: The body: a plain function that takes no arguments.
        overrun: What becomes of the ticks that pass during a slow run. They all run
            (`"catch_up"`), become one run (`"coalesce"`), or do not run (`"skip"`).
        start_at: No tick falls before this. A naive datetime is in the job's zone. Every tick is
            a whole number of periods after it, also across restarts.
        end_at: No tick falls after this, and the job completes after its last.
        **options: Any option of `ScheduleConfig`, such as `retry` or `max_execution_time`.

    Returns:
        The job, to pass to `Scheduler` or `Scheduler.jobs`.

    Raises:
        SchedulerConfigurationError: If an argument is wrong.

    Example:
        >>> fixed_rate("heartbeat", timedelta(minutes=1), ping, max_execution_time=2)
    """
    config = configure(name, options, "fixed_rate")
    job = f'Job "{config.task_name}":'
    period = duration(period, f"{job} period", positive=True)
    policy = _choice(overrun, Overrun, f"{job} overrun")
    if config.jitter >= period:
        raise SchedulerConfigurationError(
            f"{job} jitter must be shorter than the period of {period}; got {config.jitter}."
        )
    return Job(
        config, fn, FixedRate(micros(period), policy, window=_window(config, start_at, end_at))
    )


def one_time(
    name: str | ScheduleConfig,
    fn: Body,
    *,
    at: datetime | None = None,
    max_lateness: Duration | None = None,
    **options: Unpack[JobOptions],
) -> Job:
    """Declare a job that runs once: after its initial delay, or `at` a datetime.

    Args:
        name: The job's name, or a `ScheduleConfig` with the name and options.
        fn: The body: a plain function that takes no arguments.
        at: When to run. A naive datetime is in the job's zone, and a past one means at once.
        max_lateness: If `at` is further past than this, the job ends without running.
        **options: Any option of `ScheduleConfig`, such as `retry` or `max_execution_time`.

    Returns:
        The job, to pass to `Scheduler` or `Scheduler.jobs`.

    Raises:
        SchedulerConfigurationError: If an argument is wrong.

    Example:
        >>> one_time("warm-up", fill_cache, initial_delay=10)
    """
    config = configure(name, options, "one_time")
    job = f'Job "{config.task_name}":'
    if at is None:
        if config.at_least_once:
            raise SchedulerConfigurationError(
                f"{job} at_least_once needs a job that processes can share, and a one_time job "
                "without at= is its process's own. Give it an at=, or use a task."
            )
        if max_lateness is not None:
            raise SchedulerConfigurationError(
                f"{job} max_lateness={show(max_lateness)} counts from at=. Give both, or neither."
            )
        return Job(config, fn, Once())
    at = check_datetime(at, f"{job} at", "initial_delay")
    if config.initial_delay:
        raise SchedulerConfigurationError(
            f"{job} it has both at={at} and initial_delay={config.initial_delay}. Keep one."
        )
    return Job(config, fn, OnceAt(at, lateness_limit(max_lateness, job)))


def parse_expression(
    expression: str | CronExpression, dialect: Dialect | None, job: str
) -> CronExpression:
    """Check a cron expression. `job` begins the error."""
    if not isinstance(expression, CronExpression):
        try:
            expression = CronExpression(expression, dialect=dialect or "katalyst")
        except SchedulerValidationError as error:
            raise SchedulerValidationError(f"{job} {error}", error.errors) from None
    elif dialect and str(dialect).strip().lower() != expression.dialect:
        raise SchedulerConfigurationError(
            f"{job} dialect={show(dialect)} contradicts {show(expression)}. Drop dialect=."
        )
    return expression


def check_datetime(at: object, what: str, for_duration: str) -> datetime:
    """Check a user's datetime. `for_duration` names the option that takes a duration instead."""
    if not isinstance(at, datetime) or not 1 < at.year < 9999:
        raise SchedulerConfigurationError(
            f"{what} must be a datetime in the years 2 to 9998; got {show(at)}. "
            f"For a duration use {for_duration}."
        )
    zone = at.tzinfo
    if isinstance(zone, pytz.BaseTzInfo) and zone.zone and zone is pytz.timezone(zone.zone):
        # datetime(..., tzinfo=pytz_zone) gets the zone's offset from the 19th century. Keep
        # the wall time, which is what its writer meant.
        at = as_datetime(locate(at, zone)).astimezone(zone)
    return at


def lateness_limit(max_lateness: Duration | None, job: str) -> Micros:
    """Check a `max_lateness`. `job` begins the error."""
    return NEVER if max_lateness is None else micros(duration(max_lateness, f"{job} max_lateness"))


def _window(config: ScheduleConfig, start_at: datetime | None, end_at: datetime | None) -> Window:
    if start_at is None and end_at is None:
        return ALWAYS
    job = f'Job "{config.task_name}":'
    window = Window(
        None if start_at is None else check_datetime(start_at, f"{job} start_at", "initial_delay"),
        None if end_at is None else check_datetime(end_at, f"{job} end_at", "now + timedelta(...)"),
    )
    if start_at and config.initial_delay:
        raise SchedulerConfigurationError(
            f"{job} it has both start_at={start_at} and initial_delay={config.initial_delay}. "
            "Keep one."
        )
    # A naive datetime and an aware one can be compared only once the scheduler's zone is known.
    if config.time_zone or (start_at and end_at and bool(start_at.tzinfo) == bool(end_at.tzinfo)):
        try:
            window.bind(config.time_zone or UTC)
        except SchedulerConfigurationError as error:
            raise SchedulerConfigurationError(f"{job} {error}") from None
    return window


def _choice(value: object, choices: Any, what: str) -> Any:
    """Check that a value is one of a `Literal`'s, ignoring case and white space."""
    if (word := str(value).strip().lower()) in get_args(choices):
        return word
    allowed = ", ".join(map(repr, get_args(choices)))
    raise SchedulerConfigurationError(f"{what} must be one of {allowed}; got {show(value)}.")


def trigger_of(job: Job) -> Trigger | None:
    """Return what gives a job its ticks, if it has any. That is no part of the public class."""
    return job._trigger  # noqa: SLF001


def schedule_of(job: Job, default_zone: Zone, starts_paused: bool) -> Schedule:
    """Return the schedule of a job that has a trigger, in the job's zone."""
    config, trigger = job.config, trigger_of(job)
    assert trigger is not None
    try:
        trigger = trigger.bind(config.time_zone or default_zone)
    except SchedulerConfigurationError as error:
        raise SchedulerConfigurationError(f'Job "{job.name}": {error}') from None
    delay, jitter = micros(config.initial_delay), micros(config.jitter)
    return Schedule(job.name, trigger, delay, jitter, config.at_least_once, starts_paused)


def configure(name: str | ScheduleConfig, options: JobOptions, kind: str) -> ScheduleConfig:
    """Join a name or a config with the keyword options, which win."""
    for option in options.keys() - JobOptions.__optional_keys__:
        from .unknown_options import advice

        remedy = advice(option, kind)
        raise TypeError(
            f"Job {show(getattr(name, 'task_name', name))} has no option {option}. {remedy}"
        )
    if isinstance(name, ScheduleConfig):
        return attrs.evolve(name, **options)
    return ScheduleConfig(name, **options)


def as_jobs(values: tuple[Job, ...]) -> tuple[Job, ...]:
    """Refuse what is not a job."""
    for value in values:
        if not isinstance(value, Job):
            remedy = (
                "Unpack the list: jobs(*my_jobs)."
                if isinstance(value, list | tuple)
                else "Make one with cron, fixed_rate, fixed_delay or one_time."
            )
            raise SchedulerConfigurationError(f"{show(value)} is not a Job. {remedy}")
    return values
