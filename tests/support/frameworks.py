"""A store on a server's URL, by way of Django or SQLAlchemy.

Django gets psycopg 3 and SQLAlchemy psycopg 2, or the reverse if the variable SWAP_PSYCOPG is set.
Both get mysqlclient if it is installed, and PyMySQL if not.
"""

import importlib.util
import itertools
import os
import sys
from urllib.parse import urlsplit

import pytest

from katalyst_threads.stores import DjangoStore, SQLAlchemyStore

from . import needs

SWAPPED = bool(os.environ.get("SWAP_PSYCOPG"))
HAS_MYSQLCLIENT = bool(importlib.util.find_spec("MySQLdb"))
_numbers = itertools.count()


def engine(url, **options):
    scheme, _, rest = url.partition("://")
    driver = {
        "postgresql": "+psycopg" if SWAPPED else "+psycopg2",
        "mysql": "+mysqldb" if HAS_MYSQLCLIENT else "+pymysql",
    }
    return needs("sqlalchemy").create_engine(
        f"{scheme}{driver.get(scheme, '')}://{rest}", **options
    )


def alias(url, **options):
    """Add an entry to `DATABASES`, with these `OPTIONS`."""
    settings, parts = needs("django.conf").settings, urlsplit(url)
    if not settings.configured:
        settings.configure(LOGGING_CONFIG=None)
        needs("django").setup()
    if parts.scheme == "mysql" and not HAS_MYSQLCLIENT:
        needs("pymysql").install_as_MySQLdb()
    if parts.scheme == "postgresql" and SWAPPED:
        if "pool" in options:
            pytest.skip("Django's pool needs psycopg 3")
        driver, sys.modules["psycopg"] = needs("psycopg"), None
        needs("django.db.backends.postgresql.base")
        sys.modules["psycopg"] = driver
    entry = {
        "ENGINE": f"django.db.backends.{parts.scheme.replace('sqlite', 'sqlite3')}",
        "NAME": parts.path[1:],
        "USER": parts.username,
        "PASSWORD": parts.password,
        "HOST": parts.hostname,
        "PORT": parts.port,
        "OPTIONS": options,
    }
    connections, name = needs("django.db").connections, f"database-{next(_numbers)}"
    connections.settings[name] = connections.configure_settings({"default": entry})["default"]
    return name


def store_through(framework, url, driver=None, **options):
    """`driver` holds the options for the driver's `connect`."""
    if framework == "django":
        return DjangoStore(alias(url, **driver or {}), **options)
    return SQLAlchemyStore(engine(url, connect_args=driver or {}), **options)
