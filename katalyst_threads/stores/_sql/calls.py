"""The table of calls, in SQL that is written once for every dialect."""

import functools
from collections.abc import Sequence
from typing import Any

from ..._base.time import NEVER, Micros
from .._calls import (
    FAILED,
    MOST_COUNTED,
    MOST_RUNNING,
    PHASES,
    RUNNING,
    WAITING,
    CallRow,
    Finish,
    Survey,
    Take,
)
from .dialects import Dialect
from .session import Query, Rows, Run

_COLUMNS = ", ".join(CallRow._fields)
_TYPES = tuple(CallRow.__annotations__.values())
_THE_CALL = "task = $task AND key = $key"
_THE_LEASE = f"{_THE_CALL} AND token = $token AND wake <= $latest_lease_end"
_TASKS_IN_A_STATEMENT = 100

# MySQL lets an assignment see those before it, so each column is set after all that read it.
_RUN_NOW = f"""UPDATE katalyst_calls SET
        extra_runs = CASE WHEN schedule <> '' AND phase <> {FAILED} THEN extra_runs + 1 ELSE 0 END,
        due = CASE WHEN phase = {FAILED} OR (schedule = '' AND started = 0) THEN $now ELSE due END,
        wake = CASE WHEN phase = {RUNNING} OR (phase = {WAITING} AND wake < $now)
            THEN wake ELSE $now END,
        phase = CASE WHEN phase = {RUNNING} THEN {RUNNING} ELSE {WAITING} END
    WHERE {_THE_CALL} AND args <> '' AND (phase <> {FAILED} OR wake > $now)"""
_FINISH = f"""UPDATE katalyst_calls SET token = '', started = 0,
    wake = CASE
        WHEN revision <> $revision THEN CASE WHEN extra_runs > 0 THEN $now ELSE due END
        WHEN extra_runs > $extra_runs_served THEN $wake_for_extra_run ELSE $next_wake END,
    phase = CASE WHEN revision = $revision THEN $phase ELSE {WAITING} END,
    due = CASE WHEN revision = $revision THEN $due ELSE due END,
    state = CASE WHEN revision = $revision THEN $state ELSE state END,
    extra_runs = extra_runs - CASE WHEN revision = $revision THEN $extra_runs_served ELSE 0 END"""
_IS_OVER = """(args = ''
    OR (revision = $revision AND end_at < $tick AND extra_runs <= $extra_runs_served))"""


class _Queries:
    """The SQL for calls in one dialect."""

    def __init__(self, dialect: Dialect) -> None:
        def query(sql: str) -> Query:
            return Query(dialect.quote(sql))

        unless_locked, table = dialect.change_unless_locked, f"katalyst_calls {dialect.by_time}"
        in_phase = f"FROM {table} WHERE phase = {{}} AND task = $1 ORDER BY wake LIMIT {{}}"
        same_schedule = f"old.schedule = $schedule AND old.phase <> {FAILED} AND old.args <> ''"
        self.put_one_off = query(_put(dialect, keeps_its_time="FALSE"))
        self.put_repeating = query(_put(dialect, keeps_its_time=same_schedule))
        self.get = query(f"SELECT {_COLUMNS} FROM katalyst_calls WHERE {_THE_CALL}")
        self.lock = query(dialect.lock_call(_COLUMNS))
        self.empty_if_running = query(f"""UPDATE katalyst_calls SET args = '', started = 0
            WHERE {_THE_CALL} AND phase = {RUNNING}""")
        self.delete_unless_running = query(
            dialect.change(
                f"DELETE FROM katalyst_calls WHERE {_THE_CALL} AND phase <> {RUNNING}", _COLUMNS
            )
        )
        self.run_now = query(dialect.change(_RUN_NOW))
        self.page = query(f"""SELECT {_COLUMNS} FROM {table}
            WHERE phase = $phase AND task = $task AND {dialect.after_position}
            ORDER BY wake, revision LIMIT $limit""")
        self.take = query(
            unless_locked(
                f"UPDATE katalyst_calls SET phase = {RUNNING}, "
                "token = $token, started = $now, wake = $until",
                f"phase = {WAITING} AND task = $task AND wake <= $now ORDER BY wake, revision",
                _COLUMNS,
            )
        )
        self.finish_by_deleting = query(
            unless_locked("DELETE FROM katalyst_calls", f"{_THE_LEASE} AND {_IS_OVER}")
        )
        self.finish = query(unless_locked(_FINISH, f"{_THE_LEASE} AND NOT {_IS_OVER}"))
        self.renew = query(
            unless_locked(
                "UPDATE katalyst_calls SET wake = $until", f"{_THE_CALL} AND token = $token"
            )
        )
        self.set_started = query(
            unless_locked(
                "UPDATE katalyst_calls SET started = $started, state = $state",
                f"{_THE_CALL} AND token = $token AND revision = $revision AND args <> ''",
            )
        )
        self.first_wakes = ", ".join(
            f"COALESCE((SELECT wake {in_phase.format(phase, 1)}), {NEVER})" for phase in PHASES
        )
        self.counts = ", ".join(
            f"(SELECT count(*) FROM (SELECT wake {in_phase.format(phase, MOST_COUNTED)}) AS found)"
            for phase in PHASES
        )
        self.running = dialect.quote(
            f"found.* FROM (SELECT {_COLUMNS} {in_phase.format(RUNNING, MOST_RUNNING)}) AS found"
        )
        delete_some = functools.partial(dialect.delete_some, "katalyst_calls", "task, key")
        self.purge = query(delete_some(f"phase = {FAILED} AND task = $task AND wake <= $now"))
        self.clear = query(delete_some("task = $task"))


