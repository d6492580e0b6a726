"""A process's one way to the documents in its store.

If each job's thread made its own requests, a thousand jobs that fall due together would queue for a
thousand round trips. So changes wait in a queue, and one batch at a time takes all that is waiting.
There is no thread for this. Whichever caller finds no batch in flight sends the next one, so a lone
job pays for no switch between threads. A batch runs only rules, never a user's code.
"""

import sys
import threading
import time
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from .._base.clock import Clock, Deadline
from .._base.errors import SchedulerConfigurationError, SchedulerStateError
from .._base.log_thread import LogThread
from .._base.time import SECOND, format_approximate, micros
from ..stores._store import Store, backend_of, key_in
from .batch import AnyChange, Batch, DocumentLocked
from .connection_pool import ConnectionPool, StoreUnavailable
from .document import Change, Document
from .store_clock import StoreClock, StoreTime
from .turns import Latch

T = TypeVar("T")

_LARGEST_BATCH = 1000
"""Enough changes to spread a round trip over, and few enough to finish within its time limit."""
_LOCK_PATIENCE = 1
_LARGEST_SKEW = 30 * SECOND


class StoreClient:
    """The client for a store's documents, which gathers the changes of all threads into batches."""

    def __init__(self, store: Store, clock: Clock, log_thread: LogThread) -> None:
        backend = backend_of(store)
        self.store = store
        self.clock = clock
        self.lease_length = micros(store.lease)
        self.log = log_thread.log_without_waiting
        self.pool = ConnectionPool(backend, clock, self.log)
        self._log_thread = log_thread
        self._lock = threading.Lock()
        """Guards the queue and `_in_flight`."""
        self._queue: list[AnyChange] = []
        self._in_flight: Latch | None = None
        self._logged_skew = False
        self.store_clock = StoreClock(clock, backend.has_clock, self.lease_length)
        self.has_heartbeat: bool | None = None
        """Whether this process writes a heartbeat. `None` if it runs no schedule at all."""

    @property
    def clock_warning(self) -> str | None:
        """The sentence for a store whose clock is far from this host's."""
        if abs(skew := self.store_clock.skew) < _LARGEST_SKEW:
            return None
        direction, effect = ("ahead of", "early") if skew > 0 else ("behind", "late")
        return (
            f"The clock of the store {self.store} is {format_approximate(abs(skew))} "
            f"{direction} this host's, so at= and cron times come that much too {effect} here. "
            "Synchronize both clocks."
        )

    def keep_connections(self) -> None:
        """Keep connections open between requests, even in a process that runs no jobs."""
        uwsgi = sys.modules.get("uwsgi")  # uWSGI's master forks without running at-fork hooks.
        if not (uwsgi and hasattr(uwsgi, "worker_id") and uwsgi.worker_id() == 0):
            self.pool.keep_connections(True)

    def apply(self, changes: Sequence[AnyChange]) -> None:
        """Make the changes, and return when each is done or has its `error`.

        Another process's batch locks a row for a moment, so a locked row is tried again.
        """
        outage, wait, deadline = self.pool.outage, 0.002, None
        while True:
            self.apply_once(changes)
            changes = [each for each in changes if isinstance(each.error, DocumentLocked)]
            if not changes or not (deadline := deadline or Deadline(_LOCK_PATIENCE)).left():
                break
            time.sleep(wait := wait * 2)
            for change in changes:
                change.done, change.refused = False, None
        if self.pool.outage != outage:
            self._log_thread.catch_up()

    def apply_or_raise(self, changes: Sequence[AnyChange]) -> None:
        """Do as `apply`, and raise if the store is unavailable."""
        self.apply(changes)
        for change in changes:
            if isinstance(change.error, StoreUnavailable):
                raise change.error

    def apply_for_user(self, job: str, change: Change[Any, T]) -> T:
        """Make a change that a user has asked for in a job's record, or raise with the reason."""
        self.apply([change])
        if isinstance(change.error, SchedulerConfigurationError | DocumentLocked):
            kind = SchedulerConfigurationError if change.document.damage else SchedulerStateError
            raise kind(change.document.problem(job, self.clock.monotonic_us()))
        if change.error is not None:
            raise change.error
        return change.result

    def read_time(self) -> StoreTime:
        """Return the store's time. Now and then that takes a read."""
        document = Document[dict[str, str]](
            key_in(self.store, "\ttime"), lambda *_: {}, lambda _: ("", None)
        )
        return self.store_clock.now(lambda: self.apply_or_raise([document.read()]))

    def recheck_locks(self, documents: Iterable[Document[Any]]) -> None:
        """Find out whether documents that were locked still are, which only a write can show."""
        locked = [each for each in documents if each.locked_since is not None]
        self.apply_once([Change(each, lambda *_: None, must_write=True) for each in locked])

    def apply_once(self, changes: Sequence[AnyChange]) -> None:
        """Make the changes as `apply` does, but never wait for a locked row or for the log."""
        with self._lock:
            self._queue += changes
            # In an outage one batch at a time tries the store, and the rest fail at once.
            outage = self.pool.outage
            if outage and (self._in_flight or self.clock.monotonic_us() < self.pool.retry_at):
                self._fail_queued(outage)
        for change in changes:
            while not change.done:
                self._send_or_wait(change)

    def _send_or_wait(self, change: AnyChange) -> None:
        """Send the next batch or, if one is in flight, wait for its end."""
        ours, batch = Latch(), []
        try:
            with self._lock:
                if change.done:
                    return
                if theirs := self._in_flight:
                    turn = theirs.take_turn(change.urgent)
                else:
                    self._in_flight, batch = ours, self._take_batch()
            if theirs:
                with turn:
                    return
            self._send(batch)
        finally:
            if self._in_flight is ours:
                with self._lock:
                    self._queue[:0] = [each for each in batch if not each.done]
                    self._in_flight = None
                ours.open()

    def _take_batch(self) -> list[AnyChange]:
        batch: dict[str, AnyChange] = {}
        queue, self._queue = sorted(self._queue, key=lambda each: not each.urgent), []
        for change in queue:
            if len(batch) < _LARGEST_BATCH and change.document.key not in batch:
                batch[change.document.key] = change
            else:
                self._queue.append(change)
        return list(batch.values())

    def _send(self, changes: list[AnyChange]) -> None:
        # Only a write ends an outage: a store may be able to read and not to write.
        batch = Batch(changes, self.clock, self._note_time, must_write=bool(self.pool.outage))
        try:
            self.pool.use(batch.send)
        except StoreUnavailable as error:
            _fail(changes, str(error))
            with self._lock:
                self._fail_queued(str(error))

    def _note_time(self, time: StoreTime) -> None:
        self.store_clock.note_read(time)
        if not self._logged_skew and (warning := self.clock_warning):
            self._logged_skew = True
            self.log.emit("WARNING", "{}", warning)

    def _fail_queued(self, outage: str) -> None:
        _fail([each for each in self._queue if not each.urgent], outage)
        self._queue = [each for each in self._queue if each.urgent]


def _fail(changes: Sequence[AnyChange], outage: str) -> None:
    for change in changes:
        if not change.done:
            change.error, change.done = StoreUnavailable(outage), True
