import contextvars
import gc
import socket
import threading
import time
import weakref
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest

from katalyst_threads import (
    JobCancelled,
    JobTimeoutError,
    Retry,
    current_run,
    fixed_rate,
    one_time,
    sleep,
)
from support import PATIENCE, START, Body, boom, eventually, nothing, outcomes, posix


def recorder(calls, result=None):
    return lambda *arguments: calls.append(arguments) or result


def test_each_job_has_a_named_daemon_thread_with_an_empty_context(start, clock):
    tenant, seen = contextvars.ContextVar("tenant", default=None), []
    tenant.set("acme")
    start(fixed_rate("beat", 1, lambda: seen.append((threading.current_thread(), tenant.get()))))
    clock.advance(2)
    ((thread, value),) = set(seen)
    assert (thread.name, thread.daemon, value, len(seen)) == ("beat", True, None, 3)


def test_a_stuck_job_delays_no_other(start, gate):
    stuck = [one_time(f"stuck-{number}", gate) for number in range(50)]
    scheduler = start(*stuck, fixed_rate("beat", 0.001, nothing), clock=None)
    assert scheduler.handle("beat").wait_for_runs(20, PATIENCE)


@pytest.mark.parametrize(
    "error", [ValueError("x"), SystemExit(3), KeyboardInterrupt(), JobCancelled()]
)
def test_whatever_a_body_raises_is_that_runs_failure(start, clock, error):
    calls = []
    scheduler = start(fixed_rate("job", 1, Body(clock, 0, error), on_error=recorder(calls)))
    clock.advance(2)
    assert calls == [("job", error, 2)]
    assert outcomes(scheduler) == ["success", "failure", "success"]


def test_a_returned_coroutine_is_a_failure(start, clock):
    async def forgotten():
        pass

    scheduler = start(one_time("job", lambda: forgotten()))
    clock.advance(0)
    assert "asyncio.run" in scheduler.status()[0].history[0].error


@pytest.mark.parametrize(("answer", "runs"), [(False, 1), (True, 3), (None, 3), (0, 3)])
def test_only_false_from_on_error_ends_the_job(start, clock, answer, runs):
    scheduler = start(fixed_rate("job", 1, boom, on_error=lambda *_: answer))
    clock.advance(2)
    assert scheduler.status()[0].runs == runs
    assert scheduler.handle("job").is_completed == (answer is False)


def test_on_success_gets_the_name_and_the_time(start, clock):
    calls = []
    start(one_time("job", Body(clock, 1.5), on_success=recorder(calls)))
    clock.advance(2)
    assert calls == [("job", timedelta(seconds=1.5))]


def test_an_error_in_a_callback_changes_nothing(start, clock, logs):
    body = Body(clock, 0, KeyError())
    job = fixed_rate("job", 1, body, on_success=lambda *_: boom(), on_error=lambda *_: exit(1))
    scheduler = start(job, listeners=[lambda run: boom()])
    clock.advance(2)
    assert outcomes(scheduler) == ["success", "failure", "success"]
    for role in ("The on_success callback", "The on_error callback", "Listener 1"):
        assert any(each.startswith(role) for each in logs.at("ERROR"))


def raise_again(name, error, count):
    raise error


class ReplacingTheError:  # On some Pythons contextlib's own helper leaves a cycle in this case.
    def __enter__(self):
        pass

    def __exit__(self, kind, error, traceback):
        if kind is ValueError:
            raise KeyError from error


@pytest.mark.parametrize("around", [[], [ReplacingTheError]])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"on_error": lambda *_: boom()},
        {"on_error": raise_again},
        {"max_execution_time": 1},
        {"retry": Retry(delay=0)},
    ],
)
def test_no_exception_or_frame_is_kept(start, clock, options, around):
    class Payload:
        pass

    references = []

    def body():
        payload = Payload()
        references.append(weakref.ref(payload))
        sleep(2)
        boom()

    gc.disable()
    try:
        start(fixed_rate("job", 100, body, **options), around=around)
        clock.advance(9)
        assert {reference() for reference in references} == {None}
    finally:
        gc.enable()


def test_current_run(start, clock):
    seen = []

    def body():
        sleep(1)
        run = current_run()
        run.raise_if_cancelled()
        seen.append((run.name, run.count, run.scheduled_at, run.cancelled, run.remaining))

    start(fixed_rate("job", 10, body, max_execution_time=5))
    clock.advance(11)
    assert seen[1] == ("job", 2, START + timedelta(seconds=10), False, timedelta(seconds=4))


def test_outside_a_job_the_run_is_inert():
    before, run = datetime.now(UTC), current_run()
    with run.on_cancel(boom):
        sleep(0.001)
    run.raise_if_cancelled()
    assert (run.cancelled, run.remaining) == (False, None)
    assert before <= run.scheduled_at <= datetime.now(UTC)


def test_outside_a_job_sleep_is_a_plain_sleep():
    began = time.monotonic()
    sleep(timedelta(milliseconds=20))
    assert time.monotonic() - began >= 0.02


def test_without_a_limit_no_time_remains_to_count(start, clock):
    seen = []
    start(one_time("job", lambda: seen.append(current_run().remaining)))
    clock.advance(0)
    assert seen == [None]


def swallowing(then):
    def body():
        try:
            sleep(100)
        except JobCancelled:
            then()

    return body


