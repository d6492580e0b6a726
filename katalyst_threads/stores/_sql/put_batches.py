"""Dividing many changes to calls among a few statements, with the same result as one by one."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, zip_longest
from operator import attrgetter

from .._calls import Put
from .session import for_statements


def in_batches(puts: Sequence[Put]) -> Iterator[list[Put]]:
    """Yield batches to write in order. Those in a batch are of one task and one kind."""
    for same_round in _in_rounds(puts):
        # Keys are sorted, so that two writers do not deadlock.
        in_order = sorted(sorted(same_round, key=attrgetter("row.key")), key=_kind)
        for _, same_kind in groupby(in_order, _kind):
            yield from for_statements(list(same_kind), _characters)


def _in_rounds(puts: Sequence[Put]) -> Iterable[Iterable[Put]]:
    """Put each call's first change in one round, its second in the next, and so on.

    That is because a statement cannot change a row twice.
    """
    if len({each.row.key for each in puts}) == len(puts):
        return [puts]
    by_call: dict[tuple[str, str], list[Put]] = {}
    for put in puts:
        earlier = by_call.setdefault((put.task, put.row.key), [])
        if put.replace and not put.row.schedule:  # It leaves nothing of what came before.
            earlier.clear()
        if put.replace or not (earlier and earlier[-1].row.args):
            earlier.append(put)
    return (filter(None, same_round) for same_round in zip_longest(*by_call.values()))


def _kind(put: Put) -> tuple[str, bool, bool, bool, bool]:
    return put.task, bool(put.row.args), bool(put.row.schedule), put.replace, bool(put.once_at)


def _characters(put: Put) -> int:
    return len(put.row.key) + len(put.row.args) + len(put.row.state)
