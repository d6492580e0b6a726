"""PostgreSQL, through psycopg 3.

Each request is one transaction, which is sent whole. So a process that freezes never holds a
row's lock.
"""

import json
from collections.abc import Sequence
from functools import partial

from .._base.clock import Deadline
from .._base.errors import SchedulerConfigurationError, missing_extra
from .._base.time import Duration, Micros
from ._calls import CallTable
from ._network import NetworkBackend
from ._postgres_session import PostgresError, PostgresSession
from ._sql_calls import CREATE_CALLS, LIST_TASKS, POSTGRES_TAKE, Rows, SQLCalls, Statement
from ._store import CREATE, TIMEOUT, Connection, Row, Store, Write

_READ = """SELECT key, version, record, (extract(epoch FROM clock_timestamp()) * 1000000)::bigint
    FROM (SELECT) AS at_least_one_row
    LEFT JOIN katalyst_jobs ON key = ANY(ARRAY(SELECT json_array_elements_text($1::json)))"""
# $1 holds the writes, and $2 the keys that must not exist yet. A row that exists is skipped if it
# is locked. An insert or an extra row cannot be skipped, so the wait for those is limited.
_SWAP = """WITH new AS (
        SELECT writes.* FROM set_config('lock_timeout', '100ms', true),
            json_to_recordset($1::json) AS writes (key text, old_version text, version text,
                text text, extra_key text, extra_text text)
    ), written AS (
        INSERT INTO katalyst_jobs (key, version, record)
        SELECT key, version, text FROM new
        WHERE old_version IS NULL OR EXISTS (
            SELECT FROM katalyst_jobs WHERE key = new.key AND version = old_version
            FOR UPDATE SKIP LOCKED)
        ON CONFLICT (key) DO UPDATE SET version = excluded.version, record = excluded.record
        WHERE NOT $2::jsonb ? excluded.key
        RETURNING key
    ), extras AS (
        INSERT INTO katalyst_jobs (key, version, record)
        SELECT extra_key, version, extra_text FROM new JOIN written USING (key)
        WHERE extra_key IS NOT NULL
        ON CONFLICT (key) DO UPDATE SET version = excluded.version, record = excluded.record
    )
    SELECT key FROM written"""
# A lone job's write is measurably quicker with this simpler statement.
_UPDATE = """UPDATE katalyst_jobs SET version = $3, record = $4 WHERE key = (
    SELECT key FROM katalyst_jobs WHERE key = $1 AND version = $2 FOR UPDATE SKIP LOCKED)
    RETURNING key"""
_DELETE = """DELETE FROM katalyst_jobs WHERE key IN (SELECT key FROM katalyst_jobs
    WHERE key = ANY(ARRAY(SELECT json_array_elements_text($1::json))) FOR UPDATE SKIP LOCKED)"""
_KEYS = "SELECT key FROM katalyst_jobs WHERE starts_with(key, $1)"

_NO_TABLE, _NO_PRIVILEGE, _LOCK_TIMEOUT = "42P01", "42501", "55P03"
_CREATED_ELSEWHERE = ("23505", "42P07", "42710")


class PostgresStore(Store):
    """Shares jobs across machines, in PostgreSQL. It creates its table if that is missing.

    Args:
        url: Such as `postgresql://user:password@host/database`. Nothing connects until it is used.
        namespace: Schedulers with the same namespace share their jobs. Give each app its own,
            of up to 100 characters.
        lease: How long after a process dies its run is given up, in seconds (0.1 at least) or as
            a `timedelta`.
        poll: How often a process announces itself and looks for changes from the others, in
            seconds (0.01 at least). `None` is never, for a database that scales to zero when idle.

    Raises:
        SchedulerConfigurationError: If an argument is wrong, or the `postgres` extra is missing.

    Example:
        >>> Scheduler(store=PostgresStore(url, namespace="shop"))
    """

    def __init__(
        self,
        url: str,
        *,
        namespace: str = "default",
        lease: Duration = 30,
        poll: Duration | None = 1,
    ) -> None:
        super().__init__(PostgresBackend(url), namespace, lease, poll)


class PostgresBackend(NetworkBackend):
    """A PostgreSQL database."""

    schemes = ("postgresql", "postgres")

    def _parse(self) -> None:
        try:
            from psycopg.conninfo import conninfo_to_dict
        except ImportError:
            raise SchedulerConfigurationError(missing_extra("PostgresStore", "postgres")) from None
        for port in str(conninfo_to_dict(self._url).get("port") or "").split(","):
            int(port or 0)

    def connect(self) -> Connection:
        return _PostgresConnection(self._url)


class _PostgresConnection:
    def __init__(self, url: str) -> None:
        self._session = PostgresSession(url)

    @property
    def calls(self) -> CallTable:
        return SQLCalls(partial(self._run_creating, CREATE_CALLS), POSTGRES_TAKE)

    def read(self, keys: Sequence[str]) -> tuple[dict[str, Row], Micros]:
        rows = self._run(_READ, _json(keys))
        return {key: Row(version, text) for key, version, text, _ in rows if key}, int(rows[0][3])

    def swap(self, writes: Sequence[Write]) -> set[str]:
        if len(writes) == 1 and (only := writes[0]).old_version is not None and not only.extra_key:
            rows = self._run(_UPDATE, only.key, only.old_version, only.version, only.text)
            return {only.key} if rows else set()
        # In order of key, so that two processes that insert the same rows do not deadlock.
        return self._swap(sorted(writes), Deadline(TIMEOUT))

    def delete(self, keys: Sequence[str]) -> None:
        self._run_if_possible(_DELETE, _json(keys))

    def keys(self, prefix: str) -> list[str]:
        return [key for (key,) in self._run(_KEYS, prefix)]

    def tasks(self, prefix: str) -> list[str]:
        return [task for (task,) in self._run_if_possible(LIST_TASKS) if task.startswith(prefix)]

    def close(self) -> None:
        self._session.close()

    def _run_if_possible(self, statement: str, *values: str) -> Rows:
        """Give no rows if the table is missing, or the role lacks the privilege."""
        try:
            return self._session.run([(statement, values)])[0]
        except PostgresError as error:
            if error.sqlstate not in (_NO_TABLE, _NO_PRIVILEGE):
                raise
        return []

    def _swap(self, writes: list[Write], deadline: Deadline) -> set[str]:
        rows = _json([each._asdict() for each in writes])
        new_keys = _json({each.key: None for each in writes if each.old_version is None})
        try:
            return {key for (key,) in self._run(_SWAP, rows, new_keys)}
        except PostgresError as error:
            if error.sqlstate != _LOCK_TIMEOUT:
                raise
        if len(writes) == 1 or not deadline.left():
            return set()
        half = len(writes) // 2  # Halve the batch until the row that is waited for stands alone.
        return self._swap(writes[:half], deadline) | self._swap(writes[half:], deadline)

    def _run(self, statement: str, *values: str) -> Rows:
        return self._run_creating([CREATE], [(statement, values)])[0]

    def _run_creating(self, schema: Sequence[str], statements: Sequence[Statement]) -> list[Rows]:
        """Run statements, after creating their table if it is missing."""
        try:
            return self._session.run(statements)
        except PostgresError as error:
            if error.sqlstate != _NO_TABLE:
                raise
        try:
            self._session.run([(each, ()) for each in schema])
        except PostgresError as error:
            if error.sqlstate not in _CREATED_ELSEWHERE:
                raise
        return self._session.run(statements)


_json = json.JSONEncoder(ensure_ascii=False).encode
