"""The table of calls, in SQL that SQLite and PostgreSQL both understand."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .._base.time import NEVER, Micros
from ._calls import MOST_COUNTED, MOST_RUNNING, PHASES, RUNNING, CallRow, Finish, Survey, Take

Statement: TypeAlias = tuple[str, Sequence[str | int]]
"""SQL, and the values of its `$1`, `$2` and so on."""
Rows: TypeAlias = Sequence[Sequence[Any]]
Run: TypeAlias = Callable[[Sequence[Statement]], Sequence[Rows]]
"""Runs statements in one transaction, and gives the rows of each."""

# The index begins with the phase, so that a planner without statistics cannot prefer it to the
# primary key for a look-up by key. Descending puts the running rows beside the first waiting ones,
# so that a claim changes one page of it and not two.
CREATE_CALLS = (
    """CREATE TABLE IF NOT EXISTS katalyst_calls (
    task TEXT NOT NULL, key TEXT NOT NULL, format BIGINT NOT NULL, args TEXT NOT NULL,
    schedule TEXT NOT NULL, end_at BIGINT NOT NULL, revision TEXT NOT NULL, due BIGINT NOT NULL,
    phase BIGINT NOT NULL, wake BIGINT NOT NULL, token TEXT NOT NULL, started BIGINT NOT NULL,
    extra_runs BIGINT NOT NULL, state TEXT NOT NULL, PRIMARY KEY (task, key))""",
    """CREATE INDEX IF NOT EXISTS katalyst_calls_by_time
    ON katalyst_calls (phase DESC, task, wake, revision)""",
)

_COLUMNS = ", ".join(CallRow._fields)
_TYPES = tuple(CallRow.__annotations__.values())
_FIRST = (-(2**63), "")
_THE_CALL = "task = $1 AND key = $2"


def _put(keeps_its_time: str) -> str:
    renewed = ", ".join(
        f"{column} = CASE WHEN {keeps_its_time} THEN old.{column} ELSE excluded.{column} END"
        for column in ("revision", "due", "started", "extra_runs", "state")
    )
    return f"""INSERT INTO katalyst_calls AS old (task, {_COLUMNS})
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, 0, $8, '', 0, 0, '')
        ON CONFLICT (task, key) DO UPDATE SET format = excluded.format, args = excluded.args,
            schedule = excluded.schedule, end_at = excluded.end_at, {renewed},
            phase = CASE WHEN old.phase = 1 THEN 1 ELSE 0 END,
            wake = CASE WHEN old.phase = 1 OR {keeps_its_time} THEN old.wake ELSE excluded.wake END
        WHERE old.revision <> excluded.revision AND ($9 = 1 OR old.phase = 2 OR old.args = '')"""


_PUT_ONE_OFF = _put("FALSE")
_PUT_REPEATING = _put("old.schedule = excluded.schedule AND old.phase <> 2 AND old.args <> ''")
_GET = f"SELECT {_COLUMNS} FROM katalyst_calls WHERE {_THE_CALL}"
# In PostgreSQL each statement sees what others have committed since the one before. So a change of
# several statements locks its row first.
_LOCK = f"UPDATE katalyst_calls SET format = format WHERE {_THE_CALL}"
_REMOVE = (
    f"{_LOCK} RETURNING {_COLUMNS}",
    f"DELETE FROM katalyst_calls WHERE {_THE_CALL} AND phase <> 1 RETURNING {_COLUMNS}",
    f"UPDATE katalyst_calls SET args = '', started = 0 WHERE {_THE_CALL} AND phase = 1",
)
_RUN_NOW = f"""UPDATE katalyst_calls SET
        extra_runs = CASE WHEN schedule <> '' AND phase <> 2 THEN extra_runs + 1 ELSE 0 END,
        due = CASE WHEN phase = 2 OR (schedule = '' AND started = 0) THEN $3 ELSE due END,
        wake = CASE WHEN phase = 1 OR (phase = 0 AND wake < $3) THEN wake ELSE $3 END,
        phase = CASE WHEN phase = 1 THEN 1 ELSE 0 END
    WHERE {_THE_CALL} AND args <> '' AND (phase <> 2 OR wake > $3) RETURNING 1"""
_PAGE = f"""SELECT {_COLUMNS} FROM katalyst_calls
    WHERE phase = $2 AND task = $1 AND (wake, revision) > ($3, $4)
    ORDER BY wake, revision LIMIT $5"""
_TAKE = f"""UPDATE katalyst_calls SET phase = 1, token = $2, started = $3, wake = $4
    WHERE {{row_id}} = (
        SELECT {{row_id}} FROM katalyst_calls WHERE phase = 0 AND task = $1 AND wake <= $3
        ORDER BY wake, revision LIMIT 1 {{skip_locked}})
    {{same_task}} RETURNING {_COLUMNS}"""
_THE_LEASE = f"{_THE_CALL} AND token = $3 AND wake <= $4"
_FINISH_BY_DELETING = f"""DELETE FROM katalyst_calls WHERE {_THE_LEASE}
    AND (args = '' OR (revision = $5 AND end_at < $6 AND extra_runs <= $7)) RETURNING 1"""
_FINISH = f"""UPDATE katalyst_calls SET token = '', started = 0,
        phase = CASE WHEN revision = $5 THEN CAST($6 AS BIGINT) ELSE 0 END,
        due = CASE WHEN revision = $5 THEN $7 ELSE due END,
        state = CASE WHEN revision = $5 THEN $9 ELSE state END,
        extra_runs = CASE WHEN revision = $5 THEN extra_runs - $8 ELSE extra_runs END,
        wake = CASE
            WHEN revision <> $5 THEN CASE WHEN extra_runs > 0 THEN $10 ELSE due END
            WHEN CAST($11 AS BIGINT) > 0 THEN $11
            WHEN CAST($6 AS BIGINT) = 0 AND extra_runs > $8 THEN $10 ELSE $7 END
    WHERE {_THE_LEASE} RETURNING 1"""
_RENEW = f"UPDATE katalyst_calls SET wake = $4 WHERE {_THE_CALL} AND token = $3 RETURNING 1"
_IN_PHASE = "SELECT wake FROM katalyst_calls WHERE phase = {} AND task = $1 ORDER BY wake LIMIT {}"
_FIRST_WAKES = "SELECT " + ", ".join(
    f"COALESCE(({_IN_PHASE.format(phase, 1)}), {NEVER})" for phase in PHASES
)
_COUNTS = "".join(
    f", (SELECT count(*) FROM ({_IN_PHASE.format(phase, MOST_COUNTED)}) AS counted)"
    for phase in PHASES
)
_PURGE = """DELETE FROM katalyst_calls WHERE task = $1 AND wake <= $2 AND token = '' AND phase = 2
    AND key IN (SELECT key FROM katalyst_calls WHERE phase = 2 AND task = $1 AND wake <= $2
        ORDER BY wake LIMIT 1000)"""
_SET_STARTED = f"""UPDATE katalyst_calls SET started = $5, state = $6
    WHERE {_THE_CALL} AND token = $3 AND revision = $4 AND args <> '' RETURNING 1"""
_CLEAR = """DELETE FROM katalyst_calls WHERE task = $1
    AND key IN (SELECT key FROM katalyst_calls WHERE task = $1 LIMIT 1000) RETURNING 1"""
# This steps through the index from one task to the next, where DISTINCT would read every call.
LIST_TASKS = """WITH RECURSIVE found (task) AS (
        SELECT min(task) FROM katalyst_calls UNION ALL
        SELECT (SELECT min(task) FROM katalyst_calls WHERE task > found.task)
        FROM found WHERE found.task IS NOT NULL)
    SELECT task FROM found WHERE task IS NOT NULL"""

SQLITE_TAKE = _TAKE.format(row_id="rowid", skip_locked="", same_task="")
POSTGRES_TAKE = _TAKE.format(
    row_id="key", skip_locked="FOR UPDATE SKIP LOCKED", same_task="AND task = $1"
)


class SQLCalls:
    """A `CallTable`. The dialects differ only in how they run statements, and in `take`."""

    def __init__(self, run: Run, take: str) -> None:
        self._run = run
        self._take = take

    def put(self, task: str, row: CallRow, replace: bool) -> None:
        self._run([(_PUT_REPEATING if row.schedule else _PUT_ONE_OFF, (task, *row[:7], +replace))])

    def remove(self, task: str, key: str) -> CallRow | None:
        locked, deleted, _ = self._run([(statement, (task, key)) for statement in _REMOVE])
        return _only_row(locked or deleted)  # The row may have come just too late to be locked.

    def run_now(self, task: str, key: str, now: Micros) -> bool:
        return bool(self._run([(_RUN_NOW, (task, key, now))])[0])

    def get(self, task: str, key: str) -> CallRow | None:
        return _only_row(self._run([(_GET, (task, key))])[0])

    def page(self, task: str, phase: int, after: CallRow | None, limit: int) -> list[CallRow]:
        position = (after.wake, after.revision) if after else _FIRST
        return [_row(each) for each in self._run([(_PAGE, (task, phase, *position, limit))])[0]]

    def advance(
        self, task: str, finish: Finish | None, take: Take | None
    ) -> tuple[bool, CallRow | None]:
        taking: list[Statement] = [(self._take, (task, *take))] if take else []
        if finish is None:
            return False, _only_row(self._run(taking)[0])
        lease = (task, finish.key, finish.token, finish.latest_lease_end, finish.revision)
        changes = (finish.phase, finish.due, finish.extra_runs_served, finish.state, finish.now)
        delete: Statement = (_FINISH_BY_DELETING, (*lease, finish.tick, finish.extra_runs_served))
        ending = [(_LOCK, lease[:2]), delete, (_FINISH, (*lease, *changes, finish.wake))]
        if finish.tick == NEVER:  # Most runs end so, and need only the delete.
            results = self._run([delete, *taking])
            finished = bool(results[0]) or any(self._run(ending))
        else:
            results = self._run([*ending, *taking])
            finished = any(results[: len(ending)])
        return finished, _only_row(results[-1]) if take else None

    def renew(self, leases: Sequence[tuple[str, str, str]], until: Micros) -> list[bool]:
        return [bool(rows) for rows in self._run([(_RENEW, (*each, until)) for each in leases])]

    def set_started(self, task: str, row: CallRow) -> bool:
        values = (task, row.key, row.token, row.revision, row.started, row.state)
        return bool(self._run([(_SET_STARTED, values)])[0])

    def running(self, tasks: Sequence[str]) -> list[list[CallRow]]:
        results = self._run([(_PAGE, (task, RUNNING, *_FIRST, MOST_RUNNING)) for task in tasks])
        return [[_row(each) for each in rows] for rows in results]

    def clear(self, task: str) -> bool:
        return bool(self._run([(_CLEAR, (task,))])[0])

    def survey(self, tasks: Sequence[str], counting: bool) -> list[Survey]:
        statement = _FIRST_WAKES + _COUNTS if counting else _FIRST_WAKES
        results = self._run([(statement, (task,)) for task in tasks])
        numbers = [tuple(_number(each, NEVER) for each in rows[0]) for rows in results]
        return [Survey(each[: len(PHASES)], each[len(PHASES) :]) for each in numbers]

    def purge(self, task: str, now: Micros) -> None:
        self._run([(_PURGE, (task, now))])


def _only_row(rows: Rows) -> CallRow | None:
    return _row(rows[0]) if rows else None


def _row(values: Sequence[Any]) -> CallRow:
    return row_from(values) if tuple(map(type, values)) != _TYPES else CallRow(*values)


def row_from(values: Sequence[Any]) -> CallRow:
    """Make a row of values that may be text, or damaged. That is for its reader to find."""
    fields: list[Any] = [
        _number(value, 0) if kind is int else str(value or "")
        for kind, value in zip(_TYPES, values, strict=True)
    ]
    return CallRow(*fields)


def _number(value: Any, default: int) -> int:
    try:
        return int(value)
    except (TypeError, ValueError, OverflowError):
        return default
