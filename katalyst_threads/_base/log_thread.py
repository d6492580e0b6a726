"""Writing log records on a thread of their own, for callers that a sink must not block.

A sink can block for a long time: a network handler, or stderr on a full pipe. A job that logged
while it held a lease would then hold it for as long, and stop that job in every process. So such
records are handed to this thread. The caller still waits for its record, to keep the usual order
of events, but for a second at most, and not at all while the thread is behind.
"""

import threading
from collections import deque
from collections.abc import Callable
from contextvars import copy_context
from functools import partial

from .clock import Deadline, Waiter
from .errors import SchedulerStateError
from .log import Log, deliver_now

_PATIENCE = 1
_MOST_QUEUED = 10_000


class LogThread:
    """A queue of records, and a thread that lasts only while the queue has any."""

    def __init__(self, direct: Log) -> None:
        self.log = Log(direct.logger, self._queue_and_wait)
        """A log whose callers wait up to a second for each record to be written."""
        self.log_without_waiting = Log(direct.logger, self._queue_record)
        self._direct = direct
        self._lock = threading.Lock()
        self._queue: deque[Callable[[], object]] = deque()
        self._thread: threading.Thread | None = None
        self._writing = self._behind = False
        self._dropped = 0

    def catch_up(self) -> None:
        """Wait up to a second for the records that are queued now."""
        if self._writing:
            self._queue_and_wait(lambda: None)

    def finish(self, deadline: Deadline) -> None:
        """Wait for the queue to empty, until the deadline clamped to between 0.5 and 5 seconds."""
        if (thread := self._thread) and thread is not threading.current_thread():
            thread.join(deadline.limited_to(0.5, 5).left())

    def _queue_and_wait(self, write: Callable[[], object]) -> None:
        written = threading.Event()

        def write_and_tell() -> None:
            deliver_now(write)
            written.set()

        self._queue_record(write_and_tell)
        if not (self._behind or written.wait(_PATIENCE)):
            with self._lock:
                self._behind = self._writing

    def _queue_record(self, write: Callable[[], object]) -> None:
        with self._lock:
            if self._behind and len(self._queue) >= _MOST_QUEUED:
                self._dropped += 1
                return
            if self._writing or self._start_thread():
                # Filters and handlers may read the caller's context variables.
                self._queue.append(partial(copy_context().run, write))
                return
        deliver_now(write)

    def _start_thread(self) -> bool:
        try:
            self._thread = Waiter("katalyst-log").start(partial(self._write_all, self._thread))
        except SchedulerStateError:  # The process is out of threads, or is exiting.
            return False
        self._writing = True
        return True

    def _write_all(self, previous: threading.Thread | None) -> None:
        if previous:
            # The previous thread is about to end. Join it here, so that `finish` need join only the
            # latest.
            previous.join()
        while write := self._next():
            deliver_now(write)

    def _next(self) -> Callable[[], object] | None:
        with self._lock:
            if self._queue:
                return self._queue.popleft()
            if dropped := self._dropped:
                self._dropped = 0
                template = "{} log record(s) were dropped, because a log sink was blocked"
                return partial(self._direct.emit, "WARNING", template, dropped)
            self._writing = self._behind = False
            return None
