"""Pickling a task by reference, like a function."""

import sys
from contextlib import suppress
from operator import attrgetter
from pickle import PicklingError
from types import ModuleType


def where_declared(task: object, fn: object) -> tuple[str, str]:
    """Return the name of a module that holds a task, and the task's dotted name in it."""
    module, name = getattr(fn, "__module__", ""), getattr(fn, "__qualname__", "")
    with suppress(AttributeError, KeyError):
        if attrgetter(name)(sys.modules[module]) is task:
            return module, name
    for module, found in sys.modules.copy().items():  # It was not declared with `@`.
        for name, value in vars(found).copy().items() if type(found) is ModuleType else ():
            if value is task:
                return module, name
    raise PicklingError(f"{task!r} is pickled by name, so declare it at the top level of a module.")
