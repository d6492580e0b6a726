from contextlib import contextmanager

import pytest

from katalyst_threads import (
    JobCancelled,
    JobTimeoutError,
    Retry,
    SchedulerStateError,
    cron,
    current_run,
    fixed_delay,
    fixed_rate,
    one_time,
    sleep,
)
from support import PATIENCE, Body, boom, nothing, outcomes


@pytest.fixture(params=["memory", "sqlite"])
def start(request, make, tmp_path):
    store = f"sqlite:///{tmp_path}/jobs.db" if request.param == "sqlite" else None
    return lambda *jobs, **options: make(*jobs, store=store, **options).start()


class TestPause:
    @pytest.mark.parametrize(
        ("declare", "starts"),
        [
            (lambda body: fixed_rate("job", 10, body), [0, 10, 50, 60]),
            (lambda body: fixed_delay("job", 10, body), [0, 10, 50, 60]),
            (lambda body: cron("job", "*/10 * * * * ?", body), [10, 50, 60]),
        ],
    )
    def test_ticks_in_a_pause_are_dropped(self, start, clock, logs, declare, starts):
        body = Body(clock)
        scheduler = start(declare(body))
        clock.advance(15)
        scheduler.handle("job").pause()
        clock.advance(30)
        assert (scheduler.status()[0].state, scheduler.status()[0].next_run_at) == ("paused", None)
        scheduler.handle("job").resume()
        clock.advance(15)
        (warning,) = logs.at("WARNING")
        assert body.starts == starts and "skipped 3 run(s) while it was paused" in warning

    @pytest.mark.parametrize(("pause", "began"), [(30, 30), (2, 5)])
    def test_a_one_time_job_runs_on_resume_if_it_came_due(self, start, clock, pause, began):
        body = Body(clock)
        handle = start().jobs(one_time("job", body, initial_delay=5))
        handle.pause()
        clock.advance(pause)
        handle.resume()
        clock.advance(10)
        assert body.starts == [began]

    def test_the_run_in_flight_goes_on_with_its_limit_and_its_backlog_is_dropped(
        self, start, clock
    ):
        body = Body(clock, 100)
        scheduler = start(fixed_rate("job", 10, body, max_execution_time=35))
        clock.advance(1)
        scheduler.handle("job").pause()
        clock.advance(41)
        scheduler.handle("job").resume()
        clock.advance(8)
        assert (body.starts, outcomes(scheduler)) == ([0, 50], ["timeout", "success"])

    def test_a_run_that_jitter_delays_past_the_pause_is_kept(self, start, clock):
        body = Body(clock)
        scheduler = start(cron("job", "0 0 * * * ?", body, jitter=1800))
        clock.advance(0)
        scheduler.handle("job").pause()
        clock.advance(2 * 3600 + 0.001)
        scheduler.handle("job").resume()
        clock.advance(1800)
        assert [wall.hour for wall in body.walls] == [2]

    def test_a_paused_job_can_be_cancelled(self, start):
        handle = start().jobs(fixed_rate("job", 10, nothing))
        handle.pause()
        assert handle.cancel_and_join(PATIENCE)

    def test_before_start(self, make, clock):
        body, scheduler = Body(clock), make()
        handle = scheduler.jobs(fixed_rate("job", 10, body))
        handle.pause()
        scheduler.start()
        clock.advance(15)
        handle.resume()
        clock.advance(5)
        assert body.starts == [20]


class TestRunNow:
    @pytest.mark.parametrize("declare", [fixed_rate, fixed_delay])
    def test_it_leaves_the_schedule_as_it_is(self, start, clock, declare):
        body = Body(clock, 0, 2)
        handle = start().jobs(declare("job", 10, body))
        clock.advance(3)
        handle.run_now()
        clock.advance(17)
        assert body.starts == [0, 3, 10, 20]

    def test_it_follows_the_run_in_flight_and_pending_calls_merge(self, start, clock):
        body = Body(clock, 5)
        handle = start().jobs(fixed_rate("job", 100, body))
        clock.advance(1)
        for _ in range(3):
            handle.run_now()
        clock.advance(50)
        assert body.starts == [0, 5]

    def test_it_works_in_a_pause_and_keeps_the_time_limit(self, start, clock):
        body = Body(clock, 99)
        scheduler = start(cron("job", "*/10 * * * * ?", body, max_execution_time=1))
        scheduler.handle("job").pause()
        scheduler.handle("job").run_now()
        clock.advance(50)
        assert (body.starts, outcomes(scheduler), scheduler.status()[0].state) == (
            [0],
            ["timeout"],
            "paused",
        )

    def test_it_does_not_use_up_a_one_time_job(self, start, clock):
        body = Body(clock)
        handle = start().jobs(one_time("job", body, initial_delay=5))
        handle.run_now()
        clock.advance(5)
        assert body.starts == [0, 5]
        with pytest.raises(SchedulerStateError, match="needs an active job"):
            handle.run_now()

    @pytest.mark.parametrize(
        ("overrun", "starts"),
        [("catch_up", [0, 5, 27, 27, 30]), ("coalesce", [0, 5, 27, 30]), ("skip", [0, 5, 30])],
    )
    def test_overrun_applies_to_the_ticks_that_it_covers(self, start, clock, overrun, starts):
        body = Body(clock, 0, 22)
        handle = start().jobs(fixed_rate("job", 10, body, overrun=overrun))
        clock.advance(5)
        handle.run_now()
        clock.advance(25)
        assert body.starts == starts

    def test_cancel_drops_a_pending_call(self, start, clock):
        body = Body(clock, 5)
        handle = start().jobs(fixed_rate("job", 100, body))
        clock.advance(1)
        handle.run_now()
        handle.cancel()
        clock.advance(50)
        assert body.starts == [0]


