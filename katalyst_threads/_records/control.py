"""Jobs whose record is in a store, as any thread sees and steers them."""

from collections.abc import Collection, Sequence
from functools import partial

from .._base.clock import Deadline
from .._base.log import Log
from .._base.time import SECOND, Micros
from .._base.zones import Zone
from .._engine.facts import JobFacts
from .._engine.job_context import JobContext
from .._engine.ledger import JobControl, Ledger
from .._engine.record_facts import add_next_run, add_record_facts
from .._engine.runtime import Gate
from .._jobs.job import Job, schedule_of
from .._rules import pauses, rules
from .._rules.failures import Failures
from .._rules.record import Record, Tally
from .._rules.schedule import Schedule
from .._shared.document import Change, Document, Snapshot
from .._shared.shared_store import SharedStore
from .._shared.stored_failures import StoredFailures
from ..stores._store import key_in
from .lease_watcher import LeaseWatcher
from .ledger import JobLeases, RecordLedger
from .record_format import decode_with_supplement, encode_with_supplement
from .releases import PendingReleases
from .shared_record import JobLease, SharedRecord


class RecordSource:
    """The `Source` of the jobs whose record is in the store."""

    is_shared, helpers = True, ()

    def __init__(self, shared: SharedStore, zone: Zone, process: str) -> None:
        self._client = shared.client
        self._outbox = shared.outbox
        self._zone = zone
        self._leases = JobLeases(
            process, shared.keeper, PendingReleases(shared), LeaseWatcher(shared)
        )

    def open(self, job: Job, starts_paused: bool, replaces: JobControl | None) -> JobControl:
        schedule = schedule_of(job, self._zone, starts_paused)
        key = key_in(self._client.store, schedule.name + schedule.trigger.key_suffix())
        document = Document(
            key, partial(_decode, schedule), encode_with_supplement, extra_key=f"{key}\tprogress"
        )
        record = SharedRecord(
            self._client,
            schedule,
            document,
            StoredFailures(key),
            replaces=replaces is not None,
            inherits_pause=bool(replaces and replaces.paused and not replaces.is_shared),
        )
        return RecordControl(record, self._leases)

    def refresh(self, controls: Sequence["RecordControl"]) -> set[str]:
        records = [each.record for each in controls]
        self._client.apply(reads := [each.document.read() for each in records])
        self._client.recheck_locks(each.document for each in records)
        seen = [
            (each.failures, each.document.last_seen.value)
            for each in records
            if each.document.last_seen
        ]
        self._client.apply(
            [
                read
                for own, record in seen
                for read in own.read_if_outdated(record.tally, record.anchor)
            ]
        )
        return {
            each.schedule.name
            for each, read in zip(records, reads, strict=True)
            if not read.succeeded
        }

    def poll(self, controls: Sequence["RecordControl"], changed: Collection[str]) -> bool:
        # A job that has not read its record yet will find the change by itself.
        steered = [
            e for e in controls if e.schedule.name in changed and e.record.document.last_seen
        ]
        self._client.apply_once(reads := [each.record.document.read() for each in steered])
        for control in steered:
            control.wake_if_steered()
        return not any(read.store_failed for read in reads)

    def excuse_runs(self, deadline: Deadline) -> None:
        leases = [each for each in self._leases.keeper.held() if isinstance(each, JobLease)]
        if changes := [change for each in leases if (change := each.excuse())]:
            self._outbox.send_and_wait(partial(self._client.apply, changes), deadline)

    def close(self, deadline: Deadline) -> None:
        pass

    def warn_of_dropped_work(self, log: Log) -> None:
        pass


