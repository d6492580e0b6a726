import inspect

import pytest

from katalyst_threads import Scheduler

ARGUMENTS = {
    "cron": ["0 0 2 * * ?"],
    "fixed_rate": [1],
    "fixed_delay": [1],
    "one_time": [],
    "task": [],
}


def message(kind, option):
    with pytest.raises(TypeError, match=f"has no option {option}") as caught:
        getattr(Scheduler(), kind)("job", *ARGUMENTS[kind], **{option: 1})
    return str(caught.value)


@pytest.mark.parametrize(
    ("kind", "option", "remedy"),
    [
        ("cron", "start_date", "Did you mean start_at?"),
        ("one_time", "start_date", "Use at=."),
        ("task", "eta", "to schedule()"),
        ("cron", "coalesce", 'missed="latest"'),
        ("fixed_rate", "coalesce", 'overrun="coalesce"'),
        ("fixed_delay", "coalesce", "drop it"),
        ("cron", "max_instances", "never overlaps"),
        ("task", "max_instances", "Use threads=."),
        ("cron", "misfire_grace_time", "Did you mean max_lateness?"),
        ("fixed_rate", "misfire_grace_time", "max_lateness= is for cron, one_time, task"),
        ("fixed_delay", "overrun", "overrun= is for fixed_rate"),
        ("fixed_delay", "until", "Did you mean end_at?"),
        ("fixed_rate", "minutes", "timedelta"),
        ("cron", "hour", "from_fields"),
        ("task", "max_retries", "retry=Retry("),
        ("cron", "user_id", "functools.partial"),
    ],
)
def test_the_advice_fits_the_kind_of_job(kind, option, remedy):
    assert remedy in message(kind, option)


@pytest.mark.parametrize("kind", ARGUMENTS)
def test_every_keyword_of_a_kind_is_listed(kind):
    listed = message(kind, "nonsense").partition("The options are ")[2].partition(".")[0]
    parameters = inspect.signature(getattr(Scheduler, kind)).parameters.values()
    assert {p.name for p in parameters if p.kind is p.KEYWORD_ONLY} <= set(listed.split(", "))
