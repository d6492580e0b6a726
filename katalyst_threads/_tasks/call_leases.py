"""The leases of this process's calls, from the claim until their end is written."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from operator import methodcaller

from .._base.clock import Deadline
from .._base.time import NEVER, SECOND, Micros
from .._engine.ledger import Claim
from .._shared.connection_pool import RETRY_INTERVAL, StoreRefused, StoreUnavailable
from .._shared.json_format import DAMAGED
from .._shared.lease_keeper import HeldLease, LeaseKeeper
from .._shared.outbox import Outbox
from .._shared.store_clock import StoreTime
from ..stores._calls import RUNNING, CallRow, CallTable, Finish, LeasedCall
from .call_client import CallClient
from .call_format import with_state
from .state import TaskState

_LARGEST_BATCH = 100


class CallLease(HeldLease):
    """The lease of a call that this process has claimed, with its row and the claim's time."""

    def __init__(
        self,
        task: TaskState,
        row: CallRow,
        time: StoreTime,
        on_lost: Callable[[], None],
        expires: Micros,
    ) -> None:
        super().__init__(on_lost, expires)
        self.task = task
        self.row = row
        self.time = time
        self.latest_row = row
        """The row with the state that was last written under this lease."""

    def as_it_was(self, now: Micros) -> Finish:
        """Return the `Finish` that ends this lease and leaves its call unchanged."""
        return Finish(self.task.key, self.row.key, self.row.token, NEVER, now)


def claimed_row(claim: Claim) -> CallRow:
    """Return the row of a task's claim, as it was claimed."""
    assert isinstance(claim.lease, CallLease)
    return claim.lease.row


class CallLeases:
    """The leases of a process's calls.

    A lease keeper renews them, and the outbox retries the ends that could not be written at once.
    """

    def __init__(self, call_client: CallClient, outbox: Outbox) -> None:
        self.keeper = LeaseKeeper("katalyst-call-leases", call_client.client, self._renew_all)
        self._call_client = call_client
        self._outbox = outbox
        self._lock = threading.Lock()
        """Guards the two attributes below."""
        self._unwritten: dict[CallLease, Finish] = {}
        self._unanswered: dict[str, TaskState] = {}
        """The tokens of the claims that may have been written, although no reply came."""

    def holds(self, row: CallRow) -> bool:
        """Tell whether a row's lease is this process's, or is going to be ended by it."""
        held = any(
            (each.row.key, each.row.token) == (row.key, row.token) for each in self.keeper.held()
        )
        return held or row.token in self._unanswered

    def renew(self, leases: list[CallLease]) -> list[bool]:
        """Renew leases now, and tell of each whether it is still ours."""
        time = self._call_client.time(leases[0].task)
        rows = [LeasedCall(each.task.key, each.row.key, each.row.token) for each in leases]
        until = time.now + self._call_client.client.lease_length
        try:
            renewed = self._call_client.write(lambda table: table.renew(rows, until), urgent=True)
        except StoreRefused:
            # The renewal was refused, as happens at a gap lock, which MySQL's SKIP LOCKED does not
            # skip. So only read which leases are still ours.
            renewed = self._call_client.read(partial(_locked_or_lost, rows), urgent=True)
        locked: dict[TaskState, list[CallLease]] = {}
        for lease, is_ours in zip(leases, renewed, strict=True):
            if is_ours is None:
                locked.setdefault(lease.task, []).append(lease)
            else:
                self.keeper.note_renewal(lease, is_ours, time)
        for task, own in locked.items():
            task.lease_extensions.extend([lease.row.token for lease in own])
            for lease in own:
                self.keeper.note_renewal(lease, True, time)
        return [is_ours is not False for is_ours in renewed]

    def excuse_all(self, deadline: Deadline) -> None:
        """Mark all held leases as excused, so that losing one does not count in `deaths`."""
        rows = []
        for lease in self.keeper.held():
            with suppress(*DAMAGED):
                rows.append((lease.task.key, with_state(lease.latest_row, excused=True)))

        def write() -> None:
            left = rows
            with suppress(StoreUnavailable):
                for _ in range(3):  # Retry, as a row is locked while its lease is renewed.
                    written = self._call_client.write(methodcaller("set_states", left), urgent=True)
                    left = [row for row, done in zip(left, written, strict=True) if not done]
                    if not left:
                        return
                    time.sleep(0.02)

        if rows:
            self._outbox.send_and_wait(write, deadline)

    def end_later(self, lease: CallLease, finish: Finish) -> None:
        """Keep the end of a run until the store takes it. Its lease is renewed meanwhile."""
        with self._lock:
            self._unwritten[lease] = finish
        self._outbox.send_after(self.write_ends, RETRY_INTERVAL)

    def undo_later(self, task: TaskState, token: str) -> None:
        """Have the outbox release any calls that a claim which got no reply may have taken."""
        with self._lock:
            self._unanswered[token] = task
        self._outbox.send_after(self.write_ends, RETRY_INTERVAL)

    def write_ends(self) -> None:
        """Write all the ends that are unwritten. What fails is tried again later."""
        with self._lock:
            unwritten, tasks = self._unwritten.copy(), set(self._unanswered.values())
        with suppress(StoreUnavailable):
            for lease, ended in zip(unwritten, self._end(list(unwritten.values())), strict=True):
                if ended is not None:
                    self.keeper.drop(lease)
                    with self._lock:
                        self._unwritten.pop(lease, None)
                    self._call_client.wake_for(lease.task, 0)
            for task in tasks:
                self.undo_claims(task)
        if self._unwritten or self._unanswered:
            is_down = self._call_client.client.pool.outage
            self._outbox.send_after(self.write_ends, RETRY_INTERVAL if is_down else SECOND // 5)

    def undo_claims(self, task: TaskState) -> None:
        """Release now any calls that were taken by a task's claims which got no reply."""
        with self._lock:
            tokens = {token for token, own in self._unanswered.items() if own is task}
        if not tokens:
            return
        now = self._call_client.time(task).now
        rows = [row for row in self._call_client.rows(task, RUNNING) if row.token in tokens]
        ended = self._end([Finish(task.key, row.key, row.token, NEVER, now) for row in rows])
        if locked := {row.token for row, each in zip(rows, ended, strict=True) if each is None}:
            task.lease_extensions.extend(locked)
        with self._lock:
            for token in tokens - locked:
                self._unanswered.pop(token, None)
        if rows:
            self._call_client.wake_for(task, min(row.due for row in rows))

    def _end(self, finishes: list[Finish]) -> Sequence[bool | None]:
        """Write the ends of leases together. If refused, bisect them to find the one to blame."""
        if not finishes:
            return []
        if len(finishes) <= _LARGEST_BATCH:
            try:
                return self._call_client.write(lambda e: e.advance(finishes, [])[0], urgent=True)
            except StoreRefused:
                if len(finishes) == 1:
                    return [None]
        half = len(finishes) // 2
        return [*self._end(finishes[:half]), *self._end(finishes[half:])]

    def _renew_all(self, leases: list[CallLease]) -> bool:
        with suppress(StoreUnavailable):
            self.renew(leases)
            return True
        return False


def _locked_or_lost(leases: list[LeasedCall], table: CallTable) -> list[bool | None]:
    """Return `None` for each lease that its token still holds, and false for each lost one.

    That is what `CallTable.renew` would return if every row were locked.
    """
    rows = ((table.get(task, key), token) for task, key, token in leases)
    return [None if row and row.token == token else False for row, token in rows]
