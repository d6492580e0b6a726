"""Running statements on PostgreSQL.

Planning our statements takes longer than running them, so they are prepared. But a pooler such as
PgBouncer gives each transaction another session, and behind one nothing may outlast a transaction.
A pooler is detected because the process id that it reports differs from the server's.
"""

import itertools
import selectors
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .._sql.session import REPLAN, DriverSession, Rows, Statement, Value, close_for_good, size_of
from .._store import TIMEOUT

if TYPE_CHECKING:
    from psycopg.pq.abc import PGresult

# The server gets our time limit too, or it would go on waiting after we had hung up. Every
# statement of ours has an index, and a plan that was made while its table was empty would scan
# the table, or sort all of a task's calls.
_SETTINGS = f"""SELECT pg_backend_pid(),
    set_config('statement_timeout', '{TIMEOUT * 1000 + 200}', $1),
    set_config('enable_seqscan', 'off', $1), set_config('enable_bitmapscan', 'off', $1),
    set_config('enable_sort', 'off', $1),
    set_config('jit', 'off', $1), set_config('lock_timeout', '{TIMEOUT * 750}', $1),
    set_config('idle_in_transaction_session_timeout', '{TIMEOUT * 2000}', $1),
    set_config('default_transaction_isolation', 'read committed', $1),
    set_config('client_encoding', 'UTF8', $1)"""
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
_IMPATIENCE = "SELECT set_config('lock_timeout', '20ms', true)"
_CHARACTERS_FOR_EACH_TIMEOUT = 1 << 19
_CONNECTION_BAD, _PIPELINE_SYNC = 1, 10  # Of libpq's enums.
_SQLSTATE, _MESSAGE = ord("C"), ord("M")


class PostgresError(OSError):
    """The server refused a statement."""

    def __init__(self, result: "PGresult") -> None:
        message = result.error_field(_MESSAGE) or result.error_message
        super().__init__(message.decode(errors="replace"))
        self.sqlstate = (result.error_field(_SQLSTATE) or b"").decode()


