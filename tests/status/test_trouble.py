"""Trouble shows while it is happening, and the same in every process."""

from contextlib import nullcontext
from datetime import timedelta

import pytest

from katalyst_threads import Retry, fixed_rate
from support import START, Body, boom, eventually, needs, nothing

MINUTE, HOUR = timedelta(minutes=1), timedelta(hours=1)


@pytest.fixture
def both(start, make, store):
    """Declare something in a worker and in a reader, and give a function that asks them both."""

    def both(declare):
        schedulers = [start(store=store), *([make(store=store)] if store else [])]
        declared = [declare(each) for each in schedulers]

        def ask(question):
            answers = [question(each.status()[0], each.health()) for each in schedulers]
            assert answers[0] == answers[-1]
            return answers[0]

        ask.declared, ask.worker = declared[0], schedulers[0]
        return ask

    return both


def retry_facts(status, health):
    attempt = status.retrying
    warnings = [each for each in health.warnings if "with no success" in each]
    return (
        status.failed_attempts,
        attempt and (attempt.attempt, "boom" in attempt.traceback),
        len(warnings),
    )


def job_problems(status, health):
    return [each for each in health.problems if each.startswith("Job")]


def test_a_job_that_retries_says_so(both, clock):
    body = Body(clock, *[ValueError("boom")] * 3)
    ask = both(
        lambda e: e.fixed_rate("job", HOUR, retry=Retry(attempts=9, delay=25, factor=1))(body)
    )
    clock.advance(1)
    assert ask(retry_facts) == (1, (1, True), 0)
    assert ask(lambda status, _: (status.next_run_at, status.backlog)) == (
        START + timedelta(seconds=25),
        None,
    )
    clock.advance(60)
    assert ask(retry_facts) == (3, (3, True), 1)
    clock.advance(20)
    assert ask(retry_facts) == (3, None, 0)
    assert ask(lambda status, _: (status.next_run_at, status.failures)) == (START + HOUR, 0)


def test_a_runs_last_failed_attempt_counts_too(both, clock):
    ask = both(lambda e: e.fixed_rate("job", HOUR, retry=Retry(attempts=3))(boom))
    clock.advance(10)
    assert ask(retry_facts) == (3, None, 0)


def test_a_task_that_retries_says_so_until_an_attempt_succeeds(both, clock):
    ask = both(
        lambda e: e.task("task", retry=Retry(attempts=99, delay=25, factor=1))(
            lambda ok: ok or boom()
        )
    )
    for _ in range(30):
        ask.declared.enqueue(False)
    clock.advance(1)
    assert ask(retry_facts) == (30, (1, True), 0)
    clock.advance(60)
    assert ask(retry_facts) == (90, (3, True), 1)
    ask.declared.enqueue(True), clock.advance(1)
    assert ask(retry_facts) == (90, None, 0)
    clock.advance(14)
    assert ask(retry_facts) == (120, (4, True), 0)


def test_a_task_stops_retrying_when_nothing_waits_for_a_retry(both, clock):
    ask = both(lambda e: e.task("task", retry=Retry(attempts=2, delay=10))(boom))
    (
        ask.declared.schedule(key="ends"),
        ask.declared.schedule(key="removed", after=5),
        clock.advance(11),
    )
    assert ask(lambda status, _: status.retrying.key) == "removed"
    ask.declared.unschedule("removed")
    assert ask(retry_facts) == (3, None, 0)


@pytest.mark.parametrize("max_backlog", [None, 20 * MINUTE])
def test_a_backlog_is_a_warning_and_past_max_backlog_a_problem(both, clock, max_backlog):
    ask = both(lambda e: e.task("task", max_backlog=max_backlog)(Body(clock, *[30] * 99)))

    def backlog(status, health):
        counts = [
            sum("backlog" in each for each in texts) for texts in (health.warnings, health.problems)
        ]
        return status.backlog, *counts

    assert ask(backlog) == (timedelta(0), 0, 0)
    for _ in range(50):
        ask.declared.schedule(priority=-1)
    clock.advance(15 * MINUTE)
    assert ask(backlog) == (15 * MINUTE, 0, 0)
    clock.advance(MINUTE)
    assert ask(backlog) == (16 * MINUTE, 1, 0)
    clock.advance(5 * MINUTE)
    assert ask(backlog) == (21 * MINUTE, int(not max_backlog), int(bool(max_backlog)))
    clock.advance(5 * MINUTE)
    assert ask(backlog) == (timedelta(0), 0, 0)


