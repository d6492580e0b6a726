import time
from datetime import UTC, datetime, timedelta

import pytest

from katalyst_threads import (
    SchedulerConfigurationError,
    SchedulerStateError,
    cron,
    current_run,
    fixed_rate,
    one_time,
    sleep,
)
from katalyst_threads.testing import VirtualClock
from support import START, Body, Gate, nothing, outcomes


def test_advance_moves_both_clocks_and_jump_only_the_wall(clock):
    clock.advance(90)
    clock.jump(timedelta(seconds=-30))
    assert (clock.now(), clock.monotonic()) == (START + timedelta(seconds=60), 90)
    with pytest.raises(SchedulerConfigurationError, match="zero or more"):
        clock.advance(-1)


def test_what_is_due_starts_at_once_and_nothing_else_happens(start):
    handle = start().jobs(fixed_rate("job", 0.001, nothing))
    assert handle.wait_for_runs(1)
    assert not handle.wait_for_runs(2, 0.05)


def test_jobs_that_tie_wake_one_by_one_in_registration_order(start, clock):
    order = []
    start(
        *(
            fixed_rate(name, period, lambda name=name: order.append(name), initial_delay=6)
            for name, period in [("c", 3), ("a", 6), ("b", 2)]
        )
    )
    clock.advance(12)
    assert "".join(order) == "cab" + "bcb" + "cab"


def test_so_do_jobs_that_a_jump_makes_due(start, clock):
    events = []

    def body():
        events.append(current_run().name)
        time.sleep(0.005)  # Room for another to overtake it.
        events.append(current_run().name)

    start(*(cron(name, "0 0 2 * * ?", body) for name in "cab"))
    clock.jump(7200)
    assert "".join(events) == "ccaabb"


def test_time_limits_come_before_jobs(start, clock):
    seen, scheduler = [], start()
    scheduler.jobs(
        one_time("earlier", lambda: seen.extend(outcomes(scheduler, 1)), initial_delay=5),
        one_time("limited", lambda: sleep(9), max_execution_time=5),
    )
    clock.advance(5)
    assert seen == ["timeout"]


def test_it_drives_several_schedulers_and_jobs_that_jobs_register(start, clock):
    body, second = Body(clock), start()
    start(
        one_time(
            "parent", lambda: second.jobs(one_time("child", body, initial_delay=2)), initial_delay=1
        )
    )
    clock.advance(3)
    assert body.starts == [3]


def test_a_blocked_body_is_named_with_its_stack(make):
    clock, gate = VirtualClock(patience=0.1), Gate()

    def blocked_body():
        gate()

    make(one_time("blocker", blocked_body), clock=clock).start()
    gate.reached()
    with pytest.raises(SchedulerStateError, match=r'(?s)"blocker" is at.*in blocked_body'):
        clock.advance(1)
    gate.open()


def test_a_job_cannot_advance_the_clock(start, clock):
    scheduler = start(one_time("job", lambda: clock.advance(1)))
    clock.advance(0)
    assert "cannot move the clock" in scheduler.status()[0].history[0].error


def test_the_plugins_clock_moves_datetime_and_time(virtual_clock, virtual_scheduler):
    began, seen = virtual_clock.now(), []
    virtual_scheduler.jobs(
        one_time("job", lambda: seen.append(datetime.now(UTC)), initial_delay=60)
    )
    virtual_clock.advance(100)
    virtual_clock.jump(-10)
    assert (seen, time.time()) == ([began + timedelta(seconds=60)], began.timestamp() + 90)


def test_they_agree_to_the_microsecond(virtual_clock):
    for _ in range(100):
        virtual_clock.advance(0.001)
        assert datetime.now(UTC) == virtual_clock.now()


def test_the_plugin_fails_a_test_whose_job_failed_unheard(pytester):
    pytester.makepyfile("""
        from katalyst_threads import one_time

        def body():
            assert 1 == 2, "lost in a thread"

        def test_unheard(virtual_scheduler):
            virtual_scheduler.jobs(one_time("job", body))

        def test_heard(virtual_scheduler):
            virtual_scheduler.jobs(one_time("job", body, on_error=lambda *_: None))

        def test_failed_anyway(virtual_scheduler):
            virtual_scheduler.jobs(one_time("job", body)).join()
            assert False
    """)
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=1, failed=2, errors=0)
    result.stdout.fnmatch_lines(["*test_unheard*", "*lost in a thread*"])


def test_the_plugins_scheduler_is_closed_after_its_test(pytester):
    pytester.makepyfile("""
        seen = []

        def test_during(virtual_scheduler):
            seen.append(virtual_scheduler)
            assert virtual_scheduler.is_running

        def test_afterwards():
            assert not seen[0].is_running
    """)
    pytester.runpytest_subprocess().assert_outcomes(passed=2)


def test_the_plugin_imports_nothing_for_an_unrelated_test(pytester):
    pytester.makepyfile("""
        import sys

        def test_unrelated():
            ours = {name for name in sys.modules if name.startswith(("katalyst", "loguru", "pytz"))}
            assert ours == {"katalyst_threads", "katalyst_threads._pytest_plugin"}
    """)
    pytester.runpytest_subprocess().assert_outcomes(passed=1)
