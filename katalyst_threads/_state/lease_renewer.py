"""The one thread that renews a process's leases."""

import threading
from collections.abc import Callable

from .._base.time import NEVER, Micros, micros
from .._schedule.record import FinishedRun
from .store_client import RETRY, StoreClient


class LeaseRenewer:
    """Renews every lease that is held, a third of a lease apart. Short runs never wake it."""

    def __init__(self, client: StoreClient) -> None:
        self.client = client
        self.lease = micros(client.store.lease)
        self.waiter = client.clock.waiter("katalyst-leases")
        self.pending_releases: dict[str, dict[str, tuple[Micros, FinishedRun | None]]] = {}
        """Releases that the store has not confirmed, by key and token. Only the thread that has
        the job touches them, and a successor finds them here."""
        self._renewals: set[Callable[[], bool]] = set()
        self._due: Micros = NEVER
        self._lock = threading.Lock()

    def hold(self, renew: Callable[[], bool]) -> None:
        """Call `renew` until it is dropped. It tells whether the store answered."""
        with self._lock:
            self._renewals.add(renew)
            if self._due == NEVER:
                self._due = self.client.clock.monotonic_us() + self.lease // 3
                self.waiter.wake()

    def drop(self, renew: Callable[[], bool]) -> None:
        """Stop renewing."""
        with self._lock:
            self._renewals.discard(renew)

    def serve(self, needed: Callable[[], bool]) -> None:
        """Keep leases and connections for as long as they are `needed`."""
        self.client.pool(True)
        while needed():
            now = self.client.clock.monotonic_us()
            if now < self._due:
                self.waiter.wait(self._due, urgent=True)
                continue
            with self._lock:
                renewals = list(self._renewals)
                self._due = now + self.lease // 3 if renewals else NEVER
            if not all(renew() for renew in renewals):
                with self._lock:
                    self._due = self.client.clock.monotonic_us() + min(RETRY, self.lease // 12)
        self.client.pool(False)
