"""A job's unsuccessful runs, which are kept after successes push them out of its history."""

from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from .._base.time import Micros
from .record import HISTORY, NO_FIELDS, SUCCESS, FinishedRun


@attrs.define
class Failures:
    """A job's latest unsuccessful runs.

    It is updated only when a run does not succeed, so that a success costs nothing. To include
    later runs, a reader updates a copy with the job's current history.
    """

    runs: tuple[FinishedRun, ...] = ()
    """The latest runs that did not succeed, oldest first."""
    last_success: FinishedRun | None = None
    first_failure: FinishedRun | None = None
    """The first failure or timeout since the last success."""
    anchor: Micros | None = None
    """The `anchor` of the job's record. If they differ, these failures are of a deleted record."""
    total: int = 0
    """How many runs had not succeeded, as of the last update."""
    unknown: Mapping[str, Any] = NO_FIELDS
    """Stored fields that a later release wrote."""

    def copy(self) -> "Failures":
        """Make a copy that can be updated."""
        return attrs.evolve(self)

    def known_runs(self) -> list[FinishedRun]:
        """List all that it holds, for another's `update`."""
        return [*filter(None, (self.last_success, self.first_failure)), *self.runs]

    def update(self, runs: Iterable[FinishedRun]) -> None:
        """Merge in runs, in any order. Of two versions of a run, keep the more detailed."""
        by_number = {run.number: run for run in self.runs}
        for run in runs:
            if run.outcome is not SUCCESS:
                known = by_number.get(run.number)
                if known is None or run.traceback or (run.process and not known.process):
                    by_number[run.number] = run
            elif self.last_success is None or run.number > self.last_success.number:
                self.last_success = run
        ordered = [by_number[number] for number in sorted(by_number)]
        since = self.last_success.number if self.last_success else 0
        candidates = [*ordered, self.first_failure]
        failed = [run for run in candidates if run and run.failed and run.number > since]
        self.first_failure = min(failed, key=lambda e: (e.number, not e.traceback), default=None)
        self.runs = tuple(ordered[-HISTORY:])
