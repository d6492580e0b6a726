"""The interface through which a job's thread reaches its record.

A *ledger* keeps one job's record and applies the rules to it: `LocalLedger` in memory, and
`SharedLedger` in a store. The job's loop is the same for both.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import attrs

from .._base.time import NEVER, SECOND, Micros
from .._rules.decisions import Finished, ScheduleEvent, WaitUntil
from .._rules.failures import Failures
from .._rules.record import FinishedRun, Lease, Outcome, Record
from .._rules.rules import Schedule

OVERSLEPT = 5 * SECOND
"""A process that wakes this late was frozen or suspended."""


class Expiring(Protocol):
    """Something that is held on a lease."""

    expires: Micros
    """When its holder must stop trusting it, on the monotonic clock."""


@attrs.define
class Claim:
    """A decision to start a run, with its times on this process's clocks."""

    lease: Lease
    events: tuple[ScheduleEvent, ...]
    number: int
    scheduled: Micros
    """When the run was due, on the wall clock."""
    started: Micros
    """When the claim was granted, on the wall clock."""
    started_monotonic: Micros
    expires: Micros = NEVER
    """When the run must stop trusting its lease, on the monotonic clock.

    Once the run has begun, only the lease renewer moves it.
    """
    attempt: int = 1
    queued_for: Micros = 0
    """How long its later attempts have waited under a concurrency limit."""
    key: str | None = None
    """With `args`, the call that is claimed, if the job is a task."""
    args: tuple[object, ...] = attrs.field(default=(), repr=False)
    retry_delay: Micros | None = None
    """Set by the runner when an attempt of a call has failed, and the next is to be stored."""
    give_up: bool = False
    """Set when `on_error` has returned `False`."""

    def as_lost(self, now: Micros) -> FinishedRun:
        """Give the history's entry for this run, if an error of ours keeps it from finishing."""
        error, duration = "A fault in the scheduler ended this run.", now - self.started_monotonic
        run = FinishedRun(self.number, self.scheduled, self.started, duration, Outcome.LOST, error)
        return run._replace(process=self.lease.process, interrupted=True, key=self.key)


class CallSummary(NamedTuple):
    """A task's calls, for its status."""

    waiting: int
    failed: int
    next_due: Micros
    last_started: Micros
    queued: int
    """How many are claimed, and wait under a concurrency limit."""


class LedgerView(NamedTuple):
    """A copy of a job's record, with all else that its status needs from the ledger."""

    record: Record
    failures: Failures
    """Up to date with the record's history."""
    now: Micros
    """The time on the clock that the record follows."""
    wall_offset: Micros = 0
    """What to add to an instant of the record to get the time on the wall clock."""
    may_have_missed_ticks: bool = False
    problem: str | None = None
    """Why this record cannot be used."""
    outage: str | None = None
    """Why the record's store cannot be used."""
    calls: CallSummary | None = None
    written_by_unannounced: bool = False
    """The process that ran the job last does not announce itself, so it may still be live."""


class Ledger(Protocol):
    """Keeps one job's record. Only the job's thread calls `claim`, `release` and `close`."""

    schedule: Schedule
    follows_wall_clock: bool

    @property
    def paused(self) -> bool:
        """Whether the job was paused when its record was last seen."""

    def begin(self) -> None:
        """Begin the schedule now, unless another process has begun it. Does no I/O."""

    def note_delay(self) -> None:
        """Note that the job's thread is held up, so that ticks may pass unclaimed."""

    def claim(self, manual: bool) -> Claim | WaitUntil | Finished:
        """Ask for the next run, or for a `manual` one. A wait is on the monotonic clock."""

    def release(self, claim: Claim, run: FinishedRun | None) -> Sequence[ScheduleEvent] | None:
        """Record a run and end its lease, and give any events of that.

        `run` is `None` if none began: its tick is due again.
        """

    def holds_lease(self, claim: Claim) -> bool:
        """Renew a lease that has run out. Give false if another process has taken the run."""

    def enter_queue(self, claim: Claim) -> bool:
        """Note that the run waits under a concurrency limit. False if that was not written."""

    def leave_queue(self, claim: Claim, waited: Micros) -> bool:
        """Note that the wait is over, and tell whether the attempt may begin.

        If the run has not begun, this sets `claim.started`.
        """

    def set_paused(self, paused: bool) -> None:
        """Pause or resume."""

    def view(self) -> LedgerView:
        """Copy the record as it was last seen. Does no I/O."""

    def close(self) -> None:
        """Write what is still unwritten, as the job ends."""


class CallLedger(Ledger, Protocol):
    """The ledger of a claim that has a `key`: a call, which users can change meanwhile."""

    def may_retry(self) -> bool:
        """Tell whether the call is neither unscheduled nor replaced, as far as is known."""

    def is_unchanged(self) -> bool:
        """`may_retry`, and also that it has no new arguments or end, which keep its revision."""
