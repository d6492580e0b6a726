"""The places under a `ConcurrencyLimit` in one process. A place lets one attempt run."""

import threading

from .._base.clock import Waiter
from .shared_places import Place, SharedPlaces


class Limiter:
    """One limit in one process: its places, and the threads that wait, first come first served.

    Only the first of those threads asks the store.
    """

    def __init__(self, shared: SharedPlaces | None) -> None:
        self.shared = shared
        self._lock = threading.Lock()
        self._taken = 0
        self._queue: dict[Waiter, None] = {}

    def join(self, waiter: Waiter) -> None:
        """Join the end of the queue."""
        with self._lock:
            self._queue[waiter] = None

    def leave(self, waiter: Waiter) -> None:
        """Leave the queue, with or without a place."""
        with self._lock:
            del self._queue[waiter]
            is_empty = not self._wake_first()
        if is_empty and self.shared:
            self.shared.stop_waiting()

    def has_waiting(self) -> bool:
        """Tell whether a thread here or, as far as was last seen, another process is waiting."""
        return bool(self._queue or (self.shared and self.shared.waiting()))

    def is_turn_of(self, waiter: Waiter, size: int) -> bool:
        """Tell whether a waiter is first in the queue and this process has a place free.

        If not, the waiter is woken when that changes.
        """
        with self._lock:
            return next(iter(self._queue)) is waiter and self._taken < size

    def take(self, place: Place, size: int) -> bool:
        """Take a place, for the thread whose turn it is, unless other processes have them all."""
        if self.shared and not self.shared.take(place, size):
            return False
        with self._lock:
            self._taken += 1
        return True

    def give_back(self, place: Place) -> None:
        """Free a place."""
        try:
            if self.shared:
                self.shared.give_back(place)
        finally:
            with self._lock:
                self._taken -= 1
                self._wake_first()

    def _wake_first(self) -> bool:
        if first := next(iter(self._queue), None):
            first.wake()
        return first is not None
