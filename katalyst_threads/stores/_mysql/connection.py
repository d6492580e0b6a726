"""Reading and swapping records in MySQL and MariaDB."""

from collections.abc import Iterator, Sequence
from functools import partial

from ..._base.time import Micros
from .._sql.connection import SQLConnection
from .._sql.dialects import MYSQL
from .._sql.session import Execute, InteractiveSession, placeholders
from .._store import Row, Write

# UTC_TIMESTAMP depends on no time zone, where UNIX_TIMESTAMP(NOW()) is wrong in a repeated hour.
_READ = """SELECT `key`, version, record, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))
    FROM (SELECT 1) AS at_least_one_row LEFT JOIN katalyst_jobs ON `key` IN ({})"""
_LOCK = """SELECT `key`, version FROM katalyst_jobs FORCE INDEX (PRIMARY) WHERE `key` IN ({})
    FOR UPDATE SKIP LOCKED"""
_INSERT = "INSERT INTO katalyst_jobs (`key`, version, record) VALUES {} ON DUPLICATE KEY UPDATE {}"
_KEEP, _OVERWRITE = "version = version", "version = VALUES(version), record = VALUES(record)"
# Swaps one record in one statement, where BEGIN, lock, write and COMMIT take four round trips.
_UPDATE = """UPDATE (SELECT `key` AS chosen FROM katalyst_jobs WHERE `key` = $1 AND version = $2
        LIMIT 1 FOR UPDATE SKIP LOCKED) AS unlocked
    STRAIGHT_JOIN katalyst_jobs FORCE INDEX (PRIMARY) ON `key` = chosen
    SET version = $3, record = $4"""

_LONGEST_STATEMENT = 500_000
"""In characters of records. A server refuses a statement past its `max_allowed_packet`."""

_Rows = Sequence[tuple[str, str, str]]


class MySQLConnection(SQLConnection[InteractiveSession]):
    """A connection to MySQL or MariaDB."""

    dialect = MYSQL
    update_one = _UPDATE

    def _read(self, keys: Sequence[str]) -> tuple[dict[str, Row], Micros]:
        (rows,) = self._session.run([(_READ.format(placeholders(len(keys)) or "NULL"), keys)])
        return {key: Row(version, text) for key, version, text, _ in rows if key}, int(rows[0][3])

    def _swap_many(self, writes: Sequence[Write]) -> set[str]:
        return self._session.transaction(partial(_swap_in_transaction, writes))


def _swap_in_transaction(writes: Sequence[Write], execute: Execute) -> set[str]:
    new = [(each.key, each.version, each.text) for each in writes if each.old_version is None]
    _insert(execute, new, _KEEP)
    keys = [each.key for each in writes]
    versions = {row[0]: row[1] for row in execute(_LOCK.format(placeholders(len(keys))), keys)}
    expected = ((e, e.version if e.old_version is None else e.old_version) for e in writes)
    allowed = [each for each, version in expected if versions.get(each.key) == version]
    rows = [(each.key, each.version, each.text) for each in allowed if each.old_version is not None]
    rows += [(each.extra_key, each.version, each.extra_text) for each in allowed if each.extra_key]
    _insert(execute, rows, _OVERWRITE)
    return {each.key for each in allowed}


def _insert(execute: Execute, rows: _Rows, on_duplicate: str) -> None:
    for some in _in_parts(rows):
        tuples = ", ".join(f"({placeholders(3, 3 * index + 1)})" for index in range(len(some)))
        execute(_INSERT.format(tuples, on_duplicate), [value for row in some for value in row])


def _in_parts(rows: _Rows) -> Iterator[_Rows]:
    first = size = 0
    for index, row in enumerate(rows, 1):
        size += sum(map(len, row))
        if size > _LONGEST_STATEMENT or index == len(rows):
            yield rows[first:index]
            first, size = index, 0
