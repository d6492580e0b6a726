"""The class that `TASKS` names."""

import base64
import functools
import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from django.apps import apps
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone

from ..._base.errors import SchedulerConfigurationError, show
from ..._jobs.options import ScheduleConfig
from ..._scheduler.scheduler import supervisor_of
from ..._tasks.call_format import FUNCTION_HEADER
from ..._tasks.call_options import CallOptions
from ..._tasks.declaration import UnknownFunction
from .._project import BACKEND, project_scheduler
from . import functions
from .packages import Package, first_installed, in_use, package_of
from .queues import LONGEST_QUEUE_NAME, Queues, own_options, queues_of
from .results import keywords_for, result_of
from .running import send

if TYPE_CHECKING:
    from django.tasks.backends.base import BaseTaskBackend
else:
    BaseTaskBackend = first_installed().base_backend

_RANDOM_LENGTH = 22
_ID = re.compile(rf"[A-Za-z0-9]{{{_RANDOM_LENGTH}}}-(.{{1,{LONGEST_QUEUE_NAME}}})")


class TaskBackend(BaseTaskBackend):
    """A back end for Django's own tasks and for their backport, which runs them in the scheduler.

    Example:
        >>> TASKS = {"default": {"BACKEND": "katalyst_threads.django.TaskBackend"}}
    """

    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    def __init__(self, alias: str, params: Any) -> None:
        super().__init__(alias, params)
        self._params: Mapping[str, Any] = params

    @functools.cached_property
    def task_class(self) -> Any:  # type: ignore[override]
        """The class that `@task` makes, which takes `retry` and `max_execution_time` too."""
        return self._package.task_class

    def validate_task(self, task: Any) -> None:
        """Check a task as Django does, and its own options. The apps may not have loaded yet."""
        package = package_of(task)
        if self.queues and task.queue_name not in self.queues:
            raise package.invalid_task(
                f"Queue '{task.queue_name}' is not valid for backend. Add it to "
                f"TASKS[{self.alias!r}]['QUEUES'], which has {show(sorted(self.queues))}."
            )
        package.base_backend.validate_task(self, task)
        if options := own_options(task):
            ScheduleConfig(task.module_path, **options)
        functions.note_declared(task)

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        """Store a task, inside the open transaction if there is one, and return its result."""
        self.validate_task(task)
        queues, base = self._queues(), package_of(task).base
        functions.check_findable(task, queues.packages)
        queue = queues.stored_under(task.queue_name)
        result = base.TaskResult(
            task=task,
            id=_new_id(queue),
            status=base.TaskResultStatus.READY,
            enqueued_at=timezone.now(),
            started_at=None,
            last_attempted_at=None,
            finished_at=None,
            args=args,
            kwargs=kwargs,
            backend=self.alias,
            errors=[],
            worker_ids=[],
        )
        options: CallOptions = {
            "key": result.id,
            "at": task.run_after,
            "priority": int(task.priority),
            "headers": {FUNCTION_HEADER: task.module_path},
        }
        calls = queues.calls(queue)
        store = functools.partial(calls.enqueue, (), keywords_for(result), options)
        if supervisor_of(project_scheduler()).host.is_eager():  # Then it runs as it is stored.
            send("task_enqueued", result)
            store()
            with suppress(self._package.no_such_result):
                return self.get_result(result.id)
        else:
            store()
            calls.warn_if_no_process_runs_it()
            send("task_enqueued", result)
        return result

    def get_result(self, result_id: str) -> Any:
        """Return a result, also one that this thread's transaction has yet to commit."""
        queues, missing = self._queues(), self._package.no_such_result
        parts = _ID.fullmatch(result_id := str(result_id).strip())
        if not (parts and result_id.isprintable()):
            raise missing(result_id)
        found = queues.calls().reader.as_seen_here(queues.task_name(parts[1]), result_id)
        if not (found and found.call.function):
            raise missing(result_id)
        try:
            return result_of(found.call, found.row, queues.find(found.call.function), self.alias)
        except UnknownFunction as error:
            raise missing(f"{result_id}: {error}") from None

    def check(self, **kwargs: Any) -> list[checks.CheckMessage]:
        """Report mistakes in the set-up."""
        if type(self) is not TaskBackend:
            text = "No worker would know the queues of a subclass of TaskBackend."
            return [checks.Error(text, f"Set BACKEND to {BACKEND!r}.", id="katalyst_threads.E002")]
        try:
            self._queues()
        except (ImproperlyConfigured, SchedulerConfigurationError) as error:
            return [checks.Error(str(error), id="katalyst_threads.E001")]
        if supervisor_of(project_scheduler()).settings.store is None:
            text = "Without a store, tasks stay in the process that enqueued them, and end with it."
            hint = "Remove KATALYST_STORE, or set it to 'database'."
            return [checks.Warning(text, hint, id="katalyst_threads.W001")]
        return []

    @functools.cached_property
    def _package(self) -> Package:
        """The package that made this object. Each makes its own from the same setting."""
        makers = (each for each in in_use() if self in each.backends.all(initialized_only=True))
        return next(makers, None) or first_installed()

    def _queues(self) -> Queues:
        if not apps.is_installed("katalyst_threads.django"):
            raise ImproperlyConfigured(
                'No process would run the tasks. Add "katalyst_threads.django" to INSTALLED_APPS.'
            )
        return queues_of(self.alias, self._params)


def _new_id(queue: str) -> str:
    """Return letters and digits with over 120 random bits, and the queue in which to look."""
    random = base64.b64encode(secrets.token_bytes(18), altchars=b"Zz").decode()
    return f"{random[:_RANDOM_LENGTH]}-{queue}"
