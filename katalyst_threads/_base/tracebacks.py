"""Turning any error's traceback into text, at a bounded cost.

The `traceback` module trusts an error's attributes, and follows all of its causes and group
members. So it gets only errors that are ordinary and small. The others are read through
`BaseException`'s own descriptors, which a subclass cannot override, and get a shorter form.
"""

import re
import traceback
from collections import deque
from itertools import islice
from types import TracebackType

from .errors import builtin_attribute, is_small, message_of, summarize

_MOST_TEXT = 60_000
_MOST_ERRORS, _MOST_FRAMES, _LONGEST_MESSAGE = 200, 3000, 20_000
_SHORT_FORM_ERRORS, _SHORT_FORM_FRAMES = 10, 30
_NEXT_ERROR = "\n\nCaused by, or grouping:\n\n"
_LONGEST_STORED_MESSAGE = 1500
# The members of a group are indented, behind a bar.
_FRAME = re.compile(r'[ |]*File "')
_OWN_FRAME = re.compile(r'[ |]*File "[^\n]*katalyst_threads._engine.(runner|user_code)\.py"')
_HEADING = re.compile(r"[\s|+]*(Traceback \(|The above exception|During handling|Caused by|-+[+ ])")
_READ_BY_TRACEBACK = (
    "__cause__",
    "__class__",
    "__context__",
    "__getattr__",
    "__getattribute__",
    "__notes__",
    "__traceback__",
    "exceptions",
)


def traceback_of(error: BaseException) -> str:
    """Return an error's traceback as text, without local variables. It never raises."""
    text = _as_text(_parts_of(error))
    if len(text) > _MOST_TEXT:
        text = f"{text[: _MOST_TEXT // 2]}\n[...]\n{text[-_MOST_TEXT // 2 :]}"
    return text


def short_traceback(error: BaseException) -> str:
    """Return a body's traceback for storing: with long messages cut, and without our own frames."""
    parts: list[str] = []
    room = _LONGEST_STORED_MESSAGE
    for part in _parts_of(error):
        if _FRAME.match(part):
            room = _LONGEST_STORED_MESSAGE
            parts += [] if _OWN_FRAME.match(part) else [part]
        elif room > 0 or _HEADING.match(part):  # A message and its notes may come line by line.
            parts.append(part if len(part) <= max(room, 100) else f"{part[:room]}[...]\n")
            room = _LONGEST_STORED_MESSAGE if _HEADING.match(part) else room - len(part)
    return _as_text(parts)


def exc_info_of(
    error: BaseException,
) -> tuple[type[BaseException], BaseException, TracebackType | None] | None:
    """Return an error as `logging`'s `exc_info`, or `None` if it is not safe to print."""
    try:
        ordinary = _are_ordinary(_with_chained_errors(error))
    except BaseException:
        return None
    return (type(error), error, error.__traceback__) if ordinary else None


def last_entries(error: BaseException, count: int) -> deque[TracebackType]:
    """Return the innermost entries of an error's traceback."""
    entries: deque[TracebackType] = deque(maxlen=count)
    entry = builtin_attribute(BaseException, "__traceback__", error)
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def _with_chained_errors(error: BaseException) -> list[BaseException]:
    """List an error, its causes and its members, nearest first. Stop once there are too many."""
    errors, seen = [error], {id(error)}
    for each in errors:
        if len(errors) > _MOST_ERRORS:
            break
        suppressed = builtin_attribute(BaseException, "__suppress_context__", each)
        for name in ("__cause__",) if suppressed else ("__cause__", "__context__"):
            linked = builtin_attribute(BaseException, name, each)
            if linked is not None and id(linked) not in seen:
                seen.add(id(linked))
                errors.append(linked)
        if issubclass(type(each), BaseExceptionGroup):
            # A member counts each time that it occurs, because `traceback` visits it each time.
            errors += builtin_attribute(BaseExceptionGroup, "exceptions", each)[:_MOST_ERRORS]
    return errors


def _are_ordinary(errors: list[BaseException]) -> bool:
    if len(errors) > _MOST_ERRORS or not all(map(_is_ordinary, errors)):
        return False
    frames = (frame for each in errors for frame in traceback.walk_tb(each.__traceback__))
    return next(islice(frames, _MOST_FRAMES, None), None) is None


def _is_ordinary(error: BaseException) -> bool:
    classes = [each for each in type(error).__mro__ if each.__module__ != "builtins"]
    if any(name in vars(each) for each in classes for name in _READ_BY_TRACEBACK):
        return False
    notes = getattr(error, "__notes__", [])
    return (
        type(notes) is list
        and len(type(error).__qualname__) < _LONGEST_MESSAGE
        and is_small((notes, error.args))
        and len(message_of(error, _LONGEST_MESSAGE)) < _LONGEST_MESSAGE
    )


def _parts_of(error: BaseException) -> list[str]:
    """List the pieces of a traceback, with each frame as one."""
    errors = _with_chained_errors(error)
    try:
        parts = traceback.format_exception(error) if _are_ordinary(errors) else []
    except BaseException:
        parts = []
    return parts or _short_form(errors)


def _as_text(parts: list[str]) -> str:
    return "".join(parts).rstrip().encode(errors="backslashreplace").decode()


def _short_form(errors: list[BaseException]) -> list[str]:
    parts = []
    for each in errors[:_SHORT_FORM_ERRORS]:
        parts += [_NEXT_ERROR, *_frames_of(each), summarize(each)]
    if len(errors) > _SHORT_FORM_ERRORS:
        parts += [_NEXT_ERROR, "More errors, which are left out."]
    return parts[1:]


def _frames_of(error: BaseException) -> list[str]:
    try:
        if entries := last_entries(error, _SHORT_FORM_FRAMES):
            return ["Traceback (most recent call last):\n", *traceback.format_tb(entries[0])]
    except BaseException:
        pass  # Reading the source calls the module's loader, which may be anyone's code.
    return []
