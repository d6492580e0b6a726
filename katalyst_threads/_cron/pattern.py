"""What an expression means, whatever its dialect, and the search for its next match."""

import calendar
from bisect import bisect_left
from collections.abc import Iterator
from datetime import MAXYEAR, date
from typing import Protocol, TypeAlias

import attrs

from .._zones import DAY, EPOCH_ORDINAL, Zone, change_near, instants_at, offset_at

Values: TypeAlias = tuple[int, ...]

SUNDAY, SATURDAY = 0, 6


def weekday_of(day: int, first: int) -> int:
    """Give the weekday of a day in a month that begins on weekday `first`."""
    return (first + day - 1) % 7


class DayRule(Protocol):
    """Chooses days from a month's shape, which is all that any rule depends on."""

    def days(self, first: int, length: int) -> Values:
        """List the chosen days of a month of `length` days that begins on weekday `first`."""


@attrs.frozen
class Listed:
    """The days that match both lists, or either."""

    dates: Values
    weekdays: Values
    either: bool

    def days(self, first: int, length: int) -> Values:
        combine = any if self.either else all
        return tuple(
            day
            for day in range(1, length + 1)
            if combine((day in self.dates, weekday_of(day, first) in self.weekdays))
        )


@attrs.frozen
class OneDate:
    """Quartz's `L`, `L-3`, `LW` and `15W`. Date 0 is the month's last, -1 the day before."""

    date: int
    nearest_workday: bool

    def days(self, first: int, length: int) -> Values:
        day = self.date if self.date > 0 else length + self.date
        if not 1 <= day <= length:
            return ()
        if self.nearest_workday and weekday_of(day, first) == SATURDAY:
            day += 2 if day == 1 else -1
        elif self.nearest_workday and weekday_of(day, first) == SUNDAY:
            day += -2 if day == length else 1
        return (day,)


@attrs.frozen
class OneWeekday:
    """Quartz's `6#3` and `6L`. Index 0 is the month's first such weekday, -1 its last."""

    weekday: int
    index: int

    def days(self, first: int, length: int) -> Values:
        every = range(1 + (self.weekday - first) % 7, length + 1, 7)
        return (every[self.index],) if self.index < len(every) else ()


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
    _days_by_shape: dict[tuple[int, int], Values] = attrs.field(factory=dict, init=False, eq=False)

    def matching_days(self, start: date) -> Iterator[int]:
        """Yield the ordinals of the days that match, from `start` on."""
        for year in self.years or range(start.year, MAXYEAR + 1):
            if year < start.year:
                continue
            months = self.months
            for month in months[bisect_left(months, start.month) :] if year == start.year else months:
                eve = date(year, month, 1).toordinal() - 1
                length = calendar.mdays[month] + (month == 2 and calendar.isleap(year))
                days = self._days((eve + 1) % 7, length)
                for day in days[bisect_left(days, start.toordinal() - eve) :]:
                    yield eve + day

    def ever_fires(self) -> bool:
        """Tell whether any day matches. The 28 years from 2001 hold every shape of month."""
        sample = self if self.years else attrs.evolve(self, years=tuple(range(2001, 2029)))
        return next(sample.matching_days(date.min), None) is not None

    def reading_after(self, reading: int) -> int | None:
        """Give the first matching reading that is later than `reading`."""
        today, second = divmod(reading + 1, DAY)
        time_today = self._time_from(second)
        start = today + EPOCH_ORDINAL + (time_today is None)
        ordinal = next(self.matching_days(date.fromordinal(start)), None)
        if ordinal is None:
            return None
        day = ordinal - EPOCH_ORDINAL
        if day == today and time_today is not None:
            return day * DAY + time_today
        return day * DAY + self.hours[0] * 3600 + self.minutes[0] * 60 + self.seconds[0]

    def instant_after(self, instant: int, zone: Zone) -> int | None:
        """Give the first fire time that is later than `instant`."""
        offset = offset_at(zone, instant)
        found = self._search(instant, instant + offset, zone)
        if self.follows_real_time and (lower := offset_at(zone, instant + DAY)) < offset:
            # The clocks are about to go back, so earlier readings will come round again.
            again = self._search(instant, instant + lower, zone)
            found = min((each for each in (found, again) if each is not None), default=None)
        return found

    def _search(self, instant: int, reading: int, zone: Zone) -> int | None:
        while (match := self.reading_after(reading)) is not None:
            instants = instants_at(zone, match)
            if not self.follows_real_time:
                instants = instants[:1] or [change_near(zone, match)]
            for each in instants:
                if each > instant:
                    return each
            reading = match
        return None

    def _days(self, first: int, length: int) -> Values:
        days = self._days_by_shape.get((first, length))
        if days is None:
            days = self._days_by_shape[first, length] = self.day_rule.days(first, length)
        return days

    def _time_from(self, second_of_day: int) -> int | None:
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
