"""Checks of the tasks that each try one feature. Each also fails if its feature was not tried."""

from bisect import bisect_left
from collections import Counter, defaultdict
from statistics import median

from soak.evidence import SLACK, STALLS, is_near, repeats_of, rolled_back_calls
from soak_app.plan import POLL, RATE, STEPS

CLOCK_ERROR = 0.2
"""Seconds by which two processes may disagree on the store's time."""
LONGEST_WINDOW = 60
TIME_TO_STOP = POLL + 2 * SLACK


def runs_of(seen, job):
    return [run for run in seen.runs if run.job == job]


def calls_of(seen, task):
    return [call for call in seen.calls if call.task == task]


def steps_happen_once(seen):
    due = {(call.item, number + 1) for call in calls_of(seen, "bill") for number in range(STEPS)}
    counts = Counter((step.item, step.number) for step in seen.steps)
    wrong = [
        f"step {number} of bill {item} has {counts[item, number]} rows"
        for item, number in sorted(due | counts.keys())
        if counts[item, number] != ((item, number) in due)
    ]
    runs = Counter(item for item, _ in {(step.item, step.run) for step in seen.steps})
    resumed = sum(count > 1 for count in runs.values())
    once = sum(counts[step] == 1 for step in due)
    figure = f"{once} of {len(due)}; {resumed} of {len(runs)} calls went on from a checkpoint"
    yield "Steps written exactly once", figure, wrong + ["no call was resumed"] * (not resumed)


def kept_keys_run_once(seen):
    calls, runs = calls_of(seen, "receipt"), runs_of(seen, "receipt")
    keys = {call.item for call in calls}
    ends = {run.item: run.ended for run in reversed(runs) if run.finished}
    late = sum(call.item in ends and call.placed > ends[call.item] for call in calls)
    repeats, unexplained = repeats_of(runs, seen.faults)
    wrong = [f"key {key} never finished" for key in sorted(keys - ends.keys())] + unexplained
    figure = (
        f"{len(keys & ends.keys())} of {len(keys)}, sent {len(calls)} times, {late} of them when done;"
        f" {repeats} repeats, {len(unexplained)} with no fault"
    )
    yield "Kept keys that ran", figure, wrong + ["no finished key was sent again"] * (not late)


def rate_holds(seen):
    """A freeze or a busy machine can come between a turn and its start, and so crowd the starts.

    Each process has one thread, so only its first start in a window can have a turn from before
    the window. That one is allowed for, and no fault excuses any more.
    """
    runs, wrong = runs_of(seen, "charge"), []
    starts = [run.started for run in runs]
    for first, began in enumerate(starts):
        pids = set()
        for count, run in enumerate(runs[first : bisect_left(starts, began + LONGEST_WINDOW)], 1):
            pids.add(run.pid)
            if count > 1 + RATE * (run.started - began + CLOCK_ERROR) + len(pids):
                wrong.append(f"{count} started in {run.started - began:.2f} s from {began:.2f}")
                break
    peak = max((bisect_left(starts, at + 1) - first for first, at in enumerate(starts)), default=0)
    figure = (
        f"{len(runs)}; at most {peak} in a second, at a rate of {RATE}; {len(wrong)} windows over"
    )
    is_idle = peak < RATE / 2
    yield "Starts under the rate limit", figure, wrong + ["it was never near the rate"] * is_idle


def stop_is_due(export, run, faults):
    """Give the time by which a run must have stopped. A process that is cut off hears late."""
    since = export.cancelled
    for fault in faults:
        is_cut_off = fault.kind in STALLS and run.pid in fault.pids
        if is_cut_off and is_near(fault, since, since + TIME_TO_STOP):
            since = max(since, fault.ended)
    return since + TIME_TO_STOP


def cancelled_calls_end(seen):
    runs, delays = defaultdict(list), []
    for run in runs_of(seen, "export"):
        runs[run.item].append(run)
    wrong = [f"{each} is not cancelled" for each in seen.exports if each.state != "cancelled"]
    ended = len(seen.exports) - len(wrong)
    for export in (each for each in seen.exports if each.cancelled):
        for run in runs[export.item]:
            # The body never ends by itself, so this also finds a call that is run again.
            if (run.ended or run.alive) > stop_is_due(export, run, seen.faults):
                wrong.append(f"{run} ran after {export}")
            elif (run.ended or 0) > export.cancelled and run.pid != export.cancelled_by:
                delays.append(run.ended - export.cancelled)
        wrong += repeats_of(runs[export.item], seen.faults)[1]
    unbegun = sum(not runs[export.item] for export in seen.exports)
    figure = (
        f"{ended} of {len(seen.exports)}; {unbegun} had not begun; {len(delays)} stopped in another"
        f" process, after {median(delays or [0]):.2f} s at the median, {max(delays or [0]):.1f} s at most"
    )
    yield "Calls that ended as cancelled", figure, wrong + ["no run was stopped"] * (not delays)


def django_tasks_succeed(seen):
    committed = {call.item for call in calls_of(seen, "mail")}
    rolled_back = {item for task, item in rolled_back_calls(seen) if task == "mail"}
    runs = runs_of(seen, "mail")
    done = {
        each.item for each in seen.mails if (each.status, each.value) == ("SUCCESSFUL", each.item)
    }
    done &= {run.item for run in runs if run.finished}
    escaped = rolled_back & {run.item for run in runs}
    wrong = [f"mail {item} did not succeed" for item in sorted(committed - done)]
    wrong += [f"mail {item} ran uncommitted" for item in sorted(escaped)]
    wrong += ["none was committed"] * (not committed) + ["none was rolled back"] * (not rolled_back)
    figure = f"{len(committed & done)} of {len(committed)}; {len(escaped)} of {len(rolled_back)} rolled-back ones ran"
    yield "Django's tasks that succeeded", figure, wrong


CHECKS = [
    steps_happen_once,
    kept_keys_run_once,
    rate_holds,
    cancelled_calls_end,
    django_tasks_succeed,
]
