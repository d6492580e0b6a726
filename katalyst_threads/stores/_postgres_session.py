"""Running statements on PostgreSQL with a time limit, through psycopg's wrapper of libpq.

A psycopg cursor cannot time out on a server that has frozen, so this polls the socket itself. The
server is given the same limit, or it would go on waiting for a lock after we had hung up.

Planning our statements takes longer than running them, so they are prepared. But a pooler such as
PgBouncer gives each transaction another session, and behind one nothing may outlast a transaction.
A pooler is detected because the process id that it reports differs from the server's.
"""

import itertools
import os
import selectors
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .._base.clock import Deadline
from ._sql_calls import Rows, Statement
from ._store import TIMEOUT

if TYPE_CHECKING:
    from psycopg.pq.abc import PGresult

# Every statement of ours has an index. A plan that was made while its table was empty would scan.
_SETTINGS = f"""SELECT pg_backend_pid(),
    set_config('statement_timeout', '{TIMEOUT * 1000 + 200}', $1),
    set_config('enable_seqscan', 'off', $1), set_config('enable_bitmapscan', 'off', $1),
    set_config('jit', 'off', $1)"""
_CONNECTION_BAD, _PIPELINE_SYNC = 1, 10  # Of libpq's enums.
_SQLSTATE, _MESSAGE = ord("C"), ord("M")


class PostgresError(OSError):
    """The server refused a statement."""

    def __init__(self, result: "PGresult") -> None:
        message = result.error_field(_MESSAGE) or result.error_message
        super().__init__(message.decode(errors="replace"))
        self.sqlstate = (result.error_field(_SQLSTATE) or b"").decode()


class PostgresSession:
    """One connection to the server."""

    def __init__(self, url: str) -> None:
        import psycopg
        from psycopg.conninfo import conninfo_to_dict

        options: dict[str, Any] = {"fallback_application_name": "katalyst-threads"}
        options["connect_timeout"] = os.environ.get("PGCONNECT_TIMEOUT") or TIMEOUT
        options |= conninfo_to_dict(url, client_encoding="utf8")
        self._connection = psycopg.connect(**options)
        self._libpq = self._connection.pgconn
        self._libpq.enter_pipeline_mode()
        self._socket = self._libpq.socket
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._socket, selectors.EVENT_READ)
        self._is_direct = self._has_settings = False
        self._prepared: dict[str, bytes] = {}
        self._numbers = itertools.count()

    def run(self, statements: Sequence[Statement]) -> list[Rows]:
        """Run statements in one transaction and one round trip, and give the rows of each."""
        if self._has_settings:
            return self._run_prepared(statements)
        for sql, values in [(_SETTINGS, [str(not self._is_direct)]), *statements]:
            self._libpq.send_query_params(sql.encode(), [str(each).encode() for each in values])
        settings, *results = [_rows(result) for result in self._exchange()]
        self._has_settings = self._is_direct
        self._is_direct = int(settings[0][0]) == self._libpq.backend_pid
        return results

    def close(self) -> None:
        """Close the connection."""
        self._selector.close()
        self._connection.close()

    def _run_prepared(self, statements: Sequence[Statement]) -> list[Rows]:
        new: dict[str, bytes] = {}
        for sql, _ in statements:
            if sql not in self._prepared and sql not in new:
                new[sql] = f"katalyst_{next(self._numbers)}".encode()
                self._libpq.send_prepare(new[sql], sql.encode())
        for sql, values in statements:
            name = self._prepared.get(sql) or new[sql]
            self._libpq.send_query_prepared(name, [str(each).encode() for each in values])
        results = self._exchange()
        self._prepared |= new
        return [_rows(result) for result in results[len(new) :]]

    def _exchange(self) -> "list[PGresult]":
        deadline = Deadline(TIMEOUT)
        self._libpq.pipeline_sync()
        if self._libpq.flush():
            self._selector.modify(self._socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
            while self._libpq.flush():
                self._wait(deadline)
            self._selector.modify(self._socket, selectors.EVENT_READ)
        results = self._receive(deadline)
        for result in results:
            if result.error_message:
                raise PostgresError(result)
        return results

    def _receive(self, deadline: Deadline) -> "list[PGresult]":
        results: list[PGresult] = []
        while self._libpq.status != _CONNECTION_BAD:
            while self._libpq.is_busy():
                self._wait(deadline)
            if result := self._libpq.get_result():
                if result.status == _PIPELINE_SYNC:
                    return results
                results.append(result)
        raise ConnectionError("the server closed the connection")

    def _wait(self, deadline: Deadline) -> None:
        if not self._selector.select(deadline.left()):
            raise TimeoutError(f"no answer in {TIMEOUT} seconds")
        self._libpq.consume_input()


def _rows(result: "PGresult") -> Rows:
    columns = range(result.nfields)
    return [
        [(result.get_value(row, column) or b"").decode(errors="replace") for column in columns]
        for row in range(result.ntuples)
    ]
