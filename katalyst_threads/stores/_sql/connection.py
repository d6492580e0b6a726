"""A `Connection` to a SQL database: what is the same in every dialect.

Reading and swapping a batch of records is where the time goes, so each dialect has its own way of
doing that, in a subclass.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import ClassVar, Generic, TypeVar

from ..._base.clock import Deadline
from ..._base.errors import summarize
from ..._base.time import Micros
from .._calls import CallTable
from .._runs import RunTable
from .._store import (
    TIMEOUT,
    Booking,
    CallLocked,
    HintListener,
    KeysRefused,
    RequestRefused,
    Row,
    StoreFull,
    Write,
)
from .bookings import booking_result, booking_statement
from .calls import SQLCalls
from .dialects import Dialect, Failure
from .encoding import NarrowEncoding
from .runs import SQLRuns
from .session import Rows, Session, Statement, placeholders

T = TypeVar("T")
S = TypeVar("S", bound=Session)

_TRIES = 5
_NEEDS_ROW_BINLOG = (
    "its binlog_format is STATEMENT, under which it refuses writes at READ COMMITTED. "
    "Set binlog_format to ROW or MIXED"
)


class SQLConnection(Generic[S]):
    """A connection to a SQL database, which creates each table when that is first missed."""

    dialect: ClassVar[Dialect]
    update_one: ClassVar[str]
    """Swaps one row that exists, which is the usual case and measurably quicker."""

    def __init__(self, session: S) -> None:
        self._session = session
        self.encoding: NarrowEncoding | None = None

    @cached_property
    def call_table(self) -> CallTable:
        return SQLCalls(self._run_on_calls, self.dialect, self.encoding)

    @cached_property
    def run_table(self) -> RunTable:
        create = partial(self._run_on, "katalyst_runs", self.dialect.create_runs)
        run = partial(self._run_on, "katalyst_runs", None)
        return SQLRuns(create, run, self.dialect, self.encoding)

    def read(self, keys: Sequence[str]) -> tuple[dict[str, Row], Micros | None]:
        encoding = self.encoding
        if encoding and (refused := [key for key in keys if not encoding.can_store(key)]):
            raise KeysRefused({key: encoding.refusal(key) for key in refused})
        return self._on_jobs(partial(self._read, keys))

    def swap(self, writes: Sequence[Write]) -> set[str]:
        # In order of key, so that two processes that insert the same rows do not deadlock.
        return self._swap_around_locks(sorted(writes), None)

    def book(self, booking: Booking) -> tuple[bool, Micros]:
        statement = booking_statement(self.dialect, booking)
        (rows,) = self._run_on("katalyst_jobs", self.dialect.create_jobs, [statement])
        return booking_result(booking, rows)

    def delete(self, keys: Sequence[str]) -> None:
        for first in range(0, len(keys), 1000):
            some = keys[first : first + 1000]
            where = f"key IN ({placeholders(len(some))})"
            statement = self.dialect.delete_some("katalyst_jobs", "key", where)
            self._run_if_possible((self.dialect.quote(statement), some))

    def keys(self, prefix: str) -> list[str]:
        return self._starting_with(prefix, self.dialect.quote("SELECT key FROM katalyst_jobs"))

    def tasks(self, prefix: str) -> list[str]:
        return self._starting_with(prefix, self.dialect.list_tasks)

    def send_hints(self, hints: Sequence[str]) -> None:
        pass

    def listen(self) -> HintListener | None:
        return None

    def schema_of(self, table: str) -> str | None:
        """Return the quoted name of the schema that a table is in, or would be created in."""
        if query := self.dialect.find_schema:
            return str(self._session.run([(query, [table] * ("$1" in query))])[0][0][0] or "")
        return None

    def close(self) -> None:
        self._session.close()

    def _read(self, keys: Sequence[str]) -> tuple[dict[str, Row], Micros | None]:
        raise NotImplementedError

    def _swap_many(self, writes: Sequence[Write]) -> set[str]:
        raise NotImplementedError

    def _swap(self, writes: Sequence[Write]) -> set[str]:
        if len(writes) == 1 and (only := writes[0]).old_version is not None and not only.extra_key:
            values = (only.key, only.old_version, only.version, only.text)
            return {only.key} if self._session.run([(self.update_one, values)])[0] else set()
        return self._swap_many(writes)

    def _swap_around_locks(self, writes: list[Write], deadline: Deadline | None) -> set[str]:
        """Swap a batch, bisecting it to isolate a locked row, as an insert cannot skip a lock."""
        try:
            return self._on_jobs(partial(self._swap, writes))
        except Exception as error:
            if self.dialect.failure(error) is not Failure.LOCK_TIMEOUT:
                raise
        if len(writes) == 1 or not (deadline := deadline or Deadline(TIMEOUT)).left():
            return set()
        halves = (writes[: len(writes) // 2], writes[len(writes) // 2 :])
        return {key for half in halves for key in self._swap_around_locks(half, deadline)}

    def _on_jobs(self, request: Callable[[], T]) -> T:
        try:
            return self._creating(self.dialect.create_jobs, request)
        except Exception as error:
            if (failure := self.dialect.failure(error)) is Failure.STATEMENT_BINLOG:
                raise OSError(_NEEDS_ROW_BINLOG) from None
            if failure is not Failure.NO_PRIVILEGE:
                raise
            raise OSError(self._no_privilege("katalyst_jobs", error)) from None

    def _run_on_calls(
        self, statements: Sequence[Statement], /, patient: bool = True
    ) -> Sequence[Rows]:
        return self._run_on("katalyst_calls", self.dialect.create_calls, statements, patient)

    def _run_on(
        self,
        table: str,
        schema: Callable[[], list[str]] | None,
        statements: Sequence[Statement],
        /,
        patient: bool = True,
    ) -> Sequence[Rows]:
        """Run statements on a table. If it is missing, `schema` creates it, or no row is found."""
        request = partial(self._session.run, statements, patient)
        try:
            return self._creating(schema, request) if schema else request()
        except Exception as error:
            failure = self.dialect.failure(error)
            if failure is Failure.NO_TABLE and not schema:
                return [()] * len(statements)
            if failure is Failure.NO_PRIVILEGE:
                raise RequestRefused(self._no_privilege(table, error)) from None
            if failure is Failure.STATEMENT_BINLOG:
                raise RequestRefused(_NEEDS_ROW_BINLOG) from None
            if failure is Failure.FULL:
                raise StoreFull(summarize(error)) from None
            if failure is Failure.LOCK_TIMEOUT:
                raise CallLocked(
                    "an open transaction has locked the call, or the table of calls. Commit that "
                    "transaction or roll it back, and try again"
                ) from None
            raise

    def _creating(self, schema: Callable[[], list[str]], request: Callable[[], T]) -> T:
        """Make a request again after a deadlock, or after creating the table that it missed."""
        for _ in range(_TRIES - 1):
            try:
                return request()
            except Exception as error:
                if (failure := self.dialect.failure(error)) not in (
                    Failure.NO_TABLE,
                    Failure.DEADLOCK,
                ):
                    raise
            if failure is Failure.NO_TABLE:
                self._create(schema())
        return request()

    def _create(self, schema: list[str]) -> None:
        try:
            self._session.run([(each, ()) for each in schema])
        except Exception as error:
            if self.dialect.failure(error) not in (Failure.CREATED_ELSEWHERE, Failure.DEADLOCK):
                raise

    def _starting_with(self, prefix: str, query: str) -> list[str]:
        return [
            text for (text,) in self._run_if_possible((query, ())) if str(text).startswith(prefix)
        ]

    def _run_if_possible(self, statement: Statement) -> Rows:
        """Return no rows if the table is missing, or this user lacks the privilege."""
        try:
            return self._session.run([statement])[0]
        except Exception as error:
            if self.dialect.failure(error) not in (Failure.NO_TABLE, Failure.NO_PRIVILEGE):
                raise
        return []

    def _no_privilege(self, table: str, error: Exception) -> str:
        return (
            f"its user may not create or change the table {table}. Have its owner run what "
            f"`katalyst-threads schema {self.dialect.name}` prints, and grant SELECT, INSERT, "
            f"UPDATE and DELETE on its tables ({summarize(error).rstrip('.')})"
        )
