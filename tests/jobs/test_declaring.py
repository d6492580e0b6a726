import functools
import inspect
import pickle
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import attrs
import pytest

import katalyst_threads
from katalyst_threads import (
    CronExpression,
    JobCancelled,
    JobNotFoundError,
    JobTimeoutError,
    Retry,
    ScheduleConfig,
    Scheduler,
    SchedulerConfigurationError,
    SchedulerError,
    SchedulerServiceNotAvailableError,
    SchedulerStateError,
    SchedulerValidationError,
    cron,
    fixed_delay,
    fixed_rate,
    one_time,
)
from katalyst_threads.stores import PostgresStore, RedisStore, SQLiteStore
from katalyst_threads.testing import VirtualClock
from support import START, nothing


async def coroutine():
    pass


def generator():
    yield


async def async_generator():
    yield


class AsyncCallable:
    async def __call__(self):
        pass


def test_a_job_is_an_immutable_value():
    job = fixed_rate("beat", 10, nothing)
    assert (job.name, job.fn, job.config) == ("beat", nothing, ScheduleConfig("beat"))
    for frozen, field in ((job, "fn"), (job.config, "tags")):
        with pytest.raises(attrs.exceptions.FrozenInstanceError):
            setattr(frozen, field, None)
    assert pickle.loads(pickle.dumps(job)) == job


@pytest.mark.parametrize(
    ("call", "positional"),
    [
        (cron, "name expression fn"),
        (fixed_delay, "name delay fn"),
        (fixed_rate, "name period fn"),
        (one_time, "name fn"),
        (ScheduleConfig, "task_name"),
        (Retry, ""),
        (CronExpression, "text"),
        (Scheduler, "jobs"),
        (VirtualClock, "start"),
        (SQLiteStore, "path"),
        (PostgresStore, "url"),
        (RedisStore, "url"),
    ],
)
def test_options_are_keyword_only(call, positional):
    parameters = inspect.signature(call).parameters.values()
    assert [each.name for each in parameters if each.kind < each.KEYWORD_ONLY] == positional.split()


def test_the_defaults_of_a_retry():
    assert Retry() == Retry(attempts=3, delay=1, factor=2, max_delay=60, on=Exception)


def test_cron_takes_a_parsed_expression_with_its_dialect():
    parsed = CronExpression("0 2 * * *", dialect="crontab")
    assert cron("job", parsed, nothing) == cron("job", "0 2 * * *", nothing, dialect="crontab")


def test_keyword_options_override_the_config():
    config = ScheduleConfig("poll", tags="io", initial_delay=5, max_execution_time=1)
    job = fixed_delay(
        config, 1, nothing, initial_delay=timedelta(minutes=1), max_execution_time=None
    )
    assert job.config == ScheduleConfig("poll", tags=["io"], initial_delay=60)
    assert job.config.tags == frozenset({"io"})


@pytest.mark.parametrize(
    "name", ["", "  ", "x" * 201, "a\nb", "a\x00", "a\u2028", "\ud800", None, 5]
)
def test_bad_names_are_refused(name):
    with pytest.raises(SchedulerConfigurationError, match="name must be"):
        one_time(name, nothing)


@pytest.mark.parametrize(
    "value",
    [
        0,
        -1,
        float("nan"),
        float("inf"),
        True,
        "5",
        None,
        timedelta(0),
        timedelta(days=40_000),
        10**400,
    ],
)
@pytest.mark.parametrize(("declare", "what"), [(fixed_rate, "period"), (fixed_delay, "delay")])
def test_bad_intervals_are_refused(declare, what, value):
    with pytest.raises(SchedulerConfigurationError, match=f'Job "job": {what} must') as caught:
        declare("job", value, nothing)
    assert repr(value)[:50] in str(caught.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"initial_delay": -1}, "initial_delay must be zero or more; got -1"),
        ({"max_execution_time": 0}, "max_execution_time must be above zero"),
        ({"time_zone": "Europe/Madird"}, "'Europe/Madird' .* Did you mean 'Europe/Madrid'"),
        ({"time_zone": "new york"}, "Did you mean 'America/New_York'"),
        ({"time_zone": 2}, "2 is not a known time zone"),
        ({"tags": [1]}, "a tag must be a string"),
        ({"on_success": nothing}, r"on_success .* \(task_name, execution_time\)"),
        ({"on_error": lambda error: None}, r"\(task_name, exception, execution_count\)"),
        ({"retry": 3}, r"Retry\(attempts=3\)"),
        ({"jitter": 10}, "jitter must be shorter than the period"),
        ({"overrun": "queue"}, "'catch_up', 'coalesce', 'skip'; got 'queue'"),
        ({"per_process": "yes"}, "True or False"),
    ],
)
def test_bad_options_name_the_job_the_value_and_the_remedy(options, message):
    with pytest.raises(SchedulerConfigurationError, match=f'Job "job": .*{message}'):
        fixed_rate("job", 10, nothing, **options)


