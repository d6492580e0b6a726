"""`bulk()` outside transactions. `transactions/transaction_cases.py` has it inside them."""

import threading
from contextlib import closing
from random import Random

import pytest

from katalyst_threads import SchedulerStateError
from support import PATIENCE, Body, boom, eventually, nothing
from support.calls import anything, described, far_future, random_change
from support.proxy import Proxy
from support.servers import on


def keys(task):
    return sorted(call.key for call in task.calls())


def test_the_result_is_that_of_the_same_changes_one_by_one(anywhere):
    random, scheduler = Random(7), anywhere()
    single, gathered = ([scheduler.task(f"{e}-{n}")(anything) for n in range(2)] for e in "sg")
    for _ in range(30):
        changes = [
            (random.randrange(2), random_change(random)) for _ in range(random.randrange(25))
        ]
        for index, change in changes:
            change(single[index])
        with scheduler.bulk():
            for index, change in changes:
                change(gathered[index])
        assert list(map(described, gathered)) == list(map(described, single))


def test_running_and_failed_calls_are_changed_as_one_by_one(anywhere, gate):
    scheduler = anywhere()
    task = scheduler.task("task", threads=3)(lambda fails: boom() if fails else gate())
    task.schedule(True, key="failed")
    assert scheduler.start().handle("task").wait_for_runs(1, PATIENCE)
    task.schedule(False, key="removed", every=1, after=0), task.schedule(False, key="replaced")
    eventually(lambda: len([*task.calls("running")]) == 2)
    with scheduler.bulk():
        assert task.unschedule("removed") is None
        task.schedule(False, key="replaced", at=far_future())
        task.schedule(False, key="failed", at=far_future(), replace=False)
    gate.open()
    assert scheduler.handle("task").wait_for_runs(3, PATIENCE)
    assert [(e.key, e.state) for e in task.calls()] == [
        ("replaced", "waiting"),
        ("failed", "waiting"),
    ]


def test_calls_start_after_the_block_and_a_delay_counts_from_its_call(start, clock, store):
    scheduler = start(store=store)
    task = scheduler.task("task")(body := Body(clock))
    with scheduler.bulk():
        task.enqueue(), task.schedule(after=10), clock.advance(4)
    clock.advance(10)
    assert body.starts == [4, 10]


def test_a_block_that_raises_writes_nothing_and_spares_the_block_around_it(make):
    task = (scheduler := make()).task("task")(nothing)
    task.schedule(key="old")
    with pytest.raises(ValueError, match="boom"), scheduler.bulk():
        with scheduler.bulk():
            task.schedule(key="inner")
        task.unschedule("old"), boom()
    with scheduler.bulk():
        task.schedule(key="outer")
        with pytest.raises(ValueError, match="boom"), scheduler.bulk():
            task.schedule(key="inner"), boom()
    assert keys(task) == ["old", "outer"]


def test_only_this_threads_calls_to_this_scheduler_are_gathered(make):
    task, other = (scheduler := make()).task("task")(nothing), make().task("task")(nothing)
    with scheduler.bulk():
        task.schedule(key="gathered"), other.schedule(key="other")
        (thread := threading.Thread(target=lambda: task.schedule(key="thread"))).start()
        thread.join()
        assert (keys(task), keys(other)) == (["thread"], ["other"])
        for change in (task.run_now, lambda key: task.reschedule(key, after=1)):
            change("thread")
            with pytest.raises(SchedulerStateError, match="after the block"):
                change("gathered")


@pytest.mark.slow
def test_a_block_holds_100_000_calls(make):
    task = (scheduler := make()).task("task")(nothing)
    with scheduler.bulk():
        for _ in range(100_000):
            task.enqueue()
        with pytest.raises(SchedulerStateError, match="at most 100,000"):
            task.enqueue()
    assert scheduler.status()[0].waiting_calls == 100_000


@on("postgres", "redis", "django-mysql", "sqlalchemy-postgres")
def test_thousands_of_calls_take_a_few_round_trips(make, server):
    with closing(Proxy(server)) as proxy:
        scheduler = make(clock=None, store=server.setting(proxy.url))
        task = scheduler.task("task")(anything)
        task.enqueue()
        before = proxy.round_trips
        with scheduler.bulk():
            for number in range(5000):
                task.enqueue(number, day=far_future())
        assert proxy.round_trips - before < 25
        assert scheduler.status()[0].waiting_calls == 5001
        scheduler.close()


@on("sqlite", "postgres", "django-mysql", "sqlalchemy-postgres")
def test_on_a_sql_store_it_is_all_or_nothing(make, server):
    task = (scheduler := make(clock=None, store=server.store())).task("task")(anything)
    task.schedule(key="old")
    trigger = "CREATE TRIGGER no BEFORE INSERT ON katalyst_calls WHEN new.key = 'z' BEGIN SELECT RAISE(ABORT, 'no'); END"
    check = "ALTER TABLE katalyst_calls ADD CHECK (katalyst_calls.key <> 'z')"
    server.sql(trigger if server.dialect == "sqlite" else check)
    with pytest.raises(SchedulerStateError), scheduler.bulk():
        task.unschedule("old")
        for key in [*range(3000), "z"]:
            task.schedule("x" * 500, key=key)
    assert keys(task) == ["old"]
