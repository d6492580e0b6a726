"""A call as users see it."""

from contextlib import suppress
from functools import partial

from .._base.time import NEVER, Micros, as_datetime_if_possible
from .._jobs.reports import Call, CallStateName, run_record
from .._rules.record import FinishedRun
from .._rules.window import NO_END
from .._shared.json_format import DAMAGED
from ..stores._calls import ARGS_NOT_READ, FAILED, KEPT_PHASES, RUNNING, SUCCEEDED, CallRow
from . import rules
from .call_format import DamagedCall, decode_call, decode_state, made_at, priority_of
from .kept_calls import KeptCall, decode_kept
from .rules import StoredCall


def as_call(task: str, row: CallRow | None, now: Micros) -> Call | None:
    """Convert a row to the public type, unless its call is gone."""
    if row is None or (row.phase in (FAILED, *KEPT_PHASES) and row.wake <= now):
        return None
    if row.is_cancelling:
        return _kept_call(task, row, "running" if now < row.wake else "cancelled")
    if row.phase in KEPT_PHASES:
        return _kept_call(task, row, "succeeded" if row.phase == SUCCEEDED else "cancelled")
    if not row.args:
        return None
    state: CallStateName = "failed" if row.phase == FAILED else "waiting"
    if row.phase == RUNNING and row.started and now < row.wake:
        state = "running"
    next_run = NEVER if state == "failed" else row.wake if row.is_waiting else row.due
    report = partial(
        Call, row.key, state=state, priority=priority_of(row), created_at=made_at(row.revision)
    )
    try:
        call = decode_call(row, with_args=row.args != ARGS_NOT_READ)
    except DamagedCall:
        last_run = next(reversed(runs_of(row)), None)
        return report(
            args=(),
            schedule="damaged",
            next_run_at=as_datetime_if_possible(next_run),
            last_run=last_run and run_record(task, last_run),
        )
    if state == "waiting" and rules.has_ended(call):
        return None
    attempts, last_run = call.state.failed_attempts, call.state.last_run
    if state == "running":
        after = rules.move_on(call, rules.turn_at(call, row.started), None)
        next_run, attempts = after.due if after.due <= call.end_at else NEVER, attempts + 1
    elif state == "failed":
        attempts = call.state.attempts_made or 1
    return report(
        args=call.args,
        kwargs=call.kwargs,
        schedule=_schedule_in_words(call),
        next_run_at=as_datetime_if_possible(next_run),
        last_run=last_run and run_record(task, last_run),
        attempts=attempts,
        function=call.function,
    )


def runs_of(row: CallRow) -> tuple[FinishedRun, ...]:
    """Return the finished attempts that a call keeps, oldest first."""
    with suppress(*DAMAGED):
        kept = decode_state(row.state) if row.args else decode_kept(row)
        return (*kept.earlier_runs, kept.last_run) if kept.last_run else ()
    return ()


def _kept_call(task: str, row: CallRow, state: CallStateName) -> Call:
    kept, schedule = KeptCall((), {}, None, None), "damaged"
    with suppress(*DAMAGED, DamagedCall):
        kept = decode_kept(row)
        schedule = _schedule_in_words(decode_call(row._replace(state=""), with_args=False))
    return Call(
        row.key,
        kept.args,
        schedule,
        state,
        next_run_at=None,
        last_run=kept.last_run and run_record(task, kept.last_run),
        kwargs=kept.kwargs,
        priority=priority_of(row),
        created_at=made_at(row.revision),
        attempts=kept.last_run.attempt if kept.last_run else 0,
        result=kept.result,
        function=kept.function,
    )


def _schedule_in_words(call: StoredCall) -> str:
    words = "unknown to this process" if call.unknown_schedule else str(call.repetition or "once")
    if call.end_at != NO_END and (end := as_datetime_if_possible(call.end_at)):
        return f"{words} until {end:%Y-%m-%d %H:%M:%S} UTC"
    return words
