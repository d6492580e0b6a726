"""SQLite, for the processes of one machine."""

import os
import sqlite3
import threading
import time
import weakref
from contextlib import ExitStack, closing

from .._base.clock import Deadline
from .._base.errors import SchedulerConfigurationError, show
from .._base.time import Duration
from ._store import CREATE, SWAP, TIMEOUT, Connection, Store

_READ = "SELECT version, record FROM katalyst_jobs WHERE key = $1"


class SQLiteStore(Store):
    """Shares jobs among the processes of one machine, in a SQLite file.

    Args:
        path: A file of its own, on a local disk. It is created if missing, and put in WAL mode.
        namespace: Schedulers with the same namespace share their jobs. Give each app its own.
        lease: How long after a process dies its run is given up, in seconds or as a `timedelta`.

    Raises:
        SchedulerConfigurationError: If an argument is wrong.

    Example:
        >>> Scheduler(store=SQLiteStore("jobs.db", lease=60))
    """

    def __init__(
        self, path: str | os.PathLike[str], *, namespace: str = "default", lease: Duration = 30
    ) -> None:
        name = os.fspath(path) if isinstance(path, str | os.PathLike) else ""
        if name.strip() in ("", ":memory:") or "://" in name:
            raise SchedulerConfigurationError(
                f"A SQLite store needs the path of a file, such as 'jobs.db'; got {show(path)}."
            )
        path = os.path.abspath(os.path.expanduser(name))
        super().__init__(_SQLiteBackend(path), namespace, lease)


class _SQLiteBackend:
    has_clock = False

    def __init__(self, path: str) -> None:
        self.address = f"sqlite:///{path}"
        self._path = path

    def redact(self, text: str) -> str:
        return text

    def connect(self) -> Connection:
        return _SQLiteConnection(self._path, TIMEOUT)

    def check(self) -> None:
        try:
            with closing(_SQLiteConnection(self._path, timeout=0)) as connection:
                connection.execute(
                    "DELETE FROM katalyst_jobs WHERE key = '' AND version = '' AND record = ''"
                )
        except sqlite3.Error as error:
            if not _is_busy(error):
                raise SchedulerConfigurationError(
                    f"The store {self.address} cannot be used, and was left untouched: {error}. "
                    "Give a file of its own, in a folder that exists and that this user can "
                    "write to."
                ) from None


class _SQLiteConnection:
    """Opens when it is used, so that it can be closed around a fork."""

    def __init__(self, path: str, timeout: float) -> None:
        self.lock = threading.Lock()
        self._path = path
        self._timeout = timeout
        self._database: sqlite3.Connection | None = None
        with _registry_lock:
            _connections.add(self)

    def read(self, key: str) -> tuple[str | None, str | None, None]:
        rows, _ = self.execute(_READ, key)
        version, text = rows[0] if rows else (None, None)
        return version, text, None

    def swap(self, key: str, old_version: str | None, version: str, text: str) -> bool:
        _, changed = self.execute(SWAP, key, old_version or "", version, text)
        return changed == 1

    def close(self) -> None:
        with self.lock:
            self.close_locked()

    def close_locked(self) -> None:
        if self._database:
            self._database.close()
            self._database = None

    def execute(self, statement: str, *values: str) -> tuple[list[tuple[str, str]], int]:
        parameters = {str(number): value for number, value in enumerate(values, 1)}
        deadline = Deadline(self._timeout)
        # SQLite's own busy timeout does not cover a switch to WAL, and backs off to 100 ms.
        while True:
            try:
                with self.lock:
                    self._database = self._database or self._open()
                    with closing(self._database.execute(statement, parameters)) as cursor:
                        return cursor.fetchall(), cursor.rowcount
            except sqlite3.Error as error:
                if not (_is_busy(error) and deadline.left()):
                    raise
            time.sleep(0.001)

    def _open(self) -> sqlite3.Connection:
        database = sqlite3.connect(
            self._path, timeout=0, isolation_level=None, check_same_thread=False
        )
        try:
            database.executescript(f"PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; {CREATE}")
        except BaseException:
            database.close()
            raise
        return database


def _is_busy(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_PROTOCOL"))


# SQLite tracks file locks for the whole process. A child that inherited an open connection would
# believe that it holds its parent's locks, even through new connections, so none is open in a fork.
_connections: weakref.WeakSet[_SQLiteConnection] = weakref.WeakSet()
_registry_lock = threading.Lock()
_held_for_fork: list[ExitStack] = []


def _close_for_fork() -> None:
    held = ExitStack()
    held.enter_context(_registry_lock)
    _held_for_fork.append(held)
    for connection in list(_connections):
        held.enter_context(connection.lock)
        connection.close_locked()


def _after_fork() -> None:
    if _held_for_fork:
        _held_for_fork.pop().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_close_for_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
