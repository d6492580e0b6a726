"""Telling idle processes at once that a call is due, by PostgreSQL's NOTIFY or Redis's PUBLISH.

A hint only saves the wait for the next poll, which finds every call anyway. So one that is lost is
no error. Hints are sent after the commit and on a thread of their own: NOTIFY takes a lock over the
whole server, which the app's transaction must not hold, and `schedule` should not wait for it.
"""

import atexit
import os
import selectors
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from operator import methodcaller

from .._base.clock import REAL_CLOCK, Deadline, Waiter
from .._base.errors import SchedulerStateError
from .._base.helper_thread import HelperThread
from .._base.time import HOUR, MINUTE, NEVER, SECOND, Micros
from .._shared.open_connections import close_quietly
from .._shared.store_client import StoreClient
from ..stores._store import HintListener, backend_of

_SHORTEST_PAUSE = SECOND // 50
_PAUSE_IN_ROUND_TRIPS = 10
_RECONNECT_AFTER = 5 * SECOND
_RENEW_AFTER = 5 * MINUTE
"""How often the listener reconnects, because a firewall may silently drop an idle connection."""


class HintSender:
    """The sender of hints, with a thread that lasts only while there are any to send.

    The first hint is sent at once. Those that follow soon after are merged into one for each task.
    """

    def __init__(self, client: StoreClient) -> None:
        self._pool = client.pool
        self._lock = threading.Lock()
        self._unsent: dict[str, Micros] = {}
        self._thread: threading.Thread | None = None
        self._suspended_until: Micros = 0
        self._pause = Waiter("katalyst-hint-sender")

    def send(self, task_key: str, due: Micros) -> None:
        """Queue a hint to the other processes that a task has a call which is due at `due`."""
        with self._lock:
            self._unsent[task_key] = min(due, self._unsent.get(task_key, due))
            if self._thread is None:
                with suppress(SchedulerStateError):  # The process is out of threads, or exiting.
                    self._thread = self._pause.start(self._send_all)
                    _sending[self] = os.getpid()

    def finish(self, deadline: Deadline) -> None:
        """Send the queued hints without the usual pause, and wait until they are sent."""
        while (thread := self._thread) and deadline.left():
            self._pause.wake()
            thread.join(0.01)

    def _send_all(self) -> None:
        while hints := self._take_unsent():
            began = REAL_CLOCK.monotonic_us()
            may_send = began >= self._suspended_until and not self._pool.outage
            if may_send and self._pool.try_use(methodcaller("send_hints", hints)) is not None:
                self._suspended_until = began + _RECONNECT_AFTER
            now = REAL_CLOCK.monotonic_us()
            self._pause.wait(
                now + min(max(_PAUSE_IN_ROUND_TRIPS * (now - began), _SHORTEST_PAUSE), SECOND // 2)
            )

    def _take_unsent(self) -> list[str]:
        with self._lock:
            unsent, self._unsent = self._unsent, {}
            if not unsent:
                self._thread = None
                _sending.pop(self, None)
        return [f"{due} {task_key}" for task_key, due in unsent.items()]


class HintReceiver(HelperThread):
    """The thread that listens for hints, on a connection of its own."""

    def __init__(self, client: StoreClient, on_hint: Callable[[str, Micros], None]) -> None:
        super().__init__("katalyst-hints", "listens for new calls", client.clock, client.log)
        self.waiter: _SocketWaiter = _SocketWaiter(self.waiter.name)
        self._client = client
        self._on_hint = on_hint
        self._listener: HintListener | None = None
        self._connect_at: Micros = 0

    def serve(self, needed: Callable[[], bool]) -> None:
        """Listen for as long as that is `needed`."""
        try:
            super().serve(needed)
        finally:
            self._disconnect()
            self.waiter.close()

    def _work(self) -> Micros:
        now, hints = self._clock.monotonic_us(), []
        if not self.waiter.is_open:
            self.waiter.open()
            # Loop again at once, because a stop that came before the sockets existed could not wake
            # this thread.
            return now
        if self._client.pool.outage:
            # The server may be at its connection limit, so free this connection for the pool.
            self._disconnect()
            return now + SECOND
        if self._client.store_clock.last_read is None:
            # At the start, let the pool connect first, in case the server has few connections left.
            return now + SECOND // 50
        try:
            if now >= self._connect_at:
                self._connect(now)
            hints = self._listener.hints() if self._listener else []
        except Exception:  # Nothing is logged here, because the poll reports a store that is down.
            self._disconnect()
            self._connect_at = now + _RECONNECT_AFTER
        for hint in hints:
            due, _, task_key = hint.partition(" ")
            if due.isdecimal() and len(due) < 20:
                self._on_hint(task_key, int(due))
        return min(self._connect_at, now + SECOND) if self._listener else self._connect_at

    def _wait(self, until: Micros) -> None:
        self.waiter.wait_or_read(until, self._listener)

    def _connect(self, now: Micros) -> None:
        self._disconnect()
        connection = backend_of(self._client.store).connect()
        try:
            self._listener = connection.listen()
        finally:
            if self._listener is None:
                close_quietly(connection)
        self._connect_at = now + _RENEW_AFTER if self._listener else NEVER
        if self._listener:
            _listening[self] = self._listener.fileno()

    def _disconnect(self) -> None:
        if listener := self._listener:
            self._listener, self._connect_at = None, 0
            _listening.pop(self, None)
            close_quietly(listener)


class _SocketWaiter(Waiter):
    """A waiter whose thread can also wait for a socket. Waking it still cannot block."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._pair: tuple[socket.socket, socket.socket] | None = None

    @property
    def is_open(self) -> bool:
        """Whether it has the sockets that `wait_or_read` needs."""
        return self._pair is not None

    def open(self) -> None:
        """Make the sockets."""
        reader, writer = socket.socketpair()
        writer.setblocking(False)
        self._pair = reader, writer

    def close(self) -> None:
        """Close the sockets."""
        for each in self._pair or ():
            each.close()

    def wake(self) -> None:
        super().wake()
        if self._pair:
            # The socket is closed, or its buffer is already full of wake-ups.
            with suppress(OSError):
                self._pair[1].send(b"!")

    def wait_or_read(self, until: Micros, other: HintListener | None) -> None:
        """Wait until woken, until the time `until`, or until `other` has something to read."""
        assert self._pair is not None
        with selectors.DefaultSelector() as selector:
            selector.register(self._pair[0], selectors.EVENT_READ)
            if other:
                selector.register(other, selectors.EVENT_READ)
            span = min(until - REAL_CLOCK.monotonic_us(), HOUR)
            if any(
                key.fileobj is self._pair[0] for key, _ in selector.select(max(span, 0) / SECOND)
            ):
                self._pair[0].recv(4096)


_sending: dict[HintSender, int] = {}
"""The senders that have a thread, each with the pid of its process."""
_listening: dict[HintReceiver, int] = {}
"""The receivers that have a connection, each with its file descriptor."""


@atexit.register
def _finish_sending() -> None:
    """Wait for the last hints to be sent, so that no connection is in use at an exit or a fork."""
    for sender, pid in _sending.copy().items():
        if pid == os.getpid():
            sender.finish(Deadline(1))


def _let_go_of_listeners() -> None:
    """Point a forked child's copies of the listeners' sockets at the null device.

    Otherwise the child would hold its parent's connection open after the parent died.
    """
    while _listening:
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), _listening.popitem()[1], inheritable=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_finish_sending, after_in_child=_let_go_of_listeners)
