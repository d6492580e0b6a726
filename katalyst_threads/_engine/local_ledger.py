"""The ledger of a job whose record is in this process's memory."""

import sys
import threading

from .._base.clock import Clock
from .._base.time import NEVER, Micros
from .._rules import rules
from .._rules.decisions import Finished, Start, WaitUntil
from .._rules.failures import Failures
from .._rules.record import SUCCESS, FinishedRun, Record
from .._rules.rules import Claimant, Schedule
from .ledger import OVERSLEPT, Claim, Ledger, LedgerView


class LocalLedger:
    """A record under a lock. Interval jobs follow the monotonic clock here."""

    __slots__ = (
        "_claimant",
        "_clock",
        "_failures",
        "_lock",
        "_record",
        "_wall_offset",
        "follows_wall_clock",
        "schedule",
    )

    def __init__(
        self, schedule: Schedule, clock: Clock, process: str, replaces: Ledger | None
    ) -> None:
        self.schedule = schedule
        self.follows_wall_clock = schedule.trigger.follows_wall_clock
        self._clock = clock
        self._claimant = Claimant(token=sys.intern(f"{process}/"))
        self._wall_offset = 0
        if isinstance(replaces, LocalLedger):
            self._lock, self._record, self._failures = replaces.hand_over()
            if not _continues(schedule, replaces.schedule, self._record):
                self._record = Record(tally=self._record.tally, progress=self._record.progress)
        else:
            view = replaces.view() if replaces else None
            self._lock, self._failures = threading.Lock(), view.failures if view else Failures()
            self._record = Record(tally=view.record.tally) if view else schedule.new_record()

    @property
    def paused(self) -> bool:
        """Whether the job is paused. It takes no lock, which after a fork may be held for good."""
        return self._record.tally.paused

    def hand_over(self) -> "tuple[threading.Lock, Record, Failures]":
        """Give a successor what it inherits, uncopied: a run in flight may yet change it."""
        return self._lock, self._record, self._failures

    def begin(self) -> None:
        with self._lock:
            self._wall_offset = self._clock.wall_offset()
            rules.register_dates(self._record, self.schedule, self._now())
            if self._record.anchor is None:
                self._record.anchor = self._now()

    def note_delay(self) -> None:
        self._claimant.may_have_missed_ticks = True

    def claim(self, manual: bool) -> Claim | WaitUntil | Finished:
        record, claimant = self._record, self._claimant
        claimant.manual = manual
        with self._lock:
            record.lease = None  # Only a predecessor that ended on a fault can have left one.
            now = monotonic = self._clock.monotonic_us()
            if self.follows_wall_clock:
                now = self._clock.wall_us()
                claimant.clock_step_back = self._wall_offset - (now - monotonic)
                self._wall_offset = now - monotonic
                claimant.may_have_missed_ticks |= -claimant.clock_step_back > OVERSLEPT
                decision = rules.claim_on_wall_clock(record, self.schedule, now, claimant)
            else:
                decision = rules.claim(record, self.schedule, now, claimant)
            claimant.may_have_missed_ticks = False
            if isinstance(decision, Start):
                lease, number = decision.lease, record.tally.runs + 1
                wall = now if self.follows_wall_clock else self._clock.wall_us()
                scheduled = wall if lease.tick is None else lease.tick + wall - now
                if self.schedule.at_least_once and lease.is_repeat:
                    scheduled = lease.tick or scheduled
                return Claim(lease, decision.events, number, scheduled, wall, monotonic)
            if isinstance(decision, WaitUntil):
                if self.follows_wall_clock and not record.tally.paused:
                    decision.due = decision.at
                # Only this process can resume the job, and that wakes its thread.
                is_idle = record.tally.paused and self.schedule.trigger.window.end == NEVER
                decision.at = NEVER if is_idle else decision.at + monotonic - now
            return decision

    def release(self, claim: Claim, run: FinishedRun | None) -> None:
        with self._lock:
            # The end is the start plus the duration. If the wall clock was stepped forward during
            # the run, the ticks that it jumped over then count as missed, not as overrun.
            lasted = self._clock.monotonic_us() - claim.started_monotonic - claim.queued_for
            ended = claim.lease.started + lasted
            rules.release(self._record, claim.lease.token, ended, run)
            if run and run.outcome is not SUCCESS:
                self._failures.update(self._record.tally.history)
                tick = claim.lease.tick
                if tick is not None and tick == self._record.progress.unfinished_tick:
                    # An interval job's ticks are on the monotonic clock. Keep the wall time, which
                    # means the same to whatever kind of job replaces this one and repeats the run.
                    self._record.progress.unfinished_tick = run.scheduled

    def holds_lease(self, claim: Claim) -> bool:
        return True

    def enter_queue(self, claim: Claim) -> bool:
        with self._lock:
            return rules.enter_queue(self._record, claim.lease.token, claim.attempt)

    def leave_queue(self, claim: Claim, waited: Micros) -> bool:
        lease = claim.lease
        with self._lock:
            started = lease.started + waited
            if claim.attempt == 1:  # The wall clock may have been stepped during the wait.
                started, claim.started = self._now(), self._clock.wall_us()
            return rules.leave_queue(self._record, lease.token, claim.attempt, started)

    def set_paused(self, paused: bool) -> None:
        with self._lock:
            rules.set_paused(self._record, self.schedule, self._now(), paused)

    def view(self) -> LedgerView:
        with self._lock:
            now = self._now()
            offset = 0 if self.follows_wall_clock else self._clock.wall_us() - now
            record, failures = self._record.copy(), self._failures.copy()
        failures.update(record.tally.history)
        return LedgerView(record, failures, now, offset, self._claimant.may_have_missed_ticks)

    def close(self) -> None:
        pass

    def _now(self) -> Micros:
        return self._clock.wall_us() if self.follows_wall_clock else self._clock.monotonic_us()


def _continues(new: Schedule, old: Schedule, record: Record) -> bool:
    """Tell whether a job goes on from the last tick of the one that it replaces."""
    is_queued, has_start = record.progress.queued_tick is not None, new.trigger.window.start_at
    is_same = new.identity is not None and new.identity == old.identity
    return is_same and bool(new.makes_up_ticks or is_queued or has_start)
