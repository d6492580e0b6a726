"""`ConcurrencyLimit`, on a virtual clock."""

import random
from datetime import timedelta

import pytest

from katalyst_threads import (
    ConcurrencyLimit,
    Retry,
    SchedulerConfigurationError,
    cron,
    current_run,
    fixed_delay,
    fixed_rate,
    one_time,
    sleep,
)
from katalyst_threads.stores import SQLiteStore
from support import PATIENCE, START, Body, nothing, outcomes
from support.calls import UnreliableStore

ONE, TWO = ConcurrencyLimit("limit"), ConcurrencyLimit("limit", 2)
HERE = ConcurrencyLimit("limit", per_process=True)
"""It asks no store while it waits, so a long wait is quick to test."""
AT_TEN = "10 0 0 * * ?"
KINDS = {
    "cron": lambda body, **more: cron("job", AT_TEN, body, **more),
    "fixed_rate": lambda body, **more: fixed_rate("job", 9000, body, initial_delay=10, **more),
    "fixed_delay": lambda body, **more: fixed_delay("job", 9000, body, initial_delay=10, **more),
    "one_time": lambda body, **more: one_time("job", body, at=at(10), **more),
}


def at(seconds):
    return START + timedelta(seconds=seconds)


def soon_after(seconds):
    """A process that waits for another's place asks twice a second."""
    return pytest.approx(seconds + 0.3, abs=0.31)


def hog(seconds, name="hog", after=0, **options):
    return one_time(name, lambda: sleep(seconds), at=at(after), **options)


def status(scheduler, name="job"):
    return next(each for each in scheduler.status() if each.name == name)


def declare(scheduler, kind, body, **options):
    """Add "job", which is due after ten seconds."""
    if kind == "task":
        scheduler.task("job", **options)(lambda: body()).schedule(at=at(10), key="key")
    else:
        scheduler.jobs(KINDS[kind](body, **options))
    return scheduler


@pytest.fixture(params=[*KINDS, "task"])
def kind(request):
    return request.param


