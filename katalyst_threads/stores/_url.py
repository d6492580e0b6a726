"""Making a store from the URL that was given as `store=`."""

import os
from collections.abc import Mapping
from urllib.parse import unquote

from .._base.errors import SchedulerConfigurationError, show
from ._network import masked, url_text
from ._postgres.store import PostgresBackend, PostgresStore
from ._redis.store import RedisBackend, RedisStore
from ._sqlite.store import SQLiteStore
from ._store import Store


def database_alias(store: object) -> str | None:
    """Return the ALIAS of "database:ALIAS": empty for "database", and `None` for another store."""
    word, _, alias = store.partition(":") if isinstance(store, str) else ("", "", "")
    return alias.strip().removeprefix("//") if word.strip().lower() == "database" else None


def open_store(store: object) -> Store:
    """Take a store as it is, or make one from its URL. Nothing is connected yet."""
    if isinstance(store, Store):
        return store
    if isinstance(store, Mapping):
        raise SchedulerConfigurationError(
            "The store must be a URL, and got a dict. For the app's own database in Django or "
            'Flask, set KATALYST_STORE = "database", or "database:ALIAS".'
        )
    url = url_text(store)
    scheme, _, rest = url.partition("://")
    scheme = scheme.lower().partition("+")[0]
    if scheme == "sqlite" and rest.startswith("/") and "?" not in rest:
        path = rest[1:]  # Earlier releases did not decode it, and their files must stay in use.
        return SQLiteStore(path if os.path.exists(os.path.expanduser(path)) else unquote(path))
    if scheme in PostgresBackend.schemes:
        return PostgresStore(url)
    if scheme in RedisBackend.schemes:
        return RedisStore(url)
    if scheme in ("mysql", "mariadb") or database_alias(url) is not None:
        raise SchedulerConfigurationError(
            f"The store {show(masked(url))} needs a framework to connect through. In Django or "
            'Flask set KATALYST_STORE = "database"; elsewhere pass stores.SQLAlchemyStore(engine).'
        )
    raise SchedulerConfigurationError(
        f"{show(masked(url))} is no store URL. Write sqlite:///jobs.db (four slashes for an "
        "absolute path, and no options), postgresql://host/database or redis://host. In Django "
        'or Flask, "database" is the app\'s own.'
    )
