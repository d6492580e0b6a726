"""A scheduler's settings, and what its jobs share within one process."""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import TypeAlias

import attrs

from .._base.clock import Clock
from .._base.log import Log
from .._base.zones import Zone
from .._jobs.reports import RunRecord
from .._state.lease_renewer import LeaseRenewer
from .._state.store_client import StoreClient
from ..stores._store import Store
from .watchdog import Watchdog

Around: TypeAlias = Callable[[], AbstractContextManager[object]]
Listener: TypeAlias = Callable[[RunRecord], object]


@attrs.frozen
class Settings:
    """A scheduler's options, checked."""

    zone: Zone
    grace: timedelta | None
    clock: Clock
    log: Log
    around: tuple[Around, ...]
    listeners: tuple[Listener, ...]
    store: Store | None


class ProcessState:
    """All that must not cross a fork: a child gets a new process."""

    def __init__(self, settings: Settings) -> None:
        clock, log, store = settings.clock, settings.log, settings.store
        self.settings = settings
        self.pid = os.getpid()
        self.lock = threading.Lock()
        """Guards the registry, and every change in a worker's life cycle."""
        self.own = threading.local()
        self.watchdog = Watchdog(clock, log)
        self.renewer = LeaseRenewer(StoreClient(store, clock, log)) if store else None

    def own_cancellation(self) -> object:
        """Give the cancellation of the job that this thread belongs to, if it belongs to one."""
        return getattr(self.own, "cancellation", None)
