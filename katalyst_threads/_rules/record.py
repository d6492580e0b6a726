"""A job's record: what has happened to it so far.

A *tick* is an instant at which a job is due. The record holds only facts about the past, never the
next tick. So any process can work out what comes next, even one with a changed schedule.
"""

from collections.abc import Mapping
from enum import StrEnum
from operator import attrgetter
from types import MappingProxyType
from typing import Any, NamedTuple

import attrs

from .._base.time import Micros

HISTORY = 20
NO_FIELDS: Mapping[str, Any] = MappingProxyType({})


class Outcome(StrEnum):
    """How a run ended.

    Attributes:
        SUCCESS: The body returned.
        FAILURE: The body raised.
        TIMEOUT: The run outlasted `max_execution_time`.
        CANCELLED: The body raised after its job was cancelled, replaced or stopped. With
            `at_least_once`, so is one that saw a stop or a replacement and returned.
        LOST: Its process died, or could not renew its lease in the store.
        SKIPPED: No run began. Only `Scheduler.history` has this, for a stretch of ticks.
    """

    SUCCESS = "success"
    FAILURE = "failure"
    TIMEOUT = "timeout"
    CANCELLED = "cancelled"
    LOST = "lost"
    SKIPPED = "skipped"


SUCCESS = Outcome.SUCCESS  # Looking up an enum's member is slow enough to show in the benchmark.


class FinishedRun(NamedTuple):
    """One entry of a job's history. Its instants are on the wall clock."""

    number: int
    scheduled: Micros
    started: Micros
    duration: Micros
    outcome: Outcome
    error: str | None
    # The fields below are details, which the stored format of a job's record leaves out.
    process: str | None = None
    traceback: str | None = None
    interrupted: bool = False
    """Whether its process stopped, died or lost the lease, or the job was replaced."""
    key: str | None = None
    attempt: int = 1
    manual: bool = False
    function: str | None = None
    """The dotted path of the function that its call named, if the task runs many."""
    error_class: str | None = None
    """For such a call, the dotted path of the error's class."""

    @property
    def failed(self) -> bool:
        """Whether it raised or timed out."""
        return self.outcome in (Outcome.FAILURE, Outcome.TIMEOUT)

    @property
    def without_details(self) -> tuple[object, ...]:
        """The fields that a job's record stores."""
        return self.number, self.scheduled, self.started, self.duration, self.outcome, self.error


@attrs.define
class Tally:
    """A job's pause, counts and history, which a job that replaces it inherits."""

    paused: bool = False
    runs: int = 0
    successes: int = 0
    failures: int = 0
    timeouts: int = 0
    skipped: int = 0
    consecutive_failures: int = 0
    history: list[FinishedRun] = attrs.Factory(list)

    def add(self, run: FinishedRun) -> None:
        """Count a finished run."""
        self.runs += 1
        self.history.append(run)
        del self.history[:-HISTORY]
        if run.outcome is SUCCESS:
            self.successes += 1
            self.consecutive_failures = 0
        elif run.outcome is Outcome.FAILURE:
            self.failures += 1
            self.consecutive_failures += 1
        elif run.outcome is Outcome.TIMEOUT:
            self.timeouts += 1
            self.consecutive_failures += 1


@attrs.define
class Lease:
    """The right to run a job until a time, so that a process that dies does not keep it."""

    token: str
    """Identifies the holder. Only a request with this token can renew or release the lease."""
    until: Micros
    started: Micros
    tick: Micros | None
    """The tick that is running, or `None` for a manual run."""
    previous_tick: Micros | None
    """The record's `last_tick` before this claim, to restore if the run never begins."""

    @property
    def process(self) -> str | None:
        """The holder."""
        return process_of(self.token)

    @property
    def is_repeat(self) -> bool:
        """Whether this lease is for a tick whose earlier run was interrupted."""
        tick, previous = self.tick, self.previous_tick
        return tick is not None and previous is not None and previous >= tick


