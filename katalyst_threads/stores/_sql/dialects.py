"""How SQLite, PostgreSQL and MySQL differ: in their tables, their SQL and their errors."""

import functools
import re
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import ClassVar

from .._calls import LANES, PRIORITY_ZERO, RUNNING
from .session import NAME, REPLAN, Query, RepeatedQuery, SetQuery, Statement, as_json


class Failure(Enum):
    """The errors that are handled, and are no outage."""

    NO_TABLE = auto()
    NO_PRIVILEGE = auto()
    CREATED_ELSEWHERE = auto()
    LOCK_TIMEOUT = auto()
    DEADLOCK = auto()
    FULL = auto()
    STATEMENT_BINLOG = auto()


_JOBS = """CREATE TABLE IF NOT EXISTS katalyst_jobs (
    key {job_key} PRIMARY KEY, version {id} NOT NULL, record {text} NOT NULL){options}"""
_CALLS = """CREATE TABLE IF NOT EXISTS katalyst_calls (
    task {job_key} NOT NULL, key {call_key} NOT NULL, format BIGINT NOT NULL, args {text} NOT NULL,
    schedule {text} NOT NULL, end_at BIGINT NOT NULL, revision {id} NOT NULL, due BIGINT NOT NULL,
    phase BIGINT NOT NULL, wake BIGINT NOT NULL, token {token} NOT NULL, started BIGINT NOT NULL,
    extra_runs BIGINT NOT NULL, state {text} NOT NULL, PRIMARY KEY (task, key){index}){options}"""
_RUNS = """CREATE TABLE IF NOT EXISTS katalyst_runs (
    job {job_key} NOT NULL, started BIGINT NOT NULL, id {id} NOT NULL, key {call_key} NOT NULL,
    outcome {id} NOT NULL, details {text} NOT NULL,
    PRIMARY KEY (job, started, id){index}){options}"""
_RUN_INDEXES = {f"katalyst_runs_by_{e}": f"({e}, job, started, id)" for e in ("key", "outcome")}
_ALL_TEXT = dict.fromkeys(("job_key", "call_key", "id", "token", "text"), "TEXT")
# The index of calls begins with the phase, so that a planner without statistics cannot prefer it to
# the primary key for a look-up by key. Descending puts the running rows beside the first waiting
# ones, so that a claim changes one page of it and not two.
_INDEX, _INDEXED = "katalyst_calls_by_time", "(phase DESC, task, wake, revision)"
THE_CALL = "task = $task AND key = $key"
KEEPS, CHOSEN_PHASE = "keeps_its_time", "chosen_phase"
"""The placeholders that `Dialect.upsert` and `Dialect.take` fill in."""
_IN_ORDER = "ORDER BY wake, revision"
_TEXT_VALUES = {"task", "key", "token", "revision", "state"}
_TASKS_IN_A_UNION = 100


