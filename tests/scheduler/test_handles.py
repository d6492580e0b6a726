import pytest

from katalyst_threads import SchedulerStateError, fixed_rate, one_time
from support import PATIENCE, Body, boom, nothing


def state(handle):
    return handle.is_active, handle.is_cancelled, handle.is_completed


def test_an_empty_group_is_complete_at_once(make):
    handle, calls = make().jobs(), []
    handle.invoke_on_completion(calls.append)
    assert (state(handle), handle.join(), handle.names, calls) == (
        (False, False, True),
        True,
        (),
        [handle],
    )


def test_a_group_is_active_if_any_is_and_cancelled_or_completed_if_all_are(start):
    group = start().jobs(fixed_rate("a", 1, nothing), fixed_rate("b", 1, nothing))
    first, second = group.children
    assert (group.names, first.names, first.children) == (("a", "b"), ("a",), (first,))
    first.cancel_and_join()
    assert (state(first), state(group)) == ((False, True, True), (True, False, False))
    second.cancel_and_join()
    assert state(group) == (False, True, True)


def test_cancel_admits_no_further_run(start, clock):
    body = Body(clock)
    handle = start().jobs(fixed_rate("job", 1, body))
    clock.advance(1)
    handle.cancel()
    handle.cancel()
    clock.advance(10)
    assert body.starts == [0, 1]


def test_a_job_cancelled_before_start_never_runs(make, clock):
    body, scheduler = Body(clock), make()
    assert scheduler.jobs(one_time("job", body)).cancel_and_join()
    scheduler.start()
    clock.advance(1)
    assert body.starts == []


def test_cancelling_a_finished_job_changes_nothing(start):
    handle = start().jobs(one_time("job", nothing))
    handle.join()
    handle.cancel()
    assert state(handle) == (False, False, True)


def test_join_waits_for_the_callbacks(start, gate):
    handle = start(clock=None).jobs(one_time("job", nothing, on_success=lambda *_: gate()))
    gate.reached()
    assert not handle.join(0.01)
    gate.open()
    assert handle.join(PATIENCE)


@pytest.mark.parametrize(
    "wait", [lambda handle: handle.join(), lambda handle: handle.wait_for_runs(1)]
)
def test_a_wait_that_could_never_end_raises(make, clock, wait):
    scheduler = make()
    handle = scheduler.jobs(one_time("job", lambda: wait(handle)))
    with pytest.raises(SchedulerStateError, match="never started"):
        wait(handle)
    scheduler.start()
    clock.advance(0)
    assert "cannot wait for itself" in scheduler.status()[0].history[0].error


def test_wait_for_runs(start, clock):
    group = start().jobs(fixed_rate("often", 1, boom), one_time("once", nothing))
    often, _ = group.children
    clock.advance(2)
    assert (group.wait_for_runs(1), often.wait_for_runs(3)) == (True, True)
    assert (often.wait_for_runs(4, 0.01), group.wait_for_runs(2)) == (False, False)


def test_completion_callbacks_are_called_once_each(start, clock, logs):
    calls = []
    group = start().jobs(
        one_time("a", nothing, initial_delay=1), one_time("b", nothing, initial_delay=2)
    )
    group.invoke_on_completion(lambda handle: boom())
    group.invoke_on_completion(
        lambda handle: calls.append((handle, handle.is_completed, handle.join()))
    )
    clock.advance(1)
    assert calls == []
    clock.advance(1)
    group.cancel()
    group.invoke_on_completion(calls.append)
    assert calls == [(group, True, True), group]
    assert "completion callback" in logs.at("ERROR")[0]
