"""The fields of APScheduler 3's cron trigger: their names, their defaults and their syntax.

They come by position, as in `30 9 * * mon-fri`, or by name, as in `day=1st mon hour=9`. The second
is the text that `CronExpression.from_fields` writes, so that its result can be stored and parsed
again like any other expression.
"""

import re
from collections.abc import Mapping

from .._base.errors import show
from .fields import DAY_NAMES, MONTH_NAMES, Field, ParseError, format_values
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

_POSITIONS = {"1ST": 0, "2ND": 1, "3RD": 2, "4TH": 3, "5TH": 4, "LAST": -1}


class _Field(Field):
    """A field as APScheduler reads it: names take no step, and a step must fit in its range."""

    __slots__ = ()

    def _parse_item(self, item: str) -> list[int]:
        if not item.isascii():
            raise ParseError("use the ASCII digits 0 to 9 and the plain hyphen.")
        if self.names and (named := re.match("([A-Z]+)(?:-([A-Z]+))?", item)):
            values = self._range(self.parse_value(named[1]), self.parse_value(named[2] or named[1]))
            _refuse_ignored_text(item, named[0])
            return values
        if not (parts := re.fullmatch(r"(?:\*|(\d+)(?:-(\d+))?)(?:/(\d+))?", item)):
            raise ParseError(f"write {self._forms()}.")
        first, last, step = parts.groups()
        start = self.parse_value(first) if first else self.low
        end = self.parse_value(last) if last else start if first and not step else self.high
        # APScheduler takes an end of 0 for no end when it checks the step, so `0-0/5` passes.
        if step and start <= end and int(step) > (end or self.high) - start:
            raise ParseError(
                f"the step is longer than the range from {start} to {end}; write {start}, or for "
                "a steady interval use fixed_rate."
            )
        return self._range(start, end, self._step(step or "1"))

    def _range(self, start: int, end: int, step: int = 1) -> list[int]:
        if start > end:
            values = [*range(start, self.high + 1), *range(self.low, end + 1)][::step]
            wrapped = format_values(tuple(sorted(values)))
            note = ", as the week begins on Monday = 0" if self.name == "day_of_week" else ""
            raise ParseError(f"the range runs backwards{note}; write {wrapped}.")
        return list(range(start, end + 1, step))

    def _forms(self) -> str:
        forms = f"*, a number, a range ({self.low}-{self.low + 4}), a step (*/5)"
        if self.names:
            forms += f", names ({self.names[0]}-{self.names[4]})"
        if self.name == "day":
            forms += ", last, a weekday's position (1st mon, last fri)"
        return f"{forms} or a list of these"


# From the most significant to the least, which decides the defaults.
FIELDS = {
    field.name: field
    for field in (
        _Field("year", 1970, 9999),
        _Field("month", 1, 12, MONTH_NAMES, allows_names=True),
        _Field("day", 1, 31),
        _Field("week", 1, 53),
        _Field("day_of_week", 0, 6, (*DAY_NAMES[1:], DAY_NAMES[0]), allows_names=True),
        _Field("hour", 0, 23),
        _Field("minute", 0, 59),
        _Field("second", 0, 59),
    )
}
POSITIONAL_FIELDS = [FIELDS[name] for name in ("minute", "hour", "day", "month", "day_of_week")]


def join_named_fields(values: Mapping[str, object]) -> str:
    """Write the arguments of `from_fields` as text, leaving out those that are `None`."""
    texts, errors = [], []
    for name, value in values.items():
        if value is None:
            continue
        if isinstance(value, int) and value.bit_length() > 64:  # `str` refuses a huge number.
            errors.append(f"{name}: out of range; use {FIELDS[name].low} to {FIELDS[name].high}.")
        # An equals sign would begin another field, and a tab would pass for a space.
        elif not isinstance(value, int | str) or re.search(r"=|[^\S ]", str(value).strip()):
            errors.append(f"{name} {show(value)}: give an int, or a string such as '1,15' or '*'.")
        else:
            items = str(value).split(",")
            texts.append(f"{name}={','.join(item.strip() for item in items)}")
    if errors:
        raise ParseError(*errors)
    return " ".join(texts) or "second=*"


