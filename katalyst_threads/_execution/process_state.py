"""What a scheduler's jobs share within one process.

A forked child has none of its parent's threads, and locks that were held stay held. uWSGI fires no
at-fork hooks to repair that. So all that must not cross a fork is here, and a child, which is known
by its pid, makes a new `ProcessState`.
"""

import os
import socket
import threading

from .._base.log_thread import LogThread
from .._state.lease_renewer import LeaseRenewer
from .._state.store_client import StoreClient
from .events import Events
from .settings import Settings
from .wake_queue import WakeQueue
from .watchdog import Watchdog


class ProcessState:
    """A scheduler's lock, helper threads and connections."""

    def __init__(self, settings: Settings, events: Events) -> None:
        clock, log, store = settings.clock, settings.log, settings.store
        self.settings = settings
        self.events = events
        self.pid = os.getpid()
        self.name = f"{socket.gethostname()}:{self.pid}"
        self.lock = threading.Lock()
        """Guards the registry, and the phase of every worker."""
        self.watchdog = Watchdog(clock, events)
        self.wake_queue = WakeQueue(clock)
        self.log_thread = LogThread(log)
        self.renewer = LeaseRenewer(StoreClient(store, clock, self.log_thread)) if store else None
