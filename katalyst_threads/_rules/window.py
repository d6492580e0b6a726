"""A repeating job's `start_at` and `end_at`."""

from datetime import datetime
from typing import Self

import attrs

from .._base.errors import SchedulerConfigurationError
from .._base.time import NEVER, Micros, micros
from .._base.zones import Zone, in_zone

NO_END = NEVER - 1
"""The `end_at` of a task's call that has no end. It is below `NEVER`, so that tick is past it."""


@attrs.frozen
class Window:
    """The span in which ticks may fall, both ends included. `bind` resolves naive datetimes."""

    start_at: datetime | None = None
    end_at: datetime | None = None
    start: Micros | None = None
    """`start_at` in microseconds. `bind` sets it, and sets `end` from `end_at`."""
    end: Micros = NEVER

    def __bool__(self) -> bool:
        return bool(self.start_at or self.end_at)

    def __str__(self) -> str:
        ends = (("from", self.start_at), ("until", self.end_at))
        return "".join(f" {word} {at.isoformat(' ')}" for word, at in ends if at)

    def bind(self, zone: Zone) -> Self:
        """Return the window as instants, reading a naive datetime in the job's zone."""
        start_at, end_at = (at and in_zone(at, zone) for at in (self.start_at, self.end_at))
        start, end = micros(start_at) if start_at else None, micros(end_at) if end_at else NEVER
        if start is not None and end < start:
            raise SchedulerConfigurationError(
                f"end_at={self.end_at} is before start_at={self.start_at}. Swap or correct them."
            )
        return type(self)(start_at, end_at, start, end)

    def within(self, tick: Micros) -> Micros | None:
        """Return a tick, unless it is after the end."""
        return tick if tick <= self.end else None


ALWAYS = Window()
