"""Runs the deployment under traffic and faults, and collects what happened."""

import random
import time
from contextlib import ExitStack, closing, suppress

from katalyst_threads.stores._calls import KEPT_PHASES
from soak import faults, gauges
from soak.deployment import Deployment
from soak.evidence import Call, Evidence, Export, Mail, Run, Step
from soak.snapshot import Snapshot
from soak.traffic import Canceller, Traffic
from support import eventually

UNFINISHED = f"SELECT task, key FROM katalyst_calls WHERE phase NOT IN {KEPT_PHASES}"


def soak(folder, seconds, seed):
    chance, done, readings = random.Random(seed), [], []
    with ExitStack() as stack:
        site = Deployment(folder, stack)
        traffic, began = Traffic(site, seed), time.time()
        stack.callback(traffic.stop)
        canceller = stack.enter_context(closing(Canceller(site)))
        snapshot, kinds_left = (
            stack.enter_context(closing(Snapshot(site.database))),
            {*faults.KINDS},
        )

        def calm(length):
            end = time.time() + length
            while time.time() < end:
                time.sleep(0.3)
                readings.append(gauges.read(site))

        calm(2)
        for fault in rounds(chance):
            if not kinds_left and time.time() > began + seconds:
                break
            # A long run begins without the snapshot. Each kind of fault then comes while it is held.
            if not snapshot.holds and time.time() > began + seconds / 5:
                snapshot.open()
            if snapshot.holds:
                kinds_left.discard(fault)
            done.append(fault(site, chance))
            # A short gap lets a fault land on the recovery from the last one.
            calm(chance.uniform(0.5, min(15, max(1, seconds / 15))))
        traffic.finish()
        ticks, sql = range(int(began) + 1, int(time.time())), site.database.sql
        with suppress(AssertionError):  # The checks say what is missing.
            eventually(lambda: calm(0.1) or has_caught_up(sql, ticks), timeout=60)
        canceller.close()
        runs = sql(f"SELECT {', '.join(Run._fields)} FROM soak_app_run ORDER BY started")
        orders = sql("SELECT id, placed, calls FROM soak_app_order ORDER BY placed")
        steps = sql(f"SELECT {', '.join(Step._fields)} FROM soak_app_step")
        endings = site.endings()
        snapshot.close()
        seen = Evidence(
            ticks=ticks,
            calls=[Call(*call, order, placed) for order, placed, calls in orders for call in calls],
            runs=[Run(*row) for row in runs],
            steps=[Step(*row) for row in steps],
            exports=[Export(*row) for row in endings["exports"]],
            mails=[Mail(*row) for row in endings["mails"]],
            calls_left=sql(UNFINISHED),
            requests=traffic.requests,
            faults=done,
            holds=snapshot.holds,
            readings=readings,
            log="".join(path.read_text(errors="replace") for path in folder.glob("*.log")),
        )
        # Only now, since stopping interrupts runs, and their repeats would have no fault.
        for process in (site.steady, site.web, site.worker):
            process.terminate()
        return seen


def rounds(chance):
    while True:
        yield from chance.sample(faults.KINDS, len(faults.KINDS))


def has_caught_up(sql, ticks):
    return sql(
        f"SELECT NOT EXISTS ({UNFINISHED})"
        " AND NOT EXISTS (SELECT FROM soak_app_export WHERE cancelled IS NULL) AND EXISTS"
        f" (SELECT FROM soak_app_run WHERE job = 'tick' AND finished AND item >= {ticks[-1]})"
    )[0][0]
