"""The thread that looks after a process's tasks.

It renews the leases of the calls that are running, writes what could not be written before, and
saves the tasks' histories. It runs no user's code.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import methodcaller
from typing import NamedTuple

from .._base.time import NEVER, SECOND, Micros
from .._engine.ledger import Claim
from .._shared.connection_pool import RETRY_INTERVAL, StoreRefused, StoreUnavailable
from .._shared.lease_keeper import RenewalTimer
from ..stores._calls import RUNNING, CallTable, Finish
from .call_client import CallClient, TaskQueue

_SAVE_INTERVAL = SECOND // 5


class HeldCall(NamedTuple):
    """A call whose lease this process holds."""

    queue: TaskQueue
    claim: Claim
    wake: Callable[[], None]


class CallRenewer:
    """The tasks' threads tell it of their leases and runs, and its own thread does the rest."""

    def __init__(self, calls: CallClient) -> None:
        self.calls = calls
        self.waiter = calls.clock.waiter("katalyst-tasks")
        self._clock = calls.clock
        self._lease_length = calls.client.lease_length
        self._lock = threading.Lock()
        """Guards all that follows."""
        self._held: dict[str, HeldCall] = {}
        self._unwritten: list[tuple[TaskQueue, Finish | str]] = []
        """Ends of runs, and the tokens of claims that may have been written without a reply."""
        self.timer = RenewalTimer(calls.clock, self._lease_length, self.waiter)
        self._save_at = NEVER
        self._saved_at = -_SAVE_INTERVAL

    def hold(self, held: HeldCall) -> None:
        """Renew a call's lease until it is dropped."""
        with self._lock:
            self._held[held.claim.lease.token] = held
            self.timer.start(held.claim.expires)

    def drop(self, token: str) -> None:
        """Stop renewing a lease."""
        with self._lock:
            self._held.pop(token, None)

    def holds(self, token: str) -> bool:
        """Tell whether a lease is this process's, though the end of its run may be unwritten."""
        with self._lock:
            tokens = [each if isinstance(each, str) else each.token for _, each in self._unwritten]
            return token in self._held or token in tokens

    def write_later(self, queue: TaskQueue, finish: Finish | str) -> None:
        """Keep the end of a run, or the token of a claim to undo, until the store takes it."""
        with self._lock:
            self._unwritten.append((queue, finish))
        self.save_soon(RETRY_INTERVAL)

    def save_soon(self, delay: Micros = 0) -> None:
        """Have the histories saved."""
        if self._save_at == NEVER:
            with self._lock:
                self._save_at = max(
                    self._clock.monotonic_us() + delay, self._saved_at + _SAVE_INTERVAL
                )
            self.waiter.wake()

    def save(self) -> None:
        """Write all that is unwritten. What fails is tried again later."""
        with self._lock:
            unwritten, self._save_at = self._unwritten.copy(), NEVER
            self._saved_at = self._clock.monotonic_us()
        with suppress(StoreUnavailable):
            for item in unwritten:
                self._write(item)
        histories = [queue.history for queue in self.calls.known_queues()]
        for history in histories:
            if history.has_unsaved:
                history.save()
        if self._unwritten or any(
            each.has_unsaved and not each.document.damage for each in histories
        ):
            self.save_soon(RETRY_INTERVAL if self.calls.client.pool.outage else 0)

    def undo_claims(self, queue: TaskQueue) -> None:
        """Give back now whatever a task's unanswered claims have taken."""
        with self._lock:
            unwritten = self._unwritten.copy()
        for item in unwritten:
            if item[0] is queue and isinstance(item[1], str):
                self._write(item)

    def renew(self, held: list[HeldCall]) -> list[bool]:
        """Renew leases now, and tell of each whether it is still ours."""
        time = self.calls.time(held[0].queue)
        leases = [(each.queue.key, each.claim.key or "", each.claim.lease.token) for each in held]
        until = time.now + self._lease_length
        try:
            renewed = self.calls.write(lambda calls: calls.renew(leases, until), urgent=True)
        except StoreRefused:  # MySQL cannot skip a lock on a gap in the index.
            renewed = self.calls.read(partial(_locked_or_lost, leases), urgent=True)
        locked: dict[TaskQueue, list[Claim]] = {}
        for (queue, claim, wake), is_ours in zip(held, renewed, strict=True):
            if is_ours is None:
                locked.setdefault(queue, []).append(claim)
            else:
                self.timer.note_result(claim, is_ours, time)
            if is_ours is False:
                wake()
        for queue, claims in locked.items():
            queue.lease_extensions.extend([claim.lease.token for claim in claims])
            for claim in claims:
                self.timer.note_result(claim, True, time)
        return [is_ours is not False for is_ours in renewed]

    def serve(self, needed: Callable[[], bool]) -> None:
        """Look after the tasks for as long as that is `needed`."""
        while needed():
            if self.timer.is_due():
                self._renew_all()
            elif self._clock.monotonic_us() >= self._save_at:
                self.save()
            else:
                self.waiter.wait(min(self.timer.due_at, self._save_at), urgent=True)

    def _renew_all(self) -> None:
        with self._lock:
            held = list(self._held.values())
            self.timer.restart(any_held=bool(held))
        try:
            if held:
                self.renew(held)
        except StoreUnavailable:
            with self._lock:
                self.timer.retry_soon()

    def _write(self, item: tuple[TaskQueue, Finish | str]) -> None:
        queue, finish = item
        if isinstance(finish, str):
            now, rows = self.calls.time(queue).now, self.calls.rows(queue, RUNNING)
            finishes = [Finish(row.key, finish, NEVER, now) for row in rows if row.token == finish]
        else:
            finishes = [finish]
        for each in finishes:
            advance = methodcaller("advance", queue.key, each, None)
            try:
                ended = self.calls.write(advance, urgent=True)[0]
            except StoreRefused:
                ended = None
            if ended is None:  # Its row is still locked.
                queue.lease_extensions.extend([each.token])
                return
            self.calls.announce(queue, 0)
        with self._lock:
            self._unwritten = [each for each in self._unwritten if each is not item]


def _locked_or_lost(leases: list[tuple[str, str, str]], calls: CallTable) -> list[bool | None]:
    """Answer as `CallTable.renew` would if every row were locked."""
    rows = ((calls.get(task, key), token) for task, key, token in leases)
    return [None if row and row.token == token else False for row, token in rows]
