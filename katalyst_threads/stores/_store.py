"""What every store consists of.

A `Store` holds what the user configured. Its `Backend` opens `Connection`s, which read and write
text under keys and know nothing of jobs. To add a store, subclass `Store` and implement `Backend`,
`Connection`, `CallTable` and `RunTable`.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol
from urllib.parse import quote

from .._base.errors import SchedulerConfigurationError, show
from .._base.time import SECOND, Duration, Micros, duration, micros
from ._calls import CallTable
from ._runs import RunTable

TIMEOUT = 2
"""Seconds that any one request may take."""


class Row(NamedTuple):
    """What a store holds under a key."""

    version: str | None
    """Random text, which every write changes."""
    text: str | None


class Write(NamedTuple):
    """A write that is made only if the key's version is still `old_version`."""

    key: str
    old_version: str | None
    """`None` if the key must not exist."""
    version: str
    text: str
    extra_key: str | None = None
    """A second key to write in the same step, whatever its own version is."""
    extra_text: str = ""


class Booking(NamedTuple):
    """A request for the next stretch of time under a rate limit, whose key holds when that begins.

    Processes ask too often for a read and a swap, so a store does this in one step.
    """

    key: str
    text: str
    """What the key is to hold if the request is granted. It differs for each request."""
    now: Micros
    """The stretch begins now, unless the last one has yet to end."""
    length: Micros
    latest_start: Micros
    """The request is refused if the stretch would begin after this."""
    latest_valid: Micros
    """A stored time after this is ignored, as the clock or the limit must have changed."""


class StoreReplaced(OSError):
    """The error for a store that is gone since it was opened. Another may be in its place."""


class RequestRefused(OSError):
    """The error for one thing that a working store cannot do. The message gives the remedy."""


class CommandRefused(RequestRefused):
    """The refusal of a command to the store's user. It is logged, as few callers report it."""


class CallLocked(RequestRefused):
    """The refusal of a call whose row another transaction keeps locked for too long."""


class KeysRefused(RequestRefused):
    """The refusal of a read in which some keys cannot be stored. It has the reason for each."""

    def __init__(self, reasons: dict[str, str]) -> None:
        super().__init__(next(iter(reasons.values())))
        self.reasons = reasons


class StoreFull(RequestRefused):
    """The refusal of a write for lack of space. Writes that need none may still succeed."""


class HintListener(Protocol):
    """A connection that does nothing but receive hints."""

    def fileno(self) -> int:
        """Return the socket, which is readable when hints may have come."""

    def hints(self) -> list[str]:
        """Return the hints that have come, without waiting."""

    def close(self) -> None:
        """Close the connection."""


class Connection(Protocol):
    """A connection to a store. One thread uses it at a time, and closes it after a failure."""

    @property
    def call_table(self) -> CallTable:
        """The calls of tasks, through this connection."""

    @property
    def run_table(self) -> RunTable:
        """The long history of jobs, through this connection."""

    def read(self, keys: Sequence[str]) -> tuple[dict[str, Row], Micros | None]:
        """Return the rows of the keys that exist, and the store's time if it has a clock."""

    def swap(self, writes: Sequence[Write]) -> set[str]:
        """Make each write whose version matches, and return their keys.

        A row that another transaction has locked is not written, and holds up no other.
        """

    def book(self, booking: Booking) -> tuple[bool, Micros]:
        """Tell whether a booking is granted, and return when the last granted stretch ends."""

    def delete(self, keys: Sequence[str]) -> None:
        """Delete the keys that exist, as far as this user may."""

    def keys(self, prefix: str) -> list[str]:
        """List the keys that begin with `prefix`. This may read the whole store."""

    def tasks(self, prefix: str) -> list[str]:
        """List the keys of the tasks in a namespace that have calls. This creates no table."""

    def send_hints(self, hints: Sequence[str]) -> None:
        """Send short texts to the processes that listen. Only for a backend that `has_hints`."""

    def listen(self) -> HintListener | None:
        """Turn into a listener, or return `None` if a pooler, the driver or an ACL rules it out."""

    def close(self) -> None:
        """Close the connection."""


class Backend(Protocol):
    """One database or server, and how to connect to it."""

    @property
    def address(self) -> str:
        """Its URL, without any password."""

    @property
    def has_clock(self) -> bool:
        """Whether it tells the time. If not, the scheduler's own wall clock is used."""

    @property
    def has_hints(self) -> bool:
        """Whether it can pass a message from one process to the others at once."""

    def connect(self) -> Connection:
        """Open a connection."""

    def check(self) -> None:
        """Refuse a store that can never work, if that can be told without waiting."""

    def redact(self, text: str) -> str:
        """Take the password out of a driver's message."""


class Store:
    """A store's settings and nothing else, so it may be made before a fork and be shared."""

    def __init__(
        self, backend: Backend, namespace: str, lease: Duration, poll: Duration | None = 1
    ) -> None:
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
        self.poll = None if poll is None else duration(poll, "poll", positive=True)
        if self.poll and micros(self.poll) < SECOND // 100:
            raise SchedulerConfigurationError(
                f"poll must be 0.01 seconds or more, or None for no polling; got {show(poll)}."
            )
        self._backend = backend

    def __str__(self) -> str:
        return self._backend.address

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r}, namespace={self.namespace!r})"


def backend_of(store: Store) -> Backend:
    """Return a store's backend, which is no part of the public class."""
    return store._backend  # noqa: SLF001


def key_in(store: Store, name: str) -> str:
    """Return the key for a name in the store's namespace."""
    return f"{quote(store.namespace, safe='')}:{name}"
