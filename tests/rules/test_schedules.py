import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
import pytz
import time_machine

from katalyst_threads import cron, current_run, fixed_delay, fixed_rate, one_time
from katalyst_threads._base.clock import Waiter
from katalyst_threads.testing import VirtualClock
from support import PATIENCE, START, Body, eventually, nothing, posix

HOUR = 3600
MADRID = ZoneInfo("Europe/Madrid")


@pytest.fixture(params=["memory", "sqlite"])
def start(request, make, tmp_path):
    """One process keeps the same schedule with a store as without."""
    store = f"sqlite:///{tmp_path}/jobs.db" if request.param == "sqlite" else None
    return lambda *jobs, **options: make(*jobs, store=store, **options).start()


@pytest.mark.parametrize(
    ("overrun", "starts", "skipped"),
    [
        ("catch_up", [0, 0.35, 0.35, 0.35, 0.4, 0.5], 0),
        ("coalesce", [0, 0.35, 0.4, 0.5], 2),
        ("skip", [0, 0.4, 0.5], 3),
    ],
)
def test_overrun(start, clock, overrun, starts, skipped):
    body = Body(clock, 0.35)
    scheduler = start(fixed_rate("job", 0.1, body, overrun=overrun))
    clock.advance(0.5)
    assert body.starts == starts
    assert scheduler.status()[0].skipped == skipped


@pytest.mark.parametrize("overrun", ["coalesce", "skip"])
def test_a_tick_at_the_very_end_of_a_run_still_runs(start, clock, overrun):
    body = Body(clock, 20)
    start(fixed_rate("job", 10, body, overrun=overrun))
    clock.advance(30)
    assert body.starts == [0, 20, 30]


def test_a_fixed_rate_never_drifts(start, clock):
    body = Body(clock, *[0.033] * 300)
    start(fixed_rate("job", 0.1, body, initial_delay=1))
    clock.advance(30.9)
    assert body.starts == [tenths / 10 for tenths in range(10, 310)]


def test_a_fixed_delay_counts_from_the_end_of_the_run(start, clock):
    body = Body(clock, 3, ValueError(), 1)
    start(fixed_delay("job", 5, body, initial_delay=2))
    clock.advance(21)
    assert body.starts == [2, 10, 15, 21]


def test_cron_never_runs_at_registration(start, clock):
    body = Body(clock)
    start(cron("job", "0 * * * * ?", body))
    clock.advance(120)
    assert body.starts == [60, 120]


def test_cron_begins_after_the_initial_delay(start, clock):
    body = Body(clock)
    start(cron("job", "0 * * * * ?", body, initial_delay=150))
    clock.advance(240)
    assert body.starts == [180, 240]


@pytest.mark.parametrize("length", [120, 150])
def test_cron_skips_the_matches_that_a_run_covered(start, clock, logs, length):
    body = Body(clock, length)
    scheduler = start(cron("job", "0 * * * * ?", body))
    clock.advance(300)
    assert body.starts == [60, 240, 300]
    assert (scheduler.status()[0].skipped, logs.at("WARNING")) == (2, [])


def test_cron_ends_when_its_years_run_out(start, clock):
    body = Body(clock)
    scheduler = start(cron("job", "0 0 0 2 1 ? 2026", body, dialect="quartz"))
    clock.advance(timedelta(days=800))
    assert body.walls == [START + timedelta(days=1)]
    assert scheduler.handle("job").is_completed


@pytest.mark.parametrize("zone", ["Europe/Madrid", MADRID])
def test_a_nightly_job_runs_once_on_each_day_of_a_year(start, clock, zone):
    body = Body(clock)
    start(cron("job", "0 30 2 * * ?", body, time_zone=zone))
    clock.advance(timedelta(days=365))
    local = [wall.astimezone(MADRID).isoformat() for wall in body.walls]
    assert len({each[:10] for each in local}) == len(local) == 365
    assert {"2026-03-29T03:00:00+02:00", "2026-10-25T02:30:00+02:00"} < set(local)


