"""Many threads steer one scheduler at once. STRESS_SEEDS=10000 makes a long run of it."""

import os
import random
import sys
import threading
from contextlib import suppress

import pytest

from katalyst_threads import (
    JobNotFoundError,
    Retry,
    Scheduler,
    SchedulerConfigurationError,
    SchedulerStateError,
    current_run,
    fixed_delay,
    fixed_rate,
    one_time,
    sleep,
)
from support import PATIENCE, nothing

SEEDS = int(os.environ.get("STRESS_SEEDS", "100"))
BATCH = 25
NAMES = "abc"


class Registration:
    def __init__(self, trial, name, rng):
        self.trial, self.name = trial, name
        self.nap, self.fails, self.watches = (
            rng.choice([0, 0, 0.001]),
            rng.random() < 0.2,
            rng.random() < 0.1,
        )
        self.handle, self.joined, self.completions = None, False, []

    def __call__(self):
        busy = self.trial.busy[self.name]
        if not busy.acquire(blocking=False):
            self.trial.faults.append(f"{self.name} overlapped")
            return
        try:
            if self.watches:
                with current_run().on_cancel(nothing):
                    sleep(self.nap)
            sleep(self.nap)
            if self.fails:
                raise OSError
        finally:
            self.check_not_joined()
            busy.release()

    def check_not_joined(self, *_):
        if self.joined:
            self.trial.faults.append(f"{self.name} ran after join() returned")


class Trial:
    def __init__(self, store):
        self.scheduler = Scheduler(store=store, grace=PATIENCE)
        self.busy = {name: threading.Lock() for name in NAMES}
        self.registrations, self.faults = [], []

    def register(self, rng):
        entry = Registration(self, rng.choice(NAMES), rng)
        options = {
            "max_execution_time": rng.choice([None, 0.0005]),
            "retry": rng.choice([None, Retry(delay=0.0005)]),
            "on_success": entry.check_not_joined,
            "per_process": rng.random() < 0.2,
        }
        interval = rng.choice([fixed_rate, fixed_delay, None])
        job = (
            interval(entry.name, 0.001, entry, **options)
            if interval
            else one_time(entry.name, entry, **options)
        )
        entry.handle = self.scheduler.jobs(job, replace=rng.random() < 0.6)
        entry.handle.invoke_on_completion(entry.completions.append)
        self.registrations.append(entry)

    def steer(self, rng):
        if self.registrations:
            entry = rng.choice(self.registrations)
            action = rng.choice(["cancel", "pause", "resume", "run_now", "join", "wait", "end"])
            if action == "join":
                entry.joined |= entry.handle.join(0.001)
            elif action == "wait":
                entry.handle.wait_for_runs(2, 0.002)
            elif action == "end":
                assert entry.handle.cancel_and_join(PATIENCE), "deadlock"
                entry.joined = True
            else:
                getattr(entry.handle, action)()

    def drive(self, rng):
        scheduler = self.scheduler
        actions = {
            lambda: self.register(rng): 30,
            lambda: self.steer(rng): 60,
            lambda: scheduler.handle(rng.choice(NAMES)).run_now(): 5,
            scheduler.start: 15,
            scheduler.health: 5,
            scheduler.stop: 0.5,
            lambda: self.faults.extend(scheduler.close()): 0.5,
        }
        try:
            for action in rng.choices(list(actions), list(actions.values()), k=25):
                with suppress(SchedulerStateError, SchedulerConfigurationError, JobNotFoundError):
                    action()
        except BaseException as error:
            self.faults.append(error)

    def run(self, seed):
        before = set(threading.enumerate())
        drivers = [
            threading.Thread(target=self.drive, args=(random.Random(f"{seed} {n}"),), daemon=True)
            for n in range(4)
        ]
        for driver in drivers:
            driver.start()
        for driver in drivers:
            driver.join(2 * PATIENCE)
        assert self.scheduler.close() == (), seed
        assert self.faults == [], seed
        assert all(each.handle.is_completed for each in self.registrations), seed
        assert all(len(each.completions) == 1 for each in self.registrations), seed
        assert set(threading.enumerate()) <= before, seed
        return sum(job.runs for job in self.scheduler.status())


@pytest.mark.parametrize("first", range(0, SEEDS, BATCH))
def test_many_threads_at_once(first, tmp_path, logs):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        runs = [
            Trial(f"sqlite:///{tmp_path}/{seed}.db" if seed % 5 == 0 else None).run(seed)
            for seed in range(first, first + BATCH)
        ]
    finally:
        sys.setswitchinterval(interval)
    assert sum(runs) > 0
