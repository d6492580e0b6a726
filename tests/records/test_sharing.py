"""The rules of sharing, exactly: several schedulers on one SQLite file and one virtual clock."""

import itertools
from datetime import timedelta

import pytest

from katalyst_threads import SchedulerStateError, cron, fixed_delay, fixed_rate, one_time
from katalyst_threads._shared.store_client import StoreClient
from katalyst_threads.stores import SQLiteStore
from katalyst_threads.stores._sqlite import store as _sqlite
from support import START, Body, nothing, outcomes

HOUR = 3600


@pytest.fixture
def make(make, tmp_path):
    return lambda *jobs, **options: make(*jobs, store=SQLiteStore(tmp_path / "jobs.db", **options))


@pytest.mark.parametrize(
    ("declare", "starts"), [(fixed_rate, [0, 10, 20, 30]), (fixed_delay, [0, 13, 23])]
)
def test_interval_jobs_share_one_schedule(start, clock, declare, starts):
    body = Body(clock, 3)
    for _ in range(4):
        start(declare("job", 10, body))
        clock.advance(2)
    clock.advance(22)
    assert body.starts == starts


def test_jitter_is_the_same_everywhere(start, clock):
    schedulers = [
        start(fixed_rate("job", 100, nothing, jitter=99, initial_delay=1)) for _ in range(3)
    ]
    clock.advance(0)
    assert len({each.status()[0].next_run_at for each in schedulers}) == 1


@pytest.mark.parametrize(
    ("downtime", "starts"), [(2, [0, 10, 20, 30, 40, 50, 60]), (32, [0, 10, 47, 50, 60])]
)
def test_a_restart_keeps_the_grid_and_missed_ticks_become_one_run(start, clock, downtime, starts):
    body = Body(clock)
    with start(fixed_rate("job", 10, body)):
        clock.advance(15)
    clock.advance(downtime)
    start(fixed_rate("job", 10, body))
    clock.advance(45 - downtime)
    assert body.starts == starts


@pytest.mark.parametrize(("back_after", "runs"), [(300, 1), (301, 0)])
def test_a_match_missed_in_downtime_follows_max_lateness(start, clock, back_after, runs):
    body = Body(clock)
    with start(cron("job", "0 0 2 * * ?", body)):
        clock.advance(1)
    clock.advance(2 * HOUR - 1 + back_after)
    start(cron("job", "0 0 2 * * ?", body), cron("new", "0 0 2 * * ?", body, max_lateness=None))
    clock.advance(HOUR)
    assert len(body.starts) == runs


def test_a_changed_schedule_follows_on_from_the_last_tick(start, clock):
    body = Body(clock)
    with start(fixed_rate("job", 10, body)):
        clock.advance(12)
    start(fixed_rate("job", 25, body))
    clock.advance(50)
    assert body.starts == [0, 10, 35, 60]


def test_what_is_shared(start, clock):
    bodies = {name: Body(clock) for name in ("local", "no-at", "at", "other-at", "late")}
    at = START + timedelta(seconds=5)
    for number in range(2):
        scheduler = start(
            fixed_rate("local", 100, bodies["local"], per_process=True),
            one_time("no-at", bodies["no-at"]),
            one_time("at", bodies["at"], at=at),
            one_time("other-at", bodies["other-at"], at=at + timedelta(seconds=number)),
        )
        scheduler.jobs(one_time("late", bodies["late"], at=at))
    clock.advance(10)
    assert start(one_time("at", bodies["at"], at=at)).handle("at").join()
    assert {name: len(body.starts) for name, body in bodies.items()} == {
        "local": 2,
        "no-at": 2,
        "at": 1,
        "other-at": 2,
        "late": 2,
    }


def test_pause_is_shared_and_survives_restarts(start, make, clock):
    body = Body(clock)
    job = fixed_rate("job", 10, body)
    with start(job) as first, start(job):
        clock.advance(5)
        first.handle("job").pause()
        clock.advance(20)
    restarted = start(job)
    clock.advance(20)
    assert restarted.status()[0].state == "paused"
    make(job).handle("job").resume()
    clock.advance(15)
    assert body.starts == [0, 50, 60]


def test_cancel_is_local(start, clock):
    body = Body(clock)
    first, _ = start(fixed_rate("job", 10, body)), start(fixed_rate("job", 10, body))
    clock.advance(0)
    first.handle("job").cancel()
    clock.advance(20)
    assert body.starts == [0, 10, 20]


