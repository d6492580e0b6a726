"""What every trigger can do."""

from typing import ClassVar, NamedTuple

from ..._base.time import Micros
from ..._base.zones import Zone
from ..record import Record
from ..window import ALWAYS, Window


class Skip(NamedTuple):
    """Ticks that will not run: all of them up to `through`."""

    through: Micros
    ticks: int
    missed: bool = False
    """Whether to report the ticks as missed. False if the job's own policy skips them."""


class Trigger:
    """A kind of schedule: when a job's ticks fall, and which late ones are skipped."""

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
        """Text that changes whenever the trigger's ticks do, to detect a changed schedule.

        Only a repeating trigger whose ticks are fixed times, and so can be missed, has one.
        """
        return None

    def missed_rule(self) -> str:
        """Say, for the log, which of the missed ticks it makes up."""
        return "It ends without running, as that is past its max_lateness."

    def bind(self, zone: Zone) -> "Trigger":
        """Return a copy of this trigger that works in the job's time zone."""
        return self

    def next(self, record: Record, earliest: Micros) -> Micros | None:
        """Return the first tick that is not used up. The initial delay ends at `earliest`."""
        raise NotImplementedError

    def latest(self, tick: Micros, now: Micros) -> Micros:
        """Return the latest tick from `tick` up to `now`."""
        raise NotImplementedError

    def count(self, first: Micros, last: Micros) -> int:
        """Count the ticks from `first` to `last`. A cron trigger stops at a thousand."""
        raise NotImplementedError

    def skip(
        self, record: Record, tick: Micros, now: Micros, jitter: Micros, may_have_missed_ticks: bool
    ) -> Skip | None:
        """Say which ticks to skip, beginning with `tick`, which is due. `None` lets it run."""
        return None

    def key_suffix(self) -> str:
        """Return what follows the job's name in its key in a store."""
        return ""
