import random
from datetime import datetime
from itertools import islice

import pytest

from katalyst_threads import CronExpression, SchedulerValidationError

SENTENCES = {
    "katalyst": {
        "* * * * * ?": "Every second",
        "*/10 * * * * ?": "Every 10 seconds",
        "1 * * * * ?": "At 1 second past every minute",
        "5/10 * * * * ?": "Every 10 seconds from 5 to 55 seconds past every minute",
        "* 0 * * * ?": "Every second, during minute 0 of every hour",
        "30 */15 * * * ?": "At 30 seconds past the minute, during minutes 0, 15, 30 and 45 of every hour",
        "*/5 * 9 * * ?": "Every 5 seconds from 09:00:00 to 09:59:55",
        "30 15 7 * * ?": "At 07:15:30 every day",
        "0 * * * * ?": "Every minute",
        "0 */30 * * * ?": "Every 30 minutes",
        "0 */45 * * * ?": "At 0 and 45 minutes past every hour",
        "0 */7 * * * ?": "Every 7 minutes from 0 to 56 minutes past every hour",
        "0 1,5-9,20 * * * ?": "At 1, 5 to 9 and 20 minutes past every hour",
        "0 0 * * * ?": "Every hour",
        "0 15 * * * ?": "At 15 minutes past every hour",
        "0 30 9-17 * * ?": "Every hour from 09:30 to 17:30",
        "0 0 */5 * * ?": "Every 5 hours from 00:00 to 20:00",
        "0 0 */6 * * ?": "At 00:00, 06:00, 12:00 and 18:00 every day",
        "0 0 1,2,5,9,20 * * ?": "At 01:00, 02:00, 05:00, 09:00 and 20:00 every day",
        "0 0 9-11,14-17 * * ?": "Every hour from 09:00 to 11:00 and from 14:00 to 17:00",
        "0 5,35 9-17 * * ?": "At 5 and 35 minutes past the hour, from 09:05 to 17:35",
        "0 */20 */2 * * ?": "Every 20 minutes, in every 2nd hour from 00:00 to 22:40",
        "0 * 1,4,9,20 * * ?": "Every minute, in the hours that begin at 01:00, 04:00, 09:00 and 20:00",
        "0 0 0 1 1 ?": "At 00:00 on day 1 of January",
        "0 0 0 1,15 */3 ?": "At 00:00 on days 1 and 15 of January, April, July and October",
        "0 0 0 */2 * ?": "At 00:00 on every 2nd day from 1 to 31 of the month",
        "0 0 0 * 6-8 ?": "At 00:00 every day in June to August",
        "0 0 * * 12 ?": "Every hour in December",
        "0 0 9 ? 1 0,6": "At 09:00 on Saturdays and Sundays in January",
        "0 15 7 1-7 * 2": "At 07:15 on days 1 to 7 of the month, and also on every Tuesday",
        "0 15 7 1 3 2": "At 07:15 on day 1 of the month, and also on every Tuesday, but only in March",
        "0 15 7 1-31 * 2": "At 07:15 every day",
    },
    "crontab": {
        "@hourly": "Every hour",
        "@weekly": "At 00:00 on Sundays",
        "@yearly": "At 00:00 on day 1 of January",
        "*/15 9-17 * * mon-fri": "Every 15 minutes from 09:00 to 17:45 on Mondays to Fridays",
        "*/90 * * * 7": "Every hour on Sundays",
        "0 9 13 * 5": "At 09:00 on day 13 of the month, and also on every Friday",
        "0 9 */15 jan 1,5": "At 09:00 on days 1, 16 and 31 of January, if that day is a Monday or Friday",
    },
    "quartz": {
        "0 0 9 ? * 2": "At 09:00 on Mondays",
        "0 0 9 ? * L": "At 09:00 on Saturdays",
        "0 0 22-1 ? * FRI-MON": "At 00:00, 01:00, 22:00 and 23:00 on Mondays and Fridays to Sundays",
        "0 0 9 L * ?": "At 09:00 on the last day of the month",
        "0 0 9 L-2 * ?": "At 09:00 on the 3rd to last day of the month",
        "0 0 9 LW FEB ?": "At 09:00 on the last workday of February",
        "0 0 9 L-10W * ?": "At 09:00 on the workday nearest to the 11th to last day of the month",
        "0 0 9 15W * ?": "At 09:00 on the workday nearest to day 15 of the month",
        "0 0 9 ? * 6L": "At 09:00 on the last Friday of the month",
        "0 0 9 ? * 1#3": "At 09:00 on the third Sunday of the month",
        "0 0 9 * * ? 2027-2029": "At 09:00 every day, in 2027 to 2029",
        "0 0 * * * ? 2028/4": "Every hour in every 4th year from 2028 to 2196",
    },
    "apscheduler": {
        "0 9 * * 0": "At 09:00 on Mondays",
        "15 7 1-7 * 2": "At 07:15 on days 1 to 7 of the month, if that day is a Wednesday",
        "0 9 15,last * *": "At 09:00 on day 15 and the last day of the month",
        "0 9 last * sat-sun": "At 09:00 on the last day of the month, if that day is a Saturday or Sunday",
        "day=last fri,1st mon": "At 00:00 on the first Monday and the last Friday of the month",
        "week=1": "At 00:00 every day, in ISO week 1",
        "week=*/2 day_of_week=fri hour=17": "At 17:00 on Fridays, in every 2nd ISO week from 1 to 53",
        "year=2030": "At 00:00 on day 1 of January, in 2030",
        "year=2030 week=1,2 minute=*/5": "Every 5 minutes in ISO weeks 1 and 2, in 2030",
    },
}


