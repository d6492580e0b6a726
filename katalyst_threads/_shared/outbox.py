"""The requests to a store that can wait, and that no job's thread should wait for."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import TypeAlias

from .._base.clock import Deadline
from .._base.helper_thread import HelperThread
from .._base.time import NEVER, Micros
from .store_client import StoreClient

Request: TypeAlias = Callable[[], None]


class Outbox(HelperThread):
    """The thread that saves histories, retries the ends of runs, and checks awaited leases.

    Each request is a function that handles all the jobs in one batch, and asks to be called again
    if it needs that. None of them runs a user's code.
    """

    def __init__(self, client: StoreClient) -> None:
        super().__init__("katalyst-outbox", "makes delayed writes", client.clock, client.log)
        self._pool = client.pool
        self._lock = threading.Lock()
        self._last_requests: list[Request] = []
        self._due: dict[Request, Micros] = {}

    def send_by(self, request: Request, when: Micros) -> None:
        """Call `request` at that time on the monotonic clock, unless it is due earlier already."""
        with self._lock:
            if when < self._due.get(request, NEVER):
                self._due[request] = when
                self.waiter.wake()

    def send_after(self, request: Request, delay: Micros) -> None:
        """Call `request` after `delay`, unless it is due earlier already."""
        self.send_by(request, self._clock.monotonic_us() + delay)

    def send_at_end(self, request: Request) -> None:
        """Call `request` once more as the outbox stops, after the last job has ended."""
        self._last_requests.append(request)

    def send_and_wait(self, request: Request, deadline: Deadline) -> None:
        """Have `request` called now, and wait for that until the deadline at most."""
        sent = threading.Event()

        def send() -> None:
            request()
            sent.set()

        self.send_after(send, 0)
        sent.wait(deadline.left())

    def serve(self, needed: Callable[[], bool]) -> None:
        """Send requests, and keep the store's connections open, for as long as that is `needed`."""
        self._pool.keep_connections(True)
        super().serve(needed)
        for request in self._last_requests:
            request()
        self._pool.keep_connections(False)

    def _work(self) -> Micros:
        with self._lock:
            now = self._clock.monotonic_us()
            due = [request for request, when in self._due.items() if when <= now]
        with ExitStack() as stack:  # The stack sends every request, even if an earlier one raises.
            for request in reversed(due):
                stack.callback(self._send, request)
        with self._lock:
            return min(self._due.values(), default=NEVER)

    def _send(self, request: Request) -> None:
        with self._lock:
            del self._due[request]
        try:
            request()
        except BaseException:
            self.send_after(request, 0)
            raise
