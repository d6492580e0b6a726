"""Attempts are spaced evenly, in one process and across many."""

import bisect
import itertools
from collections import Counter

import pytest

from katalyst_threads import (
    ConcurrencyLimit,
    RateLimit,
    Retry,
    RetryLater,
    SchedulerConfigurationError,
    current_run,
    fixed_delay,
    one_time,
    sleep,
)
from support import Body, nothing
from support.cluster import Cluster, kill, link_of, overwrite

PSP, SLOW = RateLimit("psp", 50), RateLimit("slow", 1, per=100)


@pytest.fixture
def process(make, servers, monkeypatch):
    servers("sqlite").empty()
    return Cluster(make, servers("sqlite"), monkeypatch)


def fill(scheduler, task, count):
    with scheduler.bulk():
        for _ in range(count):
            task.enqueue()


def in_any_second(starts, since, until):
    """Give the fewest and the most starts in a second."""
    edges = [since + step / 100 for step in range(int((until - since - 1) * 100))]
    starts = sorted(starts)
    counts = [bisect.bisect(starts, e + 1) - bisect.bisect(starts, e) for e in edges]
    return min(counts), max(counts)


def test_attempts_are_spaced_evenly_and_idle_time_earns_no_burst(start, clock, store):
    body, scheduler = Body(clock), start(store=store)
    task = scheduler.task("task", threads=4, rate_limit=RateLimit("psp", 10, per=5))(body)
    fill(scheduler, task, 4), clock.advance(100), fill(scheduler, task, 3), clock.advance(100)
    assert body.starts == [0, 0.5, 1, 1.5, 100, 100.5, 101]


def test_eight_processes_share_the_rate_and_one_that_dies_costs_under_a_second(process, clock):
    starts, by = [], Counter()

    def body():
        starts.append(clock.monotonic()), by.update([current_run().scheduler]), sleep(0.1)

    workers = [process() for _ in range(8)]
    tasks = [each.task("task", threads=4, rate_limit=PSP)(body) for each in workers]
    fill(workers[0], tasks[0], 800), [each.start() for each in workers], clock.advance(8)
    fewest, most = in_any_second(starts, 0, 8)
    assert 49 <= fewest <= most <= 51 and min(by[each] for each in workers) > 400 / 8 / 2
    kill(workers[0]), kill(workers[1]), clock.advance(5)
    assert 13 * 50 - 50 <= len(starts) <= 13 * 50 + 1


def test_tasks_and_jobs_that_share_a_limit_take_turns(start, clock, store):
    names, scheduler = [], start(store=store)

    def body():
        names.append(current_run().name)

    scheduler.jobs(fixed_delay("job", 0.001, body, rate_limit=PSP))
    for name, threads in (("many", 16), ("few", 1)):
        fill(scheduler, scheduler.task(name, threads=threads, rate_limit=PSP)(body), 200)
    clock.advance(3)
    assert all(45 <= count <= 55 for count in Counter(names).values()) and len(set(names)) == 3


def test_tasks_in_different_processes_take_turns_at_a_slow_rate(process, clock):
    names = []
    for name in "ab":
        scheduler = process(poll=None)
        task = scheduler.task(name, rate_limit=RateLimit("slow", 1, per=10))(names.append)
        [task.enqueue(name) for _ in range(100)], scheduler.start()
    clock.advance(995)
    assert len(names) == 100 and 20 < names.count("a") < 80


def test_retries_and_postponed_runs_take_turns_too(start, clock, store):
    job, call = Body(clock, OSError(), RetryLater(0)), Body(clock, OSError(), RetryLater(0))
    options = {"rate_limit": SLOW, "retry": Retry(delay=0)}
    scheduler = start(one_time("job", job, **options), store=store)
    scheduler.task("task", **options)(call).enqueue(), clock.advance(1000)
    assert sorted(job.starts + call.starts) == [0, 100, 200, 300, 400, 500]


def test_a_call_that_waits_is_not_claimed_late_or_overdue_but_is_backlog(process, clock):
    worker, web, body = process(), process(), Body(clock)
    options = {"rate_limit": SLOW, "max_lateness": 5, "max_backlog": 1500}
    worker.task("task", **options)(body)
    fill(web, task := web.task("task", **options)(nothing), 30), worker.start()
    clock.advance(1250)
    (status,) = web.status()
    assert (status.state, status.backlog.seconds, status.failed_calls) == ("queued", 1250, 0)
    assert {(call.state, call.attempts) for call in task.calls()} == {("waiting", 0)}
    assert (worker.health().problems, web.health().warnings) == ((), ())
    clock.advance(300)
    assert "max_backlog" in worker.health().problems[0]
    clock.advance(2000)
    assert (len(body.starts), worker.status()[0].state) == (30, "waiting")


