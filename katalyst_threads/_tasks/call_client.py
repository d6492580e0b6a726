"""A process's way to the calls in its store, and what it knows about each task's."""

import threading
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from .._base.clock import Waiter
from .._base.time import NEVER, SECOND, Micros
from .._shared.connection_pool import StoreRefused, StoreUnavailable
from .._shared.document import Change, StoreTime
from .._shared.store_client import StoreClient
from ..stores._calls import FAILED, RUNNING, WAITING, CallRow, CallTable, Survey
from ..stores._store import backend_of, key_in
from .call_format import TaskRecord
from .history import TaskHistory
from .lease_extensions import LeaseExtensions

T = TypeVar("T")

_PAGE_SIZE = 200
_TIME_GOES_STALE = 10 * SECOND


class TaskQueue:
    """One task's calls as last surveyed, and those of its threads here that wait for one."""

    def __init__(self, client: StoreClient, name: str) -> None:
        self.name = name
        self.key = key_in(client.store, name)
        self.history = TaskHistory(client, self.key)
        self.lease_extensions = LeaseExtensions(client, self.key)
        self.first_wakes: tuple[Micros, ...] = (NEVER, NEVER, NEVER)
        """Only a hint: a slow survey may overwrite a later one."""
        self.record_read_at: Micros | None = None
        """On the monotonic clock."""
        self.changes = 0
        """Goes up with each `notify`, so that a thread can tell that it has missed one."""
        self._lock = threading.Lock()
        self._idle: dict[Waiter, Micros] = {}

    def rest(self, waiter: Waiter, until: Micros, changes_seen: int) -> bool:
        """Note that a thread waits until then. Give false if it should look for a call again."""
        with self._lock:
            if self.changes == changes_seen:
                self._idle[waiter] = until
            return self.changes == changes_seen

    def stop_resting(self, waiter: Waiter) -> None:
        """Note that a thread no longer waits."""
        if self._idle:
            with self._lock:
                self._idle.pop(waiter, None)

    def notify(self, due: Micros) -> None:
        """Wake one thread that would sleep past `due`. If it takes a call, it wakes the next."""
        with self._lock:
            self.changes += 1
            for waiter, until in self._idle.items():
                if due < until:
                    del self._idle[waiter]
                    waiter.wake()
                    return


