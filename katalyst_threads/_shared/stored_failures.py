"""A shared job's failures, which are stored under a key of their own.

Tracebacks are large, and format 1 of a job's record has no room for them. They are written after
the run is recorded, and read only for a status.
"""

from functools import partial

from .._base.time import Micros
from .._records.supplement_format import decode_failures, encode_failures
from .._rules.failures import Failures
from .._rules.record import FinishedRun, Record
from .document import Change, Document
from .store_client import StoreClient


class SharedFailures:
    """Only the job's thread calls `add` and `save`."""

    def __init__(self, client: StoreClient, job_key: str) -> None:
        self.unsaved: tuple[FinishedRun, ...] = ()
        self._client = client
        self._document = Document(
            f"{job_key}\tfailures",
            lambda text, _: decode_failures(text),
            lambda failures: (encode_failures(failures), None),
        )

    def add(self, run: FinishedRun) -> None:
        """Keep a run that did not succeed, until it is saved."""
        self.unsaved = (*self.unsaved[-19:], run)

    def save(self, record: Record) -> None:
        """Write the unsaved runs that are in the record's history. Keep them if that fails."""
        # Another process may have recorded the run of that number as lost.
        recorded = {run.number: run[:6] for run in record.tally.history}
        known = [run for run in self.unsaved if run.number <= record.tally.runs]
        runs = [run for run in known if recorded.get(run.number, run[:6]) == run[:6]]
        change = Change(self._document, partial(_add_runs, runs, record))
        if runs:
            self._client.apply([change])
        if change.error is None or self._document.damage:
            self.unsaved = ()

    def read_if_outdated(self, record: Record) -> list[Change[Failures, None]]:
        """Give the read to make, unless the record shows that there is nothing new."""
        seen, tally = self.last_seen(record), record.tally
        # A slow process may save a run's details after another has saved those of a later run.
        # Until then that run has no `process`.
        may_follow = any(not run.process and run in tally.history for run in seen.runs)
        is_current = seen.total == tally.runs - tally.successes and not may_follow
        return [] if is_current else [Change(self._document, None)]

    def last_seen(self, record: Record) -> Failures:
        """Give a copy of the failures as last seen. Does no I/O."""
        seen = self._document.last_seen
        return seen.value.copy() if seen and _belong_to(seen.value, record) else Failures()


def _belong_to(failures: Failures, record: Record) -> bool:
    return failures.anchor in (None, record.anchor) and record.tally.runs > 0


def _add_runs(runs: list[FinishedRun], record: Record, failures: Failures, now: Micros) -> None:
    if not _belong_to(failures, record):
        failures.runs, failures.total = (), 0
        failures.last_success = failures.first_failure = None
    failures.update([*record.tally.history, *runs])
    failures.anchor = record.anchor
    failures.total = max(failures.total, record.tally.runs - record.tally.successes)
