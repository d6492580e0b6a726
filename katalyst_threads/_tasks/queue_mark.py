"""Recording that a task has a due call which waits under a limit.

That call is not claimed, so its row shows nothing. The mark is in the task's record instead. It
lets every process show the task as queued, and exempts the next call that starts from
`max_lateness`, also after a restart. Under a rate limit the mark *lasts* until no call is due, as
all of them wait for their turns.
"""

from .._base.time import Micros
from .call_client import CallClient
from .history import HistorySaver
from .state import TaskState


class QueueMark:
    """One thread's way to set and clear the mark that its task waits under a limit."""

    def __init__(
        self, task: TaskState, call_client: CallClient, histories: HistorySaver, *, lasts: bool
    ) -> None:
        self._lasts = lasts
        self._task = task
        self._call_client = call_client
        self._histories = histories
        self._since: Micros | None = None

    def set(self) -> None:
        """Mark that this thread waits at its gate. An earlier start of the wait is kept."""
        if self._since is None:
            self._since = self._stored() or self._call_client.client.store_clock.estimate()
        if self._last_seen() is None:
            self._write(self._since)

    def note_start(self) -> Micros | None:
        """Note that a call starts, and return when the wait for that began, if there was one."""
        return (self._since or self._last_seen()) if self._lasts else self.clear()

    def clear(self) -> Micros | None:
        """Note that the wait is over, and return when it began, if there was one."""
        since, self._since = self._since or self._stored(), None
        if self._last_seen() is not None:
            self._write(0)
        return since

    def _stored(self) -> Micros | None:
        if self._last_seen() is not None:
            # Read the record again, as another process may have cleared the mark.
            self._call_client.read_records([self._task])
        return self._last_seen()

    def _last_seen(self) -> Micros | None:
        return self._task.history.queued_since(self._lasts)

    def _write(self, since: Micros) -> None:
        self._task.history.set_queued_since(since)
        self._histories.save_soon(self._task.history)
