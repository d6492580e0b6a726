"""What to pass in place of a value that cannot be stored. Only such a mistake imports this."""

import dataclasses
import io
from collections.abc import Iterable, Mapping
from datetime import datetime
from enum import Enum
from pathlib import PurePath
from uuid import UUID

import attrs

_ITS_ID = "its id, and load it in the task"
_BY_ATTRIBUTE = {
    "_sa_instance_state": _ITS_ID,
    "pk": "its .pk, and load it in the task",
    "model_dump": "it.model_dump()",
    # A form's data can have several values for a key, and `dict()` of it makes a list of each.
    "to_dict getlist": "it.to_dict() for one value of each key, or dict(it.lists()) for all",
    "dict getlist": "it.dict() for one value of each key, or dict(it.lists()) for all",
    "_asdict": "tuple(it), or it._asdict()",
    "read": "it.read(), or save the file and pass its name",
}
_BY_TYPE: dict[type | tuple[type, ...], str] = {
    Enum: "its .value",
    datetime: "datetime.fromisoformat(it.isoformat())",
    UUID: "uuid.UUID(str(it))",
    (bytes, bytearray, memoryview): "bytes(it)",
    (PurePath, BaseException, str): "str(it)",
    int: "int(it)",
    float: "float(it)",
    io.IOBase: _BY_ATTRIBUTE["read"],
}


def what_to_pass(value: object) -> str:
    """Say what to pass instead. The result continues "Pass"."""
    for kinds, remedy in _BY_TYPE.items():
        if isinstance(value, kinds):
            return remedy
    if hasattr(type(value), "values_list") and hasattr(value, "query"):
        return _instead_of_queryset(value)
    for names, remedy in _BY_ATTRIBUTE.items():
        if all(hasattr(value, name) for name in names.split()):
            return remedy
    if dataclasses.is_dataclass(value.__class__):
        return "dataclasses.asdict(it)"
    if attrs.has(value.__class__):
        return "attrs.asdict(it)"
    if isinstance(value, Mapping):
        return "dict(it)"
    if hasattr(value, "tolist"):
        return "it.tolist()"
    if isinstance(value, Iterable):
        return "list(it)"
    return f"the values that it is made of, or {_ITS_ID}"


def _instead_of_queryset(queryset: object) -> str:
    # Only a private attribute tells rows from models, unless the query is run.
    if getattr(queryset, "_fields", None) is None:
        return 'list(it.values_list("pk", flat=True)), and load the objects in the task'
    return "list(it)"
