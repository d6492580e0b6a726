"""A value that is kept in the store, and a change to make to it."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

import attrs

from .._base.errors import SchedulerError
from .._base.time import SECOND, Micros
from .connection_pool import RETRY_INTERVAL, StoreUnavailable
from .store_clock import StoreTime


class Copyable(Protocol):
    """A value that a rule can change a copy of."""

    def copy(self) -> Self: ...


Value = TypeVar("Value", bound=Copyable)
Result = TypeVar("Result")

HEARTBEAT_MARK = "+"
"""The suffix of each version that is written by a process which has a heartbeat."""

_LOCKED_TOO_LONG = SECOND // 2


class Snapshot(NamedTuple, Generic[Value]):
    """A value as it stood in the store. Nothing may change it: rules are given a copy."""

    version: str | None
    value: Value
    time: StoreTime
    text_hashes: tuple[int, int]
    """Hashes of the stored texts, to skip decoding the same text again.

    The version is not enough for that, because an edit by hand may leave it unchanged.
    """

    @property
    def has_heartbeat(self) -> bool:
        """Whether the version has the mark of a process that writes a heartbeat."""
        return (self.version or "").endswith(HEARTBEAT_MARK)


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
    has_heartbeat: bool | None = None
    """Whether to mark its versions as written by a process that writes a heartbeat.

    `None` leaves the mark as it is. The mark is in the version because a job's record cannot gain a
    field.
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

    def problem(self, job: str, now: Micros) -> str | None:
        """Say why the job with this record cannot run, if so. `now` is on the monotonic clock."""
        why, locked_since = self.damage, self.locked_since
        if not why and locked_since is not None and now - locked_since > _LOCKED_TOO_LONG:
            why = (
                "another connection's open transaction has locked its row in the store. "
                "Commit that transaction, or roll it back."
            )
        return why and f'Job "{job}" cannot run: {why}'

    def read(self) -> "Change[Value, None]":
        """Return a change that only brings `last_seen` up to date."""
        return Change(self, None)


@attrs.define(eq=False)
class Change(Generic[Value, Result]):
    """A rule to apply to a document, and afterwards what came of it."""

    document: Document[Value]
    rule: Callable[[Value, Micros], Result] | None
    """A function that changes the value in place, given the store's time. `None` only reads.

    It is applied again after a conflict, perhaps to a value that already holds its own change.
    """
    skip_read: bool = False
    """Whether to assume that the document is as last seen. If it is, that saves a round trip."""
    urgent: bool = False
    """Whether to send this change before others, and even to a store that has just failed."""
    must_write: bool = False
    """Whether to write the document even if the rule changes nothing."""

    done: bool = attrs.field(default=False, init=False)
    error: BaseException | None = attrs.field(default=None, init=False)
    result: Result = attrs.field(init=False)
    snapshot: Snapshot[Value] = attrs.field(init=False)
    """The document with the change made."""
    finished: Micros = attrs.field(default=0, init=False)
    """When the store confirmed it, on the monotonic clock."""
    unconfirmed: bool = attrs.field(default=False, init=False)
    """Whether a write was sent and no reply came, so that it may have been made."""
    unconfirmed_results: tuple[Result, ...] = attrs.field(default=(), init=False)
    """The rule's result for each write that got no reply."""
    refused: Snapshot[Value] | None = attrs.field(default=None, init=False)
    """What the last write was based on, if the store refused it."""

    @property
    def succeeded(self) -> bool:
        """Whether it was made. It must be `done`."""
        return self.error is None

    @property
    def store_failed(self) -> bool:
        """Whether the store was unavailable, as opposed to this one document."""
        return isinstance(self.error, StoreUnavailable)


def raise_faults(changes: Sequence[Change[Any, Any]]) -> None:
    """Raise the error of any change that failed through a bug, and not through the store."""
    for change in changes:
        if change.error is not None and not isinstance(change.error, SchedulerError):
            raise change.error


def all_succeeded(changes: Sequence[Change[Any, Any]]) -> bool:
    """Tell whether all the changes were made. Raise the error of any that failed through a bug."""
    raise_faults(changes)
    return all(change.succeeded for change in changes)
