"""What the methods of a `Task` do, on the scheduler that it addresses."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from operator import methodcaller
from typing import Protocol

from .._base.errors import SchedulerConfigurationError, SchedulerStateError, show
from .._base.time import MINUTE, NEVER, Micros, as_datetime
from .._engine.ledger import RunId
from .._engine.settings import Settings
from .._jobs.reports import Call, Progress
from .._shared.transactions import open_transaction, uncommitted_change
from .._shared.transactions.django import commit_in_test
from .._shared.transactions.transaction import AfterCommit, Transaction
from ..stores._calls import CallRow, CallTable
from ..stores._store import backend_of
from . import rules
from .call_format import (
    DamagedCall,
    decode_call,
    encode_arguments,
    encode_schedule,
    first_state,
    new_id,
    state_after_move,
)
from .call_options import NOW, CallOptions, Timing, check_plain_options, check_timing
from .call_reader import CallReader
from .call_report import as_call
from .call_writer import CallChange, first_due
from .cancelling import cancel_call
from .control import TaskSource
from .declaration import TaskJob
from .failed_calls import FailedCalls
from .headers import HeaderWriter
from .mistakes import Warnings, advice_on_misfit


class CallHost(Protocol):
    """What a task's calls need to know from the scheduler that they are in."""

    def is_loading(self) -> bool:
        """Tell whether a web app is being imported."""

    def is_starting_up(self) -> bool:
        """Tell whether the program is at the point where it schedules its calls at every boot."""

    def check_can_run(self) -> None:
        """Raise if a call that is stored now would never run."""

    def is_run_anywhere(self) -> bool:
        """Tell whether a live process runs the task, or may."""

    def defers(self, key: str, write: Callable[["TaskCalls"], object]) -> bool:
        """Tell whether a change is kept for later, as it is at start-up without the store."""

    def note_change(self, key: str) -> None:
        """Note that a call is changed now, which replaces a change that was kept."""

    def cancel_run(self, run: RunId) -> None:
        """Have a run cancelled, in whatever process it is."""

    def progress(self) -> Mapping[RunId, Progress]:
        """Return what the runs in flight have reported, in any process."""

    def is_eager(self) -> bool:
        """Tell whether a call that is due now runs on the thread that schedules it."""

    def run_eagerly(self, change: CallChange) -> None:
        """Run a call on this thread."""


