"""`at_least_once` in real processes on each real store, which are stopped, killed and frozen."""

import random
import signal
import time
from collections import Counter
from itertools import cycle

import pytest

from katalyst_threads import Scheduler, cron
from support import eventually, nothing
from support.processes import lines, state_of, write
from support.released import unpack_released

pytestmark = pytest.mark.slow

PRELUDE = """
import os, random, signal, sys, time
from datetime import UTC, datetime
from pathlib import Path
import katalyst_threads
from katalyst_threads import *
from katalyst_threads import stores

def note(what):
    run = current_run()
    with open("notes", "a") as file:
        file.write(f"{what} {run.name} {run.scheduled_at.timestamp()} {os.getpid()}\\n")
"""
NAMES = [f"job-{number}" for number in range(30)]
BUSY = f"""
def body():
    note("began")
    # Only a tick that is on time takes long, so none is unlucky five times and given up.
    if time.time() - current_run().scheduled_at.timestamp() < 1 and not Path("calm").exists():
        sleep(random.random())
    note("finished")

jobs = [cron(name, "* * * * * ?", body, at_least_once=True, missed="all") for name in {NAMES}]
Scheduler(jobs, store=store).run()
"""
DEADLY = """
def body():
    note("began")
    os.kill(os.getpid(), signal.SIGKILL)

job = one_time("job", body, at=datetime(2020, 1, 1, tzinfo=UTC), at_least_once=True)
with Scheduler([job], store=store) as scheduler:
    scheduler.handle("job").join()
    print(*scheduler.health().problems, [str(run.outcome) for run in scheduler.status()[0].history])
"""
MIXED = """
def body():
    note("began")
    if "holder" in sys.argv:
        sleep(600)
    if current_run().count % 4 == 0:
        raise ValueError("now and then")

new = "released" not in sys.argv
options = {"at_least_once": True, "description": "A job"} if new else {}
jobs = [
    cron("cron", "* * * * * ?", body, **options, **({"missed": "all"} if new else {})),
    fixed_rate("rate", 0.05, body, **options),
]
scheduler = Scheduler(jobs, store=store)
scheduler.run()
print(katalyst_threads.__file__, scheduler.health().problems)
"""


@pytest.fixture
def program(server, tmp_path):
    def program(text, lease):
        address = str(getattr(server, "path", server.url))
        store = f"store = stores.{server.kind.__name__}({address!r}, lease={lease})"
        return write(tmp_path / "worker.py", PRELUDE + store + text)

    return program


@pytest.fixture
def notes(tmp_path):
    def notes(what, name=None, process=None):
        """List the job and the tick of each such note."""
        rows = [row for line in lines(tmp_path / "notes") if len(row := line.split()) == 4]
        return [
            (job, float(tick))
            for kind, job, tick, pid in rows
            if kind == what and name in (None, job) and (not process or pid == str(process.pid))
        ]

    return notes


def test_every_tick_finishes_and_only_interrupted_runs_are_repeated(
    server, program, spawn, notes, tmp_path
):
    path, rng = program(BUSY, lease=1), random.Random(0)
    workers, stopped, frozen = [spawn(path) for _ in range(3)], [], []
    for step, number in enumerate(cycle([signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])):
        victim = workers.pop(0)
        victim.expect("Scheduler started")
        time.sleep(rng.uniform(0.3, 1))
        if number == signal.SIGSTOP:
            with server.between_writes():
                victim.send(number)
                eventually(lambda victim=victim: state_of(victim.pid) == "T")
            frozen.append(victim)
        else:
            victim.send(number)
            stopped += [victim] * (number == signal.SIGTERM)
        if number == signal.SIGKILL and frozen:  # By now it has mostly lost its leases.
            frozen[0].send(signal.SIGCONT)
            workers.append(frozen.pop())
        elif len(workers) < 3:
            workers.append(spawn(path))
        if step >= 9 and not frozen and len(set(notes("began"))) >= 250:
            break
        assert step < 100, victim.output
    (tmp_path / "calm").touch()
    calm = time.time() + 1
    eventually(lambda: {job for job, tick in notes("finished") if tick > calm} == set(NAMES))
    for worker in workers:
        worker.expect("Scheduler started")
        worker.terminate()
    stopped_pids = {str(each.pid) for each in stopped + workers if each.finish()}

    jobs = [cron(name, "* * * * * ?", nothing) for name in NAMES]
    for job in Scheduler(jobs, store=server.url).status():
        began = [tick for _, tick in notes("began", job.name)]
        ticks = set(range(int(min(began)), int(max(began)) + 1))
        assert {tick for _, tick in notes("finished", job.name)} == ticks
        # The store has one success for each tick, and an interruption for each further start.
        assert (job.successes, job.failures, job.skipped) == (len(ticks), 0, 0)
        assert len(began) <= job.runs
        cancelled = [run for run in job.recent_failures if run.outcome == "cancelled"]
        assert {run.process.split(":")[-1] for run in cancelled if run.process} <= stopped_pids
    ticks, starts = len(set(notes("began"))), len(notes("began"))
    print(f"{step + 1} signals, {ticks} ticks, {starts - ticks} repeats")
    assert starts > ticks


def test_a_body_that_kills_its_process_is_given_up_after_five_tries(program, spawn, notes):
    path = program(DEADLY, lease=1)
    for _ in range(5):
        spawn(path).finish(status=-signal.SIGKILL)
    output = spawn(path).finish()
    problem = 'Job "job" gave up its run for 2020-01-01 00:00:00 UTC, after losing it 5 times.'
    assert f"{problem} {['lost'] * 5}" in output and len(notes("began")) == 5
    assert sum("ERROR" in line and "gave up" in line for line in output.splitlines()) == 1


def test_a_released_process_shares_the_store(program, spawn, notes, tmp_path):
    def wait_for_more(name, count, process=None):
        wanted = len(notes("began", name, process)) + count
        eventually(lambda: len(notes("began", name, process)) >= wanted)

    path, environment = program(MIXED, lease=30), unpack_released(tmp_path / "old")
    holder = spawn(path, "holder")
    holder.until(lambda: len(notes("began")) == 2)
    interrupted = notes("began")
    released = spawn(path, "released", env=environment)
    released.expect("Scheduler started")
    holder.terminate()
    wait_for_more("cron", 1, released)
    new = spawn(path)
    new.until(lambda: set(interrupted) <= set(notes("began", process=new)))
    wait_for_more("rate", 60)
    new.terminate()
    wait_for_more("rate", 5, released)
    new = spawn(path)
    new.expect("Scheduler started")
    output = released.terminate()
    wait_for_more("cron", 1, new)
    assert str(tmp_path / "old") in output and "damaged" not in output + new.terminate()
    starts = Counter(notes("began"))
    assert {tick: count for tick, count in starts.items() if count > 1} == dict.fromkeys(
        interrupted, 2
    )
