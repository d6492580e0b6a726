"""The JSON of what is stored beside a job's record: its progress, and its failures."""

import json
from contextlib import suppress
from typing import Any

import attrs

from .._base.errors import SchedulerConfigurationError, show
from .._base.time import Micros
from .._rules.failures import Failures
from .._rules.record import FinishedRun, Outcome, Progress
from .._shared.json_format import DAMAGED, FORMAT, dump, load_unless_damaged, take

_PROGRESS_FIELDS = [each for each in attrs.fields(Progress) if each.name != "unknown"]
_NO_PROGRESS = Progress()
_RUN_TYPES: dict[str, Any] = FinishedRun.__annotations__


def encode_progress(progress: Progress, anchor: Micros | None) -> str | None:
    """Write a job's progress, or give `None` if there is nothing to keep."""
    if progress == _NO_PROGRESS:
        return None
    fields = {each.name: getattr(progress, each.name) for each in _PROGRESS_FIELDS}
    if progress.start_at is None and progress.end_at is None:  # Most jobs have no dates.
        del fields["start_at"], fields["end_at"]
    return dump({**progress.unknown, "anchor": anchor, **fields})


def decode_progress(text: str | None, anchor: Micros | None) -> Progress:
    """Read a job's progress. What was written for a record that is since deleted is ignored."""
    if not text:
        return Progress()
    with suppress(*DAMAGED):
        fields = json.loads(text)
        if fields.pop("anchor") not in (anchor, None):  # `run_now` can precede the first claim.
            return Progress()
        if fields.pop("format") == FORMAT:
            known = {e.name: take(fields, e.name, e.type, e.default) for e in _PROGRESS_FIELDS}
            return Progress(**known, unknown=fields)
    raise SchedulerConfigurationError(
        "its progress in the store is damaged or of a newer format, and was left untouched: "
        f"{show(text)}. Upgrade katalyst-threads, or delete the job's record to start it afresh."
    )


def encode_failures(failures: Failures) -> str:
    """Write a job's failures."""
    marks = {"last_success": failures.last_success, "first_failure": failures.first_failure}
    return dump(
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
    return load_unless_damaged(text, _failures_from) or Failures()


def _failures_from(fields: dict[str, Any]) -> Failures:
    success, failure = fields.pop("last_success"), fields.pop("first_failure")
    return Failures(
        tuple(map(run_from_json, fields.pop("runs"))),
        success and run_from_json(success),
        failure and run_from_json(failure),
        take(fields, "anchor", int | None),
        take(fields, "total", int),
        fields,
    )


def run_to_json(run: FinishedRun) -> dict[str, Any]:
    """Give a run with all its details, as JSON's types."""
    return run._asdict()


def run_from_json(fields: dict[str, Any]) -> FinishedRun:
    """Read what `run_to_json` gave. Raises `TypeError`, `KeyError` or `ValueError` if it cannot."""
    fields = fields | {"outcome": Outcome(fields["outcome"])}
    return FinishedRun(*(take(fields, name, kind) for name, kind in _RUN_TYPES.items()))
