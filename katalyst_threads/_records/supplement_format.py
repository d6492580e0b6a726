"""A record's supplement as the JSON that stores hold under the key `<job>\\tprogress`: format 1."""

import json
from contextlib import suppress
from functools import partial

import attrs

from .._base.errors import SchedulerConfigurationError
from .._base.time import Micros
from .._rules.record import PendingRetry, Supplement
from .._shared.json_format import DAMAGED, Fields, dump, load, take
from .._shared.run_format import run_from_json, run_to_json

_SUPPLEMENT_FIELDS = [each for each in attrs.fields(Supplement) if each.name != "unknown"]
_ONLY_IF_SET = (
    "excused_token",
    "retried_attempts",
    "pending_retry",
    "paused_ticks",
    "first_paused_tick",
)
_NO_SUPPLEMENT = Supplement()
_REMEDY = "Delete the job's record to start it afresh."


def encode_supplement(supplement: Supplement, anchor: Micros | None) -> str | None:
    """Write a job's supplement, or return `None` if there is nothing to keep."""
    if supplement == _NO_SUPPLEMENT:
        return None
    fields = {each.name: getattr(supplement, each.name) for each in _SUPPLEMENT_FIELDS}
    if supplement.start_at is None and supplement.end_at is None:  # Most jobs have no dates.
        del fields["start_at"], fields["end_at"]
    if pending := supplement.pending_retry:
        fields["pending_retry"] = pending._asdict() | {
            "attempt": pending.attempt and run_to_json(pending.attempt)
        }
    for name in _ONLY_IF_SET:
        if fields[name] == getattr(_NO_SUPPLEMENT, name):
            del fields[name]
    return dump({**supplement.unknown, "anchor": anchor, **fields})


def decode_supplement(text: str | None, anchor: Micros | None) -> Supplement:
    """Read a job's supplement, ignoring one that was written for a record since deleted."""
    if not text:
        return Supplement()
    try:
        return load(text, partial(_supplement_from, anchor), "progress", _REMEDY)
    except SchedulerConfigurationError:
        with suppress(*DAMAGED):
            if not _belongs_to(json.loads(text), anchor):
                return Supplement()
        raise


def _supplement_from(anchor: Micros | None, fields: Fields) -> Supplement:
    if not _belongs_to(fields, anchor):
        return Supplement()
    if pending := fields.get("pending_retry"):
        fields["pending_retry"] = _pending_retry_from(pending)
    known = {e.name: take(fields, e.name, e.type, e.default) for e in _SUPPLEMENT_FIELDS}
    return Supplement(**known, unknown=fields)


def _pending_retry_from(fields: Fields) -> PendingRetry:
    times = (take(fields, name, int) for name in ("retry_at", "failing_since"))
    return PendingRetry(
        take(fields, "token", str), fields["attempt"] and run_from_json(fields["attempt"]), *times
    )


def _belongs_to(fields: Fields, anchor: Micros | None) -> bool:
    # The anchor is `None` if `run_now` wrote the supplement before the job's first claim.
    return fields.pop("anchor") in (anchor, None)
