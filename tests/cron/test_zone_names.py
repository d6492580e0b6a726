import pytest

from katalyst_threads import Scheduler, SchedulerConfigurationError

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
