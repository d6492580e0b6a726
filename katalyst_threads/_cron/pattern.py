"""The parsed form of a cron expression, and the search for its next match.

Every dialect parses into the same `Pattern`, so there is only one search. It has two steps: find
the next matching wall time as if there were no time zones, then convert that to an instant, which
is where daylight saving matters. `_base.zones` defines wall time, instant, transition and gap.

The search works on integers and moves a month at a time, so that a rare expression, such as the
fifth Monday of February, is still quick. Which days of a month match depends only on the month's
*layout*: its first weekday and its length. There are just 28 layouts, so the results are cached.

Weekdays here run from Sunday = 0 to Saturday = 6, whatever the dialect's own numbering.
"""

from bisect import bisect_left
from calendar import isleap
from datetime import MAXYEAR, date
from typing import Protocol, TypeAlias

import attrs

from .._base.zones import (
    DAY,
    EPOCH_ORDINAL,
    OFFSET_WINDOW,
    Zone,
    constant_offset,
    instants_at,
    offset_at,
    transition_near,
)

Values: TypeAlias = tuple[int, ...]
"""The numbers that a field matches, sorted and without duplicates."""

_CachedMonth: TypeAlias = tuple[int, Values]
"""A month's `day_zero` and its matching days of the month.

`day_zero` is the day before the 1st, in days since 1970-01-01, so the nth is `day_zero + n`.
"""

SUNDAY, THURSDAY, SATURDAY = 0, 4, 6
_LAST_DAY = date.max.toordinal() - EPOCH_ORDINAL
_MONTH_LENGTHS = (0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)


def weekday_of(day: int, first_weekday: int) -> int:
    """Return the weekday of a day in a month that begins on `first_weekday`."""
    return (first_weekday + day - 1) % 7


def _days_on_weekday(weekday: int, first_weekday: int, length: int) -> range:
    return range(1 + (weekday - first_weekday) % 7, length + 1, 7)


class DayRule(Protocol):
    """A rule that selects the matching days of a month, from its first weekday and its length."""

    def days(self, first_weekday: int, length: int) -> Values:
        """List, in order, the matching days of a month that has this first weekday and length."""


@attrs.frozen
class ListedDays:
    """The rule for ordinary day-of-month and day-of-week fields.

    A day must match both lists, or just one of them if `either` is set.
    """

    dates: Values
    weekdays: Values
    either: bool

    def days(self, first_weekday: int, length: int) -> Values:
        dates = self.dates[: bisect_left(self.dates, length + 1)]
        if len(self.weekdays) == 7 and not self.either:
            return dates
        by_weekday = {
            day
            for weekday in self.weekdays
            for day in _days_on_weekday(weekday, first_weekday, length)
        }
        return tuple(
            sorted(by_weekday.union(dates) if self.either else by_weekday.intersection(dates))
        )


@attrs.frozen
class SingleDate:
    """One date in each month: Quartz's `L`, `L-3`, `LW` and `15W`.

    A `date` of 0 is the last day of the month, and -1 is the day before. `nearest_workday` moves a
    Saturday or Sunday to the nearest Monday to Friday in the same month.
    """

    date: int
    nearest_workday: bool

    def days(self, first_weekday: int, length: int) -> Values:
        day = self.date if self.date > 0 else length + self.date
        if not 1 <= day <= length:
            return ()
        if self.nearest_workday and weekday_of(day, first_weekday) == SATURDAY:
            day += 2 if day == 1 else -1
        elif self.nearest_workday and weekday_of(day, first_weekday) == SUNDAY:
            day += -2 if day == length else 1
        return (day,)


@attrs.frozen
class NthWeekday:
    """One occurrence of a weekday in each month: Quartz's `6#3` and `6L`.

    An `index` of 0 is the first occurrence, and -1 is the last.
    """

    weekday: int
    index: int

    def days(self, first_weekday: int, length: int) -> Values:
        candidates = _days_on_weekday(self.weekday, first_weekday, length)
        return (candidates[self.index],) if self.index < len(candidates) else ()


@attrs.frozen
class MixedDays:
    """A list of dates and special days, such as APScheduler's `15,last,1st mon`.

    A day must be in that list, and also fall on one of `weekdays`.
    """

    dates: Values
    special: frozenset[SingleDate | NthWeekday]
    weekdays: Values

    def days(self, first_weekday: int, length: int) -> Values:
        special = (rule.days(first_weekday, length) for rule in self.special)
        dates = tuple(sorted(set(self.dates).union(*special)))
        return ListedDays(dates, self.weekdays, either=False).days(first_weekday, length)


