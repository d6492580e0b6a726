"""Which runs are interrupted, and when they start again."""

from contextlib import suppress
from datetime import timedelta

import pytest

from katalyst_threads import (
    JobCancelled,
    Retry,
    SchedulerConfigurationError,
    cron,
    current_run,
    fixed_delay,
    fixed_rate,
    one_time,
    sleep,
)
from support import START, Body, nothing, outcomes
from support.mishaps import IN_MEMORY, STORED, cut_off, deaf_sleep, kill

HOUR = 3600
ONE_O_CLOCK = START + timedelta(hours=1)
LEASE = 30


@pytest.fixture
def make(make, store):
    return lambda *jobs: make(*jobs, store=store)


class Ticks(Body):
    """Also notes for which second each attempt was due. A part of its script may be a function."""

    def __init__(self, clock, *script):
        super().__init__(clock, *script)
        self.ticks, self.attempts = [], []

    def __call__(self):
        self.ticks.append((current_run().scheduled_at - START).total_seconds())
        self.attempts.append(current_run().attempt)
        if self.script and callable(self.script[0]):
            self.starts.append(self.clock.monotonic())
            return self.script.pop(0)()
        return super().__call__()


def hourly(body, **options):
    return cron("job", "0 0 * * * ?", body, **{"at_least_once": True, **options})


KINDS = {
    "cron": hourly,
    "rate": lambda body: fixed_rate("job", HOUR, body, initial_delay=HOUR, at_least_once=True),
    "delay": lambda body: fixed_delay("job", HOUR, body, initial_delay=HOUR, at_least_once=True),
    "once": lambda body: one_time("job", body, at=ONE_O_CLOCK, at_least_once=True),
}


@STORED
@pytest.mark.parametrize("kind", KINDS)
def test_after_a_stop_another_process_repeats_the_run_once_its_body_has_ended(start, clock, kind):
    def slow_to_end():
        try:
            sleep(100)
        finally:
            deaf_sleep(5)

    body = Ticks(clock, slow_to_end)
    first = start(KINDS[kind](body))
    clock.advance(HOUR + 1)
    second = start(KINDS[kind](body))
    clock.advance(1)
    first.stop()
    clock.advance(100)
    assert body.ticks == [HOUR, HOUR] and HOUR + 7 <= body.starts[1] <= HOUR + 8
    assert outcomes(second) == ["cancelled", "success"]


@STORED
@pytest.mark.parametrize("kind", KINDS)
def test_after_a_death_the_run_is_repeated_when_the_lease_ends(start, clock, kind):
    body = Ticks(clock, 100)
    first = start(KINDS[kind](body))
    clock.advance(HOUR + 1)
    kill(first, clock)
    second = start(KINDS[kind](body))
    clock.advance(100)
    assert (body.ticks, body.starts) == ([HOUR, HOUR], [HOUR, HOUR + LEASE])
    assert outcomes(second) == ["lost", "success"] and second.health().ok


@pytest.mark.parametrize("before", ["cron", "rate", "delay"])
@pytest.mark.parametrize("after", ["cron", "rate"])
def test_a_replacement_repeats_the_run_however_often_it_comes(start, clock, before, after):
    body = Ticks(clock, *[100] * 7)
    scheduler = start(KINDS[before](body))
    clock.advance(HOUR)
    for _ in range(7):
        clock.advance(1)
        scheduler.jobs(KINDS[after](body), replace=True)
    clock.advance(100)
    assert body.ticks == [HOUR] * 8 and outcomes(scheduler) == ["cancelled"] * 7 + ["success"]


@STORED
def test_the_repeat_comes_before_later_ticks_and_ignores_max_lateness(start, clock):
    body = Ticks(clock, 100)
    with start(hourly(body, max_lateness=60)):
        clock.advance(HOUR + 1)
    clock.advance(2 * HOUR)
    scheduler = start(hourly(body, max_lateness=60))
    clock.advance(HOUR)
    assert body.ticks == [HOUR, HOUR, 3 * HOUR, 4 * HOUR] and scheduler.status()[0].skipped == 1


@STORED
def test_a_pause_holds_the_repeat_and_does_not_drop_it(make, start, clock):
    body = Ticks(clock, 100)
    with start(hourly(body)) as scheduler:
        clock.advance(HOUR + 1)
        scheduler.handle("job").pause()
    start(hourly(body))
    clock.advance(100)
    assert body.ticks == [HOUR]
    make(hourly(body)).handle("job").resume()
    clock.advance(5)
    assert body.ticks == [HOUR, HOUR]


