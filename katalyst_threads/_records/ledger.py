"""The ledger of a job whose record is in a store: the claim protocol, as one process sees it.

Any write may have been made although no reply came. So every claim has a token of its own, and a
claim that is in doubt is released again, which makes its tick due once more. Releases are kept
until one is confirmed, and are written before any later claim.
"""

import secrets
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import attrs

from .._base.errors import SchedulerConfigurationError, SchedulerError, SchedulerStateError
from .._base.log import Log
from .._base.time import NEVER, SECOND, Micros
from .._engine.ledger import OVERSLEPT, Claim, Ledger, LedgerView
from .._rules import rules
from .._rules.decisions import Decision, Finished, RunLost, Start, WaitUntil
from .._rules.record import SUCCESS, FinishedRun, Lease, Record
from .._rules.rules import Claimant, Schedule
from .._shared.batch import DocumentLocked
from .._shared.document import Change, Document
from .._shared.record_problem import record_problem
from .._shared.stored_failures import SharedFailures
from ..stores._store import key_in
from .lease_watcher import HeldLease, LeaseRenewer, Release, apply_releases
from .record_format import decode_with_progress, encode_with_progress
from .unconfirmed_events import UnconfirmedEvents

T = TypeVar("T")

_STALL = SECOND
"""A request that takes this long counts as an outage."""


