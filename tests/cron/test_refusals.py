import random
import re
from datetime import datetime
from itertools import islice

import pytest

from katalyst_threads import CronExpression, CronValidator, SchedulerValidationError
from support import ROOT

DIALECTS = ["katalyst", "crontab", "quartz", "apscheduler"]


def fires(text, dialect="katalyst"):
    return list(islice(CronExpression(text, dialect=dialect).upcoming(datetime(2026, 1, 1)), 200))


def refusal(text, dialect="katalyst"):
    with pytest.raises(SchedulerValidationError) as caught:
        CronExpression(text, dialect=dialect)
    assert caught.value.errors == CronValidator.validate(text, dialect=dialect)
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "origin", "spelling"),
    [
        ("0 2 * * *", "crontab", "0 0 2 * * ?"),
        ("*/15 9-17 * * mon-fri", "crontab", "0 */15 9-17 * * 1-5"),
        ("0 0 * * 7", "crontab", "0 0 0 * * 0"),
        ("0 0 * * sat-sun", "crontab", "0 0 0 * * 0,6"),
        ("0 0 1,15 jan,jul 3", "crontab", "0 0 0 1,15 1,7 3"),
        ("0 0 1-31 * 1", "crontab", "0 0 0 1-31 * 1"),
        ("*/90 * * * *", "crontab", "0 0 * * * ?"),
        ("@hourly", "crontab", "0 0 * * * ?"),
        ("@daily", "crontab", "0 0 0 * * ?"),
        ("@weekly", "crontab", "0 0 0 * * 0"),
        ("@monthly", "crontab", "0 0 0 1 * ?"),
        ("@yearly", "crontab", "0 0 0 1 1 ?"),
        ("0 0 9 ? * MON-FRI", "quartz", "0 0 9 ? * 1-5"),
        ("0 0 9 ? * FRI-MON", "quartz", "0 0 9 ? * 0-1,5-6"),
        ("0 0 22-2 * * ?", "quartz", "0 0 0-2,22-23 * * ?"),
        ("0 0 0 1 JAN ?", "quartz", "0 0 0 1 1 ?"),
        ("0 0 9 ? * 2-6 *", "quartz", "0 0 9 ? * 1-5"),
        ("0 0 9 ? * 7", "quartz", "0 0 9 ? * 6"),
        ("0 0 9 ? * L", "quartz", "0 0 9 ? * 6"),
    ],
)
def test_a_suggested_spelling_fires_as_the_text_did_where_it_came_from(text, origin, spelling):
    message = refusal(text)
    assert re.findall(r"[Ww]rite '([^']*)'\.", message)[-1] == spelling
    assert f"dialect='{origin}' takes the text as it is" in message
    assert fires(spelling) == fires(text, origin)


def test_every_suggestion_for_generated_text_is_right():
    rng, checked = random.Random(0), 0
    dates, weekdays = (
        ["*", "?", "*/2", "1-31", "13", "28-3", "L"],
        ["*", "?", "*/2", "0-7", "7", "5-7", "1", "SUN", "FRI-MON", "6-2", "1-7/2"],
    )
    for _ in range(1500):
        fields = [
            rng.choice(each)
            for each in (["0", "*/45"], ["3", "22-2"], dates, ["*", "NOV-FEB"], weekdays)
        ]
        origin, text = rng.choice(
            [("crontab", " ".join(fields)), ("quartz", " ".join(["0", *fields]))]
        )
        message = " ".join(CronValidator.validate(text))
        if CronValidator.is_valid(text, dialect=origin) and (
            found := re.findall(r"[Ww]rite '([^']*)'\.", message)
        ):
            assert fires(found[-1]) == fires(text, origin), message
            checked += 1
    assert checked > 100


@pytest.mark.parametrize(
    ("text", "days"),
    [("0 0 9 ? * 7", "SAT"), ("0 0 9 ? JAN 2-6", "MON,TUE,WED,THU,FRI"), ("0 0 9 ? * 6#3", "FRI")],
)
def test_a_weekday_is_never_silently_off_by_one(text, days):
    assert f"other days there: {days}." in refusal(text)


@pytest.mark.parametrize(
    ("text", "dialect"),
    [("0 0 0 L * ?", "quartz"), ("0 0 0 15W * ?", "quartz"), ("0 0 */2 * 1", "crontab")],
)
def test_what_has_no_spelling_is_sent_to_its_dialect(text, dialect):
    message = refusal(text)
    assert f"dialect='{dialect}'" in message and "rite '" not in message and "Beware" not in message


