"""The time on a store's clock, as one process can know it.

Processes compare leases and due times on the store's clock, because their own clocks may differ.
Every read of documents brings the time back. Between reads it is carried forward on the monotonic
clock. SQLite has no clock of its own, so its time is this host's wall clock.
"""

from collections.abc import Callable
from typing import NamedTuple

from .._base.clock import Clock
from .._base.time import NEVER, SECOND, Micros

_GOES_STALE = 10 * SECOND


class StoreTime(NamedTuple):
    """The time on the store's clock during one read."""

    now: Micros
    asked: Micros
    """When the read was sent, on the monotonic clock."""
    answered: Micros
    """When its reply came, on the monotonic clock."""

    @property
    def offset(self) -> Micros:
        """What to add to the monotonic clock to get the store's time, or slightly less."""
        return self.now - self.answered


class Moment(NamedTuple):
    """A moment on both of this host's clocks. A test may have frozen one and not the other."""

    monotonic: Micros
    wall: Micros


class StoreClock:
    """The estimate of a store's time, and whether that clock has lately been stepped."""

    def __init__(self, clock: Clock, has_own_clock: bool, lease_length: Micros) -> None:
        self.last_read: StoreTime | None = None
        self.ahead: Micros = 0
        """How far `run_calls` has moved the time of a test's store."""
        self._clock = clock
        self._has_own_clock = has_own_clock
        self._lease_length = lease_length
        self._largest_offset = None if has_own_clock else clock.wall_offset()
        """An upper bound on how far the store's clock was ahead of the monotonic, when read."""
        self._steady_offset = -NEVER
        self._wall_offset = 0
        self._no_takeover_until = 0

    @property
    def may_take_over(self) -> bool:
        """Whether a lease that looks expired really is.

        After the store's clock steps forward, live leases look expired too, until their holders
        renew them. They are given one lease's length to do so.
        """
        return self._clock.monotonic_us() >= self._no_takeover_until

    @property
    def skew(self) -> Micros:
        """How far the store's clock is ahead of this host's, as far as that is known."""
        return self.estimate() - self._clock.wall_us()

    def note_read(self, time: StoreTime) -> None:
        """Update the estimate with the time from a read, and detect a step forward."""
        self.last_read = time
        before, self._largest_offset = self._largest_offset, time.now - time.asked
        if before is not None and time.offset - before > self._lease_length // 10:
            self._no_takeover_until = time.answered + self._lease_length

    def estimate(self) -> Micros:
        """Return the store's time, as far as that is known without I/O."""
        if self.last_read and self._has_own_clock:
            return self.last_read.offset + self._clock.monotonic_us()
        return self._clock.wall_us() + self.ahead

    def moment(self) -> Moment:
        """Note the present moment, whose time on the store's clock `at` can tell later."""
        return Moment(self._clock.monotonic_us(), self._clock.wall_us() + self.ahead)

    def at(self, moment: Moment, read_store: Callable[[], None]) -> Micros:
        """Return the store's time at an earlier moment. It may call `read_store`, as `now` does."""
        return (
            moment.monotonic + self.now(read_store).offset if self._has_own_clock else moment.wall
        )

    def now(self, read_store: Callable[[], None]) -> StoreTime:
        """Return the store's time, accurate enough to be stored.

        It calls `read_store` if the last read is too old, or the wall clock was stepped since.
        """
        clock, read = self._clock, self.last_read
        now = clock.monotonic_us()
        if not self._has_own_clock:
            return StoreTime(clock.wall_us() + self.ahead, now, now)
        if (
            read is None
            or clock.was_stepped(self._wall_offset)
            or now - read.answered > _GOES_STALE
        ):
            wall_offset = clock.wall_offset()
            read_store()
            self._wall_offset, now, read = wall_offset, clock.monotonic_us(), self.last_read
            assert read is not None
        # A slow reply makes the store's clock look behind, and a time that went back would reorder
        # new calls. So keep the previous offset unless this read proves it wrong.
        if not read.offset <= (offset := self._steady_offset) <= read.now - read.asked:
            offset = self._steady_offset = read.offset
        return StoreTime(now + offset, now - (read.answered - read.asked), now)