class PendingRetry(NamedTuple):
    """The wait of a job's run for its next attempt."""

    token: str
    """The token of the run's lease. This is void once that has ended."""
    attempt: FinishedRun | None
    """The latest attempt that failed. There is none if the body has only raised `RetryLater`."""
    retry_at: Micros
    """When the next attempt is due. This and the next are on the wall clock."""
    failing_since: Micros


@attrs.define
class Supplement:
    """The part of a record that `at_least_once`, `missed` and the warnings need.

    It is stored under a second key, because older releases refuse a record with a new field.
    """

    schedule: str | None = None
    """The cron expression and zone, or the period and `start_at`, that were registered last."""
    start_at: Micros | None = None
    """The `start_at` that was registered last. `end_at` below is recorded in the same way."""
    end_at: Micros | None = None
    unfinished_tick: Micros | None = None
    """The tick of an `at_least_once` job that has been claimed, and has not run to its end."""
    tries: int = 0
    """How often that tick has been claimed, not counting the runs that were stopped gracefully."""
    excused_token: str | None = None
    """The token of a lease whose loss does not count in `tries`.

    That is so while its process is stopping or its run has not begun, and after a new checkpoint.
    """
    repeat_ended: Micros | None = None
    """The end of the last run that began late, because it was a repeat or had been queued."""
    missed_tick: Micros | None = None
    given_up_tick: Micros | None = None
    given_up_at: Micros | None = None
    run_requested: bool = False
    """Whether a `run_now()` from a process that does not run the job is waiting."""
    request_token: str | None = None
    """The token of the lease that took that request, which is restored if the run never begins."""
    queued_tick: Micros | None = None
    """A tick that has had to wait under a concurrency limit, and has not run yet."""
    queued_token: str | None = None
    """The token of the lease whose holder is waiting under a concurrency limit now."""
    queued_attempt: int = 0
    """The number of the attempt that the holder of `queued_token` is waiting to begin."""
    retried_attempts: int = 0
    """How many failed attempts were to be followed by another."""
    pending_retry: PendingRetry | None = None
    paused_ticks: int = 0
    """How many ticks a pause has dropped, from `first_paused_tick`, until a claim reports them."""
    first_paused_tick: Micros | None = None
    unknown: Mapping[str, Any] = NO_FIELDS
    """Stored fields that a later release wrote."""


@attrs.define
class Record:
    """All that is needed to work out what a job does next."""

    anchor: Micros | None = None
    """When the schedule began."""
    last_tick: Micros | None = None
    """Every tick up to this instant is used up: claimed, skipped, or dropped in a pause."""
    scheduled_run_ended: Micros | None = None
    """When the last scheduled run ended."""
    any_run_ended: Micros | None = None
    """When the last run ended, scheduled or manual."""
    lease: Lease | None = None
    tally: Tally = attrs.Factory(Tally)
    supplement: Supplement = attrs.Factory(Supplement)

    @property
    def is_queued(self) -> bool:
        """Whether the holder of its lease is waiting under a concurrency limit."""
        return self.lease is not None and self.lease.token == self.supplement.queued_token

    def copy(self) -> "Record":
        """Make a copy that shares nothing mutable."""
        lease = self.lease and Lease(*_lease_fields(self.lease))
        tally = Tally(*_tally_fields(self.tally))
        tally.history = tally.history.copy()
        record = Record(*_record_fields(self))
        record.lease, record.tally = lease, tally
        record.supplement = Supplement(*_supplement_fields(self.supplement))
        return record


# Every request to a store copies a record, and these do it far faster than `attrs.evolve`.
_lease_fields, _tally_fields, _supplement_fields, _record_fields = (
    attrgetter(*attrs.fields_dict(each)) for each in (Lease, Tally, Supplement, Record)
)


def process_of(token: str) -> str | None:
    """Return the "host:pid" with which a lease's token begins. Release 0248f89 leaves it out."""
    return token.rpartition("/")[0] or None
