"""The rules for pausing a job. Like those in `rules`, they change a record and do no I/O."""

from .._base.time import SECOND, Micros
from .decisions import SkipCause, TicksSkipped
from .record import Record
from .schedule import Schedule


def set_paused(record: Record, schedule: Schedule, now: Micros, paused: bool) -> None:
    """Pause, or resume and drop the ticks that have passed."""
    is_resumed, supplement = record.tally.paused and not paused, record.supplement
    record.tally.paused = paused
    if is_resumed and (first := _drop_passed_ticks(record, schedule, now)) is not None:
        count = schedule.trigger.count(first, record.last_tick or first)
        record.tally.skipped += count
        supplement.paused_ticks += count
        if supplement.first_paused_tick is None:
            supplement.first_paused_tick = first


def report_paused_ticks(record: Record, now: Micros) -> tuple[TicksSkipped, ...]:
    """Return the event for the ticks that a pause has dropped, once.

    It is left to a claim, because the process that resumes a job may be a command about to end.
    """
    supplement = record.supplement
    if (first := supplement.first_paused_tick) is None:
        return ()
    count, supplement.paused_ticks, supplement.first_paused_tick = supplement.paused_ticks, 0, None
    return (TicksSkipped(count, first, now - first, SkipCause.PAUSED),)


def next_check_in_pause(record: Record, schedule: Schedule, now: Micros) -> Micros | None:
    """Return the first time at which the job would run, if another process resumed it now."""
    if schedule.at_least_once and record.supplement.unfinished_tick is not None:
        return now + 5 * SECOND
    resumed = record.copy()
    _drop_passed_ticks(resumed, schedule, now)
    tick = schedule.next_tick(resumed)
    if tick is None:
        return None
    start = schedule.start_of(resumed, tick)
    return start if start > now else now + 5 * SECOND


def _drop_passed_ticks(record: Record, schedule: Schedule, now: Micros) -> Micros | None:
    """Use up the ticks that should have started by now, and return the first."""
    if record.anchor is None or not schedule.trigger.repeats:
        return None
    tick = schedule.next_tick(record)
    if tick is None or schedule.start_of(record, tick) > now:
        return None
    last = schedule.trigger.latest(tick, now)
    delayed_by_jitter = schedule.start_of(record, last) > now
    record.last_tick = schedule.trigger.latest(tick, last - 1) if delayed_by_jitter else last
    return tick
