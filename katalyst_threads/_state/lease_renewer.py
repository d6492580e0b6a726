"""The one thread that renews a process's leases."""

import threading
from collections.abc import Callable

from .._base.time import NEVER, Micros
from .._schedule.record import Entry
from .store_client import RETRY, Link


class Keeper:
    """Renews every lease that is held, a third of a lease apart. Short runs never wake it."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.lease = link.store._lease
        self.bell = link.clock.bell("katalyst-keeper")
        self.debts: dict[str, dict[str, tuple[Micros, Entry | None]]] = {}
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
                self._due = self.link.clock.steady() + self.lease // 3
                self.bell.ring()

    def drop(self, renew: Callable[[], bool]) -> None:
        """Stop renewing."""
        with self._lock:
            self._renewals.discard(renew)

    def serve(self, needed: Callable[[], bool]) -> None:
        """Keep leases and connections for as long as they are `needed`."""
        self.link.pool(True)
        while needed():
            now = self.link.clock.steady()
            if now < self._due:
                self.bell.wait(self._due, urgent=True)
                continue
            with self._lock:
                renewals = list(self._renewals)
                self._due = now + self.lease // 3 if renewals else NEVER
            if not all(renew() for renew in renewals):
                with self._lock:
                    self._due = self.link.clock.steady() + min(RETRY, self.lease // 12)
        self.link.pool(False)
