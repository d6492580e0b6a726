"""A process's way to the calls in its store."""

import heapq
import time
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter, methodcaller
from typing import TypeVar

from .._base.clock import Deadline
from .._base.time import SECOND, Micros
from .._shared.connection_pool import RowLocked, StoreRefused
from .._shared.document import Change
from .._shared.store_client import StoreClient
from .._shared.store_clock import Moment, StoreTime
from ..stores._calls import ARGS_NOT_READ, KEPT_PHASES, WAITING, CallRow, CallTable, Survey
from ..stores._store import backend_of
from .hints import HintSender
from .state import TaskState

T = TypeVar("T")

_SHORTEST_PAGE, _LONGEST_PAGE = 10, 200
_LONGEST_LISTED_ARGS = 64 * 1024
_LOCK_PATIENCE = 1.5
_HAS_PRIORITIES = "priorities"
"""A hint in place of a task's key. Without it, a process's first such call would need a poll."""


class CallClient:
    """The client that reads and writes calls in the store, and keeps a `TaskState` for each task.

    Methods raise `StoreUnavailable` if the store cannot be reached.
    """

    def __init__(self, client: StoreClient) -> None:
        self.client = client
        self.clock = client.clock
        self.refusal: str | None = None
        """Why the table of calls cannot be used, although the store works."""
        self.has_seen_priorities = False
        """Whether the store has had a call with a priority. Claims are a little dearer then."""
        store = client.store
        self.hint_sender = (
            HintSender(client) if store.poll and backend_of(store).has_hints else None
        )
        self._tasks: dict[str, TaskState] = {}

    def task(self, name: str) -> TaskState:
        """Return what this process knows of a task."""
        return self._tasks.get(name) or self._tasks.setdefault(name, TaskState(self.client, name))

    def known_tasks(self) -> list[TaskState]:
        """List the tasks that this process has had to do with."""
        return list(self._tasks.copy().values())

    def time(self, task: TaskState) -> StoreTime:
        """Return the store's time. Now and then that takes a read of the task's record."""
        return self.client.store_clock.now(lambda: self._read_time(task))

    def time_at(self, task: TaskState, moment: Moment) -> Micros:
        """Return the store's time at an earlier moment. That too may take a read."""
        return self.client.store_clock.at(moment, lambda: self._read_time(task))

    def may_take_over(self, task: TaskState) -> bool:
        """Tell whether a lease that looks expired really is. Only a read shows a clock's step."""
        asked, store_clock = self.clock.monotonic_us(), self.client.store_clock
        self.read_records([task])
        read = store_clock.last_read
        return bool(read and read.answered >= asked) and store_clock.may_take_over

    def write(self, operation: Callable[[CallTable], T], *, urgent: bool = False) -> T:
        """Write to the table of calls. If a reused connection fails, retry once on another."""
        return self.client.pool.use(
            lambda connection: operation(connection.call_table), urgent=urgent
        )

    def write_for_user(self, operation: Callable[[CallTable], T]) -> T:
        """Do as `write`, and wait a little for a locked call without occupying a connection."""
        deadline, pause = None, 0.002
        while True:
            try:
                return self.write(operation)
            except RowLocked:
                if not (deadline := deadline or Deadline(_LOCK_PATIENCE)).left():
                    raise
            time.sleep(pause := min(2 * pause, 0.2))

    def read(self, operation: Callable[[CallTable], T], *, urgent: bool = False) -> T:
        """Read calls. No row's lock holds up a read, so a refusal means that no task can run."""
        try:
            result = self.client.pool.use(
                lambda connection: operation(connection.call_table), urgent=urgent, writes=False
            )
        except StoreRefused as error:
            before, self.refusal = self.refusal, str(error)
            if not before:
                self.client.log.emit("ERROR", "No task can run. {error}", error=self.refusal)
            raise
        self.refusal = None
        return result

    def rows(self, task: TaskState, phase: int, *, with_args: bool = False) -> Iterator[CallRow]:
        """Iterate over a task's rows in a phase, soonest first, reading a page at a time."""
        if phase != WAITING:
            return self._pages(task, phase, with_args or phase in KEPT_PHASES)
        lanes = self.read(lambda table: table.lanes(task.key))
        return heapq.merge(
            *(self._pages(task, each, with_args) for each in (WAITING, *lanes)),
            key=attrgetter("wake", "revision"),
        )

    def get(self, task: TaskState, key: str) -> CallRow | None:
        """Return a call's row."""
        return self.read(lambda table: table.get(task.key, key))

    def peek(self, calls: Sequence[tuple[str, str]]) -> list[CallRow | None]:
        """Return the rows of calls, each given by its task's key and its own, without arguments."""
        return self.read(lambda table: table.peek(calls)) if calls else []

    def read_records(self, tasks: Sequence[TaskState]) -> list[bool]:
        """Read the tasks' records together, and tell of each whether that worked."""
        self.client.apply_once(reads := [task.history.document.read() for task in tasks])
        for task, read in zip(tasks, reads, strict=True):
            if read.succeeded:
                task.record_read_at = read.finished
        return [read.succeeded for read in reads]

    def survey(
        self, tasks: Sequence[TaskState], *, counting: bool = False, urgent: bool = False
    ) -> list[Survey]:
        """Look at the tasks' calls together."""
        keys = [task.key for task in tasks]
        surveys = (
            self.read(lambda table: table.survey(keys, counting), urgent=urgent) if keys else []
        )
        for task, survey in zip(tasks, surveys, strict=True):
            self.has_seen_priorities |= survey.has_priorities
            task.first_wakes = survey.first_wakes
            task.position.note_due(survey.first_wakes[WAITING])
        return surveys

    def wake_for(self, task: TaskState, due: Micros) -> bool:
        """Tell the task's threads that a call has changed, and when it is due. True if one woke."""
        if due:
            task.position.note_due(due)
        has_woken = task.notify(due)
        if self.client.store.poll:
            self.clock.wake_pollers()
        return has_woken

    def offer(self, task: TaskState, due: Micros) -> None:
        """Do as `wake_for` or, if no thread here is free, tell the other processes."""
        if (
            not self.wake_for(task, due)
            and self.hint_sender
            and due <= self.client.store_clock.estimate() + SECOND
        ):
            if self.has_seen_priorities:
                self.hint_sender.send(_HAS_PRIORITIES, 0)
            self.hint_sender.send(task.key, due)

    def note_hint(self, task_key: str, due: Micros) -> None:
        """Wake a thread for a call that another process has scheduled."""
        self.has_seen_priorities |= task_key == _HAS_PRIORITIES
        task = self._tasks.get(task_key.partition(":")[2])
        if task and task.key == task_key and not task.history.paused:
            task.position.note_due(due)
            task.notify(due, is_hint=True)

    def _pages(self, task: TaskState, phase: int, with_args: bool) -> Iterator[CallRow]:
        """Pages begin short, as most readers want only a few calls. Long arguments come singly."""
        after, size, longest = None, _SHORTEST_PAGE, _LONGEST_LISTED_ARGS * with_args
        while True:
            page = self.read(methodcaller("page", task.key, phase, after, size, longest))
            has_long_args = with_args and any(row.args == ARGS_NOT_READ for row in page)
            for row in page:
                if not (has_long_args and row.args == ARGS_NOT_READ):
                    yield row
                elif whole := self.get(task, row.key):
                    yield whole
            # A damaged time sorts last and reads as 0, from where the pages would begin again.
            if len(page) < size or not page[-1].wake:
                return
            after, size = page[-1], _SHORTEST_PAGE if has_long_args else _LONGEST_PAGE

    def _read_time(self, task: TaskState) -> None:
        self.client.apply_or_raise([Change(task.history.document, None, urgent=True)])
