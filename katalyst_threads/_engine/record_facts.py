"""What a job's record says about the job, whether that is in memory or in a store."""

from .._base.time import Micros
from .._rules import rules
from .._rules.record import PendingRetry, Record
from .._rules.schedule import Schedule
from .._rules.triggers import Cron, FixedDelay, FixedRate
from .._rules.waits import pending_retry
from .facts import JobFacts


def add_record_facts(facts: JobFacts, record: Record, schedule: Schedule) -> None:
    """Fill in what has happened to the job so far. `facts.now` must be set."""
    trigger, lease, supplement = schedule.trigger, record.lease, record.supplement
    facts.schedule, facts.tally = str(trigger), record.tally
    if isinstance(trigger, Cron):
        facts.expression = trigger.expression
    elif isinstance(trigger, FixedRate | FixedDelay):
        facts.period = trigger.period if isinstance(trigger, FixedRate) else trigger.delay
    if lease and record.is_queued:
        facts.is_queued, facts.running_for = facts.now < lease.until, None
    elif lease:
        facts.note_run(lease.token, lease.started, lease.until)
    facts.retried_attempts = supplement.retried_attempts
    facts.has_ticked = record.last_tick is not None
    facts.run_requested |= supplement.run_requested
    facts.will_repeat = schedule.at_least_once and supplement.unfinished_tick is not None
    facts.given_up_tick, facts.given_up_at = supplement.given_up_tick, supplement.given_up_at
    if record.anchor is None:
        return
    started = _start_of_run(facts, record)
    if (tick := schedule.next_tick(record)) is None:
        is_owed = supplement.run_requested or supplement.unfinished_tick is not None
        facts.has_no_run_left = started is None and not is_owed
        return
    # A tick from before the registration, such as an `at` in the past, is late only since then.
    due = max(schedule.start_of(record, tick), record.anchor)
    if schedule.makes_up_ticks or facts.limit or facts.config.rate_limit:
        # The job may be working through a backlog, so count lateness only from its latest run.
        due = max(due, (record.any_run_ended or 0) if started is None else started)
    facts.lateness = facts.now - due


def add_next_run(
    facts: JobFacts,
    record: Record,
    schedule: Schedule,
    may_have_missed_ticks: bool,
    wall_offset: Micros = 0,
) -> None:
    """Fill in when the job runs next, and whether it has missed its latest tick.

    `wall_offset` is what to add to an instant of the record to get the time on the wall clock.
    """
    expected = record.copy()
    if facts.active and not record.tally.paused:
        start = _try_next_claim(facts, expected, schedule, may_have_missed_ticks)
        facts.next_run_at = None if start is None else start + wall_offset
    if (pending := pending_retry(record)) and (facts.running_for is not None or facts.is_queued):
        _add_retry(facts, pending, facts.now + wall_offset)
    missed = expected.supplement.missed_tick
    facts.last_missed_at = None if missed is None else missed + wall_offset
    if missed is not None and missed == expected.last_tick:
        # If the following tick is due, it is about to run and make up for the missed one.
        following = schedule.next_tick(expected)
        if following is None or following > facts.now:
            facts.missed_at = missed + wall_offset


def _add_retry(facts: JobFacts, pending: PendingRetry, now: Micros) -> None:
    since, earlier_run = pending.failing_since, facts.failures.first_failure
    if earlier_run:
        since = min(since, earlier_run.started + earlier_run.duration)
    if pending.attempt:
        facts.retrying, facts.failing_for = pending.attempt, now - since
    if facts.active and now < pending.retry_at:
        facts.next_run_at = facts.retry_at = pending.retry_at


def _try_next_claim(
    facts: JobFacts, record: Record, schedule: Schedule, may_have_missed_ticks: bool
) -> Micros | None:
    """Change a record as the next claim will, and return when that run starts.

    This is worked out as if the scheduler had started, and the run in flight had just ended.
    """
    now, is_in_run = facts.now, _start_of_run(facts, record) is not None
    if facts.is_pending and facts.is_run:
        may_have_missed_ticks = False
    elif facts.is_pending:
        rules.register(record, schedule, now)
    if record.anchor is None:
        record.anchor = now
    if is_in_run:
        record.any_run_ended = now
    if (lease := record.lease) and lease.tick is not None:
        began_late = lease.is_repeat or lease.tick == record.supplement.queued_tick
        record.scheduled_run_ended = now
        record.supplement.repeat_ended = now if began_late else None
    tick, start, _ = rules.skip_late_ticks(record, schedule, now, may_have_missed_ticks)
    if facts.will_repeat and not is_in_run:
        return now
    return None if tick is None else start


def _start_of_run(facts: JobFacts, record: Record) -> Micros | None:
    if record.lease:
        return record.lease.started
    # A replaced job's run may still be in flight, with its lease in another record.
    return None if facts.running_for is None else facts.now - facts.running_for