def test_a_job_that_waits_is_queued_and_a_stop_ends_the_wait(start, clock, store):
    body = Body(clock)
    jobs = [one_time(name, body, rate_limit=SLOW, initial_delay=n) for n, name in enumerate("ab")]
    scheduler = start(*jobs, store=store)
    clock.advance(50)
    assert scheduler.status()[1].state == "queued"
    assert (scheduler.close(), body.starts) == ((), [0])


def test_a_paused_task_uses_no_turn(start, clock, store):
    scheduler, paused, other = start(store=store), Body(clock), Body(clock)
    fill(scheduler, scheduler.task("paused", rate_limit=SLOW)(paused), 5), clock.advance(1)
    scheduler.handle("paused").pause()
    fill(scheduler, scheduler.task("other", rate_limit=SLOW)(other), 2), clock.advance(1000)
    assert (paused.starts, other.starts) == ([0], [100, 200])


def test_with_a_concurrency_limit_both_hold_and_a_long_wait_takes_no_place(start, clock, store):
    scheduler = start(store=store, concurrency=ConcurrencyLimit("one"))
    rated, plain = Body(clock), Body(clock, 10, 200)
    fill(scheduler, scheduler.task("rated", threads=3, rate_limit=SLOW)(rated), 4)
    task = scheduler.task("plain")(plain)
    task.schedule(after=20), task.schedule(after=150), clock.advance(1000)
    assert plain.starts == pytest.approx([20, 150], abs=1)
    assert len(rated.starts) == 4 and not any(150 < each < 350 for each in rated.starts)
    assert min(b - a for a, b in itertools.pairwise(rated.starts)) >= 90


def test_nothing_starts_during_an_outage_and_no_burst_follows(process, clock):
    worker, body = process(), Body(clock)
    fill(worker, worker.task("task", threads=8, rate_limit=PSP)(body), 300)
    worker.start(), clock.advance(1)
    link_of(worker).down = True
    clock.advance(5)
    link_of(worker).down = False
    clock.advance(20)
    assert len(body.starts) == 300 and in_any_second(body.starts, 0, 20)[1] <= 51


def test_a_damaged_limit_begins_again(process, clock):
    overwrite(process.server, "default:\trate\tpsp", "damaged")
    worker, body = process(), Body(clock)
    fill(worker, worker.task("task", rate_limit=PSP)(body), 2), worker.start(), clock.advance(1)
    assert body.starts == [0, 0.02]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(("psp", 0.5), "raise per"), (("psp", 1, 0), "per"), ((" ", 1), "name"), ((50, 1), "name")],
)
def test_a_wrong_limit_is_refused(arguments, words):
    with pytest.raises(SchedulerConfigurationError, match=words):
        RateLimit(*arguments)


def test_celerys_text_and_two_limits_of_one_name_are_refused(make):
    with pytest.raises(SchedulerConfigurationError, match=r"RateLimit\('psp', 100, per=60\)"):
        one_time("job", nothing, rate_limit="100/m")
    scheduler = make(one_time("job", nothing, rate_limit=PSP, concurrency=ConcurrencyLimit("psp")))
    with pytest.raises(SchedulerConfigurationError, match="Make them the same"):
        scheduler.task("task", rate_limit=RateLimit("psp", 51))(nothing)


def test_a_process_keeps_to_its_own_rate_beside_one_with_a_faster(process, clock):
    slow, fast, body = process(), process(), Body(clock)
    task = slow.task("slow", rate_limit=RateLimit("psp", 1, per=100))(body)
    other = fast.task("fast", rate_limit=PSP)(nothing)
    slow.start(), fast.start()
    for _ in range(3):
        task.enqueue(), clock.advance(2), other.enqueue(), clock.advance(2)
    clock.advance(300)
    assert len(body.starts) == 3
    assert min(b - a for a, b in itertools.pairwise(body.starts)) >= 99


@pytest.mark.parametrize("threads", [1, 4])
def test_a_stop_ends_a_tasks_wait_for_its_turn(start, clock, store, threads):
    scheduler, body = start(store=store), Body(clock)
    fill(scheduler, scheduler.task("task", threads=threads, rate_limit=SLOW)(body), 9)
    clock.advance(50)
    assert (scheduler.close(), body.starts, clock.monotonic()) == ((), [0], 50)
