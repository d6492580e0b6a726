"""Running one of Django's tasks as a call, with its context and its signals."""

from collections.abc import Callable
from contextvars import ContextVar
from datetime import timedelta
from traceback import format_exception
from typing import Any

import attrs
from django.utils import timezone

from ..._base.errors import path_of
from ..._engine.run_context import current_attempt
from ..._jobs.options import OnError, OnSuccess
from ..._tasks.call_leases import claimed_row
from ..._tasks.call_report import as_call
from .packages import package_of
from .results import assign, pack, result_of

_RESULT: ContextVar[Any] = ContextVar("katalyst_task_result", default=None)
"""The `TaskResult` of the attempt. A run's callbacks share its context."""


def send(signal: str, result: Any) -> None:
    """Send one of the three signals, of the package that declared the task."""
    signals, backend = package_of(result.task).signals, result.task.get_backend()
    getattr(signals, signal).send(type(backend), task_result=result)


@attrs.frozen
class QueueBody:
    """A queue's body, and its callbacks, which go on to call the user's."""

    alias: str
    find: Callable[[str], Any]
    users_on_success: OnSuccess | None
    users_on_error: OnError | None

    def run(self, **stored: object) -> str:
        """Call the function that the call names, and return what it returns, packed."""
        attempt = current_attempt()
        assert attempt
        row = claimed_row(attempt.claim)
        call = as_call(attempt.name, row, row.started)
        assert call and call.function
        _RESULT.set(result := result_of(call, row, self.find(call.function), self.alias))
        task, base = result.task, package_of(result.task).base
        send("task_started", result)
        context = [base.TaskContext(task_result=result)] if task.takes_context else []
        value = base.normalize_json(task.call(*context, *result.args, **result.kwargs))
        assign(result, _return_value=value)
        return pack(value)

    def on_success(self, name: str, duration: timedelta) -> None:
        """Say that the task has finished."""
        try:
            _finish("SUCCESSFUL")
        finally:
            if self.users_on_success:
                self.users_on_success(name, duration)

    def on_error(self, name: str, error: BaseException, count: int) -> None:
        """Say that the task has failed for good."""
        traceback = error.__traceback__
        if result := _RESULT.get():
            text, make = "".join(format_exception(error)), package_of(result.task).base.TaskError
            result.errors.append(make(exception_class_path=path_of(type(error)), traceback=text))
        try:
            raise error
        except BaseException:
            _finish("FAILED")  # Django's own receiver logs `sys.exc_info()`.
        finally:
            BaseException.with_traceback(error, traceback)
            if self.users_on_error:
                self.users_on_error(name, error, count)


def _finish(status: str) -> None:
    if result := _RESULT.get():  # An `around` may have failed before the body began.
        statuses = package_of(result.task).base.TaskResultStatus
        send("task_finished", assign(result, status=statuses(status), finished_at=timezone.now()))
