"""What every SQL dialect has, and what each must fill in."""

import functools
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import ClassVar

from ..._calls import LANES, PRIORITY_ZERO
from ..session import Query, Statement


class Failure(Enum):
    """The errors that are handled, and are no outage."""

    NO_TABLE = auto()
    NO_PRIVILEGE = auto()
    CREATED_ELSEWHERE = auto()
    LOCK_TIMEOUT = auto()
    DEADLOCK = auto()
    FULL = auto()
    STATEMENT_BINLOG = auto()


JOBS = """CREATE TABLE IF NOT EXISTS katalyst_jobs (
    key {job_key} PRIMARY KEY, version {id} NOT NULL, record {text} NOT NULL){options}"""
CALLS = """CREATE TABLE IF NOT EXISTS katalyst_calls (
    task {job_key} NOT NULL, key {call_key} NOT NULL, format BIGINT NOT NULL, args {text} NOT NULL,
    schedule {text} NOT NULL, end_at BIGINT NOT NULL, revision {id} NOT NULL, due BIGINT NOT NULL,
    phase BIGINT NOT NULL, wake BIGINT NOT NULL, token {token} NOT NULL, started BIGINT NOT NULL,
    extra_runs BIGINT NOT NULL, state {text} NOT NULL, PRIMARY KEY (task, key){index}){options}"""
RUNS = """CREATE TABLE IF NOT EXISTS katalyst_runs (
    job {job_key} NOT NULL, started BIGINT NOT NULL, id {id} NOT NULL, key {call_key} NOT NULL,
    outcome {id} NOT NULL, details {text} NOT NULL,
    PRIMARY KEY (job, started, id){index}){options}"""
RUN_INDEXES = {f"katalyst_runs_by_{e}": f"({e}, job, started, id)" for e in ("key", "outcome")}
_ALL_TEXT = dict.fromkeys(("job_key", "call_key", "id", "token", "text"), "TEXT")
# The index of calls begins with the phase, so that a planner without statistics cannot prefer it to
# the primary key for a look-up by key. Descending puts the running rows beside the first waiting
# ones, so that a claim changes one page of it and not two.
CALL_INDEX, CALL_INDEX_COLUMNS = "katalyst_calls_by_time", "(phase DESC, task, wake, revision)"
THE_CALL = "task = $task AND key = $key"
KEEPS, CHOSEN_PHASE = "keeps_its_time", "chosen_phase"
"""The placeholders that `Dialect.upsert` and `Dialect.take` fill in."""
IN_ORDER = "ORDER BY wake, revision"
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
        return [JOBS.format(job_key="TEXT", id="TEXT", text="TEXT", options="")]

    def create_calls(self) -> list[str]:
        """Return the statements that create the table of calls."""
        index = (
            f"CREATE INDEX IF NOT EXISTS {CALL_INDEX}\n    ON katalyst_calls {CALL_INDEX_COLUMNS}"
        )
        return [CALLS.format(**_ALL_TEXT, index="", options=""), index]

    def create_runs(self) -> list[str]:
        """Return the statements that create the table of the long history."""
        indexes = [
            f"CREATE INDEX IF NOT EXISTS {name}\n    ON katalyst_runs {columns}"
            for name, columns in RUN_INDEXES.items()
        ]
        return [RUNS.format(**_ALL_TEXT, index="", options=""), *indexes]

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
            AND wake <= $now AND {further} {IN_ORDER} LIMIT 1 {self.skip_locked}) IS NOT NULL"""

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


@functools.lru_cache(maxsize=64)
def _union(select: str, first: int, count: int) -> str:
    parts = (f"SELECT {first + n}, {select.replace('$task', f'${n + 1}')}" for n in range(count))
    return " UNION ALL ".join(parts)
