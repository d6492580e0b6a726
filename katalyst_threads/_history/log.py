"""Writing and reading the long history.

A job's thread only appends its entry to a list. The outbox writes all the jobs' entries together,
five times a second at most.
"""

import secrets
import threading
from collections import Counter, deque
from collections.abc import Iterator
from itertools import islice

from .._base.time import MINUTE, SECOND, Micros
from .._rules.record import FinishedRun
from .._shared.connection_pool import RETRY_INTERVAL, StoreRefused, StoreUnavailable
from .._shared.shared_store import SharedStore
from ..stores._runs import RunFilter, RunRow
from ..stores._store import key_in
from .entries import decode_entry, encode_entry
from .pruner import HistoryPruner

_SAVE_INTERVAL = SECOND // 5
_MOST_UNSAVED, _LARGEST_BATCH = 100_000, 4096
_FIRST_PAGE, _LATER_PAGES = 50, 500


class HistoryLog:
    """One process's way to the long history. Each name has `most` entries at most."""

    def __init__(self, shared: SharedStore, most: int) -> None:
        self.outbox = shared.outbox
        self.pruner = HistoryPruner(shared, most)
        self.refusal: str | None = None
        """Why the history cannot be written, although the store works."""
        self._client = shared.client
        self._most = most
        self._writer = secrets.token_hex(4)
        self._unsaved: deque[tuple[str, FinishedRun]] = deque(maxlen=_MOST_UNSAVED)
        self._is_due = False
        self._saving = threading.Lock()
        """Guards `_in_flight`, and is held while it is written."""
        self._in_flight: list[RunRow] = []
        self._logged_overflow = False
        shared.outbox.send_at_end(self._save_quietly)

    def add(self, name: str, run: FinishedRun) -> None:
        """Have an entry written soon."""
        self._unsaved.append((name, run))
        if not self._is_due:
            self._save_after(_SAVE_INTERVAL)

    def read(self, name: str, keep: Micros, wanted: RunFilter) -> Iterator[FinishedRun]:
        """Iterate over a job's entries, newest first, with this process's latest."""
        self._save_quietly()
        self._client.read_time()
        since = max(wanted.since, self._client.store_clock.estimate() - keep)
        rows = self._rows(wanted._replace(job=key_in(self._client.store, name), since=since))
        yield from filter(None, map(decode_entry, islice(rows, self._most)))

    def _rows(self, wanted: RunFilter) -> Iterator[RunRow]:
        size = _FIRST_PAGE
        while True:
            page = self._page(wanted, size)
            yield from page
            if len(page) < size:
                break
            wanted, size = wanted._replace(before=(page[-1].started, page[-1].id)), _LATER_PAGES
        if self.refusal:
            raise StoreRefused(self.refusal)

    def _page(self, wanted: RunFilter, size: int) -> list[RunRow]:
        return self._client.pool.read(lambda connection: connection.run_table.page(wanted, size))

    def _save_after(self, delay: Micros) -> None:
        self._is_due = True
        self.outbox.send_after(self._save_quietly, delay)

    def _save_quietly(self) -> None:
        """Write all that is unsaved. What fails is tried again later."""
        self._is_due = False
        try:
            with self._saving:
                for _ in range(len(self._unsaved) // _LARGEST_BATCH + 1 + bool(self._in_flight)):
                    self._save_batch()
        except StoreRefused as error:
            if not self.refusal:
                self._client.log.emit("ERROR", "No history is kept. {error}", error=str(error))
            self.refusal = str(error)
            self._save_after(MINUTE)
        except StoreUnavailable:
            self._save_after(RETRY_INTERVAL)
        if len(self._unsaved) == _MOST_UNSAVED and not self._logged_overflow:
            self._logged_overflow = True
            template = (
                "Over {:,} entries of the history wait for the store. The oldest are dropped."
            )
            self._client.log.emit("WARNING", template, _MOST_UNSAVED)

    def _save_batch(self) -> None:
        # Rows are kept as they were sent, so that a write whose reply was lost adds none twice.
        if not self._in_flight:
            entries = [
                self._unsaved.popleft() for _ in range(min(len(self._unsaved), _LARGEST_BATCH))
            ]
            keys = {name: key_in(self._client.store, name) for name in dict(entries)}
            self._in_flight = [encode_entry(keys[name], run, self._writer) for name, run in entries]
        if rows := self._in_flight:
            self._client.pool.use(lambda connection: connection.run_table.add(rows), urgent=False)
            self._in_flight, self.refusal = [], None
            self.pruner.note_added(Counter(row.job for row in rows))
