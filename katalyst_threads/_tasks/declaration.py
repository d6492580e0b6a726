"""Declaring a task: its options, and the job that holds them."""

from collections.abc import Callable
from inspect import Signature
from typing import TypeGuard, cast

import attrs

from .._base.errors import SchedulerConfigurationError, show
from .._base.time import Duration, Micros
from .._base.validation import check_callable
from .._jobs.job import Job, configure, lateness_limit
from .._jobs.options import JobOptions, ScheduleConfig, TaskOptions

MOST_THREADS = 1000


@attrs.frozen
class TaskJob(Job):
    """A task as a scheduler registers it. It has no trigger, as each call says when it runs."""

    threads: int
    max_lateness: Micros
    asked_for_at_least_once: bool
    """Whether the user wrote that option, which is otherwise on by default."""
    signature: Signature | None
    _fitting_counts: set[int] = attrs.field(factory=set, init=False, eq=False)

    def __attrs_post_init__(self) -> None:
        # Skip `Job`'s check of the body, as a task's may take arguments. `task_job` has checked it.
        pass

    def misfit(self, args: tuple[object, ...]) -> str | None:
        """Say why the function cannot take these arguments, without showing them."""
        if self.signature is not None and len(args) not in self._fitting_counts:
            try:
                self.signature.bind(*args)
            except TypeError as error:
                return str(error)
            self._fitting_counts.add(len(args))
        return None


def is_task(job: Job) -> TypeGuard[TaskJob]:
    """Tell whether a job is a task. Ask this only where users see a difference."""
    return isinstance(job, TaskJob)


def task_job(
    name: str | ScheduleConfig, threads: int, max_lateness: Duration | None, options: TaskOptions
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
    limit = lateness_limit(max_lateness, job)

    def make(fn: Callable[..., object]) -> TaskJob:
        signature = check_callable(fn, f"{job} the body", any_arguments=True)
        for each in signature.parameters.values() if signature else ():
            if each.kind is each.KEYWORD_ONLY and each.default is each.empty:
                raise SchedulerConfigurationError(
                    f"{job} its parameter {each.name!r} is keyword-only and required, and "
                    "schedule() passes arguments by position. Move it before the *, or give it "
                    "a default."
                )
        return TaskJob(config, fn, None, threads, limit, given.at_least_once, signature)

    return make
