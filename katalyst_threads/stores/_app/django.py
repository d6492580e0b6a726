"""One of a Django project's `DATABASES`."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..._base.errors import SchedulerConfigurationError, missing_extra, show
from ..._base.time import Duration
from .._store import Store
from .database import AppDatabase, Location, out_of_its_pool, with_own_options


class DjangoStore(Store):
    """A store in a Django project's own database: PostgreSQL, MySQL, MariaDB or SQLite.

    It creates its tables if they are missing, and has no models or migrations. A task's calls are
    part of the caller's transaction. `KATALYST_STORE = "database"` makes one with the defaults.

    Args:
        alias: The key in `DATABASES`. That is read only later, so settings.py may make this store.
        namespace: Schedulers with the same namespace share their jobs. Give each app its own,
            of up to 100 characters.
        lease: How long after a process dies its run is given up, in seconds (0.1 at least) or as
            a `timedelta`.
        poll: How often a process announces itself and looks for changes from the others, in
            seconds (0.01 at least). `None` is never, for a database that scales to zero when idle.

    Raises:
        SchedulerConfigurationError: If an argument is wrong, or Django is not installed.

    Example:
        >>> KATALYST_STORE = DjangoStore(lease=60)
    """

    def __init__(
        self,
        alias: str = "default",
        *,
        namespace: str = "default",
        lease: Duration = 30,
        poll: Duration | None = 1,
    ) -> None:
        if not importlib.util.find_spec("django"):
            raise SchedulerConfigurationError(missing_extra("DjangoStore", "django"))
        if not isinstance(alias, str):
            raise SchedulerConfigurationError(
                f"DjangoStore takes a key of DATABASES, such as 'default'; "
                f"got a {type(alias).__name__}."
            )
        super().__init__(DjangoDatabase(alias.strip()), namespace, lease, poll)

    def __repr__(self) -> str:
        assert isinstance(self._backend, DjangoDatabase)
        return f"DjangoStore({show(self._backend.alias)}, namespace={self.namespace!r})"


class DjangoDatabase(AppDatabase):
    """The database under one alias."""

    def __init__(self, alias: str) -> None:
        super().__init__()
        self.alias = alias

    def location(self) -> Location:
        wrapper_class, settings = self._configuration()
        name, password = str(settings["NAME"] or ""), settings["PASSWORD"]
        return Location(wrapper_class.vendor, name, settings["HOST"], settings["PORT"], password)

    def open(self) -> Any:
        from django.db import connections

        wrapper_class, settings = self._configuration()
        wrapper_class = _without_pool(wrapper_class)
        options = with_own_options(wrapper_class.vendor, settings["OPTIONS"])
        options.pop("pool", None)
        wrapper = wrapper_class({**settings, "OPTIONS": options, "AUTOCOMMIT": True}, self.alias)
        # A receiver of connection_created that looks up the alias must not open a second one.
        before, connections[self.alias] = connections[self.alias], wrapper
        try:
            wrapper.connect()
        finally:
            connections[self.alias] = before
        return out_of_its_pool(wrapper.connection)

    @contextmanager
    def transaction(self) -> Iterator[object]:
        from django.db.transaction import atomic

        with atomic(self.alias):
            yield self.alias

    def _configuration(self) -> tuple[Any, dict[str, Any]]:
        from django.db import connections
        from django.db.utils import load_backend

        if (settings := connections.settings.get(self.alias)) is None:
            raise SchedulerConfigurationError(
                f"DATABASES has no alias {show(self.alias)} for the store. "
                f"Choose one of {show(list(connections.settings))}."
            )
        return load_backend(settings["ENGINE"]).DatabaseWrapper, settings


def _without_pool(wrapper_class: Any) -> Any:
    """Return Django's own back end in place of one that adds a pool to it.

    Such a pool, as in django-db-connection-pool, is shared with the app, and makes all its
    connections with the options of whoever connects first.
    """
    if not any("pool" in each.__module__.lower() for each in wrapper_class.__mro__):
        return wrapper_class
    return next(each for each in wrapper_class.__mro__ if each.__module__.startswith("django."))
