"""A call as a store's row, and a task's record as JSON. Both are format 1."""

import functools
import itertools
import json
import os
import time
from typing import Any

import attrs

from .._base.errors import SchedulerConfigurationError, show
from .._base.time import NEVER, Micros, as_datetime
from .._base.zones import resolve_zone
from .._cron.expression import CronExpression
from .._jobs.reports import run_record
from .._records.supplement_format import run_from_json, run_to_json
from .._rules.record import Tally
from .._rules.triggers import Cron, FixedRate
from .._shared.json_format import DAMAGED, dump, to_json
from ..stores._calls import CallRow
from .call_options import Timing
from .rules import CallState, StoredCall

FORMAT = 1

_sequence = itertools.count(int.from_bytes(os.urandom(3)))
_STATE_NUMBERS = ("tick", "failed_attempts", "deaths", "misfit_since", "resume_at", "last_tick")
_TALLY_NUMBERS = [name for name in attrs.fields_dict(Tally) if name != "history"]


class DamagedCall(Exception):
    """A row cannot be decoded. The message holds nothing of its arguments."""


def new_id() -> str:
    """Make 32 unique characters, which sort after those that this process made before."""
    milliseconds = time.time_ns() // 1_000_000
    return f"{milliseconds:011x}{next(_sequence) % 16**7:07x}{os.urandom(7).hex()}"


def is_made_here_since(earlier: str, revision: str) -> bool:
    """Tell whether this process made an id after `earlier`. Another's clock may be ahead."""
    if revision <= earlier or revision > (latest := new_id()):
        return False
    return earlier[11:18] < revision[11:18] < latest[11:18]


def encode_schedule(timing: Timing) -> str:
    """Write how a call repeats. The same schedule always gives the same text."""
    if isinstance(repetition := timing.repetition, Cron):
        text, dialect = repetition.expression.text.upper(), repetition.expression.dialect
        return to_json({"cron": text, "dialect": dialect, "zone": timing.zone_name})
    return to_json({"every": repetition.period}) if repetition else ""


def decode_call(row: CallRow) -> StoredCall:
    """Read a row of this format."""
    part = "arguments"
    try:
        if type(args := json.loads(row.args)) is not list:
            raise TypeError
        part = "schedule"
        repetition = _decode_schedule(row.schedule) if row.schedule else None
        part = "state"
        state = decode_state(row.state)
        part = "due time"
        _number(row.due)
    except DAMAGED:
        pass  # Raised below, as a JSON error holds the whole text.
    else:
        return StoredCall(
            row.key, tuple(args), repetition, row.end_at, row.due, row.extra_runs, state
        )
    raise DamagedCall(f"Its row in the store is damaged: the {part} cannot be read.")


@functools.lru_cache(maxsize=256)
def _decode_schedule(text: str) -> Cron | FixedRate:
    fields = json.loads(text)
    if "cron" in fields:
        expression = CronExpression(fields["cron"], dialect=fields["dialect"])
        return Cron(expression, NEVER, resolve_zone(fields["zone"], "zone"))
    if _number(fields["every"]) <= 0:
        raise ValueError
    return FixedRate(fields["every"], "catch_up")


def encode_state(state: CallState | None) -> str:
    """Write what a call's runs have left behind."""
    if state is None:
        return ""
    numbers = {name: getattr(state, name) for name in _STATE_NUMBERS}
    last_run = state.last_run and run_to_json(state.last_run)
    return to_json({**state.unknown, **numbers, "last_run": last_run})


def decode_state(text: str) -> CallState:
    """Read what `encode_state` wrote."""
    if not text:
        return CallState()
    fields = json.loads(text)
    numbers = {name: _number(n) for name in _STATE_NUMBERS if (n := fields.pop(name)) is not None}
    as_datetime(numbers.get("tick", 0))  # Raises here, and not in whatever shows it.
    last_run = None if (run := fields.pop("last_run")) is None else run_from_json(run)
    if last_run:
        run_record("", last_run)  # Likewise.
    return CallState(**numbers, last_run=last_run, unknown=fields)


@attrs.define
class TaskRecord:
    """A task's pause, counts and history. Processes add their runs to it in batches."""

    tally: Tally = attrs.Factory(Tally)
    last_started: Micros = 0
    given_up_tick: Micros = 0
    given_up_at: Micros = 0
    batches: list[str] = attrs.Factory(list)
    """The ids of the latest batches, so that one whose reply was lost is not added twice."""
    unknown: dict[str, Any] = attrs.Factory(dict)
    """Stored fields that a later release wrote."""

    def copy(self) -> "TaskRecord":
        """Make a copy that a rule can change."""
        tally = attrs.evolve(self.tally, history=self.tally.history.copy())
        return attrs.evolve(self, tally=tally, batches=self.batches.copy())


_TASK_NUMBERS = ("last_started", "given_up_tick", "given_up_at")


def encode_task(record: TaskRecord) -> tuple[str, None]:
    """Write a task's record."""
    fields = {
        **record.unknown,
        **{name: getattr(record.tally, name) for name in _TALLY_NUMBERS},
        **{name: getattr(record, name) for name in _TASK_NUMBERS},
        "batches": record.batches,
        "history": [run_to_json(run._replace(traceback=None)) for run in record.tally.history],
    }
    return dump(fields), None


def decode_task(text: str | None, _: str | None) -> TaskRecord:
    """Read a task's record, and refuse one that is damaged or of a newer format."""
    if text is None:
        return TaskRecord()
    try:
        fields = json.loads(text)
        if fields.pop("format") == FORMAT:
            counts: dict[str, Any] = {name: _number(fields.pop(name)) for name in _TALLY_NUMBERS}
            tally = Tally(**counts, history=[run_from_json(run) for run in fields.pop("history")])
            numbers = {name: _number(fields.pop(name)) for name in _TASK_NUMBERS}
            return TaskRecord(tally, **numbers, batches=list(fields.pop("batches")), unknown=fields)
    except DAMAGED:
        pass
    raise SchedulerConfigurationError(
        f"its record in the store is damaged or of a newer format, and was left untouched: "
        f"{show(text)}. Upgrade katalyst-threads, or delete that record. Its calls are kept."
    )


def _number(value: Any) -> Any:
    if not (isinstance(value, int) and 0 <= value <= NEVER):
        raise ValueError
    return value
