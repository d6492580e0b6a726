"""Gathering a thread's changes to calls, to write them together at the end of a `bulk()` block.

The result must be that of the same changes one by one, whatever transactions come and go. So
changes are gathered by the transaction that they would have joined, and share its fate. A change
inside a transaction that began in the block is passed on at once, and takes the earlier changes to
its call along, which must not come after it.
"""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeAlias

import attrs

from .._base.errors import SchedulerStateError
from .call_writer import CallChange
from .transactions import open_scopes
from .transactions.transaction import CommitWatch, Transaction

MOST_CHANGES = 100_000

Write: TypeAlias = Callable[[Sequence[CallChange], Transaction | None], None]


@attrs.define
class _Gathered:
    """A change that waits for the end of its block."""

    change: CallChange
    passed_on_in: CommitWatch | None = None
    """The inner transaction in which it was written early, if any."""

    @property
    def is_unwritten(self) -> bool:
        return self.passed_on_in is None or self.passed_on_in.is_rolled_back


class _Group:
    """The changes that are gathered for one transaction, or for none."""

    def __init__(self, transaction: Transaction | None) -> None:
        self.transaction = transaction
        # Only a session's transaction can end inside the block.
        self.watch = CommitWatch(transaction) if transaction and transaction.before_commit else None
        self.in_order: list[_Gathered] = []
        self.by_call: dict[tuple[str, str], list[_Gathered]] = {}

    def add(self, change: CallChange) -> None:
        self.in_order.append(gathered := _Gathered(change))
        self.by_call.setdefault(_call_of(change), []).append(gathered)

    def unwritten(self) -> list[CallChange]:
        return [each.change for each in self.in_order if each.is_unwritten]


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

    def holds(self, task_key: str, key: str) -> bool:
        """Tell whether it has gathered a change to this call."""
        gathered = (
            e for group in self._groups.values() for e in group.by_call.get((task_key, key), ())
        )
        return any(each.is_unwritten for each in gathered)

    def submit(self, changes: Sequence[CallChange], transaction: Transaction | None) -> None:
        """Gather changes, or pass them on."""
        if not self.gathers_in(transaction):
            return self._pass_on_with_earlier(changes, transaction)
        if self._count + len(changes) > MOST_CHANGES:
            raise SchedulerStateError(
                f"A bulk() block holds at most {MOST_CHANGES:,} calls. Use a block for each part."
            )
        self._count += len(changes)
        group = self._group_for(transaction)
        for change in changes:
            group.add(change)
        return None

    def write(self) -> None:
        """Pass on all that is gathered."""
        for scope in list(self._groups):
            self._settle(scope)
        for scope in list(self._groups):
            self._write_group(scope)

    def discard(self) -> None:
        """Forget what is gathered, so that no later commit writes it."""
        self._groups.clear()

    def _group_for(self, transaction: Transaction | None) -> _Group:
        self._settle(scope := transaction and transaction.scope)
        if scope not in self._groups:
            self._groups[scope] = _Group(transaction)
            if transaction and transaction.before_commit:
                transaction.before_commit(partial(self._write_group, scope))
        return self._groups[scope]

    def _settle(self, scope: Hashable) -> None:
        """Remove the group of a session's transaction that has ended."""
        watch = self._groups[scope].watch if scope in self._groups else None
        if watch and (watch.is_committed or watch.is_rolled_back):
            changes = self._groups.pop(scope).unwritten()
            for change in changes if watch.is_committed else ():  # They came during the commit.
                self._groups[None].add(change)

    def _write_group(self, scope: Hashable) -> None:
        if (group := self._groups.pop(scope, None)) and (changes := group.unwritten()):
            self._pass_on_with_earlier(changes, group.transaction)

    def _pass_on_with_earlier(
        self, changes: Sequence[CallChange], transaction: Transaction | None
    ) -> None:
        earlier = self._earlier_than(changes, transaction) if transaction else []
        self._pass_on([*(each.change for each in earlier), *changes], transaction)
        if earlier and transaction:
            watch = CommitWatch(transaction)
            for each in earlier:
                each.passed_on_in = watch

    def _earlier_than(self, changes: Sequence[CallChange], inner: Transaction) -> list[_Gathered]:
        """Find the gathered changes to the same calls, outside transactions or around `inner`."""
        return [
            each
            for group in self._groups.values()
            if group.transaction is None or group.transaction.owner is inner.owner
            for call in dict.fromkeys(map(_call_of, changes))
            for each in group.by_call.get(call, ())
            if each.is_unwritten
        ]


class OpenBlocks(threading.local):
    """Each thread's open `bulk()` blocks, outermost first."""

    def __init__(self, write: Write) -> None:
        self.blocks: list[Block] = []
        self._write = write

    def submit(self, changes: Sequence[CallChange], transaction: Transaction | None) -> None:
        """Give changes to this thread's innermost block or, outside any, write them."""
        (self.blocks[-1].submit if self.blocks else self._write)(changes, transaction)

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


def _call_of(change: CallChange) -> tuple[str, str]:
    return change.origin.task.key, change.row.key
