"""What the methods of a `Task` do, on the scheduler that it addresses."""

from collections.abc import Callable, Iterator
from functools import partial

from .._base.errors import (
    JobNotFoundError,
    SchedulerConfigurationError,
    SchedulerError,
    SchedulerStateError,
    show,
)
from .._base.time import NEVER, Micros, as_datetime
from .._jobs.job import Job, trigger_of
from .._jobs.reports import Call
from .._rules.triggers import Calls
from .._scheduler.shutdown import warn_of_calls_at_exit
from .._scheduler.steering import find_workers
from .._scheduler.supervisor import Supervisor
from ..stores._app.database import AppDatabase
from ..stores._calls import FAILED, RUNNING, WAITING, CallRow, CallTable
from ..stores._store import backend_of
from .call_format import FORMAT, encode_schedule, is_made_here_since, new_id
from .call_options import CallOptions, Timing, check_key, check_timing, encode_arguments
from .control import as_call
from .transactions import Transaction, open_transaction

_PHASES_OF = {
    None: (RUNNING, WAITING, FAILED),
    "running": (RUNNING,),
    "waiting": (RUNNING, WAITING),  # A call that replaced a running one has that one's row.
    "failed": (FAILED,),
}


class TaskCalls:
    """The calls of one task in one scheduler."""

    def __init__(self, supervisor: Supervisor, job: Job) -> None:
        self._supervisor = supervisor
        self._job = job
        self._what = f'Task "{job.name}":'
        self._process = supervisor.process()
        self._calls = self._process.tasks().calls
        self._queue = self._calls.queue(job.name)
        if not supervisor.stopped:
            self._calls.client.keep_connections()

    def schedule(self, args: tuple[object, ...], options: CallOptions) -> str:
        """Check a call, and store it now or with the app's transaction."""
        what, trigger, replace = self._what, trigger_of(self._job), options.get("replace", True)
        if isinstance(trigger, Calls) and (misfit := trigger.misfit(args)):
            raise SchedulerConfigurationError(
                f"{what} the arguments do not fit its signature: {misfit}. Pass them by position."
            )
        if not isinstance(replace, bool):
            raise SchedulerConfigurationError(
                f"{what} replace must be True or False; got {show(replace)}."
            )
        text, revision = encode_arguments(args, what), new_id()
        key = revision if (given := options.get("key")) is None else check_key(given, what)
        zone = self._job.config.time_zone or self._supervisor.settings.zone
        timing, clock = check_timing(options, zone, what), self._calls.clock
        row = CallRow(key, FORMAT, text, encode_schedule(timing), timing.end_at, revision, 0)
        self._check_can_run()
        asked_at, transaction = clock.monotonic_us(), self._transaction(options.get("session"))
        write = partial(self._put, row, timing, replace, asked_at)
        if transaction is None:
            write()
        elif calls := self._calls_in(transaction):
            row = self._with_due(row, timing, asked_at)
            calls.put(self._queue.key, row, replace)
            transaction.on_commit(partial(self._calls.announce, self._queue, row.due))
        else:
            self._first_due(timing, self._calls.client.estimated_time())
            self._after_commit(transaction, partial(self._if_can_run, write), "scheduled", key)
        return key

    def unschedule(self, given: object, session: object) -> Call | None:
        """Remove a call now or with the app's transaction, and give it as it was."""
        key, transaction = check_key(given, self._what), self._transaction(session)
        remove = partial(self._calls.write, lambda calls: calls.remove(self._queue.key, key))
        now = self._now()
        if transaction is None:
            return as_call(self._job.name, remove(), now)
        if calls := self._calls_in(transaction):
            return as_call(self._job.name, calls.remove(self._queue.key, key), now)
        call = self.get(key)
        self._after_commit(transaction, remove, "unscheduled", key)
        return call

    def run_now(self, given: object) -> None:
        """Make a call due, or give it an extra run."""
        key, now = check_key(given, self._what), self._now()
        self._check_can_run()
        if not self._calls.write(lambda calls: calls.run_now(self._queue.key, key, now)):
            raise JobNotFoundError(
                f'Task "{self._job.name}" has no call with the key {show(key)}. A one-off call '
                "is removed once it has succeeded; schedule it again."
            )
        self._calls.announce(self._queue, now)

    def get(self, given: object) -> Call | None:
        """Look a call up."""
        key = check_key(given, self._what)
        row = self._calls.read(lambda calls: calls.get(self._queue.key, key))
        return as_call(self._job.name, row, self._now())

    def in_state(self, state: object) -> Iterator[Call]:
        """Check `state` now, and read the calls as they are asked for."""
        wanted = None if state is None else str(state).strip().lower()
        if wanted not in _PHASES_OF:
            raise SchedulerConfigurationError(
                f"{self._what} state must be 'waiting', 'running', 'failed' or None; "
                f"got {show(state)}."
            )
        return (call for call in self._read(_PHASES_OF[wanted]) if wanted in (None, call.state))

    def _read(self, phases: tuple[int, ...]) -> Iterator[Call]:
        now, began = self._now(), new_id()
        held: list[Call] = []  # These wait in a running row, and belong among the waiting.
        for phase in phases:
            # A loop that postpones each call would otherwise meet it again, and never end.
            rows = self._calls.rows(self._queue, phase)
            rows = (row for row in rows if not is_made_here_since(began, row.revision))
            for call in filter(None, (as_call(self._job.name, row, now) for row in rows)):
                if phase == RUNNING and call.state == "waiting":
                    held = sorted([*held, call], key=_soonest)
                    continue
                while held and phase != RUNNING and _soonest(held[0]) <= _soonest(call):
                    yield held.pop(0)
                yield call
        yield from held

    def _now(self) -> Micros:
        return self._calls.time(self._queue).now

    def _transaction(self, session: object) -> Transaction | None:
        return open_transaction(session, backend_of(self._calls.client.store), self._what)

    def _calls_in(self, transaction: Transaction) -> CallTable | None:
        """Give the calls inside the transaction, if the store is the database that it is on."""
        client = self._calls.client
        if transaction.execute and isinstance(database := backend_of(client.store), AppDatabase):
            use_own = partial(client.pool.use, urgent=False)
            return database.calls_in_transaction(
                transaction.execute, transaction.placeholder, use_own
            )
        return None

    def _put(self, row: CallRow, timing: Timing, replace: bool, asked_at: Micros) -> None:
        row = self._with_due(row, timing, asked_at)
        self._calls.write(lambda calls: calls.put(self._queue.key, row, replace))
        self._calls.announce(self._queue, row.due)

    def _with_due(self, row: CallRow, timing: Timing, asked_at: Micros) -> CallRow:
        now = asked_at + self._calls.time(self._queue).offset
        return CallRow(*row[:6], self._first_due(timing, now))

    def _first_due(self, timing: Timing, now: Micros) -> Micros:
        due = timing.first_due(now)
        if due == NEVER or (timing.repetition and max(due, now) > timing.end_at):
            end = "" if due == NEVER else f" before its end_at, {as_datetime(timing.end_at)}"
            raise SchedulerConfigurationError(
                f"{self._what} the schedule '{timing.repetition}' has no run left{end}. Nothing "
                "was changed. To remove a call, use unschedule(key)."
            )
        return due

    def _check_can_run(self) -> None:
        """Refuse to keep a call in memory where nothing will ever run it."""
        supervisor = self._supervisor
        if self._process.store or supervisor.host.is_under_test():
            return
        if reason := self._why_it_will_never_run():
            raise SchedulerStateError(
                f"{self._what} the call would never run: {reason}, and without a store no other "
                "process can take it. Give the scheduler a store, such as sqlite:///jobs.db."
            )
        if not supervisor.started:
            warn_of_calls_at_exit(supervisor)

    def _if_can_run(self, write: Callable[[], None]) -> None:
        self._check_can_run()  # Again, as the scheduler may have stopped before the commit.
        write()

    def _why_it_will_never_run(self) -> str | None:
        supervisor = self._supervisor
        if supervisor.started_in_parent:
            return "this process is a fork of the one that started the scheduler"
        if supervisor.stopped:
            return "the scheduler has stopped"
        if not supervisor.registry.active(self._job.name):
            return "the task is cancelled, or not registered with this scheduler"
        if not (supervisor.placement.includes(self._job) or supervisor.host.is_loading()):
            return "only_tags or skip_tags keeps the task out of this process"
        return None if supervisor.started else supervisor.host.why_it_will_not_start()

    def _after_commit(
        self, transaction: Transaction, write: Callable[[], object], done: str, key: str
    ) -> None:
        def write_or_log() -> None:
            try:
                write()
            except SchedulerError as error:
                what = f"{self._what} call {show(key)} was not {done} after the commit"
                self._supervisor.log.failure(what, error, job=self._job.name)

        transaction.on_commit(write_or_log)


def calls_of(supervisor: Supervisor, name: str) -> TaskCalls:
    """Give the calls of the task with this name, for the page and the commands."""
    (worker,) = find_workers(supervisor, name)
    if not worker.is_task:
        raise SchedulerConfigurationError(f'Job "{worker.name}" is no task, so it has no calls.')
    return TaskCalls(supervisor, worker.job)


def _soonest(call: Call) -> float:
    return call.next_run_at.timestamp() if call.next_run_at else float("inf")
