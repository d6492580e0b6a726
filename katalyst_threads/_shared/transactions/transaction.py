"""A transaction of the app's, whatever its framework."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from ...stores._sql.session import Rows

Callback: TypeAlias = Callable[[], None]


class Transaction(NamedTuple):
    """A transaction of the app's that is open on this thread, or its innermost savepoint."""

    on_commit: Callable[[Callback], None]
    is_pending: Callable[[Callback], bool]
    """Tells whether a callback of `on_commit` has been neither called nor dropped by a rollback."""
    owner: object
    """The Django connection or the SQLAlchemy session."""
    scope: Hashable | None
    """Tells it from the others that are open. `None` if the app can end it without our noticing."""
    execute: Callable[[str, Sequence[object]], Rows] | None = None
    """Runs a statement inside it, if it is on the store's own database."""
    placeholder: str = "%s"
    is_implicit: bool = False
    """Whether it is one that a session begins by itself, as it is used."""
    before_commit: Callable[[Callback], None] | None = None
    """Adds a callback for the moment before a session's commit, when it can still write."""


class CommitWatch:
    """A way to find out later what has become of a transaction or a savepoint."""

    def __init__(self, transaction: Transaction) -> None:
        self.is_committed = False
        self._is_pending = transaction.is_pending
        transaction.on_commit(self)

    def __call__(self) -> None:
        self.is_committed = True

    @property
    def is_rolled_back(self) -> bool:
        """Whether it, or a transaction around it, was rolled back."""
        return not (self.is_committed or self._is_pending(self))


class AfterCommit:
    """What is to be done for some calls after a commit. It is done once at most.

    A `TestCase` never commits, so there `commit_in_test` does it, and perhaps the test as well.
    """

    def __init__(
        self, action: Callback, changes: Mapping[tuple[str, str], Any] | None = None
    ) -> None:
        self.changes = changes or {}
        """The last change to each of those calls, by its task's key and its own."""
        self.thread_id = threading.get_ident()
        self.is_done = False
        self._action = action

    def __call__(self) -> None:
        if not self.is_done:
            self.is_done = True
            self._action()
