import itertools
import signal
import threading
from datetime import timedelta

import pytest

from katalyst_threads import (
    JobNotFoundError,
    SchedulerConfigurationError,
    SchedulerStateError,
    cron,
    fixed_rate,
    one_time,
    sleep,
)
from katalyst_threads.testing import VirtualClock
from support import PATIENCE, START, Body, nothing, outcomes


def names(scheduler):
    return [each.name for each in scheduler.status()]


def test_start_is_idempotent_and_installs_no_handler(make, clock):
    body, handler = Body(clock), signal.getsignal(signal.SIGTERM)
    scheduler = make(one_time("job", body))
    assert not scheduler.is_running
    with scheduler as entered:
        assert entered is scheduler.start() is scheduler
        assert scheduler.is_running and signal.getsignal(signal.SIGTERM) is handler
        clock.advance(0)
    assert (body.starts, scheduler.is_running) == ([0], False)


def test_a_stopped_scheduler_refuses_jobs_and_start(make):
    scheduler = make()
    scheduler.stop()
    for call in (scheduler.start, lambda: scheduler.jobs(one_time("job", nothing))):
        with pytest.raises(SchedulerStateError, match="copy"):
            call()


@pytest.mark.parametrize("group", [["new", "taken"], ["new", "new"]])
def test_a_refused_group_registers_nothing(start, clock, group):
    body = Body(clock)
    scheduler = start(fixed_rate("taken", 1, nothing))
    with pytest.raises(SchedulerConfigurationError, match=group[1]):
        scheduler.jobs(*(one_time(name, body) for name in group))
    clock.advance(1)
    assert (names(scheduler), body.starts) == (["taken"], [])


def test_a_list_of_jobs_gets_a_hint(make):
    with pytest.raises(SchedulerConfigurationError, match=r"jobs\(\*my_jobs\)"):
        make().jobs([one_time("job", nothing)])


@pytest.mark.parametrize("started", [False, True])
def test_a_failure_to_start_a_thread_leaves_nothing_behind(make, clock, monkeypatch, started):
    body, scheduler = Body(clock), make()
    jobs = [one_time(name, body) for name in "abcd"]
    scheduler.start() if started else scheduler.jobs(*jobs)
    attempt = (lambda: scheduler.jobs(*jobs)) if started else scheduler.start
    threads, calls, real_start = (
        set(threading.enumerate()),
        itertools.count(),
        threading.Thread.start,
    )

    def failing_start(thread):
        if next(calls) == 3:
            raise RuntimeError("can't start new thread")
        real_start(thread)

    monkeypatch.setattr(threading.Thread, "start", failing_start)
    with pytest.raises(SchedulerStateError, match="No thread could be started"):
        attempt()
    assert (set(threading.enumerate()) - threads, body.starts) == (set(), [])
    attempt()
    clock.advance(0)
    assert body.starts == [0] * 4


class TestRun:
    def test_it_ends_with_the_last_job_and_restores_the_handlers(self, make):
        before = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
        scheduler = make(one_time("job", nothing), clock=None)
        scheduler.run()
        assert (outcomes(scheduler), scheduler.is_running) == (["success"], False)
        assert (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)) == before

    def test_it_ends_on_the_event_even_off_the_main_thread(self, make):
        done = threading.Event()
        scheduler = make(fixed_rate("job", 1000, done.set), clock=None)
        thread = threading.Thread(target=scheduler.run, args=(done,))
        thread.start()
        thread.join(PATIENCE)
        assert scheduler.handle("job").is_completed

    @pytest.mark.parametrize("call", ["stop", "close"])
    def test_a_job_can_end_it(self, make, call):
        scheduler = make(clock=None)
        scheduler.jobs(
            fixed_rate("job", 1000, getattr(scheduler, call)), fixed_rate("other", 1000, nothing)
        )
        scheduler.run()
        assert outcomes(scheduler) == ["success"]

    def test_with_no_jobs_it_says_so(self, make, logs):
        make().run()
        assert "no jobs registered" in logs.at("WARNING")[0]


