"""Which jobs a scheduler knows. The lock of the `Runtime` guards all of it."""

import functools
import inspect
import os
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from .._base.errors import JobNotFoundError, SchedulerConfigurationError, did_you_mean, show
from .._engine.worker import Worker
from .._jobs.job import Job
from .._jobs.options import ConcurrencyLimit, RateLimit

KEPT_FINISHED = 1000

Globals: TypeAlias = Mapping[str, Any]
"""A module's variables, which hold its name and its file. Empty if the module is not known."""

_Limit: TypeAlias = ConcurrencyLimit | RateLimit
_LimitId: TypeAlias = tuple[type, str]


class Registry:
    """A scheduler's workers, by name."""

    def __init__(self) -> None:
        self.latest: dict[str, Worker] = {}
        """The last worker that was registered under each name, ended or not."""
        self.live: dict[str, list[Worker]] = {}
        """The workers that have not ended. A replaced one is here until its run has ended."""
        self._registered_by: dict[str, Globals] = {}
        """The module that was running when each live name was last registered."""
        self._finished: OrderedDict[str, None] = OrderedDict()
        self._limits: dict[_LimitId, _Limit] = {}
        """The last that a job was registered with, by name."""

    def check_names(self, jobs: Sequence[Job], replace: bool) -> dict[str, Worker]:
        """Refuse a name that is taken, and return the workers that are to be replaced."""
        named: dict[str, Job] = {}
        for job in jobs:
            if job.name in named:
                advice = advice_on_name(named[job.name], {}, job, "Rename one.")
                raise SchedulerConfigurationError(
                    f'Job "{job.name}" is in this group twice. {advice}'
                )
            if (old := self.active(job.name)) and not replace:
                advice = advice_on_name(
                    old.job,
                    self._registered_by.get(job.name, {}),
                    job,
                    "Choose another name, cancel that job first, or pass replace=True to jobs().",
                )
                raise SchedulerConfigurationError(
                    f'Job "{job.name}" is already registered. {advice}'
                )
            named[job.name] = job
        return {job.name: old for job in jobs if (old := self.active(job.name))}

    def check_limits(self, jobs: Sequence[Job], default: ConcurrencyLimit | None) -> None:
        """Refuse two limits of one name that differ, unless the earlier is no longer in use."""
        limits: dict[_LimitId, _Limit] = {_id_of(default): default} if default else {}
        for job in jobs:
            for limit in _limits_of(job):
                other = limits.setdefault(_id_of(limit), limit)
                if other == limit and self._limits.get(_id_of(limit), limit) != limit:
                    other = self._limit_in_use(_id_of(limit), {e.name for e in jobs}) or limit
                if other != limit:
                    raise SchedulerConfigurationError(
                        f'Job "{job.name}" has {limit}, and this scheduler also has {other}. '
                        "Make them the same, or give one another name."
                    )

    def _limit_in_use(self, wanted: _LimitId, replaced: set[str]) -> _Limit | None:
        others = [each for each in self.all_live() if each.active and each.name not in replaced]
        limits = (limit for each in others for limit in _limits_of(each.job))
        return next((limit for limit in limits if _id_of(limit) == wanted), None)

    def add(self, worker: Worker) -> None:
        """Register a job, as the latest of its name."""
        self.latest[worker.name] = worker
        self.live[worker.name] = [*self.live.get(worker.name, ()), worker]
        self._registered_by[worker.name] = running_module()
        self._finished.pop(worker.name, None)
        self._limits |= {_id_of(limit): limit for limit in _limits_of(worker.job)}

    def retire(self, worker: Worker, *, forget_oldest: bool = True) -> None:
        """Move a job that has ended out of `live`. Only the latest such jobs are kept."""
        if others := [each for each in self.live[worker.name] if each is not worker]:
            self.live[worker.name] = others
            return
        del self.live[worker.name]
        self._registered_by.pop(worker.name, None)
        self._finished[worker.name] = None
        if forget_oldest and len(self._finished) > KEPT_FINISHED:
            del self.latest[self._finished.popitem(last=False)[0]]

    def active(self, name: str) -> Worker | None:
        """Return the job that holds a name, unless the name is free."""
        worker = self.latest.get(name)
        return worker if worker and worker.active else None

    def all_live(self) -> list[Worker]:
        """List the live workers. This is the one method that is safe without the lock."""
        return [worker for workers in self.live.copy().values() for worker in workers]

    def named(self, name: str) -> Worker:
        """Find a job by name."""
        if worker := self.latest.get(str(name).strip()):
            return worker
        raise _not_found("is named", name, list(self.latest))

    def tagged(self, tag: str) -> list[Worker]:
        """Find the jobs with a tag."""
        everyone, wanted = self.latest.values(), str(tag).strip()
        if workers := [worker for worker in everyone if wanted in worker.job.config.tags]:
            return workers
        tags = {each for worker in everyone for each in worker.job.config.tags}
        raise _not_found("has the tag", tag, sorted(tags))


def running_module() -> Globals:
    """Return the innermost module whose top level led to this call."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame.f_globals if frame else {}


def advice_on_name(earlier: Job, declared_by: Globals, later: Job, remedy: str) -> str:
    """Say where two jobs of one name come from, and what to do.

    `declared_by` is what `running_module` gave for the earlier job. It shows a second import when
    the body comes from another module. `remedy` is for jobs that really are two.
    """
    bodies = _module_of(earlier.fn), _module_of(later.fn)
    for modules in (bodies, (declared_by, running_module())):
        first, second = (each.get("__name__") for each in modules)
        files = [os.path.realpath(file) for each in modules if (file := each.get("__file__"))]
        if first != second and len(files) == 2 and files[0] == files[1]:
            fix = (
                "Move the jobs out of the script, into a module that the script imports."
                if {first, second} & {"__main__", "__mp_main__"}
                else "Use one of these names in every import and setting."
            )
            return f"The file {files[0]} was imported twice, as {first!r} and as {second!r}. {fix}"
    first, second = (each.get("__name__") for each in bodies)
    if first and second and first != second:
        return f"The first one's function is in {first!r}, and this one's in {second!r}. {remedy}"
    return remedy


def _module_of(body: Any) -> Globals:
    while isinstance(body := inspect.unwrap(body), functools.partial):
        body = body.func
    found = getattr(body, "__globals__", None)
    return found if isinstance(found, dict) else {}


def _not_found(relation: str, wanted: object, known: list[str]) -> JobNotFoundError:
    listed = f"There are: {show(known[:20])}." if known else "There are none."
    hint = did_you_mean(wanted, known[-200:]) or listed
    return JobNotFoundError(f"No job {relation} {show(wanted)}. {hint}")


def _limits_of(job: Job) -> list[_Limit]:
    return [each for each in (job.config.concurrency, job.config.rate_limit) if each]


def _id_of(limit: _Limit) -> _LimitId:
    return type(limit), limit.name
