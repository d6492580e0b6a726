"""Stores, through which processes share one schedule.

Pass one as `Scheduler(store=...)`, or pass its URL when the default namespace and lease will do.
"""

from ._django import DjangoStore
from ._postgres import PostgresStore
from ._redis import RedisStore
from ._sqlalchemy import SQLAlchemyStore
from ._sqlite import SQLiteStore

__all__ = ["DjangoStore", "PostgresStore", "RedisStore", "SQLAlchemyStore", "SQLiteStore"]
