"""Finding a service's job methods by static analysis.

A *job method* is public, is annotated `-> JobHandle`, and reaches the scheduler's `.jobs(...)`
either directly or through at most `MAX_DEPTH` calls to the service's other methods. Discovery calls
each one. A method that meets only some of these conditions is probably a mistake that would leave
its jobs unregistered, so it is rejected with a reason.

Calling a method to see what it does could have side effects, and its source file may not exist. So
this module looks only at the names in each compiled function (`co_names`), and assumes that a
method calls every other method whose name it uses. It never evaluates a property.
"""

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, MethodType

import attrs

from .._base.validation import signature
from .._scheduler.handle import JobHandle
from .._scheduler.scheduler import Scheduler
from .injection import evaluate_annotation
from .service import Service

MAX_DEPTH = 3
"""The most method calls allowed between a job method and the one that calls `.jobs(...)`."""

_JOB_FUNCTIONS = frozenset({"cron", "fixed_delay", "fixed_rate", "one_time"})


@attrs.frozen(eq=False)
class Method:
    """One definition of a method, in one class of the hierarchy."""

    owner: type
    name: str
    function: FunctionType
    """The original function, with any decorators removed."""
    names: frozenset[str]
    """The attribute and global names used by it, its nested functions and its decorators."""
    module_globals: dict[str, object]

    def declared(self, service: Service) -> Callable[..., object]:
        """Return the undecorated method, bound unless static, so that its signature can be read."""
        if isinstance(vars(self.owner)[self.name], staticmethod):
            return self.function
        return MethodType(self.function, service)

    @property
    def returns_job_handle(self) -> bool:
        """Whether the method is annotated `-> JobHandle`, as a class or as a string."""
        returns = evaluate_annotation(
            signature(self.function).return_annotation, self.function, [JobHandle]
        )
        return returns is JobHandle or (isinstance(returns, str) and returns.endswith(".JobHandle"))


def classify_methods(service: Service) -> Iterator[tuple[Method, str | None]]:
    """Yield `(method, None)` for each job method, and `(method, reason)` for each rejected one.

    Helpers, and methods that have nothing to do with jobs, are left out.
    """
    graph = _CallGraph(service)
    # Leave out definitions that a subclass overrides. They can only be reached as helpers.
    visible = [each for each in graph.methods if each is graph.find(each.name)]
    depths = {each: graph.depth(each) for each in graph.methods}
    accepted = [
        each
        for each in visible
        if each.returns_job_handle
        and not each.name.startswith("_")
        and depths[each] in range(MAX_DEPTH + 1)
    ]
    # A helper leads from a job method to .jobs(...), so it may be private and annotated.
    helpers = {
        each
        for method in accepted
        for each in graph.reachable_from(method)
        if depths[each] is not None
    }
    # A method that another one calls does get to run, so it needs no annotation.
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
            reason = f"it does not reach .jobs(...) within {MAX_DEPTH} calls, but after {depth}"
            yield method, reason


def looks_like_a_service(instance: object) -> bool:
    """Return whether an object has a method that uses `jobs` and is annotated `-> JobHandle`.

    `Application` uses this to warn about a class that forgot to inherit from `Service`.
    """
    methods = (each for owner in type(instance).__mro__ for each in _methods_of(owner))
    return any("jobs" in each.names and each.returns_job_handle for each in methods)


class _CallGraph:
    """The methods of a service, inherited ones included, and which of them each one may call."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._classes = [each for each in type(service).__mro__ if each not in (Service, object)]
        self.methods = [each for owner in reversed(self._classes) for each in _methods_of(owner)]
        self._by_owner_and_name = {(each.owner, each.name): each for each in self.methods}
        self.calls = {each: self._callees(each) for each in self.methods}

    def find(self, name: str, start: int = 0) -> Method | None:
        """Look up a method as Python would, beginning at index `start` of the MRO."""
        owner = next((each for each in self._classes[start:] if name in vars(each)), object)
        return self._by_owner_and_name.get((owner, name))

    def reachable_from(self, method: Method) -> dict[Method, int]:
        """Map each method that this one can reach, itself included, to the fewest calls needed."""
        distances, queue = {method: 0}, [method]
        for caller in queue:
            for callee in self.calls[caller] - distances.keys():
                distances[callee] = distances[caller] + 1
                queue.append(callee)
        return distances

    def depth(self, method: Method) -> int | None:
        """Count the calls from `method` to the nearest method that calls the scheduler's `jobs`.

        The result is 0 if it calls `jobs` itself, and `None` if it never gets there.
        """
        found = (
            calls
            for each, calls in self.reachable_from(method).items()
            if self._calls_scheduler_jobs(each)
        )
        return min(found, default=None)

    def _callees(self, method: Method) -> set[Method]:
        names, classes = method.names, self._classes
        # `Base.method(self)` and `super().method()` start the lookup further along the MRO.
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
        """Return whether a method uses the scheduler's `jobs`, as opposed to the service's own."""
        if "jobs" not in method.names:
            return False
        has_own_jobs = inspect.getattr_static(self._service, "jobs", None) is not None
        return not has_own_jobs or _mentions_scheduling(method, self._service)


def _mentions_scheduling(method: Method, service: Service) -> bool:
    """Return whether a method mentions a job function or a scheduler.

    Services often name their own method `jobs`, and `Method.names` is the same for `self.jobs()`
    as for `scheduler.jobs()`. A method that calls the scheduler's has to get the scheduler and the
    jobs from somewhere, so any of three signs is taken as evidence that it does.
    """
    # 1. It builds a job, as in `runner.jobs(cron(...))`.
    if method.names & _JOB_FUNCTIONS:
        return True
    # 2. It uses an instance attribute or a global that holds a Scheduler now, under any name.
    values = method.module_globals | vars(service)
    if any(issubclass(type(values.get(name)), Scheduler) for name in method.names):
        return True
    # 3. A name or an annotation contains "sched". What a call returns or a variable will hold is
    # unknown until the method runs, so only the spelling is left to go by. This one substring
    # covers `self.require_scheduler()`, `runner: Scheduler` and a local variable `sched`.
    # This package's module paths are removed, because that of JobHandle contains "sched" too.
    declaration = re.sub(r"katalyst_threads\.(\w+\.)*", "", str(signature(method.function)))
    code = method.function.__code__
    spellings = [*method.names, *code.co_varnames, *code.co_freevars, declaration]
    return any("sched" in each.lower() for each in spellings)


def _methods_of(owner: type) -> Iterator[Method]:
    for name, value in vars(owner).items():
        if layers := _unwrap(value, name):
            names = frozenset(name for each in layers for name in _names_in(each.__code__))
            yield Method(owner, name, layers[-1], names, layers[-1].__globals__)


def _unwrap(value: object, name: str) -> list[FunctionType]:
    """List a method's functions, from the outermost decorator's wrapper to the original.

    The list is empty if `value` is not a method. No property or `__getattr__` is run.
    """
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
    """Find the original method in the closure of a wrapper that lacks `functools.wraps`."""
    for cell in (type(wrapper) is FunctionType and wrapper.__closure__) or ():
        with suppress(ValueError):  # The closure variable has no value yet.
            if type(inner := cell.cell_contents) is FunctionType and inner.__name__ == name:
                return inner
    return None


def _names_in(code: CodeType) -> Iterator[str]:
    """Yield the attribute and global names that the code and its nested functions use."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
