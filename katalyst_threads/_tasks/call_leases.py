"""The leases of the calls that this process has claimed."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import methodcaller

from .._base.time import NEVER, SECOND, Micros
from .._shared.connection_pool import RETRY_INTERVAL, StoreRefused, StoreUnavailable
from .._shared.lease_keeper import HeldLease, LeaseKeeper
from .._shared.outbox import Outbox
from ..stores._calls import RUNNING, CallRow, CallTable, Finish
from .call_client import CallClient
from .state import TaskState


class CallLease(HeldLease):
    """The lease in a call's row."""

    def __init__(
        self, task: TaskState, row: CallRow, on_lost: Callable[[], None], expires: Micros
    ) -> None:
        super().__init__(on_lost, expires)
        self.task = task
        self.key = row.key
        self.token = row.token


class CallLeases:
    """The leases of a process's calls. Its keeper renews them, and the outbox writes late ends."""

    def __init__(self, call_client: CallClient, outbox: Outbox) -> None:
        self.keeper = LeaseKeeper("katalyst-call-leases", call_client.client, self._renew_all)
        self._call_client = call_client
        self._outbox = outbox
        self._lock = threading.Lock()
        """Guards the attribute below."""
        self._unwritten: list[tuple[TaskState, Finish | str]] = []
        """Ends of runs, and the tokens of claims that may have been written without a reply."""

    def tokens(self) -> set[str]:
        """Return the tokens of this process's leases, also of those whose end is unwritten."""
        held = {each.token for each in self.keeper.held()}
        with self._lock:
            return held | {
                each if isinstance(each, str) else each.token for _, each in self._unwritten
            }

    def renew(self, leases: list[CallLease]) -> list[bool]:
        """Renew leases now, and tell of each whether it is still ours."""
        time = self._call_client.time(leases[0].task)
        rows = [(each.task.key, each.key, each.token) for each in leases]
        until = time.now + self._call_client.client.lease_length
        try:
            renewed = self._call_client.write(lambda table: table.renew(rows, until), urgent=True)
        except StoreRefused:  # MySQL cannot skip a lock on a gap in the index.
            renewed = self._call_client.read(partial(_locked_or_lost, rows), urgent=True)
        locked: dict[TaskState, list[CallLease]] = {}
        for lease, is_ours in zip(leases, renewed, strict=True):
            if is_ours is None:
                locked.setdefault(lease.task, []).append(lease)
            else:
                self.keeper.note_renewal(lease, is_ours, time)
        for task, own in locked.items():
            task.lease_extensions.extend([lease.token for lease in own])
            for lease in own:
                self.keeper.note_renewal(lease, True, time)
        return [is_ours is not False for is_ours in renewed]

    def end_later(self, task: TaskState, finish: Finish | str) -> None:
        """Keep the end of a run, or the token of a claim to undo, until the store takes it."""
        with self._lock:
            self._unwritten.append((task, finish))
        self._outbox.send_after(self.write_ends, RETRY_INTERVAL)

    def write_ends(self) -> None:
        """Write all the ends that are unwritten. What fails is tried again later."""
        with self._lock:
            unwritten = self._unwritten.copy()
        with suppress(StoreUnavailable):
            for item in unwritten:
                self._write(item)
        if self._unwritten:
            is_down = self._call_client.client.pool.outage
            self._outbox.send_after(self.write_ends, RETRY_INTERVAL if is_down else SECOND // 5)

    def undo_claims(self, task: TaskState) -> None:
        """Give back now whatever a task's unanswered claims have taken."""
        with self._lock:
            unwritten = self._unwritten.copy()
        for item in unwritten:
            if item[0] is task and isinstance(item[1], str):
                self._write(item)

    def _renew_all(self, leases: list[CallLease]) -> bool:
        with suppress(StoreUnavailable):
            self.renew(leases)
            return True
        return False

    def _write(self, item: tuple[TaskState, Finish | str]) -> None:
        task, finish = item
        if isinstance(finish, str):
            now, rows = self._call_client.time(task).now, self._call_client.rows(task, RUNNING)
            finishes = [Finish(row.key, finish, NEVER, now) for row in rows if row.token == finish]
        else:
            finishes = [finish]
        for each in finishes:
            advance = methodcaller("advance", task.key, each, None)
            try:
                ended = self._call_client.write(advance, urgent=True)[0]
            except StoreRefused:
                ended = None
            if ended is None:  # Its row is still locked.
                task.lease_extensions.extend([each.token])
                return
            self._call_client.wake_for(task, 0)
        with self._lock:
            self._unwritten = [each for each in self._unwritten if each is not item]


def _locked_or_lost(leases: list[tuple[str, str, str]], table: CallTable) -> list[bool | None]:
    """Answer as `CallTable.renew` would if every row were locked."""
    rows = ((table.get(task, key), token) for task, key, token in leases)
    return [None if row and row.token == token else False for row, token in rows]