class Dialect:
    """How a database writes the SQL for calls. This base is what SQLite and PostgreSQL share."""

    name: ClassVar[str]
    skip_locked = "FOR UPDATE SKIP LOCKED"
    by_time = ""
    """Follows the table's name, to have it read through its index."""
    one_call = THE_CALL
    """Ends a query for the call `$key` of `$task`, and has that read through the primary key."""
    by_key_prefix = ""
    """Begins a change that finds its call by `THE_CALL`, and waits for its row."""
    # This steps through the index from one task to the next, where DISTINCT would read every call.
    list_tasks = """WITH RECURSIVE found (task) AS (
            SELECT min(task) FROM katalyst_calls UNION ALL
            SELECT (SELECT min(task) FROM katalyst_calls WHERE task > found.task)
            FROM found WHERE found.task IS NOT NULL)
        SELECT task FROM found WHERE task IS NOT NULL"""
    greatest, length = "GREATEST", "octet_length"
    unless_there = "ON CONFLICT DO NOTHING"
    newline_in = "instr({}, char(10))"
    """The position of a text's first newline, or 0."""
    joined = "({} || {})"
    """Two texts as one."""
    sum_as_text = "CAST(CAST({} AS BIGINT) + {} AS TEXT)"
    find_schema: str | None = None
    """Gives the quoted name of the schema that the tables are in, or would be created in."""
    _failures: ClassVar[Mapping[object, Failure]] = {}

    def create_jobs(self) -> list[str]:
        """Return the statements that create the table of records."""
        return [_JOBS.format(job_key="TEXT", id="TEXT", text="TEXT", options="")]

    def create_calls(self) -> list[str]:
        """Return the statements that create the table of calls."""
        index = f"CREATE INDEX IF NOT EXISTS {_INDEX}\n    ON katalyst_calls {_INDEXED}"
        return [_CALLS.format(**_ALL_TEXT, index="", options=""), index]

    def create_runs(self) -> list[str]:
        """Return the statements that create the table of the long history."""
        indexes = [
            f"CREATE INDEX IF NOT EXISTS {name}\n    ON katalyst_runs {columns}"
            for name, columns in _RUN_INDEXES.items()
        ]
        return [_RUNS.format(**_ALL_TEXT, index="", options=""), *indexes]

    def runs_by(self, column: str | None) -> str:
        """Return what follows the name of the history's table, to read it by a column's index."""
        return ""

    def quote(self, sql: str) -> str:
        """Quote the names in a statement that this database reserves."""
        return sql

    def failure(self, error: BaseException) -> Failure | None:
        """Classify a driver's error."""
        return self._failures.get(self._code_of(error))

    def upsert(self, insert: str, changes: Mapping[str, str], applies: str, keeps: str) -> str:
        """Insert calls, or make the changes if the condition `applies` to the row that is there.

        That row is called `old`, and the new one `excluded`. The changes may use `KEEPS`, which
        stands for the second condition, `keeps`.
        """
        assignments = ", ".join(f"{name} = {new}" for name, new in changes.items())
        return f"""INSERT INTO katalyst_calls AS old {insert} ON CONFLICT (task, key)
            DO UPDATE SET {assignments.replace(KEEPS, keeps)} WHERE {applies}"""

    def upsert_record(self, values: str, changes: str) -> str:
        """Insert the record `$key` or change the one that is there, and return what it holds."""
        return f"""INSERT INTO katalyst_jobs (key, version, record) {values}
            ON CONFLICT (key) DO UPDATE SET {changes} RETURNING version, record"""

    def lock_call(self, columns: str) -> str:
        """Wait for the row of the call `$key` of `$task`, lock it and return it."""
        return f"""UPDATE katalyst_calls SET format = format
            WHERE task = $task AND key = $key RETURNING {columns}"""

    def change(self, statement: str, columns: str = "1") -> str:
        """Have a change give a row for each that it matched. Only `1` is sure to be given."""
        return f"{statement} RETURNING {columns}"

    def after_position(self, or_at: bool = False, wake: str = "$wake") -> str:
        """Return the condition that a row comes after `wake` and `$revision` in its phase."""
        return f"(wake, revision) >{'=' * or_at} ({wake}, $revision)"

    def lane_below(self) -> str:
        """Return the next number below `lane` that is a lane in use, or else `PRIORITY_ZERO`."""
        return f"""{self.greatest}(
            COALESCE((SELECT phase FROM katalyst_calls WHERE phase >= {LANES[0]} AND phase < lane
                ORDER BY phase DESC LIMIT 1), {LANES[0]}),
            CASE WHEN lane > {PRIORITY_ZERO} THEN {PRIORITY_ZERO} ELSE 0 END)"""

    def has_due_row(self, phase: str, further: str) -> str:
        """Return the condition that `$task` has an unlocked row in a phase that is due at `$now`.

        `further` is a condition that only shortens the search.
        """
        return f"""(SELECT wake FROM katalyst_calls WHERE phase = {phase} AND task = $task
            AND wake <= $now AND {further} {_IN_ORDER} LIMIT 1 {self.skip_locked}) IS NOT NULL"""

    def change_call(self, change: str, where: str) -> Query:
        """Change the call `$key` of `$task`, and return a row, if it matches and is not locked."""
        raise NotImplementedError

    def take(self, assignments: str, phase: str, where: str, columns: str) -> Query:
        """Change and return the first `$limit` rows of `$task` that match and are not locked.

        `where` may use `CHOSEN_PHASE`, which stands for the value of the expression `phase`.
        """
        raise NotImplementedError

    def for_tasks(self, select: str, tasks: Sequence[str]) -> list[Statement]:
        """Run `SELECT n, <select>` for each `$task`, where `n` is its index."""
        some = [
            (first, tasks[first : first + _TASKS_IN_A_UNION])
            for first in range(0, len(tasks), _TASKS_IN_A_UNION)
        ]
        return [(_union(select, first, len(each)), each) for first, each in some]

    def delete_some(self, table: str, key: str, where: str) -> str:
        """Return SQL that deletes up to 1,000 unlocked rows. `key` is the primary key."""
        chosen = f"SELECT {key} FROM {table} WHERE {where} LIMIT 1000 {self.skip_locked}"
        return self.change(f"DELETE FROM {table} WHERE ({key}) IN ({chosen})")

    def _code_of(self, error: BaseException) -> object:
        raise NotImplementedError


