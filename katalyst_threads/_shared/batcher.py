"""Sending the requests of many threads together.

The first thread to bring a request opens a batch, and sends it as soon as a connection is free.
Threads that come meanwhile add theirs, and wait. So a lone thread pays nothing, and the more
threads there are, the more share each round trip.
"""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from .._base.clock import REAL_CLOCK, Waiter
from .._base.time import SECOND, Micros
from .turns import Latch, Turns

T = TypeVar("T")

_LARGEST_BATCH = 100
_SHORTEST_WAIT, _LONGEST_WAIT = 200, SECOND // 20


class Batcher(Generic[T]):
    """A queue of requests that `send` handles a list at a time, on `at_once` threads at most.

    `send` must not raise: it stores each request's result or error in the request.
    """

    def __init__(self, send: Callable[[list[T]], None], at_once: int) -> None:
        self._send = send
        self._turns = Turns(at_once)
        self._lock = threading.Lock()
        """Guards the attributes below."""
        self._open: _Batch[T] | None = None
        self._expected = 0
        """How many threads of the batches that have just ended have yet to submit again."""
        self._expected_until: Micros = 0

    def submit(self, request: T) -> None:
        """Return once the request has been sent."""
        with self._lock:
            batch, turn = self._open, None
            self._expected -= self._expected > 0
            if batch and len(batch.requests) < _LARGEST_BATCH:
                batch.requests.append(request)
                batch.sent = batch.sent or Latch()
                turn = batch.sent.take_turn()
                if batch.complete and not self._expected:
                    batch.complete.wake()
            else:
                batch = self._open = _Batch([request])
        if turn:
            with turn:
                return
        try:
            with self._turns:
                self._send_batch(batch)
        finally:
            if batch.sent:
                batch.sent.open()

    def _send_batch(self, batch: "_Batch[T]") -> None:
        if self._expected:
            self._await_expected(batch)
        with self._lock:
            if self._open is batch:
                self._open = None
        began = REAL_CLOCK.monotonic_us()
        self._send(batch.requests)
        now = REAL_CLOCK.monotonic_us()
        if (patience := min((now - began) // 4, _LONGEST_WAIT)) > _SHORTEST_WAIT:
            with self._lock:
                still_expected = self._expected if now < self._expected_until else 0
                self._expected = still_expected + len(batch.requests)
                self._expected_until = now + patience

    def _await_expected(self, batch: "_Batch[T]") -> None:
        """Wait a moment for the last batch's threads to submit again, so they share this batch."""
        batch.complete = Waiter()
        if self._expected:
            batch.complete.wait(self._expected_until)


class _Batch(Generic[T]):
    """Requests that are sent together."""

    complete: Waiter | None = None
    """The waiter on which the sending thread waits until no further request is expected."""
    sent: Latch | None = None
    """The latch on which the other threads wait until the batch has been sent."""

    def __init__(self, requests: list[T]) -> None:
        self.requests = requests
