"""The triggers of `fixed_rate` and `fixed_delay`."""

from typing import Literal, Self, TypeAlias

import attrs

from ..._base.time import SECOND, Micros, format_duration
from ..._base.zones import Zone
from ..record import Record
from ..window import ALWAYS, Window
from .base import Skip, Trigger

Overrun: TypeAlias = Literal["catch_up", "coalesce", "skip"]


@attrs.frozen
class _Interval(Trigger):
    """A trigger whose ticks are an interval apart.

    Without a store or a window, it follows the monotonic clock.
    """

    window: Window = attrs.field(default=ALWAYS, kw_only=True)

    @property
    def follows_wall_clock(self) -> bool:
        return bool(self.window)

    def bind(self, zone: Zone) -> Self:
        return attrs.evolve(self, window=self.window.bind(zone)) if self.window else self

    def missed_rule(self) -> str:
        return "It ends without them, as its end_at has passed."

    def _skip_all_after_end(self, tick: Micros, now: Micros, step: Micros) -> Skip | None:
        """Skip all the remaining ticks if `end_at` has passed.

        Before `end_at`, ticks that were missed in downtime become one run instead.
        """
        if now - self.window.end <= SECOND:
            return None
        return Skip(self.window.end, (self.window.end - tick) // step + 1, missed=True)


@attrs.frozen
class FixedDelay(_Interval):
    """A trigger that waits a fixed time between the end of one run and the start of the next."""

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

    def count(self, first: Micros, last: Micros) -> int:
        return (last - first) // self.delay + 1

    def skip(
        self, record: Record, tick: Micros, now: Micros, jitter: Micros, may_have_missed_ticks: bool
    ) -> Skip | None:
        if may_have_missed_ticks:
            return self._skip_all_after_end(tick, now - jitter, self.delay)
        return None


@attrs.frozen
class FixedRate(_Interval):
    """A trigger whose ticks are one period apart, however long the runs take."""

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

    def count(self, first: Micros, last: Micros) -> int:
        return (last - first) // self.period + 1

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
