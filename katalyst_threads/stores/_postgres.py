"""PostgreSQL, through psycopg 3. Single statements on rows, so it works behind pgbouncer."""

import selectors
from contextlib import suppress
from typing import TYPE_CHECKING

from .._base.clock import Deadline
from .._base.errors import SchedulerConfigurationError, missing_extra
from .._base.time import Duration, Micros
from ._network import NetworkBackend
from ._store import CREATE, SWAP, TIMEOUT, Connection, Store

if TYPE_CHECKING:
    from psycopg.pq.abc import PGresult

_READ = """SELECT version, record, (extract(epoch FROM clock_timestamp()) * 1000000)::bigint
    FROM (SELECT) AS always LEFT JOIN katalyst_jobs ON key = $1"""
_NO_TABLE = b"42P01"
_CREATED_ELSEWHERE = (b"23505", b"42P07", b"42710")
_SQLSTATE, _MESSAGE = ord("C"), ord("M")


class PostgresStore(Store):
    """Shares jobs across machines, in PostgreSQL. It creates its table if that is missing.

    Args:
        url: Such as `postgresql://user:password@host/database`. Nothing connects until it is used.
        namespace: Schedulers with the same namespace share their jobs. Give each app its own.
        lease: How long after a process dies its run is given up, in seconds or as a `timedelta`.

    Raises:
        SchedulerConfigurationError: If an argument is wrong, or the `postgres` extra is missing.

    Example:
        >>> Scheduler(store=PostgresStore(url, namespace="shop"))
    """

    def __init__(self, url: str, *, namespace: str = "default", lease: Duration = 30) -> None:
        super().__init__(PostgresBackend(url), namespace, lease)


class PostgresBackend(NetworkBackend):
    """A PostgreSQL database."""

    schemes = ("postgresql", "postgres")

    def _parse(self) -> None:
        try:
            from psycopg.conninfo import conninfo_to_dict
        except ImportError:
            raise SchedulerConfigurationError(missing_extra("PostgresStore", "postgres")) from None
        for port in str(conninfo_to_dict(self._url).get("port") or "").split(","):
            int(port or 0)

    def connect(self) -> Connection:
        return _PostgresConnection(self._url)


class _PostgresConnection:
    """Speaks libpq directly, since a cursor cannot time out on a server that has frozen."""

    def __init__(self, url: str) -> None:
        import psycopg

        self._owner = psycopg.connect(
            url,
            connect_timeout=TIMEOUT,
            client_encoding="utf8",
            fallback_application_name="katalyst-threads",
        )

    def read(self, key: str) -> tuple[str | None, str | None, Micros]:
        result = self._execute(_READ, key)
        version, text, now = (result.get_value(0, column) for column in range(3))
        if version is None or text is None:
            return None, None, int(now or 0)
        return version.decode(), text.decode(), int(now or 0)

    def swap(self, key: str, old_version: str | None, version: str, text: str) -> bool:
        return self._execute(SWAP, key, old_version or "", version, text).command_tuples == 1

    def close(self) -> None:
        self._owner.close()

    def _execute(self, statement: str, *values: str) -> "PGresult":
        result = self._exchange(statement, *values)
        if result.error_field(_SQLSTATE) == _NO_TABLE:
            result = self._exchange(CREATE)
            if result.error_field(_SQLSTATE) in (None, *_CREATED_ELSEWHERE):
                result = self._exchange(statement, *values)
        if result.error_message:
            message = result.error_field(_MESSAGE) or result.error_message
            raise OSError(message.decode(errors="replace"))
        return result

    def _exchange(self, statement: str, *values: str) -> "PGresult":
        wire, deadline = self._owner.pgconn, Deadline(TIMEOUT)
        results: list[PGresult] = []
        wire.send_query_params(statement.encode(), [value.encode() for value in values])
        while wire.flush():
            self._wait(selectors.EVENT_WRITE, deadline)
        while True:
            while wire.is_busy():
                self._wait(selectors.EVENT_READ, deadline)
                wire.consume_input()
            if (result := wire.get_result()) is None:
                return results[-1]
            results.append(result)

    def _wait(self, event: int, deadline: Deadline) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._owner.pgconn.socket, event)
            if not selector.select(deadline.left()):
                with suppress(Exception):  # Or the server goes on waiting, connection and all.
                    self._owner.cancel_safe(timeout=TIMEOUT / 4)
                raise TimeoutError(f"no answer in {TIMEOUT} seconds")
