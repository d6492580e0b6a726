"""PostgreSQL at a URL, through psycopg 3."""

import os
from typing import Any

from ..._base.errors import SchedulerConfigurationError, missing_extra
from ..._base.time import Duration
from .._network import NetworkBackend
from .._store import TIMEOUT, Connection, Store
from .connection import PostgresConnection


class PostgresStore(Store):
    """A store in PostgreSQL, for several machines. It creates its tables if they are missing.

    Args:
        url: Such as `postgresql://user:password@host/database`. Nothing connects until it is used.
        namespace: Schedulers with the same namespace share their jobs. Give each app its own,
            of up to 100 characters.
        lease: How long after a process dies its run is given up, in seconds (0.1 at least) or as
            a `timedelta`.
        poll: How often a process announces itself and looks for changes from the others, in
            seconds (0.01 at least). `None` is never, for a database that scales to zero when idle.

    Raises:
        SchedulerConfigurationError: If an argument is wrong, or the `postgres` extra is missing.

    Example:
        >>> Scheduler(store=PostgresStore(url, namespace="shop"))
    """

    def __init__(
        self,
        url: str,
        *,
        namespace: str = "default",
        lease: Duration = 30,
        poll: Duration | None = 1,
    ) -> None:
        super().__init__(PostgresBackend(url), namespace, lease, poll)


class PostgresBackend(NetworkBackend):
    """A PostgreSQL database."""

    schemes = dict.fromkeys(
        ("postgresql", "postgres", "postgis", "pgsql", "psql", "timescale", "timescalegis"),
        "postgresql",
    )

    def _scheme(self, given: str) -> str | None:
        name, _, driver = given.partition("+")  # SQLAlchemy's URLs name a driver.
        return None if driver in ("ssl", "tls") else self.schemes.get(name)

    def _option(self, option: str) -> str | None:
        # Prisma's URLs have this option. It is dropped, as a connection detects a pooler itself.
        return None if option.startswith("pgbouncer=") else option

    def _parse(self) -> None:
        try:
            from psycopg.conninfo import conninfo_to_dict
        except ImportError:
            raise SchedulerConfigurationError(missing_extra("PostgresStore", "postgres")) from None
        for port in str(conninfo_to_dict(self._url).get("port") or "").split(","):
            int(port or 0)

    def connect(self) -> Connection:
        import psycopg
        from psycopg.conninfo import conninfo_to_dict

        options: dict[str, Any] = {"fallback_application_name": "katalyst-threads"}
        options["connect_timeout"] = os.environ.get("PGCONNECT_TIMEOUT") or TIMEOUT
        options |= conninfo_to_dict(self._url, client_encoding="utf8")
        return PostgresConnection(psycopg.connect(**options))
