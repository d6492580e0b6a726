"""What happened, and what a fault may excuse."""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from soak_app.plan import CALL_SECONDS, TICK_SECONDS

SLACK = 1.5
"""Seconds that a busy machine may take from a claim to its body, or from the body to its record."""
OUTAGES = ("restart", "failover")
STALLS = ("freeze", *OUTAGES)
"""The faults in which a process lives on, but cannot reach the database."""


class Run(NamedTuple):
    job: str
    item: int
    pid: int
    started: float
    alive: float
    ended: float | None
    finished: bool


class Call(NamedTuple):
    """A call that was committed."""

    task: str
    item: int
    order: int
    placed: float


class Step(NamedTuple):
    item: int
    number: int
    run: int


class Export(NamedTuple):
    item: int
    cancelled: float | None
    cancelled_by: int | None
    state: str | None


class Mail(NamedTuple):
    item: int
    status: str
    value: int | None


class Evidence(NamedTuple):
    ticks: range
    calls: list
    runs: list
    steps: list
    exports: list
    mails: list
    calls_left: list
    requests: list
    faults: list
    holds: list
    readings: list
    log: str


def is_near(fault, started, ended):
    return fault.started - SLACK <= ended and started <= fault.ended + SLACK


def was_hit(run, faults, kinds=("deploy", "kill", *STALLS)):
    """Tell whether a fault hit the run's own process while it ran."""
    ended = run.ended or run.alive + max(TICK_SECONDS, CALL_SECONDS)
    return any(
        fault.kind in kinds and run.pid in fault.pids and is_near(fault, run.started, ended)
        for fault in faults
    )


def repeats_of(runs, faults):
    """Count the runs that repeat another, and list those that no fault explains."""
    by_item = defaultdict(list)
    for run in runs:
        by_item[run.job, run.item].append(run)
    repeats = [pair for each in by_item.values() for pair in pairwise(each)]
    return len(repeats), [
        f"{first} was repeated by {second}"
        for first, second in repeats
        # A process that freezes just after its claim starts second, when it wakes.
        if not was_hit(first, faults) and not was_hit(second, faults, ["freeze"])
    ]


def rolled_back_calls(seen):
    requests = [each for each in seen.requests if each.ending == "rollback" and each.ok]
    return {call for each in requests for call in each.calls}
