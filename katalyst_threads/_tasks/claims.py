"""Ending and claiming calls for all of a process's threads, in batches.

A thread ends its call and claims its next in one request, and the requests of all threads share a
round trip. A call is only ever claimed for a thread that is about to run it: one that waited here
would be lost to an idle process.
"""

import itertools
import os
from collections.abc import Callable, Sequence
from functools import partial
from operator import methodcaller
from typing import TypeVar

from .._base.time import NEVER
from .._shared.batcher import Batcher
from .._shared.connection_pool import StoreUnavailable
from .._shared.store_clock import StoreTime
from ..stores._calls import WAITING, CallRow, CallTable, Finish, Survey, Take
from ..stores._store import backend_of
from .call_client import CallClient
from .call_leases import CallLease, CallLeases
from .state import TaskState


class Exchange:
    """One thread's request to end a lease, to claim a call, or both, and then the answer."""

    __slots__ = ("ended", "error", "finish", "on_lost", "taken", "task", "wants_call")

    def __init__(
        self, task: TaskState, finish: Finish | None, wants_call: bool, on_lost: Callable[[], None]
    ) -> None:
        self.task = task
        self.finish = finish
        self.wants_call = wants_call
        self.on_lost = on_lost
        self.ended: bool | None = None
        """Whether the lease has ended. `None` if its row is locked."""
        self.taken: CallLease | None = None
        self.error: BaseException | None = None


class _SurveyRequest:
    """One thread's request to look at its task's calls. Afterwards it has the answer."""

    survey: Survey

    def __init__(self, task: TaskState) -> None:
        self.task = task
        self.error: BaseException | None = None


R = TypeVar("R", Exchange, _SurveyRequest)


class Claims:
    """The sender of claims, ends and surveys, which batches those of all a process's tasks."""

    def __init__(self, call_client: CallClient, leases: CallLeases, process: str) -> None:
        self._call_client = call_client
        self._leases = leases
        store = call_client.client.store
        is_server = backend_of(store).has_clock
        # A claim that starts at the saved position misses new calls that sort before it. Only the
        # poll finds those, so keep no position without one.
        self._keeps_position = is_server and store.poll is not None
        # With two batches, one is on its way while the threads of the other run their calls.
        self._exchanges = Batcher(
            partial(_storing_errors, self._exchange), at_once=2 if is_server else 1
        )
        self._surveys = Batcher(partial(_storing_errors, self._survey), at_once=1)
        self._token_prefix = f"{process}/{os.urandom(6).hex()}"
        self._token_numbers = itertools.count()

    def exchange(self, request: Exchange) -> None:
        """End and claim as a request asks. The lease of a claimed call is renewed from then on."""
        self._exchanges.submit(request)
        if request.error is not None:
            raise _own_copy(request.error)

    def take_one(self, task: TaskState, row: CallRow) -> CallLease | None:
        """Claim this very call from a test's store, unless a call with its key is running."""
        time, request = self._call_client.time(task), Exchange(task, None, True, lambda: None)
        take = Take(task.key, self._new_token(), time.now, NEVER - 1)
        taken = self._call_client.write(methodcaller("take_one", take, row))
        self._hand_out(task, [taken] if taken else [], [request], time)
        return request.taken

    def survey(self, task: TaskState) -> Survey:
        """Return a `Survey` of a task's calls, read in a batch with those of other threads."""
        self._surveys.submit(request := _SurveyRequest(task))
        if request.error is not None:
            raise _own_copy(request.error)
        return request.survey

    def _survey(self, requests: list[_SurveyRequest]) -> None:
        tasks = list(dict.fromkeys(each.task for each in requests))
        surveys = dict(zip(tasks, self._call_client.survey(tasks), strict=True))
        for request in requests:
            request.survey = surveys[request.task]

    def _exchange(self, requests: list[Exchange]) -> None:
        finishes: list[Finish] = []
        wanting: dict[TaskState, list[Exchange]] = {}
        for request in requests:
            if request.finish:
                finishes.append(request.finish)
            if request.wants_call:
                wanting.setdefault(request.task, []).append(request)
        time = self._call_client.time(requests[0].task) if wanting else None
        tries: list[list[Take]] = []
        try:
            ended, taken = self._call_client.write(
                partial(self._advance, finishes, wanting, time, tries)
            )
            tries.pop()
        finally:
            for takes in tries:  # These got no reply, and may have been written.
                for task, take in zip(wanting, takes, strict=True):
                    self._leases.undo_later(task, take.token)
        answers = iter(ended)
        for request in requests:
            if request.finish:
                request.ended = next(answers)
                if tries and request.ended is False:  # A try that got no reply may have ended it.
                    request.ended = True
        if time:
            for index, (task, own) in enumerate(wanting.items()):
                self._hand_out(task, taken[index], own, time)

    def _advance(
        self,
        finishes: list[Finish],
        wanting: dict[TaskState, list[Exchange]],
        time: StoreTime | None,
        tries: list[list[Take]],
        table: CallTable,
    ) -> tuple[Sequence[bool | None], list[list[CallRow]]]:
        """Make one try at ending and claiming, with new tokens, and append its takes to `tries`."""
        tries.append(takes := [])
        for task, own in wanting.items():
            assert time is not None
            token = self._new_token()
            until = time.now + self._call_client.client.lease_length
            start, by_priority = task.position.start, self._call_client.has_seen_priorities
            takes.append(Take(task.key, token, time.now, until, len(own), start, by_priority))
        return table.advance(finishes, takes)

    def _new_token(self) -> str:
        return f"{self._token_prefix}{next(self._token_numbers):x}"

    def _hand_out(
        self, task: TaskState, rows: list[CallRow], requests: list[Exchange], time: StoreTime
    ) -> None:
        if len(rows) < len(requests):
            task.position.restart()
        elif self._keeps_position and rows[0].lane == WAITING:
            task.position.note_claimed(rows)
        expires = self._leases.keeper.trusted_until(time)
        for index, row in enumerate(rows):
            request = requests[index]
            request.taken = CallLease(task, row, time, request.on_lost, expires)
            self._leases.keeper.hold(request.taken, expires)


def _storing_errors(send: Callable[[list[R]], None], requests: list[R]) -> None:
    try:
        send(requests)
    except BaseException as error:
        for request in requests:
            request.error = error


def _own_copy(error: BaseException) -> BaseException:
    """Copy a batch's error, as threads that raised one object would share its traceback."""
    return type(error)(*error.args) if isinstance(error, StoreUnavailable) else error
