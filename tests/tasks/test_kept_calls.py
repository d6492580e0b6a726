"""Results, `once` and `wait`."""

import textwrap
import threading
import uuid
from contextlib import nullcontext
from datetime import date, timedelta
from decimal import Decimal

import pytest

from katalyst_threads import (
    JobNotFoundError,
    Retry,
    SchedulerConfigurationError,
    SchedulerStateError,
)
from katalyst_threads.stores import SQLiteStore
from katalyst_threads.testing import eager
from support import PATIENCE, START, boom, eventually, nothing
from support.calls import UnreliableStore, anything, far_future
from support.processes import lines, write
from support.servers import KINDS, on, row_locked

DAY = timedelta(days=1)


def stored(task, phase=3):
    return [row.key for row in task._calls()._call_client.rows(task._calls().task, phase)]


def test_a_call_stays_with_its_arguments_and_result(anywhere):
    scheduler = anywhere(keep=DAY)
    result = {"total": Decimal("1.5"), "$uuid": [uuid.uuid4(), "é😀"]}
    task = scheduler.task("task")(lambda *args, **kwargs: kwargs.get("large", result))
    task.using(key="a", priority=3, headers={"id": 1}).enqueue({"$date": 1}, day=date(2027, 1, 1))
    task.using(key="plain").enqueue({"$date": 1}), task.schedule(key="every", every=DAY, after=0)
    task.using(key="large").enqueue(large="é" * 500_000)
    assert task.wait("a", 0) is None
    scheduler.start()
    call = task.wait("a", PATIENCE)
    assert (call.state, call.result, call.next_run_at, call.attempts) == (
        "succeeded",
        result,
        None,
        1,
    )
    assert (call.args, call.kwargs, call.priority) == (
        ({"$date": 1},),
        {"day": date(2027, 1, 1)},
        3,
    )
    assert (call.last_run.outcome, call.last_run.key) == ("success", "a") and "total" not in repr(
        call
    )
    assert task.wait("large", PATIENCE).result == "é" * 500_000
    assert task.get("plain").args == ({"$date": 1},)
    assert sorted((e.key, len(e.result)) for e in task.calls("succeeded")) == [
        ("a", 2),
        ("large", 500_000),
        ("plain", 2),
    ]
    assert ([e.key for e in task.calls()], scheduler.status()[0].waiting_calls) == (["every"], 1)
    with pytest.raises(JobNotFoundError):
        task.run_now("a")
    with pytest.raises(SchedulerStateError, match="is succeeded"):
        task.reschedule("a", after=1)
    assert (task.unschedule("a").result, task.get("a")) == (result, None)


@pytest.mark.parametrize("result", [{"hunter2"}, "hunter2" * 200_000], ids=["a set", "too large"])
def test_a_result_that_cannot_be_stored_is_none_with_a_warning(start, clock, logs, result):
    task = start().task("task", keep=60)(lambda: result)
    task.schedule(key="a"), clock.advance(0)
    assert (task.get("a").state, task.get("a").result) == ("succeeded", None)
    assert [("not kept" in e, "hunter2" in e) for e in logs.at("WARNING")] == [(True, False)]


def test_a_kept_call_is_deleted_after_keep_and_a_failed_one_after_30_days_at_least(
    start, clock, store
):
    scheduler = start(store=store, keep=40 * DAY)
    short, long = (
        scheduler.task(name, keep=keep)(lambda n: 1 / n) for name, keep in (("s", 100), ("l", None))
    )
    with scheduler.bulk():
        for number in range(2500):
            short.schedule(number, key=number)
    long.schedule(0, key=0), clock.advance(99)
    assert (short.get(1).result, len(stored(short))) == (1, 2499)
    clock.advance(1)
    assert short.get(1) is None and list(short.calls("succeeded")) == []
    clock.advance(3)
    assert stored(short) == []
    clock.advance_to(START + 30 * DAY - timedelta(seconds=1))
    assert short.get(0).state == "failed"
    clock.advance(10 * DAY)
    assert (short.get(0), long.get(0).state) == (None, "failed")
    clock.advance(1)
    assert long.get(0) is None


def test_kept_calls_are_deleted_on_each_store(anywhere):
    scheduler = anywhere()
    task = scheduler.task("task", keep=0.5, threads=4)(nothing)
    with scheduler.bulk():
        for _ in range(1200):
            task.enqueue()
    assert scheduler.start().handle("task").wait_for_runs(1200, PATIENCE)
    eventually(lambda: not stored(task))


