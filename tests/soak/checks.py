"""Judges what happened. Each check gives rows of a name, a figure and its violations."""

from collections import Counter
from statistics import median, quantiles

from soak import feature_checks
from soak.evidence import OUTAGES, SLACK, STALLS, is_near, repeats_of, rolled_back_calls, was_hit
from soak.gauges import ALLOWED_RISE, BURSTY, WARM_UP_RISE, WARM_UP_SECONDS
from soak_app.plan import LIMIT, TASKS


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
        if fault.kind in OUTAGES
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
    # An export never finishes, and a receipt is asked for many times. Each has its own check.
    calls = {
        (call.task, call.item): call.placed
        for call in seen.calls
        if call.task not in ("export", "receipt")
    }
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


def no_commit_is_lost(seen):
    """An order that a failover lost would take its calls with it, unseen by the other checks."""
    acknowledged = {each.order for each in seen.requests if each.ending == "commit" and each.ok}
    lost = sorted(acknowledged - {call.order for call in seen.calls})
    failovers = sum(fault.kind == "failover" for fault in seen.faults)
    figure = f"{len(lost)} of {len(acknowledged)}; failovers: {failovers}"
    yield "Acknowledged orders lost", figure, [f"order {order} is gone" for order in lost]


def no_rolled_back_call_ran(seen):
    # One request may commit the receipt that another rolls back.
    asked = {(task, item) for task, item in rolled_back_calls(seen) if task != "receipt"}
    committed = {(call.task, call.item) for call in seen.calls} - asked
    ran = {(run.job, run.item) for run in seen.runs if run.job != "tick"}
    wrong = [f"{task} {item} ran uncommitted" for task, item in sorted(ran - committed)]
    figure = f"{len(wrong)} of {len(asked)}"
    yield "Rolled-back calls that ran", figure, wrong if asked else ["nothing was rolled back"]


def repeats_come_from_faults(seen):
    count, wrong = repeats_of(seen.runs, seen.faults)
    yield "Repeats", f"{count}; {len(wrong)} with no fault", wrong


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
            if sum(not was_hit(each, seen.faults, STALLS) for each in running) > size:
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
        if len(seen.ticks) / 3 < WARM_UP_SECONDS:
            allowed += WARM_UP_RISE.get(name, 0)
        values = [reading[name] for reading in seen.readings]
        early, late = values[:third], median(values[-third:])
        base = quantiles(early, method="inclusive")[-1] if name in BURSTY else max(early)
        wrong = [f"rose from {base:g} to {late:g}, by over {allowed}"] * (late > base + allowed)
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
        no_commit_is_lost,
        no_rolled_back_call_ran,
        repeats_come_from_faults,
        limits_hold,
        *feature_checks.CHECKS,
        requests_fail_only_in_faults,
        no_thread_crashed,
        nothing_grows,
    ]
    return [row for check in checks for row in check(seen)]