class TestClose:
    def test_stop_only_signals(self, start, gate):
        scheduler = start(one_time("job", gate), clock=None)
        gate.reached()
        scheduler.stop()
        handle = scheduler.handle("job")
        assert (handle.is_cancelled, handle.is_completed, scheduler.is_running) == (
            True,
            False,
            False,
        )

    def test_it_names_and_shows_what_is_still_running_and_can_be_repeated(self, start, gate, logs):
        def stuck_body():
            gate()

        scheduler = start(
            one_time("stuck", stuck_body),
            fixed_rate("idle", 99, nothing, initial_delay=99),
            clock=None,
            grace=0.05,
        )
        gate.reached()
        assert scheduler.close() == scheduler.close(0) == ("stuck",)
        assert "in stuck_body" in logs.at("WARNING")[0]
        gate.open()
        assert scheduler.close(None) == ()

    def test_a_grace_of_none_outlasts_the_schedulers_own(self, start, gate):
        scheduler = start(one_time("job", gate), clock=None, grace=0)
        gate.reached()
        opener = threading.Timer(0.1, gate.open)
        opener.start()
        assert scheduler.close(None) == ()
        opener.join()

    def test_it_logs_a_one_time_job_that_never_ran(self, start, clock, logs):
        scheduler = start(
            *(
                one_time(name, nothing, initial_delay=delay)
                for name, delay in [("ran", 0), ("dropped", 9), ("unwanted", 9)]
            )
        )
        clock.advance(1)
        scheduler.handle("unwanted").cancel()
        scheduler.close()
        scheduler.close()
        assert [each.split('"')[1] for each in logs.at("WARNING")] == ["dropped"]

    def test_it_forgets_no_job_however_many(self, start, logs):
        scheduler = start(*(one_time(f"job-{n}", nothing, initial_delay=9) for n in range(1100)))
        scheduler.stop()
        scheduler.close(PATIENCE)
        assert len(logs.at("WARNING")) == len(scheduler.copy().status()) == 1100

    def test_it_leaves_no_thread(self, start, clock):
        before = set(threading.enumerate())
        scheduler = start(fixed_rate("a", 1, lambda: sleep(50)), cron("b", "0 0 2 * * ?", nothing))
        clock.advance(1)
        scheduler.close()
        assert set(threading.enumerate()) <= before


class TestLookUp:
    def test_by_name_and_by_tag(self, make):
        scheduler = make(
            one_time("a", nothing, tags="io"), one_time("b", nothing, tags=["io", "db"])
        )
        assert scheduler.handle("b") == scheduler.handle(tag="db")
        assert scheduler.handle(tag="io").names == ("a", "b")

    @pytest.mark.parametrize(
        ("arguments", "hint"),
        [({"name": "Nightly"}, "Did you mean 'nightly'"), ({"tag": "db"}, "There are none")],
    )
    def test_a_miss_gives_a_hint(self, make, arguments, hint):
        with pytest.raises(JobNotFoundError, match=hint):
            make(one_time("nightly", nothing)).handle(**arguments)

    def test_the_latest_thousand_finished_jobs_are_kept(self, start):
        scheduler = start()
        for number in range(1002):
            scheduler.jobs(one_time(f"job-{number}", nothing)).join()
        assert names(scheduler) == [f"job-{number}" for number in range(2, 1002)]
        assert scheduler.handle("job-2").is_completed

    def test_a_cancelled_name_is_free_and_its_successor_waits(self, start, gate):
        scheduler = start(one_time("job", gate), clock=None)
        gate.reached()
        scheduler.handle("job").cancel()
        assert scheduler.jobs(one_time("job", nothing)).cancel_and_join(PATIENCE)
        third = scheduler.jobs(one_time("job", nothing))
        assert not third.wait_for_runs(1, 0.1)
        gate.open()
        assert third.wait_for_runs(1, PATIENCE)


class TestCopy:
    def test_it_is_unstarted_and_has_the_same_jobs_and_settings(self, make, tmp_path):
        heard, clock = [], VirtualClock(START)
        original = make(
            cron("nightly", "0 0 2 * * ?", nothing),
            one_time("other", nothing),
            clock=None,
            time_zone="Asia/Tokyo",
            listeners=[heard.append],
            store=f"sqlite:///{tmp_path}/jobs.db",
        )
        assert names(original.copy()) == ["nightly", "other"]
        with original.copy(["nightly"], clock=clock):
            clock.advance(timedelta(days=1))
        assert [(run.name, run.started_at.hour) for run in heard] == [("nightly", 17)]
        assert (original.is_running, list(tmp_path.iterdir())) == (False, [])

    def test_it_has_the_store_that_it_is_given(self, make, clock, tmp_path):
        body, store = Body(clock), f"sqlite:///{tmp_path}/jobs.db"
        original = make(fixed_rate("job", 10, body))
        with original.copy(store=store), original.copy(store=store):
            clock.advance(10)
        assert body.starts == [0, 10]

    def test_a_closed_scheduler_can_be_copied_without_what_was_cancelled(self, start):
        scheduler = start(fixed_rate("kept", 1, nothing), fixed_rate("cancelled", 1, nothing))
        scheduler.handle("cancelled").cancel()
        scheduler.close()
        assert names(scheduler.copy()) == ["kept"]
        with pytest.raises(JobNotFoundError):
            scheduler.copy("unknown")
