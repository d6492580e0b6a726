"""Processes come, go, die and are cut off, in virtual time."""

import json
from datetime import timedelta

import pytest

from katalyst_threads import SchedulerStateError, fixed_rate
from katalyst_threads._fleet import process_format
from katalyst_threads.stores import SQLiteStore
from support import DATA, START, nothing
from support.cluster import keys_in, kill, link_of, name_of, overwrite

JOB = fixed_rate("job", 3600, nothing)
DOCUMENTS = {
    "roster": process_format.roster_in(SQLiteStore("unused.db")),
    "heartbeat": process_format.heartbeat_in(SQLiteStore("unused.db"), "0123456789abcdef"),
    "job-list": process_format.job_list_in(SQLiteStore("unused.db"), "0123456789abcdef"),
}


def names(scheduler):
    return [each.name for each in scheduler.processes()]


def poll(clock, times):
    for _ in range(times):
        clock.advance(1)


def stored(kind):
    return json.loads((DATA / f"{kind}-format-1.json").read_text())


def test_a_process_is_listed_from_its_start_until_it_closes(process, clock):
    first, second, web = process(JOB).start(), process(), process()
    clock.advance(5), second.start(), clock.advance(2)
    assert web.processes() == first.processes() == second.processes()
    assert [(e.name, e.started_at - START, e.seen_at - START, e.jobs) for e in web.processes()] == [
        (name_of(1), timedelta(0), timedelta(seconds=7), ("job",)),
        (name_of(2), timedelta(seconds=5), timedelta(seconds=7), ()),
    ]
    first.close()
    assert names(web) == [name_of(2)]
    second.close()
    assert names(web) == keys_in(process.server) == []


def test_without_a_store_it_lists_only_itself_while_it_runs(make):
    scheduler = make(JOB)
    assert scheduler.processes() == ()
    assert [each.jobs for each in scheduler.start().processes()] == [("job",)]
    scheduler.close()
    assert scheduler.processes() == ()


def test_a_change_of_its_jobs_shows_within_a_poll(process, clock):
    worker, web = process(JOB).start(), process()
    clock.advance(0), web.processes()
    worker.fixed_rate("late", 5)(nothing), worker.handle("job").cancel(), clock.advance(1)
    assert [each.jobs for each in web.processes()] == [("late",)]


@pytest.mark.parametrize(("lease", "interval", "lifetime"), [(30, 1, 30), (5, 20, 60)])
def test_one_is_gone_after_its_own_lease_or_three_polls(process, clock, lease, interval, lifetime):
    dying, web = process(lease=lease, poll=interval).start(), process(lease=1000)
    clock.advance(0), kill(dying), clock.advance(lifetime - 0.1)
    assert names(web) == [name_of(1)]
    clock.advance(0.2)
    assert names(web) == []


def test_processes_that_never_live_long_still_clean_up_after_the_dead(process, clock):
    for _ in range(8):
        crashing = process(JOB, lease=6).start()
        clock.advance(0), poll(clock, 3), kill(crashing)
    assert len(keys_in(process.server)) <= 2 * 4


def test_without_polling_nothing_is_announced_or_asked(process, clock):
    sleeper = process(JOB, poll=None).start()
    clock.advance(1), link_of(sleeper).requests.clear(), poll(clock, 40)
    assert link_of(sleeper).requests == keys_in(process.server, "default:\t") == []
    assert process(JOB).status()[0].runs == 1


def test_a_virtual_clock_never_steps_for_a_poll(process, clock):
    idle, web = process().start(), process()
    clock.advance(0), link_of(idle).requests.clear(), clock.advance(days := 86400 * 30)
    assert len(link_of(idle).requests) < 10
    assert [each.seen_at for each in web.processes()] == [START + timedelta(seconds=days)]


def test_one_that_was_cut_off_and_cleaned_up_comes_back_once(process, clock):
    cut_off = process(JOB, lease=3).start()
    other = process(JOB, lease=3, only_tags="none").start()
    clock.advance(0)
    link_of(cut_off).down = True
    poll(clock, 10)
    assert len(keys_in(process.server)) == 2
    link_of(cut_off).down = False
    clock.advance(1)
    assert [(e.started_at, e.jobs) for e in other.processes() if e.jobs] == [(START, ("job",))]
    cut_off.close(), other.close()
    assert process.server.records()["default:\tprocesses"]["ids"] == {}


@pytest.mark.parametrize("text", ["", "[", '{"format":1}', '{"format":1,"ids":7,"ended_by":7}'])
@pytest.mark.parametrize("which", ["roster", "heartbeat", "job list"])
def test_a_damaged_key_is_written_again(process, clock, which, text):
    worker, web = process(JOB, lease=3).start(), process(JOB)
    clock.advance(0)
    heartbeat, job_list = keys_in(process.server)
    key = {"roster": "default:\tprocesses", "heartbeat": heartbeat, "job list": job_list}[which]
    overwrite(process.server, key, text)
    for _ in range(4):
        web.status(), clock.advance(1)
    assert [each.jobs for each in web.processes()] == [("job",)] and worker.health().ok


def test_processes_raises_in_an_outage(process):
    link_of(web := process()).down = True
    with pytest.raises(SchedulerStateError, match="unavailable"):
        web.processes()


@pytest.mark.parametrize("kind", DOCUMENTS)
@pytest.mark.parametrize("unknown", [{}, {"later": {"field": [1]}}])
def test_format_1_opens_whole_and_is_what_is_written(kind, unknown):
    document = DOCUMENTS[kind]
    value = document.decode(json.dumps(stored(kind) | unknown), None)
    assert value.unknown == unknown
    assert json.loads(document.encode(value)[0]) == stored(kind) | unknown


def test_a_process_stored_in_format_1_is_listed(process):
    key = "default:\tprocess\t0123456789abcdef"
    keys = {"roster": "default:\tprocesses", "heartbeat": key, "job-list": f"{key}\tjobs"}
    for kind, each in keys.items():
        overwrite(process.server, each, json.dumps(stored(kind)))
    (listed,) = process().processes()
    assert (listed.name, listed.jobs, listed.seen_at) == ("web-1:42", ("job", "export"), START)
    assert listed.started_at == START - timedelta(hours=1)
