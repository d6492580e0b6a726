"""Checking the options of a call."""

import uuid
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta, tzinfo
from numbers import Real
from typing import NamedTuple, TypeAlias, TypedDict

import pytz

from .._base.errors import SchedulerConfigurationError, SchedulerValidationError, show
from .._base.time import NEVER, Duration, Micros, duration, micros
from .._base.zones import Zone, resolve_zone, stored_zone
from .._cron.expression import CronExpression
from .._jobs.job import check_datetime, parse_expression
from .._jobs.options import MAX_NAME
from .._rules.record import Record
from .._rules.triggers import Cron, FixedRate, OnceAt
from .._rules.window import NO_END

Key: TypeAlias = str | int | uuid.UUID

_TOO_LONG = 10**MAX_NAME
_HIGHEST_PRIORITY = 100


class CallOptions(TypedDict, total=False):
    """The keyword options of `Task.schedule` and `Task.using`."""

    key: Key | None
    after: Duration | None
    at: datetime | None
    cron: str | CronExpression | None
    every: Duration | None
    time_zone: str | tzinfo | None
    end_at: datetime | None
    replace: bool
    once: bool
    session: object
    priority: int
    headers: Mapping[str, object] | None


class Timing(NamedTuple):
    """When a call runs."""

    after: Micros | None = None
    at: Micros | None = None
    repetition: Cron | FixedRate | None = None
    zone_name: str | None = None
    end_at: Micros = NO_END

    @property
    def has_start(self) -> bool:
        """Whether `after` or `at` was given."""
        return self.after is not None or self.at is not None

    def first_due(self, now: Micros) -> Micros:
        """Return the first tick of a call that is scheduled at `now`, or `NEVER`."""
        start = now + self.after if self.after is not None else self.at
        if isinstance(self.repetition, Cron):
            before = now if start is None else max(start - 1, now)
            return self.repetition.next(Record(last_tick=before), before) or NEVER
        if start is None:
            return now + self.repetition.period if self.repetition else now
        return max(start, 1)  # No store holds a time before 1970.


NOW = Timing()


def check_key(key: object, what: str) -> str:
    """Return a call's key as text."""
    if isinstance(key, int) and abs(key) >= _TOO_LONG:  # Python may refuse to print it.
        raise SchedulerConfigurationError(f"{what} key must be {MAX_NAME} digits at most.")
    if isinstance(key, bool) or not isinstance(key, Key):
        wanted = "a string, an integer or a UUID"
    elif not 0 < len(text := str(key)) <= MAX_NAME:
        wanted = f"1 to {MAX_NAME} characters"
    elif not text.isprintable() and any(
        each == "\0" or "\ud800" <= each <= "\udfff" for each in text
    ):
        wanted = "text that a database can hold, without NUL or lone surrogates"
    else:
        return text
    raise SchedulerConfigurationError(f"{what} key must be {wanted}; got {show(key)}.")


def check_plain_options(options: CallOptions, has_keep: bool, what: str) -> None:
    """Check the options that are stored or used as they are."""
    priority = options.get("priority", 0)
    if not isinstance(replace := options.get("replace", True), bool):
        fault = f"replace must be True or False; got {show(replace)}"
    elif not isinstance(once := options.get("once", False), bool):
        fault = f"once must be True or False; got {show(once)}"
    elif once and options.get("key") is None:
        fault = "once=True needs a key=, which says what must happen only once"
    elif once and not has_keep:
        fault = "once=True needs keep= on the task, which says for how long a key is remembered"
    elif isinstance(priority, bool) or not (
        isinstance(priority, int) and abs(priority) <= _HIGHEST_PRIORITY
    ):
        fault = (
            f"priority must be a whole number from -{_HIGHEST_PRIORITY} to {_HIGHEST_PRIORITY}, "
            f"where the highest starts first; got {show(priority)}"
        )
    elif not isinstance(headers := options.get("headers"), Mapping | None):
        fault = f"headers must be a dict; got a {type(headers).__name__}"
    else:
        return
    raise SchedulerConfigurationError(f"{what} {fault}.")


def check_timing(options: CallOptions, default_zone: Zone, what: str) -> Timing:
    """Check the options that say when a call runs."""
    after, at, end_at = options.get("after"), options.get("at"), options.get("end_at")
    cron, every = options.get("cron"), options.get("every")
    if (after, at, end_at, cron, every, options.get("time_zone")) == (None,) * 6:
        return NOW
    if after is not None and at is not None:
        raise SchedulerConfigurationError(f"{what} it has both after= and at=. Keep one.")
    if cron is not None and every is not None:
        raise SchedulerConfigurationError(f"{what} it has both cron= and every=. Keep one.")
    given_zone = resolve_zone(options.get("time_zone"), f"{what} time_zone")
    zone = given_zone or default_zone
    zone_name = _name_of(zone, what) if given_zone or cron is not None else None
    repetition: Cron | FixedRate | None = None
    if cron is not None:
        named_zone = stored_zone(zone_name, f"{what} time_zone")
        repetition = Cron(_expression(cron, what), NEVER, named_zone)
    elif every is not None:
        repetition = FixedRate(micros(duration(every, f"{what} every", positive=True)), "catch_up")
    if repetition and options.get("key") is None:
        raise SchedulerConfigurationError(
            f"{what} a repeating call needs a key=, so that it can be changed or unscheduled, and "
            "is not added again at every boot."
        )
    if end_at is not None and not repetition:
        raise SchedulerConfigurationError(f"{what} end_at needs cron= or every=. Drop it.")
    return Timing(
        after=None if after is None else _delay(after, f"{what} after"),
        at=None if at is None else instant(at, zone, f"{what} at"),
        repetition=repetition,
        zone_name=zone_name,
        end_at=NO_END if end_at is None else instant(end_at, zone, f"{what} end_at"),
    )


def _expression(cron: str | CronExpression, what: str) -> CronExpression:
    try:
        return parse_expression(cron, None, what)
    except SchedulerValidationError as error:
        if "dialect=" not in str(error):
            raise
        remedy = "Here, pass cron=CronExpression(text, dialect=...)."
        raise SchedulerValidationError(f"{error} {remedy}", error.errors) from None


def _delay(value: object, what: str) -> Micros:
    """Check `after`. A negative one, such as the time left until a past deadline, means now."""
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    return 0 if isinstance(seconds, Real) and seconds < 0 else micros(duration(value, what))


def instant(value: object, zone: Zone, what: str) -> Micros:
    """Check a datetime, which is in `zone` if it is naive."""
    return micros(OnceAt(check_datetime(value, what, "after")).bind(zone).at)


def _name_of(zone: Zone, what: str) -> str | None:
    if zone is None:
        return None
    name = "UTC" if zone is UTC else getattr(zone, "key", None) or getattr(zone, "zone", None)
    if name not in pytz.all_timezones_set:
        raise SchedulerConfigurationError(
            f"{what} a call stores its time zone by name, and {show(zone)} has none. Pass "
            "time_zone= as a name such as 'Europe/Madrid', or as a ZoneInfo."
        )
    return str(name)
