from contextlib import nullcontext
from datetime import datetime, timedelta, timezone

import pytest

from katalyst_threads import (
    JobNotFoundError,
    SchedulerConfigurationError,
    SchedulerStateError,
    current_run,
    fixed_rate,
)
from katalyst_threads.testing import simulate
from support import START, Body, nothing


def test_the_scheduler_itself_runs_on_the_clock_and_its_store_is_not_touched(make, clock, tmp_path):
    ran = []
    scheduler = make(clock=None, store=f"sqlite:///{tmp_path}/jobs.db")
    task = scheduler.task("task")(lambda: ran.append((current_run().scheduler, clock.monotonic())))
    scheduler.fixed_rate("job", 100)(lambda: task.schedule(after=10))
    with simulate(scheduler, clock) as simulated:
        clock.advance(110)
        scheduler.handle("job").pause()
        assert simulated is scheduler and scheduler.is_running
    assert ran == [(scheduler, 10), (scheduler, 110)]
    assert list(tmp_path.iterdir()) == []


def test_it_begins_afresh_and_is_put_back_as_it_was_even_after_an_error(make, clock, logs):
    scheduler = make(fixed_rate("job", 60, nothing))
    task = scheduler.task("task")(nothing)
    task.schedule(after=5, key="real")
    scheduler.handle("job").pause()
    before = scheduler.status()
    for _ in range(2):
        with pytest.raises(KeyError), simulate(scheduler, clock):
            assert list(task.calls()) == []
            task.schedule(after=5)
            scheduler.jobs(fixed_rate("added", 60, nothing))
            clock.advance(0)
            assert scheduler.status()[0].runs == 1
            raise KeyError
        assert scheduler.status() == before and not scheduler.is_running
    assert logs.at("WARNING") == []
    with scheduler:
        clock.advance(5)
        assert [job.runs for job in scheduler.status()] == [0, 1]


@pytest.mark.parametrize("only", ["job", ["job"]])
def test_with_only_the_calls_of_other_tasks_are_recorded_and_not_run(make, clock, only):
    other = Body(clock)
    scheduler = make(fixed_rate("other", 1, other))
    task = scheduler.task("task")(other)
    scheduler.fixed_rate("job", 60)(lambda: task.schedule())
    with simulate(scheduler, clock, only=only):
        clock.advance(60)
        assert [call.state for call in task.calls()] == ["waiting", "waiting"]
    assert other.starts == []


def test_it_runs_only_the_monitors_that_it_is_given(make, clock):
    own, given = [], []
    scheduler = make(
        fixed_rate("job", 60, nothing), monitors=[lambda run: nullcontext(own.append(1))]
    )
    for monitors in ((), [lambda run: nullcontext(given.append(run.name))]):
        with simulate(scheduler, clock, monitors=monitors):
            clock.advance(0)
    assert (own, given) == ([], ["job"])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"scheduler": "app"}, SchedulerConfigurationError, "scheduler_for"),
        ({"clock": None}, SchedulerConfigurationError, "takes a VirtualClock"),
        ({"only": "nope"}, JobNotFoundError, "nope"),
        ({"monitors": [nothing]}, SchedulerConfigurationError, "The monitor"),
    ],
)
def test_a_bad_argument_is_refused(make, clock, change, error, message):
    arguments = {"scheduler": make(), "clock": clock, **change}
    with pytest.raises(error, match=message), simulate(**arguments):
        pass


def test_a_running_scheduler_is_refused(start, clock):
    with pytest.raises(SchedulerStateError, match="is running"), simulate(start(), clock):
        pass


def test_advance_to_runs_what_is_due_up_to_and_at_that_instant(start, clock):
    start(fixed_rate("job", 1800, body := Body(clock)))
    clock.jump(60)
    clock.advance_to(datetime(2026, 1, 1, 3, 1, tzinfo=timezone(timedelta(hours=2))))
    clock.advance_to(clock.now())
    assert (body.starts, clock.now()) == ([0, 1800, 3600], START + timedelta(minutes=61))


def test_advance_to_takes_a_naive_datetime_in_the_systems_zone(clock):
    clock.advance_to(naive := datetime(2026, 6, 1, 12))
    assert clock.now().timestamp() == naive.timestamp()


@pytest.mark.parametrize(
    ("when", "message"), [(START - timedelta.resolution, "use jump"), (60, "takes a datetime")]
)
def test_advance_to_refuses_the_past_and_durations(clock, when, message):
    with pytest.raises(SchedulerConfigurationError, match=message):
        clock.advance_to(when)
