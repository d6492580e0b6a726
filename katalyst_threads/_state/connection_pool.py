"""A process's connections to its store, and whether that store is available."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from .._base.clock import Clock
from .._base.errors import SchedulerStateError, summarize
from .._base.log import Log
from .._base.time import SECOND, Micros
from ..stores._store import Backend, Connection, StoreReplaced

T = TypeVar("T")

RETRY_INTERVAL = SECOND // 2


class StoreUnavailable(SchedulerStateError):
    """The store did not answer, or refused."""


class ConnectionPool:
    """Lends connections. It logs an outage once as it begins, and once as it ends."""

    def __init__(self, backend: Backend, clock: Clock, log: Log) -> None:
        self.outage: str | None = None
        """Why the last request failed, if it did."""
        self.retry_at: Micros = 0
        """When a store that is unavailable is worth trying again, on the monotonic clock."""
        self._backend = backend
        self._clock = clock
        self._log = log
        self._lock = threading.Lock()
        self._idle: list[Connection] = []
        self._keeps_connections = False

    def keep_connections(self, keep: bool) -> None:
        """Keep connections open between requests, or stop. Only a running scheduler keeps any."""
        with self._lock:
            self._keeps_connections = keep
        if not keep:
            self._close_idle()

    def use(self, operation: Callable[[Connection], T]) -> T:
        """Call `operation` with a connection. Any error of it means that the store is unavailable.

        A connection that was idle may have been closed by the server, or dropped by a firewall
        without a word. So if one fails, `operation` is called once more, with a new connection.
        """
        with self._lock:
            connection = self._idle.pop() if self._idle else None
        while True:
            try:
                result = self._use(connection or self._backend.connect(), operation)
            except Exception as error:
                reason = summarize(error, self._backend.redact).rstrip(".")
                if isinstance(error, StoreReplaced):
                    self._log_replaced(error)
            else:
                self._set_outage(None)
                return result
            self._close_idle()
            if connection is None:
                outage = f"The store {self._backend.address} is unavailable: {reason}."
                self._set_outage(outage)
                # Raised here, so that the driver's error, which may quote the URL, is not chained.
                raise StoreUnavailable(outage)
            connection = None

    def _use(self, connection: Connection, operation: Callable[[Connection], T]) -> T:
        try:
            result = operation(connection)
        except BaseException:
            _close(connection)
            raise
        with self._lock:
            if self._keeps_connections:
                self._idle.append(connection)
                return result
        _close(connection)
        return result

    def _close_idle(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for connection in idle:
            _close(connection)

    def _set_outage(self, outage: str | None) -> None:
        if not (outage or self.outage):
            return
        with self._lock:
            before, self.outage = self.outage, outage
            self.retry_at = self._clock.monotonic_us() + RETRY_INTERVAL
        if outage and not before:
            self._log.emit("ERROR", "{error} Shared jobs wait until it is back.", error=outage)
        elif before and not outage:
            self._log.emit("INFO", "The store {} is back.", self._backend.address)

    def _log_replaced(self, error: StoreReplaced) -> None:
        template = (
            "The store's file {error}. This process now uses the file that is there. Jobs that it "
            "has no record of start afresh, and may repeat a tick."
        )
        self._log.emit("ERROR", template, error=str(error))


def _close(connection: Connection) -> None:
    with suppress(Exception):
        connection.close()
