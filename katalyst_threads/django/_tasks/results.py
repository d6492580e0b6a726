"""A `TaskResult` as a call, and back."""

import dataclasses
import json
from datetime import datetime
from typing import Any

from django.conf import settings
from django.utils import timezone

from ..._base.errors import JobCancelled, SchedulerError, path_of
from ..._base.time import Micros, as_datetime
from ..._jobs.reports import Call
from ..._rules.record import SUCCESS, FinishedRun, process_of
from ..._tasks.call_report import runs_of
from ...stores._calls import RUNNING, CallRow
from .packages import package_of

_STATUSES = {
    "waiting": "READY",
    "running": "RUNNING",
    "succeeded": "SUCCESSFUL",
    "failed": "FAILED",
    "cancelled": "FAILED",
}
_PAIRS = "$pairs"


def pack(value: object) -> str:
    """Write what Django has normalized. Unlike our own values, that may hold NaN or other keys."""

    def with_pairs(value: object) -> object:
        if isinstance(value, list):
            return list(map(with_pairs, value))
        if not isinstance(value, dict):
            return value
        items = {key: with_pairs(each) for key, each in value.items()}
        is_plain = _PAIRS not in items and all(isinstance(key, str) for key in items)
        return items if is_plain else {_PAIRS: list(items.items())}

    return json.dumps(with_pairs(value), separators=(",", ":"))


def unpack(text: str | None) -> Any:
    """Read what `pack` wrote."""
    return json.loads(text or "null", object_hook=lambda fields: dict(fields.get(_PAIRS, fields)))


def keywords_for(result: Any) -> dict[str, object]:
    """Return the keywords of the call that stores a new result."""
    return {
        "arguments": pack([result.args, result.kwargs]),
        "queue": str.__str__(result.task.queue_name),
        "enqueued_at": result.enqueued_at,
        "run_after": result.task.run_after,
    }


def result_of(call: Call, row: CallRow, declared: Any, alias: str) -> Any:
    """Return the result that a call stands for, given its function as that was declared."""
    base, stored, runs = package_of(declared).base, call.kwargs, runs_of(row)
    task = _copy_unchecked(
        declared,
        backend=alias,
        queue_name=stored["queue"],
        priority=call.priority,
        run_after=stored["run_after"],
    )
    starts, workers = [run.started for run in runs], [run.process or "" for run in runs]
    if row.phase == RUNNING:
        starts += [row.started] * bool(row.started)
        workers.append(process_of(row.token) or "")
    errors = [_error_of(base, run) for run in runs if run.outcome is not SUCCESS]
    if call.state == "cancelled" and not (runs and runs[-1].outcome == "cancelled"):
        errors.append(_error_of(base, None))
    has_ended = runs and call.state not in ("waiting", "running")
    args, kwargs = unpack(stored["arguments"])
    result = base.TaskResult(
        task=task,
        id=call.key,
        status=base.TaskResultStatus(_STATUSES[call.state]),
        enqueued_at=stored["enqueued_at"],
        started_at=_as_django_has_it(starts[0]) if starts else None,
        last_attempted_at=_as_django_has_it(starts[-1]) if starts else None,
        finished_at=_as_django_has_it(runs[-1].started + runs[-1].duration) if has_ended else None,
        args=args,
        kwargs=kwargs,
        backend=alias,
        errors=errors,
        worker_ids=workers,
    )
    return assign(result, _return_value=unpack(call.result))


def assign(frozen: Any, **values: object) -> Any:
    """Set fields of one of Django's frozen objects, as its own back ends do, and return it."""
    for name, value in values.items():
        object.__setattr__(frozen, name, value)
    return frozen


def _copy_unchecked(task: Any, **changes: object) -> Any:
    """`using()` would refuse the task of an old result, whose queue has since been removed."""
    fields = {each.name: getattr(task, each.name) for each in dataclasses.fields(task)}
    return assign(object.__new__(type(task)), **fields | changes)


def _error_of(base: Any, run: FinishedRun | None) -> Any:
    if run is None or not run.error:
        return base.TaskError(exception_class_path=path_of(JobCancelled), traceback="Cancelled.")
    return base.TaskError(
        exception_class_path=run.error_class or path_of(SchedulerError),
        traceback=run.traceback or run.error,
    )


def _as_django_has_it(instant: Micros) -> datetime:
    moment = as_datetime(instant)
    return (
        moment if settings.USE_TZ else timezone.make_naive(moment, timezone.get_default_timezone())
    )
