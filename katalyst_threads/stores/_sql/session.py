"""Running SQL on one connection, whatever its driver."""

import functools
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from operator import itemgetter
from typing import Any, Protocol, TypeAlias, TypeVar

T = TypeVar("T")

Value: TypeAlias = str | int
Statement: TypeAlias = tuple[str, Sequence[Value]]
"""SQL, and the values of its `$1`, `$2` and so on. On MySQL it may be several, joined by `;`."""
Rows: TypeAlias = Sequence[Sequence[Any]]
Execute: TypeAlias = Callable[[str, Sequence[Value]], Rows]

Values: TypeAlias = Mapping[str, Any]

REPLAN = "/* replan */ "
"""Begins a statement that must not be prepared: a plan made for a tiny table would scan it."""
NAME = re.compile(r"\$([a-z_]+)")

_MOST_ROWS, _MOST_CHARACTERS = 2048, 1 << 20

as_json = json.JSONEncoder(ensure_ascii=False).encode
"""Many keys or rows go to the database as one value."""


class Run(Protocol):
    """A function that runs statements in one transaction, and returns the rows of each.

    Unless it is `patient`, it fails as soon as it can if it meets a lock.
    """

    def __call__(
        self, statements: Sequence[Statement], /, patient: bool = True
    ) -> Sequence[Rows]: ...


class Query:
    """SQL whose values have names, such as `$task`."""

    def __init__(self, sql: str) -> None:
        names = list(dict.fromkeys(NAME.findall(sql)))
        self._sql = NAME.sub(lambda found: f"${names.index(found[1]) + 1}", sql)
        self._pick = picker(names)

    def bind(self, values: Values) -> Statement:
        """Return the statement with those of the values that it names."""
        return self._sql, self._pick(values)

    def bind_each(self, items: Sequence[Values]) -> list[Statement]:
        """Return the statements that run it once for each set of values."""
        return [(self._sql, self._pick(each)) for each in items]

    def rows_of_each(self, results: Sequence[Rows], items: Sequence[Values]) -> Sequence[Rows]:
        """Return the rows for each set of values, given the results of `bind_each`."""
        return results


class RepeatedQuery(Query):
    """A query for one row, which is run `$limit` times for each set of values."""

    def bind_each(self, items: Sequence[Values]) -> list[Statement]:
        statements = []
        for each in items:
            statements += [(self._sql, self._pick(each))] * each["limit"]
        return statements

    def rows_of_each(self, results: Sequence[Rows], items: Sequence[Values]) -> Sequence[Rows]:
        if len(results) == len(items):
            return results
        remaining = iter(results)
        return [
            [row for rows in islice(remaining, each["limit"]) for row in rows] for each in items
        ]


class SetQuery(Query):
    """A query that takes all its sets of values as one JSON array, and so is one statement.

    Each object in the array has its index as `n`, which is also the first column of each row.
    """

    def __init__(self, sql: str, names: Sequence[str]) -> None:
        self._sql, self._names = sql, list(names)

    def bind_each(self, items: Sequence[Values]) -> list[Statement]:
        array = [
            {"n": n, **{name: each[name] for name in self._names}} for n, each in enumerate(items)
        ]
        return [(self._sql, [as_json(array)])] if items else []

    def rows_of_each(self, results: Sequence[Rows], items: Sequence[Values]) -> Sequence[Rows]:
        found: list[list[Sequence[Any]]] = [[] for _ in items]
        for index, *row in results[0] if results else ():
            found[int(index)].append(row)
        return found


class Session(Protocol):
    """One connection to a SQL database."""

    def run(self, statements: Sequence[Statement], /, patient: bool = True) -> Sequence[Rows]:
        """Do as a `Run`."""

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


def picker(keys: Sequence[Any]) -> Callable[[Any], Sequence[Any]]:
    """Return a function that lists the items with these keys, of a mapping or a sequence."""
    return itemgetter(*keys) if len(keys) > 1 else lambda items: [items[key] for key in keys]


def placeholders(count: int, first: int = 1) -> str:
    """Return `$1, $2` and so on."""
    return ", ".join(f"${number}" for number in range(first, first + count))


def for_statements(rows: Sequence[T], size: Callable[[T], int]) -> Iterator[list[T]]:
    """Divide rows among statements. The counts are powers of two, as drivers cache each text."""
    first = 0
    while left := len(rows) - first:
        some = list(rows[first : first + min(1 << (left.bit_length() - 1), _MOST_ROWS)])
        while len(some) > 1 and sum(map(size, some)) > _MOST_CHARACTERS:
            del some[len(some) // 2 :]
        yield some
        first += len(some)


def size_of(statements: Sequence[Statement]) -> int:
    """Return roughly how many characters the statements' values take."""
    return sum(len(each) for _, values in statements for each in values if type(each) is str)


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


def close_for_good(connection: Any) -> None:
    """Close a driver's connection, even one of a psycopg pool, whose `close` would hand it back."""
    if libpq := getattr(connection, "pgconn", None):
        libpq.finish()
    connection.close()
    if pool := getattr(connection, "_pool", None) if libpq else None:
        pool.putconn(connection)  # It finds the connection closed, and opens another.


class DriverSession:
    """A DB-API connection to a server, in autocommit mode. Each statement is a round trip."""

    def __init__(self, connection: Any, placeholder: str) -> None:
        self._connection = connection
        self._placeholder = placeholder

    def run(self, statements: Sequence[Statement], /, patient: bool = True) -> Sequence[Rows]:
        if len(statements) == 1 and ";" not in statements[0][0]:
            return [self._execute(*statements[0])]
        return self.transaction(lambda execute: [execute(*each) for each in statements])

    def transaction(self, work: Callable[[Execute], T]) -> T:
        self._begin()
        with self._rolling_back_on_error():
            result = work(self._execute)
        self._send("COMMIT")
        return result

    def close(self) -> None:
        close_for_good(self._connection)

    @contextmanager
    def _rolling_back_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            try:
                self._send("ROLLBACK")
            except Exception:
                raise error from None  # The connection is gone, and the first error says why.
            raise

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
