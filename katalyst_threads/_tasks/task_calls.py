"""What the methods of a `Task` do, on the scheduler that it addresses."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import methodcaller
from typing import Protocol

from .._base.errors import (
    JobNotFoundError,
    SchedulerConfigurationError,
    SchedulerError,
    SchedulerStateError,
    show,
)
from .._base.time import NEVER, Micros, as_datetime
from .._engine.settings import Settings
from .._jobs.reports import Call
from ..stores._app.database import AppDatabase
from ..stores._calls import FAILED, RUNNING, WAITING, CallRow, CallTable
from ..stores._store import RequestRefused, backend_of
from .call_client import CallClient
from .call_format import CALL_FORMAT, encode_schedule, is_made_here_since, new_id
from .call_options import CallOptions, Timing, check_key, check_timing, encode_arguments
from .call_report import as_call
from .declaration import TaskJob
from .transactions import Transaction, open_transaction

_PHASES_OF = {
    None: (RUNNING, WAITING, FAILED),
    "running": (RUNNING,),
    "waiting": (RUNNING, WAITING),  # A call that replaces a running one waits in a RUNNING row.
    "failed": (FAILED,),
}


class CallHost(Protocol):
    """What a task's calls need to know from the scheduler that they are in."""

    def is_loading(self) -> bool:
        """Tell whether a web app is being imported."""

    def check_can_run(self) -> None:
        """Raise if a call that is stored now would never run."""

    def defers(self, key: str, write: Callable[["TaskCalls"], object]) -> bool:
        """Tell whether a change is kept for later, as it is at start-up without the store."""

    def note_change(self, key: str) -> None:
        """Note that a call is changed now, which replaces a change that was kept."""


