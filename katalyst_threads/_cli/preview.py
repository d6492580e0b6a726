"""The `cron` command: a table of an expression's next runs, with notes on daylight saving.

`_base.zones` defines the terms instant, wall time, transition and gap.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple, cast

from .._base.errors import SchedulerConfigurationError, SchedulerValidationError
from .._base.time import SECOND, format_duration, micros
from .._base.zones import (
    DAY,
    Zone,
    datetime_at,
    default_zone,
    locate,
    offset_at,
    resolve_zone,
    system_zone_warning,
    transition_near,
)
from .._cron.advice import weekday_warning
from .._cron.dialects import Dialect
from .._cron.expression import CronExpression, pattern_of
from .._cron.pattern import Pattern
from .._hosting.formatting import parse_time, table

MAX_COUNT = 10_000


class _Transition(NamedTuple):
    """A change of the zone's UTC offset. `matches` are the runs that it skips or repeats."""

    instant: int
    old_offset: int
    new_offset: int
    matches: list[int]  # Wall times.

    def __str__(self) -> str:
        direction = "forward" if self.new_offset > self.old_offset else "back"
        old = _format_time(self.instant + self.old_offset)
        new = _format_time(self.instant + self.new_offset)
        return f"clocks go {direction} from {old} to {new}"


def preview(text: str, dialect: str, zone_name: str | None, after: str | None, count: int) -> str:
    """Return the command's output: the next `count` runs after `after`, which defaults to now.

    Raises `SchedulerConfigurationError` if an argument is invalid.
    """
    try:
        expression = CronExpression(text, dialect=cast(Dialect, dialect))
    except SchedulerValidationError as error:
        # The message suggests Python arguments. Name the command-line flags instead.
        as_flags = re.sub(r"dialect='(\w+)'", r"--dialect \1", str(error))
        raise SchedulerConfigurationError(as_flags.replace("time_zone=", "--zone")) from None
    zone, pattern = resolve_zone(zone_name, "--zone") or default_zone(), pattern_of(expression)
    if not 1 <= count <= MAX_COUNT:
        raise SchedulerConfigurationError(f"--count must be 1 to {MAX_COUNT:,}; got {count}.")
    rows = [["#", "Local time", "Offset", "UTC", "Since last", "Note"]]
    explanations: dict[int, list[str]] = {}
    last = _parse_after(after, zone)
    while len(rows) <= count and (instant := pattern.instant_after(last, zone)) is not None:
        note = ""
        for transition in _transitions(pattern, zone, last, instant):
            explanation, note = _explain(transition, pattern)
            explanations.setdefault(len(rows), []).append(explanation)
        local = datetime_at(zone, instant)
        since = format_duration((instant - last) * SECOND) if len(rows) > 1 else ""
        utc = f"{local.astimezone(UTC):%Y-%m-%d %H:%M:%S}"
        rows.append(
            [
                str(len(rows)),
                f"{local:%a %Y-%m-%d %H:%M:%S %Z}",
                local.isoformat()[19:],
                utc,
                since,
                note,
            ]
        )
        last = instant
    heading = f"{expression}  ({expression.dialect} dialect, {zone or 'system time'})"
    lines = [heading, expression.describe(), ""]
    for number, line in enumerate(table(rows)):
        lines += [*(f"   -- {explanation}" for explanation in explanations.get(number, ())), line]
    if len(rows) <= count:
        lines.append("There are no more runs.")
    if warning := weekday_warning(expression.text.upper().split()):
        lines += ["", warning]
    if zone is None and (warning := system_zone_warning()):
        lines += ["", warning.replace("time_zone=", "--zone")]
    return "\n".join(lines)


def _parse_after(after: str | None, zone: Zone) -> int:
    """Convert `--after` to an instant. A time without an offset is local time in `zone`."""
    moment = datetime.now(UTC) if after is None else parse_time(after, "--after")
    return (micros(moment) if moment.tzinfo else locate(moment, zone)) // SECOND


def _transitions(pattern: Pattern, zone: Zone, start: int, end: int) -> Iterator[_Transition]:
    """Yield the transitions after `start`, up to `end`, that skip or repeat a match."""
    for low in range(start, end, DAY):
        before, after = offset_at(zone, low), offset_at(zone, min(low + DAY, end))
        if before != after:
            instant, matches = transition_near(zone, low), []
            # The wall times between the two offsets are the ones that are skipped or repeated.
            wall_time = pattern.wall_time_after(instant + min(before, after) - 1)
            while wall_time and wall_time < instant + max(before, after):
                matches.append(wall_time)
                wall_time = pattern.wall_time_after(wall_time)
            if matches:
                yield _Transition(instant, before, after, matches)


def _explain(transition: _Transition, pattern: Pattern) -> tuple[str, str]:
    """Return a message about a change of UTC offset, and the note for the first run after it."""
    matches, gap_end = transition.matches, transition.instant + transition.new_offset
    if transition.new_offset < transition.old_offset:
        if pattern.follows_real_time:
            return f"{transition}; it runs in both passes", ""
        return f"{transition}; it does not run in the second pass{_format_dropped(matches)}", ""
    # The clocks go forward. The first skipped match moves to the end of the gap, unless the
    # pattern drops skipped matches or already has a run at that time.
    if pattern.follows_real_time or pattern.wall_time_after(gap_end - 1) == gap_end:
        return f"{transition}{_format_dropped(matches)}", ""
    return f"{transition}{_format_dropped(matches[1:])}", f"moved from {_format_time(matches[0])}"


def _format_dropped(wall_times: list[int]) -> str:
    times = [_format_time(each) for each in wall_times]
    if len(times) > 3:
        return f"; dropped: {len(times)} runs, {times[0]} to {times[-1]}"
    return f"; dropped: {', '.join(times)}" if times else ""


def _format_time(wall_time: int) -> str:
    return f"{datetime_at(UTC, wall_time):%H:%M:%S}".removesuffix(":00")
