"""How SQLite, PostgreSQL and MySQL differ: in their tables, their SQL and their errors."""

import re
from collections.abc import Mapping
from enum import Enum, auto
from typing import ClassVar


class Failure(Enum):
    """The errors that are handled, and are no outage."""

    NO_TABLE = auto()
    NO_PRIVILEGE = auto()
    CREATED_ELSEWHERE = auto()
    LOCK_TIMEOUT = auto()
    DEADLOCK = auto()


_JOBS = """CREATE TABLE IF NOT EXISTS katalyst_jobs (
    key {job_key} PRIMARY KEY, version {id} NOT NULL, record {text} NOT NULL){options}"""
_CALLS = """CREATE TABLE IF NOT EXISTS katalyst_calls (
    task {job_key} NOT NULL, key {call_key} NOT NULL, format BIGINT NOT NULL, args {text} NOT NULL,
    schedule {text} NOT NULL, end_at BIGINT NOT NULL, revision {id} NOT NULL, due BIGINT NOT NULL,
    phase BIGINT NOT NULL, wake BIGINT NOT NULL, token {token} NOT NULL, started BIGINT NOT NULL,
    extra_runs BIGINT NOT NULL, state {text} NOT NULL, PRIMARY KEY (task, key){index}){options}"""
# The index begins with the phase, so that a planner without statistics cannot prefer it to the
# primary key for a look-up by key. Descending puts the running rows beside the first waiting ones,
# so that a claim changes one page of it and not two.
_INDEX, _INDEXED = "katalyst_calls_by_time", "(phase DESC, task, wake, revision)"


class Dialect:
    """How a database writes the SQL for calls. This base is what SQLite and PostgreSQL share."""

    name: ClassVar[str]
    skip_locked = "FOR UPDATE SKIP LOCKED"
    by_time = ""
    """Follows the table's name, to have it read through its index."""
    after_position = "(wake, revision) > ($wake, $revision)"
    # This steps through the index from one task to the next, where DISTINCT would read every call.
    list_tasks = """WITH RECURSIVE found (task) AS (
            SELECT min(task) FROM katalyst_calls UNION ALL
            SELECT (SELECT min(task) FROM katalyst_calls WHERE task > found.task)
            FROM found WHERE found.task IS NOT NULL)
        SELECT task FROM found WHERE task IS NOT NULL"""
    find_schema: str | None = None
    """Gives the quoted name of the schema that the tables are in, or would be created in."""
    _failures: ClassVar[Mapping[object, Failure]] = {}

    def create_jobs(self) -> list[str]:
        """Return the statements that create the table of records."""
        return [_JOBS.format(job_key="TEXT", id="TEXT", text="TEXT", options="")]

    def create_calls(self) -> list[str]:
        """Return the statements that create the table of calls."""
        types = dict.fromkeys(("job_key", "call_key", "id", "token", "text"), "TEXT")
        index = f"CREATE INDEX IF NOT EXISTS {_INDEX}\n    ON katalyst_calls {_INDEXED}"
        return [_CALLS.format(**types, index="", options=""), index]

    def quote(self, sql: str) -> str:
        """Quote the names in a statement that this database reserves."""
        return sql

    def failure(self, error: BaseException) -> Failure | None:
        """Classify a driver's error."""
        return self._failures.get(self._code_of(error))

    def upsert(self, insert: str, changes: Mapping[str, str], applies: str, keeps: str) -> str:
        """Insert a call, or make the changes if the condition `applies` to the row that is there.

        The changes may use `{keeps}`, for a second condition on that row, which they call `old`.
        """
        assignments = ", ".join(
            f"{name} = {new.format(keeps=keeps)}" for name, new in changes.items()
        )
        return f"""INSERT INTO katalyst_calls AS old {insert}
            ON CONFLICT (task, key) DO UPDATE SET {assignments} WHERE {applies}"""

    def lock_call(self, columns: str) -> str:
        """Wait for the row of the call `$key` of `$task`, lock it and return it."""
        return f"""UPDATE katalyst_calls SET format = format
            WHERE task = $task AND key = $key RETURNING {columns}"""

    def change(self, statement: str, columns: str = "1") -> str:
        """Have a change give a row for each that it matched. Only `1` is sure to be given."""
        return f"{statement} RETURNING {columns}"

    def change_unless_locked(self, statement: str, where: str, columns: str = "1") -> str:
        """Change the first call of `$task` that matches and is not locked, and return it."""
        chosen = f"SELECT key FROM katalyst_calls WHERE {where} LIMIT 1 {self.skip_locked}"
        return f"{statement} WHERE task = $task AND key = ({chosen}) RETURNING {columns}"

    def delete_some(self, table: str, key: str, where: str) -> str:
        """Delete up to 1,000 rows that match and are not locked. `key` is the primary key."""
        chosen = f"SELECT {key} FROM {table} WHERE {where} LIMIT 1000 {self.skip_locked}"
        return self.change(f"DELETE FROM {table} WHERE ({key}) IN ({chosen})")

    def _code_of(self, error: BaseException) -> object:
        raise NotImplementedError


class SQLite(Dialect):
    """SQLite's dialect. It has one writer at a time, so no row is ever locked."""

    name = "sqlite"
    skip_locked = ""
    _failures: ClassVar = {"no such table": Failure.NO_TABLE}

    def change(self, statement: str, columns: str = "1") -> str:
        return statement if columns == "1" else super().change(statement, columns)

    def change_unless_locked(self, statement: str, where: str, columns: str = "1") -> str:
        if "ORDER BY" in where:
            where = f"rowid = (SELECT rowid FROM katalyst_calls WHERE {where} LIMIT 1)"
        return self.change(f"{statement} WHERE {where}", columns)

    def _code_of(self, error: BaseException) -> object:
        return str(error).partition(":")[0]