class PostgresSession:
    """A connection of psycopg 3, used through its wrapper of libpq.

    A cursor cannot time out on a server that has frozen, so this polls the socket itself. Each
    transaction is sent whole, so a process that freezes never holds a row's lock.
    """

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._libpq = self._connection.pgconn
        self.server_encoding = self._libpq.parameter_status(b"server_encoding").decode()
        self._libpq.enter_pipeline_mode()
        self._socket = self._libpq.socket
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._socket, selectors.EVENT_READ)
        self._is_direct = self._has_settings = False
        self._prepared: dict[str, bytes] = {}
        self._numbers = itertools.count()

    def run(self, statements: Sequence[Statement], /, patient: bool = True) -> list[Rows]:
        """Run statements in one transaction and one round trip, and return the rows of each."""
        if not patient:
            return self.run([(_IMPATIENCE, ()), *statements])[1:]
        if self._has_settings and not any(sql.startswith(REPLAN) for sql, _ in statements):
            return self._run_prepared(statements)
        # The isolation level is named, as a setting cannot change that of its own transaction.
        begin, set_up = (_BEGIN, ()), (_SETTINGS, [str(not self._is_direct)])
        try:
            _, settings, *results, _ = self._run_unprepared(
                [begin, set_up, *statements, ("COMMIT", ())]
            )
        except PostgresError:
            self._run_unprepared([("ROLLBACK", ())])
            raise
        self._has_settings = self._is_direct
        self._is_direct = int(settings[0][0]) == self._libpq.backend_pid
        return results

    def listen(self, channel: str) -> bool:
        """Listen to a channel. Return false behind a pooler, which would hand it to others."""
        self.run([("SELECT 1", ())])
        return self._is_direct and bool(self._run_unprepared([(f"LISTEN {channel}", ())]))

    def fileno(self) -> int:
        """Return the socket."""
        return int(self._socket)

    def hints(self) -> list[str]:
        """Return the notifications that have come, without waiting."""
        self._libpq.consume_input()
        return [each.extra.decode(errors="replace") for each in iter(self._libpq.notifies, None)]

    def close(self) -> None:
        """Close the connection."""
        self._selector.close()
        close_for_good(self._connection)

    def _run_unprepared(self, statements: Sequence[Statement]) -> list[Rows]:
        for sql, values in statements:
            self._libpq.send_query_params(sql.encode(), [str(each).encode() for each in values])
        # The server answers only at the end, so a long transaction gets more time.
        timeout = TIMEOUT * (1 + size_of(statements) // _CHARACTERS_FOR_EACH_TIMEOUT)
        return [_rows(result) for result in self._exchange(timeout)]

    def _run_prepared(self, statements: Sequence[Statement]) -> list[Rows]:
        new: dict[str, bytes] = {}
        for sql, _ in statements:
            if sql not in self._prepared and sql not in new:
                new[sql] = f"katalyst_{next(self._numbers)}".encode()
                self._libpq.send_prepare(new[sql], sql.encode())
        for sql, values in statements:
            name = self._prepared.get(sql) or new[sql]
            self._libpq.send_query_prepared(name, [str(each).encode() for each in values])
        results = self._exchange()  # After an error these names are unknown, and not used again.
        self._prepared |= new
        return [_rows(result) for result in results[len(new) :]]

    def _exchange(self, timeout: int = TIMEOUT) -> "list[PGresult]":
        self._libpq.pipeline_sync()
        if self._libpq.flush():
            self._selector.modify(self._socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
            while self._libpq.flush():
                self._wait(timeout)
            self._selector.modify(self._socket, selectors.EVENT_READ)
        results = self._receive(timeout)
        for result in results:
            if result.error_message:
                raise PostgresError(result)
        return results

    def _receive(self, timeout: int) -> "list[PGresult]":
        results: list[PGresult] = []
        while self._libpq.status != _CONNECTION_BAD:
            while self._libpq.is_busy():
                self._wait(timeout)
            if result := self._libpq.get_result():
                if result.status == _PIPELINE_SYNC:
                    return results
                results.append(result)
        raise ConnectionError("the server closed the connection")

    def _wait(self, timeout: int) -> None:
        if not self._selector.select(timeout):
            raise TimeoutError(f"no answer in {timeout} seconds")
        self._libpq.consume_input()


class PostgresDriverSession(DriverSession):
    """A connection of another driver, such as psycopg 2, or of psycopg 3 on an old libpq."""

    def __init__(self, connection: Any) -> None:
        super().__init__(connection, "%s")
        self._before_next = self._before_each = ""
        connection.autocommit = True
        self._is_psycopg2 = hasattr(connection, "set_client_encoding")
        if self._is_psycopg2:  # It does not notice a SET.
            connection.set_client_encoding("UTF8")
        ((server_pid, encoding),) = self._send(
            "SELECT pg_backend_pid(), current_setting('server_encoding')"
        )
        self.server_encoding = str(encoding)
        self._is_direct = getattr(getattr(connection, "info", None), "backend_pid", 0) == server_pid
        self._prepared: dict[str, str] = {}
        if self._is_direct:
            super()._execute(_SETTINGS, ["false"])

    def run(self, statements: Sequence[Statement], /, patient: bool = True) -> Sequence[Rows]:
        # psycopg 2 can send the setting in the same text as a statement, at no further round trip.
        self._before_each = f"{_IMPATIENCE}; " if self._is_psycopg2 and not patient else ""
        if not (patient or self._is_psycopg2):
            return self.run([(_IMPATIENCE, ()), *statements])[1:]
        if self._is_direct:
            return super().run(statements)
        return self.transaction(lambda execute: [execute(*each) for each in statements])

    def listen(self, channel: str) -> bool:
        """Listen to a channel. Return false behind a pooler, or with a driver that cannot."""
        if can_listen := self._is_direct and self._is_psycopg2:
            self._send(f"LISTEN {channel}")
        return can_listen

    def fileno(self) -> int:
        """Return the socket."""
        return int(self._connection.fileno())

    def hints(self) -> list[str]:
        """Return the notifications that have come, without waiting."""
        self._connection.poll()
        found, self._connection.notifies = self._connection.notifies, []
        return [each.payload for each in found]

    def _begin(self) -> None:
        if self._is_direct and not self._is_psycopg2:
            super()._begin()
        elif self._is_direct:
            self._before_next = "BEGIN; "  # Sent with the first statement, to save a round trip.
        else:
            self._send(_BEGIN)
            super()._execute(_SETTINGS, ["true"])

    def _send(self, text: str, values: Sequence[object] = ()) -> Rows:
        before, self._before_next = self._before_next, ""
        return super()._send(before + text, values)

    def _execute(self, sql: str, values: Sequence[Value]) -> Rows:
        if not (self._is_direct and values) or sql.startswith(REPLAN):
            self._before_next += self._before_each
            return super()._execute(sql, values)
        if sql not in self._prepared:
            name = f"katalyst_{len(self._prepared)}"
            self._send(f"PREPARE {name} AS {sql}")
            self._prepared[sql] = f"EXECUTE {name} ({', '.join([self._placeholder] * len(values))})"
        return self._send(self._before_each + self._prepared[sql], values)


def session_on(connection: Any) -> PostgresSession | PostgresDriverSession:
    """Return the fastest kind of session that a driver's connection allows."""
    if not hasattr(connection, "pgconn"):
        return PostgresDriverSession(connection)
    import psycopg

    if psycopg.Pipeline.is_supported():
        return PostgresSession(connection)
    # Values are then written into the text, which `EXECUTE` needs, and nothing else is prepared.
    connection.cursor_factory, connection.prepare_threshold = psycopg.ClientCursor, None
    connection.row_factory = psycopg.rows.tuple_row
    return PostgresDriverSession(connection)


def _rows(result: "PGresult") -> Rows:
    columns = range(result.nfields)
    return [
        [(result.get_value(row, column) or b"").decode(errors="replace") for column in columns]
        for row in range(result.ntuples)
    ]
