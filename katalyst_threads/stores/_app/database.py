"""The app's own database, whichever framework reaches it.

The scheduler's connections come from the framework, so that its driver, credentials and options
hold. But they are not from its pool, which requests can use up, and never in its transactions.
Only changes to calls, and checkpoints, are made inside the app's own transaction.
"""

import os
import re
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from ..._base.clock import Waiter
from ..._base.errors import SchedulerConfigurationError, SchedulerStateError, show, summarize
from .._calls import CallTable
from .._mysql.connection import MySQLConnection
from .._mysql.session import MULTI_STATEMENTS, MySQLSession, as_binary
from .._postgres.connection import PostgresConnection
from .._sql.calls import SQLCalls
from .._sql.connection import SQLConnection
from .._sql.dialects import DIALECTS, MYSQL, SQLITE, Dialect, Failure
from .._sql.encoding import NarrowEncoding
from .._sql.session import Rows, Run, Statement, close_for_good, with_placeholders
from .._sqlite.connection import SQLiteConnection
from .._sqlite.file import SQLiteFile
from .._store import TIMEOUT, Connection

_FOUND_ROWS = 2
"""MySQL's client flag for counting the rows that match, and not only those that change."""
_QUOTE = re.compile(r"\n(DETAIL: +Failing row|LINE \d+:).*(\n *\^)?")


