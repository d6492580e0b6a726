"""Running calls on the caller's thread, for tests.

They go through the same table, ledger and runner as on a task's own thread, with the table in
memory. Only the web framework's context differs, as it must leave the test's connections alone.
"""

from collections.abc import Iterable
from contextvars import Context
from typing import TypeAlias

import attrs

from .._base.errors import SchedulerStateError, show
from .._base.time import Micros
from .._engine.attempt import RunState
from .._engine.job_context import Cancellation, JobContext
from .._engine.ledger import Claim, Ending
from .._engine.loop import JobLoop, RunRequest
from .._engine.settings import HostContext
from .._rules.decisions import CallNotRun
from .._shared.transactions.django import commit_in_test
from .._tasks.call_format import failed_attempt
from .._tasks.call_writer import CallChange
from .._tasks.declaration import TaskJob, is_task
from .._tasks.state import TaskState
from ..stores._calls import WAITING, CallRow
from .features import Features
from .supervisor import Supervisor

_MOST_ATTEMPTS = 100_000

_Found: TypeAlias = tuple[TaskJob, CallRow]
_Postponed: TypeAlias = dict[tuple[str, str | None], bool]
"""Whether each call's last attempt raised `RetryLater`, by its task and its key."""


class _Caller(JobContext):
    """A task's context on a thread that runs one call, and then does something else."""

    __slots__ = ()

    def goes_straight_on(self) -> bool:
        return False

    def follows_transactions(self) -> bool:
        return False  # The test's transaction never commits, so a checkpoint is saved at once.


class _EagerCaller(_Caller):
    """The same, for a call that runs as it is scheduled."""

    __slots__ = ()

    def makes_retries(self) -> bool:
        return False


class _ErrorCatcher:
    """A monitor that keeps the error which ended a run."""

    error: BaseException | None = None

    def __call__(self, run: object) -> "_ErrorCatcher":
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.error = error


def run_eagerly(supervisor: Supervisor, job: TaskJob, change: CallChange) -> None:
    """Record a call and make one attempt at it. Raise if that fails."""
    process = supervisor.process()
    if supervisor.started:  # Its threads must not see the call.
        process = Features(supervisor.settings, supervisor.events, None)
    source = process.tasks()
    task = source.call_client.task(job.name)
    row = (put := source.writer.as_put(change)).row
    source.call_client.write(lambda table: table.put(*put))
    source.call_client.has_seen_priorities |= bool(row.lane)
    while not task.history.paused and _attempt(process, job, row, _EagerCaller):
        # The body may have enqueued its own key again, which had to wait for its end.
        again = source.call_client.get(task, row.key)
        if not again or again.schedule or again.due > source.call_client.time(task).now:
            break
        row = again


def run_recorded(supervisor: Supervisor, until: Micros | None) -> int:
    """Run the recorded calls that are due by `until`, and return how many attempts were made."""
    process, attempts = supervisor.process(), 0
    store_clock = process.tasks().call_client.client.store_clock
    ahead, postponed = store_clock.ahead, _Postponed()
    try:
        while attempts < _MOST_ATTEMPTS:
            commit_in_test()
            tasks = _unpaused_tasks(supervisor)
            if found := _first_due(process, tasks, max(until or 0, store_clock.estimate())):
                job, row = found
                store_clock.ahead += max(row.wake - store_clock.estimate(), 0)
                ending = _attempt(process, job, None)
            elif until is None and (found := _first_retry(process, tasks, postponed)):
                # With no time to go by, do not wait, or a call's failure would never be raised.
                ending = _attempt(process, *found)
            else:
                return attempts
            if ending:
                attempts += 1
                postponed[found[0].name, ending.run.key] = ending.is_postponed
    finally:
        store_clock.ahead = ahead
    raise SchedulerStateError(
        f"run_calls() has made {attempts:,} attempts, and calls are still due. A call that "
        "schedules itself needs after=, because until= does not move datetime.now()."
    )


def _unpaused_tasks(supervisor: Supervisor) -> dict[TaskState, TaskJob]:
    call_client = supervisor.process().tasks().call_client
    workers = [e for e in supervisor.list_workers()[0] if e.active and not e.control.paused]
    return {call_client.task(each.name): each.job for each in workers if is_task(each.job)}


def _first_due(process: Features, tasks: dict[TaskState, TaskJob], until: Micros) -> _Found | None:
    call_client = process.tasks().call_client
    call_client.survey(list(tasks))
    due = [task for task in tasks if task.first_wakes[WAITING] <= until]
    return _earliest((tasks[task], next(call_client.rows(task, WAITING))) for task in due)


def _first_retry(
    process: Features, tasks: dict[TaskState, TaskJob], postponed: _Postponed
) -> _Found | None:
    return _earliest(
        (job, row)
        for task, job in tasks.items()
        if job.config.retry or job.config_of
        for row in process.tasks().call_client.rows(task, WAITING)
        if failed_attempt(row) and not postponed.get((job.name, row.key))
    )


def _earliest(calls: Iterable[_Found]) -> _Found | None:
    return min(calls, key=lambda found: (found[1].wake, found[1].revision), default=None)


def _attempt(
    process: Features, job: TaskJob, row: CallRow | None, caller: type[_Caller] = _Caller
) -> Ending | None:
    """Make an attempt at this call, or at the task's next. Return `None` if none was to be made."""
    settings, catcher = process.settings, _ErrorCatcher()
    around = [
        HostContext(each.for_test()) if isinstance(each, HostContext) else each
        for each in settings.around
    ]
    settings = attrs.evolve(settings, around=tuple(around), monitors=(*settings.monitors, catcher))
    thread = caller(job.config, None, settings, Cancellation(), settings.log)
    thread.waiter = settings.clock.waiter_for_test(job.name)
    thread.has_succeeded = True  # Or each call would be logged as the task's first success.
    ledger = process.tasks().ledger_for_test(job, thread)
    try:
        decision = ledger.claim_one(row) if row else ledger.claim(manual=False)
        for event in decision.events:
            process.events.emit(thread, event)
            if isinstance(event, CallNotRun) and event.run:
                raise SchedulerStateError(
                    f'Call {show(event.key)} of job "{job.name}" failed: {event.why}'
                )
        if not isinstance(decision, Claim):
            return None
        loop = JobLoop(job.fn, thread, ledger, process, RunRequest(), None)
        ending = Context().run(loop.carry_out, RunState(decision, loop.open_checkpoint))
    finally:
        ledger.close()
    if catcher.error is not None and ending.retry_after is None:
        raise catcher.error
    return ending
