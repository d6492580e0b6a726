"""Deleting the checkpoints that no run will need.

A checkpoint is deleted only once its job's record, or its call, shows that the work is over. Until
then another run may come, which would begin again from nothing.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from .._base.errors import SchedulerConfigurationError
from .._base.time import HOUR, MINUTE, NEVER, SECOND
from .._engine.ledger import Ledger, Work
from .._shared.connection_pool import StoreUnavailable
from .._shared.outbox import Outbox
from .._shared.store_client import StoreClient
from ..stores._store import Row, key_in
from .stored import CheckpointRow, decode, prefix_of

_DAY = 24 * HOUR
_STAYS_FOR = 30 * _DAY
_READ_AT_ONCE = 100


class CleanUp:
    """The deleter of one store's checkpoints. Without an outbox it works on the caller's thread."""

    def __init__(self, client: StoreClient, outbox: Outbox | None) -> None:
        self._client = client
        self._outbox = outbox
        self._searched_at: dict[str, int] = {}
        self._to_search: dict[str, Ledger] = {}

    def delete_if_finished(
        self, row: CheckpointRow, ledger: Ledger, is_ours: Callable[[Row], bool]
    ) -> bool:
        """Delete a run's checkpoint if its work is over. Return false if it may still be ours."""
        with suppress(StoreUnavailable):
            is_unfinished = ledger.is_unfinished(row.work)
            if not is_ours(row.read()):
                return True
            if not is_unfinished:
                row.delete()
                return True
        return False

    def delete_once_finished(
        self,
        row: CheckpointRow,
        ledger: Ledger,
        is_ours: Callable[[Row], bool],
        pause: int = SECOND,
    ) -> None:
        """Do as `delete_if_finished`, and again for a while, as the run's end may be unwritten."""
        if not self.delete_if_finished(row, ledger, is_ours) and self._outbox and pause < HOUR:
            again = partial(self.delete_once_finished, row, ledger, is_ours, 2 * pause)
            self._outbox.send_after(again, pause)

    def delete_old(self, job: str, ledger: Ledger) -> None:
        """Delete a job's checkpoints that have gone unused for 30 days. It looks once a day."""
        now = self._client.clock.monotonic_us()
        if now - self._searched_at.get(job, -NEVER) >= _DAY:
            self._searched_at[job], self._to_search[job] = now, ledger
            self._outbox.send_after(self._search, MINUTE) if self._outbox else self._search()

    def _search(self) -> None:
        client = self._client
        jobs = {job: e for job in self._to_search.copy() if (e := self._to_search.pop(job, None))}
        with suppress(StoreUnavailable):
            namespace = key_in(client.store, "")
            keys = client.pool.read(lambda each: each.keys(namespace))
            for job, ledger in jobs.items():
                prefix = prefix_of(client, job)
                own = [key for key in keys if key.startswith(prefix)]
                for first in range(0, len(own), _READ_AT_ONCE):
                    self._delete_old(own[first : first + _READ_AT_ONCE], prefix, ledger)

    def _delete_old(self, keys: list[str], prefix: str, ledger: Ledger) -> None:
        pool, old = self._client.pool, []
        rows, _ = pool.read(lambda each: each.read(keys))
        for key, row in rows.items():
            with suppress(SchedulerConfigurationError):
                _, used_at, call = decode(row.text)
                is_old = self._client.store_clock.estimate() - used_at > _STAYS_FOR
                if is_old and not ledger.is_unfinished(Work(key.removeprefix(prefix), call)):
                    old.append(key)
        if old:
            pool.use(lambda each: each.delete(old), urgent=False)
