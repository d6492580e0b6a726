"""The kinds of schedule.

A *trigger* is a pure function from a job's record to its next tick. A new kind of schedule is a new
trigger, and needs no change to the rules or to the job's loop.
"""

import re
from datetime import datetime
from inspect import Signature
from typing import ClassVar, Literal, NamedTuple, Self, TypeAlias

import attrs

from .._base.time import MINUTE, NEVER, SECOND, Micros, as_datetime, format_duration, micros
from .._base.zones import Zone, in_zone
from .._cron.expression import CronExpression, pattern_of
from .record import Record
from .window import ALWAYS, Window

Overrun: TypeAlias = Literal["catch_up", "coalesce", "skip"]

Missed: TypeAlias = Literal["latest", "all"]

MAX_LATENESS = 5 * MINUTE
"""The default for a cron job."""

_MOST_COUNTED = 1000
_MOST_MADE_UP = 1000


class Skip(NamedTuple):
    """Ticks that will not run: all of them up to `through`."""

    through: Micros
    ticks: int
    missed: bool = False
    """Whether to report them as missed. Those that a job's own policy skips are not."""


class Trigger:
    """Says when a job's ticks fall, and which late ones are skipped."""

    __slots__ = ()

    repeats: ClassVar[bool] = True
    has_max_lateness: ClassVar[bool] = False

    @property
    def follows_wall_clock(self) -> bool:
        """Whether its ticks are times of day, even without a store."""
        return True

    @property
    def window(self) -> Window:
        """The span in which its ticks fall."""
        return ALWAYS

    @property
    def runs_all_missed(self) -> bool:
        """Whether it makes up every tick that was missed, and not only the latest."""
        return False

    @property
    def identity(self) -> str | None:
        """Text that changes whenever its ticks do, for a trigger whose ticks can be missed."""
        return None

    def missed_rule(self) -> str:
        """Say, for the log, which of the missed ticks it makes up."""
        return "It ends without running, as that is past its max_lateness."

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
class _Interval(Trigger):
    """Without a store or a window, it follows the monotonic clock."""

    window: Window = attrs.field(default=ALWAYS, kw_only=True)

    @property
    def follows_wall_clock(self) -> bool:
        return bool(self.window)

    def bind(self, zone: Zone) -> Self:
        return attrs.evolve(self, window=self.window.bind(zone)) if self.window else self

    def missed_rule(self) -> str:
        return "It ends without them, as its end_at has passed."

    def _skip_all_after_end(self, tick: Micros, now: Micros, step: Micros) -> Skip | None:
        """Ticks that were missed in downtime become one run, but not once the window has closed."""
        if now - self.window.end <= SECOND:
            return None
        return Skip(self.window.end, (self.window.end - tick) // step + 1, missed=True)


@attrs.frozen
class FixedDelay(_Interval):
    """A wait between the end of one run and the start of the next."""

    delay: Micros

    def __str__(self) -> str:
        return f"{format_duration(self.delay)} after each run{self.window}"

    def next(self, record: Record, earliest: Micros) -> Micros | None:
        if (last := record.last_tick) is not None:
            earliest = max(last, record.scheduled_run_ended or last) + self.delay
        start = self.window.start
        return self.window.within(earliest if start is None else max(earliest, start))

    def latest(self, tick: Micros, now: Micros) -> Micros:
        now = min(now, self.window.end)
        return now - (now - tick) % self.delay

    def skip(
        self, record: Record, tick: Micros, now: Micros, jitter: Micros, may_have_missed_ticks: bool
    ) -> Skip | None:
        if may_have_missed_ticks:
            return self._skip_all_after_end(tick, now - jitter, self.delay)
        return None


@attrs.frozen
class FixedRate(_Interval):
    """Ticks that are one period apart, however long the runs take."""

    period: Micros
    overrun: Overrun

    def __str__(self) -> str:
        policy = "" if self.overrun == "catch_up" else f" (overrun: {self.overrun})"
        return f"every {format_duration(self.period)}{policy}{self.window}"

    @property
    def identity(self) -> str | None:
        start = self.window.start
        return None if start is None else f"every {self.period} from {start}"

    def next(self, record: Record, earliest: Micros) -> Micros | None:
        last, start = record.last_tick, self.window.start
        if start is None:
            tick = earliest if last is None else last + self.period
        else:
            tick = max(start, earliest if last is None else last + 1)
            tick += (start - tick) % self.period
        return tick if tick <= self.window.end else None

    def latest(self, tick: Micros, now: Micros) -> Micros:
        now = min(now, self.window.end)
        return now - (now - tick) % self.period

    def skip(
        self, record: Record, tick: Micros, now: Micros, jitter: Micros, may_have_missed_ticks: bool
    ) -> Skip | None:
        start, run_ended = tick + jitter, record.any_run_ended
        if may_have_missed_ticks and (
            skip := self._skip_all_after_end(tick, now - jitter, self.period)
        ):
            return skip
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
        return Skip(through, (through - tick) // self.period + 1) if through >= tick else None

    def _was_downtime(self, ended: Micros | None, now: Micros) -> bool:
        """Tell whether late ticks come from downtime, and not from another process's backlog."""
        return ended is None or now - ended > max(self.period, SECOND // 2)


@attrs.frozen
class Cron(Trigger):
    """The matches of an expression in a zone."""

    expression: CronExpression
    max_lateness: Micros
    zone: Zone = None
    runs_all_missed: bool = False
    window: Window = ALWAYS
    _last_search: list[tuple[Micros, Micros]] = attrs.field(
        factory=lambda: [(NEVER, NEVER)], init=False, eq=False, repr=False
    )
    """A job asks for each tick twice: to wait for it, and to claim it."""

    has_max_lateness = True

    def __str__(self) -> str:
        notes = [self.expression.dialect] if self.expression.dialect != "katalyst" else []
        notes.append(str(self.zone or "system time"))
        return f"cron {self.expression} ({', '.join(notes)}){self.window}"

    @property
    def identity(self) -> str:
        # A tzinfo without a name prints its address, which is another in each process.
        zone = re.sub(r" at 0x\w+", "", str(self.zone or "system"))
        return f"{self.expression.dialect} {self.expression.text.upper()} {zone}"

    def missed_rule(self) -> str:
        which = f"latest {_MOST_MADE_UP:,} are" if self.runs_all_missed else "latest is"
        return f"Only the {which} made up, and only within max_lateness."

    def bind(self, zone: Zone) -> "Cron":
        return attrs.evolve(self, zone=zone, window=self.window and self.window.bind(zone))

    def next(self, record: Record, earliest: Micros) -> Micros | None:
        after, start = record.last_tick, self.window.start
        if after is None:
            after = earliest if start is None or start < earliest else start - 1
        match = self._after(after if start is None else max(after, start - 1))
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
        if self.runs_all_missed:
            return self._skip_beyond_limits(tick, now - jitter)
        # Matches during a slow run are skipped. Those before the end of a repeat or of a queued
        # run count as missed instead, because it may have begun long after its tick.
        ended = record.scheduled_run_ended
        if ended is not None and tick + jitter <= ended and ended != record.progress.repeat_ended:
            return self._through(tick, self.latest(tick, ended - jitter), missed=False)
        latest = self.latest(tick, now - jitter)
        # No thread wakes exactly on time, so less than a second never counts as late.
        if now - jitter - latest > max(self.max_lateness, SECOND):
            return self._through(tick, latest, missed=True)
        return self._through(tick, latest - 1, missed=True) if latest > tick else None

    def _skip_beyond_limits(self, tick: Micros, now: Micros) -> Skip | None:
        """Skip the matches that are past `max_lateness`, or not among the latest thousand."""
        oldest = now - max(self.max_lateness, SECOND)
        if tick < oldest:
            return self._through(tick, self.latest(tick, oldest - 1), missed=True)
        if not self._has_too_many(tick - 1, now):
            return None
        low, high = tick - 1, now  # There are too many matches after `low`, and not after `high`.
        while high - low > SECOND:
            middle = (low + high) // 2
            low, high = (middle, high) if self._has_too_many(middle, now) else (low, middle)
        return self._through(tick, self._after(low), missed=True)

    def _has_too_many(self, after: Micros, now: Micros) -> bool:
        if now - after < _MOST_MADE_UP * SECOND:
            return False
        return all((after := self._after(after)) <= now for _ in range(_MOST_MADE_UP + 1))

    def _after(self, instant: Micros) -> Micros:
        asked, match = self._last_search[0]
        if instant != asked or self.zone is None:  # The system's zone can change.
            found = pattern_of(self.expression).instant_after(instant // SECOND, self.zone)
            match = NEVER if found is None or found * SECOND > self.window.end else found * SECOND
            self._last_search[0] = (instant, match)
        return match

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

    @property
    def follows_wall_clock(self) -> bool:
        return False

    def next(self, record: Record, earliest: Micros) -> Micros | None:
        return earliest if record.last_tick is None else None


@attrs.frozen
class OnceAt(Trigger):
    """One tick, at a datetime, which is aware once the trigger is bound."""

    at: datetime
    max_lateness: Micros = NEVER

    has_max_lateness = True
    repeats = False

    def __str__(self) -> str:
        return f"once at {self.at.isoformat(' ')}"

    def bind(self, zone: Zone) -> "OnceAt":
        return attrs.evolve(self, at=in_zone(self.at, zone))

    def next(self, record: Record, earliest: Micros) -> Micros | None:
        return micros(self.at) if record.last_tick is None else None

    def skip(
        self, record: Record, tick: Micros, now: Micros, jitter: Micros, may_have_missed_ticks: bool
    ) -> Skip | None:
        too_late = now - jitter - tick > max(self.max_lateness, SECOND)
        return Skip(tick, 1, missed=True) if too_late else None

    def key_suffix(self) -> str:
        return f"\t{as_datetime(micros(self.at)).isoformat()}"  # No job's name holds a tab.


@attrs.frozen
class Calls(Trigger):
    """A task. It has no ticks of its own: each of its calls has."""

    threads: int
    max_lateness: Micros
    asked_for_at_least_once: bool
    parameters: Signature | None
    """Those of the task's function, if it has a signature."""
    _fitting_counts: set[int] = attrs.field(factory=set, init=False, eq=False)

    def __str__(self) -> str:
        return "task" if self.threads == 1 else f"task ({self.threads} threads)"

    def next(self, record: Record, earliest: Micros) -> None:
        return None

    def misfit(self, args: tuple[object, ...]) -> str | None:
        """Say why the function cannot take these arguments, without showing them."""
        if self.parameters is not None and len(args) not in self._fitting_counts:
            try:
                self.parameters.bind(*args)
            except TypeError as error:
                return str(error)
            self._fitting_counts.add(len(args))
        return None
