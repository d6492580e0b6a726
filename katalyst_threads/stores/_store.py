"""What every store consists of.

A `Store` holds what the user configured. Its `Backend` opens `Connection`s, which read and write
text under keys and know nothing of jobs. To add a store, implement those two protocols.
"""

from typing import Protocol
from urllib.parse import quote

from .._base.errors import SchedulerConfigurationError, show
from .._base.time import SECOND, Duration, Micros, duration, micros

TIMEOUT = 2
"""Seconds that any one request may take."""

CREATE = """CREATE TABLE IF NOT EXISTS katalyst_jobs (
    key TEXT PRIMARY KEY, version TEXT NOT NULL, record TEXT NOT NULL)"""
SWAP = """INSERT INTO katalyst_jobs (key, version, record) VALUES ($1, $3, $4)
    ON CONFLICT (key) DO UPDATE SET version = $3, record = $4 WHERE katalyst_jobs.version = $2"""


class Connection(Protocol):
    """Used by one thread at a time, and closed after any error."""

    def read(self, key: str) -> tuple[str | None, str | None, Micros | None]:
        """Give a record's version and text, and the store's time if it has a clock."""

    def swap(self, key: str, old_version: str | None, version: str, text: str) -> bool:
        """Write a record unless it exists with another version than `old_version`."""

    def close(self) -> None:
        """Close the connection."""


class Backend(Protocol):
    """One database or server, and how to connect to it."""

    address: str
    """Its URL, without any password."""
    has_clock: bool
    """Whether it tells the time. If not, the scheduler's own wall clock is used."""

    def connect(self) -> Connection:
        """Open a connection."""

    def check(self) -> None:
        """Refuse a store that can never work, if that can be told without waiting."""

    def redact(self, text: str) -> str:
        """Take the password out of a driver's message."""


class Store:
    """Holds settings only, so it may be made before a fork and shared among schedulers."""

    def __init__(self, backend: Backend, namespace: str, lease: Duration) -> None:
        if (
            not isinstance(namespace, str)
            or not namespace.isprintable()
            or not 0 < len(namespace.strip()) <= 100
        ):
            raise SchedulerConfigurationError(
                f"namespace must be 1 to 100 printable characters, such as 'shop'; "
                f"got {show(namespace)}."
            )
        self.namespace = namespace.strip()
        self.lease = duration(lease, "lease", positive=True)
        if micros(self.lease) < SECOND // 10:
            raise SchedulerConfigurationError(
                f"lease must be 0.1 seconds or more, or it cannot be renewed in time; "
                f"got {show(lease)}."
            )
        self._backend = backend

    def __str__(self) -> str:
        return self._backend.address

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r}, namespace={self.namespace!r})"


def backend_of(store: Store) -> Backend:
    """Give a store's backend, which is no part of the public class."""
    return store._backend  # noqa: SLF001


def key_in(store: Store, name: str) -> str:
    """Give the key for a name in the store's namespace."""
    return f"{quote(store.namespace, safe='')}:{name}"