class TaskCalls:
    """The calls of one task in one scheduler."""

    def __init__(
        self, job: TaskJob, call_client: CallClient, settings: Settings, host: CallHost
    ) -> None:
        self.job = job
        self._what = f'Task "{job.name}":'
        self._call_client = call_client
        self._task = call_client.task(job.name)
        self._settings = settings
        self._host = host

    def schedule(self, args: tuple[object, ...], options: CallOptions) -> str:
        """Check a call, and store it now or with the app's transaction."""
        what, replace = self._what, options.get("replace", True)
        if misfit := self.job.misfit(args):
            raise SchedulerConfigurationError(
                f"{what} the arguments do not fit its signature: {misfit}. Pass them by position."
            )
        if not isinstance(replace, bool):
            raise SchedulerConfigurationError(
                f"{what} replace must be True or False; got {show(replace)}."
            )
        text, revision = encode_arguments(args, what), new_id()
        key = revision if (given := options.get("key")) is None else check_key(given, what)
        zone = self.job.config.time_zone or self._settings.zone
        timing, clock = check_timing(options, zone, what), self._call_client.clock
        row = CallRow(key, CALL_FORMAT, text, encode_schedule(timing), timing.end_at, revision, 0)
        self._host.check_can_run()
        asked_at, transaction = clock.monotonic_us(), self._transaction(options.get("session"))
        if timing.repetition and self._is_over_at_start_up(key, timing):
            return key
        if timing.repetition and not transaction:
            put = methodcaller("put", row, timing, replace, asked_at)
            if self._host.defers(key, put):
                return key
        self._host.note_change(key)
        write = partial(self.put, row, timing, replace, asked_at)
        if transaction is None:
            write()
        elif table := self._table_in(transaction):
            row = self._with_due(row, timing, asked_at)
            try:
                table.put(self._task.key, row, replace)
            except RequestRefused as refusal:
                raise SchedulerStateError(f"{what} {refusal}.") from None
            transaction.on_commit(partial(self._call_client.offer, self._task, row.due))
        else:
            self._first_due(timing, self._call_client.client.store_clock.estimate())
            self._after_commit(transaction, partial(self._if_can_run, write), "scheduled", key)
        return key

    def unschedule(self, given: object, session: object) -> Call | None:
        """Remove a call now or with the app's transaction, and return it as it was."""
        key, transaction = check_key(given, self._what), self._transaction(session)
        if not transaction and self._host.defers(key, methodcaller("remove", key)):
            return None
        self._host.note_change(key)
        now = self._now()
        if transaction is None:
            return as_call(self.job.name, self.remove(key), now)
        if table := self._table_in(transaction):
            return as_call(self.job.name, table.remove(self._task.key, key), now)
        call = self.get(key)
        self._after_commit(transaction, partial(self.remove, key), "unscheduled", key)
        return call

    def put(self, row: CallRow, timing: Timing, replace: bool, asked_at: Micros) -> None:
        """Store a call that has been checked. Its `after` counts from `asked_at`."""
        row = self._with_due(row, timing, asked_at)
        self._call_client.write_for_user(lambda table: table.put(self._task.key, row, replace))
        self._call_client.offer(self._task, row.due)

    def remove(self, key: str) -> CallRow | None:
        """Remove a call now, and return its row as it was."""
        return self._call_client.write_for_user(lambda table: table.remove(self._task.key, key))

    def run_now(self, given: object) -> None:
        """Make a call due, or give it an extra run."""
        key, now = check_key(given, self._what), self._now()
        self._host.check_can_run()
        if not self._call_client.write_for_user(
            lambda table: table.run_now(self._task.key, key, now)
        ):
            raise JobNotFoundError(
                f'Task "{self.job.name}" has no call with the key {show(key)}. A one-off call '
                "is removed once it has succeeded; schedule it again."
            )
        self._call_client.offer(self._task, now)

    def get(self, given: object) -> Call | None:
        """Look a call up."""
        key = check_key(given, self._what)
        row = self._call_client.read(lambda table: table.get(self._task.key, key))
        return as_call(self.job.name, row, self._now())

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
            rows = self._call_client.rows(self._task, phase)
            rows = (row for row in rows if not is_made_here_since(began, row.revision))
            for call in filter(None, (as_call(self.job.name, row, now) for row in rows)):
                if phase == RUNNING and call.state == "waiting":
                    held = sorted([*held, call], key=_soonest)
                    continue
                while held and phase != RUNNING and _soonest(held[0]) <= _soonest(call):
                    yield held.pop(0)
                yield call
        yield from held

    def _now(self) -> Micros:
        return self._call_client.time(self._task).now

    def _transaction(self, session: object) -> Transaction | None:
        return open_transaction(session, backend_of(self._call_client.client.store), self._what)

    def _table_in(self, transaction: Transaction) -> CallTable | None:
        """Return a `CallTable` inside the transaction, or `None` if the store is elsewhere."""
        client = self._call_client.client
        if transaction.execute and isinstance(database := backend_of(client.store), AppDatabase):
            use_own = partial(client.pool.use, urgent=False)
            return database.table_in_transaction(
                transaction.execute, transaction.placeholder, use_own, client.pool.note_full
            )
        return None

    def _with_due(self, row: CallRow, timing: Timing, asked_at: Micros) -> CallRow:
        now = asked_at + self._call_client.time(self._task).offset
        return row.due_at(self._first_due(timing, now))

    def _is_over_at_start_up(self, key: str, timing: Timing) -> bool:
        """Warn of a schedule that has no run left. An error would keep the app from loading."""
        if self._host.is_loading():
            try:
                self._first_due(timing, self._call_client.client.store_clock.estimate())
            except SchedulerConfigurationError:
                template = (
                    'Task "{job}": call {} is not scheduled, as its schedule, {}, has no run left. '
                    "Delete it from the code."
                )
                self._settings.log.emit(
                    "WARNING", template, show(key), timing.repetition, job=self.job.name
                )
                return True
        return False

    def _first_due(self, timing: Timing, now: Micros) -> Micros:
        due = timing.first_due(now)
        if due == NEVER or (timing.repetition and max(due, now) > timing.end_at):
            end = "" if due == NEVER else f" before its end_at, {as_datetime(timing.end_at)}"
            raise SchedulerConfigurationError(
                f"{self._what} the schedule '{timing.repetition}' has no run left{end}. Nothing "
                "was changed. To remove a call, use unschedule(key)."
            )
        return due

    def _if_can_run(self, write: Callable[[], None]) -> None:
        self._host.check_can_run()  # Again, as the scheduler may have stopped before the commit.
        write()

    def _after_commit(
        self, transaction: Transaction, write: Callable[[], object], done: str, key: str
    ) -> None:
        def write_or_log() -> None:
            try:
                write()
            except SchedulerError as error:
                what = f"{self._what} call {show(key)} was not {done} after the commit"
                self._settings.log.failure(what, error, job=self.job.name)

        transaction.on_commit(write_or_log)


def _soonest(call: Call) -> float:
    return call.next_run_at.timestamp() if call.next_run_at else float("inf")
