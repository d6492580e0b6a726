"""Time zones, and conversion from local time to UTC across daylight saving changes.

pytz, zoneinfo and dateutil disagree on how to attach a zone to a local time: pytz needs
`localize`, and the others use `fold`. They all convert correctly from UTC, so this module uses only
that direction and works out the reverse itself. A zone of `None` is the system's.

Times are whole seconds, which keeps the cron search fast:

- An *instant* is a Unix timestamp.
- A *wall time* is what a local clock shows, as seconds since 1970-01-01 00:00 on that clock. It
  equals the instant plus the zone's UTC offset.
- A *transition* is a change of that offset. It skips some wall times (a *gap*) when clocks go
  forward, and repeats some when they go back.

A UTC offset is always less than a day, so the instant of a wall time `t` is within `t ± DAY`.
"""

import functools
import os
import re
import sys
import time
from datetime import datetime, timedelta, tzinfo
from typing import TypeAlias

import pytz

from .errors import SchedulerConfigurationError, show
from .time import SECOND, Micros, as_datetime

Zone: TypeAlias = tzinfo | None

DAY = 86_400
EPOCH_ORDINAL = 719_163  # date(1970, 1, 1).toordinal()

# `constant_offset` compares the offsets at two instants six days apart: this window, plus a day on
# each side. That would miss two transitions that cancel out, but the shortest period of daylight
# saving on record lasted a week.
OFFSET_WINDOW = 4 * DAY


def resolve_zone(value: object, what: str) -> Zone:
    """Convert a zone name to a `tzinfo`. A `tzinfo` or `None` is returned unchanged.

    Anything else raises `SchedulerConfigurationError`, whose message calls the argument `what`.
    """
    if value is None or isinstance(value, tzinfo):
        return value
    remedy = "Use a name such as 'Europe/Madrid' or 'UTC', or a tzinfo."
    if isinstance(value, str):
        name = "_".join(value.split())
        try:
            return pytz.timezone(name)
        except pytz.UnknownTimeZoneError:
            remedy = _suggest_offset(value) or _suggest_name(name.strip("'\"")) or remedy
    raise SchedulerConfigurationError(f"{what} {show(value)} is not a known time zone. {remedy}")


def default_zone() -> Zone:
    """Return the zone for a scheduler that was given none.

    Windows takes a name such as Europe/Madrid in `TZ` for UTC, so there the name is followed here.
    """
    name = os.environ.get("TZ", "").removeprefix(":") if sys.platform == "win32" else ""
    return stored_zone(name, "TZ") if name in pytz.all_timezones_set else None


def stored_zone(name: str | None, what: str) -> Zone:
    """Return the zone that a call's stored name stands for, with daylight saving in every year."""
    zone = resolve_zone(name, what)
    return _with_all_years(str(zone)) if isinstance(zone, pytz.tzinfo.DstTzInfo) else zone


@functools.cache
def _with_all_years(name: str) -> tzinfo:
    """Read pytz's file with zoneinfo, which also follows its rule for the years after 2037.

    The system's own file may be missing, or older than pytz's.
    """
    from zoneinfo import ZoneInfo

    with pytz.open_resource(name) as file:  # type: ignore[attr-defined]
        return ZoneInfo.from_file(file, name)


def _suggest_offset(text: str) -> str | None:
    """Suggest a zone for text such as `GMT+8` or `-05:00`, read as hours ahead of UTC."""
    form = r"(?:GMT|UTC)?([+-])(0?\d|1[0-4])(?::?([0-5]\d))?"
    if not (parts := re.fullmatch(form, "".join(text.upper().split()).strip("'\""), re.ASCII)):
        return None
    minutes = int(f"{parts[1]}1") * (int(parts[2]) * 60 + int(parts[3] or 0))
    zone = f"datetime.timezone(timedelta(minutes={minutes}))"
    if (name := f"Etc/GMT{-minutes / 60 or 0:+g}") in pytz.all_timezones_set:
        zone = f"{name!r} (these names have the opposite sign)"
    return f"Use your city's zone, or for that offset all year, {zone}."


def _suggest_name(name: str) -> str | None:
    """Suggest a zone for a city or a slip of the keys, but never another place that looks alike."""
    import difflib

    name, zones = name.lower(), {zone.lower(): zone for zone in pytz.all_timezones}
    found = [zone for zone in zones if zone == name] or [
        zone for zone in zones if zone.endswith(f"/{name}")
    ]
    # One character of an offset or an abbreviation changes the time: AEST is far from EST.
    if not found and "/" in name and not re.search(r"\d", name):
        city = name.rpartition("/")[2]
        found = [
            zone
            for zone in difflib.get_close_matches(name, zones, 5, 0.8)
            if (other := zone.rpartition("/")[2])[0] == city[:1]
            and difflib.get_close_matches(city, [other], 1, 0.8)
        ]
    return f"Did you mean {zones[found[0]]!r}?" if found else None


