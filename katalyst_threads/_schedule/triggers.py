"""The kinds of schedule.

A *trigger* is a pure function from a job's record to its next tick. A new kind of schedule is a new
trigger, and needs no change to the rules or to the job's loop.
"""

from datetime import datetime
from typing import ClassVar, Literal, NamedTuple, TypeAlias

import attrs

from .._base.time import NEVER, SECOND, Micros, as_datetime, format_duration, micros
from .._base.zones import Zone, locate
from .._cron.expression import CronExpression, pattern_of
from .record import Record

Overrun: TypeAlias = Literal["catch_up", "coalesce", "skip"]

_MOST_COUNTED = 1000


class Skip(NamedTuple):
    """Ticks that will not run: all of them up to `through`."""

    through: Micros
    ticks: int
    missed: bool = False
    """True if they passed in downtime, which is logged. False if a slow run covered them."""


class Trigger:
    """Says when a job's ticks fall, and which late ones are skipped."""

    __slots__ = ()

    follows_wall_clock: ClassVar[bool] = False
    repeats: ClassVar[bool] = True

    def bind(self, zone: Zone) -> "Trigger":
        """Give a copy of this trigger that works in the job's time zone."""
        return self

    def next(self, record: Record, earliest: Micros) -> Micros | None:
        """Give the first tick that is not used up. The initial delay ends at `earliest`."""
        raise NotImplementedError

    def latest(self, tick: Micros, now: Micros) -> Micros:
        """Give the latest tick from `tick` up to `now`."""
        raise NotImplementedError

    def skip(
        self, record: Record, tick: Micros, now: Micros, jitter: Micros, may_have_missed_ticks: bool
    ) -> Skip | None:
        """Say which ticks to skip, beginning with `tick`, which is due. `None` lets it run."""
        return None

    def key_suffix(self) -> str:
        """Give what follows the job's name in its key in a store."""
        return ""


@attrs.frozen
class FixedDelay(Trigger):
    """A wait between the end of one run and the start of the next."""

    delay: Micros

    def __str__(self) -> str:
        return f"{format_duration(self.delay)} after each run"

    def next(self, record: Record, earliest: Micros) -> Micros:
        if record.last_tick is None:
            return earliest
        return max(record.last_tick, record.scheduled_run_ended or record.last_tick) + self.delay

    def latest(self, tick: Micros, now: Micros) -> Micros:
        return now - (now - tick) % self.delay


@attrs.frozen
class FixedRate(Trigger):
    """Ticks that are one period apart, however long the runs take."""

    period: Micros
    overrun: Overrun

    def __str__(self) -> str:
        policy = "" if self.overrun == "catch_up" else f" (overrun: {self.overrun})"
        return f"every {format_duration(self.period)}{policy}"

    def next(self, record: Record, earliest: Micros) -> Micros:
        return earliest if record.last_tick is None else record.last_tick + self.period

    def latest(self, tick: Micros, now: Micros) -> Micros:
        return now - (now - tick) % self.period

    def skip(
        self, record: Record, tick: Micros, now: Micros, jitter: Micros, may_have_missed_ticks: bool
    ) -> Skip | None:
        start, run_ended = tick + jitter, record.any_run_ended
        if (
            self.overrun == "skip"
            and run_ended is not None
            and start < run_ended
            and record.last_tick is not None
        ):
            through = self.latest(tick, run_ended - jitter - 1)
        elif now - start < self.period:
            return None
        elif self.overrun != "catch_up" or (
            may_have_missed_ticks and self._was_downtime(record.scheduled_run_ended, now)
        ):
            through = self.latest(tick, now - jitter) - self.period
        else:
            return None
        return Skip(through, (through - tick) // self.period + 1)

    def _was_downtime(self, ended: Micros | None, now: Micros) -> bool:
        """Tell whether late ticks come from downtime, and not from another process's backlog."""
        return ended is None or now - ended > max(self.period, SECOND // 2)


@attrs.frozen
class Cron(Trigger):
    """The matches of an expression in a zone."""

    expression: CronExpression
    max_lateness: Micros
    zone: Zone = None

    follows_wall_clock = True

    def __str__(self) -> str:
        notes = [self.expression.dialect] if self.expression.dialect != "katalyst" else []
        return f"cron {self.expression} ({', '.join([*notes, str(self.zone or 'system time')])})"

    def bind(self, zone: Zone) -> "Cron":
        return attrs.evolve(self, zone=zone)

    def next(self, record: Record, earliest: Micros) -> Micros | None:
        match = self._after(earliest if record.last_tick is None else record.last_tick)
        return None if match == NEVER else match

    def latest(self, tick: Micros, now: Micros) -> Micros:
        # A binary search: a year of downtime can hold thirty million matches.
        while now - tick >= SECOND:
            middle = (tick + now) // 2
            match = self._after(middle)
            tick, now = (match, now) if match <= now else (tick, middle)
        return tick

    def skip(
        self, record: Record, tick: Micros, now: Micros, jitter: Micros, may_have_missed_ticks: bool
    ) -> Skip | None:
        if record.scheduled_run_ended is not None and tick + jitter <= record.scheduled_run_ended:
            return self._through(
                tick, self.latest(tick, record.scheduled_run_ended - jitter), missed=False
            )
        latest = self.latest(tick, now - jitter)
        # No thread wakes exactly on time, so less than a second never counts as late.
        if now - jitter - latest > max(self.max_lateness, SECOND):
            return self._through(tick, latest, missed=True)
        return self._through(tick, latest - 1, missed=True) if latest > tick else None

    def _after(self, instant: Micros) -> Micros:
        match = pattern_of(self.expression).instant_after(instant // SECOND, self.zone)
        return NEVER if match is None else match * SECOND

    def _through(self, tick: Micros, through: Micros, *, missed: bool) -> Skip:
        count = 1
        while count < _MOST_COUNTED and (tick := self._after(tick)) <= through:
            count += 1
        return Skip(through, count, missed)


@attrs.frozen
class Once(Trigger):
    """One tick, when the initial delay ends."""

    repeats = False

    def __str__(self) -> str:
        return "once"

    def next(self, record: Record, earliest: Micros) -> Micros | None:
        return earliest if record.last_tick is None else None


@attrs.frozen
class OnceAt(Trigger):
    """One tick, at a datetime, which is aware once the trigger is bound."""

    at: datetime

    follows_wall_clock = True
    repeats = False

    def __str__(self) -> str:
        return f"once at {self.at.isoformat(' ')}"

    def bind(self, zone: Zone) -> "OnceAt":
        if self.at.tzinfo is not None:
            return self
        return OnceAt(as_datetime(locate(self.at, zone)).astimezone(zone))

    def next(self, record: Record, earliest: Micros) -> Micros | None:
        return micros(self.at) if record.last_tick is None else None

    def key_suffix(self) -> str:
        return f"\t{as_datetime(micros(self.at)).isoformat()}"  # No job's name holds a tab.
