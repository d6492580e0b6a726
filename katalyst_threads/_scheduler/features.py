"""Putting the features together for one process.

Stores, tasks and limits are imported when first needed, which halves the time of `import`.
"""

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from .._base.helper_thread import HelperThread
from .._engine.attempt import Checkpoint
from .._engine.events import Events
from .._engine.job_context import JobContext
from .._engine.ledger import Claim, Ledger, Source
from .._engine.local_ledger import LocalSource
from .._engine.runtime import Gate, Runtime
from .._engine.settings import Settings
from .._engine.worker import Worker
from .._jobs.job import Job
from .._tasks.declaration import is_task
from ..stores._store import Store

if TYPE_CHECKING:
    from .._checkpoints.clean_up import CleanUp
    from .._fleet.directory import ProcessDirectory
    from .._fleet.poller import Poller
    from .._history.log import HistoryLog
    from .._limits.gate import Limits
    from .._shared.shared_store import SharedStore
    from .._shared.store_client import StoreClient
    from .._tasks.control import TaskSource
    from .._tasks.task_calls import TaskCalls
    from ..stores._sqlite.memory import MemoryStore


class Features(Runtime):
    """A scheduler's `Runtime`, with its store, a source for each kind of job, and its limits."""

    def __init__(self, settings: Settings, events: Events, store: Store | None) -> None:
        super().__init__(settings, events)
        self.store = store
        """The store of the settings, or `None` while the scheduler is under test."""
        self.memory: MemoryStore | None = None
        """Holds calls, the long history, rates and checkpoints that are in no store."""
        self.client: StoreClient | None = None
        self.directory: ProcessDirectory | None = None
        self.poller: Poller | None = None
        self.running_helpers: tuple[HelperThread, ...] = ()
        self.task_calls: dict[str, TaskCalls] = {}
        self._shared: SharedStore | None = None
        self._local: Source = LocalSource(settings, self.name)
        self._records: Source = self._local
        self._tasks: TaskSource | None = None
        self._limits: Limits | None = None
        self._clean_ups: dict[SharedStore, CleanUp] = {}
        self.history_log: HistoryLog | None = None
        self._in_memory: SharedStore | None = None
        self._making = threading.Lock()
        if store:
            self._use_store(store)

    @property
    def sources(self) -> set[Source]:
        """The sources that have been needed so far."""
        return {self._local, self._records, self._tasks or self._local}

    def source_for(self, job: Job, may_share: bool) -> Source:
        """Return where a job keeps its state. This is the one place that tells the kinds apart."""
        if is_task(job):
            return self.tasks()
        return self._records if may_share else self._local

    def gate_for(self, thread: JobContext) -> Gate | None:
        """Return the gate of the job's limits, if it has any."""
        limits = thread.config.concurrency or self.settings.concurrency, thread.config.rate_limit
        if not any(limits):
            return None
        from .._limits.gate import Limits

        with self._making:
            self._limits = self._limits or Limits(
                self._shared, self._store_or_memory, self.name, self.log_thread.log
            )
            return self._limits.gate(thread, *limits)

    def checkpoint_for(self, thread: JobContext, ledger: Ledger, claim: Claim) -> Checkpoint:
        """Return a run's way to its checkpoint, which is in memory unless its job is shared."""
        from .._checkpoints.clean_up import CleanUp
        from .._checkpoints.run_checkpoint import RunCheckpoint

        gathered = self.tasks().bulk
        with self._making:
            store = self._shared if self._shared and claim.lease else self._memory()
            outbox = store.outbox if store is self._shared else None
            clean_up = self._clean_ups.setdefault(store, CleanUp(store.client, outbox))
        return RunCheckpoint(store.client, clean_up, gathered, thread, ledger, claim)

    def tasks(self) -> "TaskSource":
        """Return the source of tasks, which is made on first use."""
        if self._tasks is None:
            with self._making:
                self._tasks = self._tasks or self._make_task_source()
        return self._tasks

    def history(self) -> "HistoryLog":
        """Return the long history, which is made on first use."""
        if self.history_log is None:
            from .._history.log import HistoryLog

            with self._making:
                most = 1_000_000 if self._shared else 10_000
                self.history_log = self.history_log or HistoryLog(self._store_or_memory(), most)
        return self.history_log

    def prepare(self, worker: Worker) -> Sequence[HelperThread]:
        """Prepare for a job that starts here, and return the threads it needs beside its own."""
        if not (keep := worker.context.keep):
            return worker.source.helpers
        self.history().pruner.begin(worker.name, keep)
        return [*worker.source.helpers, self.history().outbox]

    def store_helpers(
        self, list_workers: Callable[[], tuple[list[Worker], list[Worker]]], *, has_heartbeat: bool
    ) -> list[HelperThread]:
        """Return the threads that a scheduler with a store needs from its start."""
        if not (self._shared and self.directory):
            return []
        client, helpers = self._shared.client, [self._shared.keeper, self._shared.outbox]
        client.has_heartbeat = client.store.poll is not None if has_heartbeat else None
        if client.has_heartbeat:
            from .._fleet.poller import Poller
            from .._status.own_jobs import trouble_of

            self.poller = Poller(client, self.directory, self, list_workers, trouble_of)
            helpers.append(self.poller)
        return helpers

    def _use_store(self, store: Store) -> None:
        from .._fleet.directory import ProcessDirectory
        from .._records.control import RecordSource
        from .._shared.shared_store import SharedStore

        self._shared = shared = SharedStore(store, self.settings.clock, self.log_thread)
        self.client, self.directory = shared.client, ProcessDirectory(shared.client)
        self._records = RecordSource(shared, self.settings.zone, self.name)

    def _make_task_source(self) -> "TaskSource":
        from .._tasks.control import TaskSource

        shared, log = self._store_or_memory(), self.settings.log
        return TaskSource(shared, self.name, log, is_shared=shared is self._shared)

    def _store_or_memory(self) -> "SharedStore":
        return self._shared or self._memory()

    def _memory(self) -> "SharedStore":
        from .._shared.shared_store import SharedStore
        from ..stores._sqlite.memory import MemoryStore

        if self._in_memory is None:
            self.memory = self.memory or MemoryStore()
            self._in_memory = SharedStore(self.memory, self.settings.clock, self.log_thread)
            self._in_memory.client.keep_connections()
        return self._in_memory
