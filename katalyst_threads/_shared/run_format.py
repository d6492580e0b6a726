"""Finished runs and a job's failures as the JSON that stores hold: format 1."""

from typing import Any

from .._rules.failures import Failures
from .._rules.record import FinishedRun, Outcome
from .json_format import dump, load_unless_damaged, take

_RUN_TYPES: dict[str, Any] = FinishedRun.__annotations__
_LEFT_OUT = {"attempt": 1, "manual": False, "function": None, "error_class": None}


def encode_failures(failures: Failures) -> str:
    """Write a job's failures."""
    marks = {"last_success": failures.last_success, "first_failure": failures.first_failure}
    return dump(
        {
            **failures.unknown,
            "anchor": failures.anchor,
            "total": failures.total,
            "runs": [run_to_json(run) for run in failures.runs],
            **{name: run and run_to_json(run) for name, run in marks.items()},
        }
    )


def decode_failures(text: str | None) -> Failures:
    """Read a job's failures. Damaged ones are dropped, as they are only for reports."""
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
    """Return a run with all its details, as JSON's types."""
    fields = run._asdict()
    if run.attempt == 1 and not run.manual:
        del fields["attempt"], fields["manual"]
    if run.function is None:
        del fields["function"], fields["error_class"]
    return fields


def run_from_json(fields: dict[str, Any]) -> FinishedRun:
    """Read what `run_to_json` returned, or raise `TypeError`, `KeyError` or `ValueError`."""
    fields = _LEFT_OUT | fields | {"outcome": Outcome(fields["outcome"])}
    return FinishedRun(*(take(fields, name, kind) for name, kind in _RUN_TYPES.items()))
