"""The JSON of what is stored beside a job's record: its progress, and its failures.

Each has a format number of its own. Fields that this release does not know are kept, so a later
release can add some without a new format.
"""

import json
from contextlib import suppress
from typing import Any

from .._base.errors import SchedulerConfigurationError, show
from .._base.time import Micros
from .._schedule.failures import Failures
from .._schedule.record import FinishedRun, Outcome, Progress

FORMAT = 1

_INSTANTS = ("unfinished_tick", "repeat_ended", "missed_tick", "given_up_tick", "given_up_at")
_DAMAGED = (ValueError, TypeError, KeyError, AttributeError, RecursionError)
_RUN_TYPES: dict[str, Any] = FinishedRun.__annotations__


def encode_progress(progress: Progress, anchor: Micros | None) -> str | None:
    """Write a job's progress, or give `None` if there is nothing to keep."""
    if progress == Progress():
        return None
    fields = {name: getattr(progress, name) for name in ("schedule", "tries", *_INSTANTS)}
    return _dump({**progress.unknown, "anchor": anchor, **fields})


def decode_progress(text: str | None, anchor: Micros | None) -> Progress:
    """Read a job's progress. What was written for a record that is since deleted is ignored."""
    if not text or anchor is None:
        return Progress()
    with suppress(*_DAMAGED):
        fields = json.loads(text)
        if fields.pop("anchor") != anchor:
            return Progress()
        if fields.pop("format") == FORMAT:
            schedule, tries = _take(fields, "schedule", str | None), _take(fields, "tries", int)
            instants = {name: _take(fields, name, int | None) for name in _INSTANTS}
            return Progress(schedule=schedule, tries=tries, **instants, unknown=fields)
    raise SchedulerConfigurationError(
        "its progress in the store is damaged or of a newer format, and was left untouched: "
        f"{show(text)}. Upgrade katalyst-threads, or delete the job's record to start it afresh."
    )


def encode_failures(failures: Failures) -> str:
    """Write a job's failures."""
    marks = {"last_success": failures.last_success, "first_failure": failures.first_failure}
    return _dump(
        {
            **failures.unknown,
            "anchor": failures.anchor,
            "total": failures.total,
            "runs": [run_to_json(run) for run in failures.runs],
            **{
                name: run and run_to_json(run._replace(traceback=None))
                for name, run in marks.items()
            },
        }
    )


def decode_failures(text: str | None) -> Failures:
    """Read a job's failures. They only inform, so damaged ones are dropped and stop no job."""
    is_newer = False
    with suppress(*_DAMAGED):
        fields = json.loads(text or "")
        if fields.pop("format") == FORMAT:
            success, failure = fields.pop("last_success"), fields.pop("first_failure")
            return Failures(
                [run_from_json(each) for each in fields.pop("runs")],
                success and run_from_json(success),
                failure and run_from_json(failure),
                _take(fields, "anchor", int | None),
                _take(fields, "total", int),
                fields,
            )
        is_newer = True
    if is_newer:
        raise SchedulerConfigurationError("they are of a newer format, and were left untouched.")
    return Failures()


def run_to_json(run: FinishedRun) -> dict[str, Any]:
    """Give a run with all its details, as JSON's types."""
    return run._asdict()


def run_from_json(fields: dict[str, Any]) -> FinishedRun:
    """Read what `run_to_json` gave. Raises `TypeError`, `KeyError` or `ValueError` if it cannot."""
    fields = fields | {"outcome": Outcome(fields["outcome"])}
    return FinishedRun(*(_take(fields, name, kind) for name, kind in _RUN_TYPES.items()))


def _take(fields: dict[str, Any], name: str, kind: Any) -> Any:
    if not isinstance(value := fields.pop(name), kind):
        raise TypeError(name)
    return value


def _dump(fields: dict[str, Any]) -> str:
    return json.dumps({"format": FORMAT, **fields}, separators=(",", ":"))
