"""Running statements on SQLite, and reading and swapping records there.

Records go in and out as one JSON value. The sqlite3 module gives up the GIL at every row, and
beside a busy thread it takes 5 ms to get it back: too long for a thousand rows.
"""

import json
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cached_property, lru_cache, partial
from typing import Protocol, TypeVar

from .._calls import CallTable
from .._sql.connection import SQLConnection
from .._sql.dialects import SQLITE, Failure
from .._sql.session import (
    Execute,
    InteractiveSession,
    Rows,
    Statement,
    Value,
    as_json,
    picker,
    with_placeholders,
)
from .._store import RequestRefused, Row, Write

T = TypeVar("T")

_KEYS = "FROM katalyst_jobs WHERE key IN (SELECT value FROM json_each($1))"
_READ = f"""SELECT json_group_object(key, json_array(CAST(version AS TEXT), CAST(record AS TEXT)))
    {_KEYS}"""
_VERSIONS = f"SELECT json_group_object(key, CAST(version AS TEXT)) {_KEYS}"
_UPDATE = "UPDATE katalyst_jobs SET version = $3, record = $4 WHERE key = $1 AND version = $2"
_WRITE = """INSERT OR REPLACE INTO katalyst_jobs (key, version, record)
    SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]')
    FROM json_each($1)"""


class Database(Protocol):
    """A SQLite connection that is lent to one thread at a time."""

    def use(self, operation: Callable[[sqlite3.Connection], T]) -> T: ...

    def close(self) -> None: ...


class SQLiteSession:
    """A session on a file, or on a database in memory."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def run(self, statements: Sequence[Statement], /, patient: bool = True) -> Sequence[Rows]:
        if len(statements) == 1:
            return [self._database.use(lambda database: _execute(database, *statements[0]))]
        if all(sql.startswith("SELECT") for sql, _ in statements):  # They need no write lock.
            return [self.run([each])[0] for each in statements]
        return self._database.use(partial(_execute_all, statements))

    def transaction(self, work: Callable[[Execute], T]) -> T:
        def in_transaction(database: sqlite3.Connection) -> T:
            with database:
                database.execute("BEGIN IMMEDIATE")
                return work(partial(_execute, database))

        return self._database.use(in_transaction)

    def close(self) -> None:
        self._database.close()


class SQLiteConnection(SQLConnection[InteractiveSession]):
    """A connection to SQLite."""

    dialect = SQLITE
    update_one = _UPDATE

    def __init__(self, database: Database) -> None:
        super().__init__(SQLiteSession(database))

    @cached_property
    def call_table(self) -> CallTable:
        if sqlite3.sqlite_version_info < (3, 35):  # For RETURNING.
            raise RequestRefused(
                f"tasks need SQLite 3.35 or later, and Python has {sqlite3.sqlite_version}. "
                "Upgrade it, or use another store"
            )
        return super().call_table

    def _run_on_calls(
        self, statements: Sequence[Statement], /, patient: bool = True
    ) -> Sequence[Rows]:
        """Run statements on the table of calls.

        If the table is missing, a query runs on an empty one in memory, because creating the table
        would need the write lock.
        """
        if not statements[0][0].startswith("SELECT"):
            return super()._run_on_calls(statements)
        try:
            return self._session.run(statements)
        except sqlite3.OperationalError as error:
            if SQLITE.failure(error) is not Failure.NO_TABLE:
                raise
        with closing(sqlite3.connect(":memory:")) as empty:
            empty.executescript(";".join(SQLITE.create_calls()))
            return [_execute(empty, *each) for each in statements]

    def _read(self, keys: Sequence[str]) -> tuple[dict[str, Row], None]:
        (rows,) = self._session.run([(_READ, [as_json(keys)])])
        return {key: Row(*row) for key, row in json.loads(rows[0][0]).items()}, None

    def _swap_many(self, writes: Sequence[Write]) -> set[str]:
        return self._session.transaction(partial(_swap_in_transaction, writes))


def _swap_in_transaction(writes: Sequence[Write], execute: Execute) -> set[str]:
    versions = json.loads(execute(_VERSIONS, [as_json([each.key for each in writes])])[0][0])
    allowed = [each for each in writes if versions.get(each.key) == each.old_version]
    rows = [(each.key, each.version, each.text) for each in allowed]
    rows += [(each.extra_key, each.version, each.extra_text) for each in allowed if each.extra_key]
    execute(_WRITE, [as_json(rows)])
    return {each.key for each in allowed}


def _execute_all(statements: Sequence[Statement], database: sqlite3.Connection) -> list[Rows]:
    with database:
        database.execute("BEGIN IMMEDIATE")
        return [_execute(database, sql, values) for sql, values in statements]


def _execute(database: sqlite3.Connection, sql: str, values: Sequence[Value]) -> Rows:
    text, pick = _with_question_marks(sql)
    cursor = database.execute(text, pick(values))
    return cursor.fetchall() if cursor.description else [(1,)] * cursor.rowcount


@lru_cache(maxsize=512)
def _with_question_marks(sql: str) -> tuple[str, Callable[[Sequence[Value]], Sequence[Value]]]:
    ((text, indexes),) = with_placeholders(sql, "?")
    return text, picker(indexes)
