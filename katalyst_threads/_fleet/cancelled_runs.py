"""The list of runs that were cancelled from outside their process.

Each is named by its lease's token, so a cancellation cannot hit a later run. The list is apart from
calls and records, so it outlasts a call that is replaced before the run's process has polled.
"""

from typing import Any, Self

import attrs

from .._base.time import HOUR, Micros
from .._engine.ledger import RunId
from .._engine.runtime import MOST_CANCELLED_RUNS
from .._shared.document import Document
from .._shared.json_format import Fields, fields_of, replaceable_document
from ..stores._store import Store, key_in

RUNS_CANCELLED = "\tcancelled"
"""As a notice, asks a process to read the list."""


@attrs.define
class CancelledRuns:
    """The runs that were cancelled in the last hour, each with that time."""

    runs: dict[RunId, Micros] = attrs.Factory(dict)
    unknown: dict[str, Any] = attrs.Factory(dict)

    def copy(self) -> Self:
        return attrs.evolve(self)  # `add` replaces the dict, and never changes it.

    def add(self, runs: list[RunId], now: Micros) -> None:
        """Add runs, and drop the old ones."""
        recent = [(run, at) for run, at in self.runs.items() if now - at < HOUR]
        self.runs = dict([*recent, *((run, now) for run in runs)][-MOST_CANCELLED_RUNS:])


def cancelled_runs_in(store: Store) -> Document[CancelledRuns]:
    """Return the document of a namespace's cancelled runs."""
    return replaceable_document(key_in(store, RUNS_CANCELLED), CancelledRuns, _read, _write)


def _read(fields: Fields) -> CancelledRuns:
    runs = {RunId(job, token, key): int(at) for job, token, key, at, *_ in fields.pop("runs")}
    return CancelledRuns(runs, fields)


def _write(value: CancelledRuns) -> Fields:
    return fields_of(value) | {"runs": [(*run, at) for run, at in value.runs.items()]}
