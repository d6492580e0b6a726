"""Reading which processes are live, and leaving notices for them."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from .._base.time import Micros
from .._engine.ledger import RunId
from .._shared.connection_pool import StoreRefused
from .._shared.document import Change, Document
from .._shared.store_client import StoreClient
from .cancelled_runs import RUNS_CANCELLED, cancelled_runs_in
from .process_format import (
    ALL_JOBS,
    JOB_LIST_LOST,
    Heartbeat,
    JobList,
    Roster,
    heartbeat_in,
    job_list_in,
    roster_in,
)

_MOST_NOTICES = 100


class LiveProcess(NamedTuple):
    """A process, as it last announced itself."""

    id: str
    heartbeat: Heartbeat
    jobs: JobList


class _Entry(NamedTuple):
    """The documents of one process."""

    heartbeat: Document[Heartbeat]
    jobs: Document[JobList]


class ProcessDirectory:
    """The processes of a namespace. Any thread may use it."""

    def __init__(self, client: StoreClient) -> None:
        self.roster = roster_in(client.store)
        self.cancelled_runs = cancelled_runs_in(client.store)
        self._client = client
        self._entries: dict[str, _Entry] = {}
        """Replaced as a whole, so that it needs no lock."""

    def read(self) -> list[LiveProcess]:
        """Return the live processes. That is one read, unless one has come, gone or changed."""
        known = self._entries
        self._read([self.roster, *(each.heartbeat for each in known.values())])
        entries = self._update_entries()
        self._read([each.heartbeat for key, each in entries.items() if each is not known.get(key)])
        now, live = self._client.store_clock.estimate(), []
        for process_id, entry in entries.items():
            if (seen := entry.heartbeat.last_seen) and now < seen.value.until:
                live.append((process_id, seen.value, entry))
        self._read([e.jobs for _, beat, e in live if _jobs_in(e).revision != beat.revision])
        # A process never reads its own job list, so it has to be told if that is damaged or gone.
        lost = [e for _, beat, e in live if _jobs_in(e).revision < beat.revision]
        self._leave_notices([each for each in lost if not each.jobs.damage], [JOB_LIST_LOST])
        return [LiveProcess(process_id, beat, _jobs_in(entry)) for process_id, beat, entry in live]

    def notify(self, jobs: Collection[str]) -> None:
        """Have every process look at these jobs' records after its next poll."""
        self._read([self.roster])
        self._leave_notices(self._update_entries().values(), jobs)

    def cancel_runs(self, runs: list[RunId]) -> None:
        """Have whichever process has these runs cancel them after its next poll."""
        change = Change(self.cancelled_runs, lambda each, now: each.add(runs, now), urgent=True)
        self._client.apply_for_user(runs[0].job, change)
        self.notify([RUNS_CANCELLED])

    def reads(self, own_id: str) -> list[Change[Any, None]]:
        """Return the reads that bring `gone` up to date."""
        entries = self._update_entries()
        return [each.heartbeat.read() for key, each in entries.items() if key != own_id]

    def gone(self, own_id: str) -> list[str]:
        """Return the ids of the other processes whose time was up when they were last read."""
        listed = self.roster.last_seen.value.ids if self.roster.last_seen else {}
        return [
            key
            for key, entry in self._entries.items()
            if key != own_id
            and (seen := entry.heartbeat.last_seen)
            and max(seen.value.until, listed.get(key, 0)) < seen.time.now
        ]

    def remove(self, ids: Sequence[str]) -> None:
        """Delete what processes have stored. One that is live after all announces itself anew."""

        def unlist(roster: Roster, now: Micros) -> None:
            for each in ids:
                roster.ids.pop(each, None)

        keys = [document.key for each in ids for document in self._entry(each)]
        with suppress(StoreRefused):  # That is logged. The keys stay, and are no longer listed.
            self._client.pool.use(lambda connection: connection.delete(keys))
        self._client.apply_once([Change(self.roster, unlist)])

    def _leave_notices(self, entries: Iterable[_Entry], notices: Collection[str]) -> None:
        self._client.apply_or_raise(
            [Change(each.heartbeat, partial(_add_notices, notices)) for each in entries]
        )

    def _update_entries(self) -> dict[str, _Entry]:
        ids = self.roster.last_seen.value.ids if self.roster.last_seen else ()
        self._entries = entries = {each: self._entry(each) for each in ids}
        return entries

    def _entry(self, process_id: str) -> _Entry:
        store = self._client.store
        return self._entries.get(process_id) or _Entry(
            heartbeat_in(store, process_id), job_list_in(store, process_id)
        )

    def _read(self, documents: Sequence[Document[Any]]) -> None:
        self._client.apply_or_raise([each.read() for each in documents])


def _jobs_in(entry: _Entry) -> JobList:
    return entry.jobs.last_seen.value if entry.jobs.last_seen else JobList()


def _add_notices(jobs: Collection[str], heartbeat: Heartbeat, now: Micros) -> None:
    if heartbeat.name:
        notices = sorted({*heartbeat.notices, *jobs})
        heartbeat.notices = notices if len(notices) <= _MOST_NOTICES else [ALL_JOBS]
