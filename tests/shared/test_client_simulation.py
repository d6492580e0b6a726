"""Real schedulers, ledgers and store clients, on a store that loses requests and replies."""

import json
import random
from collections import Counter, defaultdict
from datetime import timedelta
from itertools import pairwise
from types import SimpleNamespace

import pytest

from katalyst_threads import cron, current_run, fixed_delay, fixed_rate, sleep
from katalyst_threads._base.time import as_datetime
from support.faulty_store import FaultyStore

pytestmark = pytest.mark.slow

LEASE = 3


class Rows(dict):
    """A store's rows. It notes the runs that were recorded as lost."""

    def __init__(self):
        self.lost = defaultdict(dict)

    def __setitem__(self, key, row):
        super().__setitem__(key, row)
        history = json.loads(row.text or "{}").get("tally", {}).get("history", [])
        self.lost[key] |= {run[0]: as_datetime(run[1]) for run in history if run[4] == "lost"}

    def given_up(self, key):
        return {tick for tick, count in Counter(self.lost[key].values()).items() if count == 5}


class World:
    """Three processes with the same jobs. Each may be stopped, killed, or cut off for a while."""

    def __init__(self, seed, start, clock, **options):
        self.rng, self.start, self.clock = random.Random(seed), start, clock
        self.rows, self.seen, self.options = Rows(), Counter(), options
        self.running, self.started, self.faults = {}, Counter(), []
        self.tries, self.calm = defaultdict(list), False
        self.processes = [self.boot() for _ in range(3)]

    def boot(self):
        store = FaultyStore(self.rows, self.rng.random(), self.seen, lease=LEASE)

        def body():
            self.run(store)

        missed = "all" if self.options else "latest"
        jobs = [
            fixed_rate("rate", 1, body, **self.options),
            fixed_rate("skip", 0.7, body, overrun="skip", jitter=0.3, **self.options),
            fixed_delay("delay", 1, body, **self.options),
            cron("cron", "*/2 * * * * ?", body, missed=missed, **self.options),
        ]
        return self.start(*jobs, store=store), store

    def run(self, store):
        run = current_run()
        if (other := self.running.get(run.name)) and not other.cancelled:
            self.faults.append(f"two runs of {run.name} both believe that they hold the lease")
        self.running[run.name] = run
        self.started[run.name, run.scheduled_at] += 1
        this = SimpleNamespace(tick=run.scheduled_at, began=self.clock.now(), finished=False)
        self.tries[run.name].append(this)
        try:
            if not self.calm:
                sleep(random.Random(str(run.scheduled_at)).choice([0, 0, 0.2, 0.2, 0.2, 4]))
            this.finished = True
        finally:
            if self.running.get(run.name) is run:
                del self.running[run.name]

    def disturb(self):
        index, luck = self.rng.randrange(3), self.rng.random()
        scheduler, store = self.processes[index]
        if luck < 0.2:
            store.dead = luck < 0.1
            scheduler.stop()
            self.processes[index] = self.boot()
        elif luck < 0.5:
            store.down = luck < 0.3

    def play(self):
        for _ in range(60):
            self.clock.advance(self.rng.uniform(0, 2))
            self.disturb()
        for _, store in self.processes:
            store.heal()
        self.clock.advance(10 * LEASE)

    def stop(self):
        for scheduler, _ in self.processes:
            scheduler.stop()
        self.clock.advance(0)
        return {key: json.loads(row.text) for key, row in self.rows.items() if row.text}


@pytest.mark.parametrize("seed", range(15))
def test_no_tick_runs_twice_every_run_is_recorded_and_no_lease_is_left(seed, start, clock):
    world = World(seed, start, clock)
    world.play()
    records = [record for record in world.stop().values() if "holder" in record]
    assert world.faults == [] and set(world.started.values()) == {1}
    assert [record["holder"] for record in records] == [None] * 4
    assert sum(record["tally"]["runs"] for record in records) >= len(world.started) > 50
    assert min(world.seen[each] for each in ("lost requests", "lost replies")) > 5, world.seen


@pytest.mark.parametrize("seed", range(15))
def test_at_least_once_finishes_every_tick_and_repeats_only_interrupted_runs(seed, start, clock):
    world = World(seed, start, clock, at_least_once=True)
    world.play()
    world.calm = True
    clock.advance(5)
    records = world.stop()
    assert world.faults == [] and max(world.started.values()) > 1
    for name, tries in world.tries.items():
        record, given_up = records[f"default:{name}"], world.rows.given_up(f"default:{name}")
        ticks = {each.tick for each in tries} - given_up
        assert {each.tick for each in tries if each.finished} >= ticks
        assert (record["tally"]["successes"], record["holder"]) == (len(ticks), None)
        for earlier, later in pairwise(tries):
            if later.tick == earlier.tick:  # A finished run is repeated only if its lease ran out.
                assert not earlier.finished or later.began - earlier.began >= timedelta(0, LEASE)
            else:
                assert later.tick > earlier.tick
        if name == "cron":
            every = ticks | given_up
            assert max(every) - min(every) == (len(every) - 1) * timedelta(seconds=2)
