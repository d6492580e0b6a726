"""Suggested fixes for an invalid cron expression.

Invalid text is often valid in another dialect, because it was copied from a crontab, Quartz or
APScheduler. Accepting it by guessing the dialect could run a job on the wrong day. Instead this
module tries the other parsers, and the error message then names the dialect that accepts the text
and, if possible, gives the same schedule in the default dialect.
"""

import re
from contextlib import suppress

from .dialects import (
    KATALYST_FIELDS,
    PARSERS,
    Parser,
    expand_macro,
    parse_apscheduler,
    parse_crontab,
    parse_lenient,
    parse_quartz,
)
from .fields import DAY_NAMES, Field, ParseError, format_values
from .pattern import ListedDays, NthWeekday, Pattern, Values
from .sentence import describe


def name_other_format(texts: list[str], dialect: str) -> str | None:
    """Explain text in a format that no dialect reads, where errors about fields would not help."""
    text = " ".join(texts)
    if re.fullmatch(r"RATE ?\(.*\)", text):
        return "this is an AWS rate, which is no cron schedule; for an interval use fixed_rate."
    if re.fullmatch(r"AT ?\(.*\)", text):
        return "this is an AWS time for one run, which is no cron schedule; use one_time."
    if re.fullmatch(r"(\S+ )?[\d*]+-[\d*,.]+-[\d*,.]+ [\d*,./]+:\S+", text):
        return (
            "this is a date and time, as in systemd's OnCalendar. A cron schedule has separate "
            f"fields: for 02:30 daily, write {_in_dialect('0 30 2 * * ?', 'katalyst', dialect)}."
        )
    fields = re.sub(r"^CRON ?\((.*)\)$", r"\1", text).strip("'\" ").split()
    if len(fields) == 6 and "?" in (fields[2], fields[4]):
        quartz = ["0", *(fields[:5] if fields[5] == "*" else fields)]
        if _try_parse(parse_quartz, quartz):
            return (
                "this is the format of AWS, which has a year and no seconds, and is in UTC unless "
                f"a zone is given. Write {_in_dialect(' '.join(quartz), 'quartz', dialect)}."
            )
    if len(fields) == 5 and (plain := _without_hashes(fields)) != fields:
        if pattern := _try_parse(parse_crontab, plain):
            advice = _either_or_both(["0", *plain], dialect, pattern) or [
                f"Write {_in_dialect(' '.join(plain), 'crontab', dialect)}, which means: "
                f"{describe(pattern)}."
            ]
            return (
                "this is the format of Jenkins, which picks a value for H from the job's name. "
                f"Here the lowest value can take its place. {' '.join(advice)}"
            )
    elif fields != texts and text[0] in "'\"C":
        return "a schedule is its fields alone; leave out the quotes or the cron( ) around them."
    return None


def _without_hashes(texts: list[str]) -> list[str]:
    """Replace Jenkins' `H`, `H/20`, `H(0-29)` and `H(0-29)/10` by their earliest values."""
    plain = []
    for text, field in zip(texts, KATALYST_FIELDS[1:], strict=True):
        stepped = re.sub(r"\bH(?:\((\d+-\d+)\))?/", lambda found: f"{found[1] or '*'}/", text)
        ranged = re.sub(r"\bH\((\d+)-\d+\)", r"\1", stepped)
        plain.append(re.sub(r"\bH\b", str(field.low), ranged))
    return plain


