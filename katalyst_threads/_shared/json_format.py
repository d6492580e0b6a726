"""What the stored JSON formats share.

All but a job's record carry a format number and keep the fields that they do not know, so a later
release can add some without a new format.
"""

import json
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import attrs

from .._base.errors import SchedulerConfigurationError, show
from .document import Copyable, Document

T = TypeVar("T")
V = TypeVar("V", bound=Copyable)
Fields: TypeAlias = dict[str, Any]

FORMAT = 1

DAMAGED = (ValueError, TypeError, KeyError, AttributeError, RecursionError, ArithmeticError)
"""What reading a damaged text can raise."""

to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def dump(fields: Fields) -> str:
    """Write fields, after the format's number."""
    return to_json({"format": FORMAT, **fields})


def load(text: str, read: Callable[[Fields], T], what: str, remedy: str) -> T:
    """Read a value that its job cannot do without. Raise if it is damaged or of a newer format."""
    if (value := load_unless_damaged(text, read, what)) is None:
        raise SchedulerConfigurationError(
            f"its {what} in the store is damaged, and was left untouched: {show(text)}. {remedy}"
        )
    return value


def load_unless_damaged(
    text: str | None, read: Callable[[Fields], T], what: str = "record"
) -> T | None:
    """Read a value, or return `None` if it is missing or damaged.

    One of a newer format raises, so that it is not overwritten.
    """
    try:
        fields = json.loads(text or "")
        if (version := fields.pop("format")) == FORMAT:
            return read(fields)
    except DAMAGED:
        return None
    raise SchedulerConfigurationError(
        f"its {what} in the store has format {show(version)}, a newer format than this release's "
        f"{FORMAT}, and was left untouched. Upgrade katalyst-threads, or use another namespace."
    )


def replaceable_document(
    key: str, new: Callable[[], V], read: Callable[[Fields], V], write: Callable[[V], Fields]
) -> Document[V]:
    """Return a document that starts afresh if it is damaged."""
    return Document(
        key,
        lambda text, _: load_unless_damaged(text, read) or new(),
        lambda value: (dump(write(value)), None),
    )


def fields_of(value: Any) -> Fields:
    """Return an object's attributes, after the fields that it has kept in `unknown`."""
    fields = attrs.asdict(value, recurse=False)
    return {**fields.pop("unknown"), **fields}


def take(fields: Fields, name: str, kind: Any, default: object = ...) -> Any:
    """Remove a field and return it. Raise `TypeError` unless it is an instance of `kind`."""
    if not isinstance(value := fields.pop(name, default), kind):
        raise TypeError(name)
    return value
