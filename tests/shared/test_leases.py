"""What may and may not cost a run its lease, on one SQLite file and a virtual clock."""

import json
import shutil
import sqlite3
from contextlib import closing
from functools import partial

import pytest
from loguru import logger

from katalyst_threads import ConcurrencyLimit, fixed_rate, one_time
from katalyst_threads._engine.runner import Runner
from katalyst_threads.stores import SQLiteStore
from katalyst_threads.stores._sql.calls import SQLCalls
from katalyst_threads.stores._sqlite.connection import SQLiteConnection
from support import PATIENCE, START, Body, boom, eventually, nothing, outcomes


@pytest.fixture
def path(tmp_path):
    return tmp_path / "jobs.db"


@pytest.fixture
def make(make, path):
    return lambda *jobs, **options: make(*jobs, **{"store": SQLiteStore(path), **options})


@pytest.fixture
def sql(path):
    def run(statement):
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            return database.execute(statement).fetchall()

    return run


@pytest.mark.parametrize("jobs", [1, 20])
def test_waiting_for_long_runs_costs_under_two_round_trips_a_second(start, clock, wire, path, jobs):
    start = partial(start, store=SQLiteStore(path, poll=None))
    declared = [fixed_rate(f"job-{number}", 3600, Body(clock, 600)) for number in range(jobs)]
    holder = start()
    for job in declared:
        holder.jobs(job)
        clock.advance(0.13)
    for _ in range(7):
        start(*declared)
    clock.advance(1)
    wire.requests = 0
    clock.advance(590)
    assert wire.requests < 8 * 600


def test_a_newcomer_takes_over_the_backlog_of_a_long_run(start, clock):
    body = Body(clock, 100.3)
    first = start(fixed_rate("job", 0.5, body))
    clock.advance(1)
    start(fixed_rate("job", 0.5, body))
    clock.advance(19.01)
    first.stop()
    clock.advance(1.5)
    assert len(body.starts) == 1 + 21.5 / 0.5


def test_a_fault_between_claim_and_release_frees_the_lease(start, clock, logs, monkeypatch):
    body = Body(clock)
    with monkeypatch.context() as patch:
        patch.setattr(Runner, "run", lambda *_: boom())
        broken = start(fixed_rate("job", 10, body))
        clock.advance(0)
    healthy = start(fixed_rate("job", 10, body))
    clock.advance(10)
    assert (body.starts, outcomes(healthy)) == ([10], ["lost", "success"])
    assert "a fault in the scheduler" in broken.health().problems[0]
    logs.clear()


def test_one_renewal_that_fails_skips_no_other(start, clock, sql):
    scheduler = start(*(fixed_rate(name, 1000, Body(clock, 100)) for name in "abc"))
    clock.advance(1)
    sql("UPDATE katalyst_jobs SET record = x'ff00' WHERE key = 'default:b'")
    clock.advance(100)
    assert [job.successes for job in scheduler.status()] == [1, 0, 1]


def test_the_release_of_a_job_that_ended_in_an_outage_is_written_later(start, clock, wire, sql):
    scheduler = start(fixed_rate("job", 1000, Body(clock, 100)))
    clock.advance(1)
    wire.down = True
    scheduler.handle("job").cancel()
    clock.advance(5)
    wire.down = False
    clock.advance(1)
    record = json.loads(sql("SELECT record FROM katalyst_jobs WHERE key = 'default:job'")[0][0])
    assert (record["holder"], record["tally"]["runs"]) == (None, 1)


@pytest.mark.parametrize("stays_down", [False, True])
def test_a_lost_run_is_reported_though_the_reply_is_lost(start, clock, wire, sql, logs, stays_down):
    with start(fixed_rate("job", 1000, nothing)):
        clock.advance(0)
    now = clock.wall_us()
    lease = {
        "token": "dead",
        "until": now + 10**7,
        "started": now,
        "tick": None,
        "previous_tick": now,
    }
    sql(
        f"UPDATE katalyst_jobs SET record = json_set(record, '$.holder', json('{json.dumps(lease)}'))"
    )
    start(fixed_rate("job", 1000, nothing))
    clock.advance(5)
    wire.lose, wire.down_after_loss = [True], stays_down
    clock.advance(10)
    wire.down = False
    clock.advance(1)
    (line,) = [each for each in logs.at("ERROR") if "lost a run" in each]
    assert "due again" not in line


@pytest.mark.parametrize("run_length", [5, 50])
def test_a_record_that_is_deleted_during_its_run_stays_deleted(start, clock, sql, run_length):
    body = Body(clock, 0, run_length)
    scheduler = start(fixed_rate("job", 100, body))
    clock.advance(101)
    sql("DELETE FROM katalyst_jobs")
    clock.advance(20)
    assert [run.count for run in scheduler.status()[0].history] == [1]
    assert len(body.starts) == 3


