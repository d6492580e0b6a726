"""Reading a task for its status, and its calls for users."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Literal

from .._base.time import NEVER, Micros, as_datetime
from .._engine.ledger import CallSummary, LedgerView
from .._jobs.reports import Call, run_record
from .._rules.record import Lease
from .._rules.window import NO_END
from .._shared.connection_pool import StoreUnavailable
from ..stores._calls import FAILED, RUNNING, WAITING, CallRow
from . import rules
from .call_client import CallClient, TaskQueue
from .call_format import DamagedCall, decode_call, decode_state
from .history import as_record


class TaskView:
    """A task as it was last read for a status."""

    def __init__(self, calls: CallClient, queue: TaskQueue) -> None:
        self.calls = calls
        self.queue = queue
        self.counts: tuple[int, ...] = (0, 0, 0)
        self.running: list[CallRow] = []

    @property
    def problem(self) -> str | None:
        """Why the task's record or its calls cannot be used."""
        damage = self.queue.history.document.damage or self.calls.refusal
        return damage and f'Job "{self.queue.name}" cannot run: {damage}'

    def view(self) -> LedgerView:
        """Describe the task as a job's ledger would. Its lease is that of its longest run."""
        task, failures = self.queue.history.view()
        record, client = as_record(task), self.calls.client
        now, running = client.estimated_time(), [row for row in self.running if row.args]
        # A row that has not started is queued or, if it has no state, waits for the run that it
        # has replaced to end.
        queued = [row for row in running if not row.started and row.state]
        begun = [row for row in self.running if row not in queued] or queued
        if oldest := min(begun, key=lambda row: row.started or NEVER, default=None):
            record.lease = Lease(oldest.token, oldest.wake, oldest.started or now, None, None)
            record.progress.queued_token = oldest.token if begun is queued else None
        summary = CallSummary(
            waiting=self.counts[WAITING] + sum(not row.started for row in running),
            failed=self.counts[FAILED],
            next_due=self.queue.first_wakes[WAITING],
            last_started=max([task.last_started, *(row.started for row in running)]),
            queued=sum(now < row.wake for row in queued),
        )
        return LedgerView(
            record, failures, now, 0, False, self.problem, client.pool.outage, summary
        )


def refresh_tasks(views: Sequence[TaskView]) -> set[str]:
    """Read tasks of one process together. Name those that could not be, and stay as last seen."""
    if not views:
        return set()
    calls, queues = views[0].calls, [each.queue for each in views]
    were_read = calls.read_records(queues)
    if calls.client.pool.outage:
        return {queue.name for queue in queues}
    seen = [(queue.history.failures, queue.history.document.last_seen) for queue in queues]
    calls.client.apply(
        [read for own, at in seen if at for read in own.read_if_outdated(as_record(at.value))]
    )
    try:
        surveys = calls.survey(queues, counting=True)
        busy = [q.key for q, survey in zip(queues, surveys, strict=True) if survey.counts[RUNNING]]
        rows = calls.read(lambda table: table.running(busy)) if busy else []
    except StoreUnavailable:
        return {queue.name for queue in queues}
    running = dict(zip(busy, rows, strict=True))
    for view, survey in zip(views, surveys, strict=True):
        view.counts, view.running = survey.counts, running.get(view.queue.key, [])
    return {queue.name for queue, was_read in zip(queues, were_read, strict=True) if not was_read}


def as_call(task: str, row: CallRow | None, now: Micros) -> Call | None:
    """Convert a row to the public type, unless its call is gone."""
    if row is None or not row.args or (row.phase == FAILED and row.wake <= now):
        return None
    state: Literal["waiting", "running", "failed"] = "failed" if row.phase == FAILED else "waiting"
    if row.phase == RUNNING and row.started and now < row.wake:
        state = "running"
    next_run = NEVER if state == "failed" else row.wake if row.phase == WAITING else row.due
    try:
        call = decode_call(row)
    except DamagedCall:
        last_run = None
        with suppress(Exception):
            last_run = decode_state(row.state).last_run
        return Call(
            row.key, (), "damaged", state, _when(next_run), last_run and run_record(task, last_run)
        )
    if state == "waiting" and rules.has_ended(call):
        return None
    if state == "running":
        after = rules.move_on(call, rules.turn_at(call, row.started), None)
        next_run = after.due if after.due <= call.end_at else NEVER
    schedule = str(call.repetition or "once")
    if call.end_at != NO_END and (end := _when(call.end_at)):
        schedule += f" until {end:%Y-%m-%d %H:%M:%S} UTC"
    last_run = call.state.last_run
    return Call(
        row.key,
        call.args,
        schedule,
        state,
        _when(next_run),
        last_run and run_record(task, last_run),
    )


def _when(instant: Micros) -> datetime | None:
    with suppress(OverflowError):  # `NEVER` is past the year 9999.
        return as_datetime(instant)
    return None
