"""Of a task's due calls, the highest priority starts first."""

import queue
from contextlib import closing
from datetime import UTC, datetime, timedelta
from random import Random

from katalyst_threads import Retry, current_run
from katalyst_threads.stores._store import backend_of
from support import PATIENCE, eventually, nothing
from support.calls import far_future
from support.servers import on, row_locked

LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)


def noting(scheduler, name="task", then=nothing, **options):
    ran = queue.Queue()
    task = scheduler.task(name, **options)(lambda: (ran.put(current_run().key), then()))
    return task, lambda count: [ran.get(timeout=PATIENCE) for _ in range(count)]


def test_calls_start_by_priority_and_then_by_time_and_are_listed_by_time(anywhere):
    random, scheduler = Random(1), anywhere()
    (task, first), other = noting(scheduler), scheduler.task("other", start_paused=True)(nothing)
    calls = [
        (random.choice([-100, -7, -1, 0, 0, 1, 42, 100]), n) for n in random.sample(range(60), 60)
    ]
    for priority, number in calls:
        task.schedule(key=number, priority=priority, at=LONG_AGO + timedelta(seconds=number))
    task.schedule(key="later", priority=99, at=far_future()), other.schedule(priority=50)
    assert [each.key for each in task.calls()] == [*map(str, range(60)), "later"]
    assert [each.waiting_calls for each in scheduler.status()] == [61, 1]
    scheduler.start()
    assert first(60) == [str(n) for _, n in sorted(calls, key=lambda call: (-call[0], call[1]))]
    assert scheduler.handle("task").wait_for_runs(60, PATIENCE)
    assert scheduler.status()[0].next_run_at == far_future()


@on("sqlite", "postgres", "redis", "django-mysql", "sqlalchemy-postgres")
def test_another_process_first_priority_is_next_without_a_poll(make, server, gate):
    worker, web = (make(clock=None, store=server.store(poll=None)) for _ in range(2))
    (_, first), far = noting(worker, then=gate), web.task("task")(nothing)
    for key in "abc":
        far.schedule(key=key)
    worker.start(), gate.reached()
    far.schedule(key="low", priority=-1, at=LONG_AGO), far.schedule(key="high", priority=1)
    gate.open()
    assert first(5) == ["a", "high", "b", "c", "low"]


def test_a_priority_lasts_through_retries_repetitions_replacement_and_revival(anywhere, gate):
    scheduler = anywhere()
    retry = Retry(attempts=2, delay=3600, on=KeyError)

    @scheduler.task("task", retry=retry, threads=5)
    def task(error=None):
        if current_run().key in ("replaced", "updated"):
            gate()
        if error:
            raise {"key": KeyError, "value": ValueError}[error]

    task.schedule("key", key="retried", priority=1)
    task.schedule("value", key="failed", priority=2)
    task.schedule(key="replaced", priority=3)
    task.schedule(key="updated", every=3600, after=0, priority=4)
    handle = scheduler.start().handle("task")
    assert handle.wait_for_runs(1, PATIENCE)
    eventually(lambda: [each.state for each in task.calls()].count("running") == 2)
    task.schedule(key="replaced", priority=-3, after=60)
    task.schedule(key="updated", every=3600, priority=-4), gate.open()
    assert handle.wait_for_runs(3, PATIENCE)
    handle.pause()
    eventually(lambda: task.get("retried").attempts and not [*task.calls("running")])
    # A claim that began before the pause would still take the call.
    eventually(lambda: len(task._calls().task._idle) == 5)
    task.run_now("failed")
    rows = task._calls()._call_client.rows(task._calls().task, 0)
    lanes = {"retried": 2001, "failed": 2002, "replaced": 1997, "updated": 1996}
    assert {row.key: row.phase for row in rows} == lanes
    task.schedule(key="updated", every=3600)
    assert task.get("updated").priority == 0 and task.get("updated").last_run


@on("postgres", "django-mysql")
def test_a_locked_call_holds_up_no_lower_priority(make, server):
    scheduler = make(clock=None, store=server.store())
    task, first = noting(scheduler)
    task.schedule(key="locked", priority=9), task.schedule(key="plain")
    task.schedule(key="low", priority=-9)
    with row_locked(server, "katalyst_calls", "locked"):
        scheduler.start()
        assert first(2) == ["plain", "low"]
    assert first(1) == ["locked"]


def test_many_threads_run_each_call_once(anywhere):
    scheduler = anywhere()
    task, first = noting(scheduler, threads=16)
    with scheduler.bulk():
        keys = [task.schedule(priority=number % 5 - 2) for number in range(500)]
    scheduler.start()
    assert sorted(first(500)) == sorted(keys)


def test_a_task_with_only_priorities_is_found_and_cleared(make, server):
    make(clock=None, store=server.store()).task("task")(nothing).schedule(priority=5)
    with closing(backend_of(server.store()).connect()) as connection:
        assert connection.tasks("default:") == ["default:task"]
        assert not [key for key in connection.keys("default:") if key[-1].isdigit()]
        while connection.call_table.clear("default:task"):
            pass
        assert connection.tasks("default:") == []


@on("postgres")
def test_a_process_first_call_with_a_priority_needs_no_poll(make, server):
    worker, web = (make(clock=None, store=server.store(poll=10 * PATIENCE)) for _ in range(2))
    (task, first), far = noting(worker), web.task("task")(nothing)
    (
        worker.start(),
        eventually(lambda: server.sql("SELECT 1 FROM pg_stat_activity WHERE query LIKE 'LISTEN%'")),
    )
    eventually(lambda: task._calls().task.has_idle_thread)
    far.schedule(key="high", priority=1)
    assert first(1) == ["high"]