class TestReplace:
    def test_it_inherits_pause_and_history(self, start, clock):
        scheduler, body = start(), Body(clock)
        old = scheduler.jobs(fixed_rate("job", 10, boom))
        clock.advance(10)
        old.pause()
        new = scheduler.jobs(cron("job", "0 * * * * ?", body), replace=True)
        clock.advance(100)
        assert (old.is_cancelled, scheduler.status()[0].state, body.starts) == (True, "paused", [])
        new.resume()
        clock.advance(10)
        assert outcomes(scheduler) == ["failure", "failure", "success"]

    def test_it_registers_a_name_that_is_new(self, start):
        assert start().jobs(one_time("job", nothing), replace=True).wait_for_runs(1, PATIENCE)

    def test_it_cancels_the_run_in_flight(self, start, clock):
        scheduler = start(fixed_rate("job", 10, lambda: sleep(99)))
        clock.advance(1)
        scheduler.jobs(fixed_rate("job", 10, nothing), replace=True)
        clock.advance(9)
        assert [(run.count, run.outcome) for run in scheduler.status()[0].history] == [
            (1, "cancelled"),
            (2, "success"),
        ]

    def test_a_job_cannot_wait_for_its_successor(self, start, logs):
        scheduler = start()
        successor = one_time("job", nothing)
        scheduler.jobs(
            one_time("job", lambda: scheduler.jobs(successor, replace=True).join())
        ).join()
        assert "cannot wait for itself" in logs.at("WARNING")[0]

    def test_three_replacements_during_one_slow_run_never_overlap(self, start, gate):
        events = []

        def slow():
            gate()
            events.append("old")

        scheduler = start(fixed_rate("job", 0.01, slow), clock=None)
        gate.reached()
        for name in ("first", "second", "third"):
            handle = scheduler.jobs(
                fixed_rate("job", 0.01, lambda name=name: events.append(name)), replace=True
            )
        assert not handle.wait_for_runs(1, 0.1)
        gate.open()
        assert handle.wait_for_runs(1, PATIENCE)
        assert list(dict.fromkeys(events)) == ["old", "third"]


class TestRetry:
    def test_delays_grow_to_their_cap_and_on_error_hears_of_the_last(self, start, clock):
        errors, heard = [ValueError(number) for number in range(5)], []
        body = Body(clock, *errors)
        retry = Retry(attempts=5, delay=1, factor=3, max_delay=10)
        scheduler = start(
            one_time("job", body, retry=retry, on_error=lambda *call: heard.append(call))
        )
        clock.advance(100)
        assert (body.starts, heard) == ([0, 1, 4, 13, 23], [("job", errors[-1], 1)])
        assert outcomes(scheduler) == ["failure"]

    def test_the_attempts_are_one_run_and_each_gets_its_own_around(self, start, clock):
        counts = []

        @contextmanager
        def around():
            counts.append(current_run().count)
            yield

        scheduler = start(
            fixed_rate("job", 10, Body(clock, OSError(), OSError()), retry=Retry()), around=[around]
        )
        clock.advance(10)
        assert (counts, outcomes(scheduler)) == ([1, 1, 1, 2], ["success", "success"])

    @pytest.mark.parametrize(("error", "on"), [(KeyError(), OSError), (SystemExit(), Exception)])
    def test_other_errors_are_not_retried(self, start, clock, error, on):
        body = Body(clock, error)
        start(one_time("job", body, retry=Retry(on=on)))
        clock.advance(100)
        assert body.starts == [0]

    def test_the_time_limit_holds_for_each_attempt(self, start, clock):
        body = Body(clock, 99, 99, 4)
        scheduler = start(
            one_time("job", body, max_execution_time=5, retry=Retry(on=JobTimeoutError))
        )
        clock.advance(100)
        assert (body.starts, outcomes(scheduler)) == ([0, 6, 13], ["success"])

    def test_an_attempt_that_returned_late_is_not_retried(self, start, clock):
        attempts = []

        def late():
            try:
                sleep(99)
            except JobCancelled:
                attempts.append(clock.monotonic())

        scheduler = start(one_time("job", late, max_execution_time=5, retry=Retry()))
        clock.advance(100)
        assert (attempts, outcomes(scheduler)) == ([5], ["timeout"])

    def test_cancelling_ends_the_retries(self, start, clock):
        body, heard = Body(clock, OSError(), OSError()), []
        scheduler = start(
            one_time("job", body, retry=Retry(delay=10), on_error=lambda *call: heard.append(call))
        )
        clock.advance(5)
        scheduler.handle("job").cancel()
        clock.advance(100)
        assert (body.starts, outcomes(scheduler), heard) == ([0], ["cancelled"], [])

    def test_overrun_applies_to_the_whole_run(self, start, clock):
        body = Body(clock, OSError())
        start(fixed_rate("job", 10, body, retry=Retry(delay=25), overrun="skip"))
        clock.advance(30)
        assert body.starts == [0, 25, 30]
