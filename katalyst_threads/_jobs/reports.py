"""The immutable values in which a scheduler reports on itself."""

from datetime import datetime, timedelta
from enum import StrEnum

import attrs

from .._base.time import as_datetime, as_timedelta
from .._schedule.record import FinishedRun, Outcome


class JobState(StrEnum):
    """What a job is doing. It is pending until its scheduler starts."""

    PENDING = "pending"
    WAITING = "waiting"
    RUNNING = "running"
    PAUSED = "paused"
    CANCELLED = "cancelled"
    COMPLETED = "completed"


@attrs.frozen
class RunRecord:
    """One finished run, all its attempts included. `error` is at most 500 characters."""

    name: str
    count: int
    scheduled_at: datetime
    started_at: datetime
    duration: timedelta
    outcome: Outcome
    error: str | None


@attrs.frozen
class JobStatus:
    """A job at one moment. `history` holds its latest 20 runs, oldest first."""

    name: str
    schedule: str
    tags: frozenset[str]
    state: JobState
    next_run_at: datetime | None
    running_for: timedelta | None
    runs: int
    successes: int
    failures: int
    timeouts: int
    skipped: int
    consecutive_failures: int
    history: tuple[RunRecord, ...]


@attrs.frozen
class Health:
    """What is wrong with a scheduler, as sentences."""

    problems: tuple[str, ...]

    @property
    def ok(self) -> bool:
        """Whether nothing is wrong."""
        return not self.problems


def run_record(name: str, entry: FinishedRun) -> RunRecord:
    """Put an entry of a job's record into public types."""
    scheduled, started = as_datetime(entry.scheduled), as_datetime(entry.started)
    span = as_timedelta(entry.duration)
    return RunRecord(name, entry.number, scheduled, started, span, entry.outcome, entry.error)
