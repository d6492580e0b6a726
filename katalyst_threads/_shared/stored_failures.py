"""A shared job's failures, which are stored under a key of their own.

Tracebacks are large, and format 1 of a job's record has no room for them. They are written after
the run is recorded, and read only for a status.
"""

from collections.abc import Iterable
from functools import partial

from .._base.time import Micros
from .._rules.failures import Failures
from .._rules.record import FinishedRun, Tally
from .document import Change, Document
from .run_format import decode_failures, encode_failures
from .store_client import StoreClient


class StoredFailures:
    """One job's failures in the store, and those of this process that are not there yet.

    Methods take the tally and anchor of the job's record, to recognise and ignore failures left by
    a record that has since been deleted. Only one thread at a time may add and save.
    """

    def __init__(self, job_key: str) -> None:
        self.unsaved: tuple[FinishedRun, ...] = ()
        self._document = Document(
            f"{job_key}\tfailures",
            lambda text, _: decode_failures(text),
            lambda failures: (encode_failures(failures), None),
        )

    def add(self, *runs: FinishedRun) -> None:
        """Keep runs that did not succeed until they are saved, with the success before them."""
        merged = Failures()
        merged.update((*self.unsaved, *runs))
        self.unsaved = tuple(merged.known_runs())

    def write(self, tally: Tally, anchor: Micros | None) -> Change[Failures, None] | None:
        """Return the change that saves the unsaved runs which are in the record, if any are."""
        # Leave out a run that differs from the record's run of the same number: another process may
        # have recorded it as lost.
        recorded = {run.number: run for run in tally.history}
        runs = [
            run
            for run in self.unsaved
            if run.number <= tally.runs
            and recorded.get(run.number, run).without_details == run.without_details
        ]
        return Change(self._document, partial(_add_runs, runs, tally, anchor)) if runs else None

    def note_written(self, change: Change[Failures, None] | None) -> None:
        """Forget the unsaved runs, unless the change from `write` is worth trying again."""
        if change is None or change.succeeded or self._document.damage:
            self.unsaved = ()

    def read_if_outdated(self, tally: Tally, anchor: Micros | None) -> list[Change[Failures, None]]:
        """Return the read that refreshes the failures, or none if the record shows no new ones."""
        seen = self.last_seen(tally, anchor)
        # A slow process may save a run's details after another has saved those of a later run.
        # Until then that run has no `process`.
        may_follow = any(not run.process and run in tally.history for run in seen.runs)
        is_current = seen.total == tally.runs - tally.successes and not may_follow
        return [] if is_current else [self._document.read()]

    def last_seen(self, tally: Tally, anchor: Micros | None) -> Failures:
        """Return a copy of the failures as last seen. Does no I/O."""
        seen = self._document.last_seen
        return seen.value.copy() if seen and _belong_to(seen.value, tally, anchor) else Failures()


def save_failures(
    client: StoreClient, jobs: Iterable[tuple[StoredFailures, Tally, Micros | None]]
) -> None:
    """Write the unsaved failures of jobs in one batch. Those that cannot be written are kept."""
    writes = {failures: failures.write(tally, anchor) for failures, tally, anchor in jobs}
    client.apply([change for change in writes.values() if change])
    for failures, change in writes.items():
        failures.note_written(change)


def _belong_to(failures: Failures, tally: Tally, anchor: Micros | None) -> bool:
    return failures.anchor in (None, anchor) and tally.runs > 0


def _add_runs(
    runs: list[FinishedRun], tally: Tally, anchor: Micros | None, failures: Failures, now: Micros
) -> None:
    if not _belong_to(failures, tally, anchor):
        failures.runs, failures.total = (), 0
        failures.last_success = failures.first_failure = None
    failures.update([*tally.history, *runs])
    failures.anchor = anchor
    failures.total = max(failures.total, tally.runs - tally.successes)
