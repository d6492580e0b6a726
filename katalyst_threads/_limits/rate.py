"""Spacing attempts evenly under a `RateLimit`. A *turn* is the instant at which one may start.

The store holds the next free instant, and a process books turns from there. It books only for
threads that are waiting, and no further than a second ahead, so a process that dies wastes little.
A turn that is not used on time is dropped, so nothing adds up to a burst.
"""

import secrets
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from .._base.clock import Waiter
from .._base.time import NEVER, SECOND, Micros, micros
from .._engine.job_context import JobContext
from .._jobs.options import RateLimit
from .._jobs.retries import random_fraction
from .._shared.connection_pool import RETRY_INTERVAL, StoreUnavailable
from .._shared.json_format import dump
from .._shared.store_client import StoreClient
from ..stores._store import Booking, key_in

_FURTHEST_AHEAD = SECOND
_LONGEST_BOOKING = SECOND // 4
_LEAST_SLACK = SECOND // 20


class Pacer:
    """One rate limit in one process. Its jobs take turns, however many threads each has waiting.

    Only the thread that is first in line asks the store, or touches the booked turns.
    """

    def __init__(self, client: StoreClient, limit: RateLimit) -> None:
        self._client = client
        self._key = key_in(client.store, f"\trate\t{limit.name}")
        self._interval = max(micros(limit.per) // limit.count, 1)
        self._lock = threading.Lock()
        """Guards `_lines`."""
        self._lines: dict[str, deque[Waiter]] = {}
        """Each job's waiting threads. The job that is next comes first."""
        self._turns: deque[Micros] = deque()
        """The booked turns. These and the times below are on the monotonic clock."""
        self._book_at: Micros = -NEVER
        self._booking_took: Micros = 0
        self._slack: Micros = 0
        """How late a booked turn may still be used."""

    @property
    def has_long_wait(self) -> bool:
        """Whether a thread that is in line may have over a second to wait."""
        is_refused = self._client.clock.monotonic_us() < self._book_at
        return is_refused or self._interval * self._waiting() > _FURTHEST_AHEAD

    def join(self, thread: JobContext) -> None:
        """Join the end of the job's line."""
        with self._lock:
            self._lines.setdefault(thread.name, deque()).append(thread.waiter)

    def leave(self, thread: JobContext) -> None:
        """Leave the line, with or without a turn. If it was first, the next job goes ahead."""
        with self._lock:
            line, was_first = self._lines[thread.name], self._first() is thread.waiter
            line.remove(thread.waiter)
            if was_first or not line:
                del self._lines[thread.name]
            if was_first and line:
                self._lines[thread.name] = line
            if was_first and (first := self._first()):
                first.wake()

    def take(self, thread: JobContext, is_wanted: Callable[[], bool]) -> tuple[bool, Micros]:
        """Take a turn if it has come. Return true and until when it holds, or when to ask again.

        Nothing is booked unless a turn `is_wanted` still.
        """
        with self._lock:
            if self._first() is not thread.waiter:
                return False, NEVER
        now = self._client.clock.monotonic_us()
        while self._turns and self._turns[0] + self._slack < now:
            self._turns.popleft()
        if self._turns:
            if now < self._turns[0]:
                return False, self._turns[0]
            return True, self._turns.popleft() + self._slack
        if now >= self._book_at:
            self._book_at = now + RETRY_INTERVAL  # For a store that fails.
            with suppress(StoreUnavailable):
                self._book_at = self._book(now) if is_wanted() else now
        return False, self._turns[0] if self._turns else self._book_at

    def _book(self, began: Micros) -> Micros:
        """Book enough turns to last until the next booking, and return when to book again."""
        client, interval = self._client, self._interval
        span = min(2 * self._booking_took, _LONGEST_BOOKING)
        count = min(span // interval + 1, self._waiting())
        time = client.read_time()
        latest_start = time.now + _FURTHEST_AHEAD
        booking = Booking(
            self._key,
            dump({"booking": secrets.token_hex(8)}),
            time.now,
            count * interval,
            latest_start,
            latest_valid=latest_start + interval + SECOND,
        )
        is_granted, end = client.pool.use(lambda each: each.book(booking), urgent=False)
        # A turn may pass before the reply comes. Allow for the usual wait, but not for a stall.
        self._slack = self._booking_took + max(interval // 10, _LEAST_SLACK)
        self._booking_took = client.clock.monotonic_us() - began
        end -= time.offset
        if is_granted:
            self._turns.extend(range(end - booking.length, end, interval))
            # A process with a faster rate drops a long booking, so only a short one is trusted.
            if interval <= _FURTHEST_AHEAD:
                return began
        # Come back at a random moment, or the quickest process would get every turn.
        return end - round(_FURTHEST_AHEAD * (1 + random_fraction()) / 2)

    def _first(self) -> Waiter | None:
        return next((line[0] for line in self._lines.values()), None)

    def _waiting(self) -> int:
        with self._lock:
            return sum(map(len, self._lines.values()))
