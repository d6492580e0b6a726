"""Deleting a task's old failed calls, and taking back the calls whose lease has run out."""

from contextlib import suppress

from .._base.time import Micros
from .._engine.ledger import Found
from .._rules.decisions import RunLost, ScheduleEvent
from .._rules.record import FinishedRun, Outcome, process_of
from .._rules.rules import LOST
from .._shared.connection_pool import StoreUnavailable
from ..stores._calls import FAILED, RUNNING, CallRow, Finish
from . import rules
from .call_format import DamagedCall, decode_call, is_of_later_release
from .claimed_call import ClaimedCall
from .claims import Exchange
from .services import TaskServices
from .state import TaskState


class CleanUp:
    """The work that a task's thread does between runs, when a survey shows that it is due."""

    def __init__(
        self, task: TaskState, services: TaskServices, at_least_once: bool, keep: Micros | None
    ) -> None:
        self._task = task
        self._services = services
        self._at_least_once = at_least_once
        self._keep = keep

    def is_due(self, now: Micros) -> bool:
        """Tell whether there is anything to do."""
        wakes = self._task.first_wakes
        return wakes[RUNNING] <= now or wakes[FAILED] <= now

    def run(self, now: Micros) -> Found:
        """Do it, and return the events."""
        task, call_client, events = self._task, self._services.call_client, list[ScheduleEvent]()
        with suppress(StoreUnavailable):  # The events so far must still be reported.
            if task.first_wakes[FAILED] <= now:
                call_client.write(lambda table: table.purge(task.key, now))
            if task.first_wakes[RUNNING] <= now and call_client.may_take_over(task):
                extended = task.lease_extensions.live_tokens()
                for row in call_client.rows(task, RUNNING):
                    has_run_out = row.wake <= now and row.token not in extended
                    if has_run_out and not self._services.leases.holds(row):
                        events += self._take_back(row, now)
            self._services.claims.survey(task)
        return tuple(events)

    def _take_back(self, row: CallRow, now: Micros) -> Found:
        """End a lease that has run out, unless it is renewed first, and record its run as lost."""
        call, task = None, self._task
        if 0 < row.started <= row.wake and not is_of_later_release(row):  # Or it was replaced.
            with suppress(DamagedCall):
                call = decode_call(row, with_args=False)
        if call is None or call.unknown_schedule:
            self._end(Finish(task.key, row.key, row.token, row.wake, now))
            return ()
        turn, number = rules.turn_at(call, row.started), task.history.start_run(0, True)
        run = FinishedRun(
            *(number, turn.tick, row.started, row.wake - row.started, Outcome.LOST, LOST),
            process=process_of(row.token),
            interrupted=True,
            key=row.key,
            attempt=call.state.failed_attempts + 1,
            manual=turn.is_extra,
            function=call.function,
        )
        after = rules.after_run(call, turn, run, now, at_least_once=self._at_least_once)
        finish = ClaimedCall(task.key, row, call, turn, self._keep).finish(after, now)
        if not self._end(finish._replace(latest_lease_end=row.wake)):
            return ()
        return (RunLost(run, after.is_unfinished), *self._services.record(task, run, after, now))

    def _end(self, finish: Finish) -> bool | None:
        self._services.claims.exchange(request := Exchange(self._task, finish, False, lambda: None))
        return request.ended