class SharedLedger:
    """A record that other processes change too. Every job follows the store's clock here.

    The job's thread owns all of its state. Other threads only steer the job and view it, which
    they do through the store client and the document.
    """

    follows_wall_clock = True

    def __init__(
        self,
        schedule: Schedule,
        renewer: LeaseRenewer,
        process: str,
        log: Log,
        wake: Callable[[], None],
        *,
        paused: bool,
        replaces: bool = False,
    ) -> None:
        self.schedule = schedule
        self.client = renewer.client
        key = key_in(self.client.store, schedule.name + schedule.trigger.key_suffix())
        self.document = Document(
            key, partial(_decode, schedule), encode_with_progress, extra_key=f"{key}\tprogress"
        )
        self.failures = SharedFailures(self.client, key)
        self._process = process
        self._is_new = True
        self._replaces = replaces
        self._renewer = renewer
        self._clock = self.client.clock
        self._log = log
        self._wake = wake
        self._inherited_pause = paused
        """The job that this one replaces was paused, in memory. Only rules touch this."""
        self._saw_pause = False
        """The last claim found the job paused. Only rules write this."""
        self._may_have_missed_ticks = True
        self._claim: Claim | None = None
        self._awaited: Lease | None = None
        self._just_released = False
        self._unconfirmed_events = UnconfirmedEvents()
        self._logged_problem = False
        self._expected: Micros = NEVER
        """When the thread should next wake, on the store's clock."""
        # How far the store's clock and the wall clock were from the monotonic at the last claim.
        self._store_offset: Micros | None = None
        self._wall_offset: Micros = 0

    @property
    def paused(self) -> bool:
        seen = self.document.last_seen
        return bool(seen.value.tally.paused) if seen else self.schedule.starts_paused

    def begin(self) -> None:
        self.document.announced = self.client.announces  # The first claim begins the schedule.

    def note_delay(self) -> None:
        self._may_have_missed_ticks = True

    def claim(self, manual: bool) -> Claim | WaitUntil | Finished:
        is_fresh, self._just_released = self._just_released or self._end_wait_for_lease(), False
        if is_fresh and not manual and (wait := self._wait_without_reading()):
            return wait
        self._wall_offset = self._clock.wall_offset()
        token = f"{self._process}/{secrets.token_hex(8)}"
        releases = self._renewer.pending_releases(self.document.key)
        change = Change(self.document, partial(self._claim_rule, token, manual, releases))
        self.client.apply([change])
        self._log_new_problem()
        for result in change.unconfirmed_results:
            self._unconfirmed_events.keep(result.events)
        if change.error is not None:
            return self._after_failed_claim(change, token)
        if releases:
            self._renewer.confirm(self.document.key, releases)
        decision = self._after_claim(change, manual)
        for event in decision.events:
            if isinstance(event, RunLost):
                self.failures.add(event.run)
        self._save_failures()
        return decision

    def release(self, claim: Claim, run: FinishedRun | None) -> None:
        now, self._claim = self._clock.monotonic_us(), None
        ended = claim.started + now - claim.started_monotonic
        if run and run.outcome is not SUCCESS:
            self.failures.add(run)
        run = run and run._replace(process=None, traceback=None)
        self._renewer.release(self.document, Release(claim.lease.token, ended, run))
        self._just_released = self._write_releases(skip_read=True)  # Or the next claim writes it.
        if not self._just_released or self._clock.monotonic_us() - now > _STALL:
            self._may_have_missed_ticks = True
        self._save_failures()

    def holds_lease(self, claim: Claim) -> bool:
        change = HeldLease(self._renewer, self.document, claim, self._wake).renewal()
        self.client.apply([change])
        return change.error is not None or change.result

    def enter_queue(self, claim: Claim) -> bool:
        token, attempt = claim.lease.token, claim.attempt
        return self._change_lease(lambda record, _: rules.enter_queue(record, token, attempt))

    def leave_queue(self, claim: Claim, waited: Micros) -> bool:
        started = claim.lease.started + waited
        if claim.attempt == 1:  # The store's clock may have been stepped during the wait.
            started = claim.started = self.client.estimated_time()
        lease = (claim.lease.token, claim.attempt, started)
        claim.lease = attrs.evolve(claim.lease, started=started)
        return self._change_lease(lambda record, _: rules.leave_queue(record, *lease))

    def set_paused(self, paused: bool) -> None:
        def rule(record: Record, now: Micros) -> None:
            self._inherited_pause = False
            rules.set_paused(record, self.schedule, now, paused)

        self._steer(rule)

    def request_run(self) -> bool:
        """Store a request for an extra run. False if the job has ended in every process."""
        begun_before: int | None = None

        def rule(record: Record, now: Micros) -> bool:
            nonlocal begun_before
            if begun_before is None:
                begun_before = _runs_begun(record)
            elif _extra_run_began(record, after=begun_before):
                return True  # An earlier try was written, although no reply came.
            return rules.request_run(record, self.schedule)

        return self._steer(rule)

    def wake_if_steered(self) -> None:
        """Wake the job if its record, as just read, shows a resume or a request for a run."""
        seen = self.document.last_seen
        resumed = self._saw_pause and not (seen and seen.value.tally.paused)
        if resumed or (seen and seen.value.progress.run_requested):
            self._wake()

    def view(self) -> LedgerView:
        record, now = self.schedule.new_record(), self._clock.wall_us()
        if seen := self.document.last_seen:
            record, now = seen.value, seen.time.offset + self._clock.monotonic_us()
        problem, outage = self._problem(), self.client.pool.outage
        failures = self.failures.last_seen(record)
        failures.update(record.tally.history)
        missed = self._may_have_missed_ticks
        unannounced = bool(seen and not seen.announced)
        return LedgerView(
            record.copy(), failures, now, 0, missed, problem, outage, None, unannounced
        )

    def close(self) -> None:
        self._renewer.stop_waiting(self.document)
        if claim := self._claim:  # The loop ended on an error. The body may have run.
            self.release(claim, claim.as_lost(self._clock.monotonic_us()))
        if not (self.document.damage or self._write_releases(urgent=True)):
            self._renewer.retry_releases()
        self._save_failures()

    def _steer(self, rule: Callable[[Record, Micros], T]) -> T:
        self.client.apply([change := Change(self.document, rule, urgent=True)])
        if isinstance(change.error, SchedulerConfigurationError):
            raise SchedulerConfigurationError(self._problem())
        if isinstance(change.error, DocumentLocked):
            raise SchedulerStateError(self._problem())
        if change.error is not None:
            raise change.error
        return change.result

    def _change_lease(self, rule: Callable[[Record, Micros], bool]) -> bool:
        self.client.apply([change := Change(self.document, rule, skip_read=True)])
        return change.error is None and change.result

    def _claim_rule(
        self, token: str, manual: bool, releases: list[Release], record: Record, now: Micros
    ) -> Decision:
        apply_releases(releases, record, now)
        rules.release(record, token, now, None)  # In case an earlier try of this claim was written.
        record.tally.paused |= self._inherited_pause
        self._saw_pause = record.tally.paused
        step_back = self._step_back(now)
        claimant = Claimant(
            token,
            self.client.lease_length,
            manual,
            may_have_missed_ticks=self._may_have_missed_ticks or self._overslept(now, step_back),
            clock_step_back=step_back,
            may_take_over=self.client.may_take_over,
            is_new=self._is_new,
            replaces=self._replaces,
        )
        return rules.claim_on_wall_clock(record, self.schedule, now, claimant)

    def _step_back(self, now: Micros) -> Micros:
        """Give how far the store's clock has moved back since the last claim."""
        if self._store_offset is None:
            return 0
        return self._store_offset + self._clock.monotonic_us() - now

    def _overslept(self, now: Micros, step_back: Micros) -> bool:
        return max(now - self._expected, -step_back) > OVERSLEPT

    def _after_failed_claim(self, change: Change[Record, Decision], token: str) -> WaitUntil:
        if change.unconfirmed:
            # The claim may have been written all the same. A release lets its tick run again.
            self._renewer.release(self.document, Release(token, 0, None))
        if not isinstance(change.error, SchedulerError) and change.error is not None:
            raise change.error
        self._may_have_missed_ticks = True
        return WaitUntil(self._clock.monotonic_us() + self.document.retry_interval)

    def _after_claim(
        self, change: Change[Record, Decision], manual: bool
    ) -> Claim | WaitUntil | Finished:
        decision, record, time = change.result, change.snapshot.value, change.snapshot.time
        decision.events = self._unconfirmed_events.settle(record, decision.events)
        self._inherited_pause = False
        self._is_new &= manual
        self._may_have_missed_ticks |= self._overslept(time.now, self._step_back(time.now))
        self._store_offset, self._expected = time.offset, NEVER
        if isinstance(decision, Start):
            if change.finished - time.asked > _STALL and not self._may_have_missed_ticks:
                # The store stalled, so the decision is out of date. Undo it and decide again.
                self._renewer.release(self.document, Release(decision.lease.token, 0, None))
                self._may_have_missed_ticks = True
                return WaitUntil(0, decision.events)
            self._may_have_missed_ticks &= decision.lease.tick is None  # It looked at no tick.
            return self._hold(decision, change)
        if record.lease:
            self._awaited = record.lease
            self._renewer.wake_when_free(self.document, record.lease, time, self._wake)
            return WaitUntil(NEVER, decision.events)
        self._may_have_missed_ticks = False
        if isinstance(decision, WaitUntil):
            self._expected = decision.due = decision.at
            decision.at -= time.offset
        return decision

    def _hold(self, decision: Start, change: Change[Record, Decision]) -> Claim:
        lease, time, now = decision.lease, change.snapshot.time, self._clock.monotonic_us()
        self._claim = Claim(
            lease,
            decision.events,
            number=change.snapshot.value.tally.runs + 1,
            scheduled=now + time.offset if lease.tick is None else lease.tick,
            started=now + time.offset,
            started_monotonic=now,
            expires=self._renewer.timer.trusted_until(time),
        )
        held = HeldLease(self._renewer, self.document, self._claim, self._wake)
        self._renewer.hold(self.document, held, self._claim.expires)
        return self._claim

    def _end_wait_for_lease(self) -> bool:
        """Tell whether the renewer has just seen another process release the lease."""
        lease, self._awaited = self._awaited, None
        if lease is None or self._renewer.stop_waiting(self.document):
            return False
        seen = self.document.last_seen
        if seen is None or seen.value.lease or self.client.pool.outage or self.document.damage:
            return False
        if self._clock.monotonic_us() - seen.time.answered > _STALL:
            return False
        ended = seen.value.scheduled_run_ended
        if lease.tick is not None and ended is not None and seen.time.now - ended < 2 * SECOND:
            self._may_have_missed_ticks = False  # That process ran the job, so it was no downtime.
        return True

    def _wait_without_reading(self) -> WaitUntil | None:
        """Work out the next wait from the record as it has just been seen, to save a read."""
        now, seen = self._clock.monotonic_us(), self.document.last_seen
        stepped = self._clock.was_stepped(self._wall_offset)
        if stepped or self._may_have_missed_ticks or self._store_offset is None or seen is None:
            return None
        record = seen.value
        repeats = self.schedule.at_least_once and record.progress.unfinished_tick is not None
        if repeats or record.progress.run_requested:
            return None
        tick = None if record.anchor is None else self.schedule.next_tick(record)
        if tick is None or tick <= now + self._store_offset:
            return None
        self._expected = self.schedule.start_of(record, tick)
        return WaitUntil(self._expected - self._store_offset, due=self._expected)

    def _write_releases(self, *, skip_read: bool = False, urgent: bool = False) -> bool:
        """Write this job's pending releases, and tell whether none is left."""
        if releases := self._renewer.pending_releases(self.document.key):
            change = Change(self.document, partial(apply_releases, releases), skip_read, urgent)
            self.client.apply([change])
            if change.error is not None:
                return False
            self._renewer.confirm(self.document.key, releases)
        return True

    def _save_failures(self) -> None:
        """Save the details of failed runs, once the runs themselves are in the record."""
        seen = self.document.last_seen
        if self.failures.unsaved and seen and not self._renewer.pending_releases(self.document.key):
            self.failures.save(seen.value)

    def _problem(self) -> str | None:
        return record_problem(self.schedule.name, self.document, self._clock.monotonic_us())

    def _log_new_problem(self) -> None:
        if (problem := self._problem()) and not self._logged_problem:
            self._log.emit("ERROR", "{error}", job=self.schedule.name, error=problem)
        self._logged_problem = bool(problem)


