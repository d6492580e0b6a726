import json

import pytest

from katalyst_threads import ScheduleConfig, SchedulerConfigurationError, fixed_rate
from katalyst_threads._hosting.commands import listing
from support import nothing


@pytest.mark.parametrize(
    ("given", "shown"), [(None, None), (" ", None), ("\n  Bills\n  everyone. ", "Bills everyone.")]
)
def test_a_status_gives_it_as_one_line(make, store, given, shown):
    scheduler = make(fixed_rate(ScheduleConfig("a", description=given), 1, nothing), store=store)
    scheduler.cron("b", "0 0 2 * * ?", description=given)(nothing)
    assert [job.description for job in scheduler.status()] == [shown] * 2


@pytest.mark.parametrize("given", [7, "x" * 501, "\x1b[2J"])
def test_what_is_no_line_for_people_is_refused(given):
    with pytest.raises(SchedulerConfigurationError, match='Job "job": description must be'):
        fixed_rate("job", 1, nothing, description=given)


def test_list_has_a_column_for_it_only_if_a_job_has_one(make):
    scheduler = make(fixed_rate("plain", 1, nothing))
    assert listing(scheduler, json_wanted=False).splitlines()[0].endswith("LAST RUN")
    scheduler.jobs(fixed_rate("billing", 1, nothing, description="Bills everyone"))
    head, _, row = listing(scheduler, json_wanted=False).splitlines()
    assert row[head.index("DESCRIPTION") :] == "Bills everyone"
    jobs = json.loads(listing(scheduler, json_wanted=True))
    assert [job["description"] for job in jobs] == [None, "Bills everyone"]
