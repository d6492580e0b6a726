"""One parser for each cron dialect.

The same text can mean different days in different dialects: they number weekdays differently, and
combine the two day fields differently. So the caller always chooses the dialect, and all the
differences are settled here. docs/cron.md has a table of them.

A parser takes the expression's fields in upper case and returns a `Pattern`. For invalid text it
raises one `ParseError` that lists all the errors, so that the user can fix them at once.
"""

import re
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import attrs

from .._base.errors import show
from .apscheduler import POSITIONAL_FIELDS, parse_named_fields, split_named_fields
from .fields import DAY_OF_MONTH, DAY_OF_WEEK, HOUR, MINUTE, MONTH, SECOND, YEAR, Field, ParseError
from .pattern import DayRule, ListedDays, NthWeekday, Pattern, SingleDate, Values

Dialect: TypeAlias = Literal["katalyst", "crontab", "quartz", "apscheduler"]
Parser: TypeAlias = Callable[[list[str]], Pattern]

KATALYST_FIELDS = (SECOND, MINUTE, HOUR, DAY_OF_MONTH, MONTH, DAY_OF_WEEK)
MACROS = {
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
    "@MONTHLY": "0 0 1 * *",
    "@WEEKLY": "0 0 * * 0",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@HOURLY": "0 * * * *",
}

_ZONE_PREFIXES = ("TZ=", "CRON_TZ=")
_NAMED_MONTH = attrs.evolve(MONTH, allows_names=True)
_CRONTAB_WEEKDAY = attrs.evolve(DAY_OF_WEEK, allows_names=True, high=7)
_QUARTZ_WEEKDAY = attrs.evolve(DAY_OF_WEEK, allows_names=True, low=1, high=7)
_CRONTAB_FIELDS = [
    attrs.evolve(field, allows_long_steps=True)
    for field in (MINUTE, HOUR, DAY_OF_MONTH, _NAMED_MONTH, _CRONTAB_WEEKDAY)
]
_QUARTZ_FIELDS, _LENIENT_FIELDS = (
    [
        attrs.evolve(field, allows_wrapping=True)
        for field in (SECOND, MINUTE, HOUR, DAY_OF_MONTH, _NAMED_MONTH, last)
    ]
    for last in (_QUARTZ_WEEKDAY, _CRONTAB_WEEKDAY)
)


def parse_katalyst(texts: list[str], fields: Sequence[Field] = KATALYST_FIELDS) -> Pattern:
    """Parse the default dialect: second, minute, hour, day of month, month and day of week."""
    _check_layout(texts, fields, 6)
    errors = []
    if texts[3] == texts[5] == "?":
        errors.append("'?' may stand in only one of the two day fields; write * in the other.")
    texts = _without_question_marks(texts)
    seconds, minutes, hours, dates, months, weekdays = _parse_fields(fields, texts, errors)
    days = ListedDays(
        dates, _normalize_weekdays(weekdays, 0), either="*" not in (texts[3], texts[5])
    )
    return Pattern(seconds, minutes, hours, days, months)


def parse_lenient(texts: list[str]) -> Pattern:
    """Parse the default dialect, but also accept names, weekday 7 and wrapping ranges.

    Users cannot select this parser. `advice` uses it to work out what invalid text meant.
    """
    return parse_katalyst(texts, _LENIENT_FIELDS)


def parse_crontab(texts: list[str]) -> Pattern:
    """Parse Debian's cron: a macro, or minute, hour, day of month, month and day of week."""
    texts = expand_macro(texts)
    _check_layout(texts, _CRONTAB_FIELDS, 5)
    errors = ["crontab has no '?'; write * instead."] if "?" in texts else []
    if re.search(r"(^|,)\w+/", texts[4]):
        errors.append(
            f"day-of-week {show(texts[4])}: crons differ on whether an open step reaches Sunday; "
            "give the range its end, as in 1-6/2 or 1-7/2."
        )
    texts = ["*" if text == "?" else text for text in texts]
    minutes, hours, dates, months, weekdays = _parse_fields(_CRONTAB_FIELDS, texts, errors)
    # Debian's cron looks only at a field's first character, so `*/2` counts as a wildcard too.
    starred = [text.startswith("*") for text in texts]
    days = ListedDays(
        dates, _normalize_weekdays(weekdays, 0), either=not (starred[2] or starred[4])
    )
    return Pattern((0,), minutes, hours, days, months, follows_real_time=any(starred[:2]))