def system_zone_warning() -> str | None:
    """Return a warning if `TZ` cannot be loaded, for the C library then uses UTC in silence."""
    value = os.environ.get("TZ", "")
    name = value.removeprefix(":")
    bare = name.strip("'\" \r\n")
    folders = [os.environ.get("TZDIR") or "/usr/share/zoneinfo", "/etc/zoneinfo"]
    if sys.platform == "win32":
        folders.clear()  # Its C library reads no zone files.
    if (
        time.timezone
        or bare.upper().removeprefix("ETC/") in ("", "UTC", "GMT")
        or re.match(r"([A-Za-z]{3,}|<.+>)[+-]?\d", name)  # A POSIX rule, such as GMT0BST.
        or any(os.path.isfile(os.path.join(folder, name)) for folder in folders)
    ):
        return None
    if name in pytz.all_timezones_set:
        remedy = "Install the system's tzdata package"
    elif bare != name:
        remedy = "Remove the quotes or white space from the value"
    else:
        remedy = "Set TZ to a name such as Europe/Madrid"
    return (
        f"Local times are in UTC, because TZ is {show(value)}, which this system cannot load as a "
        f"time zone. {remedy}, or pass time_zone=."
    )


def wall_time_of(moment: datetime) -> int:
    """Return the wall time of a datetime, ignoring its zone and its microseconds."""
    day = moment.toordinal() - EPOCH_ORDINAL
    return day * DAY + moment.hour * 3600 + moment.minute * 60 + moment.second


def datetime_at(zone: Zone, instant: int) -> datetime:
    """Return an instant's local time. On Windows `fromtimestamp` refuses the years after 3000."""
    return as_datetime(instant * SECOND).astimezone(zone)


def offset_at(zone: Zone, instant: int) -> int:
    """Return how many seconds the zone is ahead of UTC at `instant`."""
    if zone is None:
        return time.localtime(instant).tm_gmtoff
    offset = datetime_at(zone, instant).utcoffset() or timedelta()
    return offset.days * DAY + offset.seconds


@functools.lru_cache(maxsize=512)
def constant_offset(zone: Zone, window: int) -> int | None:
    """Return the zone's UTC offset during a window of time, or `None` if it may change there.

    `window` is a time divided by `OFFSET_WINDOW`, so that nearby times share one cache entry. The
    check extends a day past each end, so that time can be either an instant or a wall time.
    """
    if zone is None:
        return None  # time.tzset() can change the system's zone, so its offset is not cached.
    offset = offset_at(zone, window * OFFSET_WINDOW - DAY)
    return offset if offset == offset_at(zone, (window + 1) * OFFSET_WINDOW + DAY) else None


def instants_at(zone: Zone, wall_time: int) -> list[int]:
    """List the instants when the clock shows `wall_time`: none in a gap, two if it is repeated."""
    before, after = offset_at(zone, wall_time - DAY), offset_at(zone, wall_time + DAY)
    if before == after:
        return [wall_time - before]
    return [
        wall_time - each for each in (before, after) if offset_at(zone, wall_time - each) == each
    ]


def transition_near(zone: Zone, wall_time: int) -> int:
    """Find by binary search the instant of the transition within a day of `wall_time`."""
    low, high = wall_time - DAY, wall_time + DAY
    old = offset_at(zone, low)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if offset_at(zone, middle) == old else (low, middle)
    return high


def first_instant_at(zone: Zone, wall_time: int) -> int:
    """Return the first instant when the clock shows `wall_time`, or the end of its gap."""
    instants = instants_at(zone, wall_time)
    return instants[0] if instants else transition_near(zone, wall_time)


def locate(naive: datetime, zone: Zone) -> Micros:
    """Convert a naive datetime in `zone` to microseconds since the Unix epoch.

    As with cron jobs, a skipped time moves to the end of the gap, and a repeated time means its
    first occurrence.
    """
    return first_instant_at(zone, wall_time_of(naive)) * SECOND + naive.microsecond


def in_zone(moment: datetime, zone: Zone) -> datetime:
    """Make a naive datetime aware, as a time in the zone. An aware one stays as it is."""
    return moment if moment.tzinfo else as_datetime(locate(moment, zone)).astimezone(zone)
