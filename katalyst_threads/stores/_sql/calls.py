"""The table of calls, in SQL that is written once for every dialect."""

import functools
from collections.abc import Sequence
from typing import Any

from ..._base.time import NEVER, Micros
from .._calls import MOST_COUNTED, MOST_RUNNING, PHASES, WAITING, CallRow, Finish, Survey, Take
from .dialects import Dialect
from .session import Rows, Run, Statement

_COLUMNS = ", ".join(CallRow._fields)
_TYPES = tuple(CallRow.__annotations__.values())
_THE_CALL = "task = $1 AND key = $2"
_THE_LEASE = f"{_THE_CALL} AND token = $3 AND wake <= $4"
_TASKS_IN_A_STATEMENT = 100

# MySQL lets an assignment see those before it, so each column is set after all that read it.
_RUN_NOW = f"""UPDATE katalyst_calls SET
        extra_runs = CASE WHEN schedule <> '' AND phase <> 2 THEN extra_runs + 1 ELSE 0 END,
        due = CASE WHEN phase = 2 OR (schedule = '' AND started = 0) THEN $3 ELSE due END,
        wake = CASE WHEN phase = 1 OR (phase = 0 AND wake < $3) THEN wake ELSE $3 END,
        phase = CASE WHEN phase = 1 THEN 1 ELSE 0 END
    WHERE {_THE_CALL} AND args <> '' AND (phase <> 2 OR wake > $3)"""
_FINISH = """UPDATE katalyst_calls SET token = '', started = 0,
    wake = CASE
        WHEN revision <> $5 THEN CASE WHEN extra_runs > 0 THEN $12 ELSE due END
        WHEN extra_runs > $7 THEN $13 ELSE $11 END,
    phase = CASE WHEN revision = $5 THEN $8 ELSE 0 END,
    due = CASE WHEN revision = $5 THEN $9 ELSE due END,
    state = CASE WHEN revision = $5 THEN $10 ELSE state END,
    extra_runs = CASE WHEN revision = $5 THEN extra_runs - $7 ELSE extra_runs END"""
_IS_OVER = "(args = '' OR (revision = $5 AND end_at < $6 AND extra_runs <= $7))"


class _Statements:
    """The SQL of one dialect. `SQLCalls` shows what each `$1` and so on stands for."""

    def __init__(self, dialect: Dialect) -> None:
        unless_locked, table = dialect.change_unless_locked, f"katalyst_calls {dialect.by_time}"
        in_phase = f"FROM {table} WHERE phase = {{}} AND task = $1 ORDER BY wake LIMIT {{}}"
        same_schedule = "old.schedule = $5 AND old.phase <> 2 AND old.args <> ''"
        self.put_one_off = _put(dialect, keeps_its_time="FALSE")
        self.put_repeating = _put(dialect, keeps_its_time=same_schedule)
        self.get = f"SELECT {_COLUMNS} FROM katalyst_calls WHERE {_THE_CALL}"
        self.lock = dialect.lock_call(_COLUMNS)
        self.empty_if_running = f"""UPDATE katalyst_calls SET args = '', started = 0
            WHERE {_THE_CALL} AND phase = 1"""
        self.delete_unless_running = dialect.change(
            f"DELETE FROM katalyst_calls WHERE {_THE_CALL} AND phase <> 1", _COLUMNS
        )
        self.run_now = dialect.change(_RUN_NOW)
        self.page = f"""SELECT {_COLUMNS} FROM {table}
            WHERE phase = $2 AND task = $1 AND {dialect.after_position}
            ORDER BY wake, revision LIMIT $5"""
        self.take = unless_locked(
            "UPDATE katalyst_calls SET phase = 1, token = $2, started = $3, wake = $4",
            "phase = 0 AND task = $1 AND wake <= $3 ORDER BY wake, revision",
            _COLUMNS,
        )
        self.finish_by_deleting = unless_locked(
            "DELETE FROM katalyst_calls", f"{_THE_LEASE} AND {_IS_OVER}"
        )
        self.finish = unless_locked(_FINISH, f"{_THE_LEASE} AND NOT {_IS_OVER}")
        self.renew = unless_locked(
            "UPDATE katalyst_calls SET wake = $4", f"{_THE_CALL} AND token = $3"
        )
        self.set_started = unless_locked(
            "UPDATE katalyst_calls SET started = $5, state = $6",
            f"{_THE_CALL} AND token = $3 AND revision = $4 AND args <> ''",
        )
        self.first_wakes = ", ".join(
            f"COALESCE((SELECT wake {in_phase.format(phase, 1)}), {NEVER})" for phase in PHASES
        )
        self.counts = ", ".join(
            f"(SELECT count(*) FROM (SELECT wake {in_phase.format(phase, MOST_COUNTED)}) AS found)"
            for phase in PHASES
        )
        self.running = (
            f"running.* FROM (SELECT {_COLUMNS} {in_phase.format(1, MOST_RUNNING)}) AS running"
        )
        self.purge = dialect.delete_some(
            "katalyst_calls", "task, key", "phase = 2 AND task = $1 AND wake <= $2"
        )
        self.clear = dialect.delete_some("katalyst_calls", "task, key", "task = $1")
        vars(self).update({name: dialect.quote(sql) for name, sql in vars(self).items()})


_statements_of = functools.cache(_Statements)