def test_what_was_kept_is_deleted_after_the_option_is_removed(start, clock, tmp_path):
    url = f"sqlite:///{tmp_path}/jobs.db"
    with start(store=url) as before:
        before.task("task", keep=DAY)(nothing).enqueue(), clock.advance(0)
    task = start(store=url).task("task")(nothing)
    clock.advance(DAY + timedelta(seconds=2))
    assert stored(task) == []


@pytest.mark.parametrize("in_bulk", [False, True])
def test_once_leaves_alone_what_is_waiting_running_or_succeeded(anywhere, gate, in_bulk):
    scheduler = anywhere()
    bodies = {"failed": boom, "running": gate}
    task = scheduler.task("task", keep=DAY, threads=2)(lambda word: bodies.get(word, nothing)())
    for key in ("succeeded", "failed", "plain", "running"):
        task.schedule(key, key=key, once=True)
    task.schedule("waiting", key="waiting", at=far_future()), scheduler.start(), gate.reached()
    assert all(task.wait(key, PATIENCE) for key in ("succeeded", "failed", "plain"))
    keys = ("waiting", "running", "succeeded", "failed", "new", "plain")
    with scheduler.bulk() if in_bulk else nullcontext():
        for key in keys:
            for word in ("again", "third"):
                options = {"replace": False} if key == "plain" else {"once": True}
                assert task.schedule(word, key=key, at=far_future(), **options) == key
    assert [task.get(key).args[0] for key in keys] == [*keys[:3], "again", "again", "again"]


def test_a_key_is_free_again_once_its_call_is_no_longer_kept(make, clock):
    task = (scheduler := make()).task("task", keep=60)((ran := []).append)
    with eager(scheduler):  # Nothing deletes the row here.
        for seconds in (0, 59, 1):
            clock.advance(seconds), task.schedule(clock.monotonic(), key="a", once=True)
    assert ran == [0, 60]


def test_a_call_that_is_changed_during_its_run_is_not_kept(anywhere, gate):
    scheduler = anywhere()
    task = scheduler.task("task", keep=DAY, threads=2)(gate)
    task.schedule(key="removed"), task.schedule(key="replaced"), scheduler.start()
    eventually(lambda: len([*task.calls("running")]) == 2)
    task.unschedule("removed"), task.schedule(key="replaced", at=far_future()), gate.open()
    assert scheduler.handle("task").wait_for_runs(2, PATIENCE)
    assert ([(e.key, e.state) for e in task.calls()], stored(task)) == (
        [("replaced", "waiting")],
        [],
    )


@on("postgres", "django-mysql")
def test_a_result_is_written_once_its_row_is_no_longer_locked(make, server, gate):
    scheduler = make(clock=None, store=server.store())
    task = scheduler.task("task", keep=DAY)(lambda: gate() or 7)
    task.schedule(key="a"), scheduler.start(), gate.reached()
    with row_locked(server, "katalyst_calls", "a"):
        gate.open()
        assert scheduler.handle("task").wait_for_runs(1, PATIENCE) and task.wait("a", 0) is None
    assert task.wait("a", PATIENCE).result == 7


def test_a_result_whose_reply_is_lost_is_kept_and_the_call_does_not_run_again(
    start, clock, tmp_path
):
    store, ran = UnreliableStore(SQLiteStore(tmp_path / "jobs.db")), []
    store.loses_reply = lambda name, *args: (
        name == "advance" and args[0] and not ran.append("end") and len(ran) < 5
    )
    task = start(store=store).task("task", keep=DAY)(lambda: ran.append("run") or 7)
    task.schedule(key="a"), clock.advance(100)
    assert (task.get("a").result, ran.count("run")) == (7, 1)


def test_wait_returns_a_failure_after_its_retries_and_refuses_what_cannot_end(make):
    scheduler = make(clock=None).start()
    task = scheduler.task("task", keep=DAY, retry=Retry(delay=0.01))(boom)
    call = task.wait(task.enqueue(), None)
    assert (call.state, call.attempts, call.last_run.error) == ("failed", 3, "ValueError: boom")
    with pytest.raises(JobNotFoundError, match="'never'"):
        task.wait("never", PATIENCE)
    with scheduler.bulk(), pytest.raises(SchedulerStateError, match="bulk"):
        task.wait(task.enqueue(), PATIENCE)
    threading.Timer(0.05, task.unschedule, [key := task.schedule(after=60)]).start()
    with pytest.raises(JobNotFoundError):
        task.wait(key, PATIENCE)


