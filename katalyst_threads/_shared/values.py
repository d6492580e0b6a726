"""The values that a call can carry, as JSON. No message here shows a value.

A value that JSON lacks becomes an object with one key, its tag: `{"$date": "2027-01-01"}`. A user's
dict that looks like that becomes `{"$dict": [[key, value]]}`, so it is never taken for one.
"""

import base64
import json
import math
import sys
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from operator import methodcaller
from typing import Any
from uuid import UUID

MOST_BYTES = 1 << 20
DEEPEST = 100

_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode
_in_iso_format = methodcaller("isoformat")

# Types are found by name, because freezegun replaces two of these classes in every module.
_WRITERS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "datetime.datetime": ("$datetime", _in_iso_format),
    "freezegun.api.FakeDatetime": ("$datetime", _in_iso_format),
    "datetime.date": ("$date", _in_iso_format),
    "freezegun.api.FakeDate": ("$date", _in_iso_format),
    "datetime.time": ("$time", _in_iso_format),
    "datetime.timedelta": ("$timedelta", lambda span: [span.days, span.seconds, span.microseconds]),
    "decimal.Decimal": ("$decimal", str),
    "uuid.UUID": ("$uuid", str),
    "builtins.bytes": ("$bytes", lambda data: base64.b64encode(data).decode()),
}
_READERS: dict[str, Callable[[Any], object]] = {
    "$datetime": lambda text: datetime.fromisoformat(text),
    "$date": lambda text: date.fromisoformat(text),
    "$time": time.fromisoformat,
    "$timedelta": lambda parts: timedelta(*parts),
    "$decimal": Decimal,
    "$uuid": UUID,
    "$bytes": base64.b64decode,
    "$dict": dict,
}


class CannotStore(Exception):
    """The error for a value that cannot be stored. Its message continues "it is or holds"."""


class TooLarge(CannotStore):
    """The error for values that take more than the limit."""

    def __init__(self, limit: int) -> None:
        super().__init__(f"over {limit:,} bytes as JSON. Store the data elsewhere, and pass its id")


class ValueWriter:
    """The writer of one JSON text, which gives up as soon as that is sure to be too long."""

    __slots__ = ("_limit", "_room", "has_new_types", "has_wrapped_dicts")

    def __init__(self, limit: int = MOST_BYTES) -> None:
        self.has_new_types = self.has_wrapped_dicts = False
        self._limit = self._room = limit

    def convert(self, value: Any, depth: int = 0) -> object:
        """Return a value in JSON's own types. Raise unless it would come back as it is."""
        kind = type(value)
        self._room -= len(value) + 1 if kind is str or kind is bytes else 1
        if self._room < 0:
            raise TooLarge(self._limit)
        if kind is int or kind is str or kind is bool or value is None:
            return value
        if (kind is float and not math.isfinite(value)) or (kind is Decimal and value.is_nan()):
            raise CannotStore("NaN or infinity. Pass None or a string instead")
        if kind is float:
            return value
        if kind is not dict and kind is not list and kind is not tuple:
            return self._convert_other(value)
        if depth > DEEPEST:
            raise CannotStore(f"a cycle, or over {DEEPEST} levels. Pass something flatter")
        if kind is dict:
            return self._convert_dict(value, depth + 1)
        return [self.convert(each, depth + 1) for each in value]

    def text(self, converted: object) -> str:
        """Write what `convert` has returned."""
        try:
            size = len((text := _to_json(converted)).encode())
        except ValueError:
            size = None  # Raise below instead: a chained error would show the value.
        if size is None:
            raise CannotStore(
                "a lone surrogate, or an integer of thousands of digits, which JSON cannot carry. "
                "Encode it as plain text first"
            )
        if size > self._limit:
            raise TooLarge(self._limit)
        return text

    def _convert_dict(self, given: dict[Any, Any], depth: int) -> object:
        if not all(type(key) is str or _is_django_text(key) for key in given):
            raise CannotStore(
                "a dict with a key that would come back as a string. Use str keys, or pass "
                "list(it.items())"
            )
        items = {self.convert(key): self.convert(each, depth) for key, each in given.items()}
        if len(items) == 1 and next(iter(items)) in _READERS:
            self.has_wrapped_dicts = True
            return {"$dict": list(items.items())}
        return items

    def _convert_other(self, value: object) -> object:
        kind = type(value)
        if found := _WRITERS.get(f"{kind.__module__}.{kind.__qualname__}"):
            self.has_new_types = True
            return {found[0]: found[1](value)}
        if _is_django_text(value):
            return self.convert("".join([str(value), ""]))  # `str` leaves a SafeString as it is.
        from .value_advice import what_to_pass

        raise CannotStore(
            f"a value of type {value.__class__.__name__}, which would not come back as it is. "
            f"Pass {what_to_pass(value)}"
        )


def _from_tag(fields: dict[str, Any]) -> object:
    if len(fields) == 1 and (read := _READERS.get(tag := next(iter(fields)))):
        return read(fields[tag])
    return fields


read_values: Callable[[str], Any] = json.JSONDecoder(object_hook=_from_tag).decode
"""Reads what a `ValueWriter` wrote."""


def _is_django_text(value: object) -> bool:
    """Tell whether a value is one of Django's rendered or lazy strings."""
    if not (safe := sys.modules.get("django.utils.safestring")):
        return False
    lazy = sys.modules["django.utils.functional"].Promise
    return type(value) is safe.SafeString or (
        issubclass(type(value), lazy) and hasattr(type(value), "casefold")
    )