@pytest.mark.parametrize(
    ("body", "outcome", "callbacks", "warnings"),
    [
        (lambda: sleep(100), "cancelled", 0, 0),
        (swallowing(boom), "cancelled", 0, 1),
        (swallowing(nothing), "success", 1, 0),
    ],
)
@pytest.mark.parametrize("cancel", [lambda s: s.stop(), lambda s: s.handle("job").cancel()])
def test_the_outcome_after_a_cancel(start, clock, logs, cancel, body, outcome, callbacks, warnings):
    calls = []
    options = {"on_success": recorder(calls), "on_error": recorder(calls), "max_execution_time": 50}
    scheduler = start(fixed_rate("job", 1, body, **options))
    clock.advance(1)
    cancel(scheduler)
    clock.advance(100)
    assert (outcomes(scheduler), len(calls), len(logs.at("WARNING"))) == (
        [outcome],
        callbacks,
        warnings,
    )


class TestTimeLimits:
    @pytest.mark.parametrize(
        "body", [lambda: sleep(100), lambda: sleep(3), swallowing(boom), swallowing(nothing)]
    )
    def test_however_the_body_ends_it_is_a_timeout_and_the_job_goes_on(self, start, clock, body):
        calls = []
        scheduler = start(
            fixed_rate("job", 10, body, max_execution_time=3, on_error=recorder(calls))
        )
        clock.advance(13)
        assert [(type(error), count) for _, error, count in calls] == [
            (JobTimeoutError, 1),
            (JobTimeoutError, 2),
        ]
        assert outcomes(scheduler) == ["timeout", "timeout"]

    def test_the_next_run_is_not_cancelled(self, start, clock):
        scheduler = start(fixed_rate("job", 10, Body(clock, 9, 2), max_execution_time=3))
        clock.advance(19)
        assert outcomes(scheduler) == ["timeout", "success"]

    def test_the_first_cause_decides(self, start, clock):
        scheduler = start()
        scheduler.jobs(one_time("job", swallowing(scheduler.stop), max_execution_time=1))
        clock.advance(1)
        assert outcomes(scheduler) == ["timeout"]

    def test_a_body_that_ignores_it_is_reported_with_its_live_stack(self, start, gate, logs):
        def deaf_body():
            gate()

        calls = []
        scheduler = start(
            one_time("job", deaf_body, max_execution_time=0.01, on_error=recorder(calls)),
            clock=None,
        )
        (report,) = eventually(lambda: logs.at("ERROR"))
        assert "in deaf_body" in report and "in_subprocess" in report
        assert calls == []
        assert "past its time limit" in scheduler.health().problems[0]
        gate.open()
        assert scheduler.handle("job").join(PATIENCE)
        assert isinstance(calls[0][1], JobTimeoutError)


class TestAround:
    @staticmethod
    def context(events, name):
        @contextmanager
        def factory():
            events.append(f"enter {name} in {threading.current_thread().name}")
            try:
                yield
            except ValueError:
                events.append(f"{name} saw the error")
                raise

        return factory

    def test_it_is_entered_afresh_for_the_body_and_each_callback(self, start, clock):
        events = []
        around = [self.context(events, "outer"), self.context(events, "inner")]
        start(one_time("job", boom, on_error=lambda *_: events.append("on_error")), around=around)
        clock.advance(0)
        entering = ["enter outer in job", "enter inner in job"]
        assert events == [
            *entering,
            "inner saw the error",
            "outer saw the error",
            *entering,
            "on_error",
        ]

    def test_failing_to_enter_fails_the_run(self, start, clock):
        body = Body(clock)
        scheduler = start(one_time("job", body), around=[boom])
        clock.advance(0)
        assert (body.starts, outcomes(scheduler)) == ([], ["failure"])


class TestOnCancel:
    @pytest.mark.parametrize("limit", [None, 0.05])
    @posix
    def test_it_breaks_a_real_blocking_read(self, start, limit):
        ours, theirs = socket.socketpair()
        reading, callers = threading.Event(), []

        def shut():
            callers.append(threading.current_thread())
            ours.shutdown(socket.SHUT_RDWR)

        def body():
            with current_run().on_cancel(shut):
                reading.set()
                ours.recv(1)
            current_run().raise_if_cancelled()

        with ours, theirs:
            scheduler = start(one_time("job", body, max_execution_time=limit), clock=None)
            assert reading.wait(PATIENCE)
            if limit is None:
                scheduler.stop()
            assert scheduler.handle("job").join(PATIENCE)
        assert outcomes(scheduler) == ["timeout" if limit else "cancelled"]
        assert len(callers) == 1 and callers[0] is not threading.current_thread()

    def test_it_is_not_called_once_the_block_is_left(self, start, clock):
        calls = []

        def body():
            with current_run().on_cancel(recorder(calls)):
                sleep(1)
            sleep(10)

        scheduler = start(one_time("job", body, max_execution_time=2))
        clock.advance(5)
        assert (calls, outcomes(scheduler)) == ([], ["timeout"])

    def test_it_is_called_if_the_run_was_cancelled_before(self, start, clock):
        calls = []

        def late():
            with current_run().on_cancel(recorder(calls)):
                pass

        start(one_time("job", swallowing(late), max_execution_time=2))
        clock.advance(2)
        assert calls == [()]

    def test_any_error_passes_through_the_block(self, start, clock):
        @dataclass(frozen=True)
        class Frozen(Exception):
            pass

        def body():
            with current_run().on_cancel(nothing):
                raise Frozen

        scheduler = start(one_time("job", body))
        clock.advance(0)
        assert scheduler.status()[0].history[0].error == "Frozen"

    def test_a_slow_or_failing_callback_delays_no_other_job(self, start, gate, logs):
        def waiting_with(callback):
            def body():
                with current_run().on_cancel(callback):
                    sleep(PATIENCE)

            return body

        scheduler = start(one_time("slow", waiting_with(gate), max_execution_time=0.01), clock=None)
        gate.reached()
        assert scheduler.jobs(one_time("other", waiting_with(boom), max_execution_time=0.01)).join(
            PATIENCE
        )
        assert any("on_cancel callback" in each for each in logs.at("ERROR"))
