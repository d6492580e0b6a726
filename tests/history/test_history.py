"""`scheduler.history`, with `keep` and without."""

import json
import threading
from contextlib import closing
from datetime import timedelta

import pytest

from katalyst_threads import (
    JobNotFoundError,
    Retry,
    SchedulerConfigurationError,
    SchedulerStateError,
    cron,
    fixed_delay,
    fixed_rate,
    sleep,
)
from katalyst_threads._history.entries import decode_entry, encode_entry
from katalyst_threads._scheduler.reporting import find_orphans, remove_orphan
from katalyst_threads._scheduler.scheduler import supervisor_of
from katalyst_threads.stores import SQLiteStore
from katalyst_threads.stores._runs import RunFilter, RunRow
from katalyst_threads.stores._store import backend_of
from support import DATA, PATIENCE, START, Body, boom, eventually, nothing
from support.calls import UnreliableStore
from support.servers import APP_KINDS, KINDS, PASSWORD, on

DAY, SECOND = timedelta(days=1), timedelta(seconds=1)
NIGHTLY = "0 0 2 * * ?"


def seconds(moment):
    return (moment - START).total_seconds()


def stored(scheduler, name="job"):
    log = supervisor_of(scheduler).process().history()
    return list(log._rows(RunFilter(f"default:{name}", 0, (2**62, ""))))


def test_it_has_every_attempt_of_a_job_newest_first(start, clock, store):
    script = [lambda: (sleep(1), boom()), boom, lambda: sleep(2)]
    job = fixed_rate(
        "job", 100, lambda: script and script.pop(0)(), retry=Retry(delay=10), keep=DAY
    )
    scheduler = start(job, store=store)
    clock.advance(50), scheduler.handle("job").run_now(), clock.advance(3000)
    runs = list(scheduler.history("job"))
    assert [
        (
            e.count,
            e.attempt,
            e.manual,
            e.outcome,
            seconds(e.scheduled_at),
            seconds(e.started_at),
            e.duration.seconds,
        )
        for e in runs[-5:]
    ] == [
        (3, 1, False, "success", 100, 100, 0),
        (2, 1, True, "success", 50, 50, 0),
        (1, 3, False, "success", 0, 31, 2),
        (1, 2, False, "failure", 0, 11, 0),
        (1, 1, False, "failure", 0, 0, 1),
    ]
    assert (
        len(runs) == 34 and all(each.process for each in runs) and "in boom" in runs[-1].traceback
    )


def test_without_keep_it_gives_what_status_knows_in_every_process(start, make, clock, store):
    body = Body(clock, ValueError(), ValueError(), *[0] * 30, ValueError())
    job = fixed_rate("job", 10, body, retry=Retry(attempts=2, delay=1))
    scheduler = start(job, store=store)
    clock.advance(315), scheduler.handle("job").run_now(), clock.advance(0)
    reader = make(job, store=store) if store else scheduler
    runs = list(reader.history("job"))
    assert [each.count for each in runs] == [*range(33, 13, -1), 1]
    assert [(e.manual, e.attempt) for e in runs[:3]] == [(True, 1), (False, 2), (False, 1)]
    assert [e.count for e in reader.history("job", outcome=" Failure ")] == [1]
    assert (
        len(list(reader.history("job", since=START + 300 * SECOND, until=START + 315 * SECOND)))
        == 2
    )


