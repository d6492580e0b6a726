"""Judges what happened. Each check gives rows of a name, a figure and its violations."""

from collections import Counter, defaultdict
from itertools import pairwise
from statistics import median, quantiles
from typing import NamedTuple

from soak.gauges import ALLOWED_RISE, BURSTY
from soak_app.plan import CALL_SECONDS, LIMIT, TASKS, TICK_SECONDS

SLACK = 1.5
"""Seconds that a busy machine may take from a claim to its body, or from the body to its record."""


class Run(NamedTuple):
    job: str
    item: int
    pid: int
    started: float
    ended: float | None
    finished: bool


class Call(NamedTuple):
    """A call that was committed."""

    task: str
    order: int
    placed: float


class Evidence(NamedTuple):
    ticks: range
    calls: list
    runs: list
    calls_left: list
    requests: list
    faults: list
    holds: list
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


def count_kinds(faults):
    counts = Counter(fault.kind for fault in faults)
    return ", ".join(f"{count} {kind}" for kind, count in sorted(counts.items()))


def faults_done(seen):
    yield "Faults", count_kinds(seen.faults), []


def snapshot_was_held(seen):
    """The snapshot is not among the faults, so it excuses nothing in the other checks."""
    lengths = [hold.ended - hold.started for hold in seen.holds]
    figure = f"{sum(lengths):.0f} s in {len(lengths)} transactions; {max(lengths, default=0):.0f} s at most"
    is_brief = sum(lengths) < len(seen.ticks) / 3
    yield "Snapshot held", figure, ["it was held for less than a third of the run"] * is_brief

    met = [
        fault
        for fault in seen.faults
        if any(hold.started <= fault.started <= hold.ended + SLACK for hold in seen.holds)
    ]
    unmet = {fault.kind for fault in seen.faults} - {fault.kind for fault in met}
    wrong = [f"no {kind} came while it was held" for kind in sorted(unmet)] + [
        f"it was not taken again after {fault}"
        for fault in met
        if fault.kind == "restart"
        and not any(fault.started < hold.started <= fault.ended + SLACK for hold in seen.holds)
    ]
    yield "Faults under the snapshot", count_kinds(met), wrong


def every_task_ran(seen):
    counts = Counter(job for job, _ in {(run.job, run.item) for run in seen.runs if run.finished})
    idle = [f"{task} finished no call" for task in TASKS if not counts[task]]
    calls = [counts[task] for task in TASKS]
    figure = f"{len(TASKS) - len(idle)} of {len(TASKS)}; {min(calls)} to {max(calls)} calls each"
    yield "Tasks that ran", figure, idle


def everything_ran(seen):
    starts = {(run.job, run.item): run.started for run in seen.runs if run.finished}
    calls = {(call.task, call.order): call.placed for call in seen.calls}
    for name, due in [
        ("Ticks", {("tick", tick): tick for tick in seen.ticks}),
        ("Committed calls of `ship`", {key: at for key, at in calls.items() if key[0] == "ship"}),
        ("Other committed calls", {key: at for key, at in calls.items() if key[0] != "ship"}),
    ]:
        late = [starts[item] - at for item, at in due.items() if item in starts] or [0]
        lost = [f"{job} {item} never finished" for job, item in due if (job, item) not in starts]
        figure = f"{len(due) - len(lost)} of {len(due)}; late by {median(late):.2f} s at the median, {max(late):.1f} s at most"
        yield f"{name} that ran", figure, lost if due else ["none was due"]
    left = [f"{task} {key} is still in the store" for task, key in seen.calls_left]
    yield "Calls left in the store", len(left), left


def no_rolled_back_call_ran(seen):
    rolled_back = [each for each in seen.requests if each.ending == "rollback" and each.ok]
    asked = {(task, each.order) for each in rolled_back for task in each.tasks}
    committed = {(call.task, call.order) for call in seen.calls} - asked
    ran = {(run.job, run.item) for run in seen.runs if run.job != "tick"}
    wrong = [f"{task} {order} ran uncommitted" for task, order in sorted(ran - committed)]
    figure = f"{len(wrong)} of {len(asked)}"
    yield "Rolled-back calls that ran", figure, wrong if asked else ["nothing was rolled back"]


def repeats_come_from_faults(seen):
    by_item = defaultdict(list)
    for run in seen.runs:
        by_item[run.job, run.item].append(run)
    repeats = [pair for runs in by_item.values() for pair in pairwise(runs)]
    wrong = [
        f"{first} was repeated by {second}"
        for first, second in repeats
        # A process that freezes just after its claim starts second, when it wakes.
        if not was_hit(first, seen.faults) and not was_hit(second, seen.faults, ["freeze"])
    ]
    yield "Repeats", f"{len(repeats)}; {len(wrong)} with no fault", wrong


def limits_hold(seen):
    for name, job, size in [
        ("Overlapping ticks", "tick", 1),
        ("Calls past the limit", "ship", LIMIT),
    ]:
        running, peak, overlaps, wrong = [], 0, 0, []
        for run in (run for run in seen.runs if run.job == job):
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
        base = quantiles(early, method="inclusive")[-1] if name in BURSTY else max(early)
        wrong = [f"rose from {base:g} to {late:g}"] * (late > base + allowed)
        yield name, f"{median(early):g} early, {late:g} late, {max(values):g} at most", wrong


def no_thread_crashed(seen):
    signs = ("ended on a fault", "Exception in thread")
    wrong = [line for line in seen.log.splitlines() if any(sign in line for sign in signs)]
    yield "Crashed threads", len(wrong), wrong


def judge(seen):
    checks = [
        faults_done,
        snapshot_was_held,
        every_task_ran,
        everything_ran,
        no_rolled_back_call_ran,
        repeats_come_from_faults,
        limits_hold,
        requests_fail_only_in_faults,
        no_thread_crashed,
        nothing_grows,
    ]
    return [row for check in checks for row in check(seen)]