@pytest.mark.parametrize(
    ("options", "seconds"),
    [
        ({}, 0),
        ({"initial_delay": 7}, 7),
        ({"at": START - timedelta(days=9)}, 0),
        ({"at": START + timedelta(seconds=1.5)}, 1.5),
        ({"at": datetime(2026, 1, 1, 3), "time_zone": "Europe/Madrid"}, 2 * HOUR),
        ({"at": datetime(2026, 1, 1, 3, tzinfo=pytz.timezone("Europe/Madrid"))}, 2 * HOUR),
        ({"at": datetime(2026, 3, 29, 2, 30), "time_zone": MADRID}, (87 * 24 + 1) * HOUR),
    ],
)
def test_one_time(start, clock, options, seconds):
    body = Body(clock)
    handle = start(one_time("job", body, **options)).handle("job")
    clock.advance(timedelta(days=100))
    assert body.starts == [seconds]
    assert (handle.is_completed, handle.is_cancelled) == (True, False)


def test_delays_count_from_start_not_from_registration(make, clock):
    body = Body(clock)
    scheduler = make(fixed_rate("job", 10, body, initial_delay=5))
    clock.advance(100)
    scheduler.start()
    clock.advance(15)
    assert body.starts == [105, 115]


@posix
def test_the_default_zone_is_the_systems_with_its_daylight_saving(make, monkeypatch):
    clock = VirtualClock(datetime(2026, 3, 28, tzinfo=UTC))
    body = Body(clock)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Europe/Madrid")
        time.tzset()
        with make(cron("job", "0 0 12 * * ?", body), clock=clock, time_zone=None):
            clock.advance(timedelta(days=2))
    time.tzset()
    assert [wall.hour for wall in body.walls] == [11, 10]


def test_on_the_real_clock_no_run_starts_early(make):
    scheduler = make(fixed_rate("job", 0.002, nothing), clock=None, listeners=[(runs := []).append])
    assert scheduler.start().handle("job").wait_for_runs(100, PATIENCE)
    assert all(run.started_at >= run.scheduled_at for run in runs)


