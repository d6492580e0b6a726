"""Deleting the entries of the history that are too old or too many, a little at a time."""

from collections.abc import Mapping

import attrs

from .._base.time import HOUR, MINUTE, NEVER, SECOND, Micros
from .._shared.shared_store import SharedStore
from ..stores._store import Connection, key_in

_PAUSE_BETWEEN_BATCHES = SECOND // 200


@attrs.define
class _Job:
    """How one job's entries are pruned. Its times are on the monotonic clock."""

    keep: Micros
    due: Micros
    has_entries_until: Micros
    added: int
    """How many entries were added since their number was last checked."""
    too_many_before: Micros = 0
    """The start of the oldest entry that is within the limit, as of that check."""

    @property
    def interval(self) -> Micros:
        return min(max(self.keep // 10, SECOND), HOUR)


class HistoryPruner:
    """The pruner of the jobs that this process runs. It works in the outbox."""

    def __init__(self, shared: SharedStore, most: int) -> None:
        self._client = shared.client
        self._outbox = shared.outbox
        self._most = most
        self._check_number_after = most // 50  # That check steps over all of a job's entries.
        self._jobs: dict[str, _Job] = {}

    def begin(self, name: str, keep: Micros) -> None:
        """Prune a job's entries from now on. Does no I/O."""
        now = self._client.clock.monotonic_us()
        job = _Job(keep, now + min(keep, MINUTE), now + keep, self._check_number_after)
        self._jobs[key_in(self._client.store, name)] = job
        self._outbox.send_by(self._prune, job.due)

    def note_added(self, counts: Mapping[str, int]) -> None:
        """Note how many entries have been written, by their job's key."""
        now = self._client.clock.monotonic_us()
        for key in counts.keys() & self._jobs.keys():
            job = self._jobs[key]
            job.added, job.has_entries_until = job.added + counts[key], now + job.keep
            job.due = min(
                job.due, now if job.added >= self._check_number_after else now + job.interval
            )
            self._outbox.send_by(self._prune, job.due)

    def _prune(self) -> None:
        """Delete a batch for one job, so that the outbox's other work is not held up."""
        key, job = min(self._jobs.copy().items(), key=lambda item: item[1].due)
        if job.due <= (now := self._client.clock.monotonic_us()):
            job.due = now + MINUTE  # For a store that fails.
            self._client.pool.try_use(lambda connection: self._prune_job(connection, key, job))
        self._outbox.send_by(self._prune, min(each.due for each in self._jobs.copy().values()))

    def _prune_job(self, connection: Connection, key: str, job: _Job) -> None:
        table = connection.run_table
        if job.added >= self._check_number_after:
            job.added = 0
            job.too_many_before = table.started_of(key, self._most - 1) or 0
        too_old_before = self._client.store_clock.estimate() - job.keep
        has_more = table.delete_before(key, max(too_old_before, job.too_many_before))
        now = self._client.clock.monotonic_us()
        if has_more:
            job.due = now + _PAUSE_BETWEEN_BATCHES
        elif now <= job.has_entries_until:
            job.due = now + job.interval
        else:  # Another process may have added some, and died.
            job.due = now + HOUR if self._client.store.poll else NEVER
