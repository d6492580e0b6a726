"""Describing a job to Sentry Crons: its slug, its schedule and its zone.

Sentry raises an alert for each run that it expects and does not see. So a schedule is sent only if
it means the same there, and is never rounded to one that is close.
"""

import hashlib
import os
import re
import time
from datetime import timedelta
from typing import TYPE_CHECKING

import pytz

from .._base.time import MINUTE, SECOND, Micros, micros
from .._base.zones import Zone
from .._cron.expression import pattern_of
from .._cron.fields import format_values
from .._cron.pattern import IsoWeekPattern, ListedDays, MixedDays, Pattern, Values
from .._jobs.options import ScheduleConfig
from .._rules.triggers import Cron, FixedDelay, FixedRate, Trigger

if TYPE_CHECKING:
    from sentry_sdk._types import MonitorConfig

_LONGEST_SLUG = 50
_DEFAULT_MAX_RUNTIME = 30 * MINUTE
"""How long Sentry lets a run last, unless it is told otherwise."""
_MOST_MINUTES = 7 * 24 * 60


class Inexpressible(Exception):
    """The error for a schedule that Sentry cannot follow. The message says why."""


def slug_of(name: str) -> str:
    """Return a job's monitor slug. A name that has to change gets a hash, so that none collide."""
    slug = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-_")
    if slug == name and len(slug) <= _LONGEST_SLUG and not slug.isdigit():
        return slug
    digest = hashlib.sha256(name.encode()).hexdigest()[:8]
    return f"{slug[: _LONGEST_SLUG - len(digest) - 1].rstrip('-') or 'job'}-{digest}"


def monitor_config(trigger: Trigger, options: ScheduleConfig) -> "MonitorConfig":
    """Return what a check-in says of its job, or raise `Inexpressible`."""
    if trigger.window.end_at:  # A start is no matter: the first check-in creates the monitor.
        raise Inexpressible("Sentry would report it as missing for ever after its end_at")
    longest, lateness = _longest_run(options), micros(options.jitter)
    if isinstance(trigger, Cron):
        pattern, zone = pattern_of(trigger.expression), _zone_name(trigger.zone)
        crontab = _crontab(pattern, fixed_offset=zone == "UTC" or zone.startswith("Etc/"))
        config: MonitorConfig = {
            "schedule": {"type": "crontab", "value": crontab},
            "timezone": zone,
        }
        lateness += pattern.seconds[0] * SECOND
    elif isinstance(trigger, FixedRate):
        config = _interval(trigger.period)
    elif isinstance(trigger, FixedDelay):
        config = _interval(trigger.delay)
        lateness += longest or _DEFAULT_MAX_RUNTIME  # Its delay counts from the end of a run.
    else:
        raise Inexpressible("a job that does not repeat has no schedule to watch")
    # What is left out can be set in Sentry.
    if lateness:
        config["checkin_margin"] = _minutes_to_allow(lateness)
    if longest:
        config["max_runtime"] = _minutes_to_allow(longest)
    return config


def _longest_run(options: ScheduleConfig) -> Micros | None:
    limit, retry = options.max_execution_time, options.retry
    if limit is None:
        return None
    retries = (retry.attempts - 1) * micros(retry.max_delay + limit) if retry else 0
    return micros(limit) + retries


def _minutes_to_allow(span: Micros) -> int:
    """Round up, and add a minute for the check-in to arrive."""
    return min(-(-span // MINUTE) + 1, _MOST_MINUTES)


def _interval(span: Micros) -> "MonitorConfig":
    if span % MINUTE:
        raise Inexpressible("its interval is not a whole number of minutes")
    # In UTC, because an interval ignores daylight saving.
    return {
        "schedule": {"type": "interval", "value": span // MINUTE, "unit": "minute"},
        "timezone": "UTC",
    }


def _crontab(pattern: Pattern, *, fixed_offset: bool) -> str:
    """Write five fields from the parsed values, since the dialects read the same text apart."""
    days = pattern.day_rule
    if len(pattern.seconds) > 1:
        raise Inexpressible("it runs more than once in a minute")
    if pattern.years:
        raise Inexpressible("a crontab has no years")
    if isinstance(pattern, IsoWeekPattern):
        raise Inexpressible("a crontab has no weeks")
    if isinstance(days, MixedDays):
        raise Inexpressible("a crontab has no days such as 'last' or '1st mon'")
    if not isinstance(days, ListedDays):
        raise Inexpressible("a crontab has no L, W or #")
    dates = "*" if len(days.dates) == 31 else format_values(days.dates)
    weekdays = "*" if len(days.weekdays) == 7 else format_values(days.weekdays)
    if days.either and "*" in (dates, weekdays):
        dates = weekdays = "*"
    elif not days.either and "*" not in (dates, weekdays):
        raise Inexpressible("both its day fields must match, and crons differ on that")
    # A star in the minute or hour asks a cron for runs in the hour that daylight saving repeats.
    star = pattern.follows_real_time or fixed_offset
    minutes, hours = _time_field(pattern.minutes, 60, star), _time_field(pattern.hours, 24, star)
    months = "*" if len(pattern.months) == 12 else format_values(pattern.months)
    return f"{minutes} {hours} {dates} {months} {weekdays}"


def _time_field(values: Values, size: int, star: bool) -> str:
    if len(values) < 2 or values != tuple(range(0, size, values[1])):
        return format_values(values)
    whole = "*" if star else f"0-{size - 1}"
    return whole if values[1] == 1 else f"{whole}/{values[1]}"


def _zone_name(zone: Zone) -> str:
    """Return a zone's name in the IANA database."""
    if zone is None:
        name = os.environ.get("TZ", "/etc/localtime").removeprefix(":")
        offset = None if time.daylight else timedelta(seconds=-time.timezone)
    else:
        # Where pytz, zoneinfo and dateutil keep it.
        names = (getattr(zone, each, None) for each in ("zone", "key", "_filename"))
        name, offset = str(next(filter(None, names), "")), zone.utcoffset(None)
    if os.path.isabs(name):
        name = (name if "zoneinfo/" in name else os.path.realpath(name)).rpartition("zoneinfo/")[2]
    if name not in pytz.all_timezones_set and offset is not None:
        # These names have the opposite sign.
        name = f"Etc/GMT{-offset / timedelta(hours=1):+g}" if offset else "UTC"
    if name not in pytz.all_timezones_set:
        raise Inexpressible("its time zone has no name; give it a time_zone such as 'Asia/Tokyo'")
    return name
