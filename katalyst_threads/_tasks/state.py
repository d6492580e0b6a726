"""What one process knows of one task."""

import threading
from collections.abc import Sequence

from .._base.clock import Waiter
from .._base.time import NEVER, Micros
from .._shared.store_client import StoreClient
from ..stores._calls import FAILED, RUNNING, WAITING
from ..stores._store import key_in
from .drain_position import DrainPosition
from .history import TaskHistory
from .lease_extensions import LeaseExtensions


class TaskState:
    """One process's view of a task: its calls as last surveyed, and its idle threads."""

    def __init__(self, client: StoreClient, name: str) -> None:
        self.name = name
        self.key = key_in(client.store, name)
        self.history = TaskHistory(self.key)
        self.lease_extensions = LeaseExtensions(client, self.key)
        self.first_wakes: tuple[Micros, ...] = (NEVER, NEVER, NEVER)
        """The earliest `wake` in each phase. It may be stale: a slow survey can finish last."""
        self.record_read_at: Micros | None = None
        """When the task's record was last known to be current, on the monotonic clock."""
        self.position = DrainPosition()
        self.changes = 0
        """Goes up with each `notify`, so that a thread can tell that it has missed one."""
        self._lock = threading.Lock()
        self._idle: dict[Waiter, Micros] = {}
        self._hinted: dict[Waiter, Micros] = {}
        """The threads that only a hint has woken, each with the time at which its call is due."""

    def rest(self, waiter: Waiter, until: Micros, changes_seen: int) -> bool:
        """Note that a thread is idle until `until`.

        Return false instead if a `notify` came since `changes_seen`: it should look for a call
        again.
        """
        with self._lock:
            if self.changes == changes_seen:
                self._idle[waiter] = until
            return self.changes == changes_seen

    def stop_resting(self, waiter: Waiter) -> Micros:
        """Note that a thread no longer waits. If only a hint woke it, return the hint's time."""
        if not (self._idle or self._hinted):
            return NEVER
        with self._lock:
            self._idle.pop(waiter, None)
            return self._hinted.pop(waiter, NEVER)

    def notify(self, due: Micros, *, is_hint: bool = False) -> bool:
        """Wake one thread that would sleep past `due`, and tell whether there was one.

        If that thread takes a call, it wakes the next.
        """
        with self._lock:
            self.changes += 1
            self._hinted.clear()
            for waiter, until in self._idle.items():
                if due < until:
                    del self._idle[waiter]
                    if is_hint:
                        self._hinted[waiter] = due
                    waiter.wake()
                    return True
            return False

    @property
    def has_idle_thread(self) -> bool:
        """Whether any of its threads here waits for a call."""
        return bool(self._idle)

    def next_wake(self, first_wakes: Sequence[Micros]) -> Micros:
        """Return when one of its threads next has something to do, on the store's clock."""
        waiting = NEVER if self.history.paused else first_wakes[WAITING]
        return min(waiting, first_wakes[RUNNING], first_wakes[FAILED])
