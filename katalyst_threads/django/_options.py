"""Reading `KATALYST_OPTIONS`, in which a dotted path may stand for an object."""

import logging
from contextvars import ContextVar
from typing import Any

from django.conf import settings
from django.utils.module_loading import import_string

from .._base.errors import SchedulerConfigurationError, hide_secrets, show, summarize
from .._base.validation import as_tuple, check_callable
from .._engine.settings import LoadedOnUse
from .._scheduler.scheduler import SchedulerOptions

# The options that are lists of functions, and what those are called with.
_ARGUMENTS = {"around": (), "listeners": ("record",), "monitors": ("run",), "propagate": ()}


class DottedFunction(LoadedOnUse):
    """A function that is imported on first use, because its module may import the scheduler."""

    def __init__(self, option: str, path: str) -> None:
        self._option, self._path = option, path
        self._loaded: Any = None

    def __call__(self, *arguments: object) -> Any:
        return self.load()(*arguments)

    def load(self) -> Any:
        """Import and check it. A class such as `SentryMonitor` stands for an instance."""
        if self._loaded is None:
            self._loaded = self._checked(_import(self._option, self._path))
        return self._loaded

    def _checked(self, found: Any) -> Any:
        option = self._option
        if option == "propagate" and isinstance(found, ContextVar):
            return found
        methods = dir(found) if isinstance(found, type) else ()
        function = found() if "__call__" in methods and "__enter__" not in methods else found
        what, makes_context = f"KATALYST_OPTIONS: {option}:", option in ("around", "monitors")
        check_callable(function, what, *_ARGUMENTS[option], makes_context=makes_context)
        return function


def read_options() -> SchedulerOptions:
    """Return the setting as options of `Scheduler`."""
    given = getattr(settings, "KATALYST_OPTIONS", {})
    known = SchedulerOptions.__annotations__
    if not isinstance(given, dict) or given.keys() - known.keys():
        raise SchedulerConfigurationError(
            f"KATALYST_OPTIONS must be a dict with keys among {', '.join(known)}; "
            f"got {show(list(given) if isinstance(given, dict) else given)}."
        )
    return {name: _read(name, value) for name, value in given.items()}  # type: ignore[return-value]


def _read(option: str, value: Any) -> object:
    if option in _ARGUMENTS:
        values = [value] if isinstance(value, str) else as_tuple(value, option)
        return [DottedFunction(option, each) if isinstance(each, str) else each for each in values]
    if isinstance(value, str) and option == "logger":
        return logging.getLogger(value)
    if isinstance(value, str) and option in ("clock", "concurrency"):
        return _import(option, value)
    return value


def _import(option: str, path: str) -> Any:
    if not all(part.isidentifier() for part in path.split(".")):  # Django's error would quote it.
        raise SchedulerConfigurationError(
            f"KATALYST_OPTIONS: {option} takes objects or dotted paths, such as 'shop.hooks.note'; "
            f"got {show(path)}."
        )
    try:
        return import_string(path)
    except ImportError as error:
        raise SchedulerConfigurationError(
            f"KATALYST_OPTIONS: {option} names {show(path)}, which cannot be imported "
            f"({summarize(error, hide_secrets)}). Write the module's path, a dot and the name."
        ) from error