@pytest.mark.parametrize("server", [*KINDS, *APP_KINDS], indirect=True)
def test_each_store_filters_and_pages(make, server):
    scheduler = make(clock=None, store=server.store(), keep=DAY)
    task = scheduler.task("task", retry=Retry(attempts=2, delay=0))(lambda n: n % 50 or boom())
    other = scheduler.task("task-2")(nothing)
    assert list(scheduler.history("task")) == []
    with scheduler.bulk():
        for number in range(600):
            task.schedule(number, key=f"é {number}")
        other.schedule(key="é 0")
    assert scheduler.start().handle("task").wait_for_runs(600, PATIENCE)
    assert scheduler.handle("task-2").wait_for_runs(1, PATIENCE)
    scheduler.close()
    reader = make(clock=None, store=server.store(), keep=DAY)
    reader.task("task")(nothing)
    runs = list(reader.history("task"))
    assert len(runs) == 612 and runs == sorted(runs, key=lambda e: e.started_at, reverse=True)
    since, until = runs[400].started_at, runs[100].started_at
    for filters, expected in [
        ({"since": since, "until": until}, runs[101:401]),
        ({"key": "é 0"}, [e for e in runs if e.key == "é 0"]),
        ({"key": "é 0", "outcome": "success"}, []),
        ({"key": "É 1"}, []),
        ({"outcome": "success", "until": until}, [e for e in runs[101:] if e.outcome == "success"]),
        ({"outcome": "failure", "since": since}, [e for e in runs[:401] if e.outcome == "failure"]),
    ]:
        assert list(reader.history("task", **filters)) == expected, filters
    assert [e.attempt for e in reader.history("task", key="é 50")] == [2, 1]


