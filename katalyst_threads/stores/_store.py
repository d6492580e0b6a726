"""What every store is: settings, and connections that only read, swap and close."""

from typing import ClassVar, Protocol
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
        """Let go of the connection."""


class Store:
    """Holds settings only, so it may be made before a fork and shared among schedulers."""

    _connections: ClassVar[int] = 4
    _has_clock: ClassVar[bool] = True

    def __init__(self, address: str, namespace: str, lease: Duration) -> None:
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
        self._lease = micros(self.lease)
        if self._lease < SECOND // 10:
            raise SchedulerConfigurationError(
                f"lease must be 0.1 seconds or more, or it cannot be renewed in time; "
                f"got {show(lease)}."
            )
        self._address = address

    def __str__(self) -> str:
        return self._address

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._address!r}, namespace={self.namespace!r})"

    def _key(self, name: str) -> str:
        return f"{quote(self.namespace, safe='')}:{name}"

    def _connect(self) -> Connection:
        raise NotImplementedError

    def _check(self) -> None:
        """Refuse a store that can never work, if that can be told without waiting."""

    def _redact(self, text: str) -> str:
        """Take the password out of a driver's message."""
        return text
