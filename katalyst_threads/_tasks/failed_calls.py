"""A task's failed calls, many at a time: listing them, running them again and removing them."""

from collections.abc import Callable, Iterator
from itertools import islice
from operator import methodcaller

from .._base.time import SECOND, Micros
from .._base.validation import refuse
from .._jobs.reports import Call
from ..stores._calls import FAILED, CallRow, Position
from .call_client import CallClient
from .call_report import as_call, runs_of
from .state import TaskState

_BATCH = 200
_CLOCK_ERROR = SECOND
"""How far two processes' estimates of the store's time may differ."""


def has_error(text: str | None, wanted: str) -> bool:
    """Tell whether an error contains some words, in any letter case and with any spacing."""
    return " ".join(wanted.casefold().split()) in " ".join((text or "").casefold().split())


class FailedCalls:
    """One task's failed calls."""

    def __init__(self, task: TaskState, call_client: CallClient) -> None:
        self._task = task
        self._call_client = call_client

    def page(self, after: Position | None, size: int) -> dict[Position, Call]:
        """Return the oldest that follow a position, without their arguments, in one request."""
        task = self._task
        rows = self._call_client.read(methodcaller("page", task.key, FAILED, after, size))
        now = self._call_client.time(task).now
        calls = {Position(row.wake, row.revision): as_call(task.name, row, now) for row in rows}
        return {position: call for position, call in calls.items() if call}

    def clear(
        self, error: object, *, retry: bool, on_progress: Callable[[int], object] = lambda _: None
    ) -> int:
        """Run again or remove those with that error, a batch at a time, and return how many."""
        if not (error is None or (isinstance(error, str) and error.strip())):
            wanted = "some words of the error, or None for every failed call"
            raise refuse(f'Task "{self._task.name}": error', wanted, error)
        call_client, task, count = self._call_client, self._task, 0
        rows = self._failed_so_far(error or "", call_client.time(task).now)
        while batch := list(islice(rows, _BATCH)):
            due = call_client.time(task).now if retry else None
            count += call_client.write(methodcaller("clear_failed", task.key, batch, due))
            if due is not None:
                call_client.has_seen_priorities |= any(row.lane for row in batch)
                call_client.offer(task, due)
            on_progress(count)
        return count

    def _failed_so_far(self, error: str, now: Micros) -> Iterator[CallRow]:
        """A call that is run again may fail again, and so come up a second time."""
        seen: set[str] = set()
        for row in self._call_client.rows(self._task, FAILED):
            run = next(reversed(runs_of(row)), None)
            is_old = row.revision not in seen and not (run and run.started > now + _CLOCK_ERROR)
            if is_old and row.wake > now and has_error(run.error if run else None, error):
                seen.add(row.revision)
                yield row
