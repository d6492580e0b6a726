"""A job's record as the JSON that stores hold: format 1.

Its shape must never change. Released versions call a record with one more field damaged, so a new
field would stop the old processes in a rolling deploy, and rule out a rollback.
"""

from contextlib import suppress
from typing import Any

import attrs

from .._rules.record import FinishedRun, Lease, Outcome, Record, Tally
from .._shared.json_format import DAMAGED, dump, load
from .supplement_format import decode_supplement, encode_supplement

_STORED_NAMES = {
    "anchor": "anchor",
    "tick": "last_tick",
    "ended": "scheduled_run_ended",
    "freed": "any_run_ended",
}
_LEASE_FIELDS, _TALLY_FIELDS = attrs.fields_dict(Lease), attrs.fields_dict(Tally)
_OUTCOMES = {outcome.value: outcome for outcome in Outcome}
_MARKS = "marked_runs"
"""The supplement's field for the `attempt` and `manual` of the runs in the record."""


def encode(record: Record) -> str:
    """Write a record as JSON."""
    lease, tally = record.lease, record.tally
    fields = {
        **{stored: getattr(record, name) for stored, name in _STORED_NAMES.items()},
        "holder": lease and {name: getattr(lease, name) for name in _LEASE_FIELDS},
        "tally": {name: getattr(tally, name) for name in _TALLY_FIELDS}
        | {"history": [run.without_details for run in tally.history]},
    }
    return dump(fields)


def decode(text: str | None) -> Record:
    """Read a record, or make a new one for no text. Refuse one that is damaged or newer."""
    if text is None:
        return Record()
    return load(text, _from_fields, "record", "Delete that record to start the job afresh.")


def encode_with_supplement(record: Record) -> tuple[str, str | None]:
    """Write a record, and the supplement that is stored beside it."""
    supplement = record.supplement
    history = record.tally.history
    if marks := [(e.number, e.attempt, e.manual) for e in history if e.attempt > 1 or e.manual]:
        supplement = attrs.evolve(supplement, unknown={**supplement.unknown, _MARKS: marks})
    return encode(record), encode_supplement(supplement, record.anchor)


def decode_with_supplement(text: str | None, supplement: str | None) -> Record:
    """Read a record, and the supplement that is stored beside it."""
    record = decode(text)
    record.supplement = decode_supplement(text and supplement, record.anchor)
    if _MARKS in (unknown := record.supplement.unknown):
        record.supplement.unknown = {name: each for name, each in unknown.items() if name != _MARKS}
        with suppress(*DAMAGED):
            _add_marks(record.tally, unknown[_MARKS])
    return record


def _add_marks(tally: Tally, marks: list[Any]) -> None:
    changes: dict[int, dict[str, Any]] = {
        n: {"attempt": int(tries), "manual": bool(manual)} for n, tries, manual in marks
    }
    tally.history = [run._replace(**changes.get(run.number, {})) for run in tally.history]


def _from_fields(fields: dict[str, Any]) -> Record:
    lease, tally = fields.pop("holder"), Tally(**fields.pop("tally"))
    history: list[Any] = tally.history
    tally.history = [
        FinishedRun(number, scheduled, started, duration, _OUTCOMES[outcome], error)
        for number, scheduled, started, duration, outcome, error in history
    ]
    instants = {_STORED_NAMES[stored]: value for stored, value in fields.items()}
    return _check_types(Record(**instants, lease=lease and Lease(**lease), tally=tally))


def _check_types(record: Record) -> Record:
    """Raise `TypeError` now for a field that is no number, and not in the middle of a rule."""
    *counts, history = attrs.astuple(record.tally, recurse=False)
    numbers = [*counts, *(number for run in history for number in run[:4])]
    optional = [getattr(record, name) for name in _STORED_NAMES.values()]
    if lease := record.lease:
        numbers += [lease.until, lease.started]
        optional += [lease.tick, lease.previous_tick]
    numbers += [each for each in optional if each is not None]
    if not {int, bool}.issuperset(map(type, numbers)):
        raise TypeError
    return record
