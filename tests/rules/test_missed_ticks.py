"""Which of the ticks that passed unclaimed are made up."""

import sqlite3
from contextlib import closing
from datetime import timedelta, tzinfo

import pytest

from katalyst_threads import SchedulerConfigurationError, cron, current_run, one_time
from support import START, Body, nothing
from support.mishaps import IN_MEMORY, STORED

HOUR, DAY = 3600, 86_400
EITHER_OPTION = pytest.mark.parametrize(
    "options", [{"at_least_once": True}, {"missed": "all", "max_lateness": None}]
)


@pytest.fixture
def make(make, store):
    return lambda *jobs: make(*jobs, store=store)


class Matches(Body):
    def __init__(self, clock, *script):
        super().__init__(clock, *script)
        self.ticks = []

    def __call__(self):
        self.ticks.append((current_run().scheduled_at - START).total_seconds())
        super().__call__()


@pytest.mark.parametrize(
    ("options", "hours"),
    [
        ({"max_lateness": None}, [4]),
        ({"missed": "all", "max_lateness": None}, [1, 2, 3, 4]),
        ({"missed": "all", "at_least_once": True}, [1, 2, 3, 4]),
        ({"missed": "all", "max_lateness": 2 * HOUR + 60}, [2, 3, 4]),
        ({"missed": "all", "max_lateness": 2 * HOUR + 59}, [3, 4]),
        ({"missed": "all"}, [4]),
    ],
)
def test_matches_missed_in_downtime_run_oldest_first(start, clock, store, options, hours):
    body = Matches(clock)
    job = cron("job", "0 0 * * * ?", body, **options)
    scheduler = start(job)
    clock.advance(0)
    if store:
        scheduler.close()
    clock.jump(4 * HOUR + 60)
    scheduler = start(job) if store else scheduler
    clock.advance(1)
    assert body.ticks == [hour * HOUR for hour in hours]
    assert scheduler.status()[0].skipped == 4 - len(hours)


@pytest.mark.parametrize(("missed", "ticks"), [("all", [10, 20, 30, 40]), ("latest", [10, 40])])
def test_matches_under_a_slow_run(start, clock, missed, ticks):
    body = Matches(clock, 25)
    start(cron("job", "*/10 * * * * ?", body, missed=missed))
    clock.advance(40)
    assert body.ticks == ticks


@pytest.mark.parametrize(
    ("expression", "ticks"), [("*/10 * * * * ?", [10, 20, 30, 40]), ("5/10 * * * * ?", [10, 35])]
)
def test_a_replacement_keeps_the_backlog_of_the_same_expression(start, clock, expression, ticks):
    body = Matches(clock, 100)
    scheduler = start(cron("job", "*/10 * * * * ?", body, missed="all"))
    clock.advance(32)
    for _ in range(2):
        scheduler.jobs(cron("job", expression, body, missed="all"), replace=True)
    clock.advance(8)
    assert body.ticks == ticks


@pytest.mark.parametrize(("matches", "skipped"), [(1000, 0), (1001, 1), (1700, 700)])
@IN_MEMORY
def test_only_the_latest_thousand_are_made_up(start, clock, logs, matches, skipped):
    body = Matches(clock)
    start(cron("job", "* * * * * ?", body, missed="all", max_lateness=None))
    clock.advance(0)
    clock.jump(matches)
    clock.advance(0)
    assert body.ticks == list(range(skipped + 1, matches + 1))
    assert [f"skipped {skipped} " in each for each in logs.at("WARNING")] == [True] * bool(skipped)


@EITHER_OPTION
@pytest.mark.parametrize("replace", [False, True])
def test_a_pause_still_drops_its_ticks(start, clock, options, replace):
    body = Matches(clock)
    job = cron("job", "*/10 * * * * ?", body, **options)
    scheduler = start(job)
    clock.advance(15)
    scheduler.handle("job").pause()
    clock.advance(30)
    if replace:
        scheduler.jobs(job, replace=True)
    scheduler.handle("job").resume()
    clock.advance(5)
    assert body.ticks == [10, 50]


