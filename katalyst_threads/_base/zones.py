"""Time zones, and the passage from a clock's reading to an instant.

An *instant* here is in seconds since 1970, and a *reading* is what a local clock shows, counted the
same way. Only conversion from UTC is used, the one operation that every kind of `tzinfo` gets
right. A zone of `None` is the system's.
"""

import difflib
import functools
import time
from datetime import datetime, timedelta, tzinfo
from typing import TypeAlias

import pytz

from .errors import SchedulerConfigurationError, show
from .time import SECOND, Micros

Zone: TypeAlias = tzinfo | None

DAY = 86_400
EPOCH_ORDINAL = 719_163
OFFSET_WINDOW = (
    4 * DAY
)  # With its margins, shorter than the shortest summer time on record: a week.


def resolve_zone(value: object, what: str) -> Zone:
    """Check a user's zone. `what` names it in the error."""
    if value is None or isinstance(value, tzinfo):
        return value
    remedy = "Use a name such as 'Europe/Madrid' or 'UTC', or a tzinfo."
    if isinstance(value, str):
        name = "_".join(value.split())
        try:
            return pytz.timezone(name)
        except pytz.UnknownTimeZoneError:
            cities = [zone for zone in pytz.all_timezones if zone.endswith(f"/{name.title()}")]
            if similar := cities or difflib.get_close_matches(name, pytz.all_timezones, 1, 0.8):
                remedy = f"Did you mean {similar[0]!r}?"
    raise SchedulerConfigurationError(f"{what} {show(value)} is not a known time zone. {remedy}")


def wall_time_of(moment: datetime) -> int:
    """Give what the clock shows, whatever its zone."""
    day = moment.toordinal() - EPOCH_ORDINAL
    return day * DAY + moment.hour * 3600 + moment.minute * 60 + moment.second


def offset_at(zone: Zone, instant: int) -> int:
    """Give how many seconds the zone is ahead of UTC."""
    if zone is None:
        return time.localtime(instant).tm_gmtoff
    offset = datetime.fromtimestamp(instant, zone).utcoffset() or timedelta()
    return offset.days * DAY + offset.seconds


@functools.lru_cache(maxsize=512)
def constant_offset(zone: Zone, window: int) -> int | None:
    """Give the offset in the nth `STRETCH` of time, unless the clocks change within a day of it."""
    if zone is None:
        return None  # The system's zone can be changed, so it is not cached.
    offset = offset_at(zone, window * OFFSET_WINDOW - DAY)
    return offset if offset == offset_at(zone, (window + 1) * OFFSET_WINDOW + DAY) else None


def instants_at(zone: Zone, wall_time: int) -> list[int]:
    """List when the clock shows `reading`: never in a gap, twice in a repeated span."""
    before, after = offset_at(zone, wall_time - DAY), offset_at(zone, wall_time + DAY)
    if before == after:
        return [wall_time - before]
    return [
        wall_time - each for each in (before, after) if offset_at(zone, wall_time - each) == each
    ]


def transition_near(zone: Zone, wall_time: int) -> int:
    """Give the instant of the change of the clocks that skips or repeats `reading`."""
    low, high = wall_time - DAY, wall_time + DAY
    old = offset_at(zone, low)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if offset_at(zone, middle) == old else (low, middle)
    return high


def first_instant_at(zone: Zone, wall_time: int) -> int:
    """Give when the clock first reaches `reading`, or jumps over it."""
    instants = instants_at(zone, wall_time)
    return instants[0] if instants else transition_near(zone, wall_time)


def locate(naive: datetime, zone: Zone) -> Micros:
    """Place a naive datetime in a zone, by the daylight-saving rules of cron."""
    return first_instant_at(zone, wall_time_of(naive)) * SECOND + naive.microsecond
