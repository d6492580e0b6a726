"""A worker at one moment, as `status()` and `health()` see it."""

from enum import IntEnum
from typing import NamedTuple

from .._base.time import Micros
from .._base.zones import Zone
from .._jobs.options import ConcurrencyLimit, ScheduleConfig
from .._rules.record import FinishedRun
from .._rules.rules import Schedule
from .ledger import LedgerView


class Phase(IntEnum):
    """Where a worker is in its life. It only moves forward, under the process's lock."""

    PENDING = 0
    """It has no thread yet."""
    STARTED = 1
    OUT_OF_RUNS = 2
    """Its loop is over, so `run_now()` comes too late."""
    CALLING_BACK = 3
    """It has ended, and is calling its completion callbacks."""
    ENDED = 4


class RunInFlight(NamedTuple):
    """A run that this process is carrying out."""

    config: ScheduleConfig
    thread_id: int | None
    running_for: Micros
    time_left: Micros | None
    """Until the time limit of the present attempt, if there is one. It is negative when past."""
    token: str
    """That of its lease."""


class WorkerSnapshot(NamedTuple):
    """A worker at one moment: all that its status is worked out from."""

    config: ScheduleConfig
    schedule: Schedule
    zone: Zone
    phase: Phase
    cancelled: bool
    cancelled_by_user: bool
    ended_by: str | None
    """What ended the job before its time, other than a cancellation."""
    view: LedgerView
    run: RunInFlight | None
    has_monitors: bool
    limit: ConcurrencyLimit | None
    is_shared: bool
    """Whether its record is in a store."""
    run_requested: bool

    @property
    def ended(self) -> bool:
        return self.phase >= Phase.CALLING_BACK

    @property
    def active(self) -> bool:
        return not (self.ended or self.cancelled)

    @property
    def running_for(self) -> Micros | None:
        """How long the run in flight has lasted, in this process or another."""
        lease, now = self.view.record.lease, self.view.now
        if lease is None or self.ended or self.view.record.is_queued:
            return None
        if self.run:
            return self.run.running_for
        return max(0, now - lease.started) if now < lease.until else None

    @property
    def is_queued(self) -> bool:
        """Whether its run waits under a concurrency limit, in this process or another."""
        record = self.view.record
        return record.is_queued and record.lease is not None and self.view.now < record.lease.until

    @property
    def history(self) -> list[FinishedRun]:
        """The latest runs, with the details that a store keeps apart from the record."""
        detailed = {run.number: run for run in self.view.failures.runs}
        return [detailed.get(run.number, run) for run in self.view.record.tally.history]
