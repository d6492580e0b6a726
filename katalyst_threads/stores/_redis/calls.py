"""The table of calls in Redis: which script each request runs, and its results."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from ..._base.time import NEVER, Micros
from .._calls import (
    FAILED,
    MOST_COUNTED,
    MOST_RUNNING,
    CallRow,
    Finish,
    LeasedCall,
    Position,
    Put,
    Survey,
    Take,
)
from .._sql.calls import row_from
from .._sql.session import as_json
from . import call_scripts as scripts
from .call_functions import COMMON

_TIMES = {"due", "end_at", "latest_lease_end", "now", "tick", "until", "wake"}
"""The fields that scripts compare, which they do as text."""
OF_CALLS = re.compile(r"\t(call\t|[012]$)")
"""Matches the keys of calls and of their sets."""

_MOST_PUTS, _MOST_CHARACTERS = 1000, 1 << 20

Evaluate = Callable[[str, Sequence[str], Sequence[str | int]], Any]


class RedisCalls:
    """The `CallTable` of Redis. `evaluate` runs a script with keys and arguments."""

    def __init__(self, evaluate: Evaluate) -> None:
        self._evaluate = evaluate

    def put(self, task: str, row: CallRow, replace: bool, once_at: Micros = 0) -> None:
        self.put_many([Put(task, row, replace, once_at)])

    def put_many(self, puts: Sequence[Put]) -> int:
        some, characters = [], 0
        # A script holds up all of Redis while it runs.
        for _, row, replace, once_at in puts[:_MOST_PUTS]:
            times = {"end_at": _time(row.end_at), "due": _time(row.due)}
            if once_at:
                times["once_at"] = _time(once_at)
            texts = {"key": row.key, "args": row.args, "schedule": row.schedule, "state": row.state}
            others = {"format": str(row.format), "revision": row.revision, "replace": replace}
            some.append(times | texts | others)
            if (characters := characters + len(row.args) + len(row.state)) > _MOST_CHARACTERS:
                break
        self._run(scripts.PUT, [each.task for each in puts[: len(some)]], puts=some)
        return len(some)

    def remove(self, task: str, key: str) -> CallRow | None:
        return _row(self._run(scripts.REMOVE, [task], key=key))

    def cancel(self, task: str, row: CallRow) -> CallRow | None:
        given = {"key": row.key, "revision": row.revision, "state": row.state}
        return _row(self._run(scripts.CANCEL, [task], due=_time(row.due), **given))

    def run_now(self, task: str, key: str, now: Micros) -> bool:
        return bool(self._run(scripts.RUN_NOW, [task], key=key, now=_time(now)))

    def clear_failed(self, task: str, rows: Sequence[CallRow], due: Micros | None) -> int:
        given = [{"key": e.key, "revision": e.revision, "wake": _time(e.wake)} for e in rows]
        when = "" if due is None else _time(due)
        return int(self._run(scripts.CLEAR_FAILED, [task], rows=given, due=when))

    def reschedule(self, task: str, row: CallRow, due: Micros, state: str) -> None:
        as_read = {"key": row.key, "revision": row.revision, "old_due": _time(row.due)}
        self._run(scripts.RESCHEDULE, [task], due=_time(due), state=state, **as_read)

    def get(self, task: str, key: str) -> CallRow | None:
        return _row(self._run(scripts.GET, [task], key=key))

    def peek(self, calls: Sequence[tuple[str, str]]) -> list[CallRow | None]:
        rows = self._run(scripts.PEEK, [task for task, _ in calls], keys=[key for _, key in calls])
        return list(map(_row, rows))

    def lanes(self, task: str) -> list[int]:
        return [int(each) for each in self._run("return lanes()", [task])]

    def page(
        self,
        task: str,
        phase: int,
        after: CallRow | Position | None,
        limit: int,
        longest_args: int = 0,
    ) -> list[CallRow]:
        key = f" {after.key}" if isinstance(after, CallRow) else "!"  # That sorts after any key.
        position = f"({_time(after.wake)}{after.revision}{key}" if after else "-"
        rows = self._run(
            scripts.PAGE,
            [task],
            phase=str(phase),
            after=position,
            limit=limit,
            longest_args=longest_args,
        )
        return [row_from(each) for each in rows]

    def advance(
        self, finishes: Sequence[Finish], takes: Sequence[Take]
    ) -> tuple[list[bool], list[list[CallRow]]]:
        ended, taken = self._run(
            scripts.ADVANCE,
            [each.task for each in finishes] + [each.task for each in takes],
            finishes=[_as_text(each._asdict()) for each in finishes],
            takes=[_as_text(e._asdict()) | {"just_before": _time(e.now - 1)} for e in takes],
        )
        return [bool(each) for each in ended], [[row_from(row) for row in rows] for rows in taken]

    def renew(self, leases: Sequence[LeasedCall], until: Micros) -> list[bool]:
        given = [each._asdict() for each in leases]
        renewed = self._run(
            scripts.RENEW, [each.task for each in leases], leases=given, until=_time(until)
        )
        return [bool(each) for each in renewed]

    def set_states(self, rows: Sequence[tuple[str, CallRow]]) -> list[bool]:
        given = [row._replace(args="")._asdict() for _, row in rows]
        return [
            bool(each)
            for each in self._run(scripts.SET_STATES, [task for task, _ in rows], rows=given)
        ]

    def running(self, tasks: Sequence[str]) -> list[list[CallRow]]:
        found = self._run(scripts.LIST_RUNNING, tasks, limit=str(MOST_RUNNING))
        return [[row_from(each) for each in rows] for rows in found]

    def clear(self, task: str) -> bool:
        return bool(self._run(scripts.CLEAR, [task]))

    def survey(self, tasks: Sequence[str], counting: bool) -> list[Survey]:
        return [
            Survey(
                tuple(int(each) if each.isdigit() else 0 for each in wakes),
                tuple(min(each, MOST_COUNTED) for each in counts),
            )
            for wakes, counts in self._run(
                scripts.SURVEY, tasks, counting=counting, never=_time(NEVER)
            )
        ]

    def first_kept(self, tasks: Sequence[str]) -> list[list[Micros]]:
        found = self._run(scripts.FIRST_KEPT, tasks, never=_time(NEVER))
        return [[int(each) if each.isdigit() else 0 for each in wakes] for wakes in found]

    def purge(self, task: str, now: Micros, phase: int = FAILED) -> None:
        self._run(scripts.PURGE, [task], now=_time(now), phase=str(phase))

    def _run(self, script: str, tasks: Sequence[str], **given: object) -> Any:
        return self._evaluate(COMMON + script, tasks, [as_json(given)])


def _as_text(fields: dict[str, Any]) -> dict[str, str]:
    return {name: _time(each) if name in _TIMES else str(each) for name, each in fields.items()}


def _time(instant: Micros) -> str:
    return f"{max(instant, 0):019}"


def _row(values: Sequence[Any] | None) -> CallRow | None:
    return row_from(values) if values else None
