"""Running statements on MySQL and MariaDB, through the app's own driver."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from .._sql.session import DriverSession, Rows, Statement, rows_of, size_of, with_placeholders
from .._store import TIMEOUT

# Under MySQL's default isolation a transaction never sees newer rows, and locks the gaps between
# rows. The SQL comments free the rows that a frozen process has locked. The first is for MariaDB.
# MySQL can only end every idle connection, so it waits longer.
_SETTINGS = (
    "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
    f"""SET autocommit = 1, innodb_lock_wait_timeout = 1, lock_wait_timeout = {TIMEOUT},
        sql_mode = 'STRICT_ALL_TABLES', sql_safe_updates = 0, sql_big_selects = 1,
        sql_select_limit = 18446744073709551615
        /*M! , idle_transaction_timeout = {2 * TIMEOUT} */
        /*!80000 , wait_timeout = CAST(LEAST(@@wait_timeout, {8 * TIMEOUT}) AS UNSIGNED) */""",
)


MULTI_STATEMENTS = 1 << 16
"""The client flag with which a server takes several statements in one request."""
_LONGEST_JOINED = 1 << 20
"""A longer transaction goes statement by statement, to stay under `max_allowed_packet`."""
_SET_STATEMENT = "/*M! SET STATEMENT "
"""Begins a comment with settings for one statement, which only MariaDB reads."""


class MySQLSession(DriverSession):
    """One connection to the server. If its driver allows, a transaction is one round trip."""

    def __init__(self, connection: Any, placeholder: str) -> None:
        super().__init__(connection, placeholder)
        self._can_join = bool(getattr(connection, "client_flag", 0) & MULTI_STATEMENTS)
        for setting in _SETTINGS:
            self._send(setting)

    def run(self, statements: Sequence[Statement], /, patient: bool = True) -> Sequence[Rows]:
        if not patient:
            statements = [(_without_waiting(sql), values) for sql, values in statements]
        is_several = len(statements) > 1 or ";" in statements[0][0]
        if self._can_join and is_several and size_of(statements) < _LONGEST_JOINED:
            return self._run_joined(statements)
        return super().run(statements)

    def _run_joined(self, statements: Sequence[Statement]) -> list[Rows]:
        texts, all_values, last_parts = ["BEGIN"], list[object](), []
        for sql, values in statements:
            for text, indexes in with_placeholders(sql, self._placeholder):
                texts.append(text)
                all_values += [values[each] for each in indexes]
            last_parts.append(len(texts) - 1)
        with self._rolling_back_on_error(), closing(self._connection.cursor()) as cursor:
            cursor.execute(";".join([*texts, "COMMIT"]), tuple(as_binary(all_values)))
            results = [rows_of(cursor)]
            while cursor.nextset():
                results.append(rows_of(cursor))
        return [results[each] for each in last_parts]

    def _send(self, text: str, values: Sequence[object] = ()) -> Rows:
        return super()._send(text, as_binary(values))


def _without_waiting(sql: str) -> str:
    """Make a statement fail at once at a lock. MySQL, unlike MariaDB, still waits for a second."""
    setting = f"{_SET_STATEMENT}innodb_lock_wait_timeout = 0"
    if sql.startswith(_SET_STATEMENT):  # Of two such comments, MariaDB obeys only the last.
        return f"{setting}, {sql.removeprefix(_SET_STATEMENT)}"
    return f"{setting} FOR */ {sql}"


def as_binary(values: Sequence[object]) -> list[object]:
    """Encode text here, so that it arrives whole in whatever character set the connection has."""
    return [each.encode() if isinstance(each, str) else each for each in values]
