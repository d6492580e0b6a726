"""What the store holds under names that no app declares any more, as after a rename."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from .._base.errors import JobNotFoundError, SchedulerStateError, show
from .._base.time import MINUTE, NEVER, Micros, as_datetime, format_approximate
from .._records.record_format import decode_with_supplement, encode_with_supplement
from .._shared.connection_pool import StoreRefused
from .._shared.document import Document
from .._shared.store_client import StoreClient
from .._tasks.record_format import decode_task, encode_task
from ..stores._calls import FAILED, RUNNING, WAITING, Survey
from ..stores._store import key_in


class Orphan(NamedTuple):
    """A name that neither this app nor a live process declares, and what is stored under it."""

    name: str
    has_record: bool
    last_run_at: datetime | None
    waiting_calls: int
    failed_calls: int


class Orphans:
    """The orphans in a store. `declared` returns the names that this app and the live ones have."""

    def __init__(self, client: StoreClient, declared: Callable[[], set[str]]) -> None:
        self._client = client
        self._declared = declared

    def find(self) -> list[Orphan]:
        """List the orphans by name. This may read every key of the store."""
        client, declared = self._client, self._declared()
        keys, surveys = _keys_by_name(client), _undeclared_tasks(client, declared)
        records = _read_records(client, {name: keys[name] for name in keys.keys() - declared})
        orphans = []
        for name in sorted({*records, *surveys, *(_names_with_history(client) - declared)}):
            counts = surveys[name].counts if name in surveys else (0, 0, 0)
            runs = [
                run.started for each in records.get(name, ()) for run in each.tally.history[-1:]
            ]
            last_run_at = None
            with suppress(ValueError, OverflowError):
                last_run_at = as_datetime(max(runs))
            waiting = counts[WAITING] + counts[RUNNING]
            orphans.append(Orphan(name, name in records, last_run_at, waiting, counts[FAILED]))
        return orphans

    def remove(self, name: str) -> Orphan:
        """Delete an orphan's records, calls and history, and return it as it was."""
        client = self._client
        orphans = {each.name: each for each in self.find()}
        if name in (declared := self._declared()):
            raise SchedulerStateError(
                f"{show(name)} is no orphan: this app or a live process declares it. Nothing was "
                "removed. Take the job out of the code first, and deploy that."
            )
        if name not in orphans:
            known = f"There are: {show(list(orphans))}." if orphans else "There are none."
            raise JobNotFoundError(f"No orphan is named {show(name)}. {known}")
        keys = _keys_by_name(client).get(name, [])
        leases = [
            getattr(each, "lease", None) for each in _read_records(client, {name: keys})[name]
        ]
        lease_ends = [lease.until for lease in leases if lease]
        if (survey := _undeclared_tasks(client, declared).get(name)) and survey.counts[RUNNING]:
            lease_ends.append(survey.first_wakes[RUNNING])
        if client.store_clock.estimate() < max(lease_ends, default=0):
            raise SchedulerStateError(
                f"{show(name)} is running now, in a process that does not announce itself. Nothing "
                "was removed. Stop that process first."
            )
        task = key_in(client.store, name)
        has_calls = survey is not None or f"{task}\ttask" in keys
        while has_calls:
            has_calls = client.pool.use(
                lambda connection: connection.call_table.clear(task), urgent=False
            )
        has_history = name in _names_with_history(client)
        while has_history:
            has_history = client.pool.use(
                lambda connection: connection.run_table.delete_before(task, NEVER), urgent=False
            )
        client.pool.use(lambda connection: connection.delete(keys), urgent=False)
        if name in _keys_by_name(client):
            raise SchedulerStateError(
                f"The records of {show(name)} could not be deleted. Check that the store's "
                "user may delete rows, and that no process still runs that job."
            )
        return orphans[name]

    def warnings(self) -> Iterator[str]:
        """Warn of overdue calls that nothing will run."""
        client = self._client
        for name, survey in _undeclared_tasks(client, self._declared()).items():
            late: Micros = client.store_clock.estimate() - min(survey.first_wakes[: RUNNING + 1])
            if late >= MINUTE:
                yield (
                    f'Task "{name}" has calls {format_approximate(late)} overdue, and no live '
                    "process declares it. Declare it again, or remove them with the orphans "
                    "command."
                )


def _undeclared_tasks(client: StoreClient, declared: set[str]) -> dict[str, Survey]:
    prefix = key_in(client.store, "")
    tasks = client.pool.read(lambda each: each.tasks(prefix))
    if not (tasks := [task for task in tasks if task.removeprefix(prefix) not in declared]):
        return {}
    found = client.pool.read(lambda each: each.call_table.survey(tasks, True))
    return {task.removeprefix(prefix): each for task, each in zip(tasks, found, strict=True)}


def _names_with_history(client: StoreClient) -> set[str]:
    prefix = key_in(client.store, "")
    with suppress(StoreRefused):  # This user has no access to a table that it does not need.
        jobs = client.pool.read(lambda each: each.run_table.jobs(prefix))
        return {job.removeprefix(prefix) for job in jobs}
    return set()


def _keys_by_name(client: StoreClient) -> dict[str, list[str]]:
    """Group the namespace's keys by job name, which ends at a tab and is empty if no job."""
    prefix, found = key_in(client.store, ""), dict[str, list[str]]()
    for key in client.pool.read(lambda each: each.keys(prefix)):
        if name := key.removeprefix(prefix).partition("\t")[0]:
            found.setdefault(name, []).append(key)
    return found


def _read_records(client: StoreClient, keys: dict[str, list[str]]) -> dict[str, list[Any]]:
    """Return the records of jobs and of tasks among each name's keys. Other texts do not decode."""
    documents: dict[str, list[Document[Any]]] = {
        name: [
            Document(key, decode_task, encode_task)
            if key.endswith("\ttask")
            else Document(key, decode_with_supplement, encode_with_supplement)
            for key in own
        ]
        for name, own in keys.items()
    }
    client.apply_or_raise([each.read() for own in documents.values() for each in own])
    return {
        name: [each.last_seen.value for each in own if each.last_seen]
        for name, own in documents.items()
    }