class PostgreSQL(Dialect):
    """PostgreSQL's dialect."""

    name = "postgresql"
    find_schema = """SELECT coalesce(
        (SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = to_regclass($1)),
        quote_ident(current_schema()))"""
    _failures: ClassVar = {
        "42P01": Failure.NO_TABLE,
        "42501": Failure.NO_PRIVILEGE,
        "55P03": Failure.LOCK_TIMEOUT,
        "40P01": Failure.DEADLOCK,
        **dict.fromkeys(("23505", "42P07", "42710"), Failure.CREATED_ELSEWHERE),
    }

    def _code_of(self, error: BaseException) -> object:
        fields = next(iter(error.args), None)  # pg8000 gives a dict.
        code = fields.get("C") if isinstance(fields, dict) else None
        return code or getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)


class MySQL(Dialect):
    """The dialect of MySQL and MariaDB.

    It has no RETURNING, and a change cannot have a subquery on its own table.

    All text is kept as bytes. Every collation that both have ignores case or trailing spaces, and
    the app's connection may have a character set that lacks emoji.
    """

    name = "mysql"
    by_time = f"FORCE INDEX ({_INDEX})"
    after_position = "(wake > $wake OR (wake = $wake AND revision > $revision))"
    list_tasks = "SELECT DISTINCT task FROM katalyst_calls FORCE INDEX (PRIMARY)"
    find_schema = "SELECT CONCAT('`', REPLACE(DATABASE(), '`', '``'), '`')"
    _failures: ClassVar = {
        1146: Failure.NO_TABLE,
        1142: Failure.NO_PRIVILEGE,
        1050: Failure.CREATED_ELSEWHERE,
        1205: Failure.LOCK_TIMEOUT,
        1213: Failure.DEADLOCK,
    }
    # The longest namespace, percent-encoded, and the longest name take 2,001 bytes.
    _TYPES: ClassVar = {
        "job_key": "VARBINARY(2100)",
        "call_key": "VARBINARY(800)",
        "id": "VARBINARY(64)",
        "token": "VARBINARY(512)",
        "text": "LONGBLOB",
        "options": "\n    ENGINE=InnoDB ROW_FORMAT=DYNAMIC",
    }

    def create_jobs(self) -> list[str]:
        return [self.quote(_JOBS.format(**self._TYPES))]

    def create_calls(self) -> list[str]:
        return [self.quote(_CALLS.format(**self._TYPES, index=f",\n    INDEX {_INDEX} {_INDEXED}"))]

    def quote(self, sql: str) -> str:
        return re.sub(r"(?<!\$)\bkey\b", "`key`", sql)

    def upsert(self, insert: str, changes: Mapping[str, str], applies: str, keeps: str) -> str:
        # Each assignment sees the ones before it. So both conditions are worked out first, and
        # kept in `format` as -1 or -2 until the last assignment gives that its value.
        first = f"format = IF({applies}, IF({keeps}, -1, -2), format)"
        assignments = [
            f"{name} = IF(format < 0, {changes[name].format(keeps='format = -1')}, {name})"
            for name in sorted(changes, key=lambda name: name == "format")
        ]
        update = ", ".join([first, *assignments]).replace("old.", "")
        return f"INSERT INTO katalyst_calls {insert} ON DUPLICATE KEY UPDATE {update}"

    def lock_call(self, columns: str) -> str:
        # Locking a missing row would lock the gap, and hold up other calls. So insert an empty one.
        return f"""INSERT INTO katalyst_calls (task, {columns})
            VALUES ($task, $key, 0, '', '', 0, '', 0, 0, 0, '', 0, 0, '')
            ON DUPLICATE KEY UPDATE format = format;
            SELECT {columns} FROM katalyst_calls WHERE task = $task AND key = $key FOR UPDATE"""

    def change(self, statement: str, columns: str = "1") -> str:
        return statement

    def change_unless_locked(self, statement: str, where: str, columns: str = "1") -> str:
        index = self.by_time if "ORDER BY" in where else "FORCE INDEX (PRIMARY)"
        chosen = "WHERE task = $task AND key = @katalyst_chosen"
        result = "" if columns == "1" else f"; SELECT {columns} FROM katalyst_calls {chosen}"
        return f"""SET @katalyst_chosen = (
            SELECT key FROM katalyst_calls {index} WHERE {where} LIMIT 1 {self.skip_locked});
            {statement} {chosen}{result}"""

    def delete_some(self, table: str, key: str, where: str) -> str:
        chosen = f"SELECT {key} FROM {table} WHERE {where} LIMIT 1000 {self.skip_locked}"
        same = " AND ".join(f"{table}.{each} = chosen.{each}" for each in key.split(", "))
        return f"""DELETE {table} FROM ({chosen}) AS chosen
            STRAIGHT_JOIN {table} FORCE INDEX (PRIMARY) ON {same}"""

    def _code_of(self, error: BaseException) -> object:
        code = getattr(error, "errno", None) or next(iter(error.args), None)
        return code if isinstance(code, int) else None


SQLITE, POSTGRESQL, MYSQL = SQLite(), PostgreSQL(), MySQL()
DIALECTS = {"postgresql": POSTGRESQL, "mysql": MYSQL, "mariadb": MYSQL, "sqlite": SQLITE}