_queries_of = functools.cache(_Queries)


def _put(dialect: Dialect, keeps_its_time: str) -> str:
    """Return the upsert of a call. `keeps_its_time` is a condition on the row that is there."""
    given = {name: f"${name}" for name in ("format", "args", "schedule", "end_at")}
    afresh = {
        "revision": "$revision",
        "due": "$due",
        "started": "0",
        "extra_runs": "0",
        "state": "''",
    }
    new = {"task": "$task", "key": "$key", **given, **afresh}
    new |= {"phase": str(WAITING), "wake": "$due", "token": "''"}
    changes = {
        **given,
        **{name: f"CASE WHEN {{keeps}} THEN old.{name} ELSE {e} END" for name, e in afresh.items()},
        "wake": f"CASE WHEN old.phase = {RUNNING} OR {{keeps}} THEN old.wake ELSE $due END",
        "phase": f"CASE WHEN old.phase = {RUNNING} THEN {RUNNING} ELSE {WAITING} END",
    }
    insert = f"({', '.join(new)}) VALUES ({', '.join(new.values())})"
    applies = (
        f"old.revision <> $revision AND ($replace = 1 OR old.phase = {FAILED} OR old.args = '')"
    )
    return dialect.upsert(insert, changes, applies, keeps_its_time)


class SQLCalls:
    """The `CallTable` of a SQL database. `run` runs statements in one transaction.

    An app's transaction may hold a call's row for long. Only a change that a user has asked for
    waits for that row, and everything else skips it.
    """

    def __init__(self, run: Run, dialect: Dialect) -> None:
        self._run = run
        self._sql = _queries_of(dialect)

    def put(self, task: str, row: CallRow, replace: bool) -> None:
        query = self._sql.put_repeating if row.schedule else self._sql.put_one_off
        self._run([query.bind(task=task, replace=+replace, **row._asdict())])

    def remove(self, task: str, key: str) -> CallRow | None:
        queries = (self._sql.lock, self._sql.empty_if_running, self._sql.delete_unless_running)
        locked, _, deleted = self._run([each.bind(task=task, key=key) for each in queries])
        row = _only_row(locked or deleted)  # The row may have come just too late to be locked.
        return row if row and (row.revision or row.args) else None

    def run_now(self, task: str, key: str, now: Micros) -> bool:
        return bool(self._one(self._sql.run_now, task=task, key=key, now=now))

    def get(self, task: str, key: str) -> CallRow | None:
        return _only_row(self._one(self._sql.get, task=task, key=key))

    def page(self, task: str, phase: int, after: CallRow | None, limit: int) -> list[CallRow]:
        wake, revision = (after.wake, after.revision) if after else (-(2**63), "")
        rows = self._one(
            self._sql.page, task=task, phase=phase, wake=wake, revision=revision, limit=limit
        )
        return [_row(each) for each in rows]

    def advance(
        self, task: str, finish: Finish | None, take: Take | None
    ) -> tuple[bool | None, CallRow | None]:
        taking = [self._sql.take.bind(task=task, **take._asdict())] if take else []
        if finish is None:
            return False, _only_row(self._run(taking)[0])
        values = finish._asdict()
        values["next_wake"] = finish.wake or finish.due
        values["wake_for_extra_run"] = finish.wake or (
            finish.now if finish.phase == WAITING else finish.due
        )
        # Exactly one of these two matches a row that is ours, unless it is locked.
        delete = self._sql.finish_by_deleting.bind(task=task, **values)
        update = self._sql.finish.bind(task=task, **values)
        likely, other = (delete, update) if finish.tick == NEVER else (update, delete)
        results = self._run([likely, *taking])
        finished = (
            bool(results[0])
            or any(self._run([other, likely]))
            or self._unless_held(task, finish.key, finish.token, finish.latest_lease_end)
        )
        return finished, _only_row(results[-1]) if take else None

    def renew(self, leases: Sequence[tuple[str, str, str]], until: Micros) -> list[bool | None]:
        results = self._run(
            [
                self._sql.renew.bind(task=task, key=key, token=token, until=until)
                for task, key, token in leases
            ]
        )
        return [
            bool(rows) or self._unless_held(*lease, NEVER)
            for lease, rows in zip(leases, results, strict=True)
        ]

    def set_started(self, task: str, row: CallRow) -> bool:
        return bool(self._one(self._sql.set_started, task=task, **row._asdict()))

    def running(self, tasks: Sequence[str]) -> list[list[CallRow]]:
        return [[_row(each) for each in rows] for rows in self._select(self._sql.running, tasks)]

    def clear(self, task: str) -> bool:
        return bool(self._one(self._sql.clear, task=task))

    def survey(self, tasks: Sequence[str], counting: bool) -> list[Survey]:
        columns = self._sql.first_wakes + f", {self._sql.counts}" * counting
        numbers = [
            tuple(_number(each, NEVER) for each in rows[0]) for rows in self._select(columns, tasks)
        ]
        return [Survey(each[: len(PHASES)], each[len(PHASES) :]) for each in numbers]

    def purge(self, task: str, now: Micros) -> None:
        self._one(self._sql.purge, task=task, now=now)

    def _one(self, query: Query, **values: Any) -> Rows:
        return self._run([query.bind(**values)])[0]

    def _unless_held(self, task: str, key: str, token: str, latest_end: Micros) -> bool | None:
        """After a change that matched nothing, return `None` if that was because of a lock."""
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
