"""Running SQL on one connection, whatever its driver."""

import functools
import json
import re
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, Protocol, TypeAlias, TypeVar

T = TypeVar("T")

Value: TypeAlias = str | int
Statement: TypeAlias = tuple[str, Sequence[Value]]
"""SQL, and the values of its `$1`, `$2` and so on. On MySQL it may be several, joined by `;`."""
Rows: TypeAlias = Sequence[Sequence[Any]]
Execute: TypeAlias = Callable[[str, Sequence[Value]], Rows]
Run: TypeAlias = Callable[[Sequence[Statement]], Sequence[Rows]]

_NAME = re.compile(r"\$([a-z_]+)")

as_json = json.JSONEncoder(ensure_ascii=False).encode
"""Many keys or rows go to the database as one value."""


class Query:
    """SQL whose values have names, such as `$task`."""

    def __init__(self, sql: str) -> None:
        self._names = list(dict.fromkeys(_NAME.findall(sql)))
        self._sql = _NAME.sub(lambda found: f"${self._names.index(found[1]) + 1}", sql)

    def bind(self, **values: Any) -> Statement:
        """Return the statement with those of the values that it names."""
        return self._sql, [values[name] for name in self._names]


class Session(Protocol):
    """One connection to a SQL database."""

    def run(self, statements: Sequence[Statement]) -> Sequence[Rows]:
        """Run statements in one transaction, and return the rows of each."""

    def close(self) -> None:
        """Close the connection."""


class InteractiveSession(Session, Protocol):
    """A session in which a transaction's statements may depend on the earlier ones' rows."""

    def transaction(self, work: Callable[[Execute], T]) -> T:
        """Call `work` in one transaction."""


@functools.lru_cache(maxsize=512)
def with_placeholders(sql: str, placeholder: str) -> list[tuple[str, list[int]]]:
    """Return each statement with the driver's placeholders, and which value each of those takes."""
    return [
        (re.sub(r"\$\d+", placeholder, each), [int(n) - 1 for n in re.findall(r"\$(\d+)", each)])
        for each in sql.split(";")
    ]


def placeholders(count: int, first: int = 1) -> str:
    """Return `$1, $2` and so on."""
    return ", ".join(f"${number}" for number in range(first, first + count))


def rows_of(cursor: Any) -> Rows:
    """Return what a DB-API cursor has found or, for a change, a row for each that it matched."""
    return decoded(cursor.fetchall()) if cursor.description else [(1,)] * max(cursor.rowcount, 0)


def decoded(rows: Rows) -> Rows:
    """Turn MySQL's binary columns back into text."""
    return [
        [
            each.decode(errors="replace") if isinstance(each, bytes | bytearray) else each
            for each in row
        ]
        for row in rows
    ]


class DriverSession:
    """A DB-API connection to a server, in autocommit mode. Each statement is a round trip."""

    def __init__(self, connection: Any, placeholder: str) -> None:
        self._connection = connection
        self._placeholder = placeholder

    def run(self, statements: Sequence[Statement]) -> Sequence[Rows]:
        if len(statements) == 1 and ";" not in statements[0][0]:
            return [self._execute(*statements[0])]
        return self.transaction(lambda execute: [execute(*each) for each in statements])

    def transaction(self, work: Callable[[Execute], T]) -> T:
        self._begin()
        try:
            result = work(self._execute)
        except Exception as error:
            try:
                self._send("ROLLBACK")
            except Exception:
                raise error from None  # The connection is gone, and the first error says why.
            raise
        self._send("COMMIT")
        return result

    def close(self) -> None:
        self._connection.close()

    def _begin(self) -> None:
        self._send("BEGIN")

    def _execute(self, sql: str, values: Sequence[Value]) -> Rows:
        rows: Rows = []
        for text, indexes in with_placeholders(sql, self._placeholder):
            rows = self._send(text, [values[each] for each in indexes])
        return rows

    def _send(self, text: str, values: Sequence[object] = ()) -> Rows:
        with closing(self._connection.cursor()) as cursor:
            cursor.execute(text, tuple(values))
            return rows_of(cursor)
