"""The pure rules under an adversary: lost requests and replies, deaths, steps and two schedules."""

import itertools
import json
import random
from collections import Counter
from datetime import UTC

from katalyst_threads import CronExpression
from katalyst_threads._base.time import MINUTE, SECOND
from katalyst_threads._records.record_format import decode, encode
from katalyst_threads._rules import pauses, rules
from katalyst_threads._rules.decisions import Start
from katalyst_threads._rules.record import FinishedRun, Outcome
from katalyst_threads._rules.triggers import Cron, FixedDelay, FixedRate
from support import DATA

LEASE = 3 * SECOND
TRIGGERS = [
    *(
        FixedRate(period, overrun)
        for period in (SECOND, 700_000)
        for overrun in ("catch_up", "coalesce", "skip")
    ),
    FixedDelay(SECOND),
    Cron(CronExpression("*/2 * * * * ?"), MINUTE, UTC),
]


class World:
    def __init__(self, seed):
        self.rng, self.ids = random.Random(seed), itertools.count()
        self.now, self.version, self.text = 10**15, None, None
        self.started, self.leases, self.seen = set(), {}, Counter()

    def change(self, decide):
        """Read, decide and swap, letting others act in between. Gives None if the call was lost."""
        while True:
            version, record, now = self.version, decode(self.text), self.now
            result = decide(record, now)
            yield
            if self.rng.random() < 0.08:
                return None
            if version == self.version:
                self.check(record, now)
                self.version, self.text = next(self.ids), encode(record)
                yield
                return None if self.rng.random() < 0.08 else result
            self.seen["conflicts"] += 1

    def check(self, record, now):
        old, new = decode(self.text).lease, record.lease
        if old and new and old.token != new.token:
            assert old.until <= now, "a second holder"
            self.seen["takeovers"] += 1

    def process(self, schedule):
        rng, token = self.rng, str(next(self.ids))
        while True:
            manual, may_have_missed = rng.random() < 0.03, rng.random() < 0.2

            def claim(record, now, token=token, manual=manual, may_have_missed=may_have_missed):
                rules.release(record, token, now, None)  # In case the last reply was lost.
                claimant = rules.Claimant(token, LEASE, manual, may_have_missed)
                return rules.claim_on_wall_clock(record, schedule, now, claimant)

            decision = yield from self.change(claim)
            if isinstance(decision, Start):
                yield from self.run(decision.lease)
                token = str(next(self.ids))
            elif rng.random() < 0.03:
                paused = rng.random() < 0.2
                yield from self.change(
                    lambda record, now, paused=paused: pauses.set_paused(
                        record, schedule, now, paused
                    )
                )

    def run(self, holder):
        entry = None
        if self.rng.random() < 0.9:  # Otherwise it was cancelled in time to give the tick back.
            assert holder.tick is None or holder.tick not in self.started, "a repeated tick"
            self.started.add(holder.tick)
            entry = FinishedRun(0, 0, 0, 0, Outcome.SUCCESS, None)
            while self.rng.random() < 0.4:
                yield from self.change(
                    lambda record, now: rules.renew(record, holder.token, now + LEASE)
                )

        def release(record, now):
            before = record.copy()
            rules.release(record, holder.token, now, entry)
            if not (before.lease and before.lease.token == holder.token):
                assert record == before, "a former holder wrote"
                self.seen["late releases"] += 1

        yield from self.change(release)

    def play(self):
        rng = self.rng
        schedules = [
            rules.Schedule("job", each, jitter=rng.choice([0, 300_000]))
            for each in rng.sample(TRIGGERS, 2)
        ]
        processes = [self.process(rng.choice(schedules)) for _ in range(4)]
        for _ in range(1000):
            index, luck = rng.randrange(4), rng.random()
            if luck < 0.01:
                processes[index] = self.process(rng.choice(schedules))
            self.now += (
                rng.randint(-6 * SECOND, 9 * SECOND) if luck > 0.98 else rng.randrange(SECOND // 5)
            )
            next(processes[index])
        return self.seen + Counter(runs=len(self.started))


def test_no_tick_is_repeated_and_there_is_no_second_holder():
    seen = sum((World(seed).play() for seed in range(60)), Counter())
    assert min(seen[each] for each in ("runs", "conflicts", "takeovers", "late releases")) > 30, (
        seen
    )


def test_format_1_is_what_is_written():
    text = (DATA / "record-format-1.json").read_text()
    assert json.loads(encode(decode(text))) == json.loads(text)
