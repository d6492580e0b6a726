"""What a checkpoint belongs to, and how long it lasts."""

import json
from contextlib import closing
from datetime import date
from decimal import Decimal

import pytest

from katalyst_threads import (
    ConcurrencyLimit,
    JobCancelled,
    RateLimit,
    Retry,
    RetryLater,
    SchedulerConfigurationError,
    SchedulerError,
    current_run,
    fixed_rate,
    sleep,
)
from katalyst_threads._scheduler.scheduler import supervisor_of
from katalyst_threads.stores import SQLiteStore
from katalyst_threads.stores._store import Write, backend_of
from katalyst_threads.testing import eager
from support import DATA, PATIENCE, START, outcomes
from support.calls import UnreliableStore
from support.mishaps import STORED, cut_off, deaf_sleep, kill

DAY = 86_400


class Steps:
    """Each run notes its checkpoint, saves the next number, and plays its part of a script."""

    def __init__(self, *script):
        self.script, self.seen = list(script), []

    def __call__(self, *args):
        run = current_run()
        self.seen.append(run.checkpoint)
        run.save_checkpoint((run.checkpoint or 0) + 1)
        part = self.script.pop(0) if self.script else 0
        if isinstance(part, BaseException):
            raise part
        sleep(part)


def connect(scheduler):
    process = supervisor_of(scheduler).process()
    return closing(backend_of(process.store or process.memory).connect())


def stored(scheduler):
    with connect(scheduler) as connection:
        return [key for key in connection.keys("default:") if "\tcheckpoint\t" in key]


def test_it_lasts_through_a_ticks_retries_and_the_next_tick_begins_with_none(start, clock, store):
    body = Steps(OSError(), RetryLater(1), 0, OSError(), OSError())
    scheduler = start(fixed_rate("job", 60, body, retry=Retry(attempts=2)), store=store)
    clock.advance(30)
    assert (body.seen, stored(scheduler)) == ([None, 1, 2], [])
    clock.advance(45), scheduler.handle("job").run_now(), clock.advance(50)
    assert body.seen[3:] == [None, 1, None, None]
    assert len(stored(scheduler)) == bool(store)  # The failed tick's, for a repair.


def test_a_job_that_replaces_another_goes_on_from_its_checkpoint(start, clock, store):
    body = Steps(50)
    job = fixed_rate("job", 60, body, at_least_once=True, start_at=START)
    scheduler = start(job, store=store)
    clock.advance(5), scheduler.jobs(job, replace=True), clock.advance(1)
    assert body.seen == [None, 1]


def test_a_call_keeps_it_until_it_succeeds_or_is_replaced(start, clock, store):
    body, scheduler = Steps(*[OSError()] * 5), start(store=store)
    task = scheduler.task("task", retry=Retry(attempts=2, delay=10))(body)
    task.schedule(key="a"), clock.advance(20)
    task.run_now("a"), clock.advance(5)
    assert body.seen == [None, 1, 2]
    task.schedule(key="a"), clock.advance(20), task.run_now("a"), clock.advance(0)
    assert (body.seen[3:], task.get("a")) == ([None, 1, 2], None)
    assert len(stored(scheduler)) == 1  # That of the call which was replaced.


def test_a_repeating_calls_run_keeps_it_however_it_is_moved(start, clock, store):
    body, scheduler = Steps(*[OSError()] * 4), start(store=store)
    options = {"retry": Retry(attempts=3, delay=10), "on_error": lambda *_: False}
    task = scheduler.task("task", **options)(body)
    task.schedule(key="a", every=3600, after=0), clock.advance(1)
    task.schedule(key="a", every=3600), task.reschedule("a", after=2), clock.advance(100)
    assert task.get("a").state == "failed"
    task.run_now("a"), clock.advance(20), task.run_now("a"), clock.advance(3600)
    assert (body.seen, stored(scheduler)) == ([None, 1, 2, 3, 4, None, None], [])


@STORED
def test_a_repeating_calls_next_tick_begins_with_none_after_a_lost_run(start, clock, store):
    body, first = Steps(3600), start(store=store)
    first.task("task", at_least_once=False)(body).schedule(key="a", every=100, after=0)
    clock.advance(1), kill(first, clock)
    (second := start(store=store)).task("task", at_least_once=False)(body)
    clock.advance(90)
    assert (outcomes(second), len(stored(second))) == (["lost"], 1)
    clock.advance(10)
    assert body.seen == [None, None]


