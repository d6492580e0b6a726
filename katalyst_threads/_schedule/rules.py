"""The scheduling rules, written once for memory and for every store.

Each rule changes a record, given the time, and does nothing else: no I/O, no clock, no lock.
"""

import hashlib
from typing import TypeAlias

import attrs

from .._base.time import HOUR, SECOND, Micros, as_datetime, format_approximate
from .record import FinishedRun, Lease, Outcome, Record
from .triggers import Trigger

Notes: TypeAlias = list[str | FinishedRun]
"""What a decision found, for the caller to report: warnings, and runs that were lost."""

LONGEST_STEP_BACK = 3 * HOUR


@attrs.frozen
class Schedule:
    """A trigger with the options that shift it."""

    name: str
    trigger: Trigger
    initial_delay: Micros = 0
    jitter: Micros = 0

    def next_tick(self, record: Record) -> Micros | None:
        """Give the first tick that is not spent, in a record that has its anchor."""
        return self.trigger.next(record, (record.anchor or 0) + self.initial_delay)

    def jitter_of(self, record: Record, tick: Micros) -> Micros:
        """Give a tick's delay: the same for all who share the record, and for nobody else."""
        if not self.jitter:
            return 0
        digest = hashlib.sha256(f"{self.name} {record.anchor} {tick}".encode()).digest()
        return int.from_bytes(digest) % self.jitter


def claim(
    record: Record,
    schedule: Schedule,
    now: Micros,
    token: str,
    lease: Micros,
    manual: bool,
    may_have_missed_ticks: bool,
    notes: Notes,
) -> Lease | Micros | None:
    """Take the lease for a run that is due, or say when to look again; `None` if none is left."""
    if holder := record.holder:
        if now < holder.until:
            # Soon, as the holder may hand over at any moment; less often the longer it runs.
            soon = min(max(now - holder.started, SECOND // 50), SECOND // 2)
            return min(now + soon, holder.until)
        notes.append(_lose(record, holder))
        may_have_missed_ticks = True
    tick = None
    if not manual:
        if record.anchor is None:
            record.anchor = now
        if record.tally.paused:
            return _wait_in_pause(record, schedule, now)
        if (upcoming := settle(record, schedule, now, may_have_missed_ticks, notes)) is None:
            return None
        tick, start = upcoming
        if now < start:
            return start
    holder = record.holder = Lease(token, now + lease, now, tick, record.tick)
    if tick is not None:
        record.tick = tick
    return holder


def settle(
    record: Record, schedule: Schedule, now: Micros, may_have_missed_ticks: bool, notes: Notes
) -> tuple[Micros, Micros] | None:
    """Pass over the late ticks that will not run. Give the next that will, and its start."""
    trigger, earliest = schedule.trigger, (record.anchor or 0) + schedule.initial_delay
    while (tick := trigger.next(record, earliest)) is not None:
        jitter = schedule.jitter and schedule.jitter_of(record, tick)
        if now < tick + jitter or not (
            skip := trigger.skip(record, tick, now, jitter, may_have_missed_ticks)
        ):
            return tick, tick + jitter
        record.tick = skip.through
        record.tally.skipped += skip.ticks
        if skip.missed:
            notes.append(
                f"skipped {skip.ticks} missed run(s), the first due {format_approximate(now - tick)} ago, at "
                f"{as_datetime(tick)}. Only the latest is made up, and only within max_lateness."
            )
    return None


def renew(record: Record, token: str, until: Micros) -> bool:
    """Extend the lease, if `token` holds it."""
    if record.holder is None or record.holder.token != token:
        return False
    record.holder.until = until
    return True


def release(record: Record, token: str, ended: Micros, entry: FinishedRun | None) -> None:
    """Let go of the lease, if `token` holds it. Without an entry the tick is given back."""
    holder = record.holder
    if holder is None or holder.token != token:
        return
    record.holder = None
    if entry is not None:
        record.tally.add(entry)
        record.freed = ended
        if holder.tick is not None:
            record.ended = ended
    elif holder.tick is not None and record.tick == holder.tick:
        record.tick = holder.previous_tick


def set_paused(record: Record, schedule: Schedule, now: Micros, paused: bool) -> None:
    """Pause, or resume and drop the ticks that have passed."""
    if record.tally.paused and not paused:
        _drop_ticks(record, schedule, now)
    record.tally.paused = paused


def meet_step_back(
    record: Record, schedule: Schedule, now: Micros, step: Micros, lease: Micros, notes: Notes
) -> None:
    """Start afresh after a long step back, whether this process saw it or the record shows it."""
    holder = record.holder
    facts = (record.anchor, record.tick, record.freed, holder.started if holder else None)
    ahead = max(now if fact is None else fact for fact in facts) - now
    if max(step, ahead) <= LONGEST_STEP_BACK:
        return
    if ahead > 0 and holder and holder.started > now:
        holder.started, holder.until = now, min(holder.until, now + lease)
    if schedule.trigger.repeats:
        notes.append(
            f"starts afresh: the clock stepped back by {format_approximate(max(step, ahead))}."
        )
        if ahead > 0:  # Otherwise nothing is in the future, or another process has seen to it.
            record.anchor, record.tick, record.ended, record.freed = now, None, None, None


def _lose(record: Record, holder: Lease) -> FinishedRun:
    scheduled = holder.started if holder.tick is None else holder.tick
    error = "The process that held this run died, froze or lost the store, and its lease ran out."
    span = holder.until - holder.started
    entry = FinishedRun(record.tally.runs + 1, scheduled, holder.started, span, Outcome.LOST, error)
    record.tally.add(entry)
    record.holder = None
    return entry


def _drop_ticks(record: Record, schedule: Schedule, now: Micros) -> None:
    """Spend the ticks that should have started by now."""
    if record.anchor is None or not schedule.trigger.repeats:
        return
    tick = schedule.next_tick(record)
    if tick is not None and tick + schedule.jitter_of(record, tick) <= now:
        last = schedule.trigger.latest(tick, now)
        delayed = last + schedule.jitter_of(record, last) > now
        record.tick = schedule.trigger.latest(tick, last - 1) if delayed else last


def _wait_in_pause(record: Record, schedule: Schedule, now: Micros) -> Micros | None:
    """Wait for the first moment at which a resume from elsewhere could matter."""
    resumed = record.copy()
    _drop_ticks(resumed, schedule, now)
    tick = schedule.next_tick(resumed)
    if tick is None:
        return None
    start = tick + schedule.jitter_of(resumed, tick)
    return start if start > now else now + 5 * SECOND
