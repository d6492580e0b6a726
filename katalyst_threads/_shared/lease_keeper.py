"""When leases are renewed, and for how long their holders may trust them."""

from .._base.clock import Clock, Waiter
from .._base.time import NEVER, Micros
from .._engine.ledger import Expiring
from .connection_pool import RETRY_INTERVAL
from .document import StoreTime


class RenewalTimer:
    """The timing of one thread's renewals. That thread's lock guards `due_at`."""

    def __init__(self, clock: Clock, lease_length: Micros, waiter: Waiter) -> None:
        self.due_at = NEVER
        self._clock = clock
        self._lease_length = lease_length
        self._trusted_for = lease_length * 9 // 10
        self._waiter = waiter
        self._wall_offset = clock.wall_offset()

    def start(self, expires: Micros) -> None:
        """Note that a lease has been taken. Its time counts from the request, which may be slow."""
        asked = min(expires - self._trusted_for, self._clock.monotonic_us())
        if (due_at := asked + self._lease_length // 3) < self.due_at:
            self.due_at = due_at
            self._waiter.wake()

    def restart(self, *, any_held: bool) -> None:
        """Note that all leases are being renewed now."""
        self.due_at = self._clock.monotonic_us() + self._lease_length // 3 if any_held else NEVER

    def retry_soon(self) -> None:
        """Note that a renewal has failed."""
        soon = self._clock.monotonic_us() + min(RETRY_INTERVAL, self._lease_length // 12)
        self.due_at = min(self.due_at, soon)

    def is_due(self) -> bool:
        """Tell whether to renew now. A step forward of the wall clock shortens SQLite's leases."""
        now = self._clock.monotonic_us()
        before, self._wall_offset = self._wall_offset, self._clock.wall_offset()
        return now >= self.due_at or self._wall_offset - before > self._lease_length // 10

    def trusted_until(self, time: StoreTime) -> Micros:
        """Give when a run must stop, if its lease was last written on the basis of this read."""
        return time.asked + self._trusted_for

    def note_result(self, held: Expiring, is_ours: bool, time: StoreTime) -> None:
        """Move the end of a lease after its renewal. One that has run out stays so."""
        now = self._clock.monotonic_us()
        if not is_ours:
            held.expires = min(held.expires, now)
        elif now < held.expires:
            held.expires = self.trusted_until(time)
