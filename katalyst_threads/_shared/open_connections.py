"""The connections that a process has open to its store, and how many it may have."""

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress

from .._base.clock import Deadline
from ..stores._store import Connection, HintListener

_LEARNED_LIMIT_LASTS = 5


class OpenConnections:
    """A process's open connections to a store: the idle ones, and a count of the rest.

    If the server refuses a new connection, threads take turns with the open ones for a while.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._lock = threading.Lock()
        """Guards all that follows."""
        self._changed = threading.Condition(self._lock)
        self._idle: list[Connection] = []
        self._open = 0
        """How many connections are idle, borrowed or being closed."""
        self._opening = 0
        self._no_more_until = Deadline(0)
        self._queue: list[object] = []
        weakref.finalize(self, _close_unless_forked, self._idle, os.getpid()).atexit = False
        _all[weakref.ref(self, _all.pop)] = os.getpid()

    def borrow(
        self,
        connect: Callable[[], Connection],
        urgent: bool,
        on_refusal: Callable[[Exception], None],
    ) -> tuple[Connection, bool]:
        """Return a connection, and whether it is new. Raise if none is open and none can be."""
        if connection := self._wait(urgent, or_open=True):
            return connection, False
        try:
            return self._open_one(connect), True
        except Exception as error:
            if not (connection := self._wait(urgent, or_open=False)):
                raise
            on_refusal(error)
            return connection, False

    def give_back(self, connection: Connection, *, keep: Callable[[], bool]) -> None:
        """Take back a working connection. Close it unless `keep()` is true or a thread waits."""
        with self._lock:
            if keep() or self._queue:
                self._idle.append(connection)
                if self._queue:
                    self._changed.notify_all()
                return
        self.close(connection)

    def close(self, connection: Connection) -> None:
        """Close a borrowed connection. It counts towards the limit until it is closed."""
        try:
            close_quietly(connection)
        finally:
            with self._lock:
                self._open -= 1
                self._no_more_until = Deadline(0)
                self._changed.notify_all()

    def close_idle(self) -> None:
        """Close the connections that are not in use."""
        with self._lock:
            idle = self._idle.copy()
            self._idle.clear()
        for connection in idle:
            self.close(connection)

    def _may_open(self) -> bool:
        return self._open + self._opening < self._most and not (
            self._open and self._no_more_until.left()
        )

    def _wait(self, urgent: bool, *, or_open: bool) -> Connection | None:
        """Wait in turn for an idle connection.

        Return `None` once the caller may open one or, without `or_open`, once none can come.
        """
        with self._lock:
            if self._idle and not self._queue:
                return self._idle.pop()
            is_over = self._may_open if or_open else lambda: not (self._open or self._opening)
            self._queue.insert(0 if urgent else len(self._queue), ticket := object())
            try:
                self._changed.wait_for(
                    lambda: self._queue[0] is ticket and (self._idle or is_over())
                )
            finally:
                self._queue.remove(ticket)
                self._changed.notify_all()
            if self._idle:
                return self._idle.pop()
            self._opening += or_open
            return None

    def _open_one(self, connect: Callable[[], Connection]) -> Connection:
        connection = None
        try:
            connection = connect()
            return connection
        finally:
            with self._lock:
                self._opening -= 1
                self._open += connection is not None
                if connection is None:
                    self._no_more_until = Deadline(_LEARNED_LIMIT_LASTS)
                self._changed.notify_all()


_all: dict[weakref.ref[OpenConnections], int] = {}
"""Every `OpenConnections`, with the pid of its process.

It is not a WeakSet, which cannot be copied while other threads add to it.
"""


def _close_idle_before_fork() -> None:
    """Close the idle connections, so that a forked child does not inherit them.

    With some drivers, a child that discards its copy ends the parent's connection too.
    """
    for ref, pid in _all.copy().items():
        if pid == os.getpid() and (connections := ref()):
            connections.close_idle()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_idle_before_fork)


def _close_unless_forked(connections: list[Connection], pid: int) -> None:
    """Close connections, except in a forked child, where that would end the parent's too."""
    for connection in connections if pid == os.getpid() else ():
        close_quietly(connection)


def close_quietly(connection: Connection | HintListener) -> None:
    """Close a connection that may be broken."""
    with suppress(Exception):
        connection.close()
