"""The store that holds the calls of a scheduler without one: a SQLite database in memory.

So calls behave the same with a store and without, and their rules are written only once.
"""

import sqlite3
import threading
import weakref
from collections.abc import Callable
from datetime import timedelta
from typing import TypeVar

from .._store import Connection, Store
from .connection import SQLiteConnection

T = TypeVar("T")


class MemoryStore(Store):
    """A store in memory. Nobody else changes it, so it is never polled and its leases never end."""

    def __init__(self) -> None:
        self.database = MemoryDatabase()
        super().__init__(self.database, "default", lease=timedelta(days=36_500), poll=None)


class MemoryDatabase:
    """A backend whose connections all share one database."""

    address = "in memory"
    has_clock = has_hints = False

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._database = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        # Do not close the database at exit, when jobs may still be finishing their runs.
        weakref.finalize(self, self._database.close).atexit = False

    def reset_after_fork(self) -> None:
        """Replace the lock, which another thread of the parent may have held."""
        self._lock = threading.Lock()

    def use(self, operation: Callable[[sqlite3.Connection], T]) -> T:
        with self._lock:
            return operation(self._database)

    def connect(self) -> Connection:
        return SQLiteConnection(self)

    def redact(self, text: str) -> str:
        return text

    def check(self) -> None:
        pass

    def close(self) -> None:
        pass
