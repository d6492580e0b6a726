"""What a store holds under names that nobody declares any more."""

import pytest

from katalyst_threads import JobNotFoundError, SchedulerStateError, fixed_rate
from katalyst_threads._scheduler.reporting import find_orphans, remove_orphan
from katalyst_threads._scheduler.scheduler import supervisor_of
from support import PATIENCE, Body, boom, nothing
from support.cluster import keys_in, link_of
from support.servers import APP_KINDS, KINDS, on


@on(*KINDS, *APP_KINDS)
def test_orphans_are_listed_and_removed_whole_and_nothing_else_is(make, server):
    def app(*jobs, namespace="default"):
        return make(*jobs, clock=None, store=server.store(namespace=namespace))

    jobs = [fixed_rate(name, 3600, boom) for name in ("old*", "old*er", "kept")]
    for namespace in ("default", "default:other"):
        old = app(*jobs, namespace=namespace)
        task = old.task("renamed")(nothing)
        task.schedule(after=600), task.schedule(after=600)
        with old:
            assert all(old.handle(job.name).wait_for_runs(1, PATIENCE) for job in jobs)
    new = supervisor_of(app(jobs[2]))
    found = [(e.name, bool(e.last_run_at), e.waiting_calls) for e in find_orphans(new)]
    assert found == [("old*", True, 0), ("old*er", True, 0), ("renamed", False, 2)]
    assert remove_orphan(new, "old*").has_record and remove_orphan(new, "renamed").waiting_calls
    assert [each.name for each in find_orphans(new)] == ["old*er"]
    assert {key.split("\t")[0] for key in keys_in(server, "default:old")} == {"default:old*er"}
    assert len(find_orphans(supervisor_of(app(namespace="default:other")))) == 4
    with pytest.raises(SchedulerStateError, match="is no orphan"):
        remove_orphan(new, "kept")
    with pytest.raises(JobNotFoundError, match="old\\*er"):
        remove_orphan(new, "old*")


def test_overdue_calls_of_an_undeclared_task_are_a_warning(process, clock):
    process().task("renamed")(nothing).schedule(after=100)
    new = process().start()
    clock.advance(159)
    assert new.health().warnings == ()
    clock.advance(1)
    (warning,) = new.health().warnings
    assert 'Task "renamed" has calls' in warning and new.health().ok
    declaring = process(only_tags="other")
    declaring.task("renamed")(nothing), declaring.start(), clock.advance(0)
    assert new.health().warnings == () and find_orphans(supervisor_of(new)) == []


@pytest.mark.parametrize("kind", ["job", "task"])
def test_one_that_is_running_in_an_unannounced_process_is_not_removed(process, clock, kind):
    old = process(poll=None)
    if kind == "job":
        old.fixed_rate("old", 3600)(Body(clock, 100))
    else:
        old.task("old")(Body(clock, 100)).schedule()
    old.start(), clock.advance(1)
    with pytest.raises(SchedulerStateError, match="is running now"):
        remove_orphan(supervisor_of(process()), "old")


def test_one_whose_record_cannot_be_read_is_not_removed(process, clock):
    process(fixed_rate("old", 3600, Body(clock, 100)), poll=None).start(), clock.advance(1)
    link = link_of(new := process())

    def fails_later(method, keys):
        return method == "read" and "default:old" in keys and link.requests.count("keys") > 1

    link.fail(fails_later)
    with pytest.raises(SchedulerStateError, match="unavailable"):
        remove_orphan(supervisor_of(new), "old")
    assert "delete" not in link.requests


def test_without_a_store_there_are_none_to_look_for(make):
    with pytest.raises(SchedulerStateError, match="no store"):
        find_orphans(supervisor_of(make()))