class RecordControl:
    """The `JobControl` of a job whose record is in the store."""

    threads, is_shared = 1, True

    def __init__(self, record: SharedRecord, leases: JobLeases) -> None:
        self.record = record
        self.schedule = record.schedule
        self._client = record.client
        self._leases = leases

    @property
    def paused(self) -> bool:
        seen = self.record.document.last_seen
        return bool(seen.value.tally.paused) if seen else self.schedule.starts_paused

    def ledger(self, thread: JobContext, gate: Gate | None) -> Ledger:
        self._thread = thread
        return RecordLedger(self.record, self._leases, thread)

    def set_paused(self, paused: bool) -> bool:
        def rule(record: Record, now: Micros) -> None:
            self.record.inherits_pause = False
            pauses.set_paused(record, self.schedule, now, paused)

        change = Change(self.record.document, rule, urgent=True, must_write=paused)
        self._client.apply_for_user(self.schedule.name, change)
        # Only a resume needs a notice: a job reads its record before each run, and so finds a
        # pause.
        return not paused

    def request_run(self) -> bool:
        begun_before: int | None = None

        def rule(record: Record, now: Micros) -> bool:
            nonlocal begun_before
            if begun_before is None:
                begun_before = _runs_begun(record)
            elif _extra_run_began(record, after=begun_before):
                return True  # An earlier try was written, although no reply came.
            return rules.request_run(record, self.schedule)

        change = Change(self.record.document, rule, urgent=True)
        return self._client.apply_for_user(self.schedule.name, change)

    def cancel_run(self, token: str | None) -> str | None:
        def rule(record: Record, now: Micros) -> str | None:
            nonlocal token  # After a conflict, the record may show a later run.
            found = rules.cancel_run(record, token)
            token = token or found
            return found

        change = Change(self.record.document, rule, urgent=True)
        return self._client.apply_for_user(self.schedule.name, change)

    def wake_if_steered(self) -> None:
        """Wake the job if its record, as just read, shows a resume or a request for a run."""
        seen = self.record.document.last_seen
        resumed = self.record.was_paused and not self.paused
        if resumed or (seen and seen.value.supplement.run_requested):
            self._thread.wake_all()

    def counts(self) -> tuple[Tally, Failures]:
        record, failures = self._copy(self.record.document.last_seen)
        return record.tally, failures

    def add_facts(self, facts: JobFacts) -> None:
        client, seen = self._client, self.record.document.last_seen
        record, facts.failures = self._copy(seen)
        facts.now = (
            seen.time.offset + client.clock.monotonic_us() if seen else client.clock.wall_us()
        )
        facts.problem, facts.outage = self.record.problem, client.pool.outage
        add_record_facts(facts, record, self.schedule)
        if seen and not seen.has_heartbeat and record.anchor is not None:
            # Release 0248f89 writes no heartbeat, and neither does a process that does not poll.
            # So assume that such a process runs the job for as long as the job is not late.
            is_running = record.lease is not None and facts.now < record.lease.until
            is_on_time = facts.lateness < max(client.lease_length, 2 * SECOND)
            facts.is_run |= bool(record.tally.paused) or is_running or is_on_time
        add_next_run(facts, record, self.schedule, self.record.may_have_missed_ticks)

    def _copy(self, seen: Snapshot[Record] | None) -> tuple[Record, Failures]:
        record = seen.value.copy() if seen else self.schedule.new_record()
        failures = self.record.failures.last_seen(record.tally, record.anchor)
        failures.update(record.tally.history)
        return record, failures


def _decode(schedule: Schedule, text: str | None, supplement: str | None) -> Record:
    return schedule.new_record() if text is None else decode_with_supplement(text, supplement)


def _runs_begun(record: Record) -> int:
    return record.tally.runs + bool(record.lease)


def _extra_run_began(record: Record, *, after: int) -> bool:
    """Tell whether a manual run with a number above `after` has begun."""
    if record.lease and record.lease.tick is None and _runs_begun(record) > after:
        return True
    # The history does not mark manual runs, but their scheduled time equals their start. On a
    # coarse clock that can be true of a tick too, so the latest tick is excluded.
    return any(
        run.number > after and run.scheduled == run.started != record.last_tick
        for run in record.tally.history
    )
