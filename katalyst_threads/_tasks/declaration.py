"""Declaring a task: its options, and the job that holds them."""

from collections.abc import Callable, Mapping
from inspect import Signature, isfunction
from typing import TypeGuard, cast

import attrs

from .._base.errors import SchedulerConfigurationError, show
from .._base.time import Duration, Micros, micros
from .._base.validation import check_callable, signature
from .._jobs.job import Job, configure, lateness_limit
from .._jobs.options import JobOptions, ScheduleConfig, TaskOptions, optional_duration

MOST_THREADS = 1000
METHOD_ADVICE = (
    "A call stores no instance, so its first argument would arrive as self. Declare a function "
    "that takes an id and loads the object, or register a bound method."
)

_MOST_SHAPES = 100


class UnknownFunction(Exception):
    """The error for a function that a call names, and that this process cannot run."""


@attrs.frozen
class TaskJob(Job):
    """A task as a scheduler registers it. It has no trigger, as each call says when it runs."""

    threads: int
    max_lateness: Micros
    max_backlog: Micros | None
    asked_for_at_least_once: bool
    """Whether the user wrote that option, which is otherwise on by default."""
    signature: Signature | None
    config_of: Callable[[str], ScheduleConfig] | None = None
    """If each call names a function, this returns its options or raises `UnknownFunction`."""
    _fitting_shapes: set[tuple[object, ...]] = attrs.field(factory=set, init=False, eq=False)

    def __attrs_post_init__(self) -> None:
        # Skip `Job`'s check of the body, as a task's may take arguments. `task_job` has checked it.
        pass

    def misfit(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> str | None:
        """Say why the function cannot take these arguments, without showing them."""
        if (
            self.signature is not None
            and (shape := (len(args), *kwargs)) not in self._fitting_shapes
        ):
            try:
                self.signature.bind(*args, **kwargs)
            except TypeError as error:
                return str(error)
            if len(self._fitting_shapes) < _MOST_SHAPES:
                self._fitting_shapes.add(shape)
        return None


def is_method(fn: Callable[..., object], *, follow_wrapped: bool) -> bool:
    """Tell whether a function is defined in a class, and expects `self` or `cls`."""
    owner = getattr(fn, "__qualname__", "").rpartition(".")[0] if isfunction(fn) else ""
    if not owner or owner.endswith("<locals>"):
        return False
    first = next(iter(signature(fn, follow_wrapped=follow_wrapped).parameters), None)
    return first in ("self", "cls")


def is_task(job: Job) -> TypeGuard[TaskJob]:
    """Tell whether a job is a task. Ask this only where users see a difference."""
    return isinstance(job, TaskJob)


def task_job(
    name: str | ScheduleConfig,
    threads: int,
    max_lateness: Duration | None,
    max_backlog: Duration | None,
    options: TaskOptions,
) -> Callable[[Callable[..., object]], TaskJob]:
    """Check a task's options, and return a function that makes its job from its body."""
    job = f"Task {show(getattr(name, 'task_name', name))}:"
    given = configure(name, cast(JobOptions, options), "task")
    for option in ("initial_delay", "jitter", "per_process"):
        if getattr(given, option):
            raise SchedulerConfigurationError(
                f"{job} {option} is no option of a task, whose calls are shared and each say "
                "when they run. Drop it, and use schedule(after=...) for a delay."
            )
    if type(threads) is not int or not 1 <= threads <= MOST_THREADS:
        raise SchedulerConfigurationError(
            f"{job} threads must be a whole number from 1 to {MOST_THREADS:,}; got {show(threads)}."
        )
    config = attrs.evolve(given, at_least_once=options.get("at_least_once", True))
    backlog = optional_duration(max_backlog, f"{job} max_backlog")
    limits = lateness_limit(max_lateness, job), micros(backlog) if backlog else None

    def make(fn: Callable[..., object]) -> TaskJob:
        parameters = check_callable(fn, f"{job} the body", any_arguments=True)
        if is_method(fn, follow_wrapped=False):
            raise SchedulerConfigurationError(f"{job} its body is a method. {METHOD_ADVICE}")
        return TaskJob(config, fn, None, threads, *limits, given.at_least_once, parameters)

    return make