def parse_quartz(texts: list[str]) -> Pattern:
    """Parse Quartz 2.3: the default dialect's six fields, and an optional year."""
    fields = [*_QUARTZ_FIELDS, YEAR]
    _check_layout(texts, fields, 6, 7)
    errors = [
        f"{field.name} {show(text)}: Quartz ignores a step after a name; use numbers, or drop it."
        for field, text in zip(fields, texts, strict=False)
        if field.names and re.search("[A-Z]/", text)
    ]
    if (texts[3] == "?") == (texts[5] == "?"):
        errors.append("exactly one of the two day fields must be '?', as in '* * ?' or '? * MON'.")
    # Default the year to `*`, and expand Quartz's shorthand `/5` to `*/5`.
    texts = [re.sub("(^|,)/", r"\1*/", text) for text in _without_question_marks([*texts, "*"][:7])]
    texts[5] = "SAT" if texts[5] == "L" else texts[5]  # Alone, L is the last day of the week.
    # A day field that uses L, W or # gets its own rule, and is then parsed below as `*`.
    special: DayRule | None = None
    for index, parse_special in ((3, _parse_single_date), (5, _parse_nth_weekday)):
        try:
            if rule := parse_special(texts[index]):
                special, texts[index] = rule, "*"
        except ParseError as error:
            errors.append(f"{fields[index].name} {show(texts[index])}: {error}")
            texts[index] = "*"
    seconds, minutes, hours, dates, months, weekdays, years = _parse_fields(fields, texts, errors)
    days = special or ListedDays(dates, _normalize_weekdays(weekdays, 1), either=False)
    return Pattern(seconds, minutes, hours, days, months, None if texts[6] == "*" else years)


def parse_apscheduler(texts: list[str]) -> Pattern:
    """Parse APScheduler 3: the five fields of its `from_crontab`, or fields with their names."""
    if texts and "=" in texts[0] and not texts[0].startswith(_ZONE_PREFIXES):
        return parse_named_fields(split_named_fields(texts))
    if re.search(r"\b(\d(ST|ND|RD|TH)|LAST) [A-Z]{3}\b", " ".join(texts[2:4])) and texts[5:]:
        raise ParseError(
            "five fields have no room for a day with a space in it; use "
            "CronExpression.from_fields(day='1st mon', ...)."
        )
    _check_layout(texts, POSITIONAL_FIELDS, 5)
    names = (field.name for field in POSITIONAL_FIELDS)
    return parse_named_fields(dict(zip(names, texts, strict=True)))


PARSERS: dict[str, Parser] = {
    "katalyst": parse_katalyst,
    "crontab": parse_crontab,
    "quartz": parse_quartz,
    "apscheduler": parse_apscheduler,
}


def expand_macro(texts: list[str]) -> list[str]:
    """Replace a macro such as `@DAILY` by its five fields. Other text is returned unchanged."""
    return MACROS[texts[0]].split() if len(texts) == 1 and texts[0] in MACROS else texts


def _check_layout(texts: list[str], fields: Sequence[Field], *allowed: int) -> None:
    """Reject unsupported macros, a time zone prefix, and a field count that is not `allowed`."""
    first = texts[0] if texts else ""
    if first == "@REBOOT":
        raise ParseError("@reboot is no schedule; for one run at start-up use one_time.")
    if first == "@EVERY":
        raise ParseError("@every is no cron schedule; for a steady interval use fixed_rate.")
    if first.startswith("@"):
        raise ParseError(
            f"macros stand alone, in the crontab dialect: {', '.join(MACROS).lower()}."
        )
    if first.startswith(_ZONE_PREFIXES):
        raise ParseError(
            "the zone is no part of the expression; drop it and pass time_zone= instead."
        )
    if len(texts) not in allowed:
        layout = " ".join(field.name for field in fields)
        wanted = " or ".join(map(str, allowed))
        raise ParseError(f"expected {wanted} fields ({layout}), got {len(texts)}.")


def _without_question_marks(texts: list[str]) -> list[str]:
    return ["*" if text == "?" and index in (3, 5) else text for index, text in enumerate(texts)]


def _parse_fields(fields: Sequence[Field], texts: list[str], errors: list[str]) -> list[Values]:
    """Parse every field, then raise if there are errors, counting those already in `errors`."""
    values = []
    for field, text in zip(fields, texts, strict=True):
        try:
            values.append(field.parse(text))
        except ParseError as error:
            errors.extend(error.args)
    if errors:
        raise ParseError(*errors)
    return values


def _normalize_weekdays(weekdays: Values, sunday: int) -> Values:
    """Renumber weekdays so that Sunday is 0. `sunday` is its number in the dialect."""
    return tuple(sorted({(weekday - sunday) % 7 for weekday in weekdays}))


def _parse_single_date(text: str) -> SingleDate | None:
    """Parse `L`, `L-3`, `LW` or `15W`. Return `None` for any other day-of-month field."""
    if last := re.fullmatch("L(?:-([0-9]+))?(W?)", text):
        if (before := int(last[1] or 0)) > 30:
            raise ParseError("count back at most 30 days from the last.")
        return SingleDate(-before, nearest_workday=bool(last[2]))
    if near := re.fullmatch("([0-9]+)W", text):
        return SingleDate(DAY_OF_MONTH.parse_value(near[1]), nearest_workday=True)
    return None


def _parse_nth_weekday(text: str) -> NthWeekday | None:
    """Parse `6#3` or `6L`. Return `None` for any other day-of-week field."""
    if not (parts := re.fullmatch("([0-9]+|[A-Z]{3})(?:L|#([0-9]+))", text)):
        return None
    if parts[2] and not 1 <= int(parts[2]) <= 5:
        raise ParseError("the number after # is 1 to 5.")
    return NthWeekday(_QUARTZ_WEEKDAY.parse_value(parts[1]) - 1, int(parts[2] or 0) - 1)
