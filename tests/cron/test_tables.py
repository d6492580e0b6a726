"""Fire times that were worked out elsewhere, and literal cases."""

import csv
import pickle
from datetime import UTC, datetime, timedelta, timezone
from itertools import islice
from zoneinfo import ZoneInfo

import pytest
import pytz

from katalyst_threads import CronExpression
from support import DATA, needs

ZONE_KINDS = pytest.mark.parametrize(
    "zone_named", [pytz.timezone, ZoneInfo], ids=["pytz", "zoneinfo"]
)


def fires(text, after, count=3, dialect="katalyst"):
    return [
        each.isoformat()
        for each in islice(CronExpression(text, dialect=dialect).upcoming(after), count)
    ]


@ZONE_KINDS
@pytest.mark.parametrize("table", ["katalyst", "crontab", "quartz", "reported"])
def test_every_row(table, zone_named):
    with (DATA / f"{table}.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert len(rows) > 10
    for row in rows:
        expected = (row.get("next_three") or row["next"]).split()
        after = datetime.fromisoformat(row["after"]).astimezone(zone_named(row["zone"]))
        assert (
            fires(row["expression"], after, len(expected), row.get("dialect", table)) == expected
        ), row


@pytest.mark.parametrize(
    "zone_named", [pytz.timezone, ZoneInfo, lambda name: needs("dateutil.tz").gettz(name)]
)
@pytest.mark.parametrize(
    ("dialect", "text", "zone", "after", "expected"),
    [
        ("katalyst", "0 30 2 * * ?", "Europe/Madrid", "2027-03-27T12:00Z", "2027-03-28T03:00:00+02:00 2027-03-29T02:30:00+02:00"),
        ("katalyst", "0 */20 2 * * ?", "Europe/Madrid", "2027-03-27T12:00Z", "2027-03-28T03:00:00+02:00 2027-03-29T02:00:00+02:00"),
        ("katalyst", "0 */30 * * * ?", "Europe/Madrid", "2027-10-31T00:10Z", "2027-10-31T02:30:00+02:00 2027-10-31T03:00:00+01:00"),
        ("crontab", "*/30 * * * *", "Europe/Madrid", "2027-10-31T00:10Z", "2027-10-31T02:30:00+02:00 2027-10-31T02:00:00+01:00"),
        ("crontab", "*/30 2 * * *", "Europe/Madrid", "2027-03-27T12:00Z", "2027-03-29T02:00:00+02:00 2027-03-29T02:30:00+02:00"),
        ("katalyst", "0 30 1 * * ?", "Europe/Dublin", "2027-10-30T12:00Z", "2027-10-31T01:30:00+01:00 2027-11-01T01:30:00+00:00"),
        ("katalyst", "0 0 12 * * ?", "Pacific/Apia", "2011-12-29T23:00Z", "2011-12-31T00:00:00+14:00 2011-12-31T12:00:00+14:00"),
    ],
)  # fmt: skip
def test_changes_of_the_clocks(zone_named, dialect, text, zone, after, expected):
    start = datetime.fromisoformat(after).astimezone(zone_named(zone))
    assert fires(text, start, 2, dialect) == expected.split()


@pytest.mark.parametrize("zone", [None, UTC, timezone(timedelta(hours=5, minutes=45))])
def test_the_result_is_strictly_later_and_in_the_same_zone(zone):
    expression, noon = CronExpression("0 0 12 * * ?"), datetime(2026, 1, 1, 12, tzinfo=zone)
    assert expression.next_execution_after(noon - timedelta(microseconds=1)) == noon
    later = expression.next_execution_after(noon)
    assert (later, later.tzinfo) == (noon + timedelta(days=1), zone)


@pytest.mark.parametrize(
    ("dialect", "text", "expected"),
    [
        ("katalyst", "0 0 0 13 * 5", "01-02 01-09 01-13"),
        ("katalyst", "0 0 0 */10 * 1", "01-05 01-11 01-12"),
        ("crontab", "0 0 */10 * 1", "05-11 06-01 08-31"),
        ("crontab", "0 0 * * sat-sun", "01-03 01-04 01-10"),
        ("crontab", "@weekly", "01-04 01-11 01-18"),
        ("quartz", "0 0 0 ? * 1", "01-04 01-11 01-18"),
        ("quartz", "0 0 0 ? * FRI-MON", "01-02 01-03 01-04"),
        ("quartz", "0 0 0 L-3 * ?", "01-28 02-25 03-28"),
        ("quartz", "0 0 0 LW * ?", "01-30 02-27 03-31"),
        ("quartz", "0 0 0 15W * ?", "01-15 02-16 03-16"),
        ("quartz", "0 0 0 ? * 6L", "01-30 02-27 03-27"),
        ("quartz", "0 0 0 ? * 6#3", "01-16 02-20 03-20"),
    ],
)
def test_days(dialect, text, expected):
    assert [
        each[5:10] for each in fires(text, datetime(2026, 1, 1), 3, dialect)
    ] == expected.split()


@pytest.mark.parametrize(
    ("macro", "first"),
    [
        ("@yearly", "2027-01-01T00"),
        ("@annually", "2027-01-01T00"),
        ("@monthly", "2026-02-01T00"),
        ("@weekly", "2026-01-04T00"),
        ("@daily", "2026-01-02T00"),
        ("@midnight", "2026-01-02T00"),
        ("@hourly", "2026-01-01T01"),
    ],
)
def test_every_macro(macro, first):
    assert fires(macro, datetime(2026, 1, 1), 1, "crontab") == [f"{first}:00:00"]


def test_a_rare_expression():
    years = [each[:4] for each in fires("0 0 0 ? 2 2#5", datetime(2026, 1, 1), 3, "quartz")]
    assert years == ["2044", "2072", "2112"]


def test_the_end_of_the_years():
    assert fires("0 0 0 1 1 ? 2027", datetime(2026, 1, 1), 3, "quartz") == ["2027-01-01T00:00:00"]
    for zone in (None, UTC):
        assert (
            CronExpression("0 0 0 1 1 ?").next_execution_after(datetime.max.replace(tzinfo=zone))
            is None
        )


def test_an_expression_is_a_value():
    expression = CronExpression("0 0 2 * * ?")
    expression.next_execution_after(datetime(2026, 1, 1))
    assert str(expression) == "0 0 2 * * ?"
    assert {expression, pickle.loads(pickle.dumps(expression)), CronExpression("0 0 2 * * ?")} == {
        expression
    }
    assert expression != CronExpression("0 0 3 * * ?")
    with pytest.raises(AttributeError):
        expression.text = "other"