class TaskCalls:
    """The calls of one task in one scheduler."""

    def __init__(
        self, job: TaskJob, source: TaskSource, settings: Settings, host: CallHost
    ) -> None:
        self.job = job
        self.what = f'Task "{job.name}":'
        self.task = source.call_client.task(job.name)
        self._call_client = source.call_client
        self._store_clock = source.call_client.client.store_clock
        self._writer, self._bulk = source.writer, source.bulk
        self._zone = job.config.time_zone or settings.zone
        self._backend = backend_of(source.call_client.client.store)
        self._is_shared = source.is_shared
        self._host = host
        self._warnings = Warnings(job, settings.log)
        self._keep, self._pruner = settings.keep_of(job.config), source.pruner
        self.reader = CallReader(self.task, source, self._warnings, bool(self._keep), host.progress)
        self.failed = FailedCalls(self.task, source.call_client)
        self._headers = HeaderWriter(settings, self._warnings)
        self._next_look_for_processes: Micros = -NEVER

    def schedule(self, args: tuple[object, ...], options: CallOptions) -> str:
        """Do as `enqueue`, for a caller whose keywords are all options."""
        self._check_fit(args, {}, options, by_position=True)
        self._warnings.check_options(args, options)
        return self._submit(args, {}, options)

    def enqueue(
        self, args: tuple[object, ...], kwargs: Mapping[str, object], options: CallOptions
    ) -> str:
        """Check a call, and store it now, with the app's transaction or at the end of `bulk()`."""
        self._check_fit(args, kwargs, options, by_position=False)
        return self._submit(args, kwargs, options)

    def unschedule(self, given: object, session: object) -> Call | None:
        """Remove a call now or with the app's transaction, and return it as it was."""
        key, transaction = self.reader.key(given), self._transaction(session)
        asked = self._store_clock.moment()
        removal = CallChange(self, CallRow(key, 1, "", "", 0, new_id(asked.wall), 0), NOW, asked)
        if not transaction and self._host.defers(key, methodcaller("write_now", removal)):
            return None
        self._host.note_change(key)
        if self._bulk.blocks and self._bulk.blocks[-1].gathers_in(transaction):
            self._bulk.submit([removal], transaction)
            return None
        now, table = self._now(), transaction and self._writer.table_in(transaction)
        if transaction is None:
            row = self._call_client.write_for_user(methodcaller("remove", self.task.key, key))
        elif table and not self._bulk.gathered_change(self.task.key, key):
            row = table.remove(self.task.key, key)
        else:
            row = self._get(key, table)
            self._bulk.submit([removal], transaction)
        return as_call(self.job.name, row, now)

    def cancel(self, given: object) -> Call | None:
        """End a call now, have any run of it cancelled, and return it as it was."""
        key, now = self._written_key(given, "cancel"), self._now()
        self._host.note_change(key)
        row, token = cancel_call(self._call_client, self.task, key, self._keep, now)
        if token:
            self._host.cancel_run(RunId(self.job.name, token, key))
        if self._keep:
            self._pruner.prune_after(self._keep)
        return as_call(self.job.name, row, now)

    def warn_if_no_process_runs_it(self) -> None:
        """Warn of that once. It looks at most once a minute, and not inside a transaction."""
        now = self._call_client.clock.monotonic_us()
        if self._is_shared and now >= self._next_look_for_processes:
            self._next_look_for_processes = now + MINUTE
            transaction = self._transaction(None)
            look = self._look_for_processes
            transaction.on_commit(look) if transaction else look()

    def write_now(self, change: CallChange) -> None:
        """Write a change that was kept at start-up, perhaps by the process that forked this one."""
        self._writer.write([change._replace(origin=self)], None)

    def run_now(self, given: object) -> None:
        """Make a call due, or give it an extra run."""
        key, now = self._written_key(given, "run_now"), self._now()
        self._host.check_can_run()
        if not self._call_client.write_for_user(methodcaller("run_now", self.task.key, key, now)):
            raise self.reader.not_found(key)
        self._call_client.offer(self.task, now)

    def reschedule(self, given: object, options: CallOptions) -> None:
        """Move a waiting call's next run, now or with the app's transaction."""
        key = self._written_key(given, "reschedule")
        if not (timing := check_timing(options, self._zone, self.what)).has_start:
            raise SchedulerConfigurationError(f"{self.what} reschedule needs after= or at=.")
        due, transaction = timing.first_due(self._now()), self._transaction(options.get("session"))

        def move(table: CallTable) -> None:
            if row := table.get(self.task.key, key):
                table.reschedule(self.task.key, row, due, state_after_move(row, due))

        def move_now() -> None:
            self._call_client.write_for_user(move)
            self._call_client.offer(self.task, due)

        table = transaction and self._writer.table_in(transaction)
        if table or not uncommitted_change(self.task.key, key):
            self._check_can_move(key, self._get(key, table), due)
        if transaction is None:
            move_now()
        elif table:
            move(table)
            transaction.on_commit(partial(self._call_client.offer, self.task, due))
        else:
            write = self._writer.logging_failure(move_now, self, f"call {show(key)} was not moved")
            transaction.on_commit(AfterCommit(write))

    def check_can_run(self) -> None:
        self._host.check_can_run()

    def run_eagerly(self, change: CallChange) -> None:
        self._host.run_eagerly(change)

    def check_time_was_used(self, change: CallChange, stored: CallRow | None) -> None:
        timing, now = change.timing, self._call_client.time_at(self.task, change.asked)
        was_kept = stored and stored.args and stored.schedule == change.row.schedule
        if not (stored and was_kept) or stored.revision == change.row.revision:
            return
        if timing.after is not None and self._host.is_starting_up():
            return  # There it is the delay before the very first run.
        with suppress(DamagedCall):
            call = decode_call(stored, with_args=False)
            if not rules.keeps_to(call, timing.first_due(now), now):
                self._warnings.time_is_ignored(call.key, rules.next_tick(call))

    def _look_for_processes(self) -> None:
        with suppress(SchedulerStateError):
            if not self._host.is_run_anywhere():
                self._next_look_for_processes = NEVER
                self._warnings.no_process_runs_it()

    def _submit(
        self, args: tuple[object, ...], kwargs: Mapping[str, object], options: CallOptions
    ) -> str:
        what, asked, timing = self.what, self._store_clock.moment(), NOW
        key = revision = new_id(asked.wall)
        if options:
            check_plain_options(options, bool(self._keep), what)
            key = revision if (given := options.get("key")) is None else self.reader.key(given)
            timing = check_timing(options, self._zone, what)
        number, text = encode_arguments(args, kwargs, options.get("priority", 0), what)
        self._host.check_can_run()
        transaction = self._transaction(options.get("session"))
        if timing.repetition and not self._has_run_left(key, timing):
            return key
        headers = self._headers.write(options.get("headers"), is_one_off=not timing.repetition)
        row = CallRow(key, number, text, encode_schedule(timing), timing.end_at, revision, 0)
        row = row._replace(state=first_state(headers)) if headers else row
        is_eager = (
            self._host.is_eager()
            and not timing.repetition
            and timing.first_due(asked.wall) <= asked.wall
        )
        once = options.get("once", False)
        replace = options.get("replace", True) and not once
        change = CallChange(self, row, timing, asked, replace, once, is_eager)
        may_wait_for_store = timing.repetition and not transaction
        if not (may_wait_for_store and self._host.defers(key, methodcaller("write_now", change))):
            self._host.note_change(key)
            self._bulk.submit([change], None if is_eager else transaction)
        return key

    def _check_fit(
        self,
        args: tuple[object, ...],
        kwargs: Mapping[str, object],
        options: CallOptions,
        by_position: bool,
    ) -> None:
        if misfit := self.job.misfit(args, kwargs):
            advice = advice_on_misfit(self.job, kwargs, options, by_position)
            raise SchedulerConfigurationError(
                f"{self.what} the arguments do not fit its signature: {misfit}.{advice}"
            )

    def _check_can_move(self, key: str, row: CallRow | None, due: Micros) -> None:
        if not (row and (call := as_call(self.job.name, row, self._now()))):
            raise self.reader.not_found(key)
        if (state := "running" if row.started else call.state) != "waiting":
            remedy = {"failed": ", or use run_now(key)", "running": ", or try again after its run"}
            raise SchedulerStateError(
                f"{self.what} call {show(key)} is {state}, so it cannot be moved. "
                f"Schedule it again{remedy.get(state, '')}."
            )
        if due > row.end_at:
            raise SchedulerConfigurationError(
                f"{self.what} call {show(key)} ends at {as_datetime(row.end_at)}, before the new "
                "time. Schedule it again with a later end_at first."
            )

    def _get(self, key: str, table: CallTable | None) -> CallRow | None:
        return table.get(self.task.key, key) if table else self._call_client.get(self.task, key)

    def _written_key(self, given: object, method: str) -> str:
        if self._bulk.gathered_change(self.task.key, key := self.reader.key(given)):
            raise SchedulerStateError(
                f"{self.what} bulk() has yet to write its change to call {show(key)}. Call "
                f"{method} after the block."
            )
        return key

    def _now(self) -> Micros:
        return self._call_client.time(self.task).now

    def _transaction(self, session: object) -> Transaction | None:
        transaction = open_transaction(session, self._backend, self.what)
        if transaction is None and not self._is_shared:
            commit_in_test()  # Earlier changes, which a `TestCase` has held back, must come first.
        return transaction

    def _has_run_left(self, key: str, timing: Timing) -> bool:
        """Raise if not or, while an app loads, only warn: an error would keep it from loading."""
        try:
            first_due(timing, self._store_clock.estimate(), self.what)
        except SchedulerConfigurationError:
            if not self._host.is_loading():
                raise
            self._warnings.has_no_run_left(key, timing)
            return False
        return True
