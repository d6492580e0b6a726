"""Where a job's record is kept, and the ledger of a job that keeps it in memory."""

import threading
from typing import NamedTuple, Protocol

import attrs

from .._base.clock import Clock
from .._base.time import NEVER, Micros
from .._schedule import rules
from .._schedule.record import FinishedRun, Lease, Record
from .._schedule.rules import Notes, Schedule


@attrs.define
class Claim:
    """The right to carry out one run."""

    holder: Lease
    number: int
    scheduled: Micros
    """When the run was due, on the wall clock."""
    started: Micros
    """When the claim was granted, on the wall clock."""
    began: Micros
    """The same moment, on the monotonic clock."""
    expires: Micros = NEVER
    """When the lease can no longer be trusted, on the monotonic clock."""


class View(NamedTuple):
    """A copy of a record, with the time on the clock that it follows."""

    record: Record
    now: Micros
    to_wall: Micros
    """What to add to an instant of the record to reach the wall clock."""


class Ledger(Protocol):
    """Applies the rules to one job's record. Only the job's thread claims and releases."""

    schedule: Schedule
    follows_wall_clock: bool
    may_have_missed_ticks: bool
    """Whether ticks may have passed while this process could not claim them."""
    problem: str | None
    """Why the record cannot be used."""

    def begin(self) -> None:
        """Let the schedule begin now, unless it has begun elsewhere. Does no I/O."""

    def claim(self, manual: bool, notes: Notes) -> Claim | Micros | None:
        """Claim a run, or give the monotonic time at which to ask again; `None` if none is left."""

    def release(self, claim: Claim, entry: FinishedRun | None) -> None:
        """Record a run. Without an entry, give its tick back."""

    def set_paused(self, paused: bool) -> None:
        """Pause or resume."""

    def view(self, refresh: bool) -> View:
        """Copy the record, as it is now if `refresh` allows I/O, else as it was last seen."""

    def end(self) -> None:
        """Settle what is owed, as the job ends."""


class LocalLedger:
    """A record in memory. Interval jobs follow the monotonic clock here."""

    __slots__ = (
        "_clock",
        "_lock",
        "_offset",
        "_record",
        "follows_wall_clock",
        "may_have_missed_ticks",
        "problem",
        "schedule",
    )

    def __init__(self, schedule: Schedule, clock: Clock, replaces: Ledger | None) -> None:
        self.schedule = schedule
        self.follows_wall_clock = schedule.trigger.follows_wall_clock
        self.may_have_missed_ticks = False
        self.problem: str | None = None
        self._clock = clock
        self._offset = 0
        self._lock: threading.Lock = threading.Lock()
        self._record: Record = Record()
        if isinstance(replaces, LocalLedger):  # Shared, not copied: its last run may be in flight.
            self._lock, self._record.tally = replaces._lock, replaces._record.tally
        elif replaces is not None:
            self._record.tally = replaces.view(refresh=False).record.tally

    @property
    def paused(self) -> bool:
        """Whether the job is paused. It takes no lock, as one held at a fork stays held."""
        return self._record.tally.paused

    def begin(self) -> None:
        with self._lock:
            self._offset = self._clock.wall_us() - self._clock.monotonic_us()
            self._record.anchor = self._now()

    def claim(self, manual: bool, notes: Notes) -> Claim | Micros | None:
        record = self._record
        with self._lock:
            now = steady = self._clock.monotonic_us()
            if self.follows_wall_clock:
                now = self._clock.wall_us()
                step, self._offset = self._offset - (now - steady), now - steady
                rules.meet_step_back(record, self.schedule, now, step, NEVER, notes)
            result = rules.claim(
                record, self.schedule, now, "", NEVER, manual, self.may_have_missed_ticks, notes
            )
            self.may_have_missed_ticks = False
            if isinstance(result, Lease):
                wall = now if self.follows_wall_clock else self._clock.wall_us()
                scheduled = wall if result.tick is None else result.tick + wall - now
                return Claim(result, record.tally.runs + 1, scheduled, wall, steady)
            if result is None:
                return None
            return NEVER if record.tally.paused else steady + result - now

    def release(self, claim: Claim, entry: FinishedRun | None) -> None:
        with self._lock:
            # Measured, not read: matches that a step of the clock passed were not covered.
            ended = claim.holder.started + self._clock.monotonic_us() - claim.began
            rules.release(self._record, "", ended, entry)

    def set_paused(self, paused: bool) -> None:
        with self._lock:
            rules.set_paused(self._record, self.schedule, self._now(), paused)

    def view(self, refresh: bool) -> View:
        with self._lock:
            now = self._now()
            to_wall = 0 if self.follows_wall_clock else self._clock.wall_us() - now
            return View(self._record.copy(), now, to_wall)

    def end(self) -> None:
        pass

    def _now(self) -> Micros:
        return self._clock.wall_us() if self.follows_wall_clock else self._clock.monotonic_us()