@pytest.mark.parametrize("replaced", [False, True])
def test_when_the_file_is_deleted_or_replaced_all_move_to_one_file(
    start, clock, path, logs, replaced
):
    body = Body(clock)
    job = fixed_rate("job", 10, body)
    with start(job):
        clock.advance(10)
    shutil.copy(path, backup := path.with_suffix(".backup"))
    start(job), start(job)
    clock.advance(5)
    backup.replace(path) if replaced else path.unlink()
    clock.advance(5)
    newcomer = start(job)
    clock.advance(30)
    assert body.starts == [0, 10, 20, 30, 40, 50]
    assert newcomer.status()[0].runs == 4 + 2 * replaced
    assert ["was deleted or replaced" in each for each in logs.at("ERROR")] == [True, True]


def test_a_process_can_start_on_a_file_that_others_have_not_missed_yet(start, clock, path):
    body = Body(clock)
    start(fixed_rate("job", 10, body))
    clock.advance(5)
    path.unlink()
    start(fixed_rate("job", 10, body))
    clock.advance(20)
    assert body.starts == [0, 5, 15, 25]


@pytest.mark.parametrize("waiter_is_older", [False, True])
def test_a_step_forward_ends_no_live_lease(make, start, clock, waiter_is_older):
    body = Body(clock, 100)
    job = fixed_rate("job", 1000, body)
    waiter = start() if waiter_is_older else None  # On a tie, the older one wakes first.
    holder = start(job)
    clock.advance(1)
    (waiter or start()).jobs(job)
    clock.advance(1)
    clock.jump(60)
    clock.advance(0.1)
    start(job)
    clock.advance(200)
    assert (body.starts, outcomes(holder)) == ([0], ["success"])


class TestBlockedLogSink:
    @pytest.fixture(autouse=True)
    def blocked(self, gate):
        logger.add(lambda message: gate(), level="WARNING")

    def test_it_blocks_no_shared_job(self, start, clock, gate):
        scheduler = start(fixed_rate("job", 1, boom))
        clock.advance(5)
        assert gate.entered.is_set() and scheduler.status()[0].failures == 6

    def test_it_costs_no_lease(self, start, clock, wire, gate):
        scheduler = start(fixed_rate("job", 1000, Body(clock, 100)))
        clock.advance(5)
        wire.down = True
        clock.advance(10)
        gate.reached()
        wire.down = False
        clock.advance(100)
        assert outcomes(scheduler) == ["success"]

    def test_close_returns_and_the_records_follow(self, start, clock, gate, logs):
        scheduler = start(one_time("job", nothing, at=START.replace(year=2030)))
        clock.advance(0)
        assert scheduler.close(0) == ()
        gate.reached()
        assert "Scheduler stopped" not in logs.at("INFO")
        gate.open()
        eventually(lambda: "Scheduler stopped" in logs.at("INFO"))

    def test_the_queue_is_bounded_and_says_what_it_dropped(
        self, start, clock, gate, logs, monkeypatch
    ):
        monkeypatch.setattr("katalyst_threads._base.log_thread._MOST_QUEUED", 3)
        scheduler = start(fixed_rate("job", 1, boom))
        clock.advance(9)
        gate.open()
        eventually(lambda: "6 log record(s) were dropped" in "".join(logs.at("WARNING")))
        assert scheduler.close(PATIENCE) == ()


def test_a_shared_jobs_log_records_name_its_thread(start, clock, logs):
    start(fixed_rate("job", 1, boom))
    clock.advance(0)
    assert {each["thread"].name for each in logs if each["extra"]["job"]} == {"job"}


@pytest.mark.parametrize("held", ["lease", "call", "place"])
def test_a_slow_claim_is_renewed_before_it_runs_out(make, clock, path, monkeypatch, held):
    scheduler, body = make(store=SQLiteStore(path, lease=30, poll=None)), Body(clock, 60)
    if held == "call":
        scheduler.task("job")(body).schedule()
        owner, request = SQLCalls, "advance"
    else:
        limited = {"per_process": True, "concurrency": ConcurrencyLimit("one")}
        scheduler.jobs(fixed_rate("job", 3600, body, **(limited if held == "place" else {})))
        owner, request = SQLiteConnection, "swap"
    write, delays = getattr(owner, request), [20_000_000]

    def slow_at_first(*arguments):
        clock._timeline.now += delays.pop() if delays else 0
        return write(*arguments)

    monkeypatch.setattr(owner, request, slow_at_first)
    scheduler.start()
    clock.advance(100)
    assert (body.starts, outcomes(scheduler)) == ([20], ["success"])
