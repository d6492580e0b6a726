"""The table of calls on a SQL database: which statements each request takes, and their results."""

import itertools
from collections.abc import Sequence
from typing import Any

from ..._base.time import NEVER, Micros
from .._calls import (
    BEGINNING,
    FAILED,
    KEPT_PHASES,
    MOST_COUNTED,
    PHASES,
    RUNNING,
    WAITING,
    CallRow,
    Finish,
    LeasedCall,
    Position,
    Put,
    Survey,
    Take,
)
from .._store import RequestRefused
from .call_queries import put_values, queries_of
from .dialects import Dialect
from .encoding import NarrowEncoding, escape_json
from .put_batches import in_batches
from .session import Query, Rows, Run, Statement, Values

_TYPES = tuple(CallRow.__annotations__.values())


class SQLCalls:
    """The `CallTable` of a SQL database.

    An app's transaction may hold a call's row for long. A change that a user has asked for is then
    refused, and everything else skips that row.
    """

    def __init__(self, run: Run, dialect: Dialect, encoding: NarrowEncoding | None = None) -> None:
        self._run = run
        self._encoding = encoding
        self._dialect = dialect
        self._sql = queries_of(dialect)

    def put(self, task: str, row: CallRow, replace: bool, once_at: Micros = 0) -> None:
        sql = self._sql.put(1, bool(row.schedule), replace, bool(once_at))
        values = put_values(task, self._storable(task, row))
        self._run([(sql, (*values, once_at) if once_at else values)], patient=False)

    def put_many(self, puts: Sequence[Put]) -> int:
        storable = puts
        if self._encoding:
            storable = [
                each._replace(row=self._storable(each.task, each.row))
                for each in puts
                if each.row.args or self._can_store(each.task, each.row.key)
            ]
        statements: list[Statement] = []
        for batch in in_batches(storable):
            task, first, replace, once_at = batch[0]
            values = list(itertools.chain(*[put_values(task, each.row) for each in batch]))
            sql = self._sql.put(len(batch), bool(first.schedule), replace, bool(once_at))
            statements.append((sql, [*values, once_at] if once_at else values))
            if not first.args:  # The upsert has locked and emptied the rows.
                keys = [each.row.key for each in batch]
                statements.append((self._sql.delete_unscheduled(len(keys)), [task, *keys]))
        if statements:
            self._run(statements)
        return len(puts)

    def remove(self, task: str, key: str) -> CallRow | None:
        if not self._can_store(task, key):
            return None
        queries = (self._sql.lock, self._sql.empty_if_running, self._sql.delete_unless_running)
        locked, _, deleted = self._run(
            [each.bind({"task": task, "key": key}) for each in queries], patient=False
        )
        row = _only_row(locked or deleted)  # The row may have come just too late to be locked.
        return row if row and (row.revision or row.args) else None

    def cancel(self, task: str, row: CallRow) -> CallRow | None:
        values = self._storable(task, row)._asdict() | {"task": task}
        queries = (self._sql.cancel, self._sql.peek)
        return _only_row(self._run([each.bind(values) for each in queries], patient=False)[1])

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

    def clear_failed(self, task: str, rows: Sequence[CallRow], due: Micros | None) -> int:
        query = self._sql.delete_failed if due is None else self._sql.revive_failed
        values = [row._asdict() | {"task": task, "due": due} for row in rows]
        return sum(map(bool, self._each((query, values))[0]))

    def reschedule(self, task: str, row: CallRow, due: Micros, state: str) -> None:
        values = row._asdict() | {"task": task, "old_due": row.due, "due": due, "state": state}
        self._run([self._sql.reschedule.bind(values)], patient=False)

    def get(self, task: str, key: str) -> CallRow | None:
        return _only_row(self._one(self._sql.get, task=task, key=key))

    def peek(self, calls: Sequence[tuple[str, str]]) -> list[CallRow | None]:
        values = [{"task": task, "key": key if self._can_store(key) else ""} for task, key in calls]
        return list(map(_only_row, self._each((self._sql.peek, values))[0]))

    def lanes(self, task: str) -> list[int]:
        return [int(lane) for (lane,) in self._run([(self._sql.lanes, ())])[0]]

    def page(
        self,
        task: str,
        phase: int,
        after: CallRow | Position | None,
        limit: int,
        longest_args: int = 0,
    ) -> list[CallRow]:
        sql, position = self._sql, Position(after.wake, after.revision) if after else BEGINNING
        without_args = sql.running_page if phase == RUNNING else sql.page_without_args
        rows = self._one(
            sql.page if longest_args else without_args,
            task=task,
            phase=phase,
            limit=limit,
            longest_args=longest_args,
            **position._asdict(),
        )
        return [_row(each) for each in rows]

    def take_one(self, take: Take, row: CallRow) -> CallRow | None:
        """Claim this very call, whatever else is due. Only a test's store is asked to."""
        values = take._asdict() | {"key": row.key, "revision": row.revision}
        (taken,) = self._each((self._sql.take_one, [values]))
        return self.get(take.task, row.key) if taken[0] else None

    def advance(
        self, finishes: Sequence[Finish], takes: Sequence[Take]
    ) -> tuple[list[bool | None], list[list[CallRow]]]:
        # Which statement ends a lease depends on what users did during the run, so the likely one
        # goes first.
        sql, likely = self._sql, list(map(self._likely_end, finishes))
        ends: dict[Query, list[Values]] = {}
        for query, values in likely:
            ends.setdefault(query, []).append(values)
        take = sql.take_by_priority if any(each.by_priority for each in takes) else sql.take
        *results, taken = self._each(*ends.items(), (take, list(map(_with_start, takes))))
        claimed = [list(map(_row, rows)) for rows in taken]
        if all(map(all, results)):
            return [True] * len(finishes), claimed
        matched = dict(zip(ends, map(iter, results), strict=True))
        left = [
            e for e, (query, _) in zip(finishes, likely, strict=True) if not next(matched[query])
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
        return [
            [_row(each) for each in rows] for rows in self._for_tasks([self._sql.running], tasks)
        ]

    def clear(self, task: str) -> bool:
        return bool(self._one(self._sql.clear, task=task))

    def survey(self, tasks: Sequence[str], counting: bool) -> list[Survey]:
        surveys = []
        for ((*columns, highest_lane),) in self._for_tasks([self._sql.surveys[counting]], tasks):
            numbers = tuple(_number(each, NEVER) for each in columns)
            surveys.append(
                Survey(numbers[: len(PHASES)], numbers[len(PHASES) :], bool(highest_lane))
            )
        if any(each.has_priorities for each in surveys) and (lanes := self.lanes("")):
            selects = [self._sql.summary((lane,), counting) for lane in lanes]
            return list(map(_with_lanes, surveys, self._for_tasks(selects, tasks)))
        return surveys

    def first_kept(self, tasks: Sequence[str]) -> list[list[Micros]]:
        found = self._for_tasks([self._sql.summary(KEPT_PHASES, False)], tasks)
        return [[_number(each, NEVER) for each in row] for (row,) in found]

    def purge(self, task: str, now: Micros, phase: int = FAILED) -> None:
        self._one(self._sql.purge, task=task, now=now, phase=phase)

    def _likely_end(self, finish: Finish) -> tuple[Query, Values]:
        if finish.phase in KEPT_PHASES:
            state = escape_json(finish.state) if self._encoding else finish.state
            return self._sql.finish_by_keeping, finish._asdict() | {"state": state}
        if finish.tick == NEVER:
            return self._sql.finish_by_deleting, finish._asdict()
        return self._sql.finish, _with_wakes(finish)

    def _finish_either_way(self, finishes: Sequence[Finish]) -> list[bool | None]:
        """End leases whose likely statement matched nothing. `None` means a row that was locked."""
        values = [_with_wakes(each) for each in finishes]
        queries = (self._sql.finish_by_deleting, self._sql.finish, self._sql.finish_cancelled)
        results = self._each(*((query, values) for query in queries))
        return [
            any(rows) or self._unless_held(each, each.latest_lease_end)
            for each, *rows in zip(finishes, *results, strict=True)
        ]

    def _has_state(self, task: str, row: CallRow) -> bool:
        """Tell whether a write of a state was needless, which MySQL may report as no match."""
        stored = self.get(task, row.key)
        if not (stored and stored.args and stored.state.endswith(row.state[1:])):
            return False
        return (stored.token, stored.revision) == (row.token, row.revision)

    def _storable(self, task: str, row: CallRow) -> CallRow:
        if not (encoding := self._encoding):
            return row
        for text in itertools.filterfalse(encoding.can_store, (task, row.key)):
            raise RequestRefused(encoding.refusal(text))
        return row._replace(args=escape_json(row.args), state=escape_json(row.state))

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

    def _for_tasks(self, selects: Sequence[str], tasks: Sequence[str]) -> list[Rows]:
        """Run each of the queries for each task, and return each task's rows."""
        found: list[list[Sequence[Any]]] = [[] for _ in tasks]
        if self._encoding:  # A name that the server refuses would fail the query for all.
            tasks = [each if self._can_store(each) else "" for each in tasks]
        statements = [each for sql in selects for each in self._dialect.for_tasks(sql, tasks)]
        for rows in self._run(statements) if statements else ():
            for index, *row in rows:
                found[int(index)].append(row)
        return list(found)


def _with_lanes(survey: Survey, lanes: Rows) -> Survey:
    """Add the first wake and the count of each lane to those of the phase `WAITING`."""
    first_wake = min(survey.first_wakes[WAITING], *(_number(row[0], NEVER) for row in lanes))
    survey = survey._replace(first_wakes=(first_wake, *survey.first_wakes[1:]))
    if not survey.counts:
        return survey
    count = survey.counts[WAITING] + sum(int(row[1]) for row in lanes)
    return survey._replace(counts=(min(count, MOST_COUNTED), *survey.counts[1:]))


def _with_start(take: Take) -> Values:
    values = take._asdict()
    values["wake"], values["revision"] = take.start
    return values


def _with_wakes(finish: Finish) -> Values:
    """Return a finish's values with two wake times: the usual one, and one for an extra run."""
    if finish.phase in KEPT_PHASES:
        finish = finish._replace(state="")  # This is only for a call that was changed in its run.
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
