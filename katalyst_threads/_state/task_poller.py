"""The thread that looks after a process's tasks.

It renews the leases of the calls that are running, writes what could not be written before, saves
the tasks' histories, and polls for calls from other processes. It runs no user's code.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from operator import methodcaller
from typing import NamedTuple

from .._base.time import NEVER, SECOND, Micros, micros
from ..stores._calls import RUNNING, Finish
from .call_client import CallClient, TaskQueue, next_wake
from .connection_pool import RETRY_INTERVAL, StoreUnavailable
from .ledger import Claim

_SAVE_INTERVAL = SECOND // 5


class HeldCall(NamedTuple):
    """A call whose lease this process holds."""

    queue: TaskQueue
    claim: Claim
    wake: Callable[[], None]


class TaskPoller:
    """The tasks' threads tell it of their leases and runs, and its own thread does the rest."""

    def __init__(self, calls: CallClient) -> None:
        poll = calls.client.store.poll
        self.calls = calls
        self.waiter = calls.clock.waiter("katalyst-tasks")
        self.poll_interval = micros(poll) if poll else None
        self._clock = calls.clock
        self._lease_length = calls.client.lease_length
        self._lock = threading.Lock()
        """Guards all that follows."""
        self._polled: dict[object, TaskQueue] = {}
        self._held: dict[str, HeldCall] = {}
        self._unwritten: list[tuple[TaskQueue, Finish | str]] = []
        """Ends of runs, and the tokens of claims that may have been written without a reply."""
        self._renew_at = self._save_at = NEVER
        self._saved_at = -_SAVE_INTERVAL

    def poll_for(self, owner: object, queue: TaskQueue | None) -> None:
        """Poll a task for one of its threads or, with `None`, stop."""
        with self._lock:
            if queue is None:
                self._polled.pop(owner, None)
            else:
                self._polled[owner] = queue

    def hold(self, held: HeldCall) -> None:
        """Renew a call's lease until it is dropped."""
        with self._lock:
            self._held[held.claim.lease.token] = held
            if self._renew_at == NEVER:
                self._renew_at = self._clock.monotonic_us() + self._lease_length // 3
                self.waiter.wake()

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
        renewed = self.calls.write(lambda calls: calls.renew(leases, until), urgent=True)
        now = self._clock.monotonic_us()
        for (_, claim, wake), is_ours in zip(held, renewed, strict=True):
            if not is_ours:
                claim.expires = min(claim.expires, now)
                wake()
            elif now < claim.expires:  # A run that has been told of a lost lease stays cancelled.
                claim.expires = time.asked + self._lease_length * 9 // 10
        return renewed

    def serve(self, needed: Callable[[], bool]) -> None:
        """Look after the tasks for as long as that is `needed`."""
        clock, interval = self._clock, self.poll_interval
        poll_at = clock.monotonic_us() + interval if interval else NEVER
        wall_offset = clock.wall_us() - clock.monotonic_us()
        while needed():
            now = clock.monotonic_us()
            before, wall_offset = wall_offset, clock.wall_us() - now
            if now >= self._renew_at or wall_offset - before > self._lease_length // 10:
                self._renew_all()
            elif now >= poll_at and interval:
                self._poll()
                poll_at = clock.monotonic_us() + interval  # A slow poll leaves time for saving.
            elif now >= self._save_at:
                self.save()
            elif clock.wait_or_poll(self.waiter, min(self._renew_at, self._save_at), poll_at):
                poll_at = 0

    def _renew_all(self) -> None:
        now = self._clock.monotonic_us()
        with self._lock:
            held = list(self._held.values())
            self._renew_at = now + self._lease_length // 3 if held else NEVER
        try:
            if held:
                self.renew(held)
        except StoreUnavailable:
            with self._lock:
                self._renew_at = self._clock.monotonic_us() + min(
                    RETRY_INTERVAL, self._lease_length // 12
                )

    def _poll(self) -> None:
        with self._lock:
            queues = list(dict.fromkeys(self._polled.values()))
        if queues:
            self.calls.read_records(queues)
        if queues and not self.calls.client.pool.outage:
            with suppress(StoreUnavailable):
                surveys = self.calls.survey(queues, urgent=True)
                for queue, survey in zip(queues, surveys, strict=True):
                    queue.notify(next_wake(queue, survey))

    def _write(self, item: tuple[TaskQueue, Finish | str]) -> None:
        queue, finish = item
        if isinstance(finish, str):
            now, rows = self.calls.time(queue).now, self.calls.rows(queue, RUNNING)
            finishes = [Finish(row.key, finish, NEVER, now) for row in rows if row.token == finish]
        else:
            finishes = [finish]
        for each in finishes:
            self.calls.write(methodcaller("advance", queue.key, each, None), urgent=True)
            self.calls.announce(queue, 0)
        with self._lock:
            self._unwritten = [each for each in self._unwritten if each is not item]
