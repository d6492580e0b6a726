"""The ends of jobs' runs that may not have reached the store."""

import threading
from functools import partial
from typing import NamedTuple

from .._base.time import Micros
from .._rules import rules
from .._rules.record import FinishedRun, Record
from .._shared.connection_pool import RETRY_INTERVAL
from .._shared.document import Change, Document, all_succeeded
from .._shared.shared_store import SharedStore


class Release(NamedTuple):
    """The arguments of `rules.release`."""

    token: str
    ended: Micros
    run: FinishedRun | None


class PendingReleases:
    """A process's releases whose write is not yet confirmed. Writing one twice does no harm.

    They are kept by the record's key, so that a job finds the releases of a job that it replaced.
    """

    def __init__(self, shared: SharedStore) -> None:
        self._shared = shared
        self._lock = threading.Lock()
        self._by_key: dict[str, dict[Release, Document[Record]]] = {}

    def add(self, document: Document[Record], release: Release) -> None:
        """Keep a release until a write of it is confirmed."""
        with self._lock:
            self._by_key.setdefault(document.key, {})[release] = document

    def of(self, document: Document[Record]) -> list[Release]:
        """List the pending releases of one record."""
        with self._lock:
            return list(self._by_key.get(document.key, ()))

    def confirm(self, document: Document[Record], releases: list[Release]) -> None:
        """Forget releases that are written."""
        with self._lock:
            pending = self._by_key.get(document.key, {})
            for release in releases:
                pending.pop(release, None)
            if not pending:
                self._by_key.pop(document.key, None)

    def write_later(self) -> None:
        """Have the outbox write all pending releases.

        A job's next claim would normally write them, but a job that has ended makes no more claims.
        """
        self._shared.outbox.send_after(self._write_all, RETRY_INTERVAL)

    def _write_all(self) -> None:
        with self._lock:
            pending = {next(iter(each.values())): list(each) for each in self._by_key.values()}
        changes = [Change(each, partial(apply_releases, own)) for each, own in pending.items()]
        self._shared.client.apply_once(changes)
        for change in changes:
            if change.succeeded:
                self.confirm(change.document, pending[change.document])
        if not all_succeeded([each for each in changes if not each.document.damage]):
            self.write_later()


def apply_releases(releases: list[Release], record: Record, now: Micros) -> None:
    """Write releases into a record."""
    for release in releases:
        rules.release(record, *release)
