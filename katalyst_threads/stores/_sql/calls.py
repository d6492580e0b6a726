"""The table of calls, in SQL that is written once for every dialect."""

import functools
import itertools
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from ..._base.time import NEVER, Micros
from .._calls import (
    BEGINNING,
    FAILED,
    MOST_COUNTED,
    MOST_RUNNING,
    PHASES,
    RUNNING,
    WAITING,
    CallRow,
    Finish,
    LeasedCall,
    Position,
    Survey,
    Take,
)
from .._store import RequestRefused
from .dialects import THE_CALL, Dialect
from .encoding import NarrowEncoding, escape_json
from .session import Query, Rows, Run, Statement, Values

_COLUMNS = ", ".join(CallRow._fields)
_TYPES = tuple(CallRow.__annotations__.values())
_IS_OURS = "token = $token AND wake <= $latest_lease_end"

# MySQL lets an assignment see those before it, so each column is set after all that read it.
_RUN_NOW = f"""UPDATE katalyst_calls SET
        extra_runs = CASE WHEN schedule <> '' AND phase <> {FAILED} THEN extra_runs + 1 ELSE 0 END,
        due = CASE WHEN phase = {FAILED} OR (schedule = '' AND started = 0) THEN $now ELSE due END,
        wake = CASE WHEN phase = {RUNNING} OR (phase = {WAITING} AND wake < $now)
            THEN wake ELSE $now END,
        phase = CASE WHEN phase = {RUNNING} THEN {RUNNING} ELSE {WAITING} END
    WHERE {THE_CALL} AND args <> '' AND (phase <> {FAILED} OR wake > $now)"""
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

        def by_key(sql: str) -> Query:
            return query(dialect.by_key_prefix + sql)

        table = f"katalyst_calls {dialect.by_time}"
        in_phase = f"FROM {table} WHERE phase = {{}} AND task = $task ORDER BY wake LIMIT {{}}"
        same_schedule = f"old.schedule = $schedule AND old.phase <> {FAILED} AND old.args <> ''"
        self.put_one_off = query(_put(dialect, keeps_its_time="FALSE"))
        self.put_repeating = query(_put(dialect, keeps_its_time=same_schedule))
        self.get = query(f"SELECT {_COLUMNS} FROM katalyst_calls WHERE {dialect.one_call}")
        self.lock = by_key(dialect.lock_call(_COLUMNS))
        self.empty_if_running = by_key(f"""UPDATE katalyst_calls SET args = '', started = 0
            WHERE {THE_CALL} AND phase = {RUNNING}""")
        self.delete_unless_running = by_key(
            dialect.change(
                f"DELETE FROM katalyst_calls WHERE {THE_CALL} AND phase <> {RUNNING}", _COLUMNS
            )
        )
        self.run_now = by_key(dialect.change(_RUN_NOW))
        self.page = query(f"""SELECT {_COLUMNS} FROM {table}
            WHERE phase = $phase AND task = $task AND {dialect.after_position()}
            ORDER BY wake, revision LIMIT $limit""")
        self.take = dialect.take(
            f"phase = {RUNNING}, token = $token, started = $now, wake = $until",
            f"phase = {WAITING} AND task = $task AND wake <= $now "
            f"AND {dialect.after_position(or_at=True)}",
            _COLUMNS,
        )
        self.finish_by_deleting = dialect.change_call(
            "DELETE FROM katalyst_calls", f"{_IS_OURS} AND {_IS_OVER}"
        )
        self.finish = dialect.change_call(_FINISH, f"{_IS_OURS} AND NOT {_IS_OVER}")
        self.renew = dialect.change_call(
            "UPDATE katalyst_calls SET wake = $until", "token = $token"
        )
        self.set_state = dialect.change_call(
            "UPDATE katalyst_calls SET state = $state",
            "token = $token AND revision = $revision AND args <> ''",
        )
        self.first_wakes = ", ".join(
            f"COALESCE((SELECT wake {in_phase.format(phase, 1)}), {NEVER})" for phase in PHASES
        )
        self.counts = ", ".join(
            f"(SELECT count(*) FROM (SELECT wake {in_phase.format(phase, MOST_COUNTED)}) AS found)"
            for phase in PHASES
        )
        self.running = dialect.quote(
            f"claimed.* FROM (SELECT {_COLUMNS} {in_phase.format(RUNNING, MOST_RUNNING)}) claimed"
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
    """The `CallTable` of a SQL database.

    An app's transaction may hold a call's row for long. A change that a user has asked for is then
    refused, and everything else skips that row.
    """

    def __init__(self, run: Run, dialect: Dialect, encoding: NarrowEncoding | None = None) -> None:
        self._run = run
        self._encoding = encoding
        self._dialect = dialect
        self._sql = _queries_of(dialect)

    def put(self, task: str, row: CallRow, replace: bool) -> None:
        query = self._sql.put_repeating if row.schedule else self._sql.put_one_off
        values = row._asdict()
        values["task"], values["replace"] = task, +replace
        if encoding := self._encoding:
            for text in itertools.filterfalse(encoding.can_store, (task, row.key)):
                raise RequestRefused(encoding.refusal(text))
            values["args"] = escape_json(row.args)
        self._run([query.bind(values)], patient=False)

    def remove(self, task: str, key: str) -> CallRow | None:
        if not self._can_store(task, key):
            return None
        queries = (self._sql.lock, self._sql.empty_if_running, self._sql.delete_unless_running)
        locked, _, deleted = self._run(
            [each.bind({"task": task, "key": key}) for each in queries], patient=False
        )
        row = _only_row(locked or deleted)  # The row may have come just too late to be locked.
        return row if row and (row.revision or row.args) else None

    def run_now(self, task: str, key: str, now: Micros) -> bool:
        statement = self._sql.run_now.bind({"task": task, "key": key, "now": now})
        if self._can_store(task, key) and self._run([statement], patient=False)[0]:
            return True
        # Without the client flag FOUND_ROWS, MySQL does not count a row that it has left as it was.
        row = self.get(task, key)
        return bool(
            row
            and row.args
            and row.phase != FAILED
            and not row.schedule
            and (row.started or row.due == now)
        )

    def get(self, task: str, key: str) -> CallRow | None:
        return _only_row(self._one(self._sql.get, task=task, key=key))

    def page(self, task: str, phase: int, after: CallRow | None, limit: int) -> list[CallRow]:
        position = Position(after.wake, after.revision) if after else BEGINNING
        rows = self._one(self._sql.page, task=task, phase=phase, limit=limit, **position._asdict())
        return [_row(each) for each in rows]

    def advance(
        self, finishes: Sequence[Finish], takes: Sequence[Take]
    ) -> tuple[list[bool | None], list[list[CallRow]]]:
        # Of the two statements that end a lease, exactly one matches a row that is ours and is not
        # locked. Which one depends on what users did during the run, so the likely one goes first.
        sql, last, others = self._sql, [], []
        for each in finishes:
            if each.tick == NEVER:
                last.append(each._asdict())
            else:
                others.append(_with_wakes(each))
        deleted, updated, taken = self._each(
            (sql.finish_by_deleting, last),
            (sql.finish, others),
            (sql.take, list(map(_with_start, takes))),
        )
        claimed = [list(map(_row, rows)) for rows in taken]
        if all(deleted) and all(updated):
            return [True] * len(finishes), claimed
        by_delete, by_update = iter(deleted), iter(updated)
        left = [
            each for each in finishes if not next(by_delete if each.tick == NEVER else by_update)
        ]
        ended = dict(zip(left, self._finish_either_way(left), strict=True))
        return [ended.get(each, True) for each in finishes], claimed

    def renew(self, leases: Sequence[LeasedCall], until: Micros) -> list[bool | None]:
        (renewed,) = self._each(
            (self._sql.renew, [each._asdict() | {"until": until} for each in leases])
        )
        return [
            bool(rows) or self._unless_held(lease, NEVER)
            for lease, rows in zip(leases, renewed, strict=True)
        ]

    def set_states(self, rows: Sequence[tuple[str, CallRow]]) -> list[bool]:
        values = [row._asdict() | {"task": task} for task, row in rows]
        (written,) = self._each((self._sql.set_state, values))
        return [
            bool(each) or self._has_state(*row) for row, each in zip(rows, written, strict=True)
        ]

    def running(self, tasks: Sequence[str]) -> list[list[CallRow]]:
        return [[_row(each) for each in rows] for rows in self._for_tasks(self._sql.running, tasks)]

    def clear(self, task: str) -> bool:
        return bool(self._one(self._sql.clear, task=task))

    def survey(self, tasks: Sequence[str], counting: bool) -> list[Survey]:
        columns = self._sql.first_wakes + f", {self._sql.counts}" * counting
        numbers = [
            tuple(_number(each, NEVER) for each in rows[0])
            for rows in self._for_tasks(columns, tasks)
        ]
        return [Survey(each[: len(PHASES)], each[len(PHASES) :]) for each in numbers]

    def purge(self, task: str, now: Micros) -> None:
        self._one(self._sql.purge, task=task, now=now)

    def _finish_either_way(self, finishes: Sequence[Finish]) -> list[bool | None]:
        values = list(map(_with_wakes, finishes))
        results = self._each((self._sql.finish_by_deleting, values), (self._sql.finish, values))
        return [
            any(rows) or self._unless_held(each, each.latest_lease_end)
            for each, *rows in zip(finishes, *results, strict=True)
        ]

    def _has_state(self, task: str, row: CallRow) -> bool:
        """Tell whether a write of a state was needless, which MySQL may report as no match."""
        stored = self.get(task, row.key)
        fields = attrgetter("token", "revision", "state")
        return stored is not None and bool(stored.args) and fields(stored) == fields(row)

    def _can_store(self, *texts: str) -> bool:
        return not self._encoding or all(map(self._encoding.can_store, texts))

    def _one(self, query: Query, **values: Any) -> Rows:
        if not self._can_store(values["task"], values.get("key", "")):
            return []  # No such row can exist, and the server would refuse the question.
        return self._run([query.bind(values)])[0]

    def _each(self, *parts: tuple[Query, Sequence[Values]]) -> list[Sequence[Rows]]:
        """Run queries in one transaction, each for its sets of values. Return each set's rows."""
        statements: list[Statement] = []
        spans = []
        for index, (query, items) in enumerate(parts):
            if items:
                first = len(statements)
                statements += query.bind_each(items)
                spans.append((index, query, items, first, len(statements)))
        results = self._run(statements)
        found: list[Sequence[Rows]] = [()] * len(parts)
        for index, query, items, first, end in spans:
            found[index] = query.rows_of_each(results[first:end], items)
        return found

    def _unless_held(self, lease: LeasedCall | Finish, latest_end: Micros) -> bool | None:
        """Say why a change matched no row: `None` if it is locked, false if the lease is gone."""
        row = self.get(lease.task, lease.key)
        return None if row and row.token == lease.token and row.wake <= latest_end else False

    def _for_tasks(self, select: str, tasks: Sequence[str]) -> list[Rows]:
        found: list[list[Sequence[Any]]] = [[] for _ in tasks]
        if self._encoding:  # A name that the server refuses would fail the query for all.
            tasks = [each if self._can_store(each) else "" for each in tasks]
        for statement in self._dialect.for_tasks(select, tasks):
            for index, *row in self._run([statement])[0]:
                found[int(index)].append(row)
        return list(found)


def _with_start(take: Take) -> Values:
    values = take._asdict()
    values["wake"], values["revision"] = take.start
    return values


def _with_wakes(finish: Finish) -> Values:
    """Return a finish's values with two wake times: the usual one, and one for an extra run."""
    for_extra_run = finish.now if finish.phase == WAITING else finish.due
    return finish._asdict() | {
        "next_wake": finish.wake or finish.due,
        "wake_for_extra_run": finish.wake or for_extra_run,
    }


def _only_row(rows: Rows) -> CallRow | None:
    return _row(rows[0]) if rows else None


def _row(values: Sequence[Any]) -> CallRow:
    return row_from(values) if tuple(map(type, values)) != _TYPES else CallRow._make(values)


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
