"""Monitors, and what each run begins with."""

from contextlib import contextmanager, suppress
from contextvars import ContextVar

import pytest

from katalyst_threads import (
    JobCancelled,
    JobTimeoutError,
    Retry,
    SchedulerConfigurationError,
    current_run,
    fixed_rate,
)
from support import Body, boom, nothing, outcomes
from support.mishaps import IN_MEMORY, STORED, cut_off, deaf_sleep
from support.odd_errors import ODD, throw

VARIABLE = ContextVar("variable", default="unset")


@pytest.fixture
def make(make, store):
    return lambda *jobs, **options: make(*jobs, store=store, **options)


def noting(notes, name="monitor"):
    @contextmanager
    def monitor(run):
        notes.append(f"enter {name}")
        try:
            yield
        except BaseException as error:
            notes.append(type(error))
            raise
        notes.append(f"leave {name}")

    return monitor


def test_monitors_wrap_every_attempt_the_log_and_the_callbacks_once(start, clock, logs):
    body = Body(clock, OSError())
    job = fixed_rate("job", 10, body, retry=Retry(), on_success=lambda *_: logs.append("callback"))
    start(job, monitors=[noting(logs, "a"), noting(logs, "b")])
    clock.advance(5)
    # The job may begin before start() logs.
    of_run = [each for each in logs if type(each) is str or each["module"] != "start_log"]
    seen = [each if type(each) is str else each["level"].name for each in of_run]
    logs.clear()
    assert seen[seen.index("enter a") :] == [
        *("enter a", "enter b"),
        *("WARNING", "INFO", "callback"),
        *("leave b", "leave a"),
    ]


@pytest.mark.parametrize(
    ("part", "limit", "error"),
    [(OSError(), None, OSError), (9, 1, JobTimeoutError), (9, None, JobCancelled)],
)
def test_a_monitor_gets_the_error_that_ended_the_run(start, clock, part, limit, error):
    notes = []
    job = fixed_rate("job", 10, Body(clock, part), max_execution_time=limit)
    with start(job, monitors=[noting(notes)]):
        clock.advance(5)
    assert notes == ["enter monitor", error]


@STORED
def test_a_lost_lease_is_no_success_to_a_monitor(start, clock):
    notes = []
    scheduler = start(fixed_rate("job", 100, lambda: deaf_sleep(50)), monitors=[noting(notes)])
    clock.advance(1)
    with cut_off(scheduler):
        clock.advance(50)
    assert notes == ["enter monitor", JobCancelled]


def test_swallowing_the_error_changes_nothing(start, clock, logs):
    notes, errors = [], []
    job = fixed_rate("job", 10, boom, on_error=lambda *call: errors.append(call[1]))
    scheduler = start(job, monitors=[noting(notes), lambda run: suppress(ValueError)])
    clock.advance(0)
    assert (outcomes(scheduler), notes[1:], len(errors)) == (["failure"], [ValueError], 1)
    assert len(logs.at("ERROR")) == 1


@contextmanager
def fails_on_entry(run):
    yield boom()


@contextmanager
def fails_on_exit(run):
    yield
    raise SystemExit


@pytest.mark.parametrize("broken", [fails_on_entry, fails_on_exit, lambda run: None])
def test_a_monitors_own_error_is_logged_and_changes_nothing(start, clock, logs, broken):
    notes = []
    monitors = [noting(notes, "a"), broken, noting(notes, "b")]
    scheduler = start(fixed_rate("job", 10, nothing), monitors=monitors)
    clock.advance(0)
    assert outcomes(scheduler) == ["success"]
    assert notes == ["enter a", "enter b", "leave b", "leave a"]
    assert [each.startswith("Monitor 2") for each in logs.at("ERROR")] == [True]


@IN_MEMORY
@pytest.mark.parametrize("kind", ODD)
def test_a_monitor_is_not_blamed_for_an_odd_error_that_it_lets_through(start, clock, logs, kind):
    @contextmanager
    def broken(run):
        try:
            yield
        finally:
            boom()

    start(fixed_rate("job", 10, lambda: throw(kind)), monitors=[broken, noting([])])
    clock.advance(0)
    assert [each[:9] for each in logs.at("ERROR")] == ['Job "job"', "Monitor 1"]


def test_a_monitors_time_is_outside_the_time_limit(start, clock):
    @contextmanager
    def slow(run):
        deaf_sleep(5)
        yield
        deaf_sleep(5)

    scheduler = start(fixed_rate("job", 99, Body(clock, 1), max_execution_time=2), monitors=[slow])
    clock.advance(20)
    (run,) = scheduler.status()[0].history
    assert (run.outcome, run.duration.total_seconds()) == ("success", 1)


def test_a_monitor_gets_the_run_and_the_body_sees_its_context_variables(start, clock):
    @contextmanager
    def label(run):
        token = VARIABLE.set((run.name, run.count, run.scheduled_at, current_run().name))
        yield
        seen.append(VARIABLE.reset(token))

    seen = []
    start(fixed_rate("job", 10, lambda: seen.append(VARIABLE.get())), monitors=[label])
    clock.advance(0)
    assert seen == [("job", 1, clock.now(), "job"), None]


@IN_MEMORY
def test_a_copy_keeps_the_monitors_and_a_wrong_one_is_refused(make, clock):
    notes = []
    with make(fixed_rate("job", 10, nothing), monitors=[noting(notes)]).copy(clock=clock):
        clock.advance(0)
    assert notes == ["enter monitor", "leave monitor"]
    with pytest.raises(SchedulerConfigurationError, match="The monitor"):
        make(monitors=[nothing])


def test_each_run_begins_with_empty_context_variables(start, clock):
    def body(*_):
        seen.append(VARIABLE.get())
        VARIABLE.set("left over")

    seen, token = [], VARIABLE.set("the starter's")
    start(fixed_rate("job", 1, body), listeners=[lambda run: VARIABLE.set("a listener's")])
    VARIABLE.reset(token)
    clock.advance(2)
    assert seen == ["unset"] * 3


def test_a_run_knows_its_scheduler_its_attempt_and_its_key(make, clock):
    def note():
        seen.append((current_run().scheduler, current_run().attempt, current_run().key))

    seen = []
    job = fixed_rate("job", 10, lambda: note() or boom(), retry=Retry(attempts=2))
    with make(job).copy(clock=clock) as copy:
        clock.advance(10)
    note()
    assert seen == [(copy, 1, None), (copy, 2, None), (copy, 1, None), (None, 1, None)]
