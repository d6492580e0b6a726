"""Calls that have finished, and stay for their task's `keep`: their format, and deleting them."""

import json
from collections.abc import Callable
from operator import methodcaller
from typing import Any, NamedTuple

from .._base.time import HOUR, MINUTE, NEVER, SECOND, Micros
from .._rules.record import FinishedRun
from .._shared.connection_pool import StoreUnavailable
from .._shared.json_format import to_json
from .._shared.outbox import Outbox
from .._shared.run_format import run_from_json, run_to_json
from .._shared.values import CannotStore, ValueWriter, read_values
from ..stores._calls import KEPT_PHASES, CallRow
from .call_client import CallClient
from .call_format import decode_arguments
from .rules import StoredCall, runs_before


class KeptCall(NamedTuple):
    """A kept row, decoded."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any
    last_run: FinishedRun | None
    function: str | None = None
    earlier_runs: tuple[FinishedRun, ...] = ()


def encode_result(result: object, on_fault: Callable[[str], None]) -> str:
    """Write what a body returned. If that cannot be stored, say why, and write `None`."""
    try:
        return "null" if result is None else (writer := ValueWriter()).text(writer.convert(result))
    except CannotStore as fault:
        on_fault(str(fault))
    except Exception as error:  # A lazy value may run the user's code.
        on_fault(f"a value that raised {type(error).__name__} as it was read")
    return "null"


def encode_kept(
    row: CallRow, call: StoredCall | None, last_run: FinishedRun | None, result: str = "null"
) -> str:
    """Write the state of a kept call, which takes over the row's arguments."""
    fields: dict[str, object] = {"last_run": last_run and run_to_json(last_run)}
    if call and call.function:
        earlier = list(map(run_to_json, runs_before(call, last_run)))
        fields |= {"function": call.function, "earlier_runs": earlier}
    return f'{to_json(fields)[:-1]},"args":{row.args},"result":{result}}}'


def decode_kept(row: CallRow) -> KeptCall:
    """Read what `encode_kept` wrote. If that is damaged, raise one of `DAMAGED`."""
    fields = json.loads(row.state)
    args, kwargs = decode_arguments(row._replace(args=to_json(fields["args"])))
    run = fields["last_run"] and run_from_json(fields["last_run"])
    result, function = read_values(to_json(fields["result"])), fields.get("function")
    earlier = tuple(map(run_from_json, fields.get("earlier_runs", ())))
    return KeptCall(args, kwargs, result, run, function and str(function), earlier)


class KeptCallPruner:
    """The deleter of a process's kept calls whose time is up. It works in the outbox."""

    def __init__(self, call_client: CallClient, outbox: Outbox) -> None:
        self._call_client = call_client
        self._outbox = outbox
        self._is_polled = call_client.client.store.poll is not None
        self._others_may_keep = False
        self._first: Micros = NEVER

    def begin(self, keep: Micros | None) -> None:
        """Look soon for what earlier processes have kept, even if the task has no `keep` now."""
        self._others_may_keep |= bool(keep) and self._is_polled
        if keep or self._is_polled:
            self.prune_after(min(keep or NEVER, MINUTE))

    def prune_after(self, delay: Micros) -> None:
        """Delete what is due for that after `delay`, if not before."""
        self._outbox.send_after(self._prune, delay)

    def _prune(self) -> None:
        try:
            first, now = self._purge_some()
        except StoreUnavailable:
            return self.prune_after(MINUTE)
        was_stuck, self._first = first == self._first and first <= now, first
        if first <= now - SECOND and not was_stuck:  # It is behind. Stuck is on a locked row.
            self.prune_after(SECOND // 200)
        elif first != NEVER or self._others_may_keep:
            self.prune_after(min(max(first - now, 0) + SECOND // 2, HOUR))
        return None

    def _purge_some(self) -> tuple[Micros, Micros]:
        """Delete a batch for each task. Return the earliest expiry before that, and the time."""
        call_client = self._call_client
        tasks = call_client.known_tasks()
        now = call_client.time(tasks[0]).now
        found = call_client.read(methodcaller("first_kept", [task.key for task in tasks]))
        for task, wakes in zip(tasks, found, strict=True):
            for phase, wake in zip(KEPT_PHASES, wakes, strict=True):
                if wake <= now:
                    call_client.write(methodcaller("purge", task.key, now, phase))
        return min(map(min, found)), now
