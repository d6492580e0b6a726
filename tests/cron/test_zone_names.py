import time

import pytest

from katalyst_threads import Scheduler, SchedulerConfigurationError
from katalyst_threads._cli.preview import preview
from support import posix

NO_SUGGESTION = "Use a name such as"


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("GMT+8", "'Etc/GMT-8'"),
        ("utc -05:00", "'Etc/GMT+5'"),
        ("UTC+0", "'Etc/GMT+0'"),
        ("+0530", "timedelta(minutes=330)"),
        ("GMT-3:30", "timedelta(minutes=-210)"),
        ('"Europe/Madrid"', "Did you mean 'Europe/Madrid'"),
        ("Eurpoe/Madrid", "Did you mean 'Europe/Madrid'"),
        ("Etc/GMT+13", NO_SUGGESTION),
        ("AEST", NO_SUGGESTION),
        ("US/Western", NO_SUGGESTION),
        ("America/Boston", NO_SUGGESTION),
    ],
)
def test_a_suggested_zone_has_the_offset_that_was_asked_for(name, remedy):
    with pytest.raises(SchedulerConfigurationError) as caught:
        Scheduler(time_zone=name)
    assert remedy in str(caught.value)


@pytest.fixture
def set_environment():
    def set_environment(**values):
        for name, value in values.items():
            patch.setenv(name, value)
        time.tzset()

    with pytest.MonkeyPatch.context() as patch:
        yield set_environment
    time.tzset()


@pytest.mark.parametrize(
    ("values", "remedy"),
    [
        ({"TZ": '"Europe/Madrid"'}, "Remove the quotes"),
        ({"TZ": "Europe/Madrid\r"}, "white space"),
        ({"TZ": "Europe/Madird"}, "Set TZ to a name"),
        ({"TZ": "PST"}, "Set TZ to a name"),
        ({"TZ": "Asia/Tokyo", "TZDIR": "/no/zones"}, "tzdata"),
    ],
)
@posix
def test_a_system_zone_that_cannot_be_loaded_is_named(values, remedy, set_environment, start, logs):
    set_environment(**values)
    start(time_zone="Asia/Tokyo")
    assert not logs.at("WARNING")
    start(time_zone=None)
    [warning] = logs.at("WARNING")
    assert f"in UTC, because TZ is {values['TZ']!r}" in warning and remedy in warning
    assert remedy in preview("0 0 9 * * ?", "katalyst", None, None, 1)


@pytest.mark.parametrize(
    "value", ["", "UTC", ":Europe/London", "Asia/Tokyo", "GMT0BST", "IST-5:30"]
)
@posix
def test_a_system_zone_that_loads_gets_no_warning(value, set_environment, start, logs):
    set_environment(TZ=value)
    start(time_zone=None)
    assert not logs.at("WARNING")