@pytest.fixture
def shared(tmp_path):
    """Make one process's way to the store."""
    return lambda lease=30: UnreliableStore(SQLiteStore(tmp_path / "jobs.db"), lease)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_at_most_size_run_at_once(start, clock, store, size):
    body, limit = Body(clock, *[5] * 6), ConcurrencyLimit("limit", size)
    start(*(cron(f"job-{n}", AT_TEN, body, concurrency=limit) for n in range(6)), store=store)
    clock.advance(45)
    assert body.starts == [10 + 5 * (n // size) for n in range(6)]


def test_the_schedulers_limit_is_for_the_jobs_that_have_none(start, clock, store):
    plain, own = Body(clock), Body(clock)
    other = cron("own", AT_TEN, own, concurrency=ConcurrencyLimit("other"))
    start(hog(20), cron("job", AT_TEN, plain), other, concurrency=ONE, store=store)
    clock.advance(30)
    assert (plain.starts, own.starts) == ([20], [10])


def test_the_threads_of_a_task_share_its_limit(make, clock, store):
    scheduler, body = make(store=store), Body(clock, *[5] * 6)
    task = scheduler.task("job", threads=4, concurrency=TWO)(lambda: body())
    for _ in range(6):
        task.schedule()
    scheduler.start()
    clock.advance(20)
    assert body.starts == [0, 0, 5, 5, 10, 10]


@pytest.mark.parametrize(("limit", "began"), [(ONE, soon_after(20)), (HERE, 10)])
def test_it_holds_across_processes_unless_per_process(
    start, make, clock, shared, kind, limit, began
):
    start(hog(20), concurrency=limit, store=shared())
    declare(make(concurrency=limit, store=shared()), kind, body := Body(clock)).start()
    clock.advance(25)
    assert body.starts == [began]


def test_the_wait_is_no_part_of_the_run_and_no_problem(make, clock, store, kind):
    scheduler, body = make(hog(400), concurrency=HERE, store=store), Body(clock, 3)
    declare(scheduler, kind, body, max_execution_time=5).start()
    clock.advance(399)
    job, health = status(scheduler), scheduler.health()
    assert (job.state, job.running_for, job.process) == ("queued", None, None)
    assert health.problems == health.warnings == ()
    clock.advance(3)
    job = status(scheduler)
    assert (job.state, job.running_for) == (
        "running",
        timedelta(seconds=2),
    ) and scheduler.health().ok
    clock.advance(2)
    (run,) = status(scheduler).history
    assert (run.outcome, run.duration.total_seconds()) == ("success", 3)
    assert (run.scheduled_at, run.started_at) == (at(10), at(400))


@pytest.mark.parametrize("job", ["cron", "fixed_rate", "fixed_delay"])
def test_a_job_is_not_overdue_for_the_ticks_that_passed_in_its_wait(start, clock, store, job):
    body = Body(clock, 20)
    job = {
        "cron": cron("job", "10 * * * * ?", body),
        "fixed_rate": fixed_rate("job", 60, body, initial_delay=10),
        "fixed_delay": fixed_delay("job", 60, body, initial_delay=10),
    }[job]
    scheduler = start(hog(400), job, concurrency=HERE, store=store)
    clock.advance(399)
    assert scheduler.health().problems == ()
    clock.advance(10)
    assert status(scheduler).state == "running" and scheduler.health().problems == ()


def test_a_queued_thread_does_not_make_a_tasks_run_look_long(make, clock, store):
    scheduler = make(hog(200), concurrency=HERE, store=store)
    task = scheduler.task("job", threads=2, max_execution_time=20)(lambda: sleep(10))
    task.schedule(after=1)
    task.schedule(after=2)
    scheduler.start()
    clock.advance(203)
    assert status(scheduler).running_for == timedelta(seconds=3) and scheduler.health().ok


@pytest.mark.parametrize("kind", KINDS)
def test_a_queued_job_holds_its_lease_and_every_process_shows_it(make, clock, shared, kind):
    body = Body(clock)
    first = declare(make(hog(50), concurrency=HERE, store=shared(6)), kind, body).start()
    clock.advance(11)
    second = make(concurrency=HERE, store=shared(6))
    declare(second, kind, body).start()
    clock.advance(38)
    assert status(first).state == status(second).state == "queued"
    clock.advance(10)
    assert body.starts == [50]


def test_first_come_first_served(start, clock, store):
    order, names = [], list("dbeac")

    def body():
        order.append(current_run().name)
        sleep(1)

    greedy = fixed_rate("greedy", 0.5, body, initial_delay=0.5)
    jobs = [one_time(name, body, at=at(1 + n)) for n, name in enumerate(names)]
    start(hog(10), greedy, *jobs, concurrency=ONE, store=store)
    clock.advance(16.5)
    assert order == ["greedy", *names, "greedy"]


@pytest.mark.parametrize("at_least_once", [False, True])
def test_stop_ends_the_wait_with_the_tick_unspent(make, start, clock, shared, kind, at_least_once):
    body, store = Body(clock), shared()
    options = {"at_least_once": at_least_once}
    options |= {} if kind.startswith("fixed") else {"max_lateness": 5}
    start(hog(15), concurrency=ONE, store=store)
    first = declare(make(concurrency=ONE, store=store), kind, body, **options).start()
    clock.advance(12)
    assert first.close(PATIENCE) == () and status(first).runs == 0
    clock.advance(88)
    second = make(concurrency=ONE, store=store)
    if kind == "task":
        second.task("job", **options)(lambda: body())
    else:
        declare(second, kind, body, **options)
    second.start()
    clock.advance(5)
    job = status(second)
    assert body.starts == [100] and job.skipped == 0
    assert [(run.outcome, run.scheduled_at) for run in job.history] == [("success", at(10))]


def test_cancel_ends_the_wait_and_the_next_moves_up(make, clock, store, kind):
    body, behind = Body(clock), Body(clock)
    scheduler = make(hog(20), one_time("next", behind, at=at(11)), concurrency=ONE, store=store)
    declare(scheduler, kind, body).start()
    clock.advance(12)
    scheduler.handle("job").cancel()
    assert scheduler.handle("job").join(PATIENCE)
    clock.advance(10)
    assert (body.starts, behind.starts, status(scheduler).runs) == ([], [20], 0)


def test_a_replacement_takes_over_the_queued_tick(start, clock, store):
    old, new = Body(clock), Body(clock)
    scheduler = start(
        hog(30), cron("job", AT_TEN, old, max_lateness=5), concurrency=ONE, store=store
    )
    clock.advance(20)
    scheduler.jobs(cron("job", AT_TEN, new, max_lateness=5), replace=True)
    clock.advance(20)
    assert (old.starts, new.starts) == ([], [30])


def test_a_job_that_is_paused_in_the_queue_does_not_start(make, clock, store, kind):
    body, behind = Body(clock), Body(clock)
    scheduler = make(hog(20), one_time("next", behind, at=at(11)), concurrency=ONE, store=store)
    declare(scheduler, kind, body).start()
    clock.advance(12)
    scheduler.handle("job").pause()
    clock.advance(18)
    assert (body.starts, behind.starts, status(scheduler).state) == ([], [20], "paused")
    scheduler.handle("job").resume()
    clock.advance(6)
    assert len(body.starts) == (kind in ("one_time", "task"))  # A resume drops passed ticks.


def test_a_pause_from_another_process_reaches_the_queue(make, clock, shared, kind):
    body = Body(clock)
    declare(make(hog(20), concurrency=HERE, store=shared()), kind, body).start()
    shell = declare(make(store=shared()), kind, body)
    clock.advance(12)
    shell.handle("job").pause()
    clock.advance(18)
    assert body.starts == []


def test_a_dropped_tick_does_not_change_how_a_later_slow_run_ends(start, clock, store):
    body = Body(clock, 70)
    scheduler = start(hog(20), cron("job", "10 * * * * ?", body), concurrency=HERE, store=store)
    clock.advance(12)
    scheduler.handle("job").pause()
    clock.advance(18)
    scheduler.handle("job").resume()
    clock.advance(170)
    assert body.starts == [70, 190]


def test_the_match_that_a_wait_pushed_into_the_run_is_made_up(start, clock, store):
    body = Body(clock, 20)
    start(hog(60), cron("job", "10 * * * * ?", body), concurrency=HERE, store=store)
    clock.advance(135)
    assert body.starts == [60, 80, 130]


def test_a_manual_run_queues_too_even_in_a_pause(start, clock, store):
    body = Body(clock)
    scheduler = start(hog(5), cron("job", AT_TEN, body), concurrency=ONE, store=store)
    clock.advance(1)
    scheduler.handle("job").pause()
    scheduler.handle("job").run_now()
    clock.advance(20)
    assert body.starts == [5]


def test_a_queued_request_from_another_process_outlives_a_stop(make, start, clock, shared):
    job = cron("job", "0 0 12 * * ?", body := Body(clock), tags=["worker"])
    first = start(hog(20), job, concurrency=HERE, store=shared())
    clock.advance(1)
    make(job, store=shared(), skip_tags=["worker"]).handle("job").run_now()
    clock.advance(4)
    assert status(first).state == "queued"
    first.close(PATIENCE)
    start(job, store=shared())
    clock.advance(5)
    assert body.starts == [5]


def test_a_place_is_held_for_one_attempt(make, clock, store, kind):
    body = Body(clock, ValueError(), 2)
    scheduler = make(hog(100, after=11), concurrency=HERE, store=store)
    retry = Retry(attempts=2, delay=4, max_delay=4)
    declare(scheduler, kind, body, retry=retry, max_execution_time=5).start()
    clock.advance(110)
    assert status(scheduler).state == "queued" and scheduler.health().ok
    clock.advance(2)
    assert scheduler.health().ok
    clock.advance(3)
    (run,) = status(scheduler).history
    assert body.starts == [10, 111] and run.outcome == "success"
    assert run.duration.total_seconds() <= 6


def test_a_stop_while_a_retry_is_queued_lets_at_least_once_repeat(start, clock, shared):
    body = Body(clock, ValueError())
    job = cron("job", AT_TEN, body, retry=Retry(attempts=2, delay=4), at_least_once=True)
    first = start(hog(100, after=10.5), job, concurrency=HERE, store=shared())
    clock.advance(30)
    first.close(PATIENCE)
    second = start(job, store=shared())
    clock.advance(1)
    assert body.starts == [10, 30] and outcomes(second) == ["cancelled", "success"]


@pytest.mark.parametrize("part", [ValueError(), SystemExit(), 60])
def test_a_run_that_fails_or_times_out_frees_its_place(start, clock, store, part):
    failing = cron("job", AT_TEN, Body(clock, part), max_execution_time=1)
    start(failing, one_time("next", body := Body(clock), at=at(12)), concurrency=ONE, store=store)
    clock.advance(13)
    assert body.starts == [12]


@pytest.fixture
def queued_call(make, clock, store):
    """Give a task whose call "key" is queued until 30 s, and the list of its runs."""

    def queued_call(**when):
        scheduler, runs = make(hog(30), concurrency=ONE, store=store), []
        task = scheduler.task("job", max_lateness=5)(lambda n: runs.append((n, clock.monotonic())))
        task.schedule(1, key="key", **when)
        scheduler.start()
        clock.advance(12)
        assert task.get("key").state == "waiting" and status(scheduler).state == "queued"
        return scheduler, task, runs

    return queued_call


def test_a_call_that_is_unscheduled_leaves_the_queue(queued_call, clock):
    scheduler, task, runs = queued_call(after=10)
    assert task.unschedule("key")
    clock.advance(2)
    assert status(scheduler).state == "waiting"
    clock.advance(20)
    assert runs == [] and list(task.calls()) == []


@pytest.mark.parametrize("when", [12, 29.9])
def test_a_call_that_replaces_a_queued_one_is_not_made_late_by_it(queued_call, clock, when):
    _, task, runs = queued_call(after=10)
    clock.advance_to(at(when))
    task.schedule(2, key="key")
    clock.advance(25)
    assert runs == [(2, 30)]


@pytest.mark.parametrize("when", [12, 29.9])
def test_a_queued_repeating_call_runs_with_its_latest_arguments(queued_call, clock, when):
    _, task, runs = queued_call(cron=AT_TEN)
    clock.advance_to(at(when))
    task.schedule(2, key="key", cron=AT_TEN)
    clock.advance(25)
    assert runs == [(2, 30)]


def test_a_calls_extra_run_that_was_queued_at_a_stop_runs_once(make, clock, shared):
    body, first, second = (
        Body(clock),
        make(hog(50), concurrency=HERE, store=shared()),
        make(store=shared()),
    )
    task = first.task("job")(lambda: body())
    second.task("job")(lambda: body())
    task.schedule(key="key", cron=AT_TEN)
    first.start()
    clock.advance(1)
    task.run_now("key")
    clock.advance(1)
    assert status(first).state == "queued"
    first.close(PATIENCE)
    clock.advance(18)
    second.start()
    clock.advance(5)
    assert body.starts == [20, 20]  # The extra run, and the tick.


def test_one_name_with_two_sizes_is_refused(make):
    first, second = (cron(f"job-{n.size}", AT_TEN, nothing, concurrency=n) for n in (ONE, TWO))
    for attempt in (
        lambda: make(first, second),
        lambda: make(first).jobs(second),
        lambda: make(second, concurrency=ONE),
        lambda: make(first).task("task", concurrency=TWO)(nothing),
    ):
        with pytest.raises(SchedulerConfigurationError, match="Make them the same"):
            attempt()


def test_processes_that_disagree_each_apply_their_own_size(start, clock, shared):
    small, large = Body(clock), Body(clock, 5)
    start(hog(20), one_time("large", large, at=at(10)), concurrency=TWO, store=shared())
    start(one_time("small", small, at=at(5)), concurrency=ONE, store=shared())
    clock.advance(25)
    assert (large.starts, small.starts) == ([10], [soon_after(20)])


def test_a_busy_process_does_not_starve_another(start, clock, shared):
    busy = [fixed_rate(f"busy-{n}", 0.5, lambda: sleep(1)) for n in range(3)]
    start(*busy, concurrency=ONE, store=shared())
    start(one_time("job", body := Body(clock), at=at(2.5)), concurrency=ONE, store=shared())
    clock.advance(6)
    assert body.starts == [soon_after(3)]


@pytest.mark.parametrize("step", [0, -3600])
def test_the_place_of_a_dead_process_is_free_after_a_lease(start, clock, shared, step):
    holder = start(hog(100), concurrency=ONE, store=(cut := shared(6)))
    clock.advance(0.5)
    start(fixed_rate("job", 9000, body := Body(clock)), concurrency=ONE, store=shared(6))
    clock.advance(0.5)
    cut.down = True
    clock.jump(step)
    clock.advance(10)
    assert body.starts == [pytest.approx(6.7, abs=0.8)]
    cut.down = False
    clock.advance(3)
    assert outcomes(holder) == ["lost"]


@pytest.mark.parametrize("step", [0, -3600])
def test_a_process_that_dies_in_the_queue_does_not_keep_its_turn(start, clock, shared, step):
    start(hog(3), concurrency=ONE, store=shared())
    start(hog(1, "dead", after=1), concurrency=ONE, store=(cut := shared()))
    start(one_time("job", body := Body(clock), at=at(1.5)), concurrency=ONE, store=shared())
    clock.advance(2)
    cut.down = True
    clock.jump(step)
    clock.advance(4)
    assert len(body.starts) == 1


def test_a_tick_whose_process_dies_in_the_queue_is_not_lost(make, clock, shared, kind):
    body, cut = Body(clock), shared(6)
    options = {} if kind.startswith("fixed") else {"max_lateness": 2}
    declare(make(hog(100), concurrency=HERE, store=cut), kind, body, **options).start()
    clock.advance(11)
    cut.down, second = True, make(store=shared(6))
    if kind == "task":
        second.task("job", **options)(lambda: body())
    else:
        declare(second, kind, body, **options)
    second.start()
    clock.advance(10)
    assert [(run.outcome, run.scheduled_at) for run in status(second).history] == [
        ("success", at(10))
    ]


@pytest.mark.parametrize("step", [3600, -3600])
def test_a_step_of_the_clock_frees_no_place_of_a_live_process(start, clock, shared, step):
    start(hog(20), concurrency=ONE, store=shared(6))
    start(one_time("job", body := Body(clock), at=at(1)), concurrency=ONE, store=shared(6))
    clock.advance(5)
    clock.jump(step)
    clock.advance(20)
    assert body.starts == [soon_after(20)]


def test_a_run_starts_at_the_true_time_after_a_step_in_its_wait(make, clock, store, kind):
    scheduler = make(hog(20), concurrency=HERE, store=store)
    declare(scheduler, kind, Body(clock, 3), max_execution_time=5).start()
    clock.advance(12)
    clock.jump(600)
    clock.advance(9)
    if store:
        elsewhere = make(store=store)
        elsewhere.task("job")(nothing) if kind == "task" else declare(elsewhere, kind, nothing)
        assert status(elsewhere).running_for == timedelta(seconds=1)
    clock.advance(3)
    assert [run.started_at for run in status(scheduler).history] == [at(620)]


@pytest.mark.parametrize("back_at", [16, 40])
def test_an_outage_in_the_wait_loses_no_tick_and_leaks_no_place(make, clock, shared, kind, back_at):
    body, store = Body(clock), shared(18)
    options = {} if kind.startswith("fixed") else {"max_lateness": 2}
    declare(make(hog(14), concurrency=ONE, store=store), kind, body, **options).start()
    clock.advance(12)
    store.down = True
    clock.advance_to(at(back_at))
    store.down = False
    clock.advance(10)
    assert body.starts == [pytest.approx(back_at + 1.5, abs=1.5)]


@pytest.mark.parametrize("kind", ["cron", "task"])
def test_a_tick_is_exempt_though_an_outage_kept_its_wait_from_being_noted(
    make, clock, shared, kind
):
    body, store = Body(clock), shared(6)

    def go_down_after_the_claim(name, *args):
        is_claim = name == "advance" or (name == "swap" and args[0][0].key == "default:job")
        store.down = is_claim and clock.monotonic() == 10

    declare(make(hog(100), concurrency=HERE, store=store), kind, body, max_lateness=2).start()
    clock.advance(9.9)
    store.loses_reply = go_down_after_the_claim
    clock.advance(3)
    store.down = False
    clock.advance(90)
    assert body.starts == [100]


def test_a_place_that_ran_out_before_the_body_began_is_not_used(start, clock, shared):
    store, seen, frozen = shared(6), [], []

    def freeze_after_taking(name, *args):
        if name == "swap" and "\tlimit\t" in args[0][0].key and not frozen:
            frozen.append(True)
            clock._timeline.now += 6_000_000

    store.loses_reply = freeze_after_taking
    job = fixed_rate("job", 9000, lambda: seen.append(current_run().cancelled), per_process=True)
    start(job, concurrency=ONE, store=store)
    clock.advance(10)
    assert frozen and seen == [False]


@pytest.mark.parametrize("seed", range(4))
def test_lost_replies_break_no_limit_and_lose_no_tick(make, clock, shared, seed):
    rng, running, most, ran = random.Random(seed), set(), [], []

    def body():
        run = current_run()
        running.add(name := run.key or run.name)
        most.append(len(running))
        try:
            sleep(2)
            ran.append(name)
        finally:
            running.discard(name)

    stores = [shared() for _ in range(3)]
    for store in stores:
        jobs = [cron(f"job-{n}", "1 0 0 * * ?", body) for n in range(8)]
        scheduler = make(*jobs, concurrency=TWO, store=store)
        task = scheduler.task("task", threads=2)(body)
        for n in range(6):
            task.schedule(key=f"call-{n}", after=1)
        scheduler.start()
    for store in stores:
        store.loses_reply = lambda *_: rng.random() < 0.15
    clock.advance(20)
    for store in stores:
        store.loses_reply = lambda *_: False
    clock.advance(30)
    assert max(most) == 2 and len(ran) == len(set(ran)) == 14