@pytest.mark.parametrize(
    ("body", "remedy"),
    [
        (None, r"fn, not fn\(\)"),
        (lambda needed: None, "functools.partial"),
        (coroutine, "coroutine or generator"),
        (functools.partial(coroutine), "coroutine or generator"),
        (AsyncCallable(), "coroutine or generator"),
        (generator, "coroutine or generator"),
        (async_generator, "coroutine or generator"),
    ],
)
def test_bad_bodies_are_refused(body, remedy):
    with pytest.raises(SchedulerConfigurationError, match=f'Job "job": the body .*{remedy}'):
        one_time("job", body)


@pytest.mark.parametrize(
    ("option", "remedy"), [("timezone", "Did you mean time_zone"), ("args", "functools.partial")]
)
def test_an_unknown_option_gets_a_hint(option, remedy):
    with pytest.raises(TypeError, match=f"Job 'job' has no option {option}.*{remedy}"):
        one_time("job", nothing, **{option: None})


def test_a_decorator_may_supply_the_arguments():
    @functools.wraps(lambda session: None)
    def wrapper():
        pass

    assert one_time("job", wrapper).fn is wrapper


@pytest.mark.parametrize(
    "options",
    [
        {"attempts": 0},
        {"attempts": 2.5},
        {"factor": 0.5},
        {"delay": -1},
        {"on": ValueError()},
        {"on": ()},
    ],
)
def test_bad_retries_are_refused(options):
    with pytest.raises(SchedulerConfigurationError, match=f"Retry: {next(iter(options))} must"):
        Retry(**options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at": START, "initial_delay": 1}, "both at="),
        ({"at": 30}, "use initial_delay"),
        ({"at": START.date()}, "datetime"),
    ],
)
def test_a_bad_moment_is_refused(options, message):
    with pytest.raises(SchedulerConfigurationError, match=message):
        one_time("job", nothing, **options)


def test_a_bad_expression_names_its_job():
    with pytest.raises(SchedulerValidationError, match='Job "nightly".*0 0 2') as caught:
        cron("nightly", "0 2 * * *", nothing)
    assert len(caught.value.errors) == 1
    with pytest.raises(SchedulerConfigurationError, match="contradicts"):
        cron("nightly", CronExpression("0 0 2 * * ?"), nothing, dialect="quartz")


def test_input_as_people_type_it_equals_clean_input():
    typed = fixed_rate(
        " beat ", 1, nothing, overrun=" Skip", time_zone=" europe/madrid ", tags=" io"
    )
    assert typed == fixed_rate(
        "beat", 1, nothing, overrun="skip", time_zone="Europe/Madrid", tags="io"
    )


@pytest.mark.parametrize(
    "options",
    [
        {"grace": -1},
        {"time_zone": "Mars"},
        {"clock": datetime.now},
        {"logger": print},
        {"around": nothing},
        {"around": [generator]},
        {"listeners": [nothing]},
        {"store": "jobs.db"},
        {"jobs": [nothing]},
    ],
)
def test_bad_settings_are_refused(options):
    with pytest.raises(SchedulerConfigurationError):
        Scheduler(**options)


def test_decorators_register_and_return_the_function(make):
    scheduler = make(time_zone=ZoneInfo("Asia/Tokyo"))
    decorators = [
        scheduler.cron("a", "0 2 * * *", dialect="crontab"),
        scheduler.fixed_delay("b", 90),
        scheduler.fixed_rate("c", 0.1, overrun="skip"),
        scheduler.one_time("d", at=datetime(2026, 5, 1, tzinfo=UTC)),
    ]
    assert [decorator(nothing) for decorator in decorators] == [nothing] * 4
    assert [each.schedule for each in scheduler.status()] == [
        "cron 0 2 * * * (crontab, Asia/Tokyo)",
        "1 min 30 s after each run",
        "every 100 ms (overrun: skip)",
        "once at 2026-05-01 00:00:00+00:00",
    ]


def test_a_decorator_without_its_parentheses_is_refused(make):
    with pytest.raises(SchedulerConfigurationError, match="name must be a string"):
        make().one_time(nothing)


def test_the_errors_form_one_family():
    errors = [
        getattr(katalyst_threads, name) for name in dir(katalyst_threads) if name.endswith("Error")
    ]
    assert len(errors) == 9
    assert all(issubclass(error, SchedulerError) for error in errors)
    for error, builtin in {
        SchedulerConfigurationError: ValueError,
        SchedulerValidationError: ValueError,
        SchedulerStateError: RuntimeError,
        SchedulerServiceNotAvailableError: RuntimeError,
        JobNotFoundError: LookupError,
        JobTimeoutError: TimeoutError,
    }.items():
        assert issubclass(error, builtin)
    assert not issubclass(JobCancelled, Exception)