@STORED
def test_an_unused_one_is_deleted_after_30_days_unless_its_work_may_go_on(start, clock, store):
    job, call = Steps(OSError()), Steps(RetryLater(40 * DAY), OSError())
    scheduler = start(fixed_rate("job", DAY, job), store=store)
    task = scheduler.task("task")(call)
    task.schedule(key="late"), task.schedule(key="gone"), clock.advance(1), task.unschedule("gone")
    task.schedule(key="daily", every=DAY), clock.advance(29.5 * DAY)
    assert len(stored(scheduler)) == 3
    clock.advance(2 * DAY)
    assert len(stored(scheduler)) == 1
    clock.advance(9 * DAY)
    assert ([each for each in call.seen if each], stored(scheduler)) == ([1], [])


def declare(scheduler, kind, body, **options):
    """Give one piece of work to a job or to a task."""
    if kind == "job":
        scheduler.jobs(fixed_rate("work", DAY, body, at_least_once=True, **options))
        return
    task = scheduler.task("work", **options)(body)
    if not scheduler.status()[0].runs:
        task.schedule(key="key", replace=False)


both = pytest.mark.parametrize("kind", ["job", "call"])


@STORED
@both
@pytest.mark.parametrize(("step", "runs"), [(1, 9), (0, 6)])
def test_a_death_after_a_new_checkpoint_does_not_count(start, clock, store, kind, step, runs):
    starts = []

    def body():
        starts.append(run := current_run())
        run.save_checkpoint((run.checkpoint or 0) + step)
        sleep(3600)

    for _ in range(9):
        declare(scheduler := start(store=store), kind, body)
        clock.advance(40), kill(scheduler, clock)
    assert len(starts) == runs


@STORED
@both
def test_the_first_read_waits_through_an_outage(start, clock, store, kind):
    seen = []

    def body():
        if current_run().attempt == 1:
            current_run().save_checkpoint("saved")
            raise OSError
        sleep(2), seen.append((current_run().checkpoint, clock.monotonic()))

    declare(scheduler := start(store=store), kind, body, retry=Retry(delay=1))
    clock.advance(2)
    with cut_off(scheduler):
        clock.advance(8)
    clock.advance(1)
    ((value, when),) = seen
    assert value == "saved" and when > 10


@STORED
@both
def test_that_wait_can_be_cancelled(start, clock, store, kind):
    def body():
        return sleep(1), current_run().checkpoint

    declare(scheduler := start(store=store), kind, body, max_execution_time=5)
    clock.advance(0)
    with cut_off(scheduler):
        clock.advance(6)
    clock.advance(1)
    assert outcomes(scheduler) == ["timeout"]


@STORED
@both
@pytest.mark.parametrize("has_read", [False, True])
@pytest.mark.parametrize("successor_takes", [0, 1000])
def test_a_frozen_run_neither_starts_afresh_nor_takes_over(
    start, clock, store, kind, has_read, successor_takes
):
    ends = []

    def frozen():
        run = current_run()
        assert not (has_read and run.checkpoint)
        deaf_sleep(100)
        run.claim.lease.expires = 2**62  # A suspended machine's clock would not show the freeze.
        with pytest.raises(JobCancelled):
            run.save_checkpoint("stale")
        ends.append("shut out")

    def successor():
        (run := current_run()).save_checkpoint(1), sleep(successor_takes), run.save_checkpoint(2)
        ends.append(run.checkpoint)

    declare(first := start(store=store), kind, frozen), clock.advance(1)
    with cut_off(first):
        declare(second := start(store=store), kind, successor), clock.advance(90)
    clock.advance(2000)
    assert (set(ends), stored(second)) == ({"shut out", 2}, [])
    assert outcomes(second) == ["lost", "success"]


@STORED
@both
def test_it_is_deleted_only_after_the_runs_end_is_stored(start, clock, store, kind):
    body = Steps(5)
    declare(first := start(store=store), kind, body), clock.advance(1)
    with cut_off(first):
        clock.advance(10)
        assert len(stored(first)) == 1
    clock.advance(20)
    assert (body.seen, stored(first)) == ([None], [])


@both
def test_saving_saves_and_then_raises_if_the_run_is_cancelled(start, clock, store, kind):
    seen = []

    def body():
        seen.append((run := current_run()).checkpoint)
        if run.attempt == 1:
            deaf_sleep(2), run.save_checkpoint("saved"), seen.append("went on")

    retry = Retry(on=BaseException)
    declare(start(store=store), kind, body, max_execution_time=1, retry=retry), clock.advance(10)
    assert seen == [None, "saved"]


@both
def test_a_run_that_uses_none_pays_nothing(start, clock, tmp_path, kind):
    store, asked = UnreliableStore(SQLiteStore(tmp_path / "jobs.db")), []
    store.loses_reply = lambda *request: asked.append(str(request))
    declare(scheduler := start(store=store), kind, lambda: None), clock.advance(100)
    assert outcomes(scheduler) == ["success"]
    assert "checkpoint" not in str(asked) and not store.requests["keys"]


