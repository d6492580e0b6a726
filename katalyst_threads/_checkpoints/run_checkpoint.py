"""One run's way to its checkpoint, and the fence that keeps earlier runs out.

A run that has lost its lease may be frozen, and wake up beside its successor. So a checkpoint is
*owned* by one run, whose id begins the row's version, and a save changes only a row that it owns.
In the app's transaction that is one statement, and a save that fails rolls its step back.

An attempt's first read takes the row over: it reads the row, checks that it still has its lease,
and swaps the version. The swap is refused while the earlier run has a transaction open on the row,
and fails if that has committed since the read. So the value that it returns is the last one that
any earlier run will ever commit.

If the store is the app's own SQLite file, the read must not write, as the body's own transaction
may hold the file's one write lock. There the first save takes the row over, if it is still as it
was read. No process can claim the run while a save holds that lock, so a save checks its lease.
"""

import itertools
import json
import secrets
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NoReturn, Protocol

from .._base.errors import JobCancelled, SchedulerStateError
from .._base.time import NEVER, SECOND, Micros
from .._engine.attempt import Attempt
from .._engine.job_context import JobContext
from .._engine.ledger import Claim, Ending, Ledger, work_of_tick
from .._rules.record import SUCCESS
from .._shared.connection_pool import RETRY_INTERVAL, StoreUnavailable
from .._shared.store_client import StoreClient
from .._shared.transactions import open_transaction
from .._shared.transactions.transaction import AfterCommit, CommitWatch, Transaction
from ..stores._app.database import AppDatabase
from ..stores._sql.checkpoints import OwnedWrite, save_checkpoint
from ..stores._store import Row, backend_of
from .clean_up import CleanUp
from .stored import MISSING, NO_VALUE, CheckpointRow

_LONG_WAIT = 10 * SECOND
_TAKEN_OVER = "Another run has taken over its work, so it could save no checkpoint."
_CALL_LOST = "A call that it scheduled could not be written, so its checkpoint was not saved."


class Gathered(Protocol):
    """The calls that this thread's `bulk()` blocks have yet to write."""

    def has_unwritten(self) -> bool:
        """Tell whether there are any."""

    def write_early(self, transaction: Transaction | None) -> None:
        """Write them now, with that transaction."""