@pytest.mark.parametrize(
    ("dialect", "text", "remedy"),
    [
        ("katalyst", "", "expected 6 fields"),
        ("katalyst", "0 0 0 ? * ?", "only one of the two day fields"),
        ("katalyst", "? 0 0 * * *", "second '?'"),
        ("katalyst", "0 */90 * * * ?", "use fixed_rate"),
        ("katalyst", "0 */0 * * * ?", "a step is 1 or more"),
        ("katalyst", "0 30-10 * * * ?", "runs backwards"),
        ("katalyst", "0 0 0 31 2 ?", "never fires"),
        ("katalyst", "0 0 ٢ * * ?", "ASCII digits"),
        ("katalyst", "0 0 1–5 * * ?", "plain hyphen"),
        ("katalyst", f"0 0 {'9' * 1900} * * ?", "use 0 to 23"),
        ("katalyst", f"{'0,' * 1000}0 0 0 * * ?", "at most 2,000"),
        ("katalyst", None, "is a string"),
        ("crontab", "0 0 30 2 *", "never fires"),
        ("crontab", "@reboot", "one_time"),
        ("katalyst", "rate(5 minutes)", "AWS rate"),
        ("katalyst", "at(2027-01-01T09:00:00)", "one_time"),
        ("katalyst", "Mon *-*-* 02:00:00", "systemd"),
        ("crontab", '"0 2 * * *"', "leave out the quotes"),
        ("crontab", "0 2 * * * /usr/bin/backup", "leave out the command"),
        ("katalyst", "0 2 * * * /usr/bin/backup", "leave out the command"),
        ("crontab", "0 8, * * * *", "got 6"),
        ("crontab", "CRON_TZ=UTC 0 2 * * *", "time_zone="),
        ("crontab", "0 0 * * monday", "write MON"),
        ("crontab", "0 0 ? * 1", "write * instead"),
        ("quartz", "0 0 0 * * *", "exactly one"),
        ("quartz", "0 0 0 ? * 0", "use 1 to 7"),
        ("quartz", "0 0 0 ? * 6#6", "1 to 5"),
        ("quartz", "0 0 0 29 2 ? 2027", "never fires"),
        ("quartz", "0 0 0 L-30 2 ?", "never fires"),
        ("vixie", "* * * * *", "katalyst, crontab, quartz"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals_say_how_to_fix_the_text(dialect, text, remedy):
    message = refusal(text, dialect)
    assert remedy in message and len(message) < 700


def test_every_error_is_listed():
    errors = CronValidator.validate("60 61,62 24 0 13 9")
    assert [each.split()[0] for each in errors] == [
        "second",
        "minute",
        "minute",
        "hour",
        "day-of-month",
        "month",
        "day-of-week",
    ]


@pytest.mark.parametrize(
    ("dialect", "typed", "clean"),
    [
        ("katalyst", "\t00  05\t02 * *\u00a0?\r\n", "0 5 2 * * ?"),
        ("katalyst", "0 */60 * * * ?", "0 0 * * * ?"),
        ("crontab", " 05 02 * Jan mon-Fri\n", "5 2 * JAN MON-FRI"),
        ("katalyst", "0 0 8, 20 * * ?", "0 0 8,20 * * ?"),
        ("crontab", "*/ 5 8 ,12 , 20 * * mon - fri", "*/5 8,12,20 * * 1-5"),
        ("quartz", "0 /5 8,  20 * * ?", "0 */5 8,20 * * ?"),
        ("crontab", "@Daily\n", "0 0 * * *"),
        (" Quartz", "0 0 0 lw jan ?", "0 0 0 LW JAN ?"),
        ("quartz", "0 0 0 ? * fri#03", "0 0 0 ? * 6#3"),
    ],
)
def test_text_as_people_type_it_reads_as_clean_text(dialect, typed, clean):
    assert CronExpression(typed, dialect=dialect) == CronExpression(clean, dialect=dialect)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_no_string_makes_the_validator_raise(dialect):
    rng, valid = random.Random(dialect), 0
    pieces = [
        *"*?/-,#LW017 ",
        "31",
        "60",
        "MON",
        "jan",
        "@",
        "@daily",
        "9" * 30,
        "²",
        "٣",
        "ß",
        "\0",
        "\ud800",
        "_",
        "{}",
        "2026",
    ]
    for _ in range(5000):
        fields = [
            "0",
            "0",
            "*",
            "*",
            "*" if dialect in ("crontab", "apscheduler") else "1",
            "?",
            "*",
        ][: rng.choice([1, 5, 5, 6, 6, 7])]
        for _ in range(rng.randint(1, 2)):
            fields[rng.randrange(len(fields))] = "".join(rng.choices(pieces, k=rng.randint(0, 4)))
        text = " ".join(fields)
        if not CronValidator.validate(text, dialect=dialect):
            valid += 1
            assert CronExpression(text, dialect=dialect).next_execution_after(datetime(1969, 1, 1))
    assert 10 < valid < 2500


def offers(text, dialect):
    """List the forms that a refusal offers, each with its dialect."""
    found = re.findall(r"[Ww]rite '(.*?)'(?: with dialect='(\w+)')?", refusal(text, dialect))
    return [(form, other or dialect) for form, other in found]


@pytest.mark.parametrize(
    ("dialect", "text", "dates", "weekdays"),
    [
        ("katalyst", "0 15 7 1-7 * TUE", range(1, 8), [2]),
        ("katalyst", "15 7 29-31 * 2", range(29, 32), [2]),
        ("katalyst", "0 15 7 13 * FRI-SUN", [13], [5, 6, 7]),
        ("katalyst", "0 15 7 */2 * 7", range(1, 32, 2), [7]),
        ("quartz", "0 15 7 8-14 * 2", range(8, 15), [1]),
        ("quartz", "0 15 7 1,15 * MON-FRI", [1, 15], range(1, 6)),
    ],
)
def test_two_day_fields_get_a_form_for_either_and_one_for_both(dialect, text, dates, weekdays):
    assert re.search("either matches, write .* both match, write", refusal(text, dialect))
    year = [each for each in fires("0 15 7 * * ?") if each.month <= 6]
    for offer, combine in zip(offers(text, dialect), (any, all), strict=True):
        days = [
            each for each in year if combine([each.day in dates, each.isoweekday() in weekdays])
        ]
        assert [each for each in fires(*offer) if each <= year[-1]] == days


@pytest.mark.parametrize(
    ("dialect", "text", "advice"),
    [
        ("crontab", "0 22-4/2 * * *", "write 0,2,4,22."),
        ("apscheduler", "0 22-4/2 * * *", "write 0,2,4,22."),
        ("quartz", "0 0 9 * * 2", "There it means: At 09:00 on Tuesdays."),
        (
            "crontab",
            "0 0 9 ? * 2",
            "'quartz' takes the text as it is. There it means: At 09:00 on Mondays.",
        ),
    ],
)
def test_advice_keeps_the_times_or_says_what_they_become(dialect, text, advice):
    assert advice in refusal(text, dialect)


@pytest.mark.parametrize(
    ("dialect", "text", "origin", "offer"),
    [
        ("katalyst", "cron(20 6 * * ? *)", "AWS", ("0 20 6 * * ?", "quartz")),
        ("quartz", "0 18 ? * 2-6 *", "AWS", ("0 0 18 ? * 2-6", "quartz")),
        ("crontab", "cron(15 10 ? * 6L 2027)", "AWS", ("0 15 10 ? * 6L 2027", "quartz")),
        ("crontab", "H/20 * * * *", "Jenkins", ("*/20 * * * *", "crontab")),
        ("katalyst", "H H(2-5) H * *", "Jenkins", ("0 2 1 * *", "crontab")),
        ("crontab", "cron('H(0-29)/10 9 * * THU')", "Jenkins", ("0-29/10 9 * * THU", "crontab")),
        ("crontab", "H 9 1-7 * 1", "Jenkins", ("0 0 9 ? * MON#1", "quartz")),
    ],
)
def test_another_tools_format_is_named_and_translated(dialect, text, origin, offer):
    [error] = CronValidator.validate(text, dialect=dialect)
    assert origin in error.partition(".")[0]
    assert offers(text, dialect)[-1] == offer


@pytest.mark.parametrize(
    ("dialect", "text", "first"),
    [
        ("katalyst", "0 0 9 ? * 5#2", "Fri 09 Jan"),
        ("katalyst", "0 0 9 * * 05#2", "Fri 09 Jan"),
        ("katalyst", "0 0 9 * * fri#2", "Fri 09 Jan"),
        ("katalyst", "0 0 9 ? * 5L", "Fri 30 Jan"),
        ("katalyst", "0 0 9 ? * 0#1", "Sun 04 Jan"),
        ("katalyst", "0 0 9 ? * 7L", "Sun 25 Jan"),
        ("katalyst", "0 0 9 L * *", "Sat 31 Jan"),
        ("katalyst", "0 0 9 3W * *", "Fri 02 Jan"),
        ("crontab", "0 0 9 ? * 5#2", "Fri 09 Jan"),
        ("crontab", "0 0 9 ? FEB 5", "Fri 06 Feb"),
        ("apscheduler", "0 0 9 ? * 7", "Sun 04 Jan"),
        ("quartz", "0 0 9 * * 5#2", "Fri 09 Jan"),
        ("quartz", "0 0 9 ? * 0#1", "Sun 04 Jan"),
        ("quartz", "0 0 9 * FEB 5", "Fri 06 Feb"),
    ],
)
def test_springs_days_are_offered_too(dialect, text, first):
    assert "If it comes from Spring, write" in refusal(text, dialect)
    assert f"{fires(*offers(text, dialect)[-1])[0]:%a %d %b %H}" == f"{first} 09"


@pytest.mark.parametrize("text", ["0 0 9 ? * FRI#2", "0 0 9 ? * 5#2 2027", "0 0 9 ? * 8#2"])
def test_spring_is_not_named_where_it_agrees_or_refuses_too(text):
    assert "Spring" not in refusal(text)


def test_the_manuals_forms_for_spring_are_the_ones_offered():
    section = (ROOT / "docs/cron.md").read_text().partition("### Spring")[2].partition("###")[0]
    rows = re.findall(r"^\| `(.*?)` \| `(.*?)` \| (\w+) \| (.*) \|$", section, re.M)
    assert len(rows) == 4
    for text, form, dialect, sentence in rows:
        assert (form, dialect) in offers(text, "katalyst")
        assert CronExpression(form, dialect=dialect).describe() == sentence
