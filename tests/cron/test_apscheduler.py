"""Compare the apscheduler dialect and `from_fields` with APScheduler 3 itself."""

import pickle
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

import pytest

from katalyst_threads import CronExpression, CronValidator, SchedulerValidationError
from katalyst_threads._rules.triggers import Cron
from support import needs

from_fields = CronExpression.from_fields
SECOND = timedelta(seconds=1)
MADRID = ZoneInfo("Europe/Madrid")
DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
RANGES = {
    "year": (2026, 2036),
    "month": (1, 12),
    "day": (1, 31),
    "week": (1, 53),
    "day_of_week": (0, 6),
    "hour": (0, 23),
    "minute": (0, 59),
    "second": (0, 59),
}
FIVE_FIELDS = ["minute", "hour", "day", "month", "day_of_week"]
ODD_ITEMS = [
    *["", "?", "L", "15W", "1#2", "-1", "1-", "/2", "*/0", "*-3", "1.0", "1 - 2", "1 2", "0-0/5"],
    *["0", "007", "60", "1969", "10000", "monday", "1-mar", "last", "mon", "jan", "6th mon"],
    *["1st 0", "1stmon", "1st monday", "last  fri", "1,\t2", "1 second=2", "*/31", "*/7", "*/12"],
    *["mon-fri/2", "mon-4", "jan/2", "last-1", "1st mon-fri"],
]


@pytest.fixture(scope="module")
def oracle():
    return needs("apscheduler.triggers.cron").CronTrigger


def random_item(rng, name):
    low, high = RANGES[name]
    a, b = sorted((rng.randint(low, high), rng.randint(low, high)), reverse=rng.random() < 0.04)
    step = rng.randint(1, rng.choice([2, 3, high - low + 1]))
    forms = ["*", a, a, f"{a}-{b}", f"*/{step}", f"{a}/{step}", f"{a}-{b}/{step}"]
    if names := {"month": MONTHS, "day_of_week": DAYS}.get(name):
        forms += [names[a - low], f"{names[a - low]}-{names[b - low]}"]
    if name == "day":
        position = rng.choice(["1st", "2nd", "3rd", "4th", "5th", "last"])
        forms += ["last", *[f"{position} {rng.choice(DAYS)}"] * 2]
    item = rng.choice(ODD_ITEMS if rng.random() < 0.03 else forms)
    return item.title() if isinstance(item, str) and rng.random() < 0.2 else item


def random_field(rng, name, commas=(",", ", ", " , ")):
    items = [random_item(rng, name) for _ in range(rng.choice([1, 1, 1, 2, 3]))]
    return rng.choice(commas).join(map(str, items)) if items[1:] else items[0]


def their_times(trigger, after):
    while after := trigger.get_next_fire_time(None, after + SECOND):
        yield after


def compare(rng, case, make_ours, make_theirs):
    """Check one expression, and return what became of it."""
    try:
        ours, refusal = make_ours(), ""
    except SchedulerValidationError as error:
        ours, refusal = None, str(error)
    start = datetime(2026, 1, 1, tzinfo=UTC) + rng.randrange(6 * 365 * 86400) * SECOND
    try:
        # Without an end, APScheduler looks as far as the year 9999 for a date that never comes.
        theirs = make_theirs()
        theirs.end_date = end = datetime(2060, 1, 1, tzinfo=UTC)
    except ValueError:
        assert ours is None, case
        return "refused by both"
    if "APScheduler ignores" in refusal:
        return "partly ignored"
    if ours is None:
        assert "never fires" in refusal and not any(their_times(theirs, start)), (case, refusal)
        return "never fires"
    assert CronExpression(ours.text.upper(), dialect=ours.dialect) == ours, case
    for after in (start, start.replace(month=12, day=28)):
        found = list(islice(takewhile(end.__ge__, ours.upcoming(after)), 4))
        assert found == list(islice(their_times(theirs, after), 4)), (case, after)
    return "same times"


