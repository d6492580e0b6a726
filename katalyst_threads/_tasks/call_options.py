"""Checking what is passed to `Task.schedule`. No message here shows an argument's value."""

import json
import math
import uuid
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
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

MAX_ARGUMENTS = 64 * 1024
_DEEPEST = 100
_TOO_LONG = 10**MAX_NAME

_INSTEAD: tuple[tuple[type | tuple[type, ...], str], ...] = (
    (Enum, "its .value"),
    ((date, time), "its .isoformat()"),
    (timedelta, "its .total_seconds()"),
    ((uuid.UUID, Decimal, PurePath), "str() of it"),
    ((bytes, bytearray), "it as text, in base64 for instance"),
    (str, "a plain str"),
    (int, "int() of it"),
    (float, "float() of it"),
    (dict, "dict() of it"),
    ((set, frozenset, list, tuple, range, Iterator), "list() of it"),
    (object, "its id, and load it in the task"),
)
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class CallOptions(TypedDict, total=False):
    """The keyword options of `Task.schedule`."""

    key: Key | None
    after: Duration | None
    at: datetime | None
    cron: str | CronExpression | None
    every: Duration | None
    time_zone: str | tzinfo | None
    end_at: datetime | None
    replace: bool
    session: object


class Timing(NamedTuple):
    """When a call runs."""

    after: Micros | None = None
    at: Micros | None = None
    repetition: Cron | FixedRate | None = None
    zone_name: str | None = None
    end_at: Micros = NO_END

    def first_due(self, now: Micros) -> Micros:
        """Return the first tick of a call that is scheduled at `now`, or `NEVER`."""
        start = now + self.after if self.after is not None else self.at
        if isinstance(self.repetition, Cron):
            before = now if start is None else max(start - 1, now)
            return self.repetition.next(Record(last_tick=before), before) or NEVER
        if start is None:
            return now + self.repetition.period if self.repetition else now
        return max(start, 1)  # No store holds a time before 1970.


_NOW = Timing()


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


def encode_arguments(args: tuple[object, ...], what: str) -> str:
    """Write a call's arguments as JSON, unless any would come back different."""
    for number, value in enumerate(args, 1):
        if fault := _find_fault(value, 0):
            raise SchedulerConfigurationError(f"{what} argument {number} is or holds {fault}.")
    try:
        size = len((text := _to_json(args)).encode())
    except ValueError:
        size = None  # Raise below instead: a chained error would show the arguments.
    if size is None:
        raise SchedulerConfigurationError(
            f"{what} an argument holds a lone surrogate, or an integer of thousands of digits, "
            "which JSON cannot carry. Encode it as plain text first."
        )
    if size > MAX_ARGUMENTS:
        raise SchedulerConfigurationError(
            f"{what} the arguments take {size:,} bytes as JSON, and the limit is "
            f"{MAX_ARGUMENTS:,}. Store the data elsewhere, and pass its id."
        )
    return text


def _find_fault(value: object, depth: int) -> str | None:
    if type(value) in (int, str, bool) or value is None:
        return None
    if type(value) is float:
        return None if math.isfinite(value) else "NaN or infinity. Pass None or a string instead"
    if depth > _DEEPEST:
        return f"a cycle, or over {_DEEPEST} levels. Pass something flatter"
    if type(value) is dict:
        if any(type(key) is not str for key in value):
            return "a dict with a key that would come back as a string. Use str keys"
        value = list(value.values())
    if type(value) is list or type(value) is tuple:
        return next(filter(None, (_find_fault(each, depth + 1) for each in value)), None)
    instead = next(remedy for kinds, remedy in _INSTEAD if isinstance(value, kinds))
    return f"a value of type {type(value).__name__}, which JSON cannot bring back. Pass {instead}"


def check_timing(options: CallOptions, default_zone: Zone, what: str) -> Timing:
    """Check the options that say when a call runs."""
    after, at, end_at = options.get("after"), options.get("at"), options.get("end_at")
    cron, every = options.get("cron"), options.get("every")
    if (after, at, end_at, cron, every, options.get("time_zone")) == (None,) * 6:
        return _NOW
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
        after=None if after is None else micros(duration(after, f"{what} after")),
        at=None if at is None else _instant(at, zone, f"{what} at"),
        repetition=repetition,
        zone_name=zone_name,
        end_at=NO_END if end_at is None else _instant(end_at, zone, f"{what} end_at"),
    )


def _expression(cron: str | CronExpression, what: str) -> CronExpression:
    try:
        return parse_expression(cron, None, what)
    except SchedulerValidationError as error:
        if "dialect=" not in str(error):
            raise
        remedy = "Here, pass cron=CronExpression(text, dialect=...)."
        raise SchedulerValidationError(f"{error} {remedy}", error.errors) from None


def _instant(value: object, zone: Zone, what: str) -> Micros:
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