def test_wait_for_runs_is_local(start, clock):
    job = fixed_rate("job", 10, nothing)
    first = start(job)
    clock.advance(15)
    second = start(job)
    clock.advance(0)
    assert second.status()[0].runs == 2
    assert [each.handle("job").wait_for_runs(2, 0) for each in (first, second)] == [True, False]


def test_resume_raises_while_the_store_is_unavailable(start, clock, wire):
    handle = start(fixed_rate("job", 10, nothing)).handle("job")
    clock.advance(0)
    handle.pause()
    clock.advance(0)
    wire.down = True
    with pytest.raises(SchedulerStateError, match="is unavailable"):
        handle.resume()


def test_run_now_is_local_waits_for_the_lease_and_uses_up_no_tick(start, clock):
    slow, manual = Body(clock, 3), Body(clock)
    start(fixed_rate("job", 10, slow))
    clock.advance(1)
    second = start(fixed_rate("job", 10, manual))
    assert second.status()[0].state == "running"
    second.handle("job").run_now()
    clock.advance(9)
    assert slow.starts == [0, 10] and len(manual.starts) == 1 and 3 <= manual.starts[0] <= 3.5


def test_a_stuck_body_blocks_its_job_everywhere_and_health_shows_it(start, clock):
    body = Body(clock, 1000)
    schedulers = [start(fixed_rate("job", 10, body)) for _ in range(2)]
    clock.advance(100)
    assert body.starts == [0]
    assert all("overdue, behind a run" in each.health().problems[0] for each in schedulers)


def test_idle_jobs_do_not_poll_and_a_run_costs_three_requests(start, clock, wire):
    start(fixed_rate("job", HOUR, nothing), poll=None)
    clock.advance(0)
    wire.requests = 0
    clock.advance(HOUR - 1)
    assert wire.requests == 0
    clock.advance(1)
    assert wire.requests == 3


@pytest.mark.parametrize("options", [{}, {"at_least_once": True, "missed": "all"}])
def test_a_cron_jobs_success_costs_no_more_even_after_a_failure(start, clock, wire, options):
    start(cron("job", "0 0 * * * ?", Body(clock, OSError()), **options), poll=None)
    clock.advance(HOUR)
    wire.requests = 0
    clock.advance(2 * HOUR)
    assert wire.requests == 2 * 3


def test_in_an_outage_nothing_runs_and_the_missed_ticks_become_one_run(start, clock, wire, logs):
    body = Body(clock)
    scheduler = start(fixed_rate("job", 10, body))
    clock.advance(5)
    wire.down = True
    clock.advance(37)
    assert scheduler.status()[0].runs == 1 and "is unavailable" in scheduler.health().problems[0]
    wire.down = False
    clock.advance(8)
    assert body.starts == [0, 42.5, 50]
    assert scheduler.health().ok and len(logs.at("ERROR")) == 1


def test_a_run_that_cannot_renew_is_cancelled_before_its_lease_ends(start, clock, wire):
    scheduler = start(fixed_rate("job", 1000, Body(clock, 500)))
    clock.advance(15)
    wire.down = True
    clock.advance(30)
    wire.down = False
    clock.advance(5)
    (run,) = scheduler.status()[0].history
    assert (run.outcome, run.duration.seconds) == ("lost", 10 + 27)
    assert scheduler.health().problems == ('Job "job" lost its last run.',)


def test_a_short_outage_does_not_cost_a_run_its_lease_or_its_record(start, clock, wire):
    scheduler = start(fixed_rate("job", 1000, Body(clock, 45)))
    for down in (False, True, False, True, False):
        wire.down = down
        clock.advance(12)
    assert outcomes(scheduler) == ["success"]


