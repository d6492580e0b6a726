"""Writing this process's heartbeat, and hearing of changes that others have made.

Whoever resumes a job or asks for a run leaves a notice in every process's heartbeat. That changes
its version, so the owner's next write of it meets a conflict, and reads it. An idle poll is
therefore one small write, for any number of jobs.
"""

import secrets
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

import attrs

from .._base.time import NEVER, SECOND, Micros, as_datetime, micros
from .._engine.ledger import RunId
from .._jobs.reports import Progress
from .._shared.connection_pool import StoreUnavailable
from .._shared.document import Change, Document, raise_faults
from .._shared.store_client import StoreClient
from ..stores._store import Store
from .directory import ProcessDirectory
from .process_format import (
    ALL_JOBS,
    JOB_LIST_LOST,
    Heartbeat,
    JobList,
    LongRun,
    Roster,
    Trouble,
    heartbeat_in,
    job_list_in,
)

_LONGEST_WITHOUT_READING = 10 * SECOND


class RunReports(NamedTuple):
    """What a heartbeat says of its process's runs."""

    long_runs: dict[str, LongRun]
    progress: dict[RunId, Progress]
    trouble: list[Trouble]


class HeartbeatWriter:
    """The writer of this process's heartbeat and job list. Only the poller's thread uses it."""

    def __init__(self, client: StoreClient, directory: ProcessDirectory, name: str) -> None:
        assert client.store.poll is not None
        self._client = client
        self._directory = directory
        self._name = name
        self._lifetime = max(client.lease_length, 3 * micros(client.store.poll))
        self._made_at = client.clock.monotonic_us()
        self._started: Micros | None = None
        self._jobs = JobList()
        self._notices: set[str] = set()
        self._written_at: Micros | None = None
        """When a poll last succeeded, on the monotonic clock."""
        self._returned_at: Micros = -NEVER
        """When a poll last succeeded after a gap in which others may have taken it for dead."""
        self._wall_offset: Micros = 0
        self._written_offset: Micros = 0
        """The wall clock's offset when a poll last succeeded, which shows a suspend since."""
        self._reads = 0
        self._emptied_at: Micros = 0
        self._heartbeat_was_missing = self._roster_was_missing = False
        self._take_new_id()

    def write(self, jobs: JobList, runs: RunReports) -> Collection[str]:
        """Write the heartbeat, and return the names of the jobs whose records have been changed."""
        if attrs.evolve(jobs, revision=self._jobs.revision) != self._jobs:
            self._jobs = attrs.evolve(jobs, revision=self._jobs.revision + 1)
        if self._write(runs) is False:
            self._note_if_emptied()
            # Others may have taken this process for dead, and may still be deleting its keys.
            old_id = self.id
            self._take_new_id()
            if self._write(runs):
                self._remove([old_id])  # The first write may have brought some of them back.
        notices, self._notices = self._notices, set()
        return notices

    def withdraw(self) -> None:
        """Remove this process from the store. If that fails, others do so once its time is up."""
        if self._written_at is not None and not self._client.pool.outage:
            self._remove([self.id])

    def _note_if_emptied(self) -> None:
        """Report a heartbeat that has vanished, unless others may have removed it as expired."""
        client, now = self._client, self._client.clock.monotonic_us()
        is_recent = now - (self._written_at or 0) < self._lifetime // 2
        is_recent &= now - self._returned_at > self._lifetime  # Their removal may come late.
        is_recent &= not client.clock.was_stepped(self._written_offset)
        if self._heartbeat_was_missing and (is_recent or self._roster_was_missing):
            self._emptied_at = client.store_clock.estimate()
            if not client.pool.was_replaced:
                client.log.emit(
                    "ERROR", "{error}", error=emptied_sentence(client.store, self._emptied_at)
                )

    def _take_new_id(self) -> None:
        self.id = secrets.token_hex(8)
        self._heartbeat = heartbeat_in(self._client.store, self.id)
        self._job_list = job_list_in(self._client.store, self.id)
        self._is_listed = self._has_heartbeat = self._has_failed = False
        self._read_at: Micros = 0
        self._written_revision: int | None = None

    def _write(self, runs: RunReports) -> bool | None:
        """Tell whether the heartbeat was still there, or return `None` if the store failed."""
        client, now = self._client, self._client.clock.monotonic_us()
        reads = self._must_read(now)
        beat = Change(self._heartbeat, lambda each, _: self._beat(each, runs), not reads)
        changes: list[Change[Any, Any]] = [beat]
        job_list = Change(self._job_list, self._write_jobs)
        if self._written_revision != self._jobs.revision:
            changes.append(job_list)
        if reads:
            changes += [
                Change(self._directory.roster, self._enrol),
                *self._directory.reads(self.id),
            ]
        client.apply_once(changes)
        if job_list.done and job_list.succeeded:
            self._written_revision = self._jobs.revision
        if not beat.succeeded:
            self._has_failed = True
            raise_faults([beat])
            return None
        if not beat.result:
            return False
        if JOB_LIST_LOST in self._notices:
            self._notices.remove(JOB_LIST_LOST)
            self._written_revision = None
        if self._has_failed:  # Notices may have been lost in the outage, so check every job.
            self._notices.add(ALL_JOBS)
        # After an outage or a freeze of our own, the others have had no chance to write either.
        was_present = self._written_at is None or now - self._written_at < self._lifetime
        if not was_present:
            self._returned_at = now
        self._has_heartbeat, self._has_failed, self._written_at = True, False, now
        self._written_offset = client.clock.wall_offset()
        if reads:
            self._read_at, self._reads = now, self._reads + 1
            self._note_listing()
            if was_present:
                self._remove_the_dead()
        return True

    def _must_read(self, now: Micros) -> bool:
        """Read now and then, to learn the store's time and to find the dead processes."""
        clock = self._client.clock
        was_suspended, self._wall_offset = clock.was_stepped(self._wall_offset), clock.wall_offset()
        is_due = now - self._read_at >= min(self._lifetime, _LONGEST_WITHOUT_READING)
        # A process that keeps crashing may not live until the next read, so it looks early.
        is_due |= self._reads == 1 and bool(self._directory.reads(self.id))
        return is_due or was_suspended or self._has_failed or not self._is_listed

    def _beat(self, heartbeat: Heartbeat, runs: RunReports) -> bool:
        if self._has_heartbeat and not heartbeat.name:
            self._heartbeat_was_missing = _is_missing(self._heartbeat)  # And not just damaged.
            return False
        now = self._client.store_clock.estimate()
        if self._started is None:
            self._started = now - (self._client.clock.monotonic_us() - self._made_at)
        self._notices.update(heartbeat.notices)
        heartbeat.name, heartbeat.started = self._name, self._started
        heartbeat.seen, heartbeat.until = now, now + self._lifetime
        heartbeat.revision = self._jobs.revision
        heartbeat.long_runs, heartbeat.progress, heartbeat.trouble = runs
        heartbeat.notices, heartbeat.emptied_at = [], self._emptied_at
        return True

    def _write_jobs(self, stored: JobList, now: Micros) -> None:
        stored.running, stored.others = self._jobs.running, self._jobs.others
        stored.ended_by, stored.revision = self._jobs.ended_by, self._jobs.revision
        stored.schedules = self._jobs.schedules

    def _enrol(self, roster: Roster, now: Micros) -> None:
        self._roster_was_missing = self._is_listed and _is_missing(self._directory.roster)
        if self.id not in roster.ids:
            if self._is_listed:  # Its job list may have been deleted with its entry.
                self._is_listed, self._written_revision = False, None
            roster.ids[self.id] = now + self._lifetime

    def _note_listing(self) -> None:
        roster = self._directory.roster.last_seen
        if not self._is_listed and roster and self.id in roster.value.ids:
            self._is_listed = True
            self._notices.add(ALL_JOBS)  # Unlisted, it got no notices, so check every job.

    def _remove_the_dead(self) -> None:
        if self._client.store_clock.may_take_over and (gone := self._directory.gone(self.id)):
            self._remove(gone)

    def _remove(self, ids: list[str]) -> None:
        with suppress(StoreUnavailable):
            self._directory.remove(ids)


def _is_missing(document: Document[Any]) -> bool:
    return document.last_seen is not None and document.last_seen.version is None


def emptied_sentence(store: Store, at: Micros) -> str:
    """Return what the log and `health()` say of a store that was emptied at that time."""
    return (
        f"The store {store} was emptied at about {as_datetime(at):%Y-%m-%d %H:%M:%S} UTC. Its "
        "calls and pauses are lost, and jobs start afresh. Give it a database that nothing clears "
        "or evicts from, unlike a cache's."
    )
