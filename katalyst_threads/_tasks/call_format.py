"""A call as the row that stores hold: format 1."""

import functools
import itertools
import json
import os
import time
from typing import Any

import attrs

from .._base.errors import SchedulerError
from .._base.time import NEVER, as_datetime
from .._base.zones import stored_zone
from .._cron.expression import CronExpression
from .._jobs.reports import run_record
from .._rules.triggers import Cron, FixedRate
from .._shared.json_format import DAMAGED, take, to_json
from .._shared.run_format import run_from_json, run_to_json
from ..stores._calls import CallRow
from .call_options import Timing
from .rules import CallState, StoredCall

CALL_FORMAT = 1

_from_json = json.JSONDecoder().decode
_sequence = itertools.count(int.from_bytes(os.urandom(3)))
_STATE_NUMBERS = ("tick", "failed_attempts", "deaths", "misfit_since", "resume_at", "last_tick")


class DamagedCall(Exception):
    """The error for a row that cannot be decoded. Its message holds nothing of the arguments."""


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
        if type(args := _from_json(row.args)) is not list:
            raise TypeError
        part = "schedule"
        schedule = _decode_schedule(row.schedule) if row.schedule else None
        part = "state"
        state = decode_state(row.state)
        part = "due time"
        stored_number(row.due)
    except DAMAGED:
        pass  # Raised below, as a JSON error holds the whole text.
    else:
        repetition, unknown = (None, schedule) if isinstance(schedule, str) else (schedule, None)
        return StoredCall(
            row.key, tuple(args), repetition, row.end_at, row.due, row.extra_runs, state, unknown
        )
    raise DamagedCall(f"Its row in the store is damaged: the {part} cannot be read.")


@functools.lru_cache(maxsize=256)
def _decode_schedule(text: str) -> Cron | FixedRate | str:
    """Read how a call repeats or, if only another process can follow that, say why."""
    fields = json.loads(text)
    if "cron" in fields:
        cron, dialect = take(fields, "cron", str), take(fields, "dialect", str)
        zone = take(fields, "zone", str | None)
        try:
            return Cron(
                CronExpression(cron, dialect=dialect), NEVER, stored_zone(zone, "Its time zone")
            )
        except SchedulerError as error:
            return str(error).rstrip(".")
    if stored_number(fields["every"]) <= 0:
        raise ValueError
    return FixedRate(fields["every"], "catch_up")


def encode_state(state: CallState | None) -> str:
    """Write what a call's runs have left behind."""
    if state is None:
        return ""
    numbers = {name: getattr(state, name) for name in _STATE_NUMBERS}
    last_run = state.last_run and run_to_json(state.last_run)
    return to_json(
        {
            **state.unknown,
            **numbers,
            "last_run": last_run,
            **({"excused": True} if state.excused else {}),
        }
    )


def with_excuse(row: CallRow, excused: bool) -> CallRow:
    """Return a row with `CallState.excused` changed. A damaged state raises."""
    return row._replace(state=encode_state(attrs.evolve(decode_state(row.state), excused=excused)))


def decode_state(text: str) -> CallState:
    """Read what `encode_state` wrote."""
    if not text:
        return CallState()
    fields = json.loads(text)
    numbers = {
        name: stored_number(n) for name in _STATE_NUMBERS if (n := fields.pop(name)) is not None
    }
    as_datetime(numbers.get("tick", 0))  # An out-of-range time raises now, not when displayed.
    last_run = None if (run := fields.pop("last_run")) is None else run_from_json(run)
    if last_run:
        run_record("", last_run)  # A run that cannot be displayed raises now.
    excused = bool(fields.pop("excused", False))
    return CallState(**numbers, excused=excused, last_run=last_run, unknown=fields)


def stored_number(value: Any) -> Any:
    """Check that a stored count or time is one, and return it."""
    if not (isinstance(value, int) and 0 <= value <= NEVER):
        raise ValueError
    return value
