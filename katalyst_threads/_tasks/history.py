"""A task's pause, counts and history, as one process sees them.

If every call updated the task's record, all processes would fight over that one row. So each
process collects its runs, and adds them as a batch five times a second at most.
"""

import secrets
import threading
from functools import partial

import attrs

from .._base.time import Micros
from .._rules.failures import Failures
from .._rules.record import HISTORY, SUCCESS, FinishedRun, Progress, Record, Tally
from .._shared.document import Change, Document
from .._shared.store_client import StoreClient
from .._shared.stored_failures import SharedFailures
from .call_format import TaskRecord, decode_task, encode_task

_COUNTS = ("runs", "successes", "failures", "timeouts", "skipped")


@attrs.define
class _Batch:
    """Runs that are not in the record yet. They are numbered from 1 until they are."""

    id: str = attrs.Factory(partial(secrets.token_hex, 6))
    tally: Tally = attrs.Factory(Tally)
    unsuccessful: list[FinishedRun] = attrs.Factory(list)
    last_started: Micros = 0
    given_up: tuple[Micros, Micros] | None = None
    written: list[FinishedRun] = attrs.Factory(list)
    """The unsuccessful runs as the latest write numbered them, whose reply may have been lost."""

    def write_to(self, record: TaskRecord, now: Micros) -> None:
        """The rule that saves it."""
        self.written = self.add_to(record) or self.written

    def add_to(self, record: TaskRecord) -> list[FinishedRun]:
        """Add it, unless that is done. Give its unsuccessful runs with their final numbers."""
        if self.id in record.batches:
            return []
        ours, tally, before = self.tally, record.tally, record.tally.runs
        record.batches = [*record.batches, self.id][-HISTORY:]
        record.last_started = max(record.last_started, self.last_started)
        if self.given_up:
            record.given_up_tick, record.given_up_at = self.given_up
        for name in _COUNTS:
            setattr(tally, name, getattr(tally, name) + getattr(ours, name))
        earlier = 0 if ours.successes else tally.consecutive_failures
        tally.consecutive_failures = earlier + ours.consecutive_failures
        tally.history = [*tally.history, *_renumbered(ours.history, before)][-HISTORY:]
        return _renumbered(self.unsuccessful, before)


class TaskHistory:
    """Any of the task's threads may add to it."""

    def __init__(self, client: StoreClient, key: str) -> None:
        self.document = Document(f"{key}\ttask", self._decode, encode_task)
        self._starts_paused = False
        self.failures = SharedFailures(client, f"{key}\ttask")
        self._client = client
        self._lock = threading.Lock()
        """Guards the two batches and the number."""
        self._open: _Batch | None = None
        self._sealed: _Batch | None = None
        """The batch that is being written, or whose write has failed."""
        self._last_number = 0
        self._saving = threading.Lock()

    @property
    def paused(self) -> bool:
        """Whether the task was paused when its record was last seen."""
        seen = self.document.last_seen
        return bool(seen.value.tally.paused) if seen else self._starts_paused

    def set_starts_paused(self, paused: bool) -> None:
        """Say whether the task is paused for as long as it has no record."""
        if paused != self._starts_paused:
            self._starts_paused = paused
            self.document = Document(self.document.key, self._decode, encode_task)

    @property
    def has_unsaved(self) -> bool:
        """Whether `save` has anything to write."""
        return bool(self._open or self._sealed or self.failures.unsaved)

    def start_run(self, now: Micros, is_first_attempt: bool) -> int:
        """Note that a call starts, and give the run's number, as far as this process can tell."""
        seen = self.document.last_seen
        with self._lock:
            batch = self._batch()
            batch.last_started = max(batch.last_started, now)
            known = max(self._last_number, seen.value.tally.runs if seen else 0)
            self._last_number = max(known + is_first_attempt, 1)
            return self._last_number

    def add(self, run: FinishedRun, *, given_up_at: Micros | None = None) -> None:
        """Count a finished run."""
        with self._lock:
            batch = self._batch()
            batch.tally.add(run := FinishedRun(batch.tally.runs + 1, *run[1:]))
            if run.outcome is not SUCCESS:
                batch.unsuccessful = [*batch.unsuccessful, run][-HISTORY:]
            if given_up_at is not None:
                batch.given_up = (run.scheduled, given_up_at)

    def add_skipped(self) -> None:
        """Count a tick that was too late to run."""
        with self._lock:
            self._batch().tally.skipped += 1

    def save(self) -> None:
        """Add the collected runs to the record. If that fails, they are kept for the next time."""
        with self._saving:
            if self._save_sealed():
                with self._lock:
                    self._sealed, self._open = self._open, None
                self._save_sealed()
            if self.failures.unsaved and (seen := self.document.last_seen):
                self.failures.save(as_record(seen.value))

    def view(self) -> tuple[TaskRecord, Failures]:
        """Give the record as last seen, with this process's unsaved runs. Does no I/O."""
        with self._lock:
            seen = self.document.last_seen
            record = seen.value.copy() if seen else self._decode(None, None)
            failures, unsaved = self.failures.last_seen(as_record(record)), [*self.failures.unsaved]
            for batch in filter(None, (self._sealed, self._open)):
                unsaved += batch.add_to(record)
        failures.update([*record.tally.history, *unsaved])
        return record, failures

    def _decode(self, text: str | None, extra: str | None) -> TaskRecord:
        if text is None:
            return TaskRecord(Tally(paused=self._starts_paused))
        return decode_task(text, extra)

    def _batch(self) -> _Batch:
        if self._open is None:
            self._open = _Batch()
        return self._open

    def _save_sealed(self) -> bool:
        if self._sealed:
            self._client.apply([change := Change(self.document, self._sealed.write_to)])
            if change.error is not None:
                return False
            with self._lock:
                for run in self._sealed.written:
                    self.failures.add(run)
                self._sealed = None
        return True


def as_record(task: TaskRecord) -> Record:
    """Give a task's record in the form of a job's, which status and health understand."""
    progress = Progress(given_up_tick=task.given_up_tick, given_up_at=task.given_up_at or None)
    return Record(tally=task.tally, progress=progress)


def _renumbered(runs: list[FinishedRun], before: int) -> list[FinishedRun]:
    return [run._replace(number=before + run.number) for run in runs]
