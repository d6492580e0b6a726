"""The `cron` command: an expression's next runs, and what changes of the clocks do to them."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple, cast

from .._base.errors import SchedulerConfigurationError, SchedulerValidationError, show
from .._base.time import SECOND, format_duration, micros
from .._base.zones import DAY, Zone, change_near, locate, offset_at, resolve_zone
from .._cron.advice import weekday_warning
from .._cron.dialects import Dialect
from .._cron.expression import CronExpression
from .._cron.pattern import Pattern
from .._hosting.formatting import table

MOST_RUNS = 10_000


class _Change(NamedTuple):
    """A change of the clocks, with the matches that it skips or repeats."""

    instant: int
    before: int
    after: int
    matches: list[int]

    def __str__(self) -> str:
        way = "forward" if self.after > self.before else "back"
        old, new = _clock(self.instant + self.before), _clock(self.instant + self.after)
        return f"clocks go {way} from {old} to {new}"


def preview(text: str, dialect: str, zone_name: str | None, after: str | None, count: int) -> str:
    """Write the table of an expression's next runs."""
    try:
        expression = CronExpression(text, dialect=cast(Dialect, dialect))
    except SchedulerValidationError as error:
        as_flags = re.sub(r"dialect='(\w+)'", r"--dialect \1", str(error))
        raise SchedulerConfigurationError(as_flags.replace("time_zone=", "--zone")) from None
    zone, pattern = resolve_zone(zone_name, "--zone"), expression._pattern
    if not 1 <= count <= MOST_RUNS:
        raise SchedulerConfigurationError(f"--count must be 1 to {MOST_RUNS:,}; got {count}.")
    rows = [["#", "Local time", "Offset", "UTC", "Since last", "Note"]]
    asides: dict[int, list[str]] = {}
    last = _start(after, zone)
    while len(rows) <= count and (instant := pattern.instant_after(last, zone)) is not None:
        note = ""
        for change in _changes(pattern, zone, last, instant):
            aside, note = _explain(change, pattern)
            asides.setdefault(len(rows), []).append(aside)
        local = datetime.fromtimestamp(instant, UTC).astimezone(zone)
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
    lines = [f"{expression}  ({expression.dialect} dialect, {zone or 'system time'})", ""]
    for number, line in enumerate(table(rows)):
        lines += [*(f"   -- {aside}" for aside in asides.get(number, ())), line]
    if len(rows) <= count:
        lines.append("There are no more runs.")
    if warning := weekday_warning(expression.text.upper().split()):
        lines += ["", warning]
    return "\n".join(lines)


def _start(after: str | None, zone: Zone) -> int:
    try:
        moment = (
            datetime.now(UTC) if after is None else datetime.fromisoformat(after.strip().upper())
        )
        if 1900 <= moment.year <= 9000:
            return (micros(moment) if moment.tzinfo else locate(moment, zone)) // SECOND
    except ValueError:
        pass
    raise SchedulerConfigurationError(
        f"--after {show(after)} is no ISO date or time in the years 1900 to 9000. Write 2027-03-26 "
        "or 2027-03-26T14:30."
    )


def _changes(pattern: Pattern, zone: Zone, start: int, end: int) -> Iterator[_Change]:
    """Give the changes of the clocks that touch a match, after `start` and up to `end`."""
    for low in range(start, end, DAY):
        before, after = offset_at(zone, low), offset_at(zone, min(low + DAY, end))
        if before != after:
            instant, matches = change_near(zone, low), []
            reading: int | None = instant + min(before, after) - 1
            while (reading := pattern.reading_after(reading or 0)) and reading < instant + max(
                before, after
            ):
                matches.append(reading)
            if matches:
                yield _Change(instant, before, after, matches)


def _explain(change: _Change, pattern: Pattern) -> tuple[str, str]:
    """Say what a change does, and give the note for the run that follows it."""
    matches, landing = change.matches, change.instant + change.after
    if change.after < change.before:
        if pattern.follows_real_time:
            return f"{change}; it runs in both passes", ""
        return f"{change}; it rests through the repeat{_dropped(matches)}", ""
    if pattern.follows_real_time or pattern.reading_after(landing - 1) == landing:
        return f"{change}{_dropped(matches)}", ""
    return f"{change}{_dropped(matches[1:])}", f"moved from {_clock(matches[0])}"


def _dropped(readings: list[int]) -> str:
    times = [_clock(each) for each in readings]
    if len(times) > 3:
        return f"; dropped: {len(times)} runs, {times[0]} to {times[-1]}"
    return f"; dropped: {', '.join(times)}" if times else ""


def _clock(reading: int) -> str:
    return f"{datetime.fromtimestamp(reading, UTC):%H:%M:%S}".removesuffix(":00")
