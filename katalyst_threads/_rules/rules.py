"""The scheduling rules, written once for memory and for every store.

Each rule is given a record and the time. It changes the record and returns its decision, with no
I/O, clock or lock. So a store can apply a rule again after a conflict, and a test can run the rules
through any order of events.
"""

import attrs

from .._base.time import HOUR, NEVER, Micros
from .decisions import (
    Decision,
    Finished,
    RunGivenUp,
    RunLost,
    ScheduleEvent,
    ScheduleRestarted,
    SkipCause,
    Start,
    TicksSkipped,
    WaitUntil,
)
from .pauses import next_check_in_pause, report_paused_ticks
from .record import FinishedRun, Lease, Outcome, Record, Supplement
from .schedule import Schedule
from .triggers import MAX_LATENESS, FixedRate
from .waits import count_retries, pending_retry

LONGEST_STEP_BACK = 3 * HOUR
MOST_TRIES = 5
SUSPECT_AFTER = 2
"""How many times a run must be lost to be a suspect. A process starts suspects one at a time."""

LOST = "The process that held this run died, froze or lost the store, and its lease ran out."


@attrs.define
class Claimant:
    """What the rules need to know about the process that asks for a run."""

    token: str = ""
    lease_length: Micros = NEVER
    manual: bool = False
    """Whether the process asks for an extra run now, instead of the next tick."""
    may_have_missed_ticks: bool = False
    """Whether it could not claim for a while: it just started, was frozen, or had no store."""
    clock_step_back: Micros = 0
    """How far the process has seen the clock move back since it last asked."""
    may_take_over: bool = True
    """Whether the process can trust that a lease which looks expired really has expired."""
    is_new: bool = False
    """Whether the process has just registered the job, perhaps with a changed schedule."""
    replaces: bool = False
    """Whether the job replaced another of the same name in the process."""


def claim(record: Record, schedule: Schedule, now: Micros, claimant: Claimant) -> Decision:
    """Take the lease if a run is due. Otherwise say when to ask again, if ever."""
    events: tuple[ScheduleEvent, ...] = ()
    may_have_missed_ticks = claimant.may_have_missed_ticks
    if lease := record.lease:
        if now < lease.until or not claimant.may_take_over:
            return WaitUntil(lease.until)
        events, may_have_missed_ticks = _end_expired_lease(record, schedule, lease), True
    if record.supplement.paused_ticks:
        events += report_paused_ticks(record, now)
    tick = None
    if record.supplement.run_requested:
        record.supplement.run_requested, record.supplement.request_token = False, claimant.token
    elif not claimant.manual:
        if record.anchor is None:
            record.anchor = now
        if record.tally.paused:
            at = next_check_in_pause(record, schedule, now)
            return Finished(events) if at is None else WaitUntil(at, events)
        tick, start, skipped = skip_late_ticks(record, schedule, now, may_have_missed_ticks)
        events += skipped
        if schedule.at_least_once and (unfinished := record.supplement.unfinished_tick) is not None:
            if record.supplement.tries < MOST_TRIES:
                return Start(_lease_for_repeat(record, unfinished, now, claimant), events)
            events += (_give_up(record.supplement, unfinished, now),)
        if tick is None:
            return Finished(events)
        if now < start:
            return WaitUntil(start, events)
    record.lease = Lease(claimant.token, now + claimant.lease_length, now, tick, record.last_tick)
    if tick is not None:
        record.last_tick = tick
        if schedule.at_least_once:
            record.supplement.unfinished_tick, record.supplement.tries = tick, 1
    return Start(record.lease, events)


def claim_on_wall_clock(
    record: Record, schedule: Schedule, now: Micros, claimant: Claimant
) -> Decision:
    """Apply `claim`, after handling a step back of the clock and a newly registered schedule."""
    restarted = _restart_after_step_back(record, schedule, now, claimant)
    if claimant.is_new and not claimant.manual:
        register(record, schedule, now)
        if claimant.replaces:
            _disown_backlog(record, schedule, now)
    decision = claim(record, schedule, now, claimant)
    if isinstance(decision, Start) and decision.lease.tick is not None:
        # Record the schedule that actually runs: in a rolling deploy, an old process may have
        # registered its own schedule last.
        record.supplement.schedule = schedule.identity
    if restarted:
        decision.events = (restarted, *decision.events)
    return decision


def register(record: Record, schedule: Schedule, now: Micros) -> None:
    """Store a job's dates and its schedule's `identity` in the record.

    If the schedule has changed, use up its past ticks, so that they are not run as missed ones.
    """
    register_dates(record, schedule, now)
    before, record.supplement.schedule = record.supplement.schedule, schedule.identity
    if schedule.identity in (before, None) or record.anchor is None:
        return
    since = now
    if schedule.trigger.has_max_lateness:
        if not schedule.makes_up_ticks:
            return
        if before is None:
            # The record is from an older release, which stores no expression. Make up only the
            # ticks that release would have.
            since = now - MAX_LATENESS
    if (tick := schedule.next_tick(record)) is not None and tick < since:
        record.last_tick = since - 1


