"""Gathering a thread's changes to calls, to write them together at the end of a `bulk()` block.

The result must be that of the same changes one by one, whatever transactions come and go. So
changes are gathered by the transaction that they would have joined, and share its fate. A change
inside a transaction that began in the block is passed on at once, and takes the earlier changes to
its call along, which must not come after it.
"""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeAlias

from .._base.errors import SchedulerError, SchedulerStateError
from .._shared.transactions import open_scopes
from .._shared.transactions.transaction import CommitWatch, Transaction
from .call_writer import CallChange

MOST_CHANGES = 100_000

_CallId: TypeAlias = tuple[str, str]
Write: TypeAlias = Callable[[Sequence[CallChange], Transaction | None], None]


class _Group:
    """The changes that are gathered for one transaction, or for none."""

    def __init__(self, transaction: Transaction | None) -> None:
        self.transaction = transaction
        # Only a session's transaction can end inside the block.
        self.watch = CommitWatch(transaction) if transaction and transaction.before_commit else None
        self.changes: list[CallChange] = []
        self.passed_on: dict[int, CommitWatch] = {}
        """The indexes of the changes that were written early, and in which transaction."""
        self._indexes: dict[_CallId, list[int]] = {}
        self._indexed = 0

    def unwritten(self) -> list[CallChange]:
        """List the changes that have yet to be written."""
        if not self.passed_on:
            return self.changes
        return [each for index, each in enumerate(self.changes) if self._is_unwritten(index)]

    def unwritten_to(self, calls: Iterable[_CallId]) -> list[int]:
        """List the indexes of the unwritten changes to these calls. Most blocks never ask."""
        for index in range(self._indexed, len(self.changes)):
            self._indexes.setdefault(_id_of(self.changes[index]), []).append(index)
        self._indexed = len(self.changes)
        return [n for call in calls for n in self._indexes.get(call, ()) if self._is_unwritten(n)]

    def note_all_passed_on(self, watch: CommitWatch) -> None:
        """Note that the unwritten changes were passed on, and forget those that are committed."""
        watches = [
            watch if self._is_unwritten(n) else self.passed_on[n] for n in range(len(self.changes))
        ]
        kept = [
            (e, own) for e, own in zip(self.changes, watches, strict=True) if not own.is_committed
        ]
        self.changes = [change for change, _ in kept]
        self.passed_on = {index: own for index, (_, own) in enumerate(kept)}
        self._indexes, self._indexed = {}, 0

    def _is_unwritten(self, index: int) -> bool:
        return index not in self.passed_on or self.passed_on[index].is_rolled_back


