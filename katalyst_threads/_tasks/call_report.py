"""A call as users see it."""

from contextlib import suppress
from typing import Literal

from .._base.time import NEVER, Micros, as_datetime_if_possible
from .._jobs.reports import Call, run_record
from .._rules.window import NO_END
from ..stores._calls import FAILED, RUNNING, WAITING, CallRow
from . import rules
from .call_format import DamagedCall, decode_call, decode_state


def as_call(task: str, row: CallRow | None, now: Micros) -> Call | None:
    """Convert a row to the public type, unless its call is gone."""
    if row is None or not row.args or (row.phase == FAILED and row.wake <= now):
        return None
    state: Literal["waiting", "running", "failed"] = "failed" if row.phase == FAILED else "waiting"
    if row.phase == RUNNING and row.started and now < row.wake:
        state = "running"
    next_run = NEVER if state == "failed" else row.wake if row.phase == WAITING else row.due
    try:
        call = decode_call(row)
    except DamagedCall:
        last_run = None
        with suppress(Exception):
            last_run = decode_state(row.state).last_run
        return Call(
            row.key,
            (),
            "damaged",
            state,
            as_datetime_if_possible(next_run),
            last_run and run_record(task, last_run),
        )
    if state == "waiting" and rules.has_ended(call):
        return None
    if state == "running":
        after = rules.move_on(call, rules.turn_at(call, row.started), None)
        next_run = after.due if after.due <= call.end_at else NEVER
    schedule = (
        "unknown to this process" if call.unknown_schedule else str(call.repetition or "once")
    )
    if call.end_at != NO_END and (end := as_datetime_if_possible(call.end_at)):
        schedule += f" until {end:%Y-%m-%d %H:%M:%S} UTC"
    last_run = call.state.last_run
    return Call(
        row.key,
        call.args,
        schedule,
        state,
        as_datetime_if_possible(next_run),
        last_run and run_record(task, last_run),
    )
