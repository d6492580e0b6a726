"""The triggers of `one_time`."""

from datetime import datetime

import attrs

from ..._base.time import NEVER, SECOND, Micros, as_datetime, micros
from ..._base.zones import Zone, in_zone
from ..record import Record
from .base import Skip, Trigger


@attrs.frozen
class Once(Trigger):
    """A trigger with one tick, at the end of the initial delay."""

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
    """A trigger with one tick, at a datetime. `bind` puts a naive one in the job's zone."""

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