def test_a_retrys_wait_is_interrupted_and_the_repeat_has_all_its_attempts(start, clock):
    body = Ticks(clock, OSError(), OSError())
    job = hourly(body, retry=Retry(attempts=2, delay=10))
    scheduler = start(job)
    clock.advance(HOUR + 5)
    scheduler.jobs(job, replace=True)
    clock.advance(100)
    assert (body.ticks, body.attempts) == ([HOUR] * 3, [1, 1, 2])
    assert outcomes(scheduler) == ["cancelled", "success"]


@pytest.mark.parametrize(("part", "outcome"), [(OSError(), "failure"), (100, "timeout")])
def test_a_failure_or_a_timeout_is_no_interruption(start, clock, part, outcome):
    scheduler = start(hourly(Ticks(clock, part), max_execution_time=10))
    clock.advance(HOUR + 100)
    assert outcomes(scheduler) == [outcome]


@pytest.mark.parametrize(("attempts", "ended"), [(1, ["timeout"]), (2, ["cancelled", "success"])])
def test_a_timeout_with_an_attempt_left_can_still_be_interrupted(start, clock, attempts, ended):
    body = Ticks(clock, lambda: deaf_sleep(50) or sleep(1))
    job = hourly(body, max_execution_time=10, retry=Retry(attempts=attempts))
    scheduler = start(job)
    clock.advance(HOUR + 20)
    scheduler.jobs(job, replace=True)
    clock.advance(100)
    assert outcomes(scheduler) == ended


@STORED
def test_a_handles_cancel_is_no_interruption_even_if_a_stop_follows(start, clock):
    body = Ticks(clock, 100)
    with start(hourly(body)) as scheduler:
        clock.advance(HOUR + 1)
        scheduler.handle("job").cancel()
    scheduler = start(hourly(body))
    clock.advance(100)
    assert outcomes(scheduler) == ["cancelled"] and scheduler.health().warnings == ()


def read_cancelled():
    deaf_sleep(50)
    assert current_run().cancelled


def catch_job_cancelled():
    with suppress(JobCancelled):
        sleep(50)


def have_on_cancel_fire():
    with current_run().on_cancel(nothing):
        deaf_sleep(50)


def see_nothing():
    assert not current_run().cancelled
    deaf_sleep(50)


SEEING = [read_cancelled, catch_job_cancelled, have_on_cancel_fire]


@pytest.mark.parametrize("part", [*SEEING, see_nothing])
def test_a_body_that_returns_was_interrupted_only_if_it_saw_the_cancellation(start, clock, part):
    job = hourly(Ticks(clock, part))
    scheduler = start(job)
    clock.advance(HOUR + 1)
    scheduler.jobs(job, replace=True)
    clock.advance(100)
    assert outcomes(scheduler) == ["cancelled"] * (part in SEEING) + ["success"]


@STORED
@pytest.mark.parametrize("back_after", [40, 60])
@pytest.mark.parametrize("part", [*SEEING, see_nothing])
def test_past_its_lease_too(start, clock, part, back_after):
    scheduler = start(hourly(Ticks(clock, part)))
    clock.advance(HOUR + 1)
    with cut_off(scheduler):
        clock.advance(back_after)
    clock.advance(100)
    assert outcomes(scheduler) == ["lost"] * (part in SEEING) + ["success"]


@STORED
def test_a_body_that_returns_after_another_process_took_its_run_has_not_succeeded(start, clock):
    body, succeeded = Ticks(clock, see_nothing, 100), []
    first = start(hourly(body, on_success=lambda *_: succeeded.append("first")))
    clock.advance(HOUR + 1)
    start(hourly(body, on_success=lambda *_: succeeded.append("second")))
    with cut_off(first):
        clock.advance(40)
    clock.advance(100)
    assert (outcomes(first), succeeded) == (["lost", "success"], ["second"])


def test_a_manual_run_is_not_repeated(start, clock):
    job = hourly(Ticks(clock, 100))
    scheduler = start(job)
    scheduler.handle("job").run_now()
    clock.advance(1)
    scheduler.jobs(job, replace=True)
    clock.advance(100)
    assert outcomes(scheduler) == ["cancelled"]


