"""A job's record in the store, and the lease that this process holds in it."""

from collections.abc import Callable

import attrs

from .._base.time import Micros
from .._rules import rules
from .._rules.record import Record
from .._rules.schedule import Schedule
from .._shared.connection_pool import StoreUnavailable
from .._shared.document import Change, Document, all_succeeded
from .._shared.lease_keeper import HeldLease, LeaseKeeper, Renewable
from .._shared.store_client import StoreClient
from .._shared.stored_failures import StoredFailures


@attrs.define
class SharedRecord:
    """A job's record in the store, with what both its ledger and its control know of the job."""

    client: StoreClient
    schedule: Schedule
    document: Document[Record]
    failures: StoredFailures
    replaces: bool
    """Whether the job took the place of another in this process."""
    inherits_pause: bool
    """Whether the replaced job was paused in memory, and the store has yet to be told."""
    was_paused: bool = False
    """Whether the last claim found the job paused."""
    may_have_missed_ticks: bool = True

    @property
    def problem(self) -> str | None:
        """Why the record cannot be used, although the store answers."""
        return self.document.problem(self.schedule.name, self.client.clock.monotonic_us())

    def read(self) -> Record:
        """Read the record. Raise `StoreUnavailable` if that fails for any reason."""
        self.client.apply([change := self.document.read()])
        if not all_succeeded([change]):
            raise StoreUnavailable(str(change.error))
        return change.snapshot.value


class JobLease(HeldLease):
    """A job's lease that this process holds. It is a `Renewable`, for the lease keeper."""

    def __init__(
        self,
        record: SharedRecord,
        keeper: LeaseKeeper[Renewable],
        token: str,
        on_lost: Callable[[], None],
    ) -> None:
        super().__init__(on_lost)
        self._record = record
        self._keeper = keeper
        self._token = token

    def renewal(self) -> Change[Record, bool]:
        return Change(self._record.document, self._renew, urgent=True)

    def after_renewal(self, change: Change[Record, bool]) -> None:
        self._keeper.note_renewal(self, change.result, change.snapshot.time)

    def excuse(self) -> Change[Record, bool] | None:
        """Return the change that exempts losing this lease from the count of tries.

        Return `None` for a job without `at_least_once`, which counts no tries.
        """
        change = Change(
            self._record.document, lambda record, _: rules.set_excused(record, self._token, True)
        )
        return change if self._record.schedule.at_least_once else None

    def _renew(self, record: Record, now: Micros) -> bool:
        return rules.renew(record, self._token, now + self._record.client.lease_length)
