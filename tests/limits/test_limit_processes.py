"""A concurrency limit in real processes on each real store, which are killed and frozen."""

import signal
from datetime import UTC, datetime

import pytest

from katalyst_threads import Scheduler, one_time
from support import eventually, nothing
from support.processes import lines, state_of, write
from support.servers import KINDS, on

pytestmark = pytest.mark.slow

WORKER = """
import os, sys
from datetime import UTC, datetime
from pathlib import Path
from katalyst_threads import *

def note(what):
    with open("notes", "a") as file:
        file.write(f"{{what}} {{current_run().key or current_run().name}}\\n")

def body():
    note("began")
    try:
        while current_run().name.startswith("holder") and not Path("go").exists():
            sleep(0.02)
        sleep(0.1)
    except JobCancelled:
        note("cancelled")
        raise
    note("ended")

{store}
scheduler = Scheduler(store=store, concurrency=ConcurrencyLimit("heavy", 2))
for name in sys.argv[1:]:
    if name == "task":
        task = scheduler.task(name, threads=2)(body)
        for key in ("call-0", "call-1"):
            task.schedule(key=key, replace=False)
    else:
        scheduler.jobs(one_time(name, body, at=datetime(2020, 1, 1, tzinfo=UTC)))
scheduler.run()
"""
JOBS = [f"job-{number}" for number in range(6)]


@pytest.fixture
def worker(server, spawn, tmp_path):
    text = WORKER.format(store=server.source(lease=2))
    path = write(tmp_path / "worker.py", text)
    return lambda *names: spawn(path, *names)


@pytest.fixture
def notes(tmp_path):
    return lambda: [
        tuple(row) for line in lines(tmp_path / "notes") if len(row := line.split()) > 1
    ]


def most_at_once(notes):
    running, most = set(), 0
    for what, name in notes:
        running = running | {name} if what == "began" else running - {name}
        most = max(most, len(running))
    return most


def status(server, names):
    at = datetime(2020, 1, 1, tzinfo=UTC)
    scheduler = Scheduler(
        [one_time(name, nothing, at=at) for name in names], store=server.setting()
    )
    scheduler.task("task")(nothing)
    try:
        return scheduler.status()
    finally:
        scheduler.close()


@on(*KINDS, "django-mysql", "sqlalchemy-sqlite")
def test_the_limit_holds_through_kills_and_no_tick_is_lost(server, worker, notes, tmp_path):
    holder, survivor = worker("holder-0"), worker("holder-1")
    holder.until(lambda: len(notes()) == 2)
    doomed = worker(*JOBS, "task")
    doomed.until(lambda: {job.state for job in status(server, JOBS)} == {"queued"})
    doomed.until(lambda: status(server, [])[0].waiting_calls == 2)
    others = [worker(*JOBS[:4], "task"), worker(*JOBS[2:], "task")]
    for each in others:
        each.expect("Scheduler started")
    assert len(notes()) == 2
    doomed.kill()
    holder.kill()
    with (tmp_path / "notes").open("a") as file:
        file.write("killed holder-0\n")

    # All that was queued has to go through the dead holder's place.
    names = sorted([*JOBS, "call-0", "call-1"])
    survivor.until(lambda: sorted(name for what, name in notes() if what == "ended") == names)
    assert most_at_once(notes()) == 2 and ("cancelled", "holder-1") not in notes()
    eventually(lambda: [job.successes for job in status(server, JOBS)] == [1] * 6 + [2])
    assert [job.runs for job in status(server, JOBS)] == [1] * 6 + [2]


@on(*KINDS, "sqlalchemy-postgres")
def test_a_frozen_holder_loses_its_places_and_is_told_on_waking(server, worker, notes):
    holder = worker("holder-0", "holder-1")
    holder.until(lambda: len(notes()) == 2)
    other = worker("holder-2", "holder-3")
    other.until(lambda: {job.state for job in status(server, ["holder-2"])[:1]} == {"queued"})
    with server.between_writes():
        holder.send(signal.SIGSTOP)
        eventually(lambda: state_of(holder.pid) == "T")
    other.until(lambda: len(notes()) == 4)
    holder.send(signal.SIGCONT)
    other.until(lambda: len(notes()) == 6)
    assert sorted(notes()[4:]) == [("cancelled", "holder-0"), ("cancelled", "holder-1")]
