"""What a scheduler's jobs share within one process.

A forked child has none of its parent's threads, and locks that were held stay held. uWSGI fires no
at-fork hooks to repair that. So all that must not cross a fork is here, and a child, which is known
by its pid, makes a new `ProcessState`.
"""

import os
import socket
import threading

from .._base.log_thread import LogThread
from .._state.call_client import CallClient
from .._state.lease_renewer import LeaseRenewer
from .._state.store_client import StoreClient
from .._state.task_poller import TaskPoller
from ..stores._memory import MemoryStore
from ..stores._store import Store
from .events import Events
from .settings import Settings
from .wake_queue import WakeQueue
from .watchdog import Watchdog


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
        self.renewer = LeaseRenewer(StoreClient(store, clock, self.log_thread)) if store else None
        self.memory: MemoryStore | None = None
        """Holds the calls of tasks if there is no store."""
        self.task_poller: TaskPoller | None = None
        self._making_poller = threading.Lock()

    def tasks(self) -> TaskPoller:
        """Give what tasks need, which is made on first use."""
        if self.task_poller is None:
            with self._making_poller:
                self.task_poller = self.task_poller or TaskPoller(CallClient(self._calls_client()))
        return self.task_poller

    def _calls_client(self) -> StoreClient:
        if self.renewer:
            return self.renewer.client
        self.memory = self.memory or MemoryStore()
        return StoreClient(self.memory, self.settings.clock, self.log_thread)
