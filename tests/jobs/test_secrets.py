"""A secret that is given to the wrong setting stays out of the error."""

import traceback
from functools import partial

import pytest

from katalyst_threads import Scheduler, SchedulerError, cron, fixed_rate
from katalyst_threads._base.errors import show
from katalyst_threads._scheduler.scheduler import SchedulerOptions
from katalyst_threads.stores import SQLiteStore
from support import nothing

SECRETS = [
    "amqp://me:HUSH@a.invalid",
    "amqp://me:HUSH/ 'HUSH@HUSH@a.invalid",
    "amqp://me:" + "HUSH" * 50 + "@a.invalid",
    "https://HUSH@a.invalid/1",
    "host=a.invalid password='HUSH HUSH'",
    "https://a.invalid/ping?api_key=HUSH",
    {"default": {"PASSWORD": "HUSH', HUSH\"", "USER": "me"}},
    {"SECRET_KEY": "HUSH'", "token": b"HUSH"},
    partial(nothing, password="HUSH"),
]
PLACES = {
    **{
        name: lambda value, name=name: Scheduler(**{name: value})
        for name in SchedulerOptions.__annotations__.keys() - {"only_tags", "skip_tags"}
    },
    "lease": lambda value: SQLiteStore("jobs.db", lease=value),
    "period": lambda value: fixed_rate("job", value, nothing),
    "body": lambda value: fixed_rate("job", 1, [value]),
    "retry": lambda value: fixed_rate("job", 1, nothing, retry=value),
    "expression": lambda value: cron("job", value, nothing),
}


@pytest.mark.parametrize("place", sorted(PLACES))
def test_a_refusal_holds_no_secret(place):
    for secret in SECRETS:
        with pytest.raises(SchedulerError) as caught:
            PLACES[place](secret)
        assert "HUSH" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "value", ["me@a.invalid", "password_reset:42", "token:7", "https://a.invalid/@me?page=2"]
)
def test_ordinary_names_and_keys_are_shown_whole(value):
    assert show(value) == repr(value)