@attrs.frozen
class Pattern:
    """The wall times that an expression matches, and how it treats daylight saving.

    By default a match in a gap fires when the gap ends, and a repeated match fires only the first
    time. With `follows_real_time` it fires whenever the clock really shows a match: never in a gap,
    and twice if repeated. Debian's cron does that when the minute or hour field begins with `*`.

    `years` is `None` if every year matches.
    """

    seconds: Values
    minutes: Values
    hours: Values
    day_rule: DayRule
    months: Values
    years: Values | None = None
    follows_real_time: bool = False
    # The month of the latest match. It is in a one-item list because the class is frozen.
    _cached_month: list[_CachedMonth] = attrs.field(factory=lambda: [(0, ())], init=False, eq=False)
    _days_by_layout: dict[tuple[int, int], Values] = attrs.field(factory=dict, init=False, eq=False)

    def ever_fires(self) -> bool:
        """Return whether any date matches, which is false for 30 February, for example."""
        # The 28 years from 1970 contain each month in every layout, so the search can stop there.
        sample = self if self.years else attrs.evolve(self, years=tuple(range(1970, 1998)))
        return sample.first_day_from(0) is not None

    def wall_time_after(self, wall_time: int) -> int | None:
        """Return the first matching wall time after `wall_time`, or `None` if there is none."""
        today, second = divmod(wall_time + 1, DAY)
        time_today = self._first_time_from(second)
        day = self.first_day_from(today + (time_today is None))
        if day is None:
            return None
        if day == today and time_today is not None:
            return day * DAY + time_today
        return day * DAY + self.hours[0] * 3600 + self.minutes[0] * 60 + self.seconds[0]

    def instant_after(self, instant: int, zone: Zone) -> int | None:
        """Return the first instant after `instant` at which to fire, or `None` if there is none."""
        # Fast path: no transition is near the start or the match, so just apply their offsets.
        try:
            offset = constant_offset(zone, instant // OFFSET_WINDOW)
        except (TypeError, OverflowError, ValueError):
            # dateutil's zones cannot be cache keys, and a window may reach past the year 9999.
            offset = None
        if offset is not None:
            if (match := self.wall_time_after(instant + offset)) is None:
                return None
            try:
                if (offset := constant_offset(zone, match // OFFSET_WINDOW)) is not None:
                    return match - offset
            except (OverflowError, ValueError):
                pass  # The window reaches past the year 9999.
        offset = offset_at(zone, instant)
        found = self._search_near_transition(instant, instant + offset, zone)
        if self.follows_real_time and (next_offset := offset_at(zone, instant + DAY)) < offset:
            # The clocks go back within a day, so wall times that have passed may occur again.
            # Search those too, and take whichever match comes first.
            repeated = self._search_near_transition(instant, instant + next_offset, zone)
            found = min((each for each in (found, repeated) if each is not None), default=None)
        return found

    def _search_near_transition(self, instant: int, wall_time: int, zone: Zone) -> int | None:
        """Convert each match after `wall_time` to instants, until one is later than `instant`."""
        while (match := self.wall_time_after(wall_time)) is not None:
            if match >= (_LAST_DAY - 1) * DAY:
                return None  # A zone's offset cannot be read so near the end of the year 9999.
            instants = instants_at(zone, match)
            if not self.follows_real_time:
                instants = instants[:1] or [transition_near(zone, match)]
            for each in instants:
                if each > instant:
                    return each
            wall_time = match
        return None

    def first_day_from(self, day: int) -> int | None:
        """Return the first matching day on or after `day`. Both count days since 1970-01-01."""
        day_zero, days = self._cached_month[0]
        # The next match is usually in the same month as the previous one.
        if days and 0 < day - day_zero <= days[-1]:
            return day_zero + days[bisect_left(days, day - day_zero)]
        start, years = date.fromordinal(day + EPOCH_ORDINAL), self.years
        year, month, earliest = start.year, start.month, start.day
        day_zero = day - earliest
        while year <= (years[-1] if years else MAXYEAR):
            if years and (listed := years[bisect_left(years, year)]) != year:
                year, month, earliest = listed, 1, 1
                day_zero = date(year, 1, 1).toordinal() - EPOCH_ORDINAL - 1
            length = 29 if month == 2 and isleap(year) else _MONTH_LENGTHS[month]
            if month in self.months:
                layout = ((THURSDAY + day_zero + 1) % 7, length)  # 1970 began on a Thursday.
                if layout not in self._days_by_layout:
                    self._days_by_layout[layout] = self.day_rule.days(*layout)
                days = self._days_by_layout[layout]
                if days and earliest <= days[-1]:
                    self._cached_month[0] = (day_zero, days)
                    return day_zero + days[bisect_left(days, earliest)]
            day_zero, earliest = day_zero + length, 1
            year, month = (year, month + 1) if month < 12 else (year + 1, 1)
        return None

    def _first_time_from(self, second_of_day: int) -> int | None:
        """Return the first matching time at or after `second_of_day`, or `None` if none is left.

        It tries the current minute, then a later minute of the current hour, then a later hour.
        """
        hours, minutes, seconds = self.hours, self.minutes, self.seconds
        hour, minute, second = second_of_day // 3600, second_of_day // 60 % 60, second_of_day % 60
        if hour in hours:
            if second <= seconds[-1] and minute in minutes:
                return hour * 3600 + minute * 60 + seconds[bisect_left(seconds, second)]
            if minute < minutes[-1]:
                return hour * 3600 + minutes[bisect_left(minutes, minute + 1)] * 60 + seconds[0]
        if hour < hours[-1]:
            return hours[bisect_left(hours, hour + 1)] * 3600 + minutes[0] * 60 + seconds[0]
        return None


@attrs.frozen
class IsoWeekPattern(Pattern):
    """A pattern that matches only in some ISO weeks, as APScheduler's `week` field asks.

    A month's layout does not tell its weeks, so this is no `DayRule`. It filters the days that the
    ordinary search finds, which costs other patterns nothing.
    """

    weeks: Values = attrs.field(kw_only=True)

    def ever_fires(self) -> bool:
        # Years that agree in these three have the same calendar and weeks, so one of each will do.
        kinds = {
            (date(year, 1, 1).weekday(), isleap(year), isleap(year - 1)): year
            for year in self.years or range(1970, 1998)
        }
        return attrs.evolve(self, years=tuple(sorted(kinds.values()))).first_day_from(0) is not None

    def first_day_from(self, day: int) -> int | None:
        while day <= _LAST_DAY and (match := super().first_day_from(day)) is not None:
            _, week, weekday = date.fromordinal(match + EPOCH_ORDINAL).isocalendar()
            if week in self.weeks:
                return match
            day = match + 8 - weekday  # The next Monday.
        return None