@pytest.mark.parametrize("server", [*KINDS, "django-mysql"], indirect=True)
def test_each_store_orders_ties_adds_once_and_deletes_in_batches(server):
    rows = [
        RunRow("default:job", n // 3, f"{n:016x}", f"k{n % 2}", "success", "{}")
        for n in range(3000)
    ]
    everything = RunFilter("default:job", 0, (2**62, ""))
    with closing(backend_of(server.store()).connect()) as connection:
        table = connection.run_table
        assert (table.started_of("default:job", 0), table.delete_before("default:job", 9)) == (
            None,
            False,
        )
        table.add(rows), table.add([*rows[:10], rows[0]._replace(job="other:job")])
        assert table.page(everything._replace(before=(1, f"{4:016x}")), 9) == rows[3::-1]
        assert (table.started_of("default:job", 29), table.jobs("default:")) == (
            990,
            ["default:job"],
        )
        assert [table.delete_before("default:job", 900) for _ in range(3)] == [True, True, False]
        assert table.page(everything, 3000) == rows[:2699:-1]
        assert table.page(everything._replace(key="k1"), 3000) == rows[:2699:-2]


def test_entries_are_deleted_after_keep(start, clock, store):
    scheduler = start(fixed_rate("job", 1, nothing, keep=100), store=store)
    clock.advance(1000)
    assert len(list(scheduler.history("job"))) == 101 and len(stored(scheduler)) <= 112
    scheduler.handle("job").pause(), clock.advance(120)
    assert stored(scheduler) == []


def test_without_a_store_a_name_has_10_000_entries(start, clock):
    task = (scheduler := start()).task("job", keep=DAY)(nothing)
    for _ in range(110):
        with scheduler.bulk():
            for _ in range(100):
                task.enqueue()
        clock.advance(1)
    assert [e.count for e in scheduler.history("job")] == list(range(11_000, 1000, -1))
    assert len(stored(scheduler)) <= 10_200


@pytest.mark.parametrize("keep", [None, 30 * DAY])
def test_ticks_that_a_pause_drops_are_counted_and_logged(start, make, clock, store, logs, keep):
    job, heard = cron("job", NIGHTLY, nothing, missed="all", max_lateness=None, keep=keep), []
    scheduler = start(job, store=store, listeners=[heard.append])
    steering = (make(job, store=store) if store else scheduler).handle("job")
    clock.advance(DAY), steering.pause(), clock.advance(3 * DAY), steering.resume()
    assert scheduler.status()[0].skipped == 3
    clock.advance(DAY)
    assert ["skipped 3 run(s) while it was paused" in each for each in logs.at("WARNING")] == [True]
    assert [each.outcome for each in heard] == ["success"] * 2
    runs = [(e.outcome, e.scheduled_at.day, e.error) for e in scheduler.history("job")]
    skipped = [("skipped", 2, "3 tick(s) were dropped by a pause.")] * bool(keep)
    assert runs == [("success", 5, None), *skipped, ("success", 1, None)]


@pytest.mark.parametrize("declare", [fixed_rate, fixed_delay])
def test_a_pause_of_an_interval_job_is_a_stretch_on_the_wall_clock(start, clock, store, declare):
    scheduler = start(declare("job", 10, nothing, keep=DAY), store=store)
    handle = scheduler.handle("job")
    clock.advance(5), handle.pause(), clock.advance(40), handle.resume(), clock.advance(1)
    (stretch,) = scheduler.history("job", outcome="skipped")
    assert (seconds(stretch.scheduled_at), stretch.error[:6]) == (10, "4 tick")
    assert scheduler.status()[0].skipped == 4


def test_each_pause_is_its_own_stretch_even_of_one_tick(start, clock, store):
    scheduler = start(cron("job", NIGHTLY, nothing, keep=30 * DAY), store=store)
    handle = scheduler.handle("job")
    for days in (1, 2):
        handle.pause(), clock.advance(days * DAY), handle.resume(), clock.advance(DAY)
    assert [(e.outcome, e.scheduled_at.day, e.error) for e in scheduler.history("job")] == [
        ("success", 5, None),
        ("skipped", 3, "2 tick(s) were dropped by a pause."),
        ("success", 2, None),
        ("skipped", 1, "1 tick(s) were dropped by a pause."),
    ]


def test_ticks_that_were_missed_in_downtime_are_one_entry(start, clock, tmp_path):
    jobs = cron("job", NIGHTLY, nothing), fixed_rate("rate", DAY, nothing)
    options = {"store": f"sqlite:///{tmp_path}/jobs.db", "keep": 30 * DAY}
    with start(*jobs, **options):
        clock.advance(DAY)
    clock.advance(4 * DAY)
    scheduler = start(*jobs, **options)
    clock.advance(0)
    assert [(e.outcome, e.scheduled_at.day) for e in scheduler.history("job")] == [
        ("skipped", 2),
        ("success", 1),
    ]
    assert [e.outcome for e in scheduler.history("rate")][:2] == ["success", "skipped"]


def test_calls_that_are_not_run_are_entries(start, clock):
    scheduler = start(keep=DAY)
    task = scheduler.task("task", max_lateness=5, start_paused=True)(nothing)
    task.schedule(key="once"), task.schedule(key="every", every=100, after=1), clock.advance(50)
    scheduler.handle("task").resume(), clock.advance(0)
    assert [(e.key, e.outcome) for e in scheduler.history("task")] == [
        ("every", "skipped"),
        ("once", "failure"),
    ]


@pytest.mark.parametrize("kind", ["job", "task"])
def test_a_lost_run_is_one_entry_whoever_records_it(start, clock, tmp_path, kind):
    def declare(scheduler, body):
        if kind == "job":
            return scheduler.fixed_rate("job", DAY, at_least_once=True)(body)
        return scheduler.task("job")(body)

    first = start(
        store=(link := UnreliableStore(store := SQLiteStore(tmp_path / "jobs.db"))), keep=DAY
    )
    declared = declare(first, lambda: sleep(1000))
    kind == "task" and declared.enqueue(), clock.advance(1)
    declare(second := start(store=store, keep=DAY), nothing)
    link.down = True
    clock.advance(100)
    link.down = False
    clock.advance(100)
    assert [each.outcome for each in second.history("job")] == ["success", "lost"]


def test_entries_wait_through_an_outage_and_a_lost_reply_adds_none_twice(start, clock, tmp_path):
    link = UnreliableStore(SQLiteStore(tmp_path / "jobs.db"))
    scheduler = start(fixed_rate("job", 1, nothing, keep=DAY), store=link)
    link.loses_reply = lambda name, *args: name == "add" and clock.monotonic() < 5
    clock.advance(20.5)
    runs = [each.count for each in scheduler.history("job") if each.outcome == "success"]
    assert runs == list(range(scheduler.status()[0].runs, 0, -1))


def test_keep_adds_no_request_to_a_jobs_own_thread(start, clock, tmp_path):
    link, requests = UnreliableStore(SQLiteStore(tmp_path / "jobs.db")), []
    link.loses_reply = lambda name, *args: requests.append((threading.current_thread().name, name))
    start(
        fixed_rate("kept", 10, nothing, keep=DAY),
        fixed_rate("plain", 10, nothing, initial_delay=5),
        store=link,
    )
    clock.advance(96)
    kept, plain = (
        [name for thread, name in requests if thread == job] for job in ("kept", "plain")
    )
    assert len(kept) <= len(plain) and set(kept) == {"read", "swap"}
    assert ("katalyst-outbox", "add") in requests


@on("postgres")
def test_a_role_that_may_not_create_the_table_is_told_and_keeps_the_rest(make, server, logs):
    owner = make(clock=None, store=server.store())
    owner.task("task")(nothing).schedule(key="a"), owner.status()
    server.sql(
        f"CREATE ROLE app LOGIN PASSWORD '{PASSWORD}'; GRANT ALL ON katalyst_jobs, katalyst_calls TO app"
    )
    try:
        with make(clock=None, store=server.url.replace("tester:", "app:"), keep=DAY) as scheduler:
            assert scheduler.task("task")(nothing).wait("a", PATIENCE).state == "succeeded"
            (warning,) = eventually(lambda: scheduler.health().warnings)
            assert (
                "katalyst_runs" in warning
                and "schema postgresql" in warning
                and scheduler.health().ok
            )
            with pytest.raises(SchedulerStateError, match="katalyst_runs"):
                list(scheduler.history("task"))
        assert ["katalyst_runs" in each for each in logs.at("ERROR")] == [True]
    finally:
        server.sql("DROP OWNED BY app; DROP ROLE app")


def test_removing_an_orphan_deletes_its_history_and_kept_calls(make, server):
    with make(clock=None, store=server.store(), keep=DAY) as old:
        old.fixed_rate("local", 100, per_process=True)(nothing)
        task = old.task("task")(nothing)
        assert task.wait(task.enqueue(), PATIENCE) and old.handle("local").wait_for_runs(
            1, PATIENCE
        )
    supervisor = supervisor_of(make(clock=None, store=server.store()))
    assert [each.name for each in find_orphans(supervisor)] == ["local", "task"]
    remove_orphan(supervisor, "local"), remove_orphan(supervisor, "task")
    assert (
        find_orphans(supervisor) == list(task.calls("succeeded")) == list(old.history("task")) == []
    )
    assert server.dialect or not server.command("KEYS", "*task\t*") + server.command(
        "KEYS", "*local*"
    )


def test_bad_filters_are_refused_at_once(make):
    scheduler = make(fixed_rate("job", 1, nothing))
    with pytest.raises(JobNotFoundError):
        scheduler.history("jobb")
    for filters in ({"since": "monday"}, {"until": 5}, {"key": ""}, {"outcome": "failed"}):
        with pytest.raises(SchedulerConfigurationError, match=next(iter(filters))):
            scheduler.history("job", **filters)


def test_format_1_opens_and_what_is_damaged_or_newer_is_left_out():
    rows = [RunRow(**each) for each in json.loads((DATA / "runs-format-1.json").read_text())]
    runs = list(map(decode_entry, rows))
    assert [(e.outcome, e.attempt, e.manual, e.key) for e in runs] == [
        ("failure", 2, True, "user-7"),
        ("success", 1, False, None),
        ("skipped", 1, False, None),
    ]
    assert [encode_entry("default:job", run, "").details for run in runs] == [
        e.details for e in rows
    ]
    assert [decode_entry(rows[0]._replace(details=e)) for e in ("{", '{"format":2}')] == [
        None,
        None,
    ]
