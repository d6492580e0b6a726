"""Stores, through which processes share one schedule.

Pass one as `Scheduler(store=...)`, or pass its URL when the default namespace and lease will do.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

__all__ = ["DjangoStore", "PostgresStore", "RedisStore", "SQLAlchemyStore", "SQLiteStore"]

if TYPE_CHECKING:
    from ._app.django import DjangoStore
    from ._app.sqlalchemy import SQLAlchemyStore
    from ._postgres.store import PostgresStore
    from ._redis.store import RedisStore
    from ._sqlite.store import SQLiteStore
else:
    _MODULES = {
        "DjangoStore": "._app.django",
        "PostgresStore": "._postgres.store",
        "RedisStore": "._redis.store",
        "SQLAlchemyStore": "._app.sqlalchemy",
        "SQLiteStore": "._sqlite.store",
    }

    # Loaded on first use, because a scheduler without a store needs only `_store`.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_import_module(_MODULES[name], __name__), name)

    def __dir__() -> list[str]:
        return __all__


del TYPE_CHECKING
