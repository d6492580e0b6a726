"""The way out of a refusal: how to spell the text here, and which dialect takes it as it is."""

import re
from contextlib import suppress

from .dialects import KATALYST_FIELDS, READERS, Reader, crontab, expand_macro, lenient, quartz
from .fields import DAY_NAMES, Fault, Field, write
from .pattern import Listed, OneWeekday, Pattern, Values


def advise(texts: list[str], dialect: str) -> list[str]:
    """Give the sentences that help with fields that `dialect` refused."""
    sentences = []
    meant = _try(lenient, texts) if dialect == "katalyst" else None
    if meant and (spelling := _respell(meant, texts)):
        sentences.append(f"Write '{spelling}'.")
    for other, reader in READERS.items():
        if other == dialect or not (pattern := _try(reader, texts)):
            continue
        six = ["0", *expand_macro(texts)] if other == "crontab" else texts
        spelling = _respell(pattern, six) if dialect == "katalyst" else None
        if spelling and not meant:
            sentences.append(f"Write '{spelling}'.")
        sentences.append(f"dialect='{other}' takes the text as it is.")
        if spelling and pattern.follows_real_time:
            sentences.append("There it also runs in the hour that repeats when clocks go back.")
        if "crontab" not in (other, dialect) and (warning := weekday_warning(texts)):
            sentences.append(warning)
            if spelling and meant:
                sentences.append(f"For the days that Quartz means, write '{spelling}'.")
    has_command = texts[5:] and not _try(lenient, ["0", "0", "0", "*", "*", texts[5]])
    if (
        has_command
        and not sentences
        and re.search(r"[A-Z]{2}", texts[5])
        and _try(crontab, texts[:5])
    ):
        sentences.append(
            "If this is a crontab line, leave out the command and use dialect='crontab'."
        )
    return sentences


def weekday_warning(texts: list[str]) -> str | None:
    """Say which days Quartz means, if the default dialect's numbering would give others."""
    pattern = _try(quartz, texts)
    if pattern is None or not any(character.isdigit() for character in texts[5].split("#")[0]):
        return None
    rule, ours = pattern.day_rule, _try(lenient, ["0", "0", "0", "?", "*", texts[5]])
    if ours and ours.day_rule == rule:
        return None
    weekdays = (rule.weekday,) if isinstance(rule, OneWeekday) else getattr(rule, "weekdays", ())
    names = ",".join(DAY_NAMES[weekday] for weekday in weekdays)
    return (
        f"Beware that Quartz counts weekdays from Sunday = 1, not 0, so {texts[5]} means "
        f"other days there: {names}."
    )


def _try(reader: Reader, texts: list[str]) -> Pattern | None:
    with suppress(Fault):
        if (pattern := reader(texts)).ever_fires():
            return pattern
    return None


def _respell(pattern: Pattern, texts: list[str]) -> str | None:
    """Write a pattern in the default dialect, if it can be, keeping the fields that are fine."""
    days = pattern.day_rule
    if pattern.years or not isinstance(days, Listed):
        return None
    meanings = (
        *(pattern.seconds, pattern.minutes, pattern.hours),
        *(days.dates, pattern.months, days.weekdays),
    )
    fields = [_keep_or_write(*each) for each in zip(KATALYST_FIELDS, texts, meanings, strict=False)]
    if not days.either:
        if len(days.weekdays) == 7:
            fields[3], fields[5] = "*" if len(days.dates) == 31 else fields[3], "?"
        elif len(days.dates) == 31:
            fields[3] = "?" if texts[3] == "?" else "*"
        else:
            return None  # Two restricted day fields mean "either" here, and "both" there.
    return " ".join(fields)


def _keep_or_write(field: Field, text: str, meaning: Values) -> str:
    with suppress(Fault):
        if field.read(text) == meaning:
            return text
    return write(meaning)
