"""A task's record, and the JSON that stores hold for it: format 1."""

from typing import Any

import attrs

from .._base.time import Micros
from .._rules.record import Tally
from .._shared.json_format import Fields, dump, load
from .._shared.run_format import run_from_json, run_to_json
from .call_format import stored_number

_TALLY_NUMBERS = [name for name in attrs.fields_dict(Tally) if name != "history"]
_TASK_NUMBERS = ("last_started", "given_up_tick", "given_up_at")
_OPTIONAL_NUMBERS = ("queued_since", "retried_attempts", "retrying_since", "call_failed_at")


@attrs.define
class TaskRecord:
    """A task's pause, counts and history. Processes add their runs to it in batches."""

    tally: Tally = attrs.Factory(Tally)
    last_started: Micros = 0
    given_up_tick: Micros = 0
    given_up_at: Micros = 0
    queued_since: Micros = 0
    """Since when a call has been due and has waited under a limit, or else 0."""
    retried_attempts: int = 0
    retrying_keys: tuple[str, ...] = ()
    """The latest few calls whose attempt has failed since the last success, oldest first."""
    retrying_since: Micros = 0
    """When the first of those attempts ended, or else 0."""
    call_failed_at: Micros = 0
    """The start of the latest run that left a failed call, or else 0."""
    batches: list[str] = attrs.Factory(list)
    """The id of each process's latest batch, so that none is added twice."""
    unknown: dict[str, Any] = attrs.Factory(dict)
    """Stored fields that a later release wrote."""

    @property
    def is_queued(self) -> bool:
        """Whether a call is still queued: `queued_since` is set, and no call has started since.

        The second test is needed because an older release starts calls without clearing it.
        """
        return self.queued_since > 0 and self.queued_since >= self.last_started

    def copy(self) -> "TaskRecord":
        """Make a copy that a rule can change."""
        tally = attrs.evolve(self.tally, history=self.tally.history.copy())
        return attrs.evolve(self, tally=tally, batches=self.batches.copy())


def encode_task(record: TaskRecord) -> tuple[str, None]:
    """Write a task's record."""
    fields = {
        **record.unknown,
        **{name: getattr(record.tally, name) for name in _TALLY_NUMBERS},
        **{name: getattr(record, name) for name in _TASK_NUMBERS},
        **{
            name: value
            for name in (*_OPTIONAL_NUMBERS, "retrying_keys")
            if (value := getattr(record, name))
        },
        "batches": record.batches,
        "history": [run_to_json(run._replace(traceback=None)) for run in record.tally.history],
    }
    return dump(fields), None


def decode_task(text: str | None, _: str | None) -> TaskRecord:
    """Read a task's record, and refuse one that is damaged or of a newer format."""
    if text is None:
        return TaskRecord()
    return load(text, _record_from, "record", "Delete that record. The task's calls are kept.")


def _record_from(fields: Fields) -> TaskRecord:
    counts: dict[str, Any] = {name: stored_number(fields.pop(name)) for name in _TALLY_NUMBERS}
    tally = Tally(**counts, history=[run_from_json(run) for run in fields.pop("history")])
    numbers = {name: stored_number(fields.pop(name)) for name in _TASK_NUMBERS}
    numbers |= {name: stored_number(fields.pop(name, 0)) for name in _OPTIONAL_NUMBERS}
    keys = tuple(map(str, fields.pop("retrying_keys", ())))
    batches = [str(each) for each in fields.pop("batches")]
    return TaskRecord(tally, **numbers, retrying_keys=keys, batches=batches, unknown=fields)
