"""Real schedulers, ledgers and store clients, on a store that loses requests and replies."""

import json
import random
from collections import Counter

import pytest

from katalyst_threads import cron, current_run, fixed_delay, fixed_rate, sleep
from support.faulty_store import FaultyStore

LEASE = 3


class World:
    """Three processes with the same jobs. Each may be stopped, killed, or cut off for a while."""

    def __init__(self, seed, start, clock, **options):
        self.rng, self.start, self.clock = random.Random(seed), start, clock
        self.rows, self.seen, self.options = {}, Counter(), options
        self.running, self.started, self.faults = {}, Counter(), []
        self.processes = [self.boot() for _ in range(3)]

    def boot(self):
        store = FaultyStore(self.rows, self.rng.random(), self.seen, lease=LEASE)

        def body():
            self.run(store)

        jobs = [
            fixed_rate("rate", 1, body, **self.options),
            fixed_rate("skip", 0.7, body, overrun="skip", jitter=0.3, **self.options),
            fixed_delay("delay", 1, body, **self.options),
            cron("cron", "*/2 * * * * ?", body, **self.options),
        ]
        return self.start(*jobs, store=store), store

    def run(self, store):
        run = current_run()
        if (other := self.running.get(run.name)) and not other.cancelled:
            self.faults.append(f"two runs of {run.name} both believe that they hold the lease")
        self.running[run.name] = run
        self.started[run.name, run.scheduled_at] += 1
        try:
            sleep(random.Random(str(run.scheduled_at)).choice([0, 0, 0.2, 0.2, 0.2, 4]))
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
