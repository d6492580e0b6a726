"""The three dialects. Each turns upper-case fields into a `Pattern`, or raises every `Fault`."""

import re
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import attrs

from .._base.errors import show
from .fields import DATE, HOUR, MINUTE, MONTH, SECOND, WEEKDAY, YEAR, Fault, Field
from .pattern import DayRule, Listed, OneDate, OneWeekday, Pattern, Values

Dialect: TypeAlias = Literal["katalyst", "crontab", "quartz"]
Reader: TypeAlias = Callable[[list[str]], Pattern]

KATALYST_FIELDS = (SECOND, MINUTE, HOUR, DATE, MONTH, WEEKDAY)
MACROS = {
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
    "@MONTHLY": "0 0 1 * *",
    "@WEEKLY": "0 0 * * 0",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@HOURLY": "0 * * * *",
}

_NAMED_MONTH = attrs.evolve(MONTH, takes_names=True)
_CRONTAB_WEEKDAY = attrs.evolve(WEEKDAY, takes_names=True, high=7)
_QUARTZ_WEEKDAY = attrs.evolve(WEEKDAY, takes_names=True, low=1, high=7)
_CRONTAB_FIELDS = [
    attrs.evolve(field, long_steps=True)
    for field in (MINUTE, HOUR, DATE, _NAMED_MONTH, _CRONTAB_WEEKDAY)
]
_QUARTZ_FIELDS, _LENIENT_FIELDS = (
    [attrs.evolve(field, wraps=True) for field in (SECOND, MINUTE, HOUR, DATE, _NAMED_MONTH, last)]
    for last in (_QUARTZ_WEEKDAY, _CRONTAB_WEEKDAY)
)


def katalyst(texts: list[str], fields: Sequence[Field] = KATALYST_FIELDS) -> Pattern:
    """Read the default dialect."""
    _count(texts, fields, 6)
    faults = []
    if texts[3] == texts[5] == "?":
        faults.append("'?' may stand in only one of the two day fields; write * in the other.")
    texts = _without_question_marks(texts)
    seconds, minutes, hours, dates, months, weekdays = _read_all(fields, texts, faults)
    days = Listed(dates, _from_sunday(weekdays, 0), either="*" not in (texts[3], texts[5]))
    return Pattern(seconds, minutes, hours, days, months)


def lenient(texts: list[str]) -> Pattern:
    """Read the default dialect with names, weekday 7 and wrapping ranges, to advise on it."""
    return katalyst(texts, _LENIENT_FIELDS)


def crontab(texts: list[str]) -> Pattern:
    """Read Debian's cron."""
    texts = expand_macro(texts)
    _count(texts, _CRONTAB_FIELDS, 5)
    faults = ["crontab has no '?'; write * instead."] if "?" in texts else []
    if re.search(r"(^|,)\w+/", texts[4]):
        faults.append(
            f"day-of-week {show(texts[4])}: crons differ on whether an open step reaches Sunday; "
            "give the range its end, as in 1-6/2 or 1-7/2."
        )
    texts = ["*" if text == "?" else text for text in texts]
    minutes, hours, dates, months, weekdays = _read_all(_CRONTAB_FIELDS, texts, faults)
    starred = [text.startswith("*") for text in texts]
    days = Listed(dates, _from_sunday(weekdays, 0), either=not (starred[2] or starred[4]))
    return Pattern((0,), minutes, hours, days, months, follows_real_time=any(starred[:2]))


def quartz(texts: list[str]) -> Pattern:
    """Read Quartz 2.3."""
    fields = [*_QUARTZ_FIELDS, YEAR]
    _count(texts, fields, 6, 7)
    faults = [
        f"{field.name} {show(text)}: Quartz ignores a step after a name; use numbers, or drop it."
        for field, text in zip(fields, texts, strict=False)
        if field.names and re.search("[A-Z]/", text)
    ]
    if (texts[3] == "?") == (texts[5] == "?"):
        faults.append("exactly one of the two day fields must be '?', as in '* * ?' or '? * MON'.")
    texts = [re.sub("(^|,)/", r"\1*/", text) for text in _without_question_marks([*texts, "*"][:7])]
    texts[5] = "SAT" if texts[5] == "L" else texts[5]
    special: DayRule | None = None
    for index, read_special in ((3, _one_date), (5, _one_weekday)):
        try:
            if rule := read_special(texts[index]):
                special, texts[index] = rule, "*"
        except Fault as fault:
            faults.append(f"{fields[index].name} {show(texts[index])}: {fault}")
            texts[index] = "*"
    seconds, minutes, hours, dates, months, weekdays, years = _read_all(fields, texts, faults)
    days = special or Listed(dates, _from_sunday(weekdays, 1), either=False)
    return Pattern(seconds, minutes, hours, days, months, None if texts[6] == "*" else years)


READERS: dict[str, Reader] = {"katalyst": katalyst, "crontab": crontab, "quartz": quartz}


def expand_macro(texts: list[str]) -> list[str]:
    """Replace a lone macro by its five fields."""
    return MACROS[texts[0]].split() if len(texts) == 1 and texts[0] in MACROS else texts


def _count(texts: list[str], fields: Sequence[Field], *allowed: int) -> None:
    first = texts[0] if texts else ""
    if first == "@REBOOT":
        raise Fault("@reboot is no schedule; for one run at start-up use one_time.")
    if first == "@EVERY":
        raise Fault("@every is no cron schedule; for a steady interval use fixed_rate.")
    if first.startswith("@"):
        raise Fault(f"macros stand alone, in the crontab dialect: {', '.join(MACROS).lower()}.")
    if first.startswith(("TZ=", "CRON_TZ=")):
        raise Fault("the zone is no part of the expression; drop it and pass time_zone= instead.")
    if len(texts) not in allowed:
        layout = " ".join(field.name for field in fields)
        wanted = " or ".join(map(str, allowed))
        spaced = any(text.startswith(",") or text.endswith(",") for text in texts)
        tip = " A list has no spaces." if spaced else ""
        raise Fault(f"expected {wanted} fields ({layout}), got {len(texts)}.{tip}")


def _without_question_marks(texts: list[str]) -> list[str]:
    return ["*" if text == "?" and index in (3, 5) else text for index, text in enumerate(texts)]


def _read_all(fields: Sequence[Field], texts: list[str], faults: list[str]) -> list[Values]:
    values = []
    for field, text in zip(fields, texts, strict=True):
        try:
            values.append(field.read(text))
        except Fault as fault:
            faults.extend(fault.args)
    if faults:
        raise Fault(*faults)
    return values


def _from_sunday(weekdays: Values, sunday: int) -> Values:
    return tuple(sorted({(weekday - sunday) % 7 for weekday in weekdays}))


def _one_date(text: str) -> OneDate | None:
    if last := re.fullmatch("L(?:-([0-9]+))?(W?)", text):
        if (before := int(last[1] or 0)) > 30:
            raise Fault("count back at most 30 days from the last.")
        return OneDate(-before, nearest_workday=bool(last[2]))
    if near := re.fullmatch("([0-9]+)W", text):
        return OneDate(DATE.value(near[1]), nearest_workday=True)
    return None


def _one_weekday(text: str) -> OneWeekday | None:
    if not (parts := re.fullmatch("([0-9]+|[A-Z]{3})(?:L|#([0-9]+))", text)):
        return None
    if parts[2] and not 1 <= int(parts[2]) <= 5:
        raise Fault("the number after # is 1 to 5.")
    return OneWeekday(_QUARTZ_WEEKDAY.value(parts[1]) - 1, int(parts[2] or 0) - 1)