def register_dates(record: Record, schedule: Schedule, now: Micros) -> None:
    """Store a job's `start_at` and `end_at`, and use up past ticks outside the previous dates.

    Those ticks were never due, so they must not count as missed.
    """
    supplement, window = record.supplement, schedule.trigger.window
    start, end = supplement.start_at, supplement.end_at
    supplement.start_at = window.start
    supplement.end_at = None if window.end == NEVER else window.end
    if (start is None and end is None) or record.anchor is None or schedule.identity is None:
        return
    if (tick := schedule.next_tick(record)) is None or tick >= now:
        return
    if end is not None and schedule.trigger.latest(tick, now - 1) > end:
        record.last_tick = now - 1
    elif start is not None and tick < start:
        record.last_tick = min(start, now) - 1


def skip_late_ticks(
    record: Record, schedule: Schedule, now: Micros, may_have_missed_ticks: bool
) -> tuple[Micros | None, Micros, tuple[TicksSkipped, ...]]:
    """Use up the late ticks that will not run.

    Return the next tick, its start with jitter, and the events for any ticks that were skipped.
    """
    skipped: tuple[TicksSkipped, ...] = ()
    trigger, earliest = schedule.trigger, (record.anchor or 0) + schedule.initial_delay
    while (tick := trigger.next(record, earliest)) is not None:
        start = schedule.start_of(record, tick) if schedule.jitter else tick
        if tick == record.supplement.queued_tick and trigger.has_max_lateness:
            # It was on time when it was queued, so waiting has not made it too late.
            return tick, start, skipped
        if now < start or not (
            skip := trigger.skip(record, tick, now, start - tick, may_have_missed_ticks)
        ):
            return tick, start, skipped
        record.last_tick = skip.through
        record.tally.skipped += skip.ticks
        event = TicksSkipped(skip.ticks, tick, now - tick, SkipCause.LATE)
        if skip.missed:
            record.supplement.missed_tick = skip.through
            event = event._replace(cause=SkipCause.MISSED, policy=trigger.missed_rule())
        skipped += (event,)
    return None, NEVER, skipped


def renew(record: Record, token: str, until: Micros) -> bool:
    """Extend the lease if `token` holds it, and tell whether it does."""
    if record.lease is None or record.lease.token != token:
        return False
    record.lease.until = until
    return True


def set_excused(record: Record, token: str, excused: bool) -> bool:
    """Set whether losing this lease is exempt from its tick's count of tries.

    Return false if `token` does not hold the lease.
    """
    lease, supplement = record.lease, record.supplement
    if lease is None or lease.token != token:
        return False
    if lease.tick is not None and lease.tick == supplement.unfinished_tick:
        supplement.excused_token = token if excused else None
    return True


def release(record: Record, token: str, ended: Micros, run: FinishedRun | None) -> None:
    """End the lease, if `token` holds it. `run` is `None` if none began: its tick is due again."""
    lease = record.lease
    if lease is None or lease.token != token:
        return
    if run and run.attempt > 1:
        count_retries(record, run.attempt - 1)  # In case the store was away during a wait.
    record.lease, supplement = None, record.supplement
    if lease.tick is not None and lease.tick == supplement.unfinished_tick:
        _note_end_of_try(supplement, lease, ended, run)
    supplement.excused_token = supplement.pending_retry = None
    if supplement.request_token or supplement.queued_token or supplement.queued_tick is not None:
        _note_end_of_lease(supplement, lease, ended, began=run is not None)
    if run is not None:
        record.tally.add(run)
        record.any_run_ended = ended
        if lease.tick is not None:
            record.scheduled_run_ended = ended
    elif lease.tick is not None and record.last_tick == lease.tick and not lease.is_repeat:
        record.last_tick = lease.previous_tick


def cancel_run(record: Record, token: str | None) -> str | None:
    """Keep the run in progress from being repeated, and return its token. See `JobControl`."""
    lease, supplement = record.lease, record.supplement
    if lease is None or token not in (None, lease.token):
        return None
    if lease.tick == supplement.unfinished_tick:
        supplement.unfinished_tick, supplement.tries, supplement.excused_token = None, 0, None
    # Use its tick or its request up, or a run that has not begun would be due again.
    supplement.request_token = None
    if lease.tick is not None and not lease.is_repeat:
        lease.previous_tick = lease.tick
    return lease.token


def request_run(record: Record, schedule: Schedule) -> bool:
    """Store a request for an extra run, which any process may start.

    Return false if the job has ended in every process.
    """
    if record.anchor is not None and not record.lease and schedule.next_tick(record) is None:
        return False
    record.supplement.run_requested = True
    return True


