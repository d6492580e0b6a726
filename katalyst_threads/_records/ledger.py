"""The ledger of a job whose record is in a store: the claim protocol, as one process sees it.

Any write may have been made although no reply came. So every claim has a token of its own, and a
claim that is in doubt is released again, which makes its tick due once more. Releases are kept
until one is confirmed, and are written before any later claim.
"""

import secrets
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from .._base.time import NEVER, SECOND, Micros
from .._engine.job_context import JobContext
from .._engine.ledger import OVERSLEPT, Claim, Ending, Found, Work, is_unfinished_in
from .._rules import rules, waits
from .._rules.decisions import Decision, Finished, RunLost, Start, WaitUntil
from .._rules.record import SUCCESS, FinishedRun, Lease, Record
from .._rules.rules import Claimant
from .._shared.document import Change, raise_faults
from .._shared.lease_keeper import LeaseKeeper, Renewable
from .._shared.stored_failures import save_failures
from .lease_watcher import LeaseWatcher
from .releases import PendingReleases, Release, apply_releases
from .shared_record import JobLease, SharedRecord
from .unconfirmed_events import UnconfirmedEvents

_STALL = SECOND
"""How long a request may take before the delay is treated as an outage."""


class JobLeases(NamedTuple):
    """What the ledgers of a process's jobs share."""

    process: str
    keeper: LeaseKeeper[Renewable]
    releases: PendingReleases
    watcher: LeaseWatcher