def suggest_fixes(texts: list[str], dialect: str) -> list[str]:
    """Return sentences to add to the error message for fields that `dialect` rejected."""
    lenient_pattern = _try_parse(parse_lenient, texts) if dialect == "katalyst" else None
    if (dialect == "quartz" or lenient_pattern) and (choice := _either_or_both(texts, dialect)):
        return choice
    sentences = []
    if lenient_pattern and (rewritten := _to_default_dialect(lenient_pattern, texts)):
        sentences.append(f"Write '{rewritten}'.")
    for other, parser in PARSERS.items():
        if other in (dialect, "apscheduler") or not (pattern := _try_parse(parser, texts)):
            continue
        six_fields = ["0", *expand_macro(texts)] if other == "crontab" else texts
        rewritten = _to_default_dialect(pattern, six_fields) if dialect == "katalyst" else None
        if rewritten and not lenient_pattern:
            sentences += _either_or_both(six_fields, dialect, pattern) or [f"Write '{rewritten}'."]
        sentences.append(f"dialect='{other}' takes the text as it is.")
        if rewritten and pattern.follows_real_time:
            sentences.append("There it also runs in the hour that repeats when clocks go back.")
        if not rewritten:
            sentences.append(f"There it means: {describe(pattern)}.")
        if dialect == "katalyst" and other == "quartz" and (warning := weekday_warning(texts)):
            sentences.append(warning)
            if rewritten and lenient_pattern:
                sentences.append(f"For the days that Quartz means, write '{rewritten}'.")
    sentences += _suggest_spring(texts, dialect)
    if dialect != "apscheduler":
        sentences += _suggest_apscheduler(texts)
    # A sixth field that is not a day of the week may be the command of a pasted crontab line.
    has_command = texts[5:] and not _try_parse(parse_lenient, ["0", "0", "0", "*", "*", texts[5]])
    if (
        has_command
        and not sentences
        and re.search(r"[A-Z]{2}", texts[5])
        and _try_parse(parse_crontab, texts[:5])
    ):
        sentences.append(
            "If this is a crontab line, leave out the command and use dialect='crontab'."
        )
    return sentences


def _either_or_both(texts: list[str], dialect: str, pattern: Pattern | None = None) -> list[str]:
    """Return a form for each reading of six fields that restrict both the date and the weekday.

    Debian's cron runs when either matches, and Spring and Jenkins only when both do.
    """
    if pattern is None and dialect == "quartz":
        # Quartz has its own weekday numbers, and refuses the two day fields together.
        weekly = _try_parse(parse_quartz, ["0", "0", "0", "?", "*", *texts[5:6]])
        if not (weekly and isinstance(weekly.day_rule, ListedDays)) or texts[5] in "*?":
            return []
        texts = [*texts[:5], format_values(weekly.day_rule.weekdays), *texts[6:]]
    pattern = pattern or _try_parse(parse_lenient, texts)
    if not (pattern and isinstance(days := pattern.day_rule, ListedDays) and days.either):
        return []
    either = _to_default_dialect(pattern, texts)
    names = ",".join(DAY_NAMES[weekday] for weekday in days.weekdays)
    second, minute, hour, _, month, _ = str(either).split()
    weeks = [tuple(range(first, min(first + 7, 32))) for first in range(1, 32, 7)]
    if days.dates in weeks and len(days.weekdays) == 1:
        nth = f"{names}#{weeks.index(days.dates) + 1}"
        both, other = f"{second} {minute} {hour} ? {month} {nth}", "quartz"
    else:
        values = (pattern.months, days.dates, pattern.hours, pattern.minutes, pattern.seconds)
        form = "month={} day={} day_of_week={names} hour={} minute={} second={}"
        both, other = form.format(*map(format_values, values), names=names.lower()), "apscheduler"
    return [
        "It gives both days of the month and days of the week.",
        f"To run when either matches, write {_in_dialect(str(either), 'katalyst', dialect)}.",
        f"To run only when both match, write {_in_dialect(both, other, dialect)}.",
    ]


def _in_dialect(text: str, needed: str, given: str) -> str:
    return f"'{text}'" if needed == given else f"'{text}' with dialect='{needed}'"