@pytest.mark.parametrize("lose", [[True], [False, True], [True, True, True, True]])
def test_a_lost_reply_costs_no_tick_and_repeats_none(start, clock, wire, lose):
    body, wire.lose = Body(clock), list(lose)
    scheduler = start(fixed_rate("job", 10, body), poll=None)  # Only claims lose their replies.
    clock.advance(20)
    assert [began // 10 for began in body.starts] == [0, 1, 2]
    assert outcomes(scheduler) == ["success"] * 3


def test_a_run_cancelled_before_its_body_began_gives_its_tick_back(start, clock, monkeypatch):
    body, change = Body(clock), StoreClient.apply
    job = fixed_rate("job", 10, body, initial_delay=10)
    first = start(job)
    clock.advance(5)
    with monkeypatch.context() as patch:
        patch.setattr(
            StoreClient,
            "apply",
            lambda *call, **options: (change(*call, **options), first.stop())[0],
        )
        clock.advance(6)
    start(job)
    clock.advance(0)
    assert body.starts == [11]


def test_interval_jobs_follow_the_stores_clock_and_start_afresh_after_a_long_step_back(
    start, clock, logs
):
    body = Body(clock)
    for _ in range(2):
        start(fixed_rate("job", 10, body))
    clock.advance(5)
    clock.jump(-20)
    clock.advance(30)
    clock.jump(-4 * HOUR)
    clock.advance(10)
    assert body.starts == [0, 30, 35, 45]
    assert "starts afresh" in logs.at("WARNING")[0]


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_manual_run_does_not_hide_downtime(start, make, clock, elsewhere):
    body = Body(clock, 0, 5)
    job = fixed_rate("job", 60, body)
    with start(job):
        clock.advance(0)
    clock.advance(HOUR + 10)
    manual = make(job)
    manual.handle("job").run_now()
    manual.start()
    clock.advance(1)
    if elsewhere:
        start(job)
        clock.advance(1)
        manual.stop()
    clock.advance(20)
    assert len(body.starts) == 3


@pytest.mark.parametrize(
    ("declare", "later"),
    [
        (lambda body: fixed_rate("job", 10, body), 12),
        (lambda body: cron("job", "1 0 */9 * * ?", body), HOUR),
    ],
)
def test_a_step_forward_during_a_run_is_downtime(start, clock, declare, later):
    body = Body(clock, 15)
    start(declare(body))
    clock.advance(5)
    clock.jump(8 * HOUR)
    clock.advance(later)
    assert len(body.starts) == 2


def test_a_claim_whose_reply_was_lost_still_follows_max_lateness(start, clock, wire):
    body = Body(clock)
    start(cron("job", "0 0 * * * ?", body, max_lateness=60))
    clock.advance(HOUR - 1)
    wire.lose, wire.down_after_loss = [True], True
    clock.advance(121)
    wire.down = False
    clock.advance(HOUR)
    assert body.starts == [2 * HOUR]


def test_runs_that_drain_just_after_an_outage_are_recorded(start, clock, wire):
    scheduler = start(*(fixed_rate(name, 100, Body(clock, 50)) for name in "abcde"))
    clock.advance(1)
    wire.down = True
    assert not scheduler.health().ok
    wire.down = False
    scheduler.close()
    clock.advance(1)
    assert [job.runs for job in scheduler.status()] == [1] * 5


def test_a_successor_records_the_run_that_ended_in_an_outage(start, clock, wire):
    scheduler = start(fixed_rate("job", 10, Body(clock, 2)))
    clock.advance(1)
    wire.down = True
    clock.advance(2)
    scheduler.jobs(fixed_rate("job", 10, nothing), replace=True)
    clock.advance(1)
    wire.down = False
    clock.advance(6)
    assert outcomes(scheduler) == ["success", "success"]


@pytest.mark.parametrize("per_process", [False, True])
def test_a_pause_follows_a_job_into_and_out_of_the_store(start, clock, per_process):
    body, scheduler = Body(clock), start()
    scheduler.jobs(fixed_rate("job", 10, nothing, per_process=per_process)).pause()
    clock.advance(0)
    handle = scheduler.jobs(fixed_rate("job", 10, body, per_process=not per_process), replace=True)
    clock.advance(15)
    handle.resume()
    clock.advance(5)
    assert body.starts == [20]


@pytest.mark.parametrize("stalled", [0, 1])
def test_a_request_that_stalls_is_an_outage(start, clock, monkeypatch, stalled):
    body, swap, swaps = Body(clock), _sqlite.SQLiteConnection.swap, itertools.count()
    start(fixed_rate("job", 0.1, body))
    clock.advance(0)

    def slow_swap(*arguments):
        if next(swaps) == stalled:
            clock._timeline.now += 1_750_000
        return swap(*arguments)

    monkeypatch.setattr(_sqlite.SQLiteConnection, "swap", slow_swap)
    clock.advance(2)
    assert body.starts == [0, *[0.1] * stalled, 1.85, 1.9, 2]