def test_wait_in_a_body_ends_when_its_run_is_cancelled(make):
    scheduler, began = make(clock=None).start(), threading.Event()
    task = scheduler.task("task", keep=DAY)(anything)
    scheduler.one_time("job")(lambda: (began.set(), task.wait(task.schedule(after=60), None)))
    assert began.wait(PATIENCE) and scheduler.close(PATIENCE) == ()


def test_once_and_wait_say_what_they_need(make):
    plain, kept = make().task("task")(nothing), make(keep=DAY).task("task")(nothing)
    for mistake, words in [
        (lambda: plain.schedule(key=1, once=True), "needs keep="),
        (lambda: kept.using(once=True).enqueue(), "needs a key="),
        (lambda: kept.schedule(key=1, once=1), "True or False"),
        (lambda: plain.wait(1, 1), "needs keep="),
        (lambda: make(keep=0), "keep must be above zero"),
        (lambda: make().task("task", keep="3d"), "keep must be"),
        (lambda: make().task("task", max_backlog=-1), "max_backlog must be"),
    ]:
        with pytest.raises(SchedulerConfigurationError, match=words):
            mistake()


RACER = """
    import contextlib, random, sys, time
    from katalyst_threads import Scheduler
    {store}
    scheduler = Scheduler(store=store, keep=3600)

    @scheduler.task("task", threads=2)
    def task(number):
        with open("ran", "a") as file:
            file.write(f"{{number}}\\n")

    @contextlib.contextmanager
    def transaction():
        if type(store).__name__ == "DjangoStore":
            from django.db.transaction import atomic
            with atomic(store._backend.alias):
                yield {{}}
        elif type(store).__name__ == "SQLAlchemyStore":
            from sqlalchemy.orm import Session
            with Session(store._backend.engine) as session, session.begin():
                yield {{"session": session}}
        else:
            yield {{}}

    random.seed(seed := int(sys.argv[1]))
    numbers = list(range(1000))
    if seed % 2:
        random.shuffle(numbers)
    with scheduler:
        for first in range(0, 1000, 10):
            while True:
                try:
                    with transaction() as options, scheduler.bulk() if seed % 4 < 2 else contextlib.nullcontext():
                        for number in sorted(numbers[first : first + 10], key=str):
                            task.schedule(number, key=number, once=True, **options)
                        if random.random() < 0.2:
                            raise KeyError
                    break
                except Exception as error:  # InnoDB deadlocks two that wait for a third's rollback.
                    assert isinstance(error, KeyError) or "Deadlock found" in str(error), error
        assert all(task.wait(number, 100).state == "succeeded" for number in range(1000))
"""


@on(*KINDS, "django-mysql", "sqlalchemy-postgres")
@pytest.mark.slow
def test_eight_processes_race_for_the_same_keys_and_each_runs_once(server, spawn, tmp_path):
    program = write(
        tmp_path / "racer.py", textwrap.dedent(RACER).format(store=server.source(poll=0.1))
    )
    for racer in [spawn(program, str(seed)) for seed in range(8)]:
        racer.finish(timeout=170)
    assert sorted(map(int, lines(tmp_path / "ran"))) == list(range(1000))


WORKER = """
    from katalyst_threads import Scheduler
    {store}
    scheduler = Scheduler(store=store, keep=3600)
    scheduler.task("task", threads=4)(lambda number: -number)
    scheduler.run()
"""


@pytest.mark.slow
def test_through_kill_9_no_call_is_gone_without_its_result(make, server, spawn, tmp_path):
    program = write(
        tmp_path / "worker.py", textwrap.dedent(WORKER).format(store=server.source(lease=1))
    )
    task = (web := make(clock=None, store=server.store(), keep=3600)).task("task")(anything)
    with web.bulk():
        for number in range(3000):
            task.schedule(number, key=number)
    for number in (10, 700, 1400):
        worker = spawn(program)
        assert task.wait(number, PATIENCE).result == -number
        worker.kill()
    spawn(program)
    assert [task.wait(number, PATIENCE).result for number in range(3000)] == list(
        range(0, -3000, -1)
    )