def _restart_after_step_back(
    record: Record, schedule: Schedule, now: Micros, claimant: Claimant
) -> ScheduleRestarted | None:
    """Restart the schedule if the clock has moved back by more than three hours.

    Otherwise the job would not run until the clock had caught up. The step shows either to the
    claimant, or as instants in the record that lie in the future.
    """
    lease = record.lease
    started = lease.started if lease else 0
    ahead = max(record.anchor or 0, record.last_tick or 0, record.any_run_ended or 0, started) - now
    step_back = max(claimant.clock_step_back, ahead)
    if step_back <= LONGEST_STEP_BACK:
        return None
    if ahead > 0 and lease and lease.started > now:
        lease.started, lease.until = now, min(lease.until, now + claimant.lease_length)
    if not schedule.trigger.repeats:
        return None
    if ahead > 0:  # Otherwise another process has restarted it, or nothing lay in the future.
        record.anchor = now
        record.last_tick = record.scheduled_run_ended = record.any_run_ended = None
    return ScheduleRestarted(step_back)


def _disown_backlog(record: Record, schedule: Schedule, now: Micros) -> None:
    """Make the ticks that passed during a replaced job's slow run count as downtime.

    A fixed rate then runs once for all of them, instead of catching up on each.
    """
    trigger = schedule.trigger
    if isinstance(trigger, FixedRate) and record.anchor is not None:
        tick = schedule.next_tick(record)
        if tick is not None and now - tick >= trigger.period:
            record.scheduled_run_ended = None


def _lease_for_repeat(record: Record, tick: Micros, now: Micros, claimant: Claimant) -> Lease:
    if record.supplement.tries >= SUSPECT_AFTER:
        # Losing this lease counts as a try only once the run has begun.
        record.supplement.excused_token = claimant.token
    record.supplement.tries += 1
    used_up = max(record.last_tick or 0, tick)
    record.lease = Lease(claimant.token, now + claimant.lease_length, now, tick, used_up)
    return record.lease


def _note_end_of_try(
    supplement: Supplement, lease: Lease, ended: Micros, run: FinishedRun | None
) -> None:
    """Decide whether the tick of an `at_least_once` job is still unfinished."""
    if run and lease.is_repeat:
        supplement.repeat_ended = ended
    if not (run.interrupted if run else lease.is_repeat):
        supplement.unfinished_tick, supplement.tries = None, 0
    elif run is None or run.outcome is not Outcome.LOST or supplement.excused_token == lease.token:
        supplement.tries -= 1


def _note_end_of_lease(supplement: Supplement, lease: Lease, ended: Micros, *, began: bool) -> None:
    """Clear a lease's run request and queued tick, or keep them due if its run never began."""
    if not began:
        supplement.run_requested |= supplement.request_token == lease.token
    elif lease.tick is not None and supplement.queued_tick is not None:
        if lease.tick == supplement.queued_tick:
            # They differ if a pause or a new schedule dropped the queued tick.
            supplement.repeat_ended = ended
        supplement.queued_tick = None
    supplement.request_token, supplement.queued_token, supplement.queued_attempt = None, None, 0


def _give_up(supplement: Supplement, tick: Micros, now: Micros) -> RunGivenUp:
    event = RunGivenUp(tick, supplement.tries)
    supplement.unfinished_tick, supplement.tries = None, 0
    supplement.given_up_tick, supplement.given_up_at = tick, now
    return event


def _end_expired_lease(record: Record, schedule: Schedule, lease: Lease) -> tuple[RunLost, ...]:
    """End an expired lease, and record its run as lost.

    A run that was still queued for its first attempt is not lost: its tick is due again.
    """
    if record.is_queued and record.supplement.queued_attempt == 1:
        release(record, lease.token, lease.until, None)
        return ()
    if record.supplement.excused_token == lease.token:
        record.supplement.tries, record.supplement.excused_token = record.supplement.tries - 1, None
    _note_end_of_lease(record.supplement, lease, lease.until, began=True)
    scheduled = lease.started if lease.tick is None else lease.tick
    duration = lease.until - lease.started
    run = FinishedRun(record.tally.runs + 1, scheduled, lease.started, duration, Outcome.LOST, LOST)
    pending = pending_retry(record)
    attempt = 1
    if pending and pending.attempt:
        attempt = pending.attempt.attempt + (pending.retry_at < lease.until)
    record.tally.add(run := run._replace(attempt=attempt, manual=lease.tick is None))
    record.lease = record.supplement.pending_retry = None
    is_unfinished = lease.tick is not None and lease.tick == record.supplement.unfinished_tick
    is_due_again = schedule.at_least_once and is_unfinished and record.supplement.tries < MOST_TRIES
    return (RunLost(run._replace(process=lease.process, interrupted=True), is_due_again),)
