"""Compare the cron search with an independent one that checks every minute in turn.

An expression is generated together with what it means, so the parser is under test too.
"""

import calendar
import random
from datetime import UTC, date, datetime, timedelta
from itertools import takewhile
from zoneinfo import ZoneInfo

import pytest
import pytz

from katalyst_threads import CronExpression, CronValidator

MINUTE = timedelta(minutes=1)
CHANGES = [
    ("Europe/Madrid", "2027-03-28T01:00Z", "2027-10-31T01:00Z"),
    ("Europe/Dublin", "2027-03-28T01:00Z", "2027-10-31T01:00Z"),
    ("Australia/Lord_Howe", "2027-10-02T15:30Z", "2027-04-03T15:00Z"),  # Half an hour.
    ("Antarctica/Troll", "2027-03-28T01:00Z", "2027-10-31T01:00Z"),  # Two hours.
    ("America/Havana", "2023-03-12T05:00Z", "2023-11-05T05:00Z"),  # At midnight.
    ("America/Sao_Paulo", "2017-10-15T03:00Z", "2018-02-18T02:00Z"),  # Back across midnight.
]
DAYS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"]


def field(rng, low, high, near=None, wraps=False, open_steps=True):
    """Return a random field's text and its values."""
    every = list(range(low, high + 1))

    def item():
        a = rng.choice(near or every)
        b, step = (
            rng.choice(every if wraps else range(a, high + 1)),
            rng.randint(2, len(every) // 2),
        )
        span = every[a - low : b - low + 1] if a <= b else every[a - low :] + every[: b - low + 1]
        forms = [
            (f"{a}", [a]),
            (f"{a}-{b}", span),
            (f"{a}-{b}/{step}", span[::step]),
            (f"*/{step}", every[::step]),
        ]
        return rng.choice(forms + [(f"{a}/{step}", every[a - low :: step])] * open_steps)

    items = (
        [("*", every)] if rng.random() < 0.3 else [item() for _ in range(rng.choice([1, 1, 2, 3]))]
    )
    return ",".join(text for text, _ in items), {value for _, values in items for value in values}


def nearest_workday(day, target):
    days = [day.replace(day=n) for n in range(1, length(day) + 1)]
    return min(
        (each for each in days if each.weekday() < 5), key=lambda each: abs(each.day - target)
    )


def length(day):
    return calendar.monthrange(day.year, day.month)[1]


def weekday(day):
    return day.isoweekday() % 7


def days(rng, dialect):
    """Return two random day fields, and a predicate for the dates that they match."""
    date_text, dates = field(rng, 1, 31, wraps=dialect == "quartz")
    if dialect == "quartz":
        week_text, weekdays = field(rng, 1, 7, wraps=True)
        n, k, w = rng.randint(1, 28), rng.randint(1, 5), rng.randrange(7)
        return rng.choice([
            (date_text, "?", lambda day: day.day in dates),
            ("?", week_text, lambda day: weekday(day) + 1 in weekdays),
            ("?", DAYS[w], lambda day: weekday(day) == w),
            (f"L-{n}", "?", lambda day: day.day == length(day) - n),
            ("LW", "?", lambda day: day == nearest_workday(day, length(day))),
            (f"{n}W", "?", lambda day: day == nearest_workday(day, n)),
            ("?", f"{w + 1}L", lambda day: weekday(day) == w and day.day + 7 > length(day)),
            ("?", f"{w + 1}#{k}", lambda day: weekday(day) == w and (day.day + 6) // 7 == k),
        ])  # fmt: skip
    crontab = dialect == "crontab"
    week_text, weekdays = field(rng, 0, 7 if crontab else 6, open_steps=not crontab)
    texts = (date_text, week_text)
    both = any(text.startswith("*") for text in texts) if crontab else "*" in texts
    combine = all if both else any
    return *texts, lambda day: combine(
        [day.day in dates, weekday(day) in {each % 7 for each in weekdays}]
    )


def brute_force(matches, real_time, zone, start, end):
    moment = start.replace(second=0) - timedelta(hours=3)
    highest = moment.astimezone(zone).replace(tzinfo=None)
    while (moment := moment + MINUTE) <= end:
        wall_time = moment.astimezone(zone).replace(tzinfo=None)
        first_reached = [
            highest + n * MINUTE for n in range(1, (wall_time - highest) // MINUTE + 1)
        ]
        highest = max(highest, wall_time)
        if moment > start and any(map(matches, [wall_time] if real_time else first_reached)):
            yield moment


@pytest.mark.parametrize("dialect", ["katalyst", "crontab", "quartz"])
@pytest.mark.parametrize(
    ("name", "change"), [(name, each) for name, *both in CHANGES for each in both]
)
def test_across_a_change_of_the_clocks(dialect, name, change):
    rng, zone, change = (
        random.Random(f"{dialect} {name} {change}"),
        ZoneInfo(name),
        datetime.fromisoformat(change),
    )
    assert (change - MINUTE).astimezone(zone).utcoffset() != change.astimezone(zone).utcoffset()
    found = 0
    for _ in range(30):
        minute_text, minutes = field(rng, 0, 59, wraps=dialect == "quartz")
        hour_text, hours = field(rng, 0, 23, near=[0, 1, 2, 3, 23], wraps=dialect == "quartz")
        any_day = ("*", "*" if dialect == "crontab" else "?", lambda day: True)
        date_text, week_text, on_day = days(rng, dialect) if rng.random() < 0.3 else any_day
        text = f"{'' if dialect == 'crontab' else '0 '}{minute_text} {hour_text} {date_text} * {week_text}"
        # Start before the clocks change, or in either occurrence of the repeated times.
        start = change + timedelta(seconds=rng.choice([rng.randint(-7200, 7200), -1, 0, -80_000]))
        end = change + timedelta(hours=8)

        def matches(wall_time, minutes=minutes, hours=hours, on_day=on_day):
            return (
                wall_time.minute in minutes and wall_time.hour in hours and on_day(wall_time.date())
            )

        real_time = dialect == "crontab" and "*" in (minute_text[0], hour_text[0])
        expected = list(brute_force(matches, real_time, zone, start, end))
        found += len(expected)
        for kind in (zone, pytz.timezone(name)):
            upcoming = CronExpression(text, dialect=dialect).upcoming(start.astimezone(kind))
            instants = (each.astimezone(UTC) for each in upcoming)
            assert list(takewhile(end.__ge__, instants)) == expected, (text, start)
    assert found > 100


@pytest.mark.parametrize("dialect", ["katalyst", "crontab", "quartz"])
def test_days_and_months_over_years(dialect):
    rng, found = random.Random(dialect), 0
    for _ in range(100):
        date_text, week_text, on_day = days(rng, dialect)
        month_text, months = field(rng, 1, 12, wraps=dialect == "quartz")
        text = f"{'' if dialect == 'crontab' else '0 '}0 0 {date_text} {month_text} {week_text}"
        first = date(rng.randint(2023, 2100), rng.randint(1, 12), rng.randint(1, 28))
        span = [first + timedelta(days=n) for n in range(1, 800)]
        expected = [day for day in span if day.month in months and on_day(day)]
        found += len(expected)
        if expected or CronValidator.is_valid(text, dialect=dialect):
            upcoming = CronExpression(text, dialect=dialect).upcoming(
                datetime(*first.timetuple()[:3])
            )
            assert (
                list(takewhile(span[-1].__ge__, (each.date() for each in upcoming))) == expected
            ), text
    assert found > 1000


def test_seconds():
    rng = random.Random(0)
    for _ in range(100):
        (second_text, seconds), (minute_text, minutes) = field(rng, 0, 59), field(rng, 0, 59)
        start = datetime(2026, 12, 31, 23) + timedelta(seconds=rng.randrange(3600))
        span = [start + timedelta(seconds=n) for n in range(1, 3700)]
        expected = [each for each in span if each.second in seconds and each.minute in minutes]
        upcoming = CronExpression(f"{second_text} {minute_text} * * * ?").upcoming(start)
        assert list(takewhile(span[-1].__ge__, upcoming)) == expected != []
