"""Making many changes in two round trips: one to read their documents, and one to write them."""

import secrets
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .._base.clock import Clock
from .._base.errors import SchedulerConfigurationError, SchedulerStateError
from ..stores._store import Connection, KeysRefused, Row, Write
from .document import HEARTBEAT_MARK, Change, Document, Snapshot
from .store_clock import StoreTime

AnyChange: TypeAlias = Change[Any, Any]

_MISSING = Row(None, None)


class DocumentLocked(SchedulerStateError):
    """The error for a document whose row another transaction has locked."""


class Batch:
    """Changes to different keys that are sent together. One that fails affects no other."""

    def __init__(
        self,
        changes: Sequence[AnyChange],
        clock: Clock,
        on_store_time: Callable[[StoreTime], None],
        *,
        must_write: bool,
    ) -> None:
        self._changes = changes
        self._clock = clock
        self._on_store_time = on_store_time
        self._must_write = must_write
        self._writes: dict[AnyChange, tuple[Write, Snapshot[Any]]] = {}

    def send(self, connection: Connection) -> None:
        """Read, apply the rules and write. A change that is not `done` afterwards met a conflict.

        If the connection fails, this may be called again with another.
        """
        changes = [each for each in self._changes if not each.done]
        to_read = [each for each in changes if not (each.skip_read and each.document.last_seen)]
        if to_read:
            self._read(connection, to_read)
        self._writes = {}
        for change in changes:
            if not change.done:
                self._apply_rule(change)
        if self._writes:
            self._write(connection)

    def _read(self, connection: Connection, changes: list[AnyChange]) -> None:
        asked = self._clock.monotonic_us()
        keys = [key for each in changes for key in (each.document.key, each.document.extra_key)]
        try:
            rows, now = connection.read([key for key in keys if key])
        except KeysRefused as refusal:
            for change in changes:
                if why := refusal.reasons.get(change.document.key):
                    change.document.damage = f"{why}."
                    self._finish(change, SchedulerConfigurationError(change.document.damage))
            return self._read(connection, [each for each in changes if not each.done])
        now = self._clock.wall_us() if now is None else now
        time = StoreTime(now, asked, self._clock.monotonic_us())
        self._on_store_time(time)
        for change in changes:
            document, row = change.document, rows.get(change.document.key, _MISSING)
            try:
                _update(document, row, rows.get(document.extra_key or "", _MISSING).text, time)
            except Exception as error:
                document.damage = str(error)
                self._finish(change, SchedulerConfigurationError(document.damage))
                continue
            if change.unconfirmed and change.snapshot.version == row.version:
                self._finish(change)  # It was written, and only the reply was lost.
            elif change.refused and change.refused.version == row.version:
                # The version matched and yet the write was refused, so the row was locked.
                document.locked_since = document.locked_since or time.answered
                self._finish(change, DocumentLocked())
        return None

    def _apply_rule(self, change: AnyChange) -> None:
        document = change.document
        assert document.last_seen is not None
        before = change.snapshot = document.last_seen
        value, time = before.value, before.time
        try:
            if change.rule:
                value = value.copy()
                change.result = change.rule(value, time.now)
            must_write = change.must_write or (self._must_write and not self._writes)
            if must_write or value != before.value:
                text, extra = document.encode(value)
                marked = (
                    before.has_heartbeat
                    if document.has_heartbeat is None
                    else document.has_heartbeat
                )
                version = secrets.token_hex(8) + HEARTBEAT_MARK * marked
                write = Write(document.key, before.version, version, text)
                if document.extra_key and hash(extra) != before.text_hashes[1]:
                    write = write._replace(extra_key=document.extra_key, extra_text=extra or "")
                self._writes[change] = (write, before)
                change.snapshot = Snapshot(write.version, value, time, (hash(text), hash(extra)))
            elif change.skip_read:
                change.skip_read = False  # Read after all: no write will verify the cached value.
            else:
                self._finish(change)
        except Exception as error:
            self._finish(change, error)

    def _write(self, connection: Connection) -> None:
        for change in self._writes:
            change.skip_read, change.refused = False, None
        try:
            written = connection.swap([write for write, _ in self._writes.values()])
        except BaseException:
            for change in self._writes:
                change.unconfirmed = True
                if change.rule:
                    change.unconfirmed_results += (change.result,)
            raise
        for change, (write, before) in self._writes.items():
            if write.key in written:
                change.document.last_seen = change.snapshot
                self._finish(change)
            else:
                change.refused = before

    def _finish(self, change: AnyChange, error: Exception | None = None) -> None:
        if change.rule and error is None:
            change.document.locked_since = None
        change.error, change.finished, change.done = error, self._clock.monotonic_us(), True


def _update(document: Document[Any], row: Row, extra: str | None, time: StoreTime) -> None:
    """Note what a read found."""
    seen, hashes = document.last_seen, (hash(row.text), hash(extra or None))
    unchanged = seen and (seen.version, seen.text_hashes) == (row.version, hashes)
    # A missing row is decoded again, because its default can change, as with `start_paused`.
    value = seen.value if seen and unchanged and row.text else document.decode(row.text, extra)
    if not unchanged:
        document.locked_since = None
    document.last_seen, document.damage = Snapshot(row.version, value, time, hashes), None
