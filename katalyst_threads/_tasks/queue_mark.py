"""Recording that a task has a due call which waits under a concurrency limit.

That call is not claimed, so its row shows nothing. The mark is in the task's record instead. It
lets every process show the task as queued, and exempts the next call that starts from
`max_lateness`, also after a restart.
"""

from .._base.time import Micros
from .call_client import CallClient
from .history import HistorySaver
from .state import TaskState


class QueueMark:
    """One thread's way to set and clear the mark that its task waits under a concurrency limit."""

    def __init__(self, task: TaskState, call_client: CallClient, histories: HistorySaver) -> None:
        self._task = task
        self._call_client = call_client
        self._histories = histories
        self._since: Micros | None = None

    def set(self) -> None:
        """Mark that this thread waits for a place. An earlier start of the wait is kept."""
        if self._since is None:
            self._since = self._stored() or self._call_client.client.store_clock.estimate()
        if self._task.history.queued_since() is None:
            self._write(self._since)

    def clear(self) -> Micros | None:
        """Note that the wait is over, and return when it began, if there was one."""
        since, self._since = self._since or self._stored(), None
        if self._task.history.queued_since() is not None:
            self._write(0)
        return since

    def _stored(self) -> Micros | None:
        if self._task.history.queued_since() is not None:
            # Read the record again, as another process may have cleared the mark.
            self._call_client.read_records([self._task])
        return self._task.history.queued_since()

    def _write(self, since: Micros) -> None:
        self._task.history.set_queued_since(since)
        self._histories.save_soon(self._task.history)
