"""A process's connections to its store, and whether that store is available."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from .._base.clock import Clock
from .._base.errors import SchedulerStateError, summarize
from .._base.log import Log
from .._base.time import SECOND, Micros
from ..stores._postgres.connection import PostgresConnection
from ..stores._store import Backend, CommandRefused, Connection, RequestRefused, StoreReplaced

T = TypeVar("T")

RETRY_INTERVAL = SECOND // 2


class StoreUnavailable(SchedulerStateError):
    """The error for a store that did not answer, or refused."""


class StoreRefused(StoreUnavailable):
    """The error for one request that the store refused. That is no outage: the others go on."""


class ConnectionPool:
    """The connections to a store. It logs an outage once as it begins, and once as it ends."""

    def __init__(self, backend: Backend, clock: Clock, log: Log) -> None:
        self.outage: str | None = None
        """Why the last request failed, if it did."""
        self.retry_at: Micros = 0
        """When a store that is unavailable is worth trying again, on the monotonic clock."""
        self.schema: str | None = None
        """The PostgreSQL schema that holds the tables, once a connection has shown it."""
        self._logs_schema = False
        self._backend = backend
        self._clock = clock
        self._log = log
        self._lock = threading.Lock()
        self._idle: list[Connection] = []
        self._keeps_connections = False
        self._reusers = 0
        self._failures = 0
        self._logged_refusals: set[str] = set()
        # Five connections at most to a server. Three for SQLite, which has one writer at a time.
        self._urgent_turns = threading.Semaphore(2) if backend.has_clock else threading.Lock()
        self._turns = threading.Semaphore(3) if backend.has_clock else threading.Lock()
        # On SQLite a write may be waiting for the transaction of the thread that wants to read.
        self._reading_turns = self._turns if backend.has_clock else threading.Lock()
        weakref.finalize(self, _close_unless_forked, self._idle, os.getpid()).atexit = False
        _pools[weakref.ref(self, _pools.pop)] = os.getpid()

    def keep_connections(self, keep: bool) -> None:
        """Keep connections open between requests, or close them."""
        self._keeps_connections = keep
        if not keep:
            self.close_idle()

    @contextmanager
    def reusing_connections(self) -> Iterator[None]:
        """Keep connections open while the block lasts, for several requests in a row."""
        with self._lock:
            self._reusers += 1
        try:
            yield
        finally:
            with self._lock:
                self._reusers -= 1
                is_last = not (self._reusers or self._keeps_connections)
            if is_last:
                self.close_idle()

    def schema_or_log_later(self) -> str | None:
        """Return `schema` if it is known. If not, it is logged once it is."""
        with self._lock:
            self._logs_schema = self.schema is None
            return self.schema

    def use(
        self, operation: Callable[[Connection], T], *, urgent: bool = True, writes: bool = True
    ) -> T:
        """Call `operation` with a connection. Any error of it raises `StoreUnavailable`.

        An `urgent` caller has connections set aside. The others may have to queue, and give up if
        one ahead of them fails. Only one that `writes` can end an outage.
        """
        failures = self._failures
        with self._urgent_turns if urgent else self._turns if writes else self._reading_turns:
            if not urgent and self._failures != failures and (outage := self.outage):
                raise StoreUnavailable(outage)
            result = self._use_any(operation)
        if writes and self.outage:
            self._set_outage(None)
        return result

    def _use_any(self, operation: Callable[[Connection], T]) -> T:
        """Use an idle connection and, if that fails, a new one.

        The server may have closed the idle one, or a firewall dropped it without a word.
        """
        with self._lock:
            connection = self._idle.pop() if self._idle else None
        while True:
            try:
                return self._use(connection or self._connect(), operation)
            except RequestRefused as error:
                why = self._backend.redact(str(error))
                refusal = f"The store {self._backend.address} refused: {why}."
                if isinstance(error, CommandRefused) and why not in self._logged_refusals:
                    self._logged_refusals.add(why)
                    self._log.emit("ERROR", "{error}", error=refusal)
                raise StoreRefused(refusal) from None
            except Exception as error:
                reason = summarize(error, self._backend.redact).rstrip(".")
                if isinstance(error, StoreReplaced):
                    self._log_replaced(error)
            self.close_idle()
            if connection is None:
                outage = f"The store {self._backend.address} is unavailable: {reason}."
                self._set_outage(outage)
                # Raised here, so that the driver's error, which may quote the URL, is not chained.
                raise StoreUnavailable(outage)
            connection = None

    def _connect(self) -> Connection:
        connection = self._backend.connect()
        if self.schema is None and isinstance(connection, PostgresConnection):
            try:
                schema = connection.schema_of("katalyst_jobs")
            except BaseException:
                _close(connection)
                raise
            with self._lock:
                self.schema, is_awaited, self._logs_schema = schema, self._logs_schema, False
            if is_awaited:
                self._log.emit(
                    "INFO", "The store {} is in schema {}", self._backend.address, schema
                )
        return connection

    def _use(self, connection: Connection, operation: Callable[[Connection], T]) -> T:
        try:
            result = operation(connection)
        except BaseException:
            _close(connection)
            raise
        with self._lock:
            if self._keeps_connections or self._reusers:
                self._idle.append(connection)
                return result
        _close(connection)
        return result

    def close_idle(self) -> None:
        """Close the connections that are not in use."""
        with self._lock:
            idle = self._idle.copy()
            self._idle.clear()
        for connection in idle:
            _close(connection)

    def _set_outage(self, outage: str | None) -> None:
        with self._lock:
            before, self.outage = self.outage, outage
            self._failures += bool(outage)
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


_pools: dict[weakref.ref[ConnectionPool], int] = {}
"""Each with the pid of its process. A WeakSet cannot be copied while other threads add to it."""


def _close_idle_before_fork() -> None:
    """Some drivers end a connection for the parent too when the child lets go of its copy."""
    for ref, pid in _pools.copy().items():
        if pid == os.getpid() and (pool := ref()):
            pool.close_idle()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_idle_before_fork)


def _close_unless_forked(connections: list[Connection], pid: int) -> None:
    """A child must not close its parent's connections, which would end them for the parent too."""
    for connection in connections if pid == os.getpid() else ():
        _close(connection)


def _close(connection: Connection) -> None:
    with suppress(Exception):
        connection.close()
