"""Declaring a task, and what `schedule` refuses."""

import enum
import inspect
import traceback
import uuid
from collections import namedtuple
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import pytest

from katalyst_threads import (
    CronExpression,
    ScheduleConfig,
    SchedulerConfigurationError,
    SchedulerValidationError,
    Task,
)
from support import START, nothing

SECRET = "hunter2"
CYCLE = [SECRET]
CYCLE.append(CYCLE)


def remind(user: int, text: str = "", *, loud: bool = False) -> str:
    """Send it."""
    return f"{user}{text}{'!' * loud}"


@pytest.fixture
def task(make):
    return make().task("remind")(remind)


def test_a_task_is_still_the_plain_function(task):
    assert isinstance(task, Task) and task(7, text="a", loud=True) == "7a!"
    assert inspect.signature(task) == inspect.signature(remind)
    assert (task.name, task.__name__, task.__doc__) == ("remind", "remind", "Send it.")
    assert list(task.calls()) == []


def test_it_takes_a_jobs_options_and_is_at_least_once_unless_told_otherwise(make):
    scheduler = make()
    scheduler.task("plain")(nothing)
    scheduler.task(ScheduleConfig("configured", tags="mail"), description="Mails")(nothing)
    scheduler.task("at-most-once", at_least_once=False)(nothing)
    workers = scheduler._supervisor.registry.latest.values()
    assert [each.job.config.at_least_once for each in workers] == [True, True, False]
    assert scheduler.handle(tag="mail").names == ("configured",)
    assert scheduler.status()[1].description == "Mails"


async def coroutine(user): ...


@pytest.mark.parametrize(
    ("fn", "options", "message"),
    [
        (coroutine, {}, "coroutine"),
        (None, {}, "must be callable"),
        (nothing, {"threads": 0}, "threads must be"),
        (nothing, {"threads": True}, "threads must be"),
        (nothing, {"max_lateness": "1h"}, "max_lateness must be"),
        (nothing, {"jitter": 1}, "jitter is no option of a task"),
        (nothing, {"initial_delay": 1}, "initial_delay is no option of a task"),
        (nothing, {"per_process": True}, "per_process is no option of a task"),
    ],
)
def test_a_bad_declaration_registers_nothing(make, fn, options, message):
    scheduler = make()
    with pytest.raises(SchedulerConfigurationError, match=message):
        scheduler.task("task", **options)(fn)
    assert scheduler.status() == ()


def test_a_misspelt_option_of_tasks_is_named(make):
    with pytest.raises(TypeError, match="Did you mean threads"):
        make().task("task", thread=2)


def test_a_task_and_a_job_cannot_share_a_name(make):
    scheduler = make()
    scheduler.fixed_rate("name", 1)(nothing)
    with pytest.raises(SchedulerConfigurationError, match="name"):
        scheduler.task("name")(nothing)


def refusal(task, *args, **options):
    """Give the error, having checked that it shows no argument and that nothing has changed."""
    task.schedule(1, every=60, key="present")
    before = list(task.calls())
    with pytest.raises((SchedulerConfigurationError, SchedulerValidationError)) as caught:
        task.schedule(*args, **{"key": "present", **options})
    assert list(task.calls()) == before
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert str(caught.value).startswith('Task "remind":')
    return str(caught.value)


@pytest.mark.parametrize(
    ("value", "remedy"),
    [
        ({SECRET}, "list(it)"),
        (namedtuple("Pair", "a")(SECRET), "tuple(it)"),
        (Decimal("NaN"), "Pass None"),
        (enum.StrEnum("Kind", [SECRET])(SECRET), ".value"),
        (ValueError(SECRET), "str(it)"),
        ({1: SECRET}, "Use str keys"),
        (float("nan"), "Pass None"),
        (CYCLE, "a cycle"),
        (SECRET + "\ud800", "surrogate"),
        pytest.param(SECRET * 200_000, "over 1,048,576 bytes", id="too long"),
    ],
)
def test_an_argument_that_would_come_back_different_is_refused(task, value, remedy):
    assert remedy in refusal(task, SECRET, value)


@pytest.mark.parametrize(("count", "reason"), [(0, "missing"), (3, "too many")])
def test_arguments_must_fit_the_signature(task, count, reason):
    assert reason in refusal(task, *[SECRET] * count)


def test_json_comes_back_as_it_was_up_to_1_mib_and_is_not_in_a_calls_repr(task):
    value = {"a": [1, 2.0, None, True, "é\0", 2**70, SECRET]}
    call = task.get(task.schedule((1, 2), value))
    assert repr(call.args) == repr(([1, 2], value)) and SECRET not in repr(call)
    longest = "x" * (1024 * 1024 - len('[""]'))
    assert task.get(task.schedule(longest)).args == (longest,)
    assert "over 1,048,576 bytes" in refusal(task, longest + "x")


@pytest.mark.parametrize(
    "key", ["", "x" * 201, "a\0", "\ud800", True, 1.5, b"a", pytest.param(10**5000, id="huge")]
)
def test_a_bad_key_is_refused_by_every_method(task, key):
    assert "key must be" in refusal(task, SECRET, key=key)
    for method in (task.get, task.unschedule, task.run_now):
        with pytest.raises(SchedulerConfigurationError, match="key must be"):
            method(key)


def test_keys_are_text_and_case_sensitive(task):
    given = [7, uuid.UUID(int=1), "a", "A", " a", "x" * 200]
    assert [task.schedule(1, key=key) for key in given] == [str(key) for key in given]
    assert [call.key for call in task.calls()] == [str(key) for key in given]
    assert task.schedule(1) != task.schedule(1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"after": 1, "at": START}, "both after= and at="),
        ({"cron": "0 0 9 * * ?", "every": 1}, "both cron= and every="),
        ({"priority": 101}, "priority must be a whole number from -100 to 100"),
        ({"priority": -101}, "priority must be"),
        ({"priority": 0.0}, "priority must be"),
        ({"priority": True}, "priority must be"),
        ({"priority": None}, "priority must be"),
        ({"headers": [SECRET]}, "headers must be a dict; got a list"),
        ({"after": START}, "after must be"),
        ({"at": date(2027, 1, 1)}, "at must be a datetime"),
        ({"every": 0}, "every must be"),
        ({"every": 1, "key": None}, "needs a key="),
        ({"cron": "0 0 9 * * ?", "key": None}, "needs a key="),
        ({"cron": "0 9 * * *"}, "cron=CronExpression(text, dialect="),
        ({"end_at": START}, "end_at needs cron= or every="),
        ({"time_zone": "Mars"}, "not a known time zone"),
        ({"cron": "0 0 9 * * ?", "time_zone": timezone(timedelta(hours=2))}, "by name"),
        ({"replace": "no"}, "replace must be"),
        ({"session": "db"}, "SQLAlchemy Session"),
        ({"cron": CronExpression("0 0 0 1 1 ? 2020", dialect="quartz")}, "no run left"),
        ({"cron": "0 0 9 * * ?", "end_at": START + timedelta(hours=8)}, "no run left"),
        ({"every": 60, "end_at": START + timedelta(seconds=59)}, "no run left"),
        ({"every": 60, "at": datetime(2020, 1, 1), "end_at": datetime(2021, 1, 1, tzinfo=UTC)}, "no run left"),
    ],
)  # fmt: skip
def test_a_bad_schedule_is_refused(task, options, message):
    assert message in refusal(task, SECRET, **options)
