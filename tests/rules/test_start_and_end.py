"""`start_at` and `end_at`, in memory and on a store, through restarts and changes of the clocks."""

from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from katalyst_threads import SchedulerConfigurationError, cron, current_run, fixed_delay, fixed_rate
from support import PATIENCE, START, Body, nothing

HOUR = 3600


def at(seconds):
    return START + timedelta(seconds=seconds)


def seconds_of(body):
    return [(wall - START).total_seconds() for wall in body.walls]


def every_ten(declare, body, **options):
    return declare("job", "*/10 * * * * ?" if declare is cron else 10, body, **options)


kinds = pytest.mark.parametrize("declare", [cron, fixed_rate, fixed_delay])


@pytest.fixture
def shared(start, tmp_path):
    return partial(start, store=f"sqlite:///{tmp_path}/jobs.db")


@kinds
@pytest.mark.parametrize("first", [0, 20])
def test_both_ends_are_included_and_the_job_completes_after_its_last(
    start, clock, store, declare, first
):
    scheduler = start(
        every_ten(declare, body := Body(clock), start_at=at(first), end_at=at(40)), store=store
    )
    assert scheduler.status()[0].schedule.endswith(f" from {at(first)} until {at(40)}")
    clock.advance(40)
    assert seconds_of(body) == list(range(first, 41, 10))
    assert (scheduler.status()[0].state, scheduler.status()[0].next_run_at) == ("completed", None)


@pytest.mark.parametrize(
    ("declare", "runs"), [(cron, [10, 20]), (fixed_rate, [7, 17]), (fixed_delay, [0, 10, 20])]
)
def test_a_start_in_the_past_makes_nothing_up(start, clock, store, logs, declare, runs):
    scheduler = start(every_ten(declare, body := Body(clock), start_at=at(-993)), store=store)
    clock.advance(20)
    assert (seconds_of(body), scheduler.status()[0].skipped) == (runs, 0)


@kinds
def test_a_job_whose_end_has_passed_completes_without_a_run(start, clock, store, declare):
    scheduler = start(every_ten(declare, body := Body(clock), end_at=at(-1)), store=store)
    clock.advance(100)
    assert (body.walls, scheduler.status()[0].state, scheduler.health().ok) == (
        [],
        "completed",
        True,
    )


def test_the_grid_holds_across_restarts(start, clock, store):
    job = fixed_rate("job", 10, body := Body(clock), start_at=at(3))
    for up, down in [(15, 4), (10, 2), (5, 0)]:
        with start(job, store=store):
            clock.advance(up)
        clock.advance(down)
    assert seconds_of(body) == [3, 13, 23, 33]


@pytest.mark.parametrize("declare", [cron, fixed_rate])
def test_a_replacement_at_a_tick_neither_repeats_nor_moves_it(start, clock, store, declare):
    job = every_ten(declare, body := Body(clock), start_at=at(10))
    scheduler = start(job, store=store)
    for step in (10, 4, 6, 10):
        clock.advance(step), scheduler.jobs(job, replace=True), clock.advance(0)
    assert seconds_of(body) == [10, 20, 30]


def test_a_new_period_makes_up_none_of_its_own_past_ticks(start, clock, store):
    scheduler = start(fixed_rate("job", 1000, body := Body(clock), start_at=START), store=store)
    clock.advance(505)
    scheduler.jobs(fixed_rate("job", 10, body, start_at=START), replace=True)
    clock.advance(15)
    assert seconds_of(body) == [0, 510, 520]


@pytest.mark.parametrize("declare", [fixed_rate, fixed_delay])
def test_an_interval_job_does_not_run_after_downtime_past_its_end(shared, clock, logs, declare):
    job = every_ten(declare, body := Body(clock), end_at=at(35))
    with shared(job):
        clock.advance(5)
    clock.advance(HOUR)
    scheduler = shared(job)
    clock.advance(100)
    assert (seconds_of(body), scheduler.status()[0].state) == ([0], "completed")
    assert ["skipped 3 missed" in each and "end_at" in each for each in logs.at("WARNING")] == [
        True
    ]


@pytest.mark.parametrize(("missed", "made_up"), [("latest", [30]), ("all", [10, 20, 30])])
def test_cron_makes_up_only_matches_before_its_end(shared, clock, missed, made_up):
    ticks = []
    job = every_ten(
        cron, lambda: ticks.append(current_run().scheduled_at), end_at=at(35), missed=missed
    )
    with shared(job):
        clock.advance(5)
    clock.advance(100)
    shared(job), clock.advance(100)
    assert ticks == [at(each) for each in made_up]


@pytest.mark.parametrize(("overrun", "runs"), [("catch_up", 4), ("coalesce", 2), ("skip", 1)])
def test_a_slow_run_past_the_end_leaves_only_earlier_ticks(start, clock, store, overrun, runs):
    job = fixed_rate("job", 10, body := Body(clock, 100), end_at=at(35), overrun=overrun)
    scheduler = start(job, store=store)
    clock.advance(1000)
    assert (len(body.walls), scheduler.status()[0].skipped) == (runs, 4 - runs)