class RecordLedger:
    """The `Ledger` of a record that other processes change too. It follows the store's clock."""

    follows_wall_clock, stores_retries, give_up_ends_job = True, False, True

    def __init__(self, record: SharedRecord, leases: JobLeases, thread: JobContext) -> None:
        self._record = record
        self._schedule = record.schedule
        self._client = record.client
        self._document = record.document
        self._process, self._keeper, self._releases, self._watcher = leases
        self._thread = thread
        self._clock = thread.clock
        self._is_new = True
        self._running: tuple[Claim, JobLease] | None = None
        self._started: Micros = 0
        """The start that the lease records for the run in flight, moved on by waits at the gate."""
        self._awaited: Lease | None = None
        self._just_released = False
        self._postponed_until: Micros = 0
        self._unconfirmed_events = UnconfirmedEvents()
        self._logged_problem = False
        self._expected: Micros = NEVER
        """When the thread should next wake, on the store's clock."""
        # The offsets of the store's clock and the wall clock from the monotonic, at the last claim.
        self._store_offset: Micros | None = None
        self._wall_offset: Micros = 0

    def begin(self) -> None:
        # The first claim begins the schedule.
        self._document.has_heartbeat = self._client.has_heartbeat

    def note_delay(self) -> None:
        self._record.may_have_missed_ticks = True

    def claim(self, manual: bool) -> Claim | WaitUntil | Finished:
        if self._clock.monotonic_us() < self._postponed_until:
            return WaitUntil(self._postponed_until)
        is_fresh, self._just_released = self._just_released or self._end_wait_for_lease(), False
        if is_fresh and not manual and (wait := self._wait_without_reading()):
            return wait
        self._wall_offset = self._clock.wall_offset()
        token = f"{self._process}/{secrets.token_hex(8)}"
        releases = self._releases.of(self._document)
        change = Change(self._document, partial(self._claim_rule, token, manual, releases))
        self._client.apply([change])
        self._log_new_problem()
        for result in change.unconfirmed_results:
            self._unconfirmed_events.keep(result.events)
        if not change.succeeded:
            return self._after_failed_claim(change, token)
        if releases:
            self._releases.confirm(self._document, releases)
        decision = self._after_claim(change, manual)
        for event in decision.events:
            if isinstance(event, RunLost):
                self._record.failures.add(event.run)
        self._save_failures()
        return decision

    def release(self, claim: Claim, ending: Ending | None) -> Found:
        assert self._running is not None
        (_, lease), self._running = self._running, None
        now, run = self._clock.monotonic_us(), ending.run if ending else None
        ended = claim.started + now - claim.started_monotonic
        if run and run.outcome is not SUCCESS:
            self._record.failures.add(run)
        run = run and run._replace(process=None, traceback=None)
        self._keeper.drop(lease)
        self._releases.add(self._document, Release(claim.token, ended, run))
        # If this write fails, the next claim writes the release.
        self._just_released = self._write_releases(skip_read=True)
        if not self._just_released or self._clock.monotonic_us() - now > _STALL:
            self._record.may_have_missed_ticks = True
        self._save_failures()
        return ()

    def holds_lease(self) -> bool:
        assert self._running is not None
        self._client.apply([change := self._running[1].renewal()])
        return not change.succeeded or change.result

    def may_retry(self) -> bool:
        return True

    def wait_for_retry(self, claim: Claim, failed: FinishedRun | None, until: Micros) -> None:
        self._change_lease(
            lambda record, _: waits.wait_for_retry(record, claim.token, failed, until)
        )

    def is_holder(self, claim: Claim) -> bool:
        lease = self._record.read().lease
        return lease is not None and lease.token == claim.token

    def is_unfinished(self, work: Work) -> bool:
        return is_unfinished_in(self._record.read(), work)

    def excuse(self, claim: Claim) -> bool:
        return not self._schedule.at_least_once or self._change_lease(
            lambda record, _: rules.set_excused(record, claim.token, True)
        )

    def begin_suspect(self) -> bool:
        assert self._running is not None
        token = self._running[0].token
        return self._change_lease(lambda record, _: rules.set_excused(record, token, False))

    def postpone(self, claim: Claim, delay: Micros) -> None:
        self.release(claim, None)
        self._postponed_until = self._clock.monotonic_us() + delay

    def enter_queue(self, claim: Claim, attempt: int) -> bool:
        return self._change_lease(lambda record, _: waits.enter_queue(record, claim.token, attempt))

    def leave_queue(self, claim: Claim, attempt: int, waited: Micros) -> Micros | None:
        # Before the first attempt the time is read again, as the clock may have been stepped.
        now = self._client.store_clock.estimate()
        started = self._started = now if attempt == 1 else self._started + waited
        may_begin = self._change_lease(
            lambda record, _: waits.leave_queue(record, claim.token, attempt, started)
        )
        return now if may_begin else None

    def close(self) -> None:
        self._watcher.stop_waiting(self._document)
        if self._running:  # The loop ended on an error. The body may have run.
            self.release(claim := self._running[0], claim.as_lost(self._clock.monotonic_us()))
        if not (self._document.damage or self._write_releases(urgent=True)):
            self._releases.write_later()
        self._save_failures()

    def _change_lease(self, rule: Callable[[Record, Micros], bool]) -> bool:
        self._client.apply([change := Change(self._document, rule, skip_read=True)])
        return change.succeeded and change.result

    def _claim_rule(
        self, token: str, manual: bool, releases: list[Release], record: Record, now: Micros
    ) -> Decision:
        apply_releases(releases, record, now)
        rules.release(record, token, now, None)  # In case an earlier try of this claim was written.
        record.tally.paused |= self._record.inherits_pause
        self._record.was_paused = record.tally.paused
        step_back = self._step_back(now)
        claimant = Claimant(
            token,
            self._client.lease_length,
            manual,
            may_have_missed_ticks=self._record.may_have_missed_ticks
            or self._overslept(now, step_back),
            clock_step_back=step_back,
            may_take_over=self._client.store_clock.may_take_over,
            is_new=self._is_new,
            replaces=self._record.replaces,
        )
        return rules.claim_on_wall_clock(record, self._schedule, now, claimant)

    def _step_back(self, now: Micros) -> Micros:
        """Return how far the store's clock has moved back since the last claim."""
        if self._store_offset is None:
            return 0
        return self._store_offset + self._clock.monotonic_us() - now

    def _overslept(self, now: Micros, step_back: Micros) -> bool:
        return max(now - self._expected, -step_back) > OVERSLEPT

    def _after_failed_claim(self, change: Change[Record, Decision], token: str) -> WaitUntil:
        if change.unconfirmed:
            # The claim may have been written although no reply came. A release makes its tick due
            # again.
            self._releases.add(self._document, Release(token, 0, None))
        raise_faults([change])
        self._record.may_have_missed_ticks = True
        return WaitUntil(self._clock.monotonic_us() + self._document.retry_interval)

    def _after_claim(
        self, change: Change[Record, Decision], manual: bool
    ) -> Claim | WaitUntil | Finished:
        decision, record, time = change.result, change.snapshot.value, change.snapshot.time
        decision.events = self._unconfirmed_events.settle(record, decision.events)
        self._record.inherits_pause = False
        self._is_new &= manual
        self._record.may_have_missed_ticks |= self._overslept(time.now, self._step_back(time.now))
        self._store_offset, self._expected = time.offset, NEVER
        if isinstance(decision, Start):
            if change.finished - time.asked > _STALL and not self._record.may_have_missed_ticks:
                # The store stalled, so the decision is out of date. Undo it and decide again.
                self._releases.add(self._document, Release(decision.lease.token, 0, None))
                self._record.may_have_missed_ticks = True
                return WaitUntil(0, decision.events)
            # The claim of a manual run has looked at no tick.
            self._record.may_have_missed_ticks &= decision.lease.tick is None
            return self._hold(decision, change)
        if record.lease:
            self._awaited = record.lease
            self._watcher.wake_when_free(self._document, record.lease, time, self._thread.wake_all)
            return WaitUntil(NEVER, decision.events)
        self._record.may_have_missed_ticks = False
        if isinstance(decision, WaitUntil):
            self._expected = decision.due = decision.at
            decision.at -= time.offset
        return decision

    def _hold(self, decision: Start, change: Change[Record, Decision]) -> Claim:
        lease, time, now = decision.lease, change.snapshot.time, self._clock.monotonic_us()
        held = JobLease(self._record, self._keeper, lease.token, self._thread.wake_all)
        held.expires = self._keeper.trusted_until(time)
        claim = Claim(
            decision.events,
            lease.token,
            number=change.snapshot.value.tally.runs + 1,
            tick=lease.tick,
            scheduled=now + time.offset if lease.tick is None else lease.tick,
            started=now + time.offset,
            started_monotonic=now,
            is_repeat=lease.is_repeat,
            lease=held,
            claimed_at=lease.started,
            is_suspect=change.snapshot.value.supplement.excused_token == lease.token,
        )
        self._running, self._started = (claim, held), lease.started
        self._keeper.hold(held, held.expires)
        return claim

    def _end_wait_for_lease(self) -> bool:
        """Tell whether the watcher has just seen another process release the lease."""
        lease, self._awaited = self._awaited, None
        if lease is None or self._watcher.stop_waiting(self._document):
            return False
        seen = self._document.last_seen
        if seen is None or seen.value.lease or self._client.pool.outage or self._document.damage:
            return False
        if self._clock.monotonic_us() - seen.time.answered > _STALL:
            return False
        ended = seen.value.scheduled_run_ended
        if lease.tick is not None and ended is not None and seen.time.now - ended < 2 * SECOND:
            # That process ran the job, so it was no downtime.
            self._record.may_have_missed_ticks = False
        return True

    def _wait_without_reading(self) -> WaitUntil | None:
        """Work out the next wait from the record as it has just been seen, to save a read."""
        now, seen = self._clock.monotonic_us(), self._document.last_seen
        stepped = self._clock.was_stepped(self._wall_offset)
        if (
            stepped
            or self._record.may_have_missed_ticks
            or self._store_offset is None
            or seen is None
        ):
            return None
        record = seen.value
        repeats = self._schedule.at_least_once and record.supplement.unfinished_tick is not None
        if repeats or record.supplement.run_requested or record.supplement.paused_ticks:
            return None
        tick = None if record.anchor is None else self._schedule.next_tick(record)
        if tick is None or tick <= now + self._store_offset:
            return None
        self._expected = self._schedule.start_of(record, tick)
        return WaitUntil(self._expected - self._store_offset, due=self._expected)

    def _write_releases(self, *, skip_read: bool = False, urgent: bool = False) -> bool:
        """Write this job's pending releases, and tell whether none is left."""
        if releases := self._releases.of(self._document):
            change = Change(self._document, partial(apply_releases, releases), skip_read, urgent)
            self._client.apply([change])
            if not change.succeeded:
                return False
            self._releases.confirm(self._document, releases)
        return True

    def _save_failures(self) -> None:
        """Save the details of failed runs, once the runs themselves are in the record."""
        seen = self._document.last_seen
        if self._record.failures.unsaved and seen and not self._releases.of(self._document):
            save_failures(
                self._client, [(self._record.failures, seen.value.tally, seen.value.anchor)]
            )

    def _log_new_problem(self) -> None:
        if (problem := self._record.problem) and not self._logged_problem:
            self._thread.log.emit("ERROR", "{error}", job=self._schedule.name, error=problem)
        self._logged_problem = bool(problem)
