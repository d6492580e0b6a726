"""The queues of one alias in `TASKS`, each declared as one of our tasks."""

import functools
import threading
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import attrs

from ..._base.errors import SchedulerConfigurationError, did_you_mean, show
from ..._base.validation import as_tuple, refuse
from ..._jobs.options import ScheduleConfig, TaskOptions, check_label
from ..._scheduler.scheduler import addressed_supervisor
from ..._scheduler.task_access import task_calls
from ..._tasks.declaration import TaskJob, task_job
from ..._tasks.task_calls import TaskCalls
from .._project import project_scheduler
from . import functions
from .packages import OWN_OPTIONS
from .running import QueueBody

LONGEST_QUEUE_NAME = 40
"""A result's id ends with it, and must have under 64 characters."""

_DEFAULT = "default"
_DEFAULT_OPTIONS = {"threads": 4, "keep": timedelta(days=7)}
_QUEUE_OPTIONS = ("threads", "max_lateness", "max_backlog", *TaskOptions.__annotations__)

_by_alias: dict[str, "Queues"] = {}
_declaring = threading.Lock()


class Queues:
    """One alias's settings, checked."""

    def __init__(self, alias: str, params: Mapping[str, Any]) -> None:
        self.alias, self.params = alias, params
        where = f"TASKS[{alias!r}]"
        given, what = params.get("OPTIONS", {}), f"{where}['OPTIONS']"
        common = _options(given, (*_QUEUE_OPTIONS, "queues", "packages"), what)
        packages, by_queue = common.pop("packages", ()), common.pop("queues", {})
        self.packages = _names(packages, f"{what}['packages']", "['lib.tasks']")
        listed = _names(params.get("QUEUES", [_DEFAULT]), f"{where}['QUEUES']", "['default']")
        if not isinstance(by_queue, Mapping):
            raise refuse(f"{what}['queues']", "a dict, such as {'mail': {'threads': 8}}", by_queue)
        for name in by_queue.keys() - listed if listed else ():
            raise SchedulerConfigurationError(
                f"{what}['queues'] has {show(name)}, which is no queue. Add it to QUEUES, which "
                f"has {show(listed)}."
            )
        self.jobs: dict[str, TaskJob] = {}
        for name in listed or (_DEFAULT, *by_queue):
            check_label(name, f"{where}: a queue's name", LONGEST_QUEUE_NAME)
            own = _options(by_queue.get(name, {}), _QUEUE_OPTIONS, f"{what}['queues'][{name!r}]")
            self.jobs[name] = self._job(name, _DEFAULT_OPTIONS | common | own)

    def find(self, path: str) -> Any:
        """Return the task that was declared for a path, or raise `UnknownFunction`."""
        return functions.find(path, self.packages)

    def stored_under(self, queue: str) -> str:
        """Return the queue whose task holds this queue's calls."""
        return str.__str__(queue) if queue in self.jobs else _DEFAULT

    def calls(self, queue: str | None = None) -> TaskCalls:
        """Return the calls of a queue that is declared, or by default of any."""
        job = self.jobs[queue] if queue else next(iter(self.jobs.values()))
        return task_calls(addressed_supervisor(project_scheduler()), job)

    def task_name(self, queue: str) -> str:
        """Return the name of a queue's task."""
        return f"tasks.{queue}" if self.alias == _DEFAULT else f"tasks.{self.alias}.{queue}"

    def _job(self, queue: str, options: Any) -> TaskJob:
        name, tags = self.task_name(queue), options.get("tags", ())
        options["tags"] = [queue, *([tags] if isinstance(tags, str) else as_tuple(tags, "tags"))]
        limits = (
            options.pop("threads"),
            options.pop("max_lateness", None),
            options.pop("max_backlog", None),
        )
        job = task_job(name, *limits, options)(lambda **stored: None)
        body = QueueBody(self.alias, self.find, job.config.on_success, job.config.on_error)
        config = attrs.evolve(job.config, on_success=body.on_success, on_error=body.on_error)
        config_of = functools.partial(self._config_of, config)
        return attrs.evolve(job, config=config, fn=body.run, config_of=config_of)

    def _config_of(self, queue: ScheduleConfig, path: str) -> ScheduleConfig:
        own = own_options(self.find(path))
        return attrs.evolve(queue, **own) if own else queue


def queues_of(alias: str, params: Mapping[str, Any]) -> Queues:
    """Return an alias's queues. They are declared on first use, and again after a change."""
    with _declaring:
        if (known := _by_alias.get(alias)) and known.params == params:
            return known
        queues, scheduler = Queues(alias, params), project_scheduler()
        for job in queues.jobs.values():
            scheduler.jobs(job, replace=True) if known else scheduler.declare(job)
        _by_alias[alias] = queues
        return queues


def own_options(task: Any) -> dict[str, Any]:
    """Return the options that a function was given in its decorator."""
    return {name: value for name in OWN_OPTIONS if (value := getattr(task, name, None)) is not None}


def _options(given: object, known: tuple[str, ...], what: str) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise refuse(what, "a dict, such as {'threads': 8}", given)
    options = {str(name).strip().lower(): value for name, value in given.items()}
    for name in options.keys() - known:
        advice = did_you_mean(name, known) or f"The options are {', '.join(known)}."
        raise SchedulerConfigurationError(f"{what} has no option {show(name)}. {advice}")
    return options


def _names(given: Any, what: str, example: str) -> list[str]:
    is_list = isinstance(given, list | tuple | set | frozenset)
    if not (is_list and all(isinstance(each, str) for each in given)):
        raise refuse(what, f"a list of names, such as {example}", given)
    return list(map(str.__str__, given))  # A member of TextChoices becomes its value.