def test_from_fields_agrees_with_apscheduler(oracle):
    rng, outcomes = random.Random(0), Counter()
    for _ in range(4000):
        names = rng.sample(list(RANGES), rng.choice([1, 1, 2, 2, 3, 3, 4, 8]))
        fields = {name: random_field(rng, name) for name in names}
        outcome = compare(
            rng,
            fields,
            lambda fields=fields: from_fields(**fields),
            lambda fields=fields: oracle(**fields, timezone=UTC),
        )
        outcomes[outcome] += 1
    print(outcomes)  # Shown by `pytest -rP`.
    assert outcomes["same times"] > 2000 and outcomes["refused by both"] > 500
    assert 0 < outcomes["never fires"] < 150 and 0 < outcomes["partly ignored"] < 30


def test_five_fields_agree_with_apscheduler(oracle):
    rng, outcomes = random.Random(0), Counter()
    for _ in range(2000):
        text = " ".join(
            str(random_field(rng, name, [","])) if rng.random() < 0.6 else "*"
            for name in FIVE_FIELDS
        )
        outcome = compare(
            rng,
            text,
            lambda text=text: CronExpression(text, dialect="apscheduler"),
            lambda text=text: oracle.from_crontab(text, UTC),
        )
        outcomes[outcome] += 1
    print(outcomes)  # Shown by `pytest -rP`.
    assert outcomes["same times"] > 1000 and outcomes["refused by both"] > 500


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"hour": None, "day": 2},
        {"year": 1970},
        {"year": 9999},
        {"year": "*/4", "week": 1},
        {"week": 53, "month": 1, "day_of_week": "sat"},
        {"week": 1, "month": 12, "day": 29},
        {"week": 52, "month": 1, "day": 1},
        {"year": "2027,9999", "week": 2, "day_of_week": 0},
        {"month": 2, "day": "5th mon"},
    ],
    ids=str,
)
def test_the_ends_of_the_calendar(oracle, fields):
    start = datetime(2026, 6, 1, tzinfo=UTC)
    expected = list(islice(their_times(oracle(**fields, timezone=UTC), start), 5))
    assert list(islice(from_fields(**fields).upcoming(start), 5)) == expected


@pytest.mark.parametrize("zone", [None, UTC, MADRID, ZoneInfo("America/Lima")], ids=str)
def test_the_last_days_that_a_datetime_holds_do_not_raise(zone):
    times = from_fields(year=9999, month=12, day="*", hour=23).upcoming(datetime.now(zone))
    assert len(list(times)) >= 29


@pytest.mark.parametrize(
    ("hour", "day", "expected"),
    [
        (2, (3, 28), ["03:00+0200"]),
        (2, (10, 31), ["02:30+0200"]),
        ("1-3", (10, 31), ["01:30+0200", "02:30+0200", "03:30+0100"]),
        ("*/2", (10, 31), ["00:30+0200", "02:30+0200"]),
        ("*", (3, 28), ["00:30+0100", "01:30+0100", "03:30+0200"]),
        ("*", (10, 31), ["00:30+0200", "01:30+0200", "02:30+0200", "02:30+0100", "03:30+0100"]),
        ("0-23", (10, 31), ["00:30+0200", "01:30+0200", "02:30+0200", "02:30+0100", "03:30+0100"]),
    ],
)
def test_at_a_change_of_the_clocks_only_a_job_for_every_hour_repeats(hour, day, expected):
    for expression in (
        CronExpression(f"30 {hour} * * *", dialect="apscheduler"),
        from_fields(hour=hour, minute=30),
        from_fields(week="12,43", hour=hour, minute=30),
    ):
        times = expression.upcoming(datetime(2027, *day, tzinfo=MADRID))
        night = takewhile(lambda each: each.hour < 4 and each.day == day[1], times)
        assert [f"{each:%H:%M%z}" for each in night] == expected


def test_from_fields_has_a_faithful_text_repr_and_equality():
    expression = from_fields(hour=9, day=" 1st  Mon , last", week="*/2")
    assert str(expression) == expression.text == "day=1st Mon,last week=*/2 hour=9"
    assert eval(repr(expression)) == expression == pickle.loads(pickle.dumps(expression))
    same = from_fields(day="last,1st mon", week="1-53/2", hour="09", minute=0)
    assert expression.describe() and len({expression, same}) == 1
    assert expression != from_fields(day="1st mon,last", week="*/3", hour=9)
    assert expression != from_fields(day="1st mon,last", hour=9)
    assert from_fields(hour=9) == CronExpression("0 9 * * *", dialect="apscheduler")


