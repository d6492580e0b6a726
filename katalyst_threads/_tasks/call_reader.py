"""Looking up, listing and waiting for one task's calls."""

import functools
import time
from collections.abc import Callable, Iterator, Mapping
from operator import methodcaller
from typing import NamedTuple, TypeAlias

import attrs

from .._base.clock import Deadline
from .._base.errors import JobNotFoundError, SchedulerConfigurationError, SchedulerStateError, show
from .._base.time import Duration, Micros
from .._engine.ledger import RunId
from .._engine.run_context import current_run
from .._jobs.reports import Call, Progress
from .._shared.transactions import open_transaction, uncommitted_change
from ..stores._calls import CANCELLED, FAILED, KEPT_PHASES, RUNNING, SUCCEEDED, WAITING, CallRow
from ..stores._store import backend_of, key_in
from .call_format import is_made_here_since, new_id
from .call_options import check_key
from .call_report import as_call
from .control import TaskSource
from .mistakes import Warnings
from .state import TaskState

_PHASES_OF = {
    None: (RUNNING, WAITING, FAILED),
    "running": (RUNNING,),
    "waiting": (RUNNING, WAITING),  # A call that replaces a running one waits in a RUNNING row.
    "failed": (FAILED,),
    "succeeded": (SUCCEEDED,),
    "cancelled": (CANCELLED,),
}
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.002, 0.2

_ReadProgress: TypeAlias = Callable[[], Mapping[RunId, Progress]]


class FoundCall(NamedTuple):
    """A call, and the row that it was read from."""

    call: Call
    row: CallRow


class CallReader:
    """The reader of one task's calls."""

    def __init__(
        self,
        task: TaskState,
        source: TaskSource,
        warnings: Warnings,
        has_keep: bool,
        read_progress: _ReadProgress,
    ) -> None:
        self._task = task
        self._what = f'Task "{task.name}":'
        self._call_client, self._writer, self._bulk = source.call_client, source.writer, source.bulk
        self._warnings = warnings
        self._has_keep = has_keep
        self._read_progress = read_progress

    def key(self, given: object) -> str:
        """Check a user's key, and return it as text."""
        self._warnings.check_key(given)
        return check_key(given, self._what)

    def not_found(self, key: str) -> JobNotFoundError:
        """Return the error for a key that no call has."""
        why = (
            "It may have finished, or been unscheduled"
            if self._has_keep
            else "A one-off call is removed once it has succeeded"
        )
        return JobNotFoundError(
            f'Task "{self._task.name}" has no call with the key {show(key)}. {why}; '
            "schedule it again."
        )

    def get(self, given: object) -> Call | None:
        """Look a call up."""
        row = self._call_client.get(self._task, self.key(given))
        return self._as_call(row, self._now(), self._read_progress)

    def tasks_with(self, given: object, tasks: list[str]) -> set[str]:
        """Return those of any tasks that have a call with this key, in one request."""
        store, key = self._call_client.client.store, self.key(given)
        rows = self._call_client.peek([(key_in(store, task), key) for task in tasks])
        return {task for task, row in zip(tasks, rows, strict=True) if row}

    def as_seen_here(self, task: str, key: str) -> FoundCall | None:
        """Look up a call of any task, even if this thread's transaction or `bulk()` holds it."""
        store = self._call_client.client.store
        task_key = key_in(store, task)
        if change := self._bulk.gathered_change(task_key, key) or uncommitted_change(task_key, key):
            row: CallRow | None = self._writer.as_put(change).row
        elif not (row := self._call_client.read(methodcaller("get", task_key, key))):
            # Django does not report a transaction that the app commits by hand.
            transaction = open_transaction(None, backend_of(store), self._what)
            table = transaction and self._writer.table_in(transaction)
            row = table.get(task_key, key) if table else None
        call = as_call(task, row, self._now())
        return FoundCall(call, row) if call and row else None

    def wait(self, given: object, timeout: Duration | None) -> Call | None:
        """Poll until a call has ended, or the time is up."""
        key, deadline, pause = self.key(given), Deadline(timeout), _SHORTEST_PAUSE
        self._check_wait_can_end(key)
        while True:
            (row,) = self._call_client.peek([(self._task.key, key)])
            if not (row and row.args) or row.phase in (FAILED, *KEPT_PHASES):
                if (call := self.get(key)) is None:
                    raise self.not_found(key)
                if call.state not in ("waiting", "running"):
                    return call
            if (left := deadline.left()) == 0:
                return None
            current_run().raise_if_cancelled()
            time.sleep(pause if left is None else min(pause, left))
            pause = min(1.5 * pause, _LONGEST_PAUSE)

    def in_state(self, state: object, *, with_args: bool = False) -> Iterator[Call]:
        """Check `state` now, and read the calls as they are asked for."""
        wanted = None if state is None else str(state).strip().lower()
        if wanted not in _PHASES_OF:
            raise SchedulerConfigurationError(
                f"{self._what} state must be {', '.join(map(repr, filter(None, _PHASES_OF)))} or "
                f"None; got {show(state)}."
            )
        calls = self._read(_PHASES_OF[wanted], with_args)
        return (call for call in calls if wanted in (None, call.state))

    def _check_wait_can_end(self, key: str) -> None:
        if not self._has_keep:
            raise SchedulerConfigurationError(
                f"{self._what} wait needs keep= on the task, as a call that succeeds is otherwise "
                "removed at once."
            )
        if self._bulk.gathered_change(self._task.key, key) or uncommitted_change(
            self._task.key, key
        ):
            raise SchedulerStateError(
                f"{self._what} call {show(key)} cannot run until the transaction or bulk() block "
                "that holds it has ended. Wait for it after that."
            )

    def _read(self, phases: tuple[int, ...], with_args: bool) -> Iterator[Call]:
        moment = self._call_client.client.store_clock.moment
        now, began = self._now(), new_id(moment().wall)
        read_progress = functools.cache(self._read_progress)
        held: list[Call] = []  # These wait in a running row, and belong among the waiting.
        for phase in phases:
            # A loop that postpones each call would otherwise meet it again, and never end.
            rows = self._call_client.rows(self._task, phase, with_args=with_args)
            rows = (e for e in rows if not is_made_here_since(began, e.revision, moment().wall))
            for call in filter(None, (self._as_call(row, now, read_progress) for row in rows)):
                if phase == RUNNING and call.state == "waiting":
                    held = sorted([*held, call], key=_soonest)
                    continue
                while held and phase != RUNNING and _soonest(held[0]) <= _soonest(call):
                    yield held.pop(0)
                yield call
        yield from held

    def _as_call(
        self, row: CallRow | None, now: Micros, read_progress: _ReadProgress
    ) -> Call | None:
        call = as_call(self._task.name, row, now)
        if row and call and call.state == "running":
            progress = read_progress().get(RunId(self._task.name, row.token, row.key))
            return attrs.evolve(call, progress=progress)
        return call

    def _now(self) -> Micros:
        return self._call_client.time(self._task).now


def _soonest(call: Call) -> float:
    return call.next_run_at.timestamp() if call.next_run_at else float("inf")