def split_named_fields(texts: list[str]) -> dict[str, str]:
    """Read words such as `DAY=1ST`, `MON`, `HOUR=9`. One without `=` continues the field before."""
    fields: dict[str, str] = {}
    name = ""
    for text in texts:
        if "=" not in text:
            fields[name] += f" {text}"
            continue
        name, _, value = text.partition("=")
        name = name.lower()
        if name not in FIELDS:
            raise ParseError(f"there is no field {show(name)}; use {', '.join(FIELDS)}.")
        if name in fields:
            raise ParseError(f"{name} is given twice; write one list, such as {name}=1,5.")
        fields[name] = value
    return fields


def parse_named_fields(given: Mapping[str, str]) -> Pattern:
    """Parse upper-case fields, of which there is at least one."""
    texts = _with_defaults(given)
    values: dict[str, Values] = {}
    special_days: set[SingleDate | NthWeekday] = set()
    errors: list[str] = []
    for name, field in FIELDS.items():
        items = [item.strip() for item in texts[name].split(",")]
        if name == "day":
            special_days, items = _take_special_days(items, errors)
        try:
            # Listing all 8,030 years would only slow the parsing down.
            skip = not items or (name == "year" and items == ["*"])
            values[name] = () if skip else field.parse(",".join(items))
        except ParseError as error:
            errors.extend(error.args)
    if errors:
        raise ParseError(*errors)
    return _pattern(values, special_days)


def _with_defaults(given: Mapping[str, str]) -> dict[str, str]:
    """Fill in `*` above the least significant field given, and the lowest value below it."""
    texts, is_below = {}, True
    for name, field in reversed(FIELDS.items()):
        is_below = is_below and name not in given
        takes_lowest = is_below and name not in ("week", "day_of_week")
        texts[name] = given.get(name, str(field.low) if takes_lowest else "*")
    return texts


def _take_special_days(
    items: list[str], errors: list[str]
) -> tuple[set[SingleDate | NthWeekday], list[str]]:
    """Parse the items such as `LAST` and `1ST MON`, and return them beside the other items."""
    rules: set[SingleDate | NthWeekday] = set()
    others = []
    for item in items:
        try:
            if parts := re.match(f"({'|'.join(_POSITIONS)}) ([A-Z0-9]+)", item):
                if parts[2] not in DAY_NAMES:
                    raise ParseError("name the weekday in three letters, as in 1st mon.")
                _refuse_ignored_text(item, parts[0])
                rules.add(NthWeekday(DAY_NAMES.index(parts[2]), _POSITIONS[parts[1]]))
            elif item.startswith("LAST"):
                _refuse_ignored_text(item, "LAST")
                rules.add(SingleDate(0, nearest_workday=False))
            else:
                others.append(item)
        except ParseError as error:
            errors.append(f"day {show(item)}: {error}")
    return rules, others


def _refuse_ignored_text(item: str, understood: str) -> None:
    """Refuse an item such as `MON-FRI/2`, which APScheduler takes but does not run as it looks."""
    if item != understood:
        raise ParseError(
            f"APScheduler ignores the {show(item.removeprefix(understood))}; write {understood} "
            "for the same times, or list the values that you mean."
        )


def _pattern(values: Mapping[str, Values], special_days: set[SingleDate | NthWeekday]) -> Pattern:
    weekdays = tuple(sorted((weekday + 1) % 7 for weekday in values["day_of_week"]))
    days: DayRule = ListedDays(values["day"], weekdays, either=False)
    if special_days and len(values["day"]) < 31:
        days = MixedDays(values["day"], frozenset(special_days), weekdays)
    hours, years = values["hour"], values["year"] or None
    fields = values["second"], values["minute"], hours, days, values["month"], years
    # A job for every hour has no time of day to keep, so it goes on through a repeated hour.
    if len(values["week"]) < 53:
        return IsoWeekPattern(*fields, follows_real_time=len(hours) == 24, weeks=values["week"])
    return Pattern(*fields, follows_real_time=len(hours) == 24)
