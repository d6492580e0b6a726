"""Steering a job or a task whose record another transaction has locked."""

import pytest

from katalyst_threads import SchedulerStateError
from support import nothing
from support.servers import on, row_locked

PROBLEM = (
    'Job "it" cannot run: another connection\'s open transaction has locked its row in the store. '
    "Commit that transaction, or roll it back."
)


@on("postgres", "django-mysql")
@pytest.mark.parametrize("key", ["default:it", "default:it\ttask"], ids=["job", "task"])
def test_it_raises_with_the_reason_and_is_a_problem_until_the_lock_is_gone(make, server, key):
    scheduler = make(clock=None, store=server.store())
    (scheduler.task("it") if "\t" in key else scheduler.fixed_rate("it", 3600))(nothing)
    scheduler.handle("it").pause()
    with row_locked(server, "katalyst_jobs", key):
        with pytest.raises(SchedulerStateError) as error:
            scheduler.handle("it").resume()
        assert str(error.value) == PROBLEM and PROBLEM in scheduler.health().problems
    assert PROBLEM not in scheduler.health().problems