def _runs_begun(record: Record) -> int:
    return record.tally.runs + bool(record.lease)


def _extra_run_began(record: Record, *, after: int) -> bool:
    """Tell whether a run for no tick is among those with a number above `after`."""
    if record.lease and record.lease.tick is None and _runs_begun(record) > after:
        return True
    # The history does not say which runs had a tick, but an extra run starts as it is scheduled.
    # So can a tick on a coarse clock, which is why the latest tick is left out.
    return any(
        run.number > after and run.scheduled == run.started != record.last_tick
        for run in record.tally.history
    )


def _decode(schedule: Schedule, text: str | None, progress: str | None) -> Record:
    return schedule.new_record() if text is None else decode_with_progress(text, progress)


def refresh_ledgers(ledgers: Sequence[Ledger]) -> set[str]:
    """Read the shared records together. Name those that could not be, and stay as last seen."""
    if not (shared := [each for each in ledgers if isinstance(each, SharedLedger)]):
        return set()
    client, reads = shared[0].client, [Change[Record, Any](each.document, None) for each in shared]
    client.apply(reads)
    seen = [(each.failures, each.document.last_seen) for each in shared]
    client.apply([read for own, at in seen if at for read in own.read_if_outdated(at.value)])
    return {each.schedule.name for each, read in zip(shared, reads, strict=True) if read.error}