class SQLite(Dialect):
    """SQLite's dialect. It has one writer at a time, so no row is ever locked."""

    name = "sqlite"
    skip_locked = ""
    greatest, length = "max", "length"
    _failures: ClassVar = {
        "no such table": Failure.NO_TABLE,
        "database or disk is full": Failure.FULL,
    }

    def runs_by(self, column: str | None) -> str:
        return f"INDEXED BY katalyst_runs_by_{column}" if column else ""

    def change(self, statement: str, columns: str = "1") -> str:
        return statement if columns == "1" else super().change(statement, columns)

    def change_call(self, change: str, where: str) -> Query:
        return Query(f"{change} WHERE {THE_CALL} AND {where}")

    def take(self, assignments: str, phase: str, where: str, columns: str) -> Query:
        where = where.replace(CHOSEN_PHASE, f"({phase})")
        # `rowid IN (...)` would build a temporary table, which triples the cost of a claim.
        return RepeatedQuery(f"""UPDATE katalyst_calls SET {assignments} WHERE rowid = (
            SELECT rowid FROM katalyst_calls WHERE {where} {_IN_ORDER} LIMIT 1)
            RETURNING {columns}""")

    def _code_of(self, error: BaseException) -> object:
        return str(error).partition(":")[0]


class PostgreSQL(Dialect):
    """PostgreSQL's dialect.

    The table of calls is often empty when it is analyzed, and then every plan looks equally cheap.
    So the statements that run for each call leave the planner one way only: each asks for the order
    of the index that it needs, the session forbids sorting, and a change finds its rows by `ctid`.
    """

    name = "postgresql"
    # With `key = $key` the planner would drop the order as redundant.
    one_call = "task = $task AND key BETWEEN $key AND $key ORDER BY key LIMIT 1"
    by_key_prefix = REPLAN
    newline_in = "strpos({}, chr(10))"
    find_schema = """SELECT coalesce(
        (SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = to_regclass($1)),
        quote_ident(current_schema()))"""
    _failures: ClassVar = {
        "42P01": Failure.NO_TABLE,
        "42501": Failure.NO_PRIVILEGE,
        "55P03": Failure.LOCK_TIMEOUT,
        "40P01": Failure.DEADLOCK,
        "53100": Failure.FULL,
        **dict.fromkeys(("23505", "42P07", "42710"), Failure.CREATED_ELSEWHERE),
    }

    def change_call(self, change: str, where: str) -> Query:
        return self._change_each(change, f"{where} AND {self.one_call}", "1")

    def take(self, assignments: str, phase: str, where: str, columns: str) -> Query:
        change = f"UPDATE katalyst_calls SET {assignments}"
        # `OFFSET 0` keeps the planner from copying the expression to each place that uses it.
        choice = f"LATERAL (SELECT {phase} AS {CHOSEN_PHASE} OFFSET 0) AS choice,"
        return self._change_each(change, f"{where} {_IN_ORDER} LIMIT $limit", columns, choice)

    def for_tasks(self, select: str, tasks: Sequence[str]) -> list[Statement]:
        # The text is the same for any tasks. A server keeps, or behind a pooler redoes, each plan.
        sql = f"""SELECT n - 1, found.*
            FROM json_array_elements_text($1::json) WITH ORDINALITY AS given (given_task, n),
            LATERAL (SELECT {select.replace("$task", "given_task")}) AS found"""
        return [(sql, [as_json(tasks)])]

    def _change_each(self, change: str, selection: str, columns: str, before: str = "") -> Query:
        names = list(dict.fromkeys(NAME.findall(f"{change} {selection} {before}")))
        types = ", ".join(
            f'"{name}" {"text" if name in _TEXT_VALUES else "bigint"}' for name in names
        )
        renamed = ", ".join(f'"{name}" AS given_{name}' for name in names)
        sql = f"""{change} {"USING" if change.startswith("DELETE") else "FROM"}
            (SELECT n, {renamed} FROM json_to_recordset($1::json) AS s (n int, {types})) AS given,
            {before} LATERAL (SELECT tableoid AS table_id, ctid AS row_id FROM katalyst_calls
                WHERE {selection} {self.skip_locked}) AS chosen
            WHERE ctid = row_id AND tableoid = table_id RETURNING n, {columns}"""
        return SetQuery(NAME.sub(r"given_\1", sql), names)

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
    newline_in = "instr({}, x'0A')"
    joined = "concat({}, {})"
    sum_as_text = "CAST(CAST({} AS SIGNED) + {} AS CHAR)"
    unless_there = "ON DUPLICATE KEY UPDATE id = id"
    list_tasks = "SELECT DISTINCT task FROM katalyst_calls FORCE INDEX (PRIMARY)"
    find_schema = "SELECT CONCAT('`', REPLACE(DATABASE(), '`', '``'), '`')"
    _failures: ClassVar = {
        1146: Failure.NO_TABLE,
        1142: Failure.NO_PRIVILEGE,
        1050: Failure.CREATED_ELSEWHERE,
        1205: Failure.LOCK_TIMEOUT,
        1213: Failure.DEADLOCK,
        1665: Failure.STATEMENT_BINLOG,
        **dict.fromkeys((1021, 1114), Failure.FULL),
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

    def create_runs(self) -> list[str]:
        indexes = "".join(f",\n    INDEX {name} {each}" for name, each in _RUN_INDEXES.items())
        return [self.quote(_RUNS.format(**self._TYPES, index=indexes))]

    def runs_by(self, column: str | None) -> str:
        return f"FORCE INDEX ({f'katalyst_runs_by_{column}' if column else 'PRIMARY'})"

    def quote(self, sql: str) -> str:
        return re.sub(r"(?<!\$)\bkey\b", "`key`", sql)

    def upsert(self, insert: str, changes: Mapping[str, str], applies: str, keeps: str) -> str:
        # Each assignment sees the ones before it. So both conditions are worked out first, and
        # kept in `format` as -1 or -2 until the last assignment gives that its value.
        first = f"format = IF({applies}, IF({keeps}, -1, -2), format)"
        assignments = [
            f"{name} = IF(format < 0, {changes[name].replace(KEEPS, 'format = -1')}, {name})"
            for name in sorted(changes, key=lambda name: name == "format")
        ]
        update = ", ".join([first, *assignments]).replace("old.", "")
        update = re.sub(r"excluded\.(\w+)", r"VALUES(\1)", update)
        # MariaDB's mode SIMULTANEOUS_ASSIGNMENT would undo that, so this statement has its own.
        return f"""/*M! SET STATEMENT sql_mode = 'STRICT_ALL_TABLES' FOR */
            INSERT INTO katalyst_calls {insert} ON DUPLICATE KEY UPDATE {update}"""

    def upsert_record(self, values: str, changes: str) -> str:
        return f"""INSERT INTO katalyst_jobs (key, version, record) {values}
            ON DUPLICATE KEY UPDATE {changes};
            SELECT version, record FROM katalyst_jobs WHERE key = $key"""

    def lock_call(self, columns: str) -> str:
        # Locking a missing row would lock the gap, and hold up other calls. So insert an empty one.
        return f"""INSERT INTO katalyst_calls (task, {columns})
            VALUES ($task, $key, 0, '', '', 0, '', 0, 0, 0, '', 0, 0, '')
            ON DUPLICATE KEY UPDATE format = format;
            SELECT {columns} FROM katalyst_calls WHERE task = $task AND key = $key FOR UPDATE"""

    def change(self, statement: str, columns: str = "1") -> str:
        return statement

    def after_position(self, or_at: bool = False, wake: str = "$wake") -> str:
        return f"(wake > {wake} OR (wake = {wake} AND revision >{'=' * or_at} $revision))"

    # A subquery that depends on the outer row can search an index only for equal values. So the two
    # methods below try every number, and test the time of the first row afterwards.

    def lane_below(self) -> str:
        return "lane - 1"

    def has_due_row(self, phase: str, further: str) -> str:
        return f"""(SELECT wake FROM katalyst_calls {self.by_time} WHERE phase = {phase}
            AND task = $task {_IN_ORDER} LIMIT 1 {self.skip_locked}) <= $now"""

    def change_call(self, change: str, where: str) -> Query:
        return Query(
            self.quote(f"""SET @katalyst_chosen = (SELECT key FROM katalyst_calls
                FORCE INDEX (PRIMARY) WHERE {THE_CALL} AND {where} {self.skip_locked});
            {change} WHERE task = $task AND key = @katalyst_chosen""")
        )

    def take(self, assignments: str, phase: str, where: str, columns: str) -> Query:
        where = where.replace(CHOSEN_PHASE, "@katalyst_phase")
        return Query(
            self.quote(f"""SELECT {phase} INTO @katalyst_phase;
            UPDATE (SELECT key AS chosen FROM katalyst_calls {self.by_time}
                WHERE {where} {_IN_ORDER} LIMIT $limit {self.skip_locked}) AS unlocked
            STRAIGHT_JOIN katalyst_calls FORCE INDEX (PRIMARY) ON task = $task AND key = chosen
            SET {assignments};
            SELECT {columns} FROM katalyst_calls {self.by_time}
            WHERE phase = {RUNNING} AND task = $task AND wake = $until AND token = $token""")
        )

    def delete_some(self, table: str, key: str, where: str) -> str:
        chosen = f"SELECT {key} FROM {table} WHERE {where} LIMIT 1000 {self.skip_locked}"
        same = " AND ".join(f"{table}.{each} = chosen.{each}" for each in key.split(", "))
        return f"""DELETE {table} FROM ({chosen}) AS chosen
            STRAIGHT_JOIN {table} FORCE INDEX (PRIMARY) ON {same}"""

    def _code_of(self, error: BaseException) -> object:
        code = getattr(error, "errno", None) or next(iter(error.args), None)
        return code if isinstance(code, int) else None


@functools.lru_cache(maxsize=64)
def _union(select: str, first: int, count: int) -> str:
    parts = (f"SELECT {first + n}, {select.replace('$task', f'${n + 1}')}" for n in range(count))
    return " UNION ALL ".join(parts)


SQLITE, POSTGRESQL, MYSQL = SQLite(), PostgreSQL(), MySQL()
DIALECTS = {"postgresql": POSTGRESQL, "mysql": MYSQL, "mariadb": MYSQL, "sqlite": SQLITE}
