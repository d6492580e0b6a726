"""`RetryLater`, and what `Retry` has for many calls that fail together."""

from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from katalyst_threads import (
    Retry,
    RetryLater,
    SchedulerConfigurationError,
    current_run,
    fixed_rate,
    one_time,
)
from katalyst_threads.testing import run_calls
from support import START, Body, boom, outcomes
from support.mishaps import STORED, deaf_sleep


def declare(scheduler, kind, body, **options):
    if kind == "job":
        scheduler.jobs(one_time("work", body, at=START, **options))
    else:
        scheduler.task("work", **options)(body).schedule(key="key")


both = pytest.mark.parametrize("kind", ["job", "call"])


@both
def test_it_needs_no_retry_has_no_limit_and_is_no_failure(start, clock, store, kind, logs):
    body, errors = Body(clock, *(RetryLater(100) for _ in range(50))), []
    scheduler = start(store=store, keep=10**5)
    declare(scheduler, kind, body, on_error=lambda *error: errors.append(error))
    clock.advance(250)
    (status,) = scheduler.status()
    assert (status.retrying, status.next_run_at) == (None, START + timedelta(seconds=300))
    assert scheduler.health().warnings == ()
    clock.advance(5000)
    assert body.starts == list(range(0, 5001, 100))
    assert [(run.outcome, run.attempt) for run in scheduler.history("work")] == [("success", 1)]
    assert (scheduler.status()[0].failed_attempts, errors, logs.at("ERROR")) == (0, [], [])


@both
def test_it_uses_no_attempt_and_does_not_feed_the_backoff(start, clock, store, kind):
    later = RetryLater(timedelta(seconds=7))
    body, scheduler = Body(clock, OSError(), later, later, OSError(), OSError()), start(store=store)
    declare(scheduler, kind, body, retry=Retry(attempts=3, delay=10, on=BaseException))
    clock.advance(500)
    assert (body.starts, outcomes(scheduler)) == ([0, 10, 17, 24, 44], ["failure"])


def test_a_repeating_call_keeps_its_tick_and_its_schedule(start, clock, store):
    body, ticks = Body(clock, RetryLater(30)), []
    task = start(store=store).task("task", max_lateness=5)(
        lambda: (ticks.append((current_run().scheduled_at - START).seconds), body())
    )
    task.schedule(key="key", every=100), clock.advance(310)
    assert (body.starts, ticks) == ([100, 130, 200, 300], [100, 100, 200, 300])


@STORED
@both
def test_a_deploy_during_the_wait_loses_nothing(make, clock, store, kind):
    body = Body(clock, RetryLater(100))
    declare(first := make(store=store), kind, body, at_least_once=True), first.start()
    clock.advance(10), first.close()
    second = make(store=store)
    if kind == "job":
        second.jobs(one_time("work", body, at=START, at_least_once=True))
    else:
        second.task("work")(body)
    second.start(), clock.advance(200)
    assert body.starts == [0, 10 if kind == "job" else 100]  # A job's wait is not stored.


@both
def test_after_the_time_limit_it_is_a_timeout(start, clock, store, kind):
    def body():
        deaf_sleep(10)
        raise RetryLater(1)

    declare(scheduler := start(store=store), kind, body, max_execution_time=5), clock.advance(100)
    assert outcomes(scheduler) == ["timeout"]


def test_run_calls_waits_for_it_only_with_until(make, clock):
    body, scheduler = Body(clock, RetryLater(60), RetryLater(60)), make()
    scheduler.task("task", retry=Retry())(body).enqueue()
    assert run_calls(scheduler) == 1
    assert run_calls(scheduler, until=START + timedelta(minutes=5)) == 2


@pytest.mark.parametrize(
    ("after", "seconds"),
    [(2, 2), (" 120 ", 120), ("1.5", 1.5), (-3, 0), ("Wed, 21 Oct 2015 07:28:00 GMT", 0)],
)
def test_it_takes_a_header_as_it_comes(after, seconds):
    assert RetryLater(after).after == timedelta(seconds=seconds)
    assert not isinstance(RetryLater(after), Exception)


def test_it_takes_a_date_that_is_to_come():
    header = format_datetime(datetime.now(UTC) + timedelta(hours=2), usegmt=True)
    assert timedelta(hours=1) < RetryLater(header).after <= timedelta(hours=2)


@pytest.mark.parametrize("after", [None, "soon", "", float("nan"), True])
def test_anything_else_is_refused(after):
    with pytest.raises(SchedulerConfigurationError, match="RetryLater: after"):
        RetryLater(after)


def test_spread_parts_calls_that_fail_together(start, clock):
    body = Body(clock, *(OSError() for _ in range(200)))
    task = start().task("task", retry=Retry(delay=100, spread=0.5))(body)
    [task.enqueue() for _ in range(200)], clock.advance(200)
    again = body.starts[200:]
    assert len(set(again)) > 190 and 50 <= min(again) < 60 and 90 < max(again) <= 100


@pytest.mark.parametrize("spread", [-0.1, 1.1, "0.5", True])
def test_a_spread_is_a_fraction(spread):
    with pytest.raises(SchedulerConfigurationError, match="spread must be a fraction"):
        Retry(spread=spread)


@pytest.mark.parametrize(
    ("options", "warns"),
    [
        ({"delay": 60, "factor": 4}, True),
        ({"delay": 600, "factor": 2}, True),
        ({"delay": 60}, False),
        ({"delay": 60, "factor": 1}, False),
        ({"delay": 10, "factor": 4}, False),
        ({"delay": 60, "factor": 4, "max_delay": 60}, False),
    ],
)
def test_a_factor_that_has_no_effect_is_a_warning(start, logs, options, warns):
    start(fixed_rate("job", 60, boom, initial_delay=60, retry=Retry(attempts=6, **options)))
    assert any("Give its Retry a longer max_delay" in e for e in logs.at("WARNING")) == warns
