"""The SQL and the errors of MySQL and MariaDB."""

import re
from collections.abc import Mapping
from typing import ClassVar

from ..._calls import RUNNING
from ..session import Query
from .base import (
    CALL_INDEX,
    CALL_INDEX_COLUMNS,
    CALLS,
    CHOSEN_PHASE,
    IN_ORDER,
    JOBS,
    KEEPS,
    RUN_INDEXES,
    RUNS,
    THE_CALL,
    Dialect,
    Failure,
)


class MySQL(Dialect):
    """The dialect of MySQL and MariaDB.

    It has no RETURNING, and a change cannot have a subquery on its own table.

    All text is kept as bytes. Every collation that both have ignores case or trailing spaces, and
    the app's connection may have a character set that lacks emoji.
    """

    name = "mysql"
    by_time = f"FORCE INDEX ({CALL_INDEX})"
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
        return [self.quote(JOBS.format(**self._TYPES))]

    def create_calls(self) -> list[str]:
        index = f",\n    INDEX {CALL_INDEX} {CALL_INDEX_COLUMNS}"
        return [self.quote(CALLS.format(**self._TYPES, index=index))]

    def create_runs(self) -> list[str]:
        indexes = "".join(f",\n    INDEX {name} {each}" for name, each in RUN_INDEXES.items())
        return [self.quote(RUNS.format(**self._TYPES, index=indexes))]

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
            AND task = $task {IN_ORDER} LIMIT 1 {self.skip_locked}) <= $now"""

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
                WHERE {where} {IN_ORDER} LIMIT $limit {self.skip_locked}) AS unlocked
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
