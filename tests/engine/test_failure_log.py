"""How failures reach loguru and the standard library's logging."""

import logging
from logging.handlers import BufferingHandler

import pytest
from loguru import logger as loguru_logger

from katalyst_threads import fixed_rate
from support import Body, boom

HOUR = 3600


@pytest.fixture
def logger():
    logger = logging.Logger("own", logging.WARNING)
    logger.addHandler(BufferingHandler(1000))
    return logger


def test_a_standard_logger_gets_the_exception_under_one_line(start, clock, store, logger):
    error = OSError("two\nlines")
    start(fixed_rate("job", 10, Body(clock, error)), logger=logger, store=store)
    clock.advance(0)
    (record,) = logger.handlers[0].buffer
    assert record.getMessage() == 'Job "job" failed: OSError: two lines'
    assert record.exc_info[:2] == (OSError, error) and record.job == "job"
    assert "raise part" in logging.Formatter().format(record)
    assert (record.module, record.funcName) == ("run_log", "_run_ended")


def test_loguru_gets_text_without_local_variables(start, clock, store, logs):
    def fail():
        secret = "hunter" + str(2)
        raise ValueError(len(secret))

    printed = []
    loguru_logger.add(printed.append, level="ERROR", diagnose=True)
    start(fixed_rate("job", 10, fail), store=store)
    clock.advance(0)
    assert "raise ValueError(len(secret))" in printed[0] and "hunter2" not in printed[0]
    by_module = {each["module"]: each for each in logs}  # The job may log before start() does.
    assert by_module.keys() == {"start_log", "run_log"}
    assert (
        by_module["run_log"]["exception"] is None and "job" in by_module["run_log"]["thread"].name
    )


def test_a_repeated_failure_is_an_error_again_after_an_hour(start, clock, store, logs):
    start(fixed_rate("job", HOUR / 3, boom), store=store)
    clock.advance(2 * HOUR)
    levels = [each["level"].name for each in logs if "failed" in each["message"]]
    assert levels == ["ERROR", "WARNING", "WARNING"] * 2 + ["ERROR"]


def test_an_errors_control_characters_reach_no_terminal(start, clock, logs):
    start(fixed_rate("job", 60, Body(clock, ValueError("\x1b[2J\x9b\0é"))))
    clock.advance(0)
    (message,) = logs.at("ERROR")
    assert message.splitlines()[0].endswith(r"ValueError: \x1b[2J\x9b\x00é")
    assert message.replace("\n", "").isprintable()
