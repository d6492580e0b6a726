"""The facts that are known about a job, and their stored form. Never the next due time."""

import json
from enum import StrEnum
from typing import NamedTuple

import attrs

from .._base.errors import SchedulerConfigurationError, show
from .._base.time import Micros

FORMAT = 1
HISTORY = 20


class Outcome(StrEnum):
    """How a run ended."""

    SUCCESS = "success"
    FAILURE = "failure"
    TIMEOUT = "timeout"
    CANCELLED = "cancelled"
    LOST = "lost"


SUCCESS = Outcome.SUCCESS  # Looking a member up is slow enough to show in the cost of a run.


class FinishedRun(NamedTuple):
    """One finished run, with its instants on the wall clock."""

    number: int
    scheduled: Micros
    started: Micros
    duration: Micros
    outcome: Outcome
    error: str | None


@attrs.define
class Tally:
    """The facts that outlive a schedule: a job that replaces another inherits them."""

    paused: bool = False
    runs: int = 0
    successes: int = 0
    failures: int = 0
    timeouts: int = 0
    skipped: int = 0
    consecutive_failures: int = 0
    history: list[FinishedRun] = attrs.Factory(list)

    def add(self, entry: FinishedRun) -> None:
        """Count a finished run."""
        self.runs += 1
        self.history.append(entry)
        del self.history[:-HISTORY]
        if entry.outcome is SUCCESS:
            self.successes += 1
            self.consecutive_failures = 0
        elif entry.outcome is Outcome.FAILURE:
            self.failures += 1
            self.consecutive_failures += 1
        elif entry.outcome is Outcome.TIMEOUT:
            self.timeouts += 1
            self.consecutive_failures += 1


@attrs.define
class Lease:
    """Who has the lease, and for which run."""

    token: str
    until: Micros
    started: Micros
    tick: Micros | None
    """The tick that is running, or `None` for a manual run."""
    previous_tick: Micros | None
    """What to restore if the tick is given back."""


@attrs.define
class Record:
    """Everything from which any process can work out what a job does next."""

    anchor: Micros | None = None
    """When the schedule began."""
    tick: Micros | None = None
    """Every tick up to this instant is spent: claimed, skipped or dropped."""
    ended: Micros | None = None
    """When the last scheduled run ended."""
    freed: Micros | None = None
    """When the last run of any kind ended."""
    holder: Lease | None = None
    tally: Tally = attrs.Factory(Tally)

    def copy(self) -> "Record":
        """Make a copy that shares nothing mutable."""
        return attrs.evolve(
            self,
            holder=self.holder and attrs.evolve(self.holder),
            tally=attrs.evolve(self.tally, history=self.tally.history.copy()),
        )


def encode(record: Record) -> str:
    """Write a record as JSON."""
    fields = attrs.asdict(record, recurse=False)
    fields["holder"] = record.holder and attrs.asdict(record.holder)
    fields["tally"] = attrs.asdict(record.tally, recurse=False)
    return json.dumps({"format": FORMAT, **fields}, separators=(",", ":"))


def decode(text: str | None) -> Record:
    """Read a record. One that is damaged or of a newer format is refused."""
    if text is None:
        return Record()
    try:
        fields = json.loads(text)
        if (version := fields.pop("format")) == FORMAT:
            holder, tally = fields.pop("holder"), Tally(**fields.pop("tally"))
            tally.history = [
                FinishedRun(number, scheduled, started, duration, Outcome(outcome), error)
                for number, scheduled, started, duration, outcome, error in tally.history
            ]
            return _checked(Record(**fields, holder=holder and Lease(**holder), tally=tally))
    except (ValueError, TypeError, KeyError, AttributeError):
        raise SchedulerConfigurationError(
            f"its record in the store is damaged, and was left untouched: {show(text)}. "
            "Delete that record to start the job afresh."
        ) from None
    raise SchedulerConfigurationError(
        f"its record in the store has format {show(version)}, newer than format {FORMAT} of this "
        "release, and was left untouched. Upgrade katalyst-threads, or use another namespace."
    )


def _checked(record: Record) -> Record:
    """Refuse facts of the wrong type now, or they would fail in the middle of a decision."""
    *counts, history = attrs.astuple(record.tally, recurse=False)
    numbers = [*counts, *(number for entry in history for number in entry[:4])]
    optional = [record.anchor, record.tick, record.ended, record.freed]
    if holder := record.holder:
        numbers += [holder.until, holder.started]
        optional += [holder.tick, holder.previous_tick]
    numbers += [each for each in optional if each is not None]
    if not {int, bool}.issuperset(map(type, numbers)):
        raise TypeError
    return record
