"""SQLite, for the processes of one machine.

Rows go in and out as one JSON value. The sqlite3 module gives up the GIL at every row, and beside
a busy thread it takes 5 ms to get it back: too long for a thousand rows.
"""

import functools
import json
import os
import re
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Protocol, TypeVar

from .._base.errors import SchedulerConfigurationError, show
from .._base.time import Duration
from ._calls import CallTable
from ._sql_calls import CREATE_CALLS, LIST_TASKS, SQLITE_TAKE, Rows, SQLCalls, Statement
from ._sqlite_file import SQLiteFile, is_busy
from ._store import CREATE, TIMEOUT, Connection, Row, Store, Write

T = TypeVar("T")

_KEYS = "FROM katalyst_jobs WHERE key IN (SELECT value FROM json_each(?))"
_READ = f"""SELECT json_group_object(key, json_array(CAST(version AS TEXT), CAST(record AS TEXT)))
    {_KEYS}"""
_VERSIONS = f"SELECT json_group_object(key, CAST(version AS TEXT)) {_KEYS}"
_UPDATE = "UPDATE katalyst_jobs SET version = ?, record = ? WHERE key = ? AND version = ?"
_WRITE = """INSERT OR REPLACE INTO katalyst_jobs (key, version, record)
    SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]')
    FROM json_each(?)"""


class SQLiteStore(Store):
    """Shares jobs among the processes of one machine, in a SQLite file.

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
    has_clock = False

    def __init__(self, path: str) -> None:
        self.address = f"sqlite:///{path}"
        self._path = path

    def connect(self) -> Connection:
        return SQLiteConnection(SQLiteFile(self._path, CREATE, TIMEOUT))

    def check(self) -> None:
        nothing = "DELETE FROM katalyst_jobs WHERE key = '' AND version = '' AND record = ''"
        try:
            with closing(SQLiteFile(self._path, CREATE, timeout=0)) as file:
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


class Database(Protocol):
    """Lends a SQLite connection to one thread at a time."""

    def use(self, operation: Callable[[sqlite3.Connection], T]) -> T: ...

    def close(self) -> None: ...


class SQLiteConnection:
    """A connection to a file, or to a database in memory."""

    def __init__(self, file: Database) -> None:
        self._file = file

    @property
    def calls(self) -> CallTable:
        if sqlite3.sqlite_version_info < (3, 35):  # For RETURNING.
            raise OSError(
                f"tasks need SQLite 3.35 or later, and Python has {sqlite3.sqlite_version}. "
                "Upgrade it, or use PostgreSQL or Redis"
            )
        return SQLCalls(self._run, SQLITE_TAKE)

    def read(self, keys: Sequence[str]) -> tuple[dict[str, Row], None]:
        found = self._file.use(lambda database: database.execute(_READ, [_json(keys)]).fetchone())
        return {key: Row(*row) for key, row in json.loads(found[0]).items()}, None

    def swap(self, writes: Sequence[Write]) -> set[str]:
        def transaction(database: sqlite3.Connection) -> set[str]:
            keys = _json([each.key for each in writes])
            with database:
                database.execute("BEGIN IMMEDIATE")
                versions = json.loads(database.execute(_VERSIONS, [keys]).fetchone()[0])
                allowed = [each for each in writes if versions.get(each.key) == each.old_version]
                rows = [(each.key, each.version, each.text) for each in allowed]
                rows += [(e.extra_key, e.version, e.extra_text) for e in allowed if e.extra_key]
                database.execute(_WRITE, [_json(rows)])
            return {each.key for each in allowed}

        if len(writes) == 1 and (only := writes[0]).old_version is not None and not only.extra_key:
            values = (only.version, only.text, only.key, only.old_version)
            changed = self._file.use(lambda database: database.execute(_UPDATE, values).rowcount)
            return {only.key} if changed else set()
        return self._file.use(transaction)

    def delete(self, keys: Sequence[str]) -> None:
        self._file.use(lambda database: database.execute(f"DELETE {_KEYS}", [_json(keys)]).close())

    def keys(self, prefix: str) -> list[str]:
        return self._starting_with(prefix, "SELECT key FROM katalyst_jobs")

    def tasks(self, prefix: str) -> list[str]:
        try:
            return self._starting_with(prefix, LIST_TASKS)
        except sqlite3.OperationalError as error:
            if "no such table" not in str(error):
                raise
        return []

    def close(self) -> None:
        self._file.close()

    def _starting_with(self, prefix: str, query: str) -> list[str]:
        rows = self._file.use(lambda database: database.execute(query).fetchall())
        return [text for (text,) in rows if str(text).startswith(prefix)]

    def _run(self, statements: Sequence[Statement]) -> list[Rows]:
        try:
            return self._file.use(functools.partial(_run_together, statements))
        except sqlite3.OperationalError as error:
            if "no such table" not in str(error):
                raise
        self._file.use(functools.partial(_run_together, [(each, ()) for each in CREATE_CALLS]))
        return self._file.use(functools.partial(_run_together, statements))


def _run_together(statements: Sequence[Statement], database: sqlite3.Connection) -> list[Rows]:
    with database:
        if len(statements) > 1 and not statements[0][0].startswith("SELECT"):
            database.execute("BEGIN IMMEDIATE")
        results: list[Rows] = []
        for sql, values in statements:
            text, indexes = _with_question_marks(sql)
            results.append(database.execute(text, [values[each] for each in indexes]).fetchall())
        return results


@functools.cache
def _with_question_marks(sql: str) -> tuple[str, list[int]]:
    """Turn each `$1` into `?`, which binds fastest, and say which value each `?` takes."""
    return re.sub(r"\$\d+", "?", sql), [int(each) - 1 for each in re.findall(r"\$(\d+)", sql)]


_json = json.JSONEncoder(ensure_ascii=False).encode
