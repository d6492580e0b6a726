"""What goes wrong. Each function does its harm, mends it, and says whom it hit and when."""

import os
import signal
import time
from typing import NamedTuple

from soak_app.plan import LEASE


class Fault(NamedTuple):
    kind: str
    started: float
    ended: float
    pids: list[int]
    """The processes whose runs it may interrupt."""


def busy(site, chance, pids, jobs=("tick", "ship", "bill")):
    """Choose a process that has just begun a run or a step: a fault in an idle one shows little."""
    wanted = chance.choice(jobs)
    for tries in range(100):
        rows = site.database.sql(
            f"SELECT job, pid FROM soak_app_run WHERE ended IS NULL AND alive > {time.time() - 0.1}"
        )
        if found := [pid for job, pid in rows if pid in pids and (job == wanted or tries > 25)]:
            return found[0]
        time.sleep(0.03)
    return chance.choice(sorted(pids))


def deploy(site, chance):
    old, pids = [site.web, site.worker], site.replaceable_pids()
    new = site.start_web(), site.start_worker()
    site.await_ready(*new)
    busy(site, chance, pids)
    started = time.time()
    site.web, site.worker = new
    for process in old:
        process.send(signal.SIGTERM)
    for process in old:
        process.finish()
        site.end(process)
    return Fault("deploy", started, time.time(), sorted(pids))


def kill(site, chance):
    pid, started = busy(site, chance, site.replaceable_pids()), time.time()
    os.kill(pid, signal.SIGKILL)
    fault = Fault("kill", started, time.time(), [pid])
    if pid == site.worker.pid:
        site.end(site.worker)
        site.worker = site.start_worker()
    site.web.until(lambda: pid not in site.pids())  # gunicorn replaces its own.
    site.await_ready(site.web, site.worker)
    return fault


def freeze(site, chance):
    pid, started = busy(site, chance, site.pids()), time.time()
    os.kill(pid, signal.SIGSTOP)
    time.sleep(LEASE * chance.uniform(1.1, 1.5))
    os.kill(pid, signal.SIGCONT)
    return Fault("freeze", started, time.time(), [pid])


def restart(site, chance):
    pids = site.pids()
    busy(site, chance, pids)
    started = time.time()
    with site.database.stopped():
        time.sleep(LEASE * chance.uniform(0, 1.25))  # Most leases survive it, and some do not.
    return Fault("restart", started, time.time(), sorted(pids))


def failover(site, chance):
    site.database.add_standby()
    pids = site.pids()
    busy(site, chance, pids, ["bill"])
    started = time.time()
    site.database.crash()
    time.sleep(LEASE * chance.uniform(0, 1))  # The time that it takes to notice.
    site.database.promote_standby()
    return Fault("failover", started, time.time(), sorted(pids))


def delay(site, chance):
    started, site.proxy.delay = time.time(), chance.uniform(0.02, 0.08)
    time.sleep(3)
    site.proxy.delay = 0
    return Fault("delay", started, time.time(), [])  # A slow database excuses nothing.


KINDS = [deploy, kill, freeze, restart, failover, delay]