def test_an_interrupted_manual_run_does_not_take_the_place_of_a_repeat(start, clock):
    body = Ticks(clock, read_cancelled, 100)
    scheduler = start(hourly(body))
    clock.advance(HOUR + 1)
    scheduler.jobs(hourly(body), replace=True).run_now()
    clock.advance(60)
    scheduler.jobs(hourly(body), replace=True)
    clock.advance(1)
    assert body.ticks == [HOUR, HOUR + 50, HOUR]


@STORED
def test_without_the_option_nothing_is_repeated(start, clock):
    job = hourly(Ticks(clock, 100), at_least_once=False)
    with start(job):
        clock.advance(HOUR + 1)
    scheduler = start(job)
    clock.advance(100)
    assert outcomes(scheduler) == ["cancelled"]


@STORED
def test_five_deaths_give_a_tick_up_and_stops_between_them_do_not_count(start, clock, logs):
    body = Ticks(clock, *[100] * 10)
    job = hourly(body, initial_delay=HOUR - 1)
    with start(job):
        clock.advance(HOUR - 1)
    for _ in range(5):
        with start(job):
            clock.advance(LEASE + 1)
        doomed = start(job)
        clock.advance(1)
        kill(doomed, clock)
    scheduler = start(job)
    clock.advance(20 * 60)
    assert body.ticks == [HOUR] * 10 and outcomes(scheduler) == ["cancelled", "lost"] * 5
    assert sum("gave up its run" in each for each in logs.at("ERROR")) == 1
    losses = [each for each in logs.at("ERROR") if "lost a run" in each]
    assert ["The run is due again" in each for each in losses] == [True] * 4 + [False]
    assert scheduler.health().problems == (
        'Job "job" gave up its run for 2026-01-01 01:00:00 UTC, after losing it 5 times.',
    )
    clock.advance(HOUR)
    assert body.ticks[10:] == [2 * HOUR] and scheduler.health().ok


@STORED
def test_lost_leases_count_too_and_the_problem_outlasts_the_next_successes(start, clock):
    body = Ticks(clock, *[100] * 5)
    scheduler = start(fixed_delay("job", 10, body, at_least_once=True))
    for _ in range(5):
        clock.advance(1)
        with cut_off(scheduler):
            clock.advance(LEASE)
    clock.advance(9 * 60)
    assert body.ticks.count(0) == 5 and outcomes(scheduler)[-1] == "success"
    assert "gave up" in scheduler.health().problems[0]
    clock.advance(70)
    assert scheduler.health().ok


@STORED
@pytest.mark.parametrize(
    ("options", "ticks"),
    [({}, [HOUR]), ({"max_lateness": 300}, []), ({"at_least_once": False}, [])],
)
def test_it_lifts_a_cron_jobs_default_max_lateness(start, clock, options, ticks):
    body = Ticks(clock)
    with start(hourly(body, **options)):
        clock.advance(1)
    clock.advance(1.5 * HOUR)
    start(hourly(body, **options))
    clock.advance(1)
    assert body.ticks == ticks


def test_start_warns_if_there_is_no_store(start, store, logs):
    scheduler = start(hourly(nothing), fixed_rate("plain", 1, nothing))
    scheduler.jobs(fixed_rate("late", 1, nothing, at_least_once=True))
    warnings = [each for each in logs.at("WARNING") if "has no store" in each]
    assert len(warnings) == (0 if store else 2) and "plain" not in str(warnings)
    assert all(name in each for name, each in zip(["'job'", "'late'"], warnings, strict=False))


@IN_MEMORY
@pytest.mark.parametrize(
    ("declare", "remedy"),
    [
        (lambda: hourly(nothing, per_process=True), "Drop one of them"),
        (lambda: hourly(nothing, at_least_once="yes"), "True or False"),
        (lambda: one_time("job", nothing, at_least_once=True), "use a task"),
        (lambda: KINDS["once"](nothing), "registered after start"),
    ],
)
def test_it_is_refused_on_a_job_that_cannot_be_shared(start, declare, remedy):
    with pytest.raises(SchedulerConfigurationError, match=remedy):
        start().jobs(declare())


@pytest.mark.parametrize(
    ("options", "starts"),
    [
        ({"delay": 600}, [0, 600, 1200]),
        ({"delay": 40}, [0, 40, 100]),
        ({"delay": 600, "max_delay": 60}, [0, 60, 120]),
    ],
)
def test_a_retrys_default_max_delay_is_never_below_its_delay(start, clock, options, starts):
    body = Body(clock, OSError(), OSError())
    start(fixed_delay("job", HOUR, body, retry=Retry(**options)))
    clock.advance(1200)
    assert body.starts == starts