class RunCheckpoint:
    """The `Checkpoint` of one run. Any of the body's threads may use it."""

    def __init__(
        self,
        client: StoreClient,
        clean_up: CleanUp,
        gathered: Gathered,
        thread: JobContext,
        ledger: Ledger,
        claim: Claim,
    ) -> None:
        self._client = client
        self._clean_up = clean_up
        self._gathered = gathered
        self._thread = thread
        self._ledger = ledger
        self._claim = claim
        self._row = CheckpointRow(client, thread.name, claim.work)
        self._backend = backend = backend_of(client.store)
        self._app_database = backend if isinstance(backend, AppDatabase) else None
        self._takes_over_by_saving = bool(self._app_database) and not backend.has_clock
        self._owner = secrets.token_hex(8)
        self._saves = itertools.count()
        self._lock = threading.Lock()
        self._has_read = False
        self._excuse_at: Micros = -NEVER
        """When a new checkpoint next has the ledger store that a death would not count."""
        self._found, self._found_value = MISSING, NO_VALUE
        """The row before this attempt, and its value."""
        self._version: str | None = None
        """The version that this run last wrote, perhaps in a transaction that has not committed."""
        self._committed: str | None = None
        """The value of that version, once it is known to be committed."""
        self._last_save: tuple[str, CommitWatch] | None = None
        """The version that was last written in the app's transaction, and what became of that."""
        self._unseen = ""
        """A version that a read took for rolled back. A commit that has raised may yet land."""

    def read(self, attempt: Attempt) -> str:
        self._take_over(attempt)
        if (value := self._committed) is not None:
            return value
        last = self._last_save
        in_doubt = last[0] if last and last[1].is_rolled_back else None
        for _ in self._tries(attempt):
            with suppress(StoreUnavailable):
                if not self._is_ours(row := self._row.read()):
                    self._give_up(attempt, _TAKEN_OVER)
                break
        if in_doubt:
            self._unseen = "" if row.version == in_doubt else in_doubt
        return self._row.value_of(row)

    def save(self, attempt: Attempt, value: str, session: object) -> None:
        transaction = self._transaction(session)
        self._take_over(attempt)
        if transaction is None and self._app_database and self._gathered.has_unwritten():
            with self._app_database.transaction() as own:  # So the calls commit with it.
                self._save_with(attempt, value, self._transaction(own))
        else:
            self._save_with(attempt, value, transaction)

    def forget(self) -> None:
        self._has_read = False

    def clean_up(self, ending: Ending) -> None:
        # `trigger --at` may continue a tick, in another process.
        is_tick = self._row.work == work_of_tick(self._claim.scheduled)
        is_of_use = is_tick and self._claim.lease and self._committed != NO_VALUE
        if ending.run.outcome is SUCCESS:
            self._clean_up.delete_once_finished(self._row, self._ledger, self._is_ours)
        elif not is_of_use:
            self._clean_up.delete_if_finished(self._row, self._ledger, self._is_ours)
        self._clean_up.delete_old(self._thread.name, self._ledger)

    def _transaction(self, session: object) -> Transaction | None:
        transaction = open_transaction(session, self._backend, "save_checkpoint:")
        return transaction if self._thread.follows_transactions() else None

    def _take_over(self, attempt: Attempt) -> None:
        with self._lock:
            for _ in () if self._has_read else self._tries(attempt):
                with suppress(StoreUnavailable):
                    if self._try_to_take_over(attempt):
                        self._has_read = True
                        return

    def _try_to_take_over(self, attempt: Attempt) -> bool:
        value = self._row.value_of(row := self._row.read())
        self._check_lease(attempt)
        version = row.version
        if not self._takes_over_by_saving:
            if not self._row.swap(row.version, version := self._next_version(), value):
                return False
            if row.version is None:  # A successor may have come, finished and deleted the row.
                self._check_lease(attempt)
        self._found, self._found_value = row, value
        self._version, self._committed = version, value
        return True

    def _save_with(self, attempt: Attempt, value: str, transaction: Transaction | None) -> None:
        self._gathered.write_early(transaction)
        if transaction is None:
            self._save_now(attempt, value)
        elif transaction.execute and self._app_database:
            self._save_inside(attempt, value, transaction, self._app_database)
        else:
            transaction.on_commit(AfterCommit(partial(self._save_after_commit, attempt, value)))

    def _save_inside(
        self, attempt: Attempt, value: str, transaction: Transaction, database: AppDatabase
    ) -> None:
        assert transaction.execute
        pool, row = self._client.pool, self._row
        run = database.in_transaction(
            "katalyst_jobs",
            transaction.execute,
            transaction.placeholder,
            partial(pool.use, urgent=False),
            pool.note_full,
        )
        text = row.text_for(value)
        write = OwnedWrite(row.key, self._owner, self._next_version(), text, self._unseen)
        if self._takes_over_by_saving:
            self._check_lease(attempt)
            write = write._replace(or_version=self._found.version or "")
        self._version, self._committed = write.version, None
        if not save_checkpoint(run, database.dialect, write):
            self._explain_refusal(attempt)
        if self._takes_over_by_saving:
            self._check_lease(attempt)
        transaction.on_commit(partial(self._note_commit, write.version, value))
        self._last_save = write.version, CommitWatch(transaction)

    def _explain_refusal(self, attempt: Attempt) -> NoReturn:
        with suppress(StoreUnavailable):
            if (row := self._row.read()).version == self._unseen:
                raise SchedulerStateError(
                    "save_checkpoint: an earlier step, whose commit seemed to fail, was committed "
                    "after all. Read run.checkpoint again."
                )
            if self._is_ours(row):
                raise SchedulerStateError(
                    "save_checkpoint: the transaction cannot see the checkpoint, as its snapshot "
                    "is older. Read run.checkpoint before the transaction begins."
                )
        self._give_up(attempt, _TAKEN_OVER)

    def _save_after_commit(self, attempt: Attempt, value: str) -> None:
        with suppress(JobCancelled):  # The body finds that out at its next save.
            self._save_now(attempt, value)

    def _save_now(self, attempt: Attempt, value: str) -> None:
        if attempt.state.has_lost_call:
            self._give_up(attempt, _CALL_LOST)
        for _ in self._tries(attempt):
            if self._takes_over_by_saving:
                self._check_lease(attempt)
            with suppress(StoreUnavailable):
                if self._committed is not None and self._swap(self._version, value):
                    return
                if not self._is_ours(row := self._row.read()):
                    self._give_up(attempt, _TAKEN_OVER)
                if self._swap(row.version, value):
                    return

    def _swap(self, old_version: str | None, value: str) -> bool:
        self._version, self._committed = (version := self._next_version()), None
        if is_written := self._row.swap(old_version, version, value):
            self._note_commit(version, value)
        return is_written

    def _note_commit(self, version: str, value: str) -> None:
        if version == self._version:
            self._committed = value
        now = self._client.clock.monotonic_us()
        if now >= self._excuse_at and json.loads(value) != json.loads(self._found_value):
            self._excuse_at = NEVER if self._ledger.excuse(self._claim) else now + SECOND

    def _is_ours(self, row: Row) -> bool:
        is_as_found = self._takes_over_by_saving and row.version == self._found.version
        return is_as_found or (row.version or "").startswith(self._owner)

    def _next_version(self) -> str:
        return f"{self._owner}{next(self._saves)}"

    def _check_lease(self, attempt: Attempt) -> None:
        lease = self._claim.lease
        if lease and lease.expires <= self._client.clock.monotonic_us():
            self._give_up(attempt, "")
        if not (self._takes_over_by_saving or self._ledger.is_holder(self._claim)):
            self._give_up(attempt, _TAKEN_OVER)

    def _give_up(self, attempt: Attempt, why: str) -> NoReturn:
        attempt.lose(why)
        raise JobCancelled(attempt.name)

    def _tries(self, attempt: Attempt) -> Iterator[None]:
        """Yield for each try, with growing pauses. A cancellation ends a pause by raising."""
        pause: Micros = SECOND // 500
        waited = 0
        while True:
            yield
            attempt.sleep(pause)
            if waited < _LONG_WAIT <= (waited := waited + pause) and not self._client.pool.outage:
                self._thread.log.emit(
                    "WARNING",
                    'Job "{job}" waits for its checkpoint, which an open transaction has locked. '
                    "That may be an earlier run's, in a process that is frozen.",
                    job=attempt.name,
                )
            pause = min(2 * pause, RETRY_INTERVAL)