def test_a_job_knows_its_schedule_by_the_fields():
    def identity(**fields):
        return Cron(from_fields(**fields), 0, UTC).identity

    assert identity(day="1st mon", hour=9) == identity(hour="9", day="1ST  MON")
    assert len({identity(hour=9), identity(minute=9), identity(week=9), identity()}) == 4


def test_a_stored_call_keeps_its_fields(make, clock, tmp_path):
    ran, store = [], f"sqlite:///{tmp_path}/jobs.db"
    expression = from_fields(day="1st mon,last fri", week="*/2", hour=9)

    def declare():
        scheduler = make(store=store)
        return scheduler, scheduler.task("digest")(lambda: ran.append(clock.now()))

    expected = list(islice(expression.upcoming(clock.now()), 2))
    declare()[1].schedule(cron=expression, time_zone="UTC", key="acme")
    declare()[0].start()
    clock.advance(expected[-1] - clock.now())
    assert ran == expected


@pytest.mark.parametrize(
    ("fields", "remedy"),
    [
        ({"hour": 24}, "hour '24': out of range; use 0 to 23."),
        ({"hour": 10**5000}, "use 0 to 23"),
        ({"hour": [1, 2]}, "hour [1, 2]: give an int, or a string such as '1,15'"),
        ({"hour": 1.0}, "give an int"),
        ({"hour": True}, "hour 'TRUE': write *, a number"),
        ({"hour": "1 minute=5"}, "give an int"),
        ({"hour": ""}, "hour '': write *"),
        ({"hour": "٣"}, "ASCII digits"),
        ({"minute": "*/60"}, "use fixed_rate"),
        ({"day_of_week": 7}, "use 0 to 6"),
        ({"day_of_week": "sun-thu"}, "begins on Monday = 0; write 0-3,6."),
        ({"day_of_week": "mon-fri/2"}, "ignores the '/2'; write MON-FRI for the same times"),
        ({"day": "last-1"}, "ignores the '-1'; write LAST"),
        ({"day": "1st monday"}, "three letters"),
        ({"day": "6th mon"}, "1st mon, last fri"),
        ({"month": 2, "day": 30}, "never fires"),
        ({"day": "1st mon", "day_of_week": "tue"}, "never fires"),
        ({"year": "1970-9999", "month": 6, "week": 1}, "never fires"),
    ],
    ids=lambda value: value if isinstance(value, str) else "-".join(value),
)
def test_bad_fields_are_refused_with_a_remedy(fields, remedy):
    with pytest.raises(SchedulerValidationError) as caught:
        from_fields(**fields)
    assert remedy in str(caught.value) and remedy in caught.value.errors[0]


@pytest.mark.parametrize(
    ("dialect", "text", "advice"),
    [
        ("katalyst", "0 9 * * 1", "dialect='apscheduler', where it means other days: At 09:00 on Tuesdays."),
        ("katalyst", "0 9 13 * fri", "other days: At 09:00 on day 13 of the month, if that day is a Friday."),
        ("katalyst", "hour=9", "dialect='apscheduler' takes the text as it is."),
        ("crontab", "0 9 last * *", "dialect='apscheduler' takes the text as it is."),
        ("apscheduler", "0 9 * * 1-5,7", "dialect='crontab' takes the text as it is. There it means: At 09:00 on Mondays to Fridays and Sundays."),
        ("apscheduler", "@daily", "dialect='crontab' takes"),
        ("apscheduler", "0 9 1st mon * *", "from_fields"),
        ("apscheduler", "TZ=UTC 0 9 * * *", "time_zone="),
        ("apscheduler", "hours=9", "there is no field 'hours'; use year, month"),
        ("apscheduler", "hour=9 hour=10", "given twice"),
    ],
)  # fmt: skip
def test_advice_knows_the_dialect(dialect, text, advice):
    assert advice in " ".join(CronValidator.validate(text, dialect=dialect))


def test_advice_leaves_it_out_when_crontab_means_the_same():
    assert "apscheduler" not in " ".join(CronValidator.validate("0 9 * * mon-fri"))
