"""Writing changes to calls: now, inside the app's transaction, or after its commit."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter, methodcaller
from typing import NamedTuple, Protocol

from .._base.errors import SchedulerConfigurationError, SchedulerError, SchedulerStateError, show
from .._base.log import Log
from .._base.time import NEVER, Micros, as_datetime
from .._engine.run_context import current_attempt
from .._shared.connection_pool import StoreUnavailable
from .._shared.store_clock import Moment
from .._shared.transactions.transaction import AfterCommit, Callback, Transaction
from ..stores._app.database import AppDatabase
from ..stores._calls import CallRow, CallTable, Put
from ..stores._store import RequestRefused, backend_of
from .call_client import CallClient
from .call_options import NOW, Timing
from .state import TaskState

_MOST_CHECKED = 20
_is_eager = attrgetter("is_eager")


class Origin(Protocol):
    """The task that a change was asked of."""

    task: TaskState
    what: str
    """The words with which a message about it begins."""

    def check_can_run(self) -> None:
        """Raise if a call that is stored now would never run."""

    def check_time_was_used(self, change: "CallChange", stored: CallRow | None) -> None:
        """Warn if a repeating call has kept another next run than was asked for."""

    def run_eagerly(self, change: "CallChange") -> None:
        """Run a call on this thread."""


class CallChange(NamedTuple):
    """A call that has been checked, and has yet to be written. Empty `row.args` unschedules it."""

    origin: Origin
    row: CallRow
    timing: Timing
    asked: Moment
    """The moment from which its `after` counts."""
    replace: bool = True
    once: bool = False
    is_eager: bool = False


class CallWriter:
    """The writer of one process's changes to calls."""

    def __init__(self, call_client: CallClient, log: Log) -> None:
        self._call_client = call_client
        self._log = log

    def write(self, changes: Sequence[CallChange], transaction: Transaction | None) -> None:
        """Make changes in order, now or with the app's transaction."""
        if transaction is None:
            self._write_now(changes)
        elif table := self.table_in(transaction):
            puts = list(map(self.as_put, changes))
            try:
                _put(puts, table)
            except RequestRefused as refusal:
                raise SchedulerStateError(f"{changes[0].origin.what} {refusal}.") from None
            self._check_times(changes, lambda read: read(table))
            offer = partial(self._offer, self._first_dues(changes, puts))
            transaction.on_commit(AfterCommit(offer, _by_call(changes)))
        else:
            origin, row = changes[0][:2]
            others = f", like {len(changes) - 1:,} other change(s)," if changes[1:] else ""
            undone = f"{others} was not {'scheduled' if row.args else 'unscheduled'}"
            write: Callback = partial(self._write_if_they_can_run, changes)
            write = self.logging_failure(write, origin, f"call {show(row.key)}{undone}")
            transaction.on_commit(AfterCommit(write, _by_call(changes)))

    def table_in(self, transaction: Transaction) -> CallTable | None:
        """Return a `CallTable` inside the transaction, or `None` if the store is elsewhere."""
        client = self._call_client.client
        if transaction.execute and isinstance(database := backend_of(client.store), AppDatabase):
            use_own = partial(client.pool.use, urgent=False)
            return database.table_in_transaction(
                transaction.execute, transaction.placeholder, use_own, client.pool.note_full
            )
        return None

    def logging_failure(self, write: Callback, origin: Origin, failure: str) -> Callback:
        """Wrap a write that comes after a commit, so that an error is logged, with these words."""

        def write_or_log() -> None:
            try:
                write()
            except SchedulerError as error:
                what = f"{origin.what} {failure} after the commit"
                self._log.failure(what, error, job=origin.task.name)
                if attempt := current_attempt():
                    attempt.state.has_lost_call = True

        return write_or_log

    def as_put(self, change: CallChange) -> Put:
        """Return a change as the store takes it, with its times on the store's clock."""
        origin, row, timing, asked, replace, once, _ = change
        now = self._call_client.time_at(origin.task, asked)
        due = now if timing is NOW else first_due(timing, now, origin.what)
        return Put(origin.task.key, row.due_at(due), replace, now if once else 0)

    def _write_now(self, changes: Sequence[CallChange]) -> None:
        if any(map(_is_eager, changes)):
            for each in changes:
                each.origin.run_eagerly(each) if each.is_eager else self._write_now([each])
            return
        left = puts = list(map(self.as_put, changes))
        while left:
            left = left[self._call_client.write_for_user(partial(_put, left)) :]
        self._offer(self._first_dues(changes, puts))
        self._check_times(changes, self._call_client.read)

    def _write_if_they_can_run(self, changes: Sequence[CallChange]) -> None:
        for origin in {each.origin for each in changes if each.row.args}:
            origin.check_can_run()  # Again, as the scheduler may have stopped before the commit.
        self._write_now(changes)

    def _first_dues(
        self, changes: Sequence[CallChange], puts: list[Put]
    ) -> dict[TaskState, Micros]:
        dues: dict[TaskState, Micros] = {}
        for change, (_, row, _, _) in zip(changes, puts, strict=True):
            if row.args and row.due < dues.get(change.origin.task, NEVER):
                dues[change.origin.task] = row.due
            if row.lane:
                self._call_client.has_seen_priorities = True
        return dues

    def _offer(self, dues: dict[TaskState, Micros]) -> None:
        for task, due in dues.items():
            self._call_client.offer(task, due)

    def _check_times(
        self,
        changes: Sequence[CallChange],
        read: Callable[[Callable[[CallTable], CallRow | None]], CallRow | None],
    ) -> None:
        """Read back some repeating calls that were given a time, as the store may ignore it."""
        timed = [e for e in changes if e.timing.repetition and e.timing.has_start and e.replace]
        for each in timed[:_MOST_CHECKED]:
            with suppress(StoreUnavailable):
                stored = read(methodcaller("get", each.origin.task.key, each.row.key))
                each.origin.check_time_was_used(each, stored)


def first_due(timing: Timing, now: Micros, what: str) -> Micros:
    """Return when a call that is scheduled at `now` is first due. Raise if it never is."""
    due = timing.first_due(now)
    if due == NEVER or (timing.repetition and max(due, now) > timing.end_at):
        end = "" if due == NEVER else f" before its end_at, {as_datetime(timing.end_at)}"
        raise SchedulerConfigurationError(
            f"{what} the schedule '{timing.repetition}' has no run left{end}. Nothing "
            "was changed. To remove a call, use unschedule(key)."
        )
    return due


def _by_call(changes: Sequence[CallChange]) -> dict[tuple[str, str], CallChange]:
    return {(each.origin.task.key, each.row.key): each for each in changes}


def _put(puts: list[Put], table: CallTable) -> int:
    """Make some of the changes, and return how many."""
    if len(puts) > 1 or not puts[0].row.args:
        return table.put_many(puts)
    table.put(*puts[0])
    return 1
