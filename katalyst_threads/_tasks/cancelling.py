"""Ending a call in the store, for `Task.cancel`."""

from contextlib import suppress
from operator import methodcaller
from typing import NamedTuple

from .._base.time import Micros
from ..stores._calls import FAILED, RUNNING, SUCCEEDED, CallRow
from .call_client import CallClient
from .call_format import DamagedCall, decode_call
from .kept_calls import encode_kept
from .state import TaskState


class Cancelled(NamedTuple):
    """What came of cancelling a call."""

    row: CallRow | None
    """The call as it was."""
    token: str | None
    """The token of a run that is in progress under its key, and has yet to be told."""


def cancel_call(
    call_client: CallClient, task: TaskState, key: str, keep: Micros | None, now: Micros
) -> Cancelled:
    """Remove a call or, with `keep`, keep it as cancelled. One that has finished stays as it is."""
    if not keep:
        row = call_client.write_for_user(methodcaller("remove", task.key, key))
        return Cancelled(row, _token_of(row))
    row = call_client.get(task, key)
    if not (row and row.args) or (row.phase == FAILED and row.wake <= now):
        return Cancelled(row, _token_of(row))
    call = None
    with suppress(DamagedCall):
        call = decode_call(row, with_args=False)
    last_run = call.state.last_run if call else None
    kept = row._replace(args="", due=now + keep, state=encode_kept(row, call, last_run))
    after = call_client.write_for_user(methodcaller("cancel", task.key, kept))
    # Between the read and the write, the call may have begun, succeeded or been replaced.
    if not after or after.revision != row.revision:
        is_waiting_for_run = after and not after.started  # That run is of the call that was read.
        return Cancelled(row, _token_of(after if is_waiting_for_run else row))
    if after.phase == SUCCEEDED:
        return Cancelled(call_client.get(task, key), None)
    return Cancelled(row, _token_of(after))


def _token_of(row: CallRow | None) -> str | None:
    return row.token if row and row.phase == RUNNING else None
