"""Waiting for other processes to release the leases of jobs."""

import threading
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

from .._base.time import SECOND, Micros
from .._rules.record import Lease, Record
from .._shared.document import Change, Document
from .._shared.shared_store import SharedStore
from .._shared.store_clock import StoreTime

_WOKEN_TOGETHER = 8


class _Awaited(NamedTuple):
    """Another process's lease, and how to wake the job that waits for it."""

    token: str
    wake: Callable[[], None]


class LeaseWatcher:
    """The watcher of other processes' leases that jobs in this process are waiting for.

    It reads them all in one batch, on the outbox's thread.
    """

    def __init__(self, shared: SharedStore) -> None:
        self._client = shared.client
        self._outbox = shared.outbox
        self._lock = threading.Lock()
        """Guards the two attributes below."""
        self._awaited: dict[Document[Record], _Awaited] = {}
        self._freed: dict[Document[Record], _Awaited] = {}
        """Jobs to wake. Each wakes the next, or thousands would fight for the GIL at once."""

    def wake_when_free(
        self, document: Document[Record], lease: Lease, time: StoreTime, wake: Callable[[], None]
    ) -> None:
        """Call `wake` once another process's lease is released or has expired."""
        with self._lock:
            self._awaited[document] = _Awaited(lease.token, wake)
        self._outbox.send_by(self._check_all, _next_check(lease, time))

    def stop_waiting(self, document: Document[Record]) -> bool:
        """Undo `wake_when_free`, and tell whether the lease was still awaited."""
        with self._lock:
            self._freed.pop(document, None)
            self._wake_freed(1)
            return self._awaited.pop(document, None) is not None

    def _check_all(self) -> None:
        with self._lock:
            awaited = self._awaited.copy()
        self._client.apply_once(reads := [document.read() for document in awaited])
        with self._lock:
            for read in reads:
                if self._awaited.get(read.document) is not awaited[read.document]:
                    continue  # That job has stopped waiting meanwhile.
                if lease := self._still_held(read, awaited[read.document].token):
                    self._outbox.send_by(self._check_all, _next_check(lease, read.snapshot.time))
                else:
                    self._freed[read.document] = self._awaited.pop(read.document)
            self._wake_freed(_WOKEN_TOGETHER)

    def _still_held(self, read: Change[Record, None], token: str) -> Lease | None:
        lease = read.snapshot.value.lease if read.succeeded else None
        if lease is None or lease.token != token:
            return None
        has_expired = (
            read.snapshot.time.now >= lease.until and self._client.store_clock.may_take_over
        )
        return None if has_expired else lease

    def _wake_freed(self, count: int) -> None:
        for document in list(islice(self._freed, count)):
            self._freed.pop(document).wake()


def _next_check(lease: Lease, time: StoreTime) -> Micros:
    """Return when to read a lease again: soon, as most runs are short, then less often."""
    age, left = time.now - lease.started, lease.until - time.now
    interval = min(max(age, SECOND // 50), max(age // 8, SECOND // 2), SECOND)
    return time.answered + (min(interval, left) if left > 0 else interval)
