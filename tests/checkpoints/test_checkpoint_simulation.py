"""Three processes on a virtual clock, with freezes, deaths and lost replies. A step is its save."""

import json
import random

import pytest

from katalyst_threads import current_run, fixed_rate, sleep
from katalyst_threads._checkpoints import run_checkpoint
from katalyst_threads._checkpoints.stored import CheckpointRow
from katalyst_threads.stores import SQLiteStore
from katalyst_threads.stores._sqlite.connection import SQLiteConnection
from support.calls import UnreliableStore
from support.mishaps import deaf_sleep

pytestmark = pytest.mark.slow

STEPS, LEASE = 60, 30


@pytest.fixture
def simulate(start, clock, tmp_path, monkeypatch):
    """Give the steps in the order in which they were committed."""

    def simulate(kind, seed):
        rng, commits, schedulers = random.Random(seed), [], []
        freezes_before_a_save = [None] * 2  # Five without progress would end the work.

        def may_freeze(chance):
            if rng.random() < chance:
                store = current_run().scheduler._supervisor.settings.store
                store.down = True
                deaf_sleep(rng.uniform(1, 3) * LEASE)
                store.down = False

        def freezing(method):
            def request(row, *arguments):
                result = method(row, *arguments)
                run = current_run()
                if run.name and not run.state.checkpoint._has_read and freezes_before_a_save:
                    rng.random() < 0.2 and (freezes_before_a_save.pop(), may_freeze(1))
                return result

            return request

        def noting(connection, writes):
            written = swap(connection, writes)
            for write in writes:
                if "\tcheckpoint\t" in write.key and write.key in written:
                    step = (json.loads(write.text)["value"], current_run().claim.token)
                    is_takeover = not current_run().state.checkpoint._has_read
                    if not is_takeover and step not in commits:  # A save may be sent again.
                        commits.append(step)
            return written

        def body():
            run = current_run()
            for number in range((first := run.checkpoint or 0) + 1, STEPS + 1):
                sleep(1), may_freeze(0.1 * (number > first + 4)), run.save_checkpoint(number)

        swap = SQLiteConnection.swap
        monkeypatch.setattr(SQLiteConnection, "swap", noting)
        for name in ("read", "swap"):
            monkeypatch.setattr(CheckpointRow, name, freezing(getattr(CheckpointRow, name)))
        for _ in range(3):
            store = UnreliableStore(SQLiteStore(tmp_path / "jobs.db"), lease=LEASE)
            schedulers.append(scheduler := start(store=store))
            if kind == "job":
                scheduler.jobs(fixed_rate("work", 10**6, body, at_least_once=True))
            else:
                scheduler.task("work")(body).schedule(key="key", replace=False, after=1)
            clock.advance(0)
        for scheduler in schedulers:
            scheduler._supervisor.settings.store.loses_reply = lambda *_: rng.random() < 0.1
        clock.advance(2000)
        for scheduler in schedulers:
            scheduler._supervisor.settings.store.loses_reply = lambda *_: False
        clock.advance(100)
        assert schedulers[0].status()[0].successes == 1
        return [number for number, _ in commits]

    return simulate


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("kind", ["job", "call"])
def test_each_step_is_committed_once(simulate, kind, seed):
    assert simulate(kind, seed) == list(range(1, STEPS + 1))


@pytest.mark.parametrize("kind", ["job", "call"])
def test_without_the_fence_steps_are_committed_again(simulate, kind, monkeypatch):
    monkeypatch.setattr(run_checkpoint.RunCheckpoint, "_is_ours", lambda *_: True)
    assert len(simulate(kind, 0)) > STEPS