def _put(dialect: Dialect, keeps_its_time: str) -> str:
    insert = f"(task, {_COLUMNS}) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, 0, $8, '', 0, 0, '')"
    afresh = {"revision": "$7", "due": "$8", "started": "0", "extra_runs": "0", "state": "''"}
    changes = {
        "format": "$3",
        "args": "$4",
        "schedule": "$5",
        "end_at": "$6",
        **{
            name: f"CASE WHEN {{keeps}} THEN old.{name} ELSE {new} END"
            for name, new in afresh.items()
        },
        "wake": "CASE WHEN old.phase = 1 OR {keeps} THEN old.wake ELSE $8 END",
        "phase": "CASE WHEN old.phase = 1 THEN 1 ELSE 0 END",
    }
    applies = "old.revision <> $7 AND ($9 = 1 OR old.phase = 2 OR old.args = '')"
    return dialect.upsert(insert, changes, applies, keeps_its_time)


class SQLCalls:
    """A `CallTable`. `run` runs statements in one transaction, and gives the rows of each.

    An app's transaction may hold a call's row for long. Only a change that a user has asked for
    waits for that row, and everything else skips it.
    """

    def __init__(self, run: Run, dialect: Dialect) -> None:
        self._run = run
        self._sql = _statements_of(dialect)

    def put(self, task: str, row: CallRow, replace: bool) -> None:
        statement = self._sql.put_repeating if row.schedule else self._sql.put_one_off
        self._run([(statement, (task, *row[:7], +replace))])

    def remove(self, task: str, key: str) -> CallRow | None:
        statements = (self._sql.lock, self._sql.empty_if_running, self._sql.delete_unless_running)
        locked, _, deleted = self._run([(each, (task, key)) for each in statements])
        row = _only_row(locked or deleted)  # The row may have come just too late to be locked.
        return row if row and (row.revision or row.args) else None

    def run_now(self, task: str, key: str, now: Micros) -> bool:
        return bool(self._run([(self._sql.run_now, (task, key, now))])[0])

    def get(self, task: str, key: str) -> CallRow | None:
        return _only_row(self._run([(self._sql.get, (task, key))])[0])

    def page(self, task: str, phase: int, after: CallRow | None, limit: int) -> list[CallRow]:
        position = (after.wake, after.revision) if after else (-(2**63), "")
        (rows,) = self._run([(self._sql.page, (task, phase, *position, limit))])
        return [_row(each) for each in rows]

    def advance(
        self, task: str, finish: Finish | None, take: Take | None
    ) -> tuple[bool | None, CallRow | None]:
        taking: list[Statement] = [(self._sql.take, (task, *take))] if take else []
        if finish is None:
            return False, _only_row(self._run(taking)[0])
        lease = (task, finish.key, finish.token, finish.latest_lease_end)
        ending = (*lease, finish.revision, finish.tick, finish.extra_runs_served)
        wake = finish.wake or finish.due
        wake_for_extra_run = finish.wake or (finish.now if finish.phase == WAITING else finish.due)
        changes = (finish.phase, finish.due, finish.state, wake, finish.now, wake_for_extra_run)
        # Exactly one of these two matches a row that is ours, unless it is locked.
        delete: Statement = (self._sql.finish_by_deleting, ending)
        update: Statement = (self._sql.finish, (*ending, *changes))
        likely, other = (delete, update) if finish.tick == NEVER else (update, delete)
        results = self._run([likely, *taking])
        finished = bool(results[0]) or any(self._run([other, likely])) or self._unless_held(*lease)
        return finished, _only_row(results[-1]) if take else None

    def renew(self, leases: Sequence[tuple[str, str, str]], until: Micros) -> list[bool | None]:
        results = self._run([(self._sql.renew, (*each, until)) for each in leases])
        return [
            bool(rows) or self._unless_held(*lease, NEVER)
            for lease, rows in zip(leases, results, strict=True)
        ]

    def set_started(self, task: str, row: CallRow) -> bool:
        values = (task, row.key, row.token, row.revision, row.started, row.state)
        return bool(self._run([(self._sql.set_started, values)])[0])

    def running(self, tasks: Sequence[str]) -> list[list[CallRow]]:
        return [[_row(each) for each in rows] for rows in self._select(self._sql.running, tasks)]

    def clear(self, task: str) -> bool:
        return bool(self._run([(self._sql.clear, (task,))])[0])

    def survey(self, tasks: Sequence[str], counting: bool) -> list[Survey]:
        columns = self._sql.first_wakes + f", {self._sql.counts}" * counting
        numbers = [
            tuple(_number(each, NEVER) for each in rows[0]) for rows in self._select(columns, tasks)
        ]
        return [Survey(each[: len(PHASES)], each[len(PHASES) :]) for each in numbers]

    def purge(self, task: str, now: Micros) -> None:
        self._run([(self._sql.purge, (task, now))])

    def _unless_held(self, task: str, key: str, token: str, latest_end: Micros) -> bool | None:
        """After a change that matched nothing, give `None` if that was because of a lock."""
        row = self.get(task, key)
        return None if row and row.token == token and row.wake <= latest_end else False

    def _select(self, columns: str, tasks: Sequence[str]) -> list[Rows]:
        """Run a query for each task. They are joined, as a statement may cost a round trip."""
        found: list[list[Sequence[Any]]] = [[] for _ in tasks]
        for first in range(0, len(tasks), _TASKS_IN_A_STATEMENT):
            some = tasks[first : first + _TASKS_IN_A_STATEMENT]
            for number, *row in self._run([(_union(columns, len(some)), some)])[0]:
                found[first + int(number)].append(row)
        return list(found)


@functools.lru_cache(maxsize=64)
def _union(columns: str, count: int) -> str:
    parts = (f"SELECT {n}, {columns.replace('$1', f'${n + 1}')}" for n in range(count))
    return " UNION ALL ".join(parts)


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
