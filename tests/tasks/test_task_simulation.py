"""Random changes to calls, under crashes, outages and lost replies, checked against a model.

Set STRESS_SEEDS for more seeds.
"""

import os
import random
from contextlib import suppress
from dataclasses import dataclass, field

import pytest

from katalyst_threads import Retry, SchedulerStateError, current_run, sleep
from katalyst_threads.stores._sqlite.memory import MemoryStore
from support import START, boom
from support.calls import UnreliableStore

KEYS, ATTEMPTS, LEASE, PERIOD = "abcde", 2, 6, 15


@dataclass
class ModelCall:
    version: int
    due: int
    repeats: bool
    failures: int
    """How many attempts of each run fail."""
    started: dict = field(default_factory=dict)
    """For each tick and attempt, the store of the process that last began it, and when."""
    outcome: str | None = None


class Simulation:
    def __init__(self, seed, make, clock):
        self.rng, self.make, self.clock = random.Random(seed), make, clock
        self.is_faulty = seed % 4 > 0
        self.database, self.model, self.events, self.running = MemoryStore(), {}, [], {}
        self.last_fault = {}
        self.observer = self.new_process()
        self.workers = [self.new_process(started=True) for _ in range(2)]

    def new_process(self, started=False):
        store = UnreliableStore(self.database, lease=LEASE)
        scheduler, rng = self.make(store=store), random.Random(self.rng.random())

        @scheduler.task("task", threads=2, retry=Retry(attempts=ATTEMPTS, delay=2))
        def task(version, seconds, failures):
            run, ending = current_run(), "interrupted"
            tick = (run.scheduled_at - START).total_seconds()
            facts = (run.key, version, tick, run.attempt, store)
            self.events.append(("start", self.clock.monotonic(), *facts))
            try:
                sleep(seconds)
                ending = "end"
            finally:
                self.events.append((ending, self.clock.monotonic(), *facts))
            if run.attempt <= failures:
                boom()

        if started:
            store.loses_reply = lambda *_: (
                self.is_faulty and rng.random() < 0.1 and self.fault(store)
            )
            scheduler.start()
        return scheduler, task, store

    def fault(self, store):
        self.last_fault[store] = self.clock.monotonic()
        return True

    def step(self, version):
        rng, index = self.rng, self.rng.randrange(2)
        scheduler, task, store = self.workers[index]
        action, key = rng.random(), rng.choice(KEYS)
        if action < 0.6:
            self.schedule(task, store, key, version)
        elif action < 0.75 and not store.down:
            with suppress(SchedulerStateError):  # Only its reply can be lost.
                task.unschedule(key)
            self.model.pop(key, None)
        elif action < 0.85 and self.is_faulty:
            store.down = self.fault(store) and not store.down
        elif action < 0.95:
            store.down = self.is_faulty  # A crash, or else a deploy.
            self.fault(store), scheduler.close()
            self.workers[index] = self.new_process(started=True)
        self.advance(rng.choice([0, 0, 1, 2, 8]))

    def schedule(self, task, store, key, version):
        rng, old = self.rng, self.model.get(key)
        after, repeats, failures = (
            rng.choice([0, 0, 3, 9]),
            rng.random() < 0.15,
            rng.choice([0, 0, 1, 2]),
        )
        # Whether a run's end has been written is unknown after a fault, and it decides these two.
        replace = self.is_faulty or rng.random() < 0.7
        if repeats and old and old.repeats:
            return
        with suppress(SchedulerStateError):
            arguments, every = (
                (version, rng.choice([0, 1, 4]), failures),
                PERIOD if repeats else None,
            )
            task.schedule(*arguments, key=key, after=after, every=every, replace=replace)
        if not store.down and (replace or not old or old.outcome):
            self.model[key] = ModelCall(version, self.clock.monotonic() + after, repeats, failures)

    def advance(self, seconds):
        self.clock.advance(seconds)
        for _, _, store in self.workers:
            if store.down:
                self.fault(store)
        events, self.events = self.events, []
        for event in events:
            self.check(*event)
        if not self.is_faulty:
            self.compare()

    def check(self, kind, now, key, version, tick, attempt, store):
        call = self.model.get(key)
        if kind != "start":
            del self.running[key]
            is_last = kind == "end" and call and (attempt > call.failures or attempt == ATTEMPTS)
            if is_last and call.version == version and not call.repeats:
                call.outcome = "succeeded" if attempt > call.failures else "failed"
            return
        assert key not in self.running, "two runs of one key overlap"
        assert call and call.version == version, "a call ran after it was replaced or unscheduled"
        assert call.due <= tick <= now and attempt <= ATTEMPTS
        assert (tick - call.due) % PERIOD == 0 if call.repeats else tick == call.due
        if earlier := call.started.get((tick, attempt)):
            assert self.last_fault.get(earlier[0], -1) >= earlier[1], "it ran twice with no fault"
        self.running[key], call.started[tick, attempt] = version, (store, now)

    def compare(self):
        stored = {
            call.key: (call.args[0], call.state == "failed") for call in self.observer[1].calls()
        }
        left = {key: call for key, call in self.model.items() if call.outcome != "succeeded"}
        assert stored == {
            key: (call.version, call.outcome == "failed") for key, call in left.items()
        }

    def settle(self):
        for _, _, store in self.workers:
            store.down, store.loses_reply = False, lambda *_: False
        self.advance(100), self.compare()
        for call in self.model.values():
            assert (
                max(call.started)[0] >= self.clock.monotonic() - 2 * PERIOD
                if call.repeats
                else call.outcome
            )


@pytest.mark.parametrize("seed", range(int(os.environ.get("STRESS_SEEDS", 24))))
def test_calls_agree_with_a_model(seed, make, clock):
    simulation = Simulation(seed, make, clock)
    for version in range(60):
        simulation.step(version)
    simulation.settle()
    assert simulation.observer[0].status()[0].successes > 0
