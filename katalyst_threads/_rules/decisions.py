"""The decisions that the rules return when a process asks for a run, and their events."""

from typing import NamedTuple, TypeAlias

import attrs

from .._base.time import Micros
from .record import FinishedRun, Lease


class TicksMissed(NamedTuple):
    """The event of ticks that passed while no process could run them, and will not be made up."""

    ticks: int
    first: Micros
    lateness: Micros
    policy: str
    """A sentence that says which missed ticks the job makes up."""


class ScheduleRestarted(NamedTuple):
    """The event of a clock that moved so far back that the schedule begins again."""

    step_back: Micros


class RunLost(NamedTuple):
    """The event of a lease that ran out before its holder recorded the run."""

    run: FinishedRun


class RunGivenUp(NamedTuple):
    """The event of an `at_least_once` run that was lost too often to be tried again."""

    tick: Micros
    tries: int
    key: str | None = None


class CallNotRun(NamedTuple):
    """The event of a call that was claimed, and whose body was not called."""

    key: str
    why: str
    run: FinishedRun | None
    """The failure that this counts as, unless the call was only skipped or put off."""
    is_summed_up: bool = False
    """Whether the log counts it with others of its kind, instead of giving it a line."""


ScheduleEvent: TypeAlias = TicksMissed | ScheduleRestarted | RunLost | RunGivenUp | CallNotRun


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
