"""The errors that the library raises, and turning any error into text."""

import re
import threading
from collections.abc import Callable, Iterable
from typing import Any

MAX_SUMMARY = 500

_MOST_ITEMS, _MOST_CHARACTERS = 10_000, 100_000
# These methods print only an error's arguments, so the size of those shows what a call costs.
_PRINTS_ARGUMENTS = (BaseException.__str__, KeyError.__str__, OSError.__str__)
# A password that was not percent-encoded may hold any character, so it ends at the last @.
_CREDENTIALS = r"(?s)(?<=://)([^/@\s]*:.*|[^/\s]*)@"
# Matches a secret written as `name=value` or as a dict's item. An unquoted value has no clear end,
# so all the text after the name is hidden.
_NAMED_SECRET = (
    r"""(?is)((?:password|passwd|pwd|secret|token|(?:secret|api|access|private)_?key)"""
    r"""(?:\s*=|['"]:)\s*)(?:'(?:\\.|[^'\\])*'(?=[,)}])|.*)"""
)


class SchedulerError(Exception):
    """The base of this library's errors, except `JobCancelled`."""


class SchedulerConfigurationError(SchedulerError, ValueError):
    """The error for a job or a setting that is wrong."""


class SchedulerValidationError(SchedulerError, ValueError):
    """The error for a cron expression that is wrong.

    Attributes:
        errors: A sentence for each mistake, with its remedy.
    """

    def __init__(self, message: str, errors: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.errors = list(errors)


class SchedulerStateError(SchedulerError, RuntimeError):
    """The error for a call that the present state of the scheduler, job or store rules out."""


class SchedulerServiceNotAvailableError(SchedulerError, RuntimeError):
    """The error for a service that asked for a scheduler and has none."""


class SchedulerInvocationError(SchedulerError):
    """The error for job methods of services that raised during start-up."""


class SchedulerDiscoveryError(SchedulerError):
    """The error for something that discovery cannot inspect."""


class JobNotFoundError(SchedulerError, LookupError):
    """The error for a name or tag that no job has, or a key that no call has."""


class JobTimeoutError(SchedulerError, TimeoutError):
    """The error for a run past its `max_execution_time`. The body's error is its cause."""


class JobCancelled(BaseException):
    """The exception with which `sleep` and `raise_if_cancelled` end the body of a cancelled run.

    It derives from `BaseException`, so `except Exception` does not catch it.
    """


def missing_extra(needed_by: str, extra: str) -> str:
    """Return a message that tells the user which extra to install."""
    return (
        f"{needed_by} needs the '{extra}' extra. Install katalyst-threads again with it, "
        f"as in: pip install 'path/to/katalyst-threads[{extra}]'"
    )


def shorten(text: str, limit: int) -> str:
    """Cut text to `limit` characters, marking the cut."""
    return text if len(text) <= limit else text[: limit - 3] + "..."


def show(value: object) -> str:
    """Quote a user's value in a message, at a readable length and without its secrets."""
    return shorten(hide_secrets(repr(value)[:10_000]), 120)


def did_you_mean(given: object, known: Iterable[str]) -> str | None:
    """Suggest the name that is nearest to a mistyped one, whatever its letter case."""
    from difflib import get_close_matches

    by_case = {each.lower(): each for each in known}
    near = get_close_matches(str(given).lower(), by_case, 1)
    return f"Did you mean {by_case[near[0]]!r}?" if near else None


def look_up(table: dict[str, str], word: str) -> str | None:
    """Find advice in a table whose keys are lists of words."""
    return next((text for words, text in table.items() if word in words.split()), None)


def hide_secrets(text: str) -> str:
    """Hide the credentials in URLs, and the values with names such as `password`."""
    if "=" not in text and ":" not in text:
        # A fast path for most names and keys, which every run may log.
        return text
    return re.sub(_NAMED_SECRET, r"\1***", re.sub(_CREDENTIALS, "***@", text))


def summarize(error: BaseException, redact: Callable[[str], str] = str) -> str:
    """Return an error's type and message as one bounded line that can always be encoded.

    It never raises, whatever the error's class does.
    """
    try:
        message = " ".join(redact(message_of(error, _MOST_CHARACTERS))[: 4 * MAX_SUMMARY].split())
    except BaseException:
        message = "(its message cannot be printed)"
    name = class_name(error)
    text = f"{name}: {message}" if message else name
    return shorten(text.encode(errors="backslashreplace").decode(), MAX_SUMMARY)


def class_name(error: BaseException) -> str:
    """Return the name of an error's class, without running any of the user's code."""
    return _plain(builtin_attribute(type, "__name__", type(error)), MAX_SUMMARY)


def message_of(error: BaseException, limit: int) -> str:
    """Return the start of `str(error)`, without printing huge arguments. It may raise."""
    arguments = builtin_attribute(BaseException, "args", error)
    if type(error).__str__ in _PRINTS_ARGUMENTS and not is_small(arguments):
        if type(arguments[0]) is str:
            return arguments[0][:limit]
        return "(its message is too large to print)"
    return _plain(str(error), limit)


def is_small(value: object) -> bool:
    """Tell whether a value is cheap to print, as far as its built-in types show."""
    values, characters = [value], 0
    for each in values:
        if isinstance(each, str | bytes | bytearray):
            characters += len(each)
        elif isinstance(each, BaseException):
            values.append(builtin_attribute(BaseException, "args", each))
        elif isinstance(each, list | tuple | set | frozenset | dict):
            if len(each) > _MOST_ITEMS:
                return False
            values += each.items() if isinstance(each, dict) else each
        if len(values) > _MOST_ITEMS or characters > _MOST_CHARACTERS:
            return False
    return True


def builtin_attribute(owner: type, name: str, instance: object) -> Any:
    """Read an attribute as the built-in class `owner` defines it, whatever a subclass overrides."""
    return vars(owner)[name].__get__(instance)


def is_instance(error: BaseException, kinds: type | tuple[type, ...]) -> bool:
    """Return `isinstance(error, kinds)`, or false if reading the error's `__class__` raises."""
    try:
        return isinstance(error, kinds)
    except BaseException:
        return False


def is_interrupt(error: BaseException) -> bool:
    """Tell whether this may be Ctrl-C or a signal handler's exit, which must not be swallowed."""
    on_main = threading.current_thread() is threading.main_thread()
    return on_main and issubclass(type(error), KeyboardInterrupt | SystemExit)


def _plain(text: str, limit: int) -> str:
    """Return the start of a string as a plain `str`, without calling a subclass's methods."""
    return str.__getitem__(text, slice(limit))


def path_of(kind: type) -> str:
    """Return the dotted path of a class, without running any of the user's code."""
    names = (builtin_attribute(type, each, kind) for each in ("__module__", "__qualname__"))
    return ".".join(each for each in names if type(each) is str)


def show_call(key: str | None, function: str | None) -> str:
    """Name a task's call in a message."""
    return f"{show(key)} ({function})" if function else show(key)
