"""Reading and swapping records in PostgreSQL: one statement for each, whatever the driver."""

from collections.abc import Sequence
from typing import Any

from ..._base.time import Micros
from .._sql.connection import SQLConnection
from .._sql.dialects import POSTGRESQL
from .._sql.encoding import narrow_encoding
from .._sql.session import Rows, as_json
from .._store import HintListener, Row, Write
from .session import PostgresDriverSession, PostgresSession, session_on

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
        WHERE NOT jsonb_exists($2::jsonb, excluded.key)
        RETURNING key
    ), extras AS (
        INSERT INTO katalyst_jobs (key, version, record)
        SELECT extra_key, version, extra_text FROM new JOIN written USING (key)
        WHERE extra_key IS NOT NULL
        ON CONFLICT (key) DO UPDATE SET version = excluded.version, record = excluded.record
    )
    SELECT key FROM written"""
_UPDATE = """UPDATE katalyst_jobs SET version = $3, record = $4 WHERE key = (
    SELECT key FROM katalyst_jobs WHERE key = $1 AND version = $2 FOR UPDATE SKIP LOCKED)
    RETURNING key"""
_CHANNEL = "katalyst_hints"
_NOTIFY = f"SELECT pg_notify('{_CHANNEL}', hint) FROM json_array_elements_text($1::json) AS hint"


class PostgresConnection(SQLConnection[PostgresSession | PostgresDriverSession]):
    """A connection to PostgreSQL."""

    dialect = POSTGRESQL
    update_one = _UPDATE

    def __init__(self, driver_connection: Any) -> None:
        super().__init__(session_on(driver_connection))
        self.encoding = narrow_encoding(self._session.server_encoding)

    def send_hints(self, hints: Sequence[str]) -> None:
        self._run(_NOTIFY, as_json(hints))

    def listen(self) -> HintListener | None:
        return self if self._session.listen(_CHANNEL) else None

    def fileno(self) -> int:
        return self._session.fileno()

    def hints(self) -> list[str]:
        return self._session.hints()

    def _read(self, keys: Sequence[str]) -> tuple[dict[str, Row], Micros]:
        rows = self._run(_READ, as_json(keys))
        return {key: Row(version, text) for key, version, text, _ in rows if key}, int(rows[0][3])

    def _swap_many(self, writes: Sequence[Write]) -> set[str]:
        new_keys = {each.key: None for each in writes if each.old_version is None}
        rows = self._run(_SWAP, as_json([each._asdict() for each in writes]), as_json(new_keys))
        return {key for (key,) in rows}

    def _run(self, statement: str, *values: str) -> Rows:
        return self._session.run([(statement, values)])[0]