class CallClient:
    """Its methods raise `StoreUnavailable` when the store is."""

    def __init__(self, client: StoreClient) -> None:
        self.client = client
        self.clock = client.clock
        self.refusal: str | None = None
        """Why the table of calls cannot be used, although the store works."""
        self._has_clock = backend_of(client.store).has_clock
        self._queues: dict[str, TaskQueue] = {}
        self._wall_offset = 0
        self._store_offset = -NEVER

    def queue(self, name: str) -> TaskQueue:
        """Give what this process knows of a task."""
        return self._queues.get(name) or self._queues.setdefault(name, TaskQueue(self.client, name))

    def known_queues(self) -> list[TaskQueue]:
        """List the tasks that this process has had to do with."""
        return list(self._queues.copy().values())

    def time(self, queue: TaskQueue) -> StoreTime:
        """Give the time on the store's clock. That is read now and then, and not for each call."""
        now = self.clock.monotonic_us()
        if not self._has_clock:
            return StoreTime(self.clock.wall_us(), now, now)
        read, was_suspended = self.client.last_time, self.clock.was_stepped(self._wall_offset)
        if read is None or was_suspended or now - read.answered > _TIME_GOES_STALE:
            wall_offset = self.clock.wall_offset()
            change = Change[TaskRecord, None](queue.history.document, None, urgent=True)
            self.client.apply([change])
            if isinstance(change.error, StoreUnavailable):
                raise change.error
            self._wall_offset, now = wall_offset, self.clock.monotonic_us()
            read = self.client.last_time
            assert read is not None
        # A slow reply makes the store's clock look behind. Going back would reorder new calls, so
        # the offset falls only if this read rules it out.
        if not read.offset <= (offset := self._store_offset) <= read.now - read.asked:
            offset = self._store_offset = read.offset
        return StoreTime(now + offset, now - (read.answered - read.asked), now)

    def may_take_over(self, queue: TaskQueue) -> bool:
        """Tell whether a lease that looks expired really is. Only a read shows a clock's step."""
        asked = self.clock.monotonic_us()
        self.read_records([queue])
        read = self.client.last_time
        return bool(read and read.answered >= asked) and self.client.may_take_over

    def write(self, operation: Callable[[CallTable], T], *, urgent: bool = False) -> T:
        """Change calls. After a failure on an idle connection, `operation` is called again."""
        return self.client.pool.use(lambda connection: operation(connection.calls), urgent=urgent)

    def read(self, operation: Callable[[CallTable], T], *, urgent: bool = False) -> T:
        """Read calls. No row's lock holds up a read, so a refusal means that no task can run."""
        try:
            result = self.client.pool.use(
                lambda connection: operation(connection.calls), urgent=urgent, writes=False
            )
        except StoreRefused as error:
            before, self.refusal = self.refusal, str(error)
            if not before:
                self.client.log.emit("ERROR", "No task can run. {error}", error=self.refusal)
            raise
        self.refusal = None
        return result

    def rows(self, queue: TaskQueue, phase: int) -> Iterator[CallRow]:
        """Iterate over a task's rows in a phase, reading a page at a time."""
        page: list[CallRow] = []
        while True:
            page = self._page(queue, phase, page[-1] if page else None)
            yield from page
            # A damaged time sorts last and reads as 0, from where the pages would begin again.
            if len(page) < _PAGE_SIZE or not page[-1].wake:
                return

    def read_records(self, queues: Sequence[TaskQueue]) -> list[bool]:
        """Read the tasks' records together, and tell of each whether that worked."""
        changes = [Change[TaskRecord, Any](queue.history.document, None) for queue in queues]
        self.client.apply_once(changes)
        for queue, change in zip(queues, changes, strict=True):
            if change.error is None:
                queue.record_read_at = change.finished
        return [change.error is None for change in changes]

    def poll(self, queues: Sequence[TaskQueue], changed: Container[str]) -> None:
        """Wake a thread of each task that has a call to run. Only `changed` records are read."""
        now, to_read = self.clock.monotonic_us(), []
        for queue in queues:
            if queue.name in changed or queue.history.paused or queue.history.document.damage:
                to_read.append(queue)
            elif queue.record_read_at is not None:
                queue.record_read_at = now
        self.read_records(to_read)
        with suppress(StoreUnavailable):
            for queue, survey in zip(queues, self.survey(queues, urgent=True), strict=True):
                queue.notify(next_wake(queue, survey))

    def survey(
        self, queues: Sequence[TaskQueue], *, counting: bool = False, urgent: bool = False
    ) -> list[Survey]:
        """Look at the tasks' calls together."""
        keys = [queue.key for queue in queues]
        surveys = self.read(lambda calls: calls.survey(keys, counting), urgent=urgent)
        for queue, survey in zip(queues, surveys, strict=True):
            queue.first_wakes = survey.first_wakes
        return surveys

    def announce(self, queue: TaskQueue, due: Micros) -> None:
        """Tell the task's threads that a call of theirs has changed."""
        queue.notify(due)
        if self.client.store.poll:
            self.clock.wake_pollers()

    def _page(self, queue: TaskQueue, phase: int, after: CallRow | None) -> list[CallRow]:
        return self.read(lambda calls: calls.page(queue.key, phase, after, _PAGE_SIZE))


def next_wake(queue: TaskQueue, survey: Survey) -> Micros:
    """Give when a thread of the task next has something to do, on the store's clock."""
    wakes = survey.first_wakes
    return min(NEVER if queue.history.paused else wakes[WAITING], wakes[RUNNING], wakes[FAILED])
