"""A task's pause, counts and history, as one process sees them.

If every call updated the task's record, all processes would fight over that one row. So each
process collects its runs, and adds them as a batch five times a second at most. The record keeps
the id of each process's latest batch, so a batch whose reply was lost is not added twice.
"""

import itertools
import secrets
import threading
from collections.abc import Callable, Sequence

from .._base.time import SECOND, Micros
from .._rules.failures import Failures
from .._rules.record import FinishedRun, Tally
from .._shared.batch import AnyChange
from .._shared.connection_pool import RETRY_INTERVAL
from .._shared.document import Change, Document, raise_faults
from .._shared.shared_store import SharedStore
from .._shared.stored_failures import StoredFailures, save_failures
from .record_format import TaskRecord, decode_task, encode_task
from .run_batch import RunBatch

_SAVE_INTERVAL = SECOND // 5


class TaskHistory:
    """One task's record in the store, and this process's runs that are not in it yet."""

    def __init__(self, key: str) -> None:
        self.document = Document(f"{key}\ttask", self._decode, encode_task)
        self.failures = StoredFailures(f"{key}\ttask")
        self.starts_paused = False
        """Whether the task counts as paused until it has a record."""
        self._writer = secrets.token_hex(5)
        self._batch_numbers = itertools.count()
        self._lock = threading.Lock()
        """Guards the three attributes below."""
        self._open: RunBatch | None = None
        self._sealed: RunBatch | None = None
        """The batch that is being written, or whose write has failed."""
        self._last_number = 0

    @property
    def paused(self) -> bool:
        """Whether the task was paused when its record was last seen."""
        seen = self.document.last_seen
        return (
            bool(seen.value.tally.paused)
            if seen and seen.version is not None
            else self.starts_paused
        )

    @property
    def has_unsaved(self) -> bool:
        """Whether there is anything to write."""
        return bool(self._open or self._sealed or self.failures.unsaved)

    def start_run(self, now: Micros, is_first_attempt: bool) -> int:
        """Note that a call starts, and return the run's number, as far as this process can tell."""
        seen = self.document.last_seen
        with self._lock:
            batch = self._batch()
            batch.last_started = max(batch.last_started, now)
            known = max(self._last_number, seen.value.tally.runs if seen else 0)
            self._last_number = max(known + is_first_attempt, 1)
            return self._last_number

    def add(self, run: FinishedRun, *, given_up_at: Micros | None, has_failed: bool) -> None:
        """Count a finished run. `has_failed` says that it has left a failed call."""
        with self._lock:
            (batch := self._batch()).add(run)
            if given_up_at is not None:
                batch.given_up = (run.scheduled, given_up_at)
            if has_failed:
                batch.call_failed_at = max(batch.call_failed_at, run.started)

    def add_retry(self, attempt: FinishedRun) -> None:
        """Count a failed attempt that is tried again."""
        with self._lock:
            self._batch().add_retry(attempt)

    def set_queued_since(self, since: Micros) -> None:
        """Note since when a due call has waited under a limit. 0 means none waits."""
        with self._lock:
            self._batch().queued_since = since

    def queued_since(self, outlasts_starts: bool) -> Micros | None:
        """Return since when a due call has waited under a limit, in any process."""
        with self._lock:
            for batch in (self._open, self._sealed):
                if batch and batch.queued_since is not None:
                    return batch.queued_since or None
        seen = self.document.last_seen
        is_queued = seen and (outlasts_starts or seen.value.is_queued)
        return (seen.value.queued_since or None) if seen and is_queued else None

    def add_skipped(self) -> None:
        """Count a tick that was too late to run."""
        with self._lock:
            self._batch().tally.skipped += 1

    def write(self) -> Change[TaskRecord, None] | None:
        """Return the change that saves the oldest unsaved batch, if there is one."""
        with self._lock:
            if self._sealed is None:
                self._sealed, self._open = self._open, None
            return Change(self.document, self._sealed.write_to) if self._sealed else None

    def note_written(self) -> None:
        """Note that the change from `write` has been made."""
        with self._lock:
            assert self._sealed is not None
            if self._sealed.written:
                self.failures.add(*self._sealed.written)
            self._sealed = None

    def with_unsaved(self) -> tuple[TaskRecord, Failures]:
        """Return the record as last seen, with this process's unsaved runs. Does no I/O."""
        with self._lock:
            seen = self.document.last_seen
            record = seen.value.copy() if seen else TaskRecord()
            failures = self.failures.last_seen(record.tally, None)
            unsaved = [*self.failures.unsaved]
            for batch in filter(None, (self._sealed, self._open)):
                unsaved += batch.add_to(record)
        record.tally.paused = self.paused
        failures.update([*record.tally.history, *unsaved])
        return record, failures

    def _decode(self, text: str | None, extra: str | None) -> TaskRecord:
        if text is None:
            return TaskRecord(Tally(paused=self.starts_paused))
        return decode_task(text, extra)

    def _batch(self) -> RunBatch:
        if self._open is None:
            self._open = RunBatch(self._writer, f"{self._writer}{next(self._batch_numbers):x}")
        return self._open


class HistorySaver:
    """The writer of the histories of all of a process's tasks, which it saves in one batch."""

    def __init__(self, shared: SharedStore) -> None:
        self._client = shared.client
        self._outbox = shared.outbox
        self._unsaved: dict[TaskHistory, None] = {}
        self._saved_at = -_SAVE_INTERVAL
        self._saving = threading.Lock()

    def save_soon(self, history: TaskHistory, delay: Micros = 0) -> None:
        """Have the outbox save a history that has just changed."""
        if history not in self._unsaved:
            self._unsaved[history] = None
            soonest = self._client.clock.monotonic_us() + delay
            self._outbox.send_by(self._save_once, max(soonest, self._saved_at + _SAVE_INTERVAL))

    def save_now(self) -> None:
        """Save all histories on this thread, as a task ends. What fails is tried again later."""
        for _ in range(2):  # A batch that failed earlier has to go before the latest.
            self._save(self._client.apply)

    def _save_once(self) -> None:
        self._save(self._client.apply_once)

    def _save(self, apply: Callable[[Sequence[AnyChange]], None]) -> None:
        with self._saving:
            self._saved_at = self._client.clock.monotonic_us()
            histories = list(self._unsaved.copy())
            # Unmark them before writing, so that a run which ends meanwhile schedules another save.
            for history in histories:
                del self._unsaved[history]
            try:
                self._write(histories, apply)
            finally:
                delay = RETRY_INTERVAL if self._client.pool.outage else 0
                for history in histories:
                    if history.has_unsaved and not history.document.damage:
                        self.save_soon(history, delay)

    def _write(
        self, histories: list[TaskHistory], apply: Callable[[Sequence[AnyChange]], None]
    ) -> None:
        writes = {history: change for history in histories if (change := history.write())}
        apply(list(writes.values()))
        for history, change in writes.items():
            if change.succeeded:
                history.note_written()
        seen = [
            (each.failures, each.document.last_seen) for each in histories if each.failures.unsaved
        ]
        save_failures(self._client, [(own, at.value.tally, None) for own, at in seen if at])
        raise_faults(list(writes.values()))