class Block:
    """One `bulk()` block. `pass_on` writes changes, or gives them to the block around this one."""

    def __init__(self, pass_on: Write) -> None:
        self._pass_on = pass_on
        self._open_at_start = open_scopes()
        self._groups: dict[Hashable, _Group] = {None: _Group(None)}
        self._count = 0

    def gathers_in(self, transaction: Transaction | None) -> bool:
        """Tell whether a change in this transaction waits for the end of the block."""
        if transaction is None or transaction.is_implicit:
            return True
        self._settle(scope := transaction.scope)
        return scope is not None and (scope in self._open_at_start or scope in self._groups)

    def changes_to(self, call: _CallId) -> Iterator[CallChange]:
        """Iterate over the changes to a call that it has gathered."""
        for group in self._groups.values():
            yield from (group.changes[index] for index in group.unwritten_to([call]))

    def submit(self, changes: Sequence[CallChange], transaction: Transaction | None) -> None:
        """Gather changes, or pass them on."""
        if not self.gathers_in(transaction):
            return self._pass_on_with_earlier(changes, transaction)
        if self._count + len(changes) > MOST_CHANGES:
            raise SchedulerStateError(
                f"A bulk() block holds at most {MOST_CHANGES:,} calls. Use a block for each part."
            )
        self._count += len(changes)
        self._group_for(transaction).changes.extend(changes)
        return None

    def write(self) -> None:
        """Pass on all that is gathered."""
        self._settle_all()
        for scope in list(self._groups):
            self._write_group(scope)

    def has_unwritten(self) -> bool:
        """Tell whether it has gathered anything that is not written yet."""
        return any(each.unwritten() for each in self._groups.values())

    def write_early(self, transaction: Transaction | None) -> None:
        """Pass on all that is gathered so far, with this transaction wherever that can be."""
        self._settle_all()
        for scope, group in list(self._groups.items()):
            is_around = group.transaction is None or (
                transaction and group.transaction.owner is transaction.owner
            )
            if scope is None and transaction is None:
                self._write_outside_transactions()
            elif not (transaction and is_around) or (scope and scope == transaction.scope):
                self._write_group(scope)
            elif changes := group.unwritten():
                self._pass_on(changes, transaction)
                group.note_all_passed_on(CommitWatch(transaction))
        self._count = sum(len(each.changes) for each in self._groups.values())

    def discard(self) -> None:
        """Forget what is gathered, so that no later commit writes it."""
        self._groups.clear()

    def _group_for(self, transaction: Transaction | None) -> _Group:
        if transaction is None:
            return self._groups[None]
        self._settle(scope := transaction.scope)
        if scope not in self._groups:
            self._groups[scope] = _Group(transaction)
            if transaction.before_commit:
                transaction.before_commit(partial(self._write_group, scope))
        return self._groups[scope]

    def _settle_all(self) -> None:
        for scope in list(self._groups):
            self._settle(scope)

    def _settle(self, scope: Hashable) -> None:
        """Remove the group of a session's transaction that has ended."""
        watch = self._groups[scope].watch if scope in self._groups else None
        if watch and (watch.is_committed or watch.is_rolled_back):
            changes = self._groups.pop(scope).unwritten()
            if watch.is_committed:  # They came during the commit.
                self._groups[None].changes += changes

    def _write_outside_transactions(self) -> None:
        changes, self._groups[None] = self._groups[None].unwritten(), _Group(None)
        try:
            if changes:
                self._pass_on(changes, None)
        except SchedulerError:
            self._groups[None].changes[:0] = changes  # Or a later checkpoint would skip them.
            raise

    def _write_group(self, scope: Hashable) -> None:
        if not (group := self._groups.pop(scope, None)):
            return
        # Django refuses any query after `set_rollback(True)`, as at the end of a dry run.
        is_doomed = group.transaction and getattr(group.transaction.owner, "needs_rollback", False)
        if not is_doomed and (changes := group.unwritten()):
            self._pass_on_with_earlier(changes, group.transaction)

    def _pass_on_with_earlier(
        self, changes: Sequence[CallChange], transaction: Transaction | None
    ) -> None:
        """Pass changes on, after any to the same calls that were gathered around them."""
        earlier = [
            (group, index)
            for group in self._groups.values()
            if transaction
            and group.changes
            and (group.transaction is None or group.transaction.owner is transaction.owner)
            for index in group.unwritten_to(set(map(_id_of, changes)))
        ]
        self._pass_on([*(group.changes[index] for group, index in earlier), *changes], transaction)
        if earlier and transaction:
            watch = CommitWatch(transaction)
            for group, index in earlier:
                group.passed_on[index] = watch


class OpenBlocks(threading.local):
    """Each thread's open `bulk()` blocks, outermost first."""

    def __init__(self, write: Write) -> None:
        self.blocks: list[Block] = []
        self._write = write

    def submit(self, changes: Sequence[CallChange], transaction: Transaction | None) -> None:
        """Give changes to this thread's innermost block or, outside any, write them."""
        (self.blocks[-1].submit if self.blocks else self._write)(changes, transaction)

    def gathered_change(self, task_key: str, key: str) -> CallChange | None:
        """Return the last change to a call that this thread has gathered, if any."""
        found = [each for block in self.blocks for each in block.changes_to((task_key, key))]
        return found[-1] if found else None

    def has_unwritten(self) -> bool:
        """Tell whether this thread has gathered anything that is not written yet."""
        return any(block.has_unwritten() for block in self.blocks)

    def write_early(self, transaction: Transaction | None) -> None:
        """Write what this thread has gathered, because a checkpoint is about to follow it."""
        for block in reversed(self.blocks):
            block.write_early(transaction)

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """Open a block, and write its changes unless it raises."""
        self.blocks.append(block := Block(self.blocks[-1].submit if self.blocks else self._write))
        try:
            try:
                yield
            finally:
                self.blocks.remove(block)
            block.write()
        finally:
            block.discard()


def _id_of(change: CallChange) -> _CallId:
    return change.origin.task.key, change.row.key