@kinds
def test_they_follow_the_wall_clock_when_it_is_stepped(start, clock, store, declare):
    job = every_ten(declare, body := Body(clock), start_at=at(HOUR), end_at=at(2 * HOUR))
    scheduler = start(job, store=store)
    (
        clock.advance(0),
        clock.jump(-HOUR),
        clock.advance(HOUR),
        clock.jump(HOUR - 10),
        clock.advance(20),
    )
    clock.jump(24 * HOUR), clock.advance(100)
    assert (seconds_of(body), scheduler.status()[0].state) == ([HOUR, HOUR + 10], "completed")


def test_a_step_forward_does_not_run_the_ticks_that_it_passed(start, clock, store):
    start(fixed_rate("job", 10, body := Body(clock), start_at=START), store=store)
    clock.advance(0), clock.jump(HOUR + 5), clock.advance(5)
    assert seconds_of(body) == [0, HOUR + 5, HOUR + 10]


def test_naive_datetimes_are_in_the_jobs_zone_through_daylight_saving(start, clock, store):
    night = {"start_at": datetime(2026, 3, 29, 1), "end_at": datetime(2026, 3, 29, 4)}
    start(
        fixed_rate("job", HOUR, body := Body(clock), **night),
        time_zone="Europe/Madrid",
        store=store,
    )
    clock.advance(timedelta(days=100))
    assert body.walls == [datetime(2026, 3, 29, hour, tzinfo=UTC) for hour in (0, 1, 2)]


@kinds
def test_a_paused_job_completes_at_its_end(start, clock, store, declare):
    scheduler = start(every_ten(declare, nothing, end_at=at(35), start_paused=True), store=store)
    clock.advance(40)
    assert (scheduler.status()[0].state, scheduler.status()[0].runs) == ("completed", 0)


def test_on_every_store_processes_share_the_grid(start, server):
    ticks, first = [], datetime.now(UTC) + timedelta(seconds=0.7)
    window = {"start_at": first, "end_at": first + timedelta(seconds=0.45)}
    job = fixed_rate("job", 0.1, lambda: ticks.append(current_run().scheduled_at), **window)
    schedulers = [start(job, clock=None, store=server.store()) for _ in range(2)]
    assert all(each.handle("job").join(PATIENCE) for each in schedulers)
    grid = {first + timedelta(milliseconds=100 * step) for step in range(5)}
    assert ticks and len(set(ticks)) == len(ticks) and set(ticks) <= grid


@kinds
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start_at": at(5), "initial_delay": 1}, "both start_at=.* and initial_delay"),
        ({"start_at": at(5), "end_at": at(4)}, "end_at=.* is before start_at"),
        ({"start_at": at(5), "end_at": datetime(2025, 1, 1)}, "end_at=.* is before start_at"),
        ({"start_at": "2026-01-01"}, "start_at must be a datetime.*'2026-01-01'"),
        ({"end_at": START.date()}, "end_at must be a datetime"),
    ],
)
def test_bad_ends_are_refused(make, declare, options, message):
    with pytest.raises(SchedulerConfigurationError, match=f'Job "job": .*{message}'):
        make(every_ten(declare, nothing, **options))


catching_up = pytest.mark.parametrize(
    ("declare", "options"),
    [(cron, {}), (cron, {"missed": "all"}), (cron, {"at_least_once": True}), (fixed_rate, {})],
)


@catching_up
def test_a_later_end_makes_up_nothing_from_after_the_old_one(
    start, clock, store, logs, declare, options
):
    job = partial(every_ten, declare, body := Body(clock), start_at=at(10), **options)
    scheduler = start(job(end_at=at(25)), store=store)
    clock.advance(105)
    scheduler.jobs(job(end_at=at(1000)), replace=True)
    clock.advance(10)
    assert seconds_of(body) == [10, 20, 110]
    assert not any("missed" in each for each in logs.at("WARNING"))


@catching_up
def test_an_earlier_start_makes_up_nothing_from_before_the_old_one(
    start, clock, store, logs, declare, options
):
    job = partial(every_ten, declare, body := Body(clock), **options)
    scheduler = start(job(start_at=at(1000)), store=store)
    clock.advance(105)
    scheduler.jobs(job(start_at=START), replace=True)
    clock.advance(10)
    assert seconds_of(body) == [110]
    assert not any("missed" in each for each in logs.at("WARNING"))


def test_new_dates_keep_the_ticks_that_were_missed_within_the_old(shared, clock):
    job = partial(every_ten, cron, body := Body(clock), missed="all")
    with shared(job(end_at=at(500))):
        clock.advance(5)
    clock.advance(30)
    shared(job(end_at=at(600))), clock.advance(0)
    assert seconds_of(body) == [35, 35, 35]


@kinds
def test_jitter_loses_no_tick_at_the_end(start, clock, store, declare):
    job = every_ten(declare, body := Body(clock), start_at=at(10), end_at=at(10), jitter=9)
    start(job, store=store), clock.advance(100)
    assert len(body.walls) == 1


@pytest.mark.parametrize("declare", [cron, fixed_rate])
def test_a_job_that_is_switched_off_and_on_runs_no_backlog(start, clock, store, declare):
    job = every_ten(declare, body := Body(clock), start_at=at(10))
    scheduler = start(job, store=store)
    clock.advance(15), scheduler.handle("job").cancel(), clock.advance(90)
    scheduler.jobs(job, replace=True), clock.advance(5)
    assert seconds_of(body) == ([10, 105, 110] if store else [10, 110])
