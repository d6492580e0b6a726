"""What an expression means, whatever its dialect, and the search for its next match."""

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
_CachedMonth: TypeAlias = tuple[int, Values]
"""The day before a month begins, counted from 1970, and the month's matching days."""

SUNDAY, THURSDAY, SATURDAY = 0, 4, 6
_MONTH_LENGTHS = (0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)


def weekday_of(day: int, first_weekday: int) -> int:
    """Give the weekday of a day in a month that begins on weekday `first`."""
    return (first_weekday + day - 1) % 7


def _days_on_weekday(weekday: int, first_weekday: int, length: int) -> range:
    return range(1 + (weekday - first_weekday) % 7, length + 1, 7)


class DayRule(Protocol):
    """Chooses days from a month's shape, which is all that any rule depends on."""

    def days(self, first_weekday: int, length: int) -> Values:
        """List the chosen days of a month of `length` days that begins on weekday `first`."""


@attrs.frozen
class ListedDays:
    """The days that match both lists, or either."""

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
    """Quartz's `L`, `L-3`, `LW` and `15W`. Date 0 is the month's last, -1 the day before."""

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
    """Quartz's `6#3` and `6L`. Index 0 is the month's first such weekday, -1 its last."""

    weekday: int
    index: int

    def days(self, first_weekday: int, length: int) -> Values:
        candidates = _days_on_weekday(self.weekday, first_weekday, length)
        return (candidates[self.index],) if self.index < len(candidates) else ()


@attrs.frozen
class Pattern:
    """The readings of a clock that match, and how they meet a change of the clocks."""

    seconds: Values
    minutes: Values
    hours: Values
    day_rule: DayRule
    months: Values
    years: Values | None = None
    follows_real_time: bool = False
    _cached_month: list[_CachedMonth] = attrs.field(factory=lambda: [(0, ())], init=False, eq=False)
    _days_by_layout: dict[tuple[int, int], Values] = attrs.field(factory=dict, init=False, eq=False)

    def ever_fires(self) -> bool:
        """Tell whether any day matches. The 28 years from 1970 hold every shape of month."""
        sample = self if self.years else attrs.evolve(self, years=tuple(range(1970, 1998)))
        return sample.first_day_from(0) is not None

    def wall_time_after(self, wall_time: int) -> int | None:
        """Give the first matching reading that is later than `reading`."""
        today, second = divmod(wall_time + 1, DAY)
        time_today = self._first_time_from(second)
        day = self.first_day_from(today + (time_today is None))
        if day is None:
            return None
        if day == today and time_today is not None:
            return day * DAY + time_today
        return day * DAY + self.hours[0] * 3600 + self.minutes[0] * 60 + self.seconds[0]

    def instant_after(self, instant: int, zone: Zone) -> int | None:
        """Give the first fire time that is later than `instant`."""
        try:
            offset = constant_offset(zone, instant // OFFSET_WINDOW)
        except TypeError:  # dateutil's zones cannot be hashed.
            offset = None
        if offset is not None:
            if (match := self.wall_time_after(instant + offset)) is None:
                return None
            if (offset := constant_offset(zone, match // OFFSET_WINDOW)) is not None:
                return match - offset
        offset = offset_at(zone, instant)
        found = self._search_near_transition(instant, instant + offset, zone)
        if self.follows_real_time and (next_offset := offset_at(zone, instant + DAY)) < offset:
            # The clocks are about to go back, so earlier readings will come round again.
            repeated = self._search_near_transition(instant, instant + next_offset, zone)
            found = min((each for each in (found, repeated) if each is not None), default=None)
        return found

    def _search_near_transition(self, instant: int, wall_time: int, zone: Zone) -> int | None:
        while (match := self.wall_time_after(wall_time)) is not None:
            instants = instants_at(zone, match)
            if not self.follows_real_time:
                instants = instants[:1] or [transition_near(zone, match)]
            for each in instants:
                if each > instant:
                    return each
            wall_time = match
        return None

    def first_day_from(self, day: int) -> int | None:
        """Give the first matching day from this one on, counted from 1970, month by month."""
        day_zero, days = self._cached_month[0]
        if (
            days and 0 < day - day_zero <= days[-1]
        ):  # Successive searches mostly end in the same month.
            return day_zero + days[bisect_left(days, day - day_zero)]
        start, years = date.fromordinal(day + EPOCH_ORDINAL), self.years
        year, month, earliest = start.year, start.month, start.day
        day_zero = day - earliest
        while year <= (years[-1] if years else MAXYEAR):
            length = 29 if month == 2 and isleap(year) else _MONTH_LENGTHS[month]
            if month in self.months and (years is None or year in years):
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
        """Give the first matching second of a day from this one on, carrying like an odometer."""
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
