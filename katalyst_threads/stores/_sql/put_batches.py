"""Dividing many changes to calls among a few statements, with the same result as one by one."""

from collections.abc import Iterator, Sequence
from itertools import groupby, zip_longest

from .._calls import Put

_MOST_ROWS = 2048
_MOST_CHARACTERS = 1 << 20


def in_batches(puts: Sequence[Put]) -> Iterator[list[Put]]:
    """Yield batches to write in order. Those in a batch are of one task and one kind.

    A statement cannot change a row twice, so each key's first change comes in the first round of
    batches, its second in the next, and so on. Keys are sorted, to avoid deadlocks.
    """
    by_key: dict[tuple[str, str], list[Put]] = {}
    for put in puts:
        earlier = by_key.setdefault((put.task, put.row.key), [])
        if put.replace and not put.row.schedule:  # It leaves nothing of what came before.
            earlier.clear()
        if put.replace or not (earlier and earlier[-1].row.args):
            earlier.append(put)
    for same_round in zip_longest(*(by_key[key] for key in sorted(by_key))):
        for _, same_kind in groupby(sorted(filter(None, same_round), key=_kind), _kind):
            yield from _split(list(same_kind))


def _kind(put: Put) -> tuple[str, bool, bool, bool]:
    return put.task, bool(put.row.args), bool(put.row.schedule), put.replace


def _split(puts: list[Put]) -> Iterator[list[Put]]:
    """Yield batches whose sizes are powers of two, as drivers cache each different statement."""
    first = 0
    while left := len(puts) - first:
        batch = puts[first : first + min(1 << (left.bit_length() - 1), _MOST_ROWS)]
        while len(batch) > 1 and _characters(batch) > _MOST_CHARACTERS:
            del batch[len(batch) // 2 :]
        yield batch
        first += len(batch)


def _characters(batch: list[Put]) -> int:
    return sum(len(row.key) + len(row.args) + len(row.state) for _, row, _ in batch)