@pytest.mark.parametrize(
    ("dialect", "text"), [(dialect, text) for dialect in SENTENCES for text in SENTENCES[dialect]]
)
def test_each_form_of_each_dialect(dialect, text):
    assert CronExpression(text, dialect=dialect).describe() == SENTENCES[dialect][text]


def numbers(rng, low, high):
    """Return a field from few enough choices that near misses are common."""

    def item():
        a, b = sorted(
            rng.choices([low, low + 1, low + 2, low + 4, high // 2 + 1, high - 1, high], k=2)
        )
        step = rng.choice([2, 3, 5, 6, high // 2, high // 2 + 1])
        return rng.choice(["*", a, a, f"{a}-{b}", f"*/{step}", f"{a}/{step}", f"{a}-{b}/{step}"])

    return ",".join(str(item()) for _ in range(rng.choice([1, 1, 2, 4])))


def random_times(rng):
    second = rng.choice(["0", "0", numbers(rng, 0, 59)])
    return f"{second} {numbers(rng, 0, 59)} {numbers(rng, 0, 23)} * * ?", "katalyst"


def random_days(rng):
    day, weekday = (rng.choice(["*", numbers(rng, *each)]) for each in ((1, 31), (0, 6)))
    month, n = rng.choice(["*", "*", "2", numbers(rng, 1, 12)]), rng.randint(1, 5)
    year = rng.choice(["*", "*", "*", "2027", "2027-2029", "2027/2", "2028/2"])
    special = rng.choice(["last", "1st mon", "last mon", "5th mon", "1st sun", f"{day},last"])
    week = rng.choice(["*", numbers(rng, 1, 53)])
    quartz = rng.choice(["L", "LW", f"L-{n}", f"L-{n}W", f"{n}W", day])
    return rng.choice([
        (f"0 0 0 {day} {month} {weekday}", "katalyst"),
        (f"0 0 {day} {month} {weekday}", "crontab"),
        (f"0 0 0 {quartz} {month} ? {year}", "quartz"),
        (f"0 0 0 ? {month} {rng.randint(1, 7)}{rng.choice(['', 'L', f'#{n}'])} {year}", "quartz"),
        (f"0 0 {day} {month} {weekday}", "apscheduler"),
        (f"year={year} month={month} day={rng.choice([day, special])} week={week} day_of_week={weekday}", "apscheduler"),
    ])  # fmt: skip


def times_of_day(expression):
    pattern = expression._pattern  # Listing up to 86,400 times for each would take too long.
    return pattern.hours, pattern.minutes, pattern.seconds


def dates(expression):
    return list(islice(expression.upcoming(datetime(2026, 12, 1)), 400))


@pytest.mark.parametrize(
    ("generate", "times_of", "count"),
    [(random_times, times_of_day, 6000), (random_days, dates, 4000)],
)
def test_expressions_with_different_times_never_share_a_sentence(generate, times_of, count):
    rng, by_sentence = random.Random(0), {}
    for text, dialect in dict.fromkeys(generate(rng) for _ in range(count)):
        try:
            expression = CronExpression(text, dialect=dialect)
        except SchedulerValidationError:
            continue
        by_sentence.setdefault(expression.describe(), set()).add(expression)
    shared = [each for each in by_sentence.values() if len(each) > 1]
    for first, *others in shared:
        expected = times_of(first)
        assert all(times_of(other) == expected for other in others), (first, others)
    assert len(by_sentence) > 1000
