"""Renewing the leases that this process holds.

A run is cancelled if its lease is not renewed in time. So a lease keeper does nothing else: it runs
no user's code, never waits for the log, and leaves every write that can wait to the outbox. Each
table of the store has a keeper of its own, so that a lock on the table of calls costs no job its
lease.
"""

import threading
from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar

from .._base.helper_thread import HelperThread
from .._base.time import NEVER, Micros
from .connection_pool import RETRY_INTERVAL
from .document import Change, all_succeeded
from .store_client import StoreClient
from .store_clock import StoreTime

Held = TypeVar("Held")


class HeldLease:
    """A lease as its holder sees it."""

    def __init__(self, on_lost: Callable[[], None], expires: Micros = NEVER) -> None:
        self.on_lost = on_lost
        self.expires = expires
        """When the holder must stop trusting it, on the monotonic clock."""


class LeaseKeeper(HelperThread, Generic[Held]):
    """The thread that renews all the leases in one table together, each third of a lease.

    `renew` writes them, and returns false if any should soon be tried again.
    """

    def __init__(self, name: str, client: StoreClient, renew: Callable[[list[Held]], bool]) -> None:
        super().__init__(name, "renews leases", client.clock, client.log)
        self.pause_after_fault = min(RETRY_INTERVAL, client.lease_length // 12)
        self._renew = renew
        self._lease_length = client.lease_length
        self._trusted_for = client.lease_length * 9 // 10
        self._wall_offset = client.clock.wall_offset()
        self._lock = threading.Lock()
        """Guards the two attributes below."""
        self._held: dict[Held, None] = {}
        self._due_at = NEVER

    def hold(self, held: Held, expires: Micros) -> None:
        """Renew something until it is dropped."""
        # The lease counts from when it was asked for, and the reply may have been slow.
        asked = min(expires - self._trusted_for, self._clock.monotonic_us())
        with self._lock:
            self._held[held] = None
            if (due_at := asked + self._lease_length // 3) < self._due_at:
                self._due_at = due_at
                self.waiter.wake()

    def drop(self, held: Held) -> None:
        """Stop renewing something."""
        with self._lock:
            self._held.pop(held, None)

    def held(self) -> list[Held]:
        """List all that is being renewed."""
        with self._lock:
            return list(self._held)

    def trusted_until(self, time: StoreTime) -> Micros:
        """Return when a run must stop trusting a lease that was last written at `time`."""
        return time.asked + self._trusted_for

    def note_renewal(self, lease: HeldLease, is_ours: bool, time: StoreTime) -> None:
        """Update a lease's expiry after a renewal. A lease that has expired stays expired."""
        now = self._clock.monotonic_us()
        if not is_ours:
            lease.expires = min(lease.expires, now)
            lease.on_lost()
        elif now < lease.expires:
            lease.expires = self.trusted_until(time)

    def _work(self) -> Micros:
        now, before = self._clock.monotonic_us(), self._wall_offset
        self._wall_offset = self._clock.wall_offset()
        # SQLite's leases follow the wall clock, so a step forward shortens them.
        if now >= self._due_at or self._wall_offset - before > self._lease_length // 10:
            self._renew_all(now)
        return self._due_at

    def _renew_all(self, now: Micros) -> None:
        with self._lock:
            held, all_renewed = list(self._held), False
            self._due_at = now + self._lease_length // 3 if held else NEVER
        try:
            all_renewed = not held or self._renew(held)
        finally:
            if not all_renewed:
                with self._lock:
                    soon = self._clock.monotonic_us() + self.pause_after_fault
                    self._due_at = min(self._due_at, soon)


class Renewable(Protocol):
    """The leases that this process holds in one document."""

    def renewal(self) -> Change[Any, Any]:
        """Return the change that renews them."""

    def after_renewal(self, change: Change[Any, Any]) -> None:
        """Update the leases after the change from `renewal` has been written."""


def renew_documents(client: StoreClient, held: list[Renewable]) -> bool:
    """Renew the leases in documents as one batch, and tell whether that worked for all."""
    renewals = [each.renewal() for each in held]
    client.apply_once(renewals)
    for each, renewal in zip(held, renewals, strict=True):
        if renewal.succeeded:
            each.after_renewal(renewal)
    return all_succeeded(renewals)
