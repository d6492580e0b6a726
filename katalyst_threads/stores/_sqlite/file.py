"""A connection to a SQLite file that is safe against forks, and notices when the file is replaced.

A process that has a file open keeps using it after it is deleted, while processes that start later
make a new one. Each would run every tick. So the file's identity is checked before every use.

SQLite tracks file locks for the whole process. A child that inherited an open connection would
believe that it holds its parent's locks, even through new connections. So every connection is
closed before a fork, and opens again when it is next used.
"""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TypeVar

from ..._base.clock import REAL_CLOCK, Deadline
from ..._base.time import SECOND
from .._store import StoreReplaced

T = TypeVar("T")

_LOG_CHECK_INTERVAL = SECOND // 100
"""How often to check that the write-ahead log files have not been replaced.

They are checked less often than the database, because the check is a tenth of a call's cost.
"""


class SQLiteFile:
    """A connection to a SQLite file, which opens on first use and then runs the script `set_up`."""

    def __init__(
        self, path: str, connect: Callable[[], sqlite3.Connection], set_up: str, timeout: float
    ) -> None:
        self.lock = threading.Lock()
        self._path = path
        self._connect = connect
        self._set_up = set_up
        self._timeout = timeout
        self._database: sqlite3.Connection | None = None
        self._inodes: dict[str, int | None] = {}
        """The inodes of the database and its write-ahead log files, when they were opened."""
        self._check_logs_at = 0
        with _registry_lock:
            _files.add(self)

    def use(self, operation: Callable[[sqlite3.Connection], T]) -> T:
        """Call `operation`, and again for as long as another process has the file locked."""
        # Retry here, because SQLite's own busy timeout does not cover a switch to WAL, and sleeps
        # for up to 100 ms between tries.
        deadline = None
        while True:
            try:
                with self.lock:
                    self._check_not_replaced()
                    return operation(self._database or self._open())
            except sqlite3.Error as error:
                deadline = deadline or Deadline(self._timeout)
                if not (is_busy(error) and deadline.left()):
                    raise
            time.sleep(0.001)

    def close(self) -> None:
        """Close the connection, until it is next used."""
        with self.lock:
            self.close_while_locked()

    def close_while_locked(self) -> None:
        """Close the connection. The caller must hold `lock`."""
        if self._database:
            if _inode(self._path) != self._inodes.get(self._path):
                _remove_if_unchanged(self._inodes)
            self._database.close()
            self._database, self._inodes = None, {}

    def _open(self) -> sqlite3.Connection:
        real_path = os.path.realpath(self._path)  # The log files lie beside a link's target.
        log_paths = (f"{real_path}-wal", f"{real_path}-shm")
        log_files = {path: _inode(path) for path in log_paths}
        if _inode(self._path) is None:
            # Check this after reading the log files' inodes, so that those cannot belong to a
            # database that another process has just created.
            _remove_if_unchanged(log_files)
        database = self._connect()
        database.isolation_level = None
        database.text_factory = lambda data: data.decode(errors="replace")
        try:
            database.executescript(
                f"{self._set_up};"
                "SELECT 1 FROM sqlite_master LIMIT 1"  # The first read opens the log files.
            )
        except BaseException:
            database.close()
            raise
        self._database = database
        inodes = {path: _inode(path) for path in (self._path, *log_paths)}
        self._inodes = {path: inode for path, inode in inodes.items() if inode is not None}
        return database

    def _check_not_replaced(self) -> None:
        for path, inode in self._inodes.items():
            if _inode(path) != inode:
                self.close_while_locked()
                raise StoreReplaced(f"{path} was deleted or replaced while it was in use")
            if REAL_CLOCK.monotonic_us() < self._check_logs_at:
                return
        self._check_logs_at = REAL_CLOCK.monotonic_us() + _LOG_CHECK_INTERVAL


def is_busy(error: sqlite3.Error) -> bool:
    """Tell whether an error means only that another connection has the file locked."""
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_PROTOCOL"))


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


def _remove_if_unchanged(inodes: dict[str, int | None]) -> None:
    """Remove the log files of a database that is gone. SQLite would apply them to the new one."""
    for path, inode in inodes.items():
        if inode is not None and _inode(path) == inode:
            with suppress(OSError):
                os.unlink(path)


_files: weakref.WeakSet[SQLiteFile] = weakref.WeakSet()
_registry_lock = threading.Lock()
_held_for_fork: list[ExitStack] = []


def _close_for_fork() -> None:
    held = ExitStack()
    held.enter_context(_registry_lock)
    _held_for_fork.append(held)
    for file in list(_files):
        held.enter_context(file.lock)
        file.close_while_locked()


def _after_fork() -> None:
    if _held_for_fork:
        _held_for_fork.pop().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_close_for_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
