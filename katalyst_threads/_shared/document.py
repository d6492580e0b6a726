"""A value that is kept in the store, and a change to make to it."""

from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import attrs

from .._base.time import Micros
from .connection_pool import RETRY_INTERVAL


class Copyable(Protocol):
    """A value that a rule can change a copy of."""

    def copy(self) -> Self: ...


Value = TypeVar("Value", bound=Copyable)
Result = TypeVar("Result")

ANNOUNCED = "+"


class StoreTime(NamedTuple):
    """The time on the store's clock during one read."""

    now: Micros
    asked: Micros
    """When the read was sent, on the monotonic clock."""
    answered: Micros
    """When its reply came, on the monotonic clock."""

    @property
    def offset(self) -> Micros:
        """What to add to the monotonic clock to get the store's. It errs on the early side."""
        return self.now - self.answered


class Snapshot(NamedTuple, Generic[Value]):
    """A value as it stood in the store. Nothing may change it: rules are given a copy."""

    version: str | None
    value: Value
    time: StoreTime
    text_hashes: tuple[int, int]
    """To skip decoding the same text again. An edit by hand may leave the version as it was."""

    @property
    def announced(self) -> bool:
        """Whether the version has the mark of a process that announces itself."""
        return (self.version or "").endswith(ANNOUNCED)


@attrs.define(eq=False)
class Document(Generic[Value]):
    """A key in the store, how to read its text, and what this process last saw there.

    Only the thread that is sending a batch writes these attributes.
    """

    key: str
    decode: Callable[[str | None, str | None], Value]
    encode: Callable[[Value], tuple[str, str | None]]
    extra_key: str | None = None
    """A second key that holds part of the value. It is read and written with the first."""
    announced: bool | None = None
    """Whether to mark its versions as written by a process that announces itself.

    `None` leaves the mark as it is. A record of format 1 has no other room for that fact.
    """
    last_seen: Snapshot[Value] | None = None
    damage: str | None = None
    """Why its text could not be decoded."""
    locked_since: Micros | None = None
    """Since when another transaction has kept it from being written, on the monotonic clock."""

    @property
    def retry_interval(self) -> Micros:
        """How long to wait after a failure. Damage needs a person, so it is checked less often."""
        return 10 * RETRY_INTERVAL if self.damage else RETRY_INTERVAL


@attrs.define(eq=False)
class Change(Generic[Value, Result]):
    """A rule to apply to a document, and afterwards what came of it."""

    document: Document[Value]
    rule: Callable[[Value, Micros], Result] | None
    """Changes the value in place, given the store's time. `None` only reads.

    It is applied again after a conflict, perhaps to a value that already holds its own change.
    """
    skip_read: bool = False
    """Assume that the document is as last seen. If that is right, it saves a round trip."""
    urgent: bool = False
    """Send it first, and try even a store that has just failed."""

    done: bool = attrs.field(default=False, init=False)
    error: BaseException | None = attrs.field(default=None, init=False)
    result: Result = attrs.field(init=False)
    snapshot: Snapshot[Value] = attrs.field(init=False)
    """The document with the change made."""
    finished: Micros = attrs.field(default=0, init=False)
    """When the store confirmed it, on the monotonic clock."""
    unconfirmed: bool = attrs.field(default=False, init=False)
    """A write was sent and no reply came, so it may have been made."""
    unconfirmed_results: tuple[Result, ...] = attrs.field(default=(), init=False)
    """What the rule gave for each such write."""
    refused: Snapshot[Value] | None = attrs.field(default=None, init=False)
    """What the last write was based on, if the store refused it."""