def with_own_options(vendor: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Add to a driver's options what the scheduler's own connections need.

    They must not wait for a dead server, and on MySQL they send a transaction in one request.
    """
    if vendor == "postgresql":  # libpq has no limit on a reply, but TCP can notice a silent host.
        return {
            "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT") or TIMEOUT,
            "tcp_user_timeout": 2000 * TIMEOUT,
            "keepalives_idle": 5 * TIMEOUT,
            "keepalives_interval": TIMEOUT,
            **given,
        }
    if DIALECTS.get(vendor) is MYSQL:
        limits = {"connect_timeout": TIMEOUT, "read_timeout": 2 * TIMEOUT, "write_timeout": TIMEOUT}
        flags = given.get("client_flag", 0) | _FOUND_ROWS | MULTI_STATEMENTS
        return {**limits, **given, "client_flag": flags}
    return dict(given)


class Location(NamedTuple):
    """Where a framework's settings say that its database is."""

    vendor: str
    name: str
    """The database's name or, for SQLite, the path of its file."""
    host: str | None
    port: object
    password: str | None


class _Table(NamedTuple):
    """A table, as the app's own connections must address it."""

    name: str
    encoding: NarrowEncoding | None


_Execute: TypeAlias = Callable[[str, Sequence[object]], Rows]
_UseOwn: TypeAlias = Callable[[Callable[[Connection], _Table]], _Table]


class AppDatabase:
    """A `Backend`. A subclass says where the database is, and opens the driver's connections."""

    placeholder = "%s"
    """The driver's placeholder for a statement's values."""

    def __init__(self) -> None:
        self._tables: dict[str, _Table] = {}

    def location(self) -> Location:
        """Read the framework's settings."""
        raise NotImplementedError

    def open(self) -> Any:
        """Open a DB-API connection that is the caller's alone."""
        raise NotImplementedError

    def transaction(self) -> AbstractContextManager[object]:
        """Begin a transaction as the app would. Entering it returns what `session=` takes."""
        raise NotImplementedError

    @property
    def dialect(self) -> Dialect:
        if (vendor := self.location().vendor) not in DIALECTS:
            raise SchedulerConfigurationError(
                f"The app's database is {show(vendor)}, and a store must be PostgreSQL, MySQL, "
                "MariaDB or SQLite. Give the scheduler one of its own, such as sqlite:///jobs.db."
            )
        return DIALECTS[vendor]

    @property
    def has_clock(self) -> bool:
        return self.location().vendor != "sqlite"

    @property
    def has_hints(self) -> bool:
        return self.location().vendor == "postgresql"

    @property
    def address(self) -> str:
        vendor, name, host, port, _ = self.location()
        return f"{vendor}://{host or ''}{f':{port}' if port else ''}/{name}"

    def check(self) -> None:
        name = self.location().name
        if self.dialect is SQLITE and (not name or ":memory:" in name or "mode=memory" in name):
            raise SchedulerConfigurationError(
                f"The app's SQLite database {show(name)} is in memory, so no other connection can "
                "share it. Give it a file, or leave the scheduler without a store."
            )

    def redact(self, text: str) -> str:
        password = self.location().password
        return text.replace(str(password), "***") if password else text

    def connect(self) -> Connection:
        self.check()
        if self.dialect is SQLITE:
            path = os.path.abspath(self.location().name.removeprefix("file:").partition("?")[0])
            # The journal mode is the app's, so a commit may have to wait for readers. A longer
            # wait would back off until busy writers starve it, so `SQLiteFile` does the rest.
            set_up = "PRAGMA busy_timeout = 20"
            return SQLiteConnection(SQLiteFile(path, self._open_sqlite, set_up, TIMEOUT))
        connection = self._open_apart()
        try:
            connection.rollback()  # The framework's set-up may have begun a transaction.
            if self.dialect is MYSQL:
                return MySQLConnection(MySQLSession(connection, self.placeholder))
            return PostgresConnection(connection)
        except BaseException:
            close_for_good(connection)
            raise

    def table_in_transaction(
        self,
        execute: _Execute,
        placeholder: str,
        use_own: _UseOwn,
        on_full: Callable[[str], object],
    ) -> CallTable:
        """Return a `CallTable` that runs inside the app's transaction. See `in_transaction`."""
        if self.dialect is SQLITE:
            execute = partial(_creating_table, execute)
        run = self.in_transaction("katalyst_calls", execute, placeholder, use_own, on_full)
        return SQLCalls(run, self.dialect, self._table("katalyst_calls", use_own).encoding)

    def in_transaction(
        self,
        table: str,
        execute: _Execute,
        placeholder: str,
        use_own: _UseOwn,
        on_full: Callable[[str], object],
    ) -> Run:
        """Return a way to run statements on a table inside the app's transaction, with no retry.

        `execute` runs one statement in it, and `use_own` lends a connection of the scheduler's.
        `on_full` is given the reason if the database has no space left.
        """
        dialect, name = self.dialect, self._table(table, use_own).name
        name = name.replace("%", "%%") if placeholder == "%s" else name

        def run(statements: Sequence[Statement], /, patient: bool = True) -> list[Rows]:
            results: list[Rows] = []
            try:
                for sql, values in statements:
                    given = as_binary(values) if dialect is MYSQL else values
                    for text, indexes in with_placeholders(sql, placeholder):
                        qualified = text.replace(table, name)
                        rows = execute(qualified, [given[each] for each in indexes])
                    results.append(rows)
            except Exception as error:
                self._tables.pop(table, None)  # It may have been dropped.
                _hide_values(error)
                if dialect.failure(cause := error.__cause__ or error) is Failure.FULL:
                    on_full(summarize(cause))
                raise
            return results

        return run

    def _table(self, table: str, use_own: _UseOwn) -> _Table:
        if self.dialect is SQLITE:
            self.check()
            return _Table(table, None)
        # MySQL would commit the transaction at a CREATE.
        if not (found := self._tables.get(table)):
            found = self._tables[table] = use_own(partial(_create_and_name, table))
        return found

    def _open_sqlite(self) -> sqlite3.Connection:
        connection: Any = self._open_apart()
        connection.rollback()
        if hasattr(connection, "autocommit"):  # Since Python 3.12, this overrides isolation_level.
            connection.autocommit = getattr(sqlite3, "LEGACY_TRANSACTION_CONTROL")  # noqa: B009
        connection.row_factory = None
        return connection  # type: ignore[no-any-return]

    def _open_apart(self) -> Any:
        """Connect on a new thread, where the app's hooks see no request's tenant or event loop."""
        opened: Future[Any] = Future()

        def open_or_fail() -> None:
            try:
                opened.set_result(self.open())
            except BaseException as error:
                opened.set_exception(error)

        try:
            Waiter("katalyst-connect").start(open_or_fail)
        except SchedulerStateError:  # No thread can start while Python exits.
            open_or_fail()
        return opened.result()


def out_of_its_pool(connection: Any) -> Any:
    """Take the driver's connection out of a SQLAlchemy pool's wrapper, for good.

    Closing the wrapper would hand the connection to the app, with all our settings on it.
    """
    while hasattr(connection, "detach") and hasattr(connection, "dbapi_connection"):
        pooled, connection = connection, connection.dbapi_connection
        pooled.detach()
        pooled.dbapi_connection = None  # Garbage-collecting the wrapper must not reset it.
    return connection


def _creating_table(execute: _Execute, sql: str, values: Sequence[object]) -> Rows:
    """Create SQLite's table in the app's transaction, which may hold the file's one write lock.

    Looking for it first would be a read, after which SQLite no longer waits for another writer.
    """
    try:
        return execute(sql, values)
    except Exception as error:
        if SQLITE.failure(getattr(error, "orig", error)) is not Failure.NO_TABLE:
            raise
    for statement in SQLITE.create_calls():
        execute(statement, ())
    return execute(sql, values)


def _hide_values(error: BaseException | None) -> None:
    """Remove the row or statement that PostgreSQL quotes, as it holds the call's arguments.

    The error keeps its class, by which the app tells whether to run its transaction again.
    """
    while error:
        error.args = tuple(_QUOTE.sub("", e) if isinstance(e, str) else e for e in error.args)
        error = error.__cause__


def _create_and_name(table: str, connection: Connection) -> _Table:
    """Create a table by reading it, and name it with its schema, so `search_path` has no effect."""
    assert isinstance(connection, SQLConnection)
    connection.call_table.get("", "") if table == "katalyst_calls" else connection.read([""])
    return _Table(f"{connection.schema_of(table)}.{table}", connection.encoding)
