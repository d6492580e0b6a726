"""What the threads of a process's tasks share."""

from typing import NamedTuple

from .._base.time import Micros
from .._engine.ledger import Found
from .._rules.decisions import CallFailed, RunGivenUp
from .._rules.record import FinishedRun
from .._rules.rules import MOST_TRIES
from .call_client import CallClient
from .call_leases import CallLeases
from .claims import Claims
from .history import HistorySaver
from .kept_calls import KeptCallPruner
from .not_run_log import NotRunLog
from .rules import Next
from .state import TaskState


class TaskServices(NamedTuple):
    """The name of the process, and its one of each helper."""

    process: str
    call_client: CallClient
    claims: Claims
    leases: CallLeases
    histories: HistorySaver
    not_run_log: NotRunLog
    pruner: KeptCallPruner

    def record(
        self,
        task: TaskState,
        run: FinishedRun,
        after: Next,
        now: Micros,
        *,
        has_raised: bool = False,
    ) -> Found:
        """Count a run, and return the events for what has become of its call."""
        task.history.add(run, given_up_at=now if after.given_up else None, has_failed=after.failed)
        self.histories.save_soon(task.history)
        given_up = (
            [RunGivenUp(run.scheduled, MOST_TRIES, run.key, run.function)] if after.given_up else []
        )
        return (*given_up, CallFailed(run)) if after.failed and not has_raised else tuple(given_up)
