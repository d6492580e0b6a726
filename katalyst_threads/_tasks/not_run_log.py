"""Summing up the calls that were not run, as a backlog may hold thousands with the same fault."""

import threading
from enum import Enum

from .._base.log import Log
from .._base.time import MINUTE
from .._shared.outbox import Outbox

_LOGGED_SINGLY = 3
_SUMMED_FOR = MINUTE


class Obstacle(Enum):
    """Why a call that was claimed is not run, as a summary says it."""

    LATE = "they were past max_lateness"
    MISFIT = "their arguments do not fit the task's signature in this process"
    UNKNOWN_SCHEDULE = "this process cannot follow their schedules"
    DAMAGED = "their rows in the store are damaged"
    LOST = "their runs were lost"


class NotRunLog:
    """A count of the calls that were not run in the last minute, by task and obstacle."""

    def __init__(self, outbox: Outbox, log: Log) -> None:
        self._outbox = outbox
        self._log = log
        self._lock = threading.Lock()
        self._counts: dict[tuple[str, Obstacle, bool], int] = {}

    def sums_up(self, task: str, obstacle: Obstacle, has_failed: bool) -> bool:
        """Count a call that was not run, and tell whether to log it only in the summary.

        The first few of each kind get a log line of their own.
        """
        with self._lock:
            kind = (task, obstacle, has_failed)
            count = self._counts[kind] = self._counts.get(kind, 0) + 1
        self._outbox.send_after(self.write_summaries, _SUMMED_FOR)
        return count > _LOGGED_SINGLY

    def write_summaries(self) -> None:
        """Log how many calls have had no line of their own, and begin to count afresh."""
        with self._lock:
            counts, self._counts = self._counts, {}
        for (task, obstacle, have_failed), count in counts.items():
            if count > _LOGGED_SINGLY:
                level, verb = ("ERROR", "failed") if have_failed else ("WARNING", "did not run")
                template = '{:,} more call(s) of job "{job}" {} in the last minute: {}.'
                self._log.emit(
                    level, template, count - _LOGGED_SINGLY, verb, obstacle.value, job=task
                )
