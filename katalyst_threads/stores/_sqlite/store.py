"""A SQLite file of the scheduler's own, for the processes of one machine."""

import os
import sqlite3
from contextlib import closing

from ..._base.errors import SchedulerConfigurationError, show
from ..._base.time import Duration
from .._sql.dialects import SQLITE
from .._store import TIMEOUT, Connection, Store
from .connection import SQLiteConnection
from .file import SQLiteFile, is_busy

# A commit writes whole pages, and ours change only a few bytes in each of several. So a new file
# gets pages a quarter of the usual size, and four times as many between checkpoints.
_PRAGMAS = """PRAGMA page_size=1024; PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL;
    PRAGMA wal_autocheckpoint=4000"""


class SQLiteStore(Store):
    """A store in a SQLite file, for the processes of one machine.

    Args:
        path: A file of its own, on a local disk. It is created if missing, and put in WAL mode.
        namespace: Schedulers with the same namespace share their jobs. Give each app its own,
            of up to 100 characters.
        lease: How long after a process dies its run is given up, in seconds (0.1 at least) or as
            a `timedelta`.
        poll: How often a process announces itself and looks for changes from the others, in
            seconds (0.01 at least). `None` is never, for a database that scales to zero when idle.

    Raises:
        SchedulerConfigurationError: If an argument is wrong.

    Example:
        >>> Scheduler(store=SQLiteStore("jobs.db", lease=60))
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        namespace: str = "default",
        lease: Duration = 30,
        poll: Duration | None = 1,
    ) -> None:
        name = os.fspath(path) if isinstance(path, str | os.PathLike) else ""
        if name.strip() in ("", ":memory:") or "://" in name:
            raise SchedulerConfigurationError(
                f"A SQLite store needs the path of a file, such as 'jobs.db'; got {show(path)}."
            )
        path = os.path.abspath(os.path.expanduser(name))
        super().__init__(_SQLiteBackend(path), namespace, lease, poll)


class _SQLiteBackend:
    """The `Backend` of a SQLite file of the scheduler's own."""

    has_clock = has_hints = False

    def __init__(self, path: str) -> None:
        self.address = f"sqlite:///{path}"
        self._path = path

    def connect(self) -> Connection:
        return SQLiteConnection(self._file(TIMEOUT))

    def check(self) -> None:
        nothing = "DELETE FROM katalyst_jobs WHERE key = '' AND version = '' AND record = ''"
        try:
            with closing(self._file(timeout=0)) as file:
                file.use(lambda database: database.execute(nothing).close())
        except sqlite3.Error as error:
            if not is_busy(error):
                raise SchedulerConfigurationError(
                    f"The store {self.address} cannot be used, and was left untouched: {error}. "
                    "Give a file of its own, in a folder that exists and that this user can "
                    "write to."
                ) from None

    def redact(self, text: str) -> str:
        return text

    def _file(self, timeout: float) -> SQLiteFile:
        def connect() -> sqlite3.Connection:
            return sqlite3.connect(self._path, timeout=0, check_same_thread=False)

        return SQLiteFile(self._path, connect, f"{_PRAGMAS}; {SQLITE.create_jobs()[0]}", timeout)
