"""Instants and durations as whole microseconds. With floats, a fixed rate would drift."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from numbers import Real
from typing import TypeAlias

from .errors import SchedulerConfigurationError, show

Duration: TypeAlias = timedelta | float
Micros: TypeAlias = int

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
NEVER = 2**62

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_LONGEST = timedelta(days=36525).total_seconds()
_UNITS = (("d", 24 * HOUR), ("h", HOUR), ("min", MINUTE))


def duration(value: object, what: str, *, positive: bool = False) -> timedelta:
    """Check a user's duration. `what` names it in the error."""
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(seconds, bool) or not isinstance(seconds, Real) or seconds != seconds:
        rule = "must be a number of seconds or a timedelta, such as 30 or timedelta(minutes=5)"
    elif not seconds <= _LONGEST:
        rule = "must be at most 100 years (a number counts seconds)"
    elif positive and seconds < 1 / SECOND:
        rule = "must be above zero (a microsecond at least)"
    elif seconds < 0:
        rule = "must be zero or more"
    else:
        return value if isinstance(value, timedelta) else timedelta(seconds=float(seconds))
    raise SchedulerConfigurationError(f"{what} {rule}; got {show(value)}.")


def micros(value: timedelta | datetime) -> Micros:
    """Convert a duration, or an aware datetime (counted from 1970), to microseconds."""
    return (value - _EPOCH if isinstance(value, datetime) else value) // _MICROSECOND


def as_datetime(instant: Micros) -> datetime:
    """Convert an instant to a UTC datetime. In other zones, different instants can be equal."""
    return _EPOCH + instant * _MICROSECOND


def as_datetime_if_possible(instant: Micros) -> datetime | None:
    """Convert an instant to a UTC datetime, or to `None` if it is past 9999, as `NEVER` is."""
    with suppress(OverflowError):
        return as_datetime(instant)
    return None


def as_timedelta(span: Micros) -> timedelta:
    """Convert microseconds to a `timedelta`."""
    return span * _MICROSECOND


def format_duration(span: Micros) -> str:
    """Write a duration exactly, for people: `1 h 30 min`, `2.5 s`, `100 ms`."""
    if 0 < span < SECOND:
        return f"{span / 1000:g} ms"
    parts = []
    for unit, size in _UNITS:
        count, span = divmod(span, size)
        if count:
            parts.append(f"{count} {unit}")
    if span or not parts:
        parts.append(f"{span / SECOND:.8g} s")
    return " ".join(parts)


def format_approximate(span: Micros) -> str:
    """Write a measured duration to a precision that suits its size."""
    steps = ((24 * HOUR, HOUR), (HOUR, MINUTE), (10 * SECOND, SECOND), (SECOND, SECOND // 10))
    step = next((step for size, step in steps if span >= size), 1000 if span >= 10_000 else 10)
    return format_duration(round(span / step) * step)