class TestStepsOfTheWallClock:
    @pytest.mark.parametrize("step", [HOUR, -HOUR, -48 * HOUR])
    def test_interval_jobs_ignore_them(self, make, clock, step):
        rate, delay, once = Body(clock), Body(clock), Body(clock)
        make(
            fixed_rate("a", 10, rate),
            fixed_delay("b", 10, delay),
            one_time("c", once, initial_delay=20),
        ).start()
        clock.advance(5)
        clock.jump(step)
        clock.advance(15)
        assert (rate.starts, delay.starts, once.starts) == ([0, 10, 20], [0, 10, 20], [20])

    def test_at_follows_them(self, start, clock):
        body = Body(clock)
        start(one_time("job", body, at=START + timedelta(hours=5)))
        clock.jump(-HOUR)
        clock.advance(5 * HOUR)
        assert body.starts == []
        clock.jump(9 * HOUR)
        assert body.starts == [5 * HOUR]

    def test_only_the_latest_missed_match_runs(self, start, clock, logs):
        due = []
        scheduler = start(
            cron("job", "0 0 * * * ?", lambda: due.append(current_run().scheduled_at))
        )
        clock.jump(3 * HOUR + 300)
        assert due == [START + timedelta(hours=3)]
        assert scheduler.status()[0].skipped == 2
        assert "skipped 2 missed" in logs.at("WARNING")[0]

    @pytest.mark.parametrize(
        ("options", "runs"),
        [({}, 0), ({"max_lateness": None}, 1), ({"max_lateness": 13 * HOUR}, 1)],
    )
    def test_a_nightly_job_does_not_run_in_the_afternoon(self, start, clock, logs, options, runs):
        body = Body(clock)
        start(cron("job", "0 0 2 * * ?", body, **options))
        clock.jump(timedelta(hours=14, minutes=37))
        assert (len(body.starts), len(logs.at("WARNING"))) == (runs, 1 - runs)
        clock.advance(12 * HOUR)
        assert body.walls[runs:] == [START + timedelta(days=1, hours=2)]

    def test_a_decade_asleep_is_caught_up_at_once(self, start, clock):
        body = Body(clock)
        start(cron("job", "* * * * * ?", body))
        clock.jump(timedelta(days=3650))
        assert body.starts == [0]

    def test_no_match_runs_twice_after_a_step_back(self, start, clock):
        body = Body(clock)
        start(cron("job", "0 0 * * * ?", body))
        clock.advance(3 * HOUR)
        clock.jump(-2.5 * HOUR)
        clock.advance(4 * HOUR)
        assert [wall.hour for wall in body.walls] == [1, 2, 3, 4]

    def test_a_long_step_back_starts_afresh(self, start, clock, logs):
        body = Body(clock)
        start(cron("job", "0 0 * * * ?", body))
        clock.advance(5 * HOUR)
        clock.jump(-3.5 * HOUR)
        clock.advance(HOUR)
        assert [wall.hour for wall in body.walls] == [1, 2, 3, 4, 5, 2]
        assert ["starts afresh" in each for each in logs.at("WARNING")] == [True]

    def test_idle_jobs_do_not_poll_for_them(self, make, monkeypatch):
        resting, wait = set(), Waiter.wait

        def noting(waiter, until, urgent=False):
            if until / 1e6 - time.monotonic() > HOUR:
                resting.add(waiter.name)
            wait(waiter, until)

        monkeypatch.setattr(Waiter, "wait", noting)
        make(
            cron("cron", "0 0 2 * * ?", nothing, initial_delay=2 * HOUR),
            one_time("at", nothing, at=datetime.now(UTC) + timedelta(hours=2)),
            clock=None,
        ).start()
        assert eventually(lambda: resting >= {"cron", "at"})

    def test_the_real_clock_follows_time_machine(self, make):
        with time_machine.travel(START) as traveller:
            scheduler = make(cron("job", "0 0 2 * * ?", nothing), clock=None).start()
            traveller.shift(timedelta(hours=2))
            assert scheduler.handle("job").wait_for_runs(1, PATIENCE)
        assert scheduler.status()[0].history[0].scheduled_at == START + timedelta(hours=2)


class TestJitter:
    def test_it_only_delays_and_never_moves_the_grid(self, start, clock):
        body = Body(clock)
        scheduler = start(fixed_rate("job", 10, body, jitter=4))
        clock.advance(999)
        delays = [began - 10 * index for index, began in enumerate(body.starts)]
        assert len(delays) == 100
        assert 0 <= min(delays) < 1 and 3 < max(delays) < 4
        assert scheduler.status()[0].history[-1].scheduled_at == START + timedelta(seconds=990)

    def test_a_delayed_match_is_not_late(self, start, clock):
        body = Body(clock)
        start(cron("job", "0 0 * * * ?", body, jitter=1800, max_lateness=0))
        clock.advance(24.5 * HOUR)
        assert [int(began // HOUR) for began in body.starts] == list(range(1, 25))

    def test_the_status_announces_the_delayed_start(self, start, clock):
        body = Body(clock)
        scheduler = start(fixed_delay("job", 10, body, jitter=5, initial_delay=1))
        clock.advance(0)
        announced = scheduler.status()[0].next_run_at
        clock.advance(6)
        assert body.walls == [announced]

    @pytest.mark.parametrize(
        ("overrun", "periods"),
        [("catch_up", [0, 3, 3, 3, 4]), ("coalesce", [0, 3, 4]), ("skip", [0, 4])],
    )
    def test_with_overrun(self, start, clock, overrun, periods):
        body = Body(clock, 35)
        start(fixed_rate("job", 10, body, jitter=2, overrun=overrun))
        clock.advance(49)
        assert [int(began // 10) for began in body.starts] == periods