def test_values_come_back_as_arguments_do_on_every_store(anywhere):
    value = {"day": date(2027, 1, 1), "$uuid": [Decimal("1.50"), b"\0", "é😀%s?\0" * 2000]}
    scheduler, seen = anywhere(keep=60), []

    @scheduler.task("é😀", retry=Retry(delay=0))
    def task():
        seen.append((run := current_run()).checkpoint)
        run.save_checkpoint(value)
        assert run.attempt == 2

    with scheduler:
        assert task.wait(task.enqueue(), PATIENCE).state == "succeeded"
    assert (seen, stored(scheduler)) == ([None, value], [])


@pytest.mark.parametrize(
    ("value", "words"), [("x" * 65_535, "over 65,536 bytes"), ({1}, "type set.*list")]
)
def test_a_value_that_cannot_be_stored_is_refused_and_loses_nothing(value, words):
    run = current_run()
    assert run.checkpoint is None
    run.save_checkpoint((1, "x" * 65_000))
    with pytest.raises(SchedulerConfigurationError, match=f"save_checkpoint: .*{words}"):
        run.save_checkpoint(value)
    assert run.checkpoint == [1, "x" * 65_000]


@STORED
@pytest.mark.parametrize("change", [{}, {"format": 2}, {"used_at": "damaged"}])
def test_format_1_opens_and_any_other_fails_the_run(make, clock, store, change):
    fixture, seen = json.loads((DATA / "checkpoint-format-1.json").read_text()), []
    scheduler = make(
        fixed_rate("job", DAY, lambda: seen.append(current_run().checkpoint)), store=store
    )
    with connect(scheduler) as connection:
        text = json.dumps(fixture["record"] | change)
        connection.swap([Write(fixture["key"], None, fixture["version"], text)])
    scheduler.start(), clock.advance(1)
    if change:
        assert "was left untouched" in scheduler.status()[0].history[0].error
    assert (seen, len(stored(scheduler))) == (([], 1) if change else ([[7, START.date()]], 0))


def test_it_works_in_an_eager_call(make):
    task, seen = (scheduler := make()).task("task"), []

    @task
    def count():
        while (done := current_run().checkpoint or 0) < 3:
            seen.append(done), current_run().save_checkpoint(done + 1)

    with eager(scheduler):
        count.enqueue(), count.enqueue()
    assert seen == [0, 1, 2] * 2


@STORED
def test_a_repeating_call_that_waited_under_a_limit_keeps_it_through_a_death(start, clock, store):
    ticks, body = [], Steps(1000)
    for is_first in (True, False):
        scheduler = start(store=store, concurrency=ConcurrencyLimit("one"))
        hog = scheduler.task("hog")(lambda: sleep(25))
        task = scheduler.task("task")(lambda: (ticks.append(current_run().scheduled_at), body()))
        if is_first:
            hog.enqueue(), task.schedule(key="a", every=10, after=1)
            clock.advance(30), kill(scheduler, clock)
    clock.advance(100)
    assert (body.seen[:2], ticks[1]) == ([None, 1], ticks[0])


@STORED
@pytest.mark.parametrize(("at_least_once", "seen"), [(True, [None, 1]), (False, [None])])
def test_a_run_that_is_queued_after_retry_later_has_begun(start, clock, store, at_least_once, seen):
    body = Steps(RetryLater(1))
    options = {"at_least_once": at_least_once, "rate_limit": RateLimit("slow", 1, per=20)}
    job = fixed_rate("job", 1000, body, **options)
    first = start(job, store=store)
    clock.advance(5), kill(first, clock)
    second = start(job, store=store)
    clock.advance(100)
    assert (body.seen, outcomes(second)[0]) == (seen, "lost")


def test_gathered_calls_outlast_a_save_that_could_not_write_them(start, clock, tmp_path):
    store = UnreliableStore(SQLiteStore(tmp_path / "jobs.db"))
    scheduler = start(store=store)
    mail = scheduler.task("mail", start_paused=True)(lambda number: None)

    @scheduler.task("task")
    def task():
        with scheduler.bulk():
            mail.enqueue(1)
            store.refused = {"put"}
            with pytest.raises(SchedulerError):
                current_run().save_checkpoint(1)
            store.refused = set()
            sleep(10), mail.enqueue(2), current_run().save_checkpoint(2)

    task.enqueue(), clock.advance(100)
    assert sorted(call.args for call in mail.calls()) == [(1,), (2,)]
