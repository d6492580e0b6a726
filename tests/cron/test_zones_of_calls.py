"""A cron call stores its zone's name, and keeps daylight saving after pytz's last year."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
import pytz

from katalyst_threads._base.zones import DAY, offset_at, stored_zone
from katalyst_threads._tasks.call_format import encode_schedule
from katalyst_threads._tasks.call_options import check_timing
from katalyst_threads.stores import SQLiteStore
from katalyst_threads.testing import VirtualClock
from support import PATIENCE


@pytest.mark.parametrize("kind", [ZoneInfo, str])
@pytest.mark.parametrize("name", ["Europe/Madrid", "Australia/Sydney"])
def test_a_call_runs_at_its_local_time_after_2037(start, store, name, kind):
    clock, runs = VirtualClock(datetime(2037, 12, 2, tzinfo=UTC), patience=PATIENCE), []
    scheduler = start(
        clock=clock, store=store and SQLiteStore(store.removeprefix("sqlite:///"), poll=None)
    )
    task = scheduler.task("report")(lambda: runs.append(clock.now().astimezone(ZoneInfo(name))))
    task.schedule(key="key", cron="0 0 9 15 7,12 ?", time_zone=kind(name))
    clock.advance(timedelta(days=400))
    assert [f"{run:%Y-%m %H:%M}" for run in runs] == [
        "2037-12 09:00",
        "2038-07 09:00",
        "2038-12 09:00",
    ]


@pytest.mark.parametrize("zone", [ZoneInfo("Europe/Madrid"), "Europe/Madrid"])
def test_the_stored_text_has_only_the_zones_name(zone):
    timing = check_timing({"key": 1, "cron": "0 0 9 * * ?", "time_zone": zone}, None, "")
    assert (
        encode_schedule(timing)
        == '{"cron":"0 0 9 * * ?","dialect":"katalyst","zone":"Europe/Madrid"}'
    )


def test_until_then_every_zone_has_the_offsets_of_pytz():
    first, last = (int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) for year in (2026, 2038))
    for name in pytz.all_timezones:
        ours, theirs = stored_zone(name, ""), pytz.timezone(name)
        assert str(ours) == str(theirs)
        for instant in range(first, last, 100 * DAY):
            assert offset_at(ours, instant) == offset_at(theirs, instant), name


def test_so_does_its_first_run(start):
    task = start().task("report")(lambda: None)
    task.schedule(
        key="key", cron="0 0 9 * * ?", at=datetime(2040, 7, 1), time_zone=ZoneInfo("Europe/Madrid")
    )
    assert task.get("key").next_run_at == datetime(2040, 7, 1, 7, tzinfo=UTC)
