"""What a scheduler's jobs share within one process.

A forked child has none of its parent's threads, and locks that were held stay held. uWSGI fires no
at-fork hooks to repair that. So all that must not cross a fork is here, and a child, which is known
by its pid, makes a new `ProcessState`.

Stores, tasks and limits are imported when first needed, which halves the time of `import`.
"""

import os
import socket
import threading
from typing import TYPE_CHECKING

from .._base.log_thread import LogThread
from .._jobs.options import ConcurrencyLimit
from ..stores._store import Store
from .events import Events
from .settings import Settings
from .wake_queue import WakeQueue
from .watchdog import Watchdog

if TYPE_CHECKING:
    from .._fleet.directory import ProcessDirectory
    from .._limits.concurrency import Limiter
    from .._records.lease_watcher import LeaseRenewer
    from .._shared.store_client import StoreClient
    from .._tasks.call_leases import CallRenewer
    from ..stores._sqlite.memory import MemoryStore


class ProcessState:
    """A scheduler's lock, helper threads and connections."""

    def __init__(self, settings: Settings, events: Events, store: Store | None) -> None:
        clock = settings.clock
        self.settings = settings
        self.events = events
        self.store = store
        """That of the settings, unless the scheduler is under test."""
        self.pid = os.getpid()
        self.name = f"{socket.gethostname()}:{self.pid}"
        self.lock = threading.Lock()
        """Guards the registry, and the phase of every worker."""
        self.watchdog = Watchdog(clock, events)
        self.wake_queue = WakeQueue(clock)
        self.log_thread = LogThread(settings.log)
        self.client: StoreClient | None = None
        """Like the next two, it is there only with a store."""
        self.renewer: LeaseRenewer | None = None
        self.directory: ProcessDirectory | None = None
        self.memory: MemoryStore | None = None
        """Holds the calls of tasks if there is no store."""
        self.call_renewer: CallRenewer | None = None
        self._limiters: dict[tuple[str, bool], Limiter] = {}
        self._making_renewer = threading.Lock()
        if store:
            self._use_store(store)

    def tasks(self) -> "CallRenewer":
        """Give what tasks need, which is made on first use."""
        if self.call_renewer is None:
            with self._making_renewer:
                self.call_renewer = self.call_renewer or self._make_call_renewer()
        return self.call_renewer

    def limiter(self, limit: ConcurrencyLimit) -> "Limiter":
        """Give this process's state of a limit, which is made on first use."""
        from .._limits.concurrency import Limiter
        from .._limits.shared_places import SharedPlaces

        key, shared = (limit.name, limit.per_process), None
        if self.renewer and not limit.per_process and key not in self._limiters:
            shared = SharedPlaces(self.renewer, limit.name, self.name, self.log_thread.log)
        return self._limiters.setdefault(key, Limiter(shared))

    def _use_store(self, store: Store) -> None:
        from .._fleet.directory import ProcessDirectory
        from .._records.lease_watcher import LeaseRenewer
        from .._shared.store_client import StoreClient

        self.client = client = StoreClient(store, self.settings.clock, self.log_thread)
        self.renewer, self.directory = LeaseRenewer(client), ProcessDirectory(client)

    def _make_call_renewer(self) -> "CallRenewer":
        from .._shared.store_client import StoreClient
        from .._tasks.call_client import CallClient
        from .._tasks.call_leases import CallRenewer
        from ..stores._sqlite.memory import MemoryStore

        if self.client:
            return CallRenewer(CallClient(self.client))
        self.memory = self.memory or MemoryStore()
        return CallRenewer(
            CallClient(StoreClient(self.memory, self.settings.clock, self.log_thread))
        )
