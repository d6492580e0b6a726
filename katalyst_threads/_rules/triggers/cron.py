"""The trigger of `cron`, and which missed matches it makes up."""

import re
from typing import Literal, TypeAlias

import attrs

from ..._base.time import MINUTE, NEVER, SECOND, Micros
from ..._base.zones import Zone
from ..._cron.expression import CronExpression, pattern_of
from ..record import Record
from ..window import ALWAYS, Window
from .base import Skip, Trigger

Missed: TypeAlias = Literal["latest", "all"]

MAX_LATENESS = 5 * MINUTE
"""The default for a cron job."""

_MOST_COUNTED = 1000
_MOST_MADE_UP = 1000


@attrs.frozen
class Cron(Trigger):
    """A trigger whose ticks are the matches of a cron expression in a time zone."""

    expression: CronExpression
    max_lateness: Micros
    zone: Zone = None
    runs_all_missed: bool = False
    window: Window = ALWAYS
    _last_search: list[tuple[Micros, Micros]] = attrs.field(
        factory=lambda: [(NEVER, NEVER)], init=False, eq=False, repr=False
    )
    """A cache of the last search, as a job asks for each tick twice: to wait, and to claim."""

    has_max_lateness = True

    def __str__(self) -> str:
        notes = [self.expression.dialect] if self.expression.dialect != "katalyst" else []
        notes.append(str(self.zone or "system time"))
        return f"cron {self.expression} ({', '.join(notes)}){self.window}"

    @property
    def identity(self) -> str:
        # Remove the address that a tzinfo without a name prints, as it differs in each process.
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

    def count(self, first: Micros, last: Micros) -> int:
        count = 1
        while count < _MOST_COUNTED and (first := self._after(first)) <= last:
            count += 1
        return count

    def skip(
        self, record: Record, tick: Micros, now: Micros, jitter: Micros, may_have_missed_ticks: bool
    ) -> Skip | None:
        if self.runs_all_missed:
            return self._skip_beyond_limits(tick, now - jitter)
        # Matches during a slow run are skipped by design. But if that run was a repeat or had been
        # queued, it may have begun long after its tick, so they count as missed instead.
        ended = record.scheduled_run_ended
        if ended is not None and tick + jitter <= ended and ended != record.supplement.repeat_ended:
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
        if instant != asked or self.zone is None:
            # The system's zone can change, so its results are not reused.
            found = pattern_of(self.expression).instant_after(instant // SECOND, self.zone)
            match = NEVER if found is None or found * SECOND > self.window.end else found * SECOND
            self._last_search[0] = (instant, match)
        return match

    def _through(self, tick: Micros, through: Micros, *, missed: bool) -> Skip:
        return Skip(through, self.count(tick, through), missed)
