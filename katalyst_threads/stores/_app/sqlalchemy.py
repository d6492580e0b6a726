"""The database of a SQLAlchemy engine."""

import sys
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from ..._base.errors import SchedulerConfigurationError
from ..._base.time import Duration
from .._store import Store
from .database import AppDatabase, Location, out_of_its_pool, with_own_options

if TYPE_CHECKING:
    from sqlalchemy import Engine

_KNOWN_DRIVERS = ("psycopg", "psycopg2", "mysqldb", "pymysql")
_is_ours = ContextVar("katalyst_threads.is_connecting", default=False)


class SQLAlchemyStore(Store):
    """A store in an app's own database: PostgreSQL, MySQL, MariaDB or SQLite.

    It creates its tables if they are missing. With `session=`, a task's calls are part of that
    session's transaction. In Flask, `KATALYST_STORE = "database"` makes one with the defaults.

    Args:
        engine: An engine of SQLAlchemy 2. The store connects as it does, outside its pool.
        namespace: Schedulers with the same namespace share their jobs. Give each app its own,
            of up to 100 characters.
        lease: How long after a process dies its run is given up, in seconds (0.1 at least) or as
            a `timedelta`.
        poll: How often a process announces itself and looks for changes from the others, in
            seconds (0.01 at least). `None` is never, for a database that scales to zero when idle.

    Raises:
        SchedulerConfigurationError: If an argument is wrong.

    Example:
        >>> Scheduler(store=SQLAlchemyStore(engine, namespace="shop"))
    """

    def __init__(
        self,
        engine: "Engine",
        *,
        namespace: str = "default",
        lease: Duration = 30,
        poll: Duration | None = 1,
    ) -> None:
        kind = getattr(sys.modules.get("sqlalchemy"), "Engine", ())
        if not isinstance(engine, kind) or engine.dialect.is_async:
            raise SchedulerConfigurationError(
                "SQLAlchemyStore takes an Engine that is not async, such as create_engine(url) or "
                f"db.engine; got a {type(engine).__name__}."  # The value may hold a password.
            )
        super().__init__(SQLAlchemyDatabase(engine), namespace, lease, poll)


class SQLAlchemyDatabase(AppDatabase):
    """The database that an engine connects to."""

    def __init__(self, engine: "Engine") -> None:
        super().__init__()
        self.engine = engine
        self.placeholder = "?" if engine.dialect.paramstyle == "qmark" else "%s"
        if engine.dialect.driver in _KNOWN_DRIVERS:
            from sqlalchemy import event

            if not event.contains(engine, "do_connect", _connect_with_own_options):
                event.listen(engine, "do_connect", _connect_with_own_options)

    def location(self) -> Location:
        url = self.engine.url
        return Location(
            self.engine.dialect.name, url.database or "", url.host, url.port, url.password
        )

    def transaction(self) -> AbstractContextManager[object]:
        from sqlalchemy.orm import sessionmaker

        return sessionmaker(self.engine).begin()

    def open(self) -> Any:
        token = _is_ours.set(True)
        try:
            # A new pool has the engine's way of connecting and its listeners, and is not in use.
            return out_of_its_pool(self.engine.pool.recreate().connect())
        finally:
            _is_ours.reset(token)


def _connect_with_own_options(dialect: Any, _: object, arguments: Any, options: Any) -> Any:
    """Open our own connections with our options, once every other listener has run."""
    if _is_ours.get() and list(dialect.dispatch.do_connect)[-1] is _connect_with_own_options:
        return dialect.connect(*arguments, **with_own_options(dialect.name, options))
    return None
