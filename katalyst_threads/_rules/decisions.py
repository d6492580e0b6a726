"""The decisions that the rules return when a process asks for a run, and their events."""

from enum import Enum
from typing import NamedTuple, TypeAlias

import attrs

from .._base.time import Micros
from .record import FinishedRun, Lease


class SkipCause(Enum):
    """Why ticks were skipped, as the history says it."""

    MISSED = "missed"
    """They passed while no process could run them, and are past what the job makes up."""
    LATE = "passed over, in downtime or behind a slow run"
    """The job's own policy passes them over, so they are not logged."""
    PAUSED = "dropped by a pause"


class TicksSkipped(NamedTuple):
    """The event of a stretch of ticks that will not run."""

    ticks: int
    first: Micros
    lateness: Micros
    """How long ago the first was due."""
    cause: SkipCause
    policy: str = ""
    """A sentence that says which missed ticks the job makes up."""


class ScheduleRestarted(NamedTuple):
    """The event of a clock that moved so far back that the schedule begins again."""

    step_back: Micros


class RunLost(NamedTuple):
    """The event of a lease that ran out before its holder recorded the run."""

    run: FinishedRun
    is_due_again: bool


class RunGivenUp(NamedTuple):
    """The event of an `at_least_once` run that was lost too often to be tried again."""

    tick: Micros
    tries: int
    key: str | None = None
    function: str | None = None


class CallNotRun(NamedTuple):
    """The event of a call that was claimed, and whose body was not called."""

    key: str
    why: str
    run: FinishedRun | None
    """The failure that this counts as, unless the call was only skipped or put off."""
    is_summed_up: bool = False
    """Whether the log counts it with others of its kind, instead of giving it a line."""
    skipped_tick: Micros | None = None
    """The tick of a repeating call, if that was skipped."""
    function: str | None = None


class CallFailed(NamedTuple):
    """The event of a call that has failed for good, although its body raised no error."""

    run: FinishedRun


ScheduleEvent: TypeAlias = (
    TicksSkipped | ScheduleRestarted | RunLost | RunGivenUp | CallNotRun | CallFailed
)


@attrs.define
class Start:
    """The decision that a run is due. The caller now holds its lease."""

    lease: Lease
    events: tuple[ScheduleEvent, ...] = ()


@attrs.define
class WaitUntil:
    """The decision that nothing can run before `at`."""

    at: Micros
    events: tuple[ScheduleEvent, ...] = ()
    due: Micros | None = None
    """The original `at` on the wall clock, if a ledger has converted `at` to the monotonic one."""


@attrs.define
class Finished:
    """The decision that the schedule has no tick left."""

    events: tuple[ScheduleEvent, ...] = ()


Decision: TypeAlias = Start | WaitUntil | Finished
