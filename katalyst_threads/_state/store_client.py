"""One process's way to a store: a few connections, and the loop of read, decide, swap."""

import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

from .._base.clock import Clock, Deadline
from .._base.errors import SchedulerStateError, summarize
from .._base.log import Log
from .._base.time import SECOND, Micros
from .._schedule.record import Record
from ..stores._store import TIMEOUT, Connection, Store, backend_of
from .record_format import decode, encode

T = TypeVar("T")

RETRY = SECOND // 2


class StoreUnavailable(SchedulerStateError):
    """The store did not answer, or refused."""


class Snapshot(NamedTuple):
    """A record as it stood in the store at `now`, on the store's clock."""

    version: str | None
    record: Record
    now: Micros
    asked: Micros
    answered: Micros
    """`now` lies between `asked` and `answered`, which are on the monotonic clock."""


class StoreClient:
    """Shares a few connections among all jobs, and spares them a store that is unavailable."""

    def __init__(self, store: Store, clock: Clock, log: Log) -> None:
        self.store = store
        self.clock = clock
        self.log = log
        self.problem: str | None = None
        self._retry_at = self._failures = 0
        self._pooling = False
        self._idle: list[Connection] = []
        self._lock = threading.Lock()
        self._turns = threading.Semaphore(4 if backend_of(store).has_clock else 1)
        self._spare_turn = threading.Lock()

    def pool(self, pooling: bool) -> None:
        """Keep connections between calls, or stop. Only a running scheduler keeps any."""
        with self._lock:
            self._pooling = pooling
        self._drop_idle()

    def change(
        self,
        key: str,
        decide: Callable[[Record, Micros], T],
        *,
        guess: Snapshot | None = None,
        insist: bool = False,
    ) -> tuple[T, Snapshot]:
        """Apply a rule to a record. A `guess` at the record saves a read when it is right.

        In an outage one caller at a time tries the store, and the others fail at once. One
        that insists has a connection set aside, and fails only on an attempt newer than its call.
        """
        if insist:
            failures = self._failures
            with self._spare_turn:
                if (problem := self.problem) and self._failures != failures:
                    raise StoreUnavailable(problem)
                return self._connect_and_change(key, decide, guess)
        self._refuse_while_unavailable(take_turn=False)
        with self._turns:
            self._refuse_while_unavailable(take_turn=True)
            return self._connect_and_change(key, decide, guess)

    def _refuse_while_unavailable(self, *, take_turn: bool) -> None:
        with self._lock:
            if self.problem and self.clock.monotonic_us() < self._retry_at:
                raise StoreUnavailable(self.problem)
            if self.problem and take_turn:
                self._retry_at = self.clock.monotonic_us() + TIMEOUT * SECOND

    def _connect_and_change(
        self, key: str, decide: Callable[[Record, Micros], T], guess: Snapshot | None
    ) -> tuple[T, Snapshot]:
        while True:
            with self._lock:
                pooled = self._idle.pop() if self._idle else None
            connection, soon = pooled, Deadline(TIMEOUT / 2)
            try:
                connection = pooled or self._call(backend_of(self.store).connect)
                result = self._change(connection, key, decide, guess)
            except StoreUnavailable as error:
                self._drop_idle(connection)
                if pooled and soon.left():
                    continue  # The server had only closed an idle connection.
                self._report(str(error))
                raise
            except BaseException:
                self._drop_idle(connection)
                raise
            with self._lock:
                self._idle.append(connection)
                pooling = self._pooling
            if not pooling:
                self._drop_idle()
            self._report(None)
            return result

    def _change(
        self,
        connection: Connection,
        key: str,
        decide: Callable[[Record, Micros], T],
        guess: Snapshot | None,
    ) -> tuple[T, Snapshot]:
        while True:
            seen = guess or self._read(connection, key)
            record = seen.record.copy()
            result = decide(record, seen.now)
            # Only a write ends an outage: a store may be able to read and not to write.
            if record != seen.record or self.problem:
                version = secrets.token_hex(8)
                if self._call(connection.swap, key, seen.version, version, encode(record)):
                    return result, seen._replace(version=version, record=record)
            elif guess is None:
                return result, seen
            guess = None

    def _read(self, connection: Connection, key: str) -> Snapshot:
        asked = self.clock.monotonic_us()
        version, text, now = self._call(connection.read, key)
        now = self.clock.wall_us() if now is None else now
        answered = self.clock.monotonic_us()
        return Snapshot(version, decode(text), now, asked, answered)

    def _call(self, operation: Callable[..., T], *arguments: object) -> T:
        try:
            return operation(*arguments)
        except Exception as error:
            reason = summarize(error, backend_of(self.store).redact).rstrip(".")
        # Raised out here, so that the driver's error, which may quote the URL, is not chained.
        raise StoreUnavailable(f"The store {self.store} is unavailable: {reason}.")

    def _drop_idle(self, *others: Connection | None) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for connection in filter(None, (*idle, *others)):
            with suppress(Exception):
                connection.close()

    def _report(self, problem: str | None) -> None:
        with self._lock:
            before, self.problem = self.problem, problem
            self._retry_at = self.clock.monotonic_us() + RETRY
            self._failures += bool(problem)
        if problem and not before:
            self.log.emit("ERROR", "{error} Shared jobs wait until it is back.", error=problem)
        elif before and not problem:
            self.log.emit("INFO", "The store {} is back.", str(self.store))
