"""A process's connections to its store, and whether that store is available."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from .._base.clock import Clock
from .._base.errors import SchedulerStateError, summarize
from .._base.log import Log
from .._base.time import HOUR, MINUTE, SECOND, Micros
from ..stores._postgres.connection import PostgresConnection
from ..stores._store import (
    Backend,
    CallLocked,
    CommandRefused,
    Connection,
    RequestRefused,
    StoreFull,
    StoreReplaced,
)
from .open_connections import OpenConnections, close_quietly
from .turns import Turns

T = TypeVar("T")

RETRY_INTERVAL = SECOND // 2
_FULL_SHOWS_FOR = MINUTE
"""A full store takes some writes and refuses others, so one success does not end the problem."""


class StoreUnavailable(SchedulerStateError):
    """The error for a store that did not answer, or refused."""


class StoreRefused(StoreUnavailable):
    """The error for one request that the store refused. That is no outage: the others go on."""


class RowLocked(StoreRefused):
    """The error for a call that another transaction has locked. It is worth trying again."""


class ConnectionPool:
    """The connections to a store. It logs an outage once as it begins, and once as it ends."""

    def __init__(self, backend: Backend, clock: Clock, log: Log) -> None:
        self.outage: str | None = None
        """Why the last request failed, if it did."""
        self.retry_at: Micros = 0
        """When a store that is unavailable is worth trying again, on the monotonic clock."""
        self.schema: str | None = None
        """The PostgreSQL schema that holds the tables, once a connection has shown it."""
        self.was_replaced = False
        """Whether a replaced SQLite file has been logged."""
        self._logs_schema = False
        self._backend = backend
        self._clock = clock
        self._log = log
        self._lock = threading.Lock()
        self._keeps_connections = False
        self._reusers = 0
        self._failures = 0
        self._logged_refusals: set[str] = set()
        self._full: tuple[str, Micros] | None = None
        """Why the store last refused a write for lack of space, and when."""
        self._connect_failed_at: Micros | None = None
        # Five connections at most to a server. Three for SQLite, which has one writer at a time.
        is_server = backend.has_clock
        self._connections = OpenConnections(5 if is_server else 3)
        self._urgent_turns = Turns(2 if is_server else 1)
        self._turns = Turns(3 if is_server else 1)
        # On SQLite reads queue apart: a write may be waiting for the reading thread's transaction.
        self._reading_turns = self._turns if is_server else Turns(1)

    @property
    def lack_of_space(self) -> str | None:
        """A message for the user, if the store recently refused a write for lack of space."""
        full = self._full
        return full[0] if full and self._clock.monotonic_us() - full[1] < _FULL_SHOWS_FOR else None

    def note_full(self, reason: str) -> str:
        """Note that the store has refused a write for lack of space, and return the sentence."""
        reason = self._backend.redact(reason).rstrip(".")
        problem = f"The store {self._backend.address} has no space left for calls: {reason}."
        if not self.lack_of_space:
            self._log.emit("ERROR", "{error}", error=problem)
        self._full = (problem, self._clock.monotonic_us())
        return problem

    def keep_connections(self, keep: bool) -> None:
        """Keep connections open between requests, or close them."""
        self._keeps_connections = keep
        if not keep:
            self._connections.close_idle()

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
                self._connections.close_idle()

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
            result = self._use_any(operation, urgent)
        if writes and self.outage:
            self._set_outage(None)
        return result

    def read(self, operation: Callable[[Connection], T]) -> T:
        """Do as `use`, for a request that is not urgent and writes nothing."""
        return self.use(operation, urgent=False, writes=False)

    def try_use(self, operation: Callable[[Connection], object]) -> str | None:
        """Make a request whose failure starts no outage. Return the reason if it fails."""
        try:
            with self._turns:
                self._use(
                    self._connections.borrow(self._connect, False, self._log_failed_connect)[0],
                    operation,
                )
        except Exception as error:
            return self._unavailable(error)
        return None

    def why_unreachable(self) -> str | None:
        """Try a read, as `try_use` does."""
        return self.try_use(lambda connection: connection.read([""]))

    def _unavailable(self, error: Exception) -> str:
        reason = summarize(error, self._backend.redact).rstrip(".")
        return f"The store {self._backend.address} is unavailable: {reason}."

    def _use_any(self, operation: Callable[[Connection], T], urgent: bool) -> T:
        """Use an idle connection and, if that fails, another.

        The server may have closed the idle one, or a firewall dropped it without a word.
        """
        for is_last_try in (False, True):
            is_new = True
            try:
                connection, is_new = self._connections.borrow(
                    self._connect, urgent, self._log_failed_connect
                )
                return self._use(connection, operation)
            except RequestRefused as error:
                raise self._refusal(error) from None
            except Exception as error:
                outage = self._unavailable(error)
                if isinstance(error, StoreReplaced):
                    self._log_replaced(error)
            self._connections.close_idle()
            if is_new or is_last_try:
                break
        self._set_outage(outage)
        # Raised here, so that the driver's error, which may quote the URL, is not chained.
        raise StoreUnavailable(outage)

    def _refusal(self, error: RequestRefused) -> StoreRefused:
        if isinstance(error, StoreFull):
            return StoreRefused(self.note_full(str(error)))
        why = self._backend.redact(str(error))
        refusal = f"The store {self._backend.address} refused: {why}."
        if isinstance(error, CommandRefused) and why not in self._logged_refusals:
            self._logged_refusals.add(why)
            self._log.emit("ERROR", "{error}", error=refusal)
        return (RowLocked if isinstance(error, CallLocked) else StoreRefused)(refusal)

    def _connect(self) -> Connection:
        connection = self._backend.connect()
        if self.schema is None and isinstance(connection, PostgresConnection):
            try:
                schema = connection.schema_of("katalyst_jobs")
            except BaseException:
                close_quietly(connection)
                raise
            with self._lock:
                self.schema, is_awaited, self._logs_schema = schema, self._logs_schema, False
            if is_awaited:
                self._log.emit(
                    "INFO", "The store {} is in schema {}", self._backend.address, schema
                )
        return connection

    def _use(self, connection: Connection, operation: Callable[[Connection], T]) -> T:
        works = False
        try:
            result = operation(connection)
            works = True
            return result
        except RequestRefused:
            works = True
            raise
        finally:
            if not works:
                self._connections.close(connection)
            else:
                self._connections.give_back(connection, keep=self._keeps)

    def _keeps(self) -> bool:
        return self._keeps_connections or self._reusers > 0

    def _log_failed_connect(self, error: Exception) -> None:
        before, self._connect_failed_at = self._connect_failed_at, self._clock.monotonic_us()
        if before is None or self._connect_failed_at - before > HOUR:
            template = (
                "The store {} took no further connection, so the open ones are shared: {error}"
            )
            self._log.emit(
                "WARNING",
                template,
                self._backend.address,
                error=summarize(error, self._backend.redact),
            )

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
        self.was_replaced = True
        template = (
            "The store's file {error}. This process now uses the file that is there. Jobs that it "
            "has no record of start afresh, and may repeat a tick."
        )
        self._log.emit("ERROR", template, error=str(error))
