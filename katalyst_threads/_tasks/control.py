"""A process's tasks, as any thread sees and steers them."""

from collections.abc import Collection, Sequence
from contextlib import suppress

import attrs

from .._base.clock import Deadline
from .._base.helper_thread import HelperThread
from .._base.log import Log
from .._base.time import HOUR, MINUTE, NEVER, Micros
from .._engine.facts import JobFacts
from .._engine.job_context import JobContext
from .._engine.ledger import JobControl, Ledger
from .._engine.runtime import Gate
from .._jobs.job import Job
from .._rules.failures import Failures
from .._rules.record import FinishedRun, Tally
from .._shared.connection_pool import StoreUnavailable
from .._shared.document import Change
from .._shared.shared_store import SharedStore
from ..stores._calls import FAILED, RUNNING, WAITING, CallRow
from .bulk import OpenBlocks
from .call_client import CallClient
from .call_format import failed_attempt, has_state
from .call_leases import CallLeases
from .call_writer import CallWriter
from .claims import Claims
from .declaration import TaskJob, is_task
from .hints import HintReceiver
from .history import HistorySaver, TaskHistory
from .kept_calls import KeptCallPruner
from .ledger import TaskLedger
from .not_run_log import NotRunLog
from .record_format import TaskRecord
from .services import TaskServices
from .state import TaskState


class TaskSource:
    """The `Source` of a process's tasks. If it is not shared, its store is SQLite in memory."""

    def __init__(self, shared: SharedStore, process: str, log: Log, *, is_shared: bool) -> None:
        self.call_client = CallClient(shared.client)
        self.writer = CallWriter(self.call_client, log)
        self.bulk = OpenBlocks(self.writer.write)
        self.pruner = KeptCallPruner(self.call_client, shared.outbox)
        self.is_shared = is_shared
        self._client = shared.client
        leases = CallLeases(self.call_client, shared.outbox)
        self._services = TaskServices(
            process,
            self.call_client,
            Claims(self.call_client, leases, process),
            leases,
            HistorySaver(shared),
            NotRunLog(shared.outbox, shared.client.log),
            self.pruner,
        )
        self.helpers: list[HelperThread] = [leases.keeper, shared.outbox]
        if self.call_client.hint_sender:
            self.helpers.append(HintReceiver(shared.client, self.call_client.note_hint))

    def open(self, job: Job, starts_paused: bool, replaces: JobControl | None) -> JobControl:
        assert is_task(job)
        task = self.call_client.task(job.name)
        task.history.starts_paused = starts_paused
        return TaskControl(job, task, self._services, self.is_shared)

    def ledger_for_test(self, job: TaskJob, thread: JobContext) -> TaskLedger:
        """Return a ledger for a thread that is not the task's own, and passes no gate."""
        return TaskLedger(job, self.call_client.task(job.name), self._services, thread, None)

    def refresh(self, controls: Sequence["TaskControl"]) -> set[str]:
        tasks = [each.task for each in controls]
        were_read = self.call_client.read_records(tasks)
        with suppress(StoreUnavailable):
            if not self._client.pool.outage:
                self._refresh_failures([task.history for task in tasks])
                self._refresh_calls(controls)
                self._refresh_retries(controls)
                return {
                    task.name
                    for task, was_read in zip(tasks, were_read, strict=True)
                    if not was_read
                }
        return {task.name for task in tasks}

    def poll(self, controls: Sequence["TaskControl"], changed: Collection[str]) -> bool:
        tasks = [each.task for each in controls]
        now, to_read = self._client.clock.monotonic_us(), []
        for task in tasks:
            if task.name in changed or task.history.paused or task.history.document.damage:
                to_read.append(task)
            elif task.record_read_at is not None:
                task.record_read_at = now  # Still current: a pause would have sent a notice.
        self.call_client.read_records(to_read)
        tasks = [
            each for each in tasks if not each.position.poll_may_skip(now) or each.has_idle_thread
        ]
        with suppress(StoreUnavailable):
            surveys = self.call_client.survey(tasks, urgent=True)
            for task, survey in zip(tasks, surveys, strict=True):
                task.notify(task.next_wake(survey.first_wakes))
        return not self._client.pool.outage

    def excuse_runs(self, deadline: Deadline) -> None:
        if self.is_shared:
            self._services.leases.excuse_all(deadline)

    def close(self, deadline: Deadline) -> None:
        if self.call_client.hint_sender:
            self.call_client.hint_sender.finish(deadline)

    def warn_of_dropped_work(self, log: Log) -> None:
        if self.is_shared:
            return
        tasks = self.call_client.known_tasks()
        for task, survey in zip(tasks, self.call_client.survey(tasks, counting=True), strict=True):
            if count := survey.counts[WAITING] + survey.counts[RUNNING]:
                template = 'Task "{job}" drops {} call(s), as there is no store to keep them in'
                log.emit("WARNING", template, count, job=task.name)

    def _refresh_failures(self, histories: list[TaskHistory]) -> None:
        self._client.recheck_locks(each.document for each in histories)
        seen = [(each.failures, each.document.last_seen) for each in histories]
        self._client.apply(
            [read for own, at in seen if at for read in own.read_if_outdated(at.value.tally, None)]
        )

    def _refresh_calls(self, controls: Sequence["TaskControl"]) -> None:
        surveys = self.call_client.survey([each.task for each in controls], counting=True)
        busy = [
            each.task.key
            for each, survey in zip(controls, surveys, strict=True)
            if survey.counts[RUNNING]
        ]
        rows = self.call_client.read(lambda table: table.running(busy)) if busy else []
        claimed = dict(zip(busy, rows, strict=True))
        for control, survey in zip(controls, surveys, strict=True):
            control.counts_by_phase = survey.counts
            control.claimed = claimed.get(control.task.key, [])

    def _refresh_retries(self, controls: Sequence["TaskControl"]) -> None:
        """Read the calls that were last known to be retried, as they may be gone by now."""
        calls = [
            (e, key) for e in controls for key in e.task.history.with_unsaved()[0].retrying_keys
        ]
        rows = self.call_client.peek([(control.task.key, key) for control, key in calls])
        attempts = {
            control: (attempt, row.wake if row.is_waiting else None)
            for (control, _), row in zip(calls, rows, strict=True)
            if row and (attempt := failed_attempt(row))
        }
        for control in controls:
            control.retrying, control.retry_at = attempts.get(control, (None, None))