def test_every_store_gives_the_same_in_another_process(make, server):
    worker, reader = (make(clock=None, store=server.store()) for _ in range(2))
    for each in (reader, worker):
        each.fixed_rate("job", HOUR, retry=Retry(delay=HOUR))(boom)
        task = each.task("task", retry=Retry(delay=HOUR))(boom)
    task.schedule(priority=1), worker.start()
    for each in (worker, reader):
        eventually(
            lambda e=each: (
                [retry_facts(s, e.health()) for s in e.status()] == [(1, (1, True), 0)] * 2
            )
        )


@pytest.mark.parametrize("ending", ["an hour", "no failed call"])
def test_a_tasks_failures_in_a_row_stop_being_a_problem(both, clock, ending):
    ask = both(lambda e: e.task("task")(boom))
    keys = [ask.declared.enqueue() for _ in range(3)]
    clock.advance(59 * MINUTE), ask.declared.unschedule(keys.pop())
    assert ask(job_problems) == ['Job "task" has failed 3 times in a row.']
    clock.advance(MINUTE) if ending == "an hour" else list(map(ask.declared.unschedule, keys))
    assert ask(job_problems) == []


def test_a_repeating_call_that_keeps_failing_stays_a_problem(both, clock):
    ask = both(lambda e: e.task("task")(boom))
    ask.declared.schedule(key="a", every=MINUTE), clock.advance(2 * HOUR + MINUTE / 2)
    assert len(ask(job_problems)) == 1


def test_a_tasks_failure_is_one_error_an_hour_with_a_count(start, clock, logs):
    @start().task("task", threads=4)
    def task(error):
        if error:
            raise {"key": KeyError, "value": ValueError}[error]

    for _ in range(100):
        task.enqueue("key"), task.enqueue(None), task.enqueue("value"), clock.advance(1)
    assert len(logs.at("ERROR")) == 2
    clock.advance(HOUR), task.enqueue("key"), clock.advance(0)
    assert "(99 more like it since the last ERROR)" in logs.at("ERROR")[2]


def deep(message):
    raise ValueError(message)


@pytest.mark.parametrize(
    "message", ["x" * 11_000, "line\n" * 3000, "x" * 50_000], ids=["long", "many lines", "huge"]
)
@pytest.mark.parametrize("wrap", ["alone", "caused", "grouped"])
def test_a_long_message_is_cut_and_the_frames_are_kept(start, clock, message, wrap):
    def body():
        try:
            deep(message)
        except ValueError as error:
            if wrap == "alone":
                raise
            if wrap == "caused":
                raise KeyError(message) from error
            raise ExceptionGroup("several", [error]) from None

    scheduler = start(fixed_rate("job", 10, body), around=[nullcontext])
    clock.advance(0)
    text = scheduler.status()[0].history[0].traceback
    assert "in body" in text and "in deep" in text and "ValueError" in text
    assert "Traceback" in text[:40] and "katalyst_threads" not in text and len(text) < 5000


@pytest.mark.parametrize("kind", ["job", "task"])
def test_the_first_failure_of_a_streak_is_kept_with_its_traceback(both, clock, kind):
    body = Body(clock, OSError("old"), *[0] * 25, KeyError("cause"), *[ValueError()] * 45)
    ask = both(lambda e: (e.task("task") if kind == "task" else e.fixed_rate("job", 1))(body))

    def run(count):
        for _ in range(count * (kind == "task")):
            ask.declared.enqueue()
        clock.advance(count - 0.001)

    def first(status, _):
        return status.first_failure and (
            status.first_failure.count,
            status.first_failure.traceback[-7:],
        )

    run(1), run(25), run(46)
    assert (
        ask(first) == (27, "'cause'")
        and ask(lambda status, _: status.recent_failures[0].count) == 53
    )
    run(1)
    assert ask(first) is None


def test_the_count_and_the_backlog_are_metrics(start, clock):
    collector = needs("katalyst_threads.prometheus").SchedulerCollector(scheduler := start())
    scheduler.fixed_rate("job", HOUR, retry=Retry(delay=HOUR))(boom)
    scheduler.task("task", start_paused=True)(nothing).enqueue(), clock.advance(7)
    samples = {
        (e.name, e.labels.get("job_name")): e.value for m in collector.collect() for e in m.samples
    }
    assert samples["katalyst_job_failed_attempts_total", "job"] == 1
    assert samples["katalyst_job_backlog_seconds", "task"] == 7
    assert ("katalyst_job_backlog_seconds", "job") not in samples
