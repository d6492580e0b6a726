"""Real processes on each real store."""

import signal
from datetime import datetime, timedelta
from itertools import pairwise

import pytest

from katalyst_threads import Scheduler, fixed_rate
from support import eventually, nothing
from support.processes import lines, state_of, write

pytestmark = pytest.mark.slow

WORKER = """
import os, sys, time
from pathlib import Path
import time_machine
from katalyst_threads import *
from katalyst_threads import stores

def note(*words):
    with open("notes", "a") as file:
        file.write(" ".join(map(str, words)) + "\\n")

def tick():
    run = current_run()
    note(run.name, run.scheduled_at.isoformat(), os.getpid())

def hold():
    tick()
    if "holder" in sys.argv:
        try:
            sleep(600)
        except JobCancelled:
            note("cancelled")

if "wrong-clock" in sys.argv:
    time_machine.travel(time.time() + 86_400).start()
store = stores.{kind}({address!r}, lease={lease})
jobs = [cron("cron", "* * * * * ?", tick), fixed_rate("rate", 0.1, hold)]
scheduler = Scheduler(jobs, store=store, listeners=[lambda run: print("finished", run.outcome)])
print("ready")
while not Path("go").exists():
    time.sleep(0.001)
scheduler.run()
"""


class Fleet:
    def __init__(self, server, spawn, folder):
        self.server, self.spawn, self.folder = server, spawn, folder
        self.configure(lease=30)

    def configure(self, lease):
        address = str(getattr(self.server, "path", self.server.url))
        write(
            self.folder / "worker.py",
            WORKER.format(kind=self.server.kind.__name__, address=address, lease=lease),
        )

    def add(self, count, *arguments):
        workers = [self.spawn("worker.py", *arguments) for _ in range(count)]
        for worker in workers:
            worker.expect("ready")
        (self.folder / "go").touch()
        for worker in workers:
            worker.expect("Scheduler started")
        return workers

    def ticks(self, name):
        rows = [line.split() for line in lines(self.folder / "notes")]
        return [datetime.fromisoformat(row[1]) for row in rows if row[0] == name]

    def wait_for_more(self, name, count):
        wanted = len(self.ticks(name)) + count
        eventually(lambda: len(self.ticks(name)) >= wanted)

    def gaps(self, name):
        return {later - earlier for earlier, later in pairwise(self.ticks(name))}

    def status(self):
        return Scheduler([fixed_rate("rate", 0.1, nothing)], store=self.server.url).status()[0]


@pytest.fixture
def fleet(server, spawn, tmp_path):
    return Fleet(server, spawn, tmp_path)


def test_eight_workers_run_every_tick_once_through_a_rolling_restart(fleet):
    workers = fleet.add(8)
    fleet.wait_for_more("cron", 1)
    for index, worker in enumerate(workers):
        assert "ERROR" not in worker.terminate()
        (workers[index],) = fleet.add(1)
    fleet.wait_for_more("cron", 2)
    assert (fleet.gaps("cron"), fleet.gaps("rate")) == (
        {timedelta(seconds=1)},
        {timedelta(seconds=0.1)},
    )


def test_a_killed_holder_costs_one_lost_run(fleet):
    fleet.configure(lease=2)
    (holder,) = fleet.add(1, "holder")
    eventually(lambda: fleet.ticks("rate"))
    survivors = fleet.add(2)
    holder.kill()
    fleet.wait_for_more("rate", 3)
    assert sum(each.terminate().count('"rate" lost a run') for each in survivors) == 1
    status = fleet.status()
    assert status.runs - status.successes == 1 and min(fleet.gaps("rate")) > timedelta(0)


def test_a_frozen_holder_is_cancelled_and_cannot_overwrite_its_successor(fleet):
    fleet.configure(lease=2)
    (holder,) = fleet.add(1, "holder")
    eventually(lambda: fleet.ticks("rate"))
    with fleet.server.between_writes():
        holder.send(signal.SIGSTOP)
        eventually(lambda: state_of(holder.pid) == "T")
    (successor,) = fleet.add(1)
    fleet.wait_for_more("rate", 2)
    successor.terminate()
    Scheduler([fixed_rate("rate", 0.1, nothing)], store=fleet.server.url).handle("rate").pause()
    before = fleet.status()
    holder.send(signal.SIGCONT)
    holder.expect("finished lost")
    holder.terminate()
    assert "cancelled" in lines(fleet.folder / "notes")
    assert fleet.status() == before and before.runs - before.successes == 1


def test_an_outage_costs_no_duplicate_and_needs_no_restart(fleet):
    workers = fleet.add(3)
    fleet.wait_for_more("rate", 3)
    with fleet.server.stopped():
        for worker in workers:
            worker.expect("is unavailable")
    for worker in workers:
        worker.expect("is back")
    fleet.wait_for_more("rate", 5)
    assert min(fleet.gaps("rate") | fleet.gaps("cron")) > timedelta(0)
    assert not any("s3cret" in worker.terminate() for worker in workers)


@pytest.mark.parametrize("server", ["postgres", "redis"], indirect=True)
def test_a_host_whose_clock_is_a_day_wrong_changes_nothing(fleet):
    (wrong,) = fleet.add(1, "wrong-clock")
    fleet.wait_for_more("cron", 1)
    fleet.add(2)
    fleet.wait_for_more("cron", 1)
    warnings = [line for line in wrong.terminate().splitlines() if "WARNING" in line]
    assert ["The clock of the store" in each for each in warnings] == [True]
    fleet.wait_for_more("cron", 1)
    assert (fleet.gaps("cron"), fleet.gaps("rate")) == (
        {timedelta(seconds=1)},
        {timedelta(seconds=0.1)},
    )
    assert abs(fleet.ticks("rate")[0] - datetime.now().astimezone()) < timedelta(hours=1)


def test_no_connection_crosses_a_fork(server, script, tmp_path):
    output = script(f"""
        import os, sys
        from katalyst_threads import Scheduler, current_run, fixed_rate

        def tick():
            with open("notes", "a") as file:
                file.write(f"{{current_run().count}}\\n")

        scheduler = Scheduler([fixed_rate("job", 0.005, tick)], store={server.url!r}).start()
        for _ in range(4):
            scheduler.handle("job").wait_for_runs(3)
            if os.fork() == 0:
                assert scheduler.start().handle("job").wait_for_runs(3)
                sys.exit()
        assert [os.wait()[1] for _ in range(4)] == [0] * 4
    """).finish(timeout=90)
    counts = lines(tmp_path / "notes")
    assert counts == [str(number + 1) for number in range(len(counts))] and "ERROR" not in output