@EITHER_OPTION
@pytest.mark.parametrize(("hour", "zone"), [(3, "UTC"), (2, "Atlantic/Cape_Verde")])
def test_moving_two_o_clock_to_three_in_the_afternoon_runs_nothing(
    start, clock, options, hour, zone
):
    body = Matches(clock)
    scheduler = start(cron("job", "0 0 2 * * ?", body, **options))
    clock.advance(15 * HOUR)
    scheduler.jobs(cron("job", f"0 0 {hour} * * ?", body, time_zone=zone, **options), replace=True)
    clock.advance(DAY)
    assert body.ticks == [2 * HOUR, DAY + 3 * HOUR]


@STORED
@EITHER_OPTION
def test_matches_since_the_new_expression_was_registered_are_made_up(make, start, clock, options):
    body = Matches(clock)
    with start(cron("job", "0 0 2 * * ?", body)):
        clock.advance(15 * HOUR)
    moved = cron("job", "0 0 3 * * ?", body, **options)
    assert make(moved).status()[0].next_run_at == START + timedelta(days=1, hours=3)
    with start(moved):
        clock.advance(1)
    clock.advance(DAY)
    start(moved)
    clock.advance(1)
    assert body.ticks == [2 * HOUR, DAY + 3 * HOUR]


@STORED
def test_the_expression_that_ran_last_counts_after_a_rolling_deploy(start, clock):
    body = Matches(clock)
    new, old = (cron("job", f"0 0 {hour} * * ?", body, at_least_once=True) for hour in (3, 2))
    with start(new):
        clock.advance(1)
        with start(old):
            clock.advance(1)
        clock.advance(4 * HOUR)
    clock.advance(DAY)
    start(new)
    clock.advance(1)
    assert body.ticks == [3 * HOUR, DAY + 3 * HOUR]


@STORED
@pytest.mark.parametrize(("late", "ticks"), [(299, [2 * HOUR]), (301, [])])
def test_an_upgrade_makes_up_only_what_the_older_release_would(start, clock, store, late, ticks):
    body = Matches(clock)
    with start(cron("job", "0 0 2 * * ?", body)):
        clock.advance(1)
    with closing(sqlite3.connect(store.removeprefix("sqlite:///"))) as database, database:
        database.execute("DELETE FROM katalyst_jobs WHERE key LIKE '%progress'")
    clock.advance(2 * HOUR - 1 + late)
    start(cron("job", "0 0 2 * * ?", body, at_least_once=True))
    clock.advance(1)
    assert body.ticks == ticks


class Homemade(tzinfo):
    def utcoffset(self, moment):
        return timedelta(0)

    dst = utcoffset


@STORED
@EITHER_OPTION
def test_a_zone_without_a_name_is_the_same_zone_after_a_restart(start, clock, options):
    body = Matches(clock)
    jobs = [cron("job", "0 0 2 * * ?", body, time_zone=Homemade(), **options) for _ in range(2)]
    for job in jobs:
        with start(job):
            clock.advance(1)
        clock.advance(3 * HOUR)
    assert body.ticks == [2 * HOUR]


@pytest.mark.parametrize(("limit", "runs"), [(None, 1), (60, 1), (59, 0)])
def test_a_one_time_job_past_its_max_lateness_ends_without_running(start, clock, logs, limit, runs):
    at = START - timedelta(seconds=60)
    scheduler = start(one_time("job", nothing, at=at, max_lateness=limit))
    clock.advance(0)
    assert [(job.state, job.runs) for job in scheduler.status()] == [("completed", runs)]
    assert ["ends without running" in each for each in logs.at("WARNING")] == [True] * (1 - runs)


@IN_MEMORY
def test_the_decorators_take_the_options(make, clock):
    scheduler, body = make(), Matches(clock, 15)
    scheduler.cron("all", "*/10 * * * * ?", missed="all")(body)
    scheduler.one_time("late", at=START - timedelta(days=1), max_lateness=1)(nothing)
    scheduler.start()
    clock.advance(25)
    assert [job.runs for job in scheduler.status()] == [2, 0]


def test_mistakes_are_refused():
    with pytest.raises(SchedulerConfigurationError, match="one of 'latest', 'all'"):
        cron("job", "0 0 2 * * ?", nothing, missed="every")
    with pytest.raises(SchedulerConfigurationError, match="counts from at="):
        one_time("job", nothing, max_lateness=1)
