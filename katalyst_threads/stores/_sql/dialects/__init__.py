"""How SQLite, PostgreSQL and MySQL differ: in their tables, their SQL and their errors."""

from .base import CHOSEN_PHASE, KEEPS, THE_CALL, Dialect, Failure
from .mysql import MySQL
from .postgresql import PostgreSQL
from .sqlite import SQLite

__all__ = [
    "CHOSEN_PHASE",
    "DIALECTS",
    "KEEPS",
    "MYSQL",
    "POSTGRESQL",
    "SQLITE",
    "THE_CALL",
    "Dialect",
    "Failure",
]

SQLITE, POSTGRESQL, MYSQL = SQLite(), PostgreSQL(), MySQL()
DIALECTS = {"postgresql": POSTGRESQL, "mysql": MYSQL, "mariadb": MYSQL, "sqlite": SQLITE}
