"""Describing a pattern in an English sentence.

The sentence is made from the parsed values, never from the text, so it is right in every dialect.
No phrase rounds or leaves out a value: `*/45` is not "every 45 minutes", because it restarts each
hour. So patterns that match different wall times never share a sentence.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import product

from .fields import consecutive_runs
from .pattern import (
    DayRule,
    IsoWeekPattern,
    ListedDays,
    MixedDays,
    NthWeekday,
    Pattern,
    SingleDate,
    Values,
)

# Not from `calendar`, whose names follow the locale.
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)
_POSITIONS = ("first", "second", "third", "fourth", "fifth", "last")
_MOST_LISTED = 4
"""More values than this are given by their rule, if they have one."""
_MOST_HOUR_SPANS = 3


def describe(pattern: Pattern) -> str:
    """Say when a pattern matches, in a sentence without a full stop."""
    listed_times = _listed_times(pattern)
    times = listed_times or _repeating_times(pattern)
    months = _months(pattern.months) if len(pattern.months) < 12 else ""
    days = _days(pattern.day_rule, months)
    if days is None:
        # "Every minute" goes on all day, so it needs no "every day".
        days = " ".join(filter(None, (listed_times and "every day", months and f"in {months}")))
    clauses = [days] if days else []
    if isinstance(pattern, IsoWeekPattern):
        clauses.append(f"in {_numbered('ISO week', pattern.weeks)}")
    if years := pattern.years:
        clauses.append(f"in {_stepped('year', years) or _list(years)}")
    separator = ", " if "," in times and not listed_times else " "
    return times + separator + ", ".join(clauses) if clauses else times


def _listed_times(pattern: Pattern) -> str | None:
    """Return each time of day, as in "At 09:00 and 17:00", unless a rule says it better."""
    hours, minutes, seconds = pattern.hours, pattern.minutes, pattern.seconds
    each_hour = len(minutes) * len(seconds)
    if len(hours) * each_hour > _MOST_LISTED:
        spans = consecutive_runs(hours)
        if each_hour > 1 or _step(hours) or all(len(span) > 2 for span in spans):
            return None
    return f"At {_join(_clock(pattern, *each) for each in product(hours, minutes, seconds))}"


def _repeating_times(pattern: Pattern) -> str:
    """Return the rule for the times of day, as in "Every 15 minutes from 09:00 to 17:45"."""
    hours, minutes, seconds = pattern.hours, pattern.minutes, pattern.seconds
    step, spans = _step(hours), consecutive_runs(hours)

    def between(span: Sequence[int]) -> str:
        first = _clock(pattern, span[0], minutes[0], seconds[0])
        return f"from {first} to {_clock(pattern, span[-1], minutes[-1], seconds[-1])}"

    if len(hours) == 24:
        return "Every hour" if minutes == seconds == (0,) else _within_hour(pattern, "every hour")
    if len(minutes) == len(seconds) == 1:
        if step and step > 1:
            return f"Every {step} hours {between(hours)}"
        return f"Every hour {_join(map(between, spans))}"
    rule = _within_hour(pattern, "the hour")
    if len(spans) <= _MOST_HOUR_SPANS:
        return f"{rule}{',' * rule.endswith('hour')} {_join(map(between, spans))}"
    if step:
        return f"{rule}, in every {_ordinal(step)} hour {between(hours)}"
    return f"{rule}, in the hours that begin at {_join(f'{hour:02}:00' for hour in hours)}"


def _within_hour(pattern: Pattern, hour: str) -> str:
    minutes, seconds = pattern.minutes, pattern.seconds
    if seconds == (0,):
        return _out_of_sixty(minutes, "minute", hour)
    if len(minutes) == 60:
        return _out_of_sixty(seconds, "second", "every minute")
    rule = _out_of_sixty(seconds, "second", "the minute")
    return f"{rule}, during {_numbered('minute', minutes)} of {hour}"


def _out_of_sixty(values: Values, unit: str, whole: str) -> str:
    """Describe the minutes of an hour, or the seconds of a minute."""
    if len(values) > 1 and values == tuple(range(0, 60, values[1])) and 60 % values[1] == 0:
        return f"Every {_amount(values[1], unit)}"
    if step := _step(values):
        return f"Every {_amount(step, unit)} from {values[0]} to {values[-1]} {unit}s past {whole}"
    return f"At {_list(values)} {unit}{'s' * (values != (1,))} past {whole}"


def _clock(pattern: Pattern, hour: int, minute: int, second: int) -> str:
    return f"{hour:02}:{minute:02}" + (f":{second:02}" if pattern.seconds != (0,) else "")


def _days(rule: DayRule, months: str) -> str | None:
    """Say which days of these months match, or return `None` if all do. No months means all."""
    of_month = f"of {months or 'the month'}"
    if isinstance(rule, SingleDate | NthWeekday):
        return f"on {_special_day(rule)} {of_month}"
    if isinstance(rule, MixedDays):
        dates = [_numbered("day", rule.dates)] if rule.dates else []
        special = map(_special_day, sorted(rule.special, key=_place_in_month))
        return f"on {_join([*dates, *special])} {of_month}{_if_weekday(rule.weekdays)}"
    assert isinstance(rule, ListedDays)
    is_full = (len(rule.dates) == 31, len(rule.weekdays) == 7)
    if any(is_full) if rule.either else all(is_full):
        return None
    weekdays = _from_monday(rule.weekdays)
    if len(rule.dates) == 31:
        names = _list(weekdays, lambda weekday: f"{_WEEKDAYS[weekday]}s")
        return f"on {names} in {months}" if months else f"on {names}"
    if not rule.either:
        return f"on {_numbered('day', rule.dates)} {of_month}{_if_weekday(rule.weekdays)}"
    also = f"and also on every {_list(weekdays, _WEEKDAYS.__getitem__)}"
    either = f"on {_numbered('day', rule.dates)} of the month, {also}"
    return f"{either}, but only in {months}" if months else either


def _special_day(rule: SingleDate | NthWeekday) -> str:
    if isinstance(rule, NthWeekday):
        return f"the {_POSITIONS[rule.index]} {_WEEKDAYS[rule.weekday - 1]}"
    if rule.date == 0:
        return "the last workday" if rule.nearest_workday else "the last day"
    day = f"day {rule.date}" if rule.date > 0 else f"the {_ordinal(1 - rule.date)} to last day"
    return f"the workday nearest to {day}" if rule.nearest_workday else day


def _place_in_month(rule: SingleDate | NthWeekday) -> tuple[int, int]:
    if isinstance(rule, SingleDate):
        return len(_POSITIONS), 0
    return rule.index % len(_POSITIONS), (rule.weekday - 1) % 7


def _if_weekday(weekdays: Values) -> str:
    names = [_WEEKDAYS[weekday] for weekday in _from_monday(weekdays)]
    return f", if that day is a {_join(names, 'or')}" if len(names) < 7 else ""


def _from_monday(weekdays: Values) -> Values:
    return tuple(sorted((weekday - 1) % 7 for weekday in weekdays))


def _months(months: Values) -> str:
    return _list(months, lambda month: _MONTHS[month - 1])


def _numbered(noun: str, values: Values) -> str:
    """Return "day 1", "days 1 to 7 and 15" or "every 2nd day from 1 to 31"."""
    return _stepped(noun, values) or f"{noun}{'s' * (len(values) > 1)} {_list(values)}"


def _stepped(noun: str, values: Values) -> str | None:
    if (step := _step(values)) and step > 1:
        return f"every {_ordinal(step)} {noun} from {values[0]} to {values[-1]}"
    return None


def _step(values: Values) -> int | None:
    """Return the distance between the values, if they are evenly spaced and too many to list."""
    if len(values) <= _MOST_LISTED:
        return None
    step = values[1] - values[0]
    return step if values == tuple(range(values[0], values[-1] + 1, step)) else None


def _list(values: Values, name: Callable[[int], str] = str) -> str:
    """Return "1, 2 and 5 to 9"."""
    items: list[str] = []
    for run in consecutive_runs(values):
        items += [f"{name(run[0])} to {name(run[-1])}"] if len(run) > 2 else map(name, run)
    return _join(items)


def _join(items: Iterable[str], conjunction: str = "and") -> str:
    *others, last = items
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def _amount(count: int, unit: str) -> str:
    return unit if count == 1 else f"{count} {unit}s"


def _ordinal(number: int) -> str:
    suffixes = {} if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}
    return f"{number}{suffixes.get(number % 10, 'th')}"
