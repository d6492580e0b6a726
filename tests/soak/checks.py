"""Judges what happened. Each check gives rows of a name, a figure and its violations."""

from collections import Counter, defaultdict
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from soak.gauges import ALLOWED_RISE
from soak_app.plan import CALL_SECONDS, LIMIT, TICK_SECONDS

SLACK = 1.5
"""Seconds that a busy machine may take from a claim to its body, or from the body to its record."""


class Run(NamedTuple):
    kind: str
    item: int
    pid: int
    started: float
    ended: float | None
    finished: bool


class Evidence(NamedTuple):
    ticks: range
    orders: dict
    runs: list
    calls_left: list
    requests: list
    faults: list
    readings: list
    log: str


def is_near(fault, started, ended):
    return fault.started - SLACK <= ended and started <= fault.ended + SLACK


def was_hit(run, faults, kinds=("deploy", "kill", "freeze", "restart")):
    """Tell whether a fault hit the run's own process while it ran."""
    ended = run.ended or run.started + max(TICK_SECONDS, CALL_SECONDS)
    return any(
        fault.kind in kinds and run.pid in fault.pids and is_near(fault, run.started, ended)
        for fault in faults
    )


def faults_done(seen):
    counts = Counter(fault.kind for fault in seen.faults)
    yield "Faults", ", ".join(f"{count} {kind}" for kind, count in sorted(counts.items())), []


def everything_ran(seen):
    for name, kind, due in [
        ("Ticks", "tick", {tick: tick for tick in seen.ticks}),
        ("Committed calls", "call", seen.orders),
    ]:
        starts = {run.item: run.started for run in seen.runs if run.kind == kind and run.finished}
        late = [starts[item] - at for item, at in due.items() if item in starts] or [0]
        lost = [f"{kind} {item} never finished" for item in due if item not in starts]
        figure = f"{len(due) - len(lost)} of {len(due)}; late by {median(late):.2f} s at the median, {max(late):.1f} s at most"
        yield f"{name} that ran", figure, lost if due else [f"no {kind} was due"]
    left = [f"call {key} is still in the store" for key in seen.calls_left]
    yield "Calls left in the store", len(left), left


def no_rolled_back_call_ran(seen):
    asked = {each.order for each in seen.requests if each.ending == "rollback" and each.ok}
    ran = {run.item for run in seen.runs if run.kind == "call"}
    wrong = [
        f"call {item} ran uncommitted" for item in ran if item in asked or item not in seen.orders
    ]
    figure = f"{len(wrong)} of {len(asked)}"
    yield "Rolled-back calls that ran", figure, wrong if asked else ["nothing was rolled back"]


def repeats_come_from_faults(seen):
    by_item = defaultdict(list)
    for run in seen.runs:
        by_item[run.kind, run.item].append(run)
    repeats = [pair for runs in by_item.values() for pair in pairwise(runs)]
    wrong = [
        f"{first} was repeated by {second}"
        for first, second in repeats
        # A process that freezes just after its claim starts second, when it wakes.
        if not was_hit(first, seen.faults) and not was_hit(second, seen.faults, ["freeze"])
    ]
    yield "Repeats", f"{len(repeats)}; {len(wrong)} with no fault", wrong


def limits_hold(seen):
    for name, kind, size in [
        ("Overlapping ticks", "tick", 1),
        ("Calls past the limit", "call", LIMIT),
    ]:
        running, peak, overlaps, wrong = [], 0, 0, []
        for run in (run for run in seen.runs if run.kind == kind):
            running = [each for each in running if (each.ended or 0) > run.started] + [run]
            peak, overlaps = max(peak, len(running)), overlaps + (len(running) > size)
            # Only a lost lease excuses a run: a deploy or a death leaves nothing running.
            if (
                sum(not was_hit(each, seen.faults, ["freeze", "restart"]) for each in running)
                > size
            ):
                wrong.append(f"these ran at once: {running}")
        figure = f"{overlaps}; {len(wrong)} with no fault"
        yield (
            name,
            figure,
            wrong if peak >= size else [f"never {size} at once, so nothing is shown"],
        )


def requests_fail_only_in_faults(seen):
    failed = [each for each in seen.requests if not each.ok]
    wrong = [
        f"{each} failed"
        for each in failed
        if not any(fault.pids and is_near(fault, each.started, each.ended) for fault in seen.faults)
    ]
    yield (
        "Failed requests",
        f"{len(failed)} of {len(seen.requests)}; {len(wrong)} with no fault",
        wrong,
    )


def nothing_grows(seen):
    third = len(seen.readings) // 3
    for name, allowed in ALLOWED_RISE.items():
        values = [reading[name] for reading in seen.readings]
        early, late = values[:third], median(values[-third:])
        wrong = [f"rose from at most {max(early)} to {late:g}"] * (late > max(early) + allowed)
        yield name, f"{median(early):g} early, {late:g} late, {max(values):g} at most", wrong


def no_thread_crashed(seen):
    signs = ("ended on a fault", "Exception in thread")
    wrong = [line for line in seen.log.splitlines() if any(sign in line for sign in signs)]
    yield "Crashed threads", len(wrong), wrong


def judge(seen):
    checks = [
        faults_done,
        everything_ran,
        no_rolled_back_call_ran,
        repeats_come_from_faults,
        limits_hold,
        requests_fail_only_in_faults,
        no_thread_crashed,
        nothing_grows,
    ]
    return [row for check in checks for row in check(seen)]