class TaskControl:
    """The `JobControl` of a task."""

    schedule = None

    def __init__(
        self, job: TaskJob, task: TaskState, services: TaskServices, is_shared: bool
    ) -> None:
        self.task = task
        self.threads = job.threads
        self.is_shared = is_shared
        # The task's rows, as `TaskSource.refresh` last read them.
        self.counts_by_phase: tuple[int, ...] = (0, 0, 0)
        self.claimed: list[CallRow] = []
        self.retrying: FinishedRun | None = None
        self.retry_at: Micros | None = None
        self._job = job
        self._services = services
        self._call_client = services.call_client
        self._client = services.call_client.client

    @property
    def paused(self) -> bool:
        return self.task.history.paused

    def ledger(self, thread: JobContext, gate: Gate | None) -> Ledger:
        return TaskLedger(self._job, self.task, self._services, thread, gate)

    def set_paused(self, paused: bool) -> bool:
        def rule(record: TaskRecord, now: Micros) -> None:
            record.tally.paused = paused

        change = Change(self.task.history.document, rule, urgent=True, must_write=paused)
        self._client.apply_for_user(self.task.name, change)
        self._call_client.wake_for(self.task, 0)
        return True

    def request_run(self) -> bool:
        return False  # A task runs only its calls.

    def cancel_run(self, token: str | None) -> str | None:
        return None  # A call is cancelled by its key.

    def counts(self) -> tuple[Tally, Failures]:
        record, failures = self.task.history.with_unsaved()
        return record.tally, failures

    def add_facts(self, facts: JobFacts) -> None:
        record, facts.failures = self.task.history.with_unsaved()
        facts.schedule = "task" if self.threads == 1 else f"task ({self.threads} threads)"
        facts.now, facts.tally = self._client.store_clock.estimate(), record.tally
        facts.problem, facts.outage = self._problem(), self._client.pool.outage
        facts.will_repeat = facts.config.at_least_once
        facts.given_up_tick, facts.given_up_at = record.given_up_tick, record.given_up_at or None
        # Processes that do not poll have no heartbeat, so nothing shows that none is left.
        facts.is_run |= self.is_shared and self._client.store.poll is None
        self._add_call_facts(facts, record)
        self._add_failure_facts(facts, record)

    def _add_failure_facts(self, facts: JobFacts, record: TaskRecord) -> None:
        facts.retried_attempts = record.retried_attempts
        if self.retrying and record.retrying_since:
            since, first = record.retrying_since, facts.failures.first_failure
            since = min(since, first.started + first.duration) if first else since
            facts.retrying, facts.failing_for = self.retrying, facts.now - since
            facts.retry_at = self.retry_at
        if last := next((run for run in reversed(record.tally.history) if run.failed), None):
            # A repeating call that fails goes on, and leaves no failed call to be dealt with.
            is_dealt_with = not facts.failed_calls and last.started <= record.call_failed_at
            facts.streak_is_over = is_dealt_with or facts.now - last.started - last.duration >= HOUR

    def _add_call_facts(self, facts: JobFacts, record: TaskRecord) -> None:
        now, next_due = facts.now, self.task.first_wakes[WAITING]
        claimed = [row for row in self.claimed if row.args]
        # A row that has not started waits for the run that it has replaced to end or, if it has a
        # state, is one that an older release has claimed and queued.
        queued = [row for row in claimed if not row.started and has_state(row)]
        is_queued = any(now < row.wake for row in queued)
        is_queued |= record.is_queued and next_due <= now and facts.is_run
        begun = [row for row in self.claimed if row not in queued]
        if self._job.config_of:  # Only its own process knows the time limit of a run's function.
            facts.config = attrs.evolve(facts.config, max_execution_time=None)
        if self._job.config.rate_limit and record.queued_since and next_due <= now:
            facts.waits_for_turns = facts.is_run and not facts.tally.paused
            has_free_thread = len(begun) < self.threads * max(len(facts.runs_in), 1)
            is_queued |= facts.is_run and has_free_thread
        if begun:
            oldest = min(begun, key=lambda row: row.started or NEVER)
            facts.note_run(oldest.token, oldest.started or now, oldest.wake)
        else:
            facts.is_queued = is_queued
        # A claimed call is waiting too if it has not started, or its process has died.
        not_running = sum(not row.started or row.wake <= now for row in claimed)
        facts.waiting_calls = self.counts_by_phase[WAITING] + not_running
        facts.backlog, facts.max_backlog = max(now - next_due, 0), self._job.max_backlog
        facts.failed_calls = self.counts_by_phase[FAILED]
        if not facts.tally.paused:
            facts.next_run_at = next_due if facts.active else None
            last_started = max([record.last_started, *(row.started for row in claimed)])
            if not is_queued and now - max(next_due, last_started) >= MINUTE:
                facts.stalled_calls, facts.waits_for_turns = now - next_due, False

    def _problem(self) -> str | None:
        name, refusal = self.task.name, self._call_client.refusal
        problem = self.task.history.document.problem(name, self._client.clock.monotonic_us())
        return problem or (refusal and f'Job "{name}" cannot run: {refusal}')
