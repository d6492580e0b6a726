"""Checking users' functions and lists, so that a mistake raises where it is written."""

import gc
import inspect
import sys
from collections.abc import Callable, Iterable
from contextlib import _GeneratorContextManagerBase
from functools import partial
from types import AsyncGeneratorType, CodeType, CoroutineType, FunctionType, GeneratorType
from typing import Any, TypeVar

from .errors import SchedulerConfigurationError, show

T = TypeVar("T")

_NOT_PLAIN = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
_NOT_PLAIN_FLAGS = inspect.CO_COROUTINE | inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_NO_PARAMETERS = inspect.Signature()


def signature(fn: Callable[..., object], *, follow_wrapped: bool = True) -> inspect.Signature:
    """Read a signature, even if its annotations name what is not imported at run time."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(
            fn, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF
        )
    return inspect.signature(fn, follow_wrapped=follow_wrapped)


def check_callable(
    fn: object, what: str, *arguments: str, makes_context: bool = False, any_arguments: bool = False
) -> inspect.Signature | None:
    """Check that `fn` is a plain function that takes these arguments. Return its signature."""
    if not callable(fn):
        raise SchedulerConfigurationError(
            f"{what} must be callable; got {show(fn)}. Pass the function itself: fn, not fn()."
        )
    if not (arguments or any_arguments) and _is_plain_without_parameters(fn):
        return _NO_PARAMETERS  # A fast path for the usual body: `inspect` is far slower.
    if any(test(each) for test in _NOT_PLAIN for each in (fn, type(fn).__call__)):
        remedy = (
            "Decorate a generator with contextlib.contextmanager."
            if makes_context
            else "Wrap it in a plain function, as in lambda: asyncio.run(fn())."
        )
        raise SchedulerConfigurationError(
            f"{what} {show(fn)} is a coroutine or generator function, so a call would not run "
            f"it. {remedy}"
        )
    if remedy := _how_to_call_command(fn):
        raise SchedulerConfigurationError(f"{what} {show(fn)} is a {remedy}")
    try:
        # A decorator may supply arguments, so the wrapper's own signature is the one that counts.
        parameters = signature(fn, follow_wrapped=False)
    except (TypeError, ValueError):
        return None  # Some built-ins have no signature.
    try:
        if not any_arguments:
            parameters.bind(*arguments)
    except TypeError as error:
        takes = f"({', '.join(arguments)})" if arguments else "no arguments"
        raise SchedulerConfigurationError(
            f"{what} {show(fn)} is called with {takes}, which it cannot take: {error}. "
            "Change its parameters, or bind the others with functools.partial."
        ) from None
    return parameters


def _how_to_call_command(fn: object) -> str:
    """Say how to call `fn` if it is a Click, Typer or Django command. Otherwise return ""."""
    if isinstance(fn, partial):
        if "standalone_mode" in fn.keywords or len(fn.args) > 3:
            # `standalone_mode` is already set, by keyword or as the command's fourth argument.
            return ""
        fn = fn.func
    if isinstance(fn, type):
        if any(base.__module__ == "django.core.management.base" for base in fn.__mro__):
            return (
                "management command's class, so a call would not run it. "
                "Pass functools.partial(django.core.management.call_command, 'its_name')."
            )
        return ""
    entry = fn if inspect.ismethod(fn) else getattr(type(fn), "main", type(fn).__call__)
    package = str(getattr(entry, "__module__", "")).partition(".")[0]
    if package in ("click", "typer") and getattr(entry, "__name__", "") in ("main", "__call__"):
        return (
            f"{package} command, which would read this program's sys.argv and then exit. Pass "
            "functools.partial(command, [], standalone_mode=False), with its arguments in the list."
        )
    return ""


def _is_plain_without_parameters(fn: object) -> bool:
    if type(fn) is not FunctionType or fn.__dict__:  # An attribute can change what `inspect` says.
        return False
    code = fn.__code__
    return not (code.co_argcount or code.co_kwonlyargcount or code.co_flags & _NOT_PLAIN_FLAGS)


def check_ran(fn: object, result: Any) -> None:
    """Raise if calling `fn` only created a coroutine or generator, and so ran none of its code.

    `check_callable` cannot detect such a function behind a decorator.
    """
    if type(result) is CoroutineType:
        result.close()
        raise TypeError("it returned a coroutine, which nothing awaits; use asyncio.run(...).")
    if issubclass(type(result), _GeneratorContextManagerBase):
        result = result.gen
    if type(result) is AsyncGeneratorType and result.ag_frame:
        code = result.ag_code
    elif type(result) is GeneratorType and inspect.getgeneratorstate(result) == "GEN_CREATED":
        code = result.gi_code
    else:
        return
    # A body may do its work and then return some other generator, as `Executor.map` does.
    if _wraps(fn, code, set()):
        raise TypeError(
            f"{code.co_name} is a generator function, so calling it ran none of its code. "
            "Remove its yield, or loop over it in a plain function."
        )


def _wraps(fn: object, code: CodeType, seen: set[int]) -> bool:
    """Tell whether `fn` has this code, or is a decorator, partial or lambda that wraps it."""
    if not callable(fn) or id(fn) in seen:
        return False
    seen.add(id(fn))
    inner = [getattr(fn, name, None) for name in ("func", "__func__", "__wrapped__")]
    if inspect.isfunction(fn):
        own = fn.__code__
        if own is code or (own.co_name == "<lambda>" and code.co_name in own.co_names):
            return True
        inner += gc.get_referents(*fn.__closure__ or ())  # An empty cell raises if it is read.
    else:
        inner += getattr(fn, "__dict__", {}).values()
    # The depth is bounded, because a mock or a proxy makes up each attribute that is asked for.
    return len(seen) < 100 and any(_wraps(each, code, seen) for each in inner)


def as_tuple(values: Iterable[T], what: str) -> tuple[T, ...]:
    """Convert a user's list to a tuple. Raise if a single item was passed instead of a list."""
    if not isinstance(values, Iterable):
        raise SchedulerConfigurationError(f"{what} must be a list; write [{show(values)}].")
    return tuple(values)


def refuse(what: str, wanted: str, value: object) -> SchedulerConfigurationError:
    """Return the error for a value that is not what is wanted."""
    return SchedulerConfigurationError(f"{what} must be {wanted}; got {show(value)}.")
