"""Judging which of a service's methods declare jobs, from the names in their code alone."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, MethodType

import attrs

from .._base.validation import signature
from .._scheduler.handle import JobHandle
from .._scheduler.scheduler import Scheduler
from .injection import evaluate_annotation
from .service import Service

MAX_CALL_DEPTH = 3

_JOB_FUNCTIONS = frozenset({"cron", "fixed_delay", "fixed_rate", "one_time"})


@attrs.frozen(eq=False)
class Method:
    """One definition of a method, in one class of the hierarchy."""

    owner: type
    name: str
    function: FunctionType
    """As it was written, beneath any decorators."""
    names: frozenset[str]
    """The attributes and globals that it, its nested functions and its decorators name."""
    scope: dict[str, object]

    def declared(self, service: Service) -> Callable[..., object]:
        """Give a callable with the parameters that a call on `service` takes."""
        if isinstance(vars(self.owner)[self.name], staticmethod):
            return self.function
        return MethodType(self.function, service)

    @property
    def returns_job_handle(self) -> bool:
        """Whether it says `-> JobHandle`."""
        returns = evaluate_annotation(
            signature(self.function).return_annotation, self.function, [JobHandle]
        )
        return returns is JobHandle or (isinstance(returns, str) and returns.endswith(".JobHandle"))


def classify_methods(service: Service) -> Iterator[tuple[Method, str | None]]:
    """Give the methods to call, and those that are rejected with the reason."""
    graph = _CallGraph(service)
    visible = [each for each in graph.methods if each is graph.find(each.name)]
    depths = {each: graph.depth(each) for each in graph.methods}
    accepted = [
        each
        for each in visible
        if each.returns_job_handle
        and not each.name.startswith("_")
        and depths[each] in range(MAX_CALL_DEPTH + 1)
    ]
    helpers = {
        each
        for method in accepted
        for each in graph.reachable_from(method)
        if depths[each] is not None
    }
    called = {
        each for method in graph.methods for each in graph.calls[method] if each is not method
    }
    for method in visible:
        private, depth = method.name.startswith("_"), depths[method]
        if method in accepted:
            yield method, None
        elif not method.returns_job_handle:
            if not private and depth is not None and method not in called:
                yield method, "it registers jobs but lacks the annotation; add -> JobHandle"
        elif private:
            if method not in helpers:
                yield method, "it is private; drop the underscore, or call it from a job method"
        elif depth is None:
            yield method, "it does not reach .jobs(...); call self.require_scheduler().jobs(...)"
        else:
            yield (
                method,
                f"it does not reach .jobs(...) within {MAX_CALL_DEPTH} calls, but after {depth}",
            )


def looks_like_a_service(instance: object) -> bool:
    """Tell whether something has a method that would be a job method in a `Service`."""
    methods = (each for owner in type(instance).__mro__ for each in _methods_of(owner))
    return any("jobs" in each.names and each.returns_job_handle for each in methods)


class _CallGraph:
    """Which of a service's methods may call which."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._classes = [each for each in type(service).__mro__ if each not in (Service, object)]
        self.methods = [each for owner in reversed(self._classes) for each in _methods_of(owner)]
        self._by_owner_and_name = {(each.owner, each.name): each for each in self.methods}
        self.calls = {each: self._callees(each) for each in self.methods}

    def find(self, name: str, start: int = 0) -> Method | None:
        """Look a name up as Python would, from the `start`th class of the hierarchy."""
        owner = next((each for each in self._classes[start:] if name in vars(each)), object)
        return self._by_owner_and_name.get((owner, name))

    def reachable_from(self, method: Method) -> dict[Method, int]:
        """Give the methods that this one leads to, each with the fewest calls on the way."""
        distances, queue = {method: 0}, [method]
        for caller in queue:
            for callee in self.calls[caller] - distances.keys():
                distances[callee] = distances[caller] + 1
                queue.append(callee)
        return distances

    def depth(self, method: Method) -> int | None:
        """Count the calls between a method and the scheduler's `jobs`, if it gets there."""
        found = (
            calls
            for each, calls in self.reachable_from(method).items()
            if self._calls_scheduler_jobs(each)
        )
        return min(found, default=None)

    def _callees(self, method: Method) -> set[Method]:
        names, classes = method.names, self._classes
        starts = [index for index, each in enumerate(classes) if each.__name__ in names]
        if "super" in names:
            starts.append(classes.index(method.owner) + 1)
        found = [
            self.find(name)
            for name in names
            if name != "jobs" or not self._calls_scheduler_jobs(method)
        ]
        found += [self.find(name, start) for name in names for start in starts]
        return set(filter(None, found))

    def _calls_scheduler_jobs(self, method: Method) -> bool:
        """Tell whether the word `jobs` in a method is the scheduler's, not the service's own."""
        if "jobs" not in method.names:
            return False
        if inspect.getattr_static(self._service, "jobs", None) is None:
            return True
        function, code = method.function, method.function.__code__
        spelt = [*method.names, *code.co_varnames, *code.co_freevars, str(signature(function))]
        scope = method.scope | vars(self._service)
        return (
            "sched" in " ".join(spelt).lower()
            or not _JOB_FUNCTIONS.isdisjoint(method.names)
            or any(issubclass(type(scope.get(name)), Scheduler) for name in method.names)
        )


def _methods_of(owner: type) -> Iterator[Method]:
    for name, value in vars(owner).items():
        if layers := _unwrap(value, name):
            names = frozenset(name for each in layers for name in _names_in(each.__code__))
            yield Method(owner, name, layers[-1], names, layers[-1].__globals__)


def _unwrap(value: object, name: str) -> list[FunctionType]:
    """List a method's functions, from the outermost decorator's to its own. Evaluates nothing."""
    seen: list[object] = []
    while value is not None and all(value is not each for each in seen):
        seen.append(value)
        if issubclass(type(value), staticmethod | classmethod):
            value = value.__func__  # type: ignore[attr-defined]
        elif callable(value):
            value = inspect.getattr_static(value, "__wrapped__", None) or _find_in_closure(
                value, name
            )
    return [each for each in seen if type(each) is FunctionType]


def _find_in_closure(wrapper: object, name: str) -> object:
    """Find the method in the closure of a decorator that did without `functools.wraps`."""
    for cell in (type(wrapper) is FunctionType and wrapper.__closure__) or ():
        with suppress(ValueError):  # An empty cell.
            if type(inner := cell.cell_contents) is FunctionType and inner.__name__ == name:
                return inner
    return None


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
