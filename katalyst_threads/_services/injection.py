"""Dependency injection: filling in a callable's parameters from their type annotations.

Annotations are evaluated one at a time, because `typing.get_type_hints` fails for the whole
function if any one name is undefined. That is common with imports under `TYPE_CHECKING`, and it
should not matter for a parameter that has a default.
"""

import asyncio
import inspect
import sys
import types
import typing
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import attrs

from .._base.errors import SchedulerConfigurationError, show
from .._base.validation import signature

Resolve: TypeAlias = Callable[[Any], object]
"""Another container's lookup: returns an object of the given type, or raises `LookupError`."""

_EMPTY = inspect.Parameter.empty


def evaluate_annotation(annotation: object, owner: object, known: Sequence[type] = ()) -> object:
    """Evaluate one of `owner`'s annotations. If that fails, return it as a string.

    Names are looked up in `owner`'s module, then among the `known` classes. Those cover classes
    that are defined inside a function, or imported only under `TYPE_CHECKING`.
    """
    module = sys.modules.get(getattr(owner, "__module__", ""))
    scope = {kind.__name__: kind for kind in known}
    scope |= getattr(owner, "__globals__", vars(module) if module else {})
    with suppress(Exception):
        # Twice, because `from __future__ import annotations` quotes a quoted annotation again.
        for _ in range(2):
            annotation = getattr(annotation, "__forward_arg__", annotation)
            annotation = eval(annotation, scope) if isinstance(annotation, str) else annotation
    return annotation


def finish(result: object) -> None:
    """Run `result` to completion if it is a coroutine, so that `async def` methods work too."""
    if inspect.iscoroutine(result):
        asyncio.run(result)


@attrs.frozen
class Injector:
    """A caller of functions and constructors, which chooses their arguments by type.

    A parameter gets the registered object of its type. Failing that it gets what `resolve` returns,
    and failing that its default.
    """

    things: Sequence[object]
    """The registered instances, and the registered classes that are not instantiated yet."""
    resolve: Resolve | None

    def call(self, target: Callable[..., object], declared: Callable[..., object]) -> object:
        """Call `target` with an argument for each parameter of `declared`.

        The two differ for a decorated method, whose wrapper may hide the real signature. Raises
        `SchedulerConfigurationError` if a parameter has no value, or more than one candidate.
        """
        owner = inspect.unwrap(declared.__init__ if isinstance(declared, type) else declared)  # type: ignore[misc]
        try:
            parameters = signature(declared).parameters.values()
        except ValueError:  # Some built-in classes have no signature.
            return target()
        args, kwargs = [], {}
        for parameter in parameters:
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                continue
            where = f"Parameter {parameter.name!r} of {declared.__qualname__}"
            value = self._value_for(parameter, owner, where)
            if parameter.kind is parameter.POSITIONAL_ONLY:
                args.append(value)
            elif value is not parameter.default:
                kwargs[parameter.name] = value
        return target(*args, **kwargs)

    def _value_for(self, parameter: inspect.Parameter, owner: object, where: str) -> object:
        known = [kind for component in self.things for kind in _class_of(component).__mro__]
        wanted = _accepted_types(parameter.annotation, owner, known)
        found = [
            component
            for component in self.things
            if any(_matches(component, each) for each in wanted)
        ]
        names = [_class_of(component).__name__ for component in found]
        if len(found) > 1:
            raise SchedulerConfigurationError(
                f"{where} matches {' and '.join(names)}. Annotate it with a narrower type."
            )
        if found and isinstance(found[0], type):
            raise SchedulerConfigurationError(
                f"{where} needs {names[0]}, which is not built yet. Register that class earlier."
            )
        if found:
            return found[0]
        for kind in wanted:
            if self.resolve and not isinstance(kind, str):
                with suppress(LookupError):
                    return self.resolve(kind)
        if parameter.default is not _EMPTY:
            return parameter.default
        if not wanted:
            remedy = "it has no type. Annotate it"
        elif isinstance(wanted[0], str):
            remedy = f"its type {show(wanted[0])} is unknown at run time. Import and register it"
        else:
            remedy = (
                f"nothing registered is a {getattr(wanted[0], '__name__', wanted[0])}. Register one"
            )
        raise SchedulerConfigurationError(
            f"{where} cannot be supplied: {remedy}, or give a default."
        )


def _accepted_types(annotation: object, owner: object, known: Sequence[type]) -> list[object]:
    """List the types that an annotation accepts, unpacking unions and `Annotated`.

    `Any`, `object` and `None` are left out, since they do not identify a dependency.
    """
    annotation = evaluate_annotation(annotation, owner, known)
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType, typing.Annotated):
        members = arguments[:1] if origin is typing.Annotated else arguments
        return [each for member in members for each in _accepted_types(member, owner, known)]
    return [] if annotation in (_EMPTY, Any, object, None, types.NoneType) else [annotation]


def _class_of(component: object) -> type:
    return component if isinstance(component, type) else type(component)


def _matches(component: object, annotation: Any) -> bool:
    """Return whether a registered instance or class has the annotated type."""
    kind = typing.get_origin(annotation) or annotation
    with suppress(TypeError):  # `kind` is not a class, or is a protocol that cannot be checked.
        return (
            issubclass(component, kind)
            if isinstance(component, type)
            else isinstance(component, kind)
        )
    return kind in _class_of(component).__mro__