def _suggest_spring(texts: list[str], dialect: str) -> list[str]:
    """Give the form for Spring's reading of six fields, where the other advice has none.

    Spring has Quartz's L, W and #, but counts weekdays from Sunday = 0 or 7, and needs no `?`.
    """
    if len(texts) != 6:
        return []
    if pattern := _try_parse(parse_lenient, texts):
        numbered = re.fullmatch(r"[\d,-]+", texts[5]) and texts[3] in ("*", "?")
        if dialect == "katalyst" or not numbered or _try_parse(PARSERS["katalyst"], texts):
            return []
        form, needed = str(_to_default_dialect(pattern, texts)), "katalyst"
    else:
        date, weekday = texts[3], texts[5]
        if nth := re.fullmatch(r"0*([0-7])(L|#\d+)", weekday):
            weekday = DAY_NAMES[int(nth[1]) % 7] + nth[2]
        if date in ("*", "?") and re.search(r".L$|#", weekday):
            date = "?"
        elif weekday == "*" and re.search("[LW]", date):
            weekday = "?"
        fields = [*texts[:3], date, texts[4], weekday]
        if fields == texts or not (pattern := _try_parse(parse_quartz, fields)):
            return []
        form, needed = " ".join(fields), "quartz"
    return [
        f"If it comes from Spring, write {_in_dialect(form, needed, dialect)}, which means: "
        f"{describe(pattern)}."
    ]


def _suggest_apscheduler(texts: list[str]) -> list[str]:
    """Name that dialect if it takes the text, unless crontab takes it for the same days."""
    if not (pattern := _try_parse(parse_apscheduler, texts)):
        return []
    meaning = describe(pattern)
    if not (in_crontab := _try_parse(parse_crontab, texts)):
        return ["dialect='apscheduler' takes the text as it is.", f"There it means: {meaning}."]
    if describe(in_crontab) == meaning:
        return []
    return [
        f"If it comes from APScheduler, use dialect='apscheduler', where it means other days: "
        f"{meaning}."
    ]


def weekday_warning(texts: list[str]) -> str | None:
    """Return a warning if the text is valid Quartz, but means other weekdays there.

    Quartz numbers weekdays from Sunday = 1, and the default dialect from Sunday = 0.
    """
    pattern = _try_parse(parse_quartz, texts)
    if pattern is None or not any(character.isdigit() for character in texts[5].split("#")[0]):
        return None
    rule = pattern.day_rule
    default_pattern = _try_parse(parse_lenient, ["0", "0", "0", "?", "*", texts[5]])
    if default_pattern and default_pattern.day_rule == rule:
        return None
    weekdays = (rule.weekday,) if isinstance(rule, NthWeekday) else getattr(rule, "weekdays", ())
    names = ",".join(DAY_NAMES[weekday] for weekday in weekdays)
    return (
        f"Beware that Quartz counts weekdays from Sunday = 1, not 0, so {texts[5]} means "
        f"other days there: {names}."
    )


def _try_parse(parser: Parser, texts: list[str]) -> Pattern | None:
    """Return the pattern, or `None` if the parser rejects the text or it never fires."""
    with suppress(ParseError):
        if (pattern := parser(texts)).ever_fires():
            return pattern
    return None


def _to_default_dialect(pattern: Pattern, texts: list[str]) -> str | None:
    """Format a pattern in the default dialect, or return `None` if that cannot express it.

    `texts` are the fields as the user wrote them. Those that need no change are kept.
    """
    days = pattern.day_rule
    if pattern.years or not isinstance(days, ListedDays):
        return None
    field_values = (
        *(pattern.seconds, pattern.minutes, pattern.hours),
        *(days.dates, pattern.months, days.weekdays),
    )
    fields = [
        _keep_or_format(*each) for each in zip(KATALYST_FIELDS, texts, field_values, strict=False)
    ]
    if not days.either:
        if len(days.weekdays) == 7:
            fields[3], fields[5] = "*" if len(days.dates) == 31 else fields[3], "?"
        elif len(days.dates) == 31:
            fields[3] = "?" if texts[3] == "?" else "*"
        else:
            # The pattern needs both day fields to match. With both restricted, the default
            # dialect would fire when either one does.
            return None
    return " ".join(fields)


def _keep_or_format(field: Field, text: str, values: Values) -> str:
    """Return `text` if it parses to `values` in this field, and otherwise format `values`."""
    with suppress(ParseError):
        if field.parse(text) == values:
            return text
    return format_values(values)
