"""No exception object ends a job or a thread, and none costs much to describe."""

import dataclasses
import logging
import traceback
from contextlib import contextmanager
from functools import partial
from wsgiref.util import setup_testing_defaults

import pytest

from katalyst_threads import (
    Application,
    Retry,
    current_run,
    fixed_rate,
    in_subprocess,
    one_time,
    sleep,
)
from katalyst_threads._base.errors import summarize
from katalyst_threads._base.log import Log
from katalyst_threads.dashboard import dashboard
from support import PATIENCE, boom, nothing, outcomes, posix
from support.odd_errors import HUGE, ODD, throw

EACH = pytest.mark.parametrize("kind", ODD)


def logged(error):
    texts = []
    logger = logging.Logger("test")
    logger.handle = lambda record: texts.append(logging.Formatter().format(record))
    Log(logger).failure("It failed", error)
    return texts[0]


@EACH
def test_from_a_body_and_every_callback(start, clock, logs, kind):
    def fail(*_):
        throw(kind)

    def cancelled():
        with current_run().on_cancel(fail):
            sleep(5)

    def fails_when_cancelled():
        try:
            sleep(600)
        finally:
            fail()

    scheduler = start(
        fixed_rate("body", 10, fail, on_error=fail, retry=Retry(attempts=2, on=OSError)),
        fixed_rate("retried", 10, fail, retry=Retry(attempts=2, delay=1)),
        fixed_rate("on_success", 10, nothing, on_success=fail),
        fixed_rate("on_cancel", 10, cancelled, max_execution_time=1),
        fixed_rate("timeout", 10, fails_when_cancelled, max_execution_time=1),
        listeners=[fail],
    )
    last, called = scheduler.jobs(one_time("last", fails_when_cancelled)), []
    for handle in (last, scheduler.jobs()):
        handle.invoke_on_completion(fail)
        handle.invoke_on_completion(called.append)
    clock.advance(15)
    assert last.cancel_and_join(PATIENCE) and len(called) == 2
    assert [job.runs for job in scheduler.status()] == [2, 2, 2, 2, 2, 1]
    for source in ("on_error", "on_success", "on_cancel", "Listener 1", "completion"):
        assert any(source in text.partition(" failed")[0] for text in logs.at("ERROR"))


@EACH
@pytest.mark.parametrize("where", ["enter", "exit", "body"])
def test_from_or_through_around(start, clock, kind, where):
    def throw_if(place):
        if place == where:
            throw(kind)

    @contextmanager
    def around():
        throw_if("enter")
        yield
        throw_if("exit")

    scheduler = start(fixed_rate("job", 10, partial(throw_if, "body")), around=[around])
    clock.advance(15)
    assert outcomes(scheduler) == ["failure"] * 2


@EACH
def test_from_a_log_sink(start, clock, kind):
    logger = logging.Logger("test")
    scheduler = start(logger=logger)
    logger.handle = lambda record: throw(kind)
    scheduler.jobs(fixed_rate("job", 10, boom))
    clock.advance(15)
    del logger.handle
    assert outcomes(scheduler) == ["failure"] * 2


@EACH
def test_from_authorize(make, kind):
    environ, answer = {}, []
    setup_testing_defaults(environ)
    dashboard(make(), authorize=lambda _: throw(kind))(environ, lambda *call: answer.extend(call))
    assert answer[0].startswith("403")


@EACH
def test_from_a_services_close(kind):
    @dataclasses.dataclass(eq=False)
    class Thing:
        close: object

    app, closed = Application(), []
    app.register(Thing(lambda: closed.append(True)), Thing(partial(throw, kind)))
    app.close()
    assert closed


@pytest.mark.parametrize("kind", ["frozen", "everything", "endless cause"])
def test_from_a_subprocess(start, logs, kind):
    scheduler = start(one_time("job", in_subprocess(partial(throw, kind))), clock=None)
    assert scheduler.handle("job").join(PATIENCE)
    assert "Odd" in scheduler.status()[0].history[0].error and "in throw" in logs.at("ERROR")[0]


@posix
def test_a_child_that_a_body_forked_ends_whatever_it_raises(script):
    output = script("""
        import os
        from katalyst_threads import Scheduler, one_time

        class Odd(SystemExit):
            @property
            def code(self):
                raise KeyboardInterrupt

        def body():
            for error in (Odd(), SystemExit(2**70 + 3)):
                if os.fork() == 0:
                    raise error
                print("status", os.waitstatus_to_exitcode(os.wait()[1]))

        Scheduler([one_time("job", body)]).run()
    """).finish()
    assert "status 1" in output and "status 3" in output and "failed" not in output


def test_ctrl_c_on_the_main_thread_is_not_swallowed_by_a_log_call():
    def interrupt(record):
        raise KeyboardInterrupt

    logger = logging.Logger("test")
    logger.handle = interrupt
    with pytest.raises(KeyboardInterrupt):
        Log(logger).emit("ERROR", "text")


@pytest.mark.parametrize("kind", HUGE)
def test_the_text_of_a_huge_error_is_short(kind):
    error = HUGE[kind]()
    assert len(summarize(error)) <= 500 and len(logged(error)) < 70_000


def test_an_ordinary_error_has_pythons_own_traceback():
    try:
        try:
            compile("1 +", "text", "exec")
        except SyntaxError as error:
            error.add_note("a note")
            raise ExceptionGroup("both", [error, KeyError("key")]) from error
    except ExceptionGroup as group:
        assert logged(group).endswith("".join(traceback.format_exception(group)).rstrip())


def test_an_odd_error_keeps_its_frames_and_its_cause():
    try:
        try:
            boom()
        except ValueError:
            throw("everything")
    except BaseException as error:
        text = logged(error)
    assert "in boom" in text and "ValueError: boom" in text and "in throw" in text
