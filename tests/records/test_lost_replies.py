"""What a claim found is reported once, whether its request or its reply was lost."""

import pytest

from katalyst_threads import cron, fixed_rate
from katalyst_threads.stores._store import Row
from support import Body, nothing
from support.faulty_store import FaultyStore
from support.mishaps import kill

HOUR = 3600


class ScriptedStore(FaultyStore):
    """Loses the next writes as `script` says."""

    def __init__(self):
        super().__init__({}, 0, {}, lease=30)
        self.script = []
        self.heal()

    def swap(self, writes):
        fate = self.script.pop(0) if self.script else None
        written = set() if fate == "request" else super().swap(writes)
        if fate == "reply, and another writes":
            self.rows.update({key: Row("another's", self.rows[key].text) for key in written})
        if fate:
            raise OSError(fate)
        return written


SCRIPTS = pytest.mark.parametrize(
    "script",
    [
        ["request"],
        ["request"] * 3,
        ["reply"],
        ["reply, and another writes"],
        ["reply, and another writes", "request"],
    ],
)


@SCRIPTS
def test_missed_ticks(start, clock, logs, script):
    store = ScriptedStore()
    start(cron("job", "0 0 * * * ?", nothing), store=store)
    clock.advance(0)
    store.script += script
    clock.jump(3 * HOUR)
    clock.advance(10)
    assert sum("skipped 2 missed" in each for each in logs.at("WARNING")) == 1


@SCRIPTS
def test_a_lost_run(start, clock, logs, script):
    store, job = ScriptedStore(), fixed_rate("job", HOUR, Body(clock, 100), at_least_once=True)
    doomed = start(job, store=store)
    clock.advance(1)
    kill(doomed, clock)
    survivor = start(job, store=store)
    clock.advance(1)
    store.script += script
    clock.advance(60)
    assert sum("lost a run" in each for each in logs.at("ERROR")) == 1
    history = survivor.status()[0].history
    assert [run.outcome for run in history] == ["lost", "success"] and history[0].process
