"""The ledger of a job whose record is in a store: the claim protocol, seen from one process."""

import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from .._base.clock import Deadline
from .._base.errors import SchedulerConfigurationError, SchedulerError
from .._base.time import NEVER, SECOND, Micros
from .._schedule import rules
from .._schedule.decisions import Decision, Finished, Start, WaitUntil
from .._schedule.record import FinishedRun, Record
from .._schedule.rules import Claimant, Schedule
from ..stores._store import key_in
from .lease_renewer import LeaseRenewer
from .ledger import Claim, Ledger, LedgerView
from .store_client import RETRY, Snapshot

T = TypeVar("T")

_STALL = SECOND
"""A request that takes this long was an outage."""
_ASLEEP = 5 * SECOND
"""A process that wakes this late was frozen or suspended."""


class SharedLedger:
    """A record that other processes change too. Every job follows the store's clock here."""

    follows_wall_clock = True

    def __init__(
        self, schedule: Schedule, renewer: LeaseRenewer, wake: Callable[[], None], paused: bool
    ) -> None:
        self.schedule = schedule
        self.may_have_missed_ticks = True
        self.problem: str | None = None
        self.seen: Snapshot | None = None
        self._renewer = renewer
        self._client = renewer.client
        self._clock = renewer.client.clock
        self._wake = wake
        self._key = key_in(renewer.client.store, schedule.name + schedule.trigger.key_suffix())
        self._token = secrets.token_hex(8)
        self._brings_pause = paused  # From the job in memory that it replaces.
        self._in_debt = False
        self._held: Claim | None = None
        self._released: Record | None = None
        self._expected: Micros = NEVER
        # How far the store's clock and the wall clock were from the monotonic at the last claim.
        self._offset: Micros | None = None
        self._wall_offset: Micros = 0

    def begin(self) -> None:
        pass  # The first claim anchors the schedule, on the store's clock.

    def note_delay(self) -> None:
        self.may_have_missed_ticks = True

    def claim(self, manual: bool) -> Claim | WaitUntil | Finished:
        released, self._released = self._released, None
        if released and not manual and (until := self._rest_after(released)):
            return WaitUntil(until)
        self._wall_offset = self._clock.wall_us() - self._clock.monotonic_us()
        try:
            decision, seen = self._change(lambda record, now: self._decide(record, now, manual))
        except SchedulerError:
            return WaitUntil(self._doubt(10 * RETRY if self.problem else RETRY))
        self._clear_pending_releases()
        now, offset = self._clock.monotonic_us(), seen.now - seen.answered
        won = isinstance(decision, Start)
        if won and now - seen.asked > _STALL and not self.may_have_missed_ticks:
            return WaitUntil(self._doubt(0), decision.events)  # It is stale, so decide again.
        self.may_have_missed_ticks &= manual or (seen.record.lease is not None and not won)
        self._offset, self._expected, self._brings_pause = offset, NEVER, False
        if isinstance(decision, Finished):
            return decision
        if isinstance(decision, WaitUntil):
            self._expected = decision.at
            return WaitUntil(decision.at - offset, decision.events)
        self._token, lease = secrets.token_hex(8), decision.lease
        scheduled = now + offset if lease.tick is None else lease.tick
        number, expires = seen.record.tally.runs + 1, self._trusted_until(seen)
        self._held = Claim(lease, decision.events, number, scheduled, now + offset, now, expires)
        self._renewer.hold(self._renew)
        return self._held

    def release(self, claim: Claim, entry: FinishedRun | None) -> None:
        self._renewer.drop(self._renew)
        self._held, now = None, self._clock.monotonic_us()
        self._owe(claim.lease.token, claim.started + now - claim.started_monotonic, entry)
        with suppress(SchedulerError):  # Then the next claim carries it.
            self._released = self._change(self._pay, guess=self.seen)[1].record
            self._clear_pending_releases()
        self.may_have_missed_ticks |= self._in_debt or self._clock.monotonic_us() - now > _STALL

    def set_paused(self, paused: bool) -> None:
        self._brings_pause = False
        self._change(
            lambda record, now: rules.set_paused(record, self.schedule, now, paused), insist=True
        )

    def refresh(self) -> None:
        with suppress(SchedulerError):
            self._change(lambda record, now: None)

    def view(self) -> LedgerView:
        record, now = Record(), self._clock.wall_us()
        if seen := self.seen:
            record, now = seen.record.copy(), seen.now + self._clock.monotonic_us() - seen.answered
        return LedgerView(
            record, now, 0, self.may_have_missed_ticks, self.problem, self._client.problem
        )

    def close(self) -> None:
        if self._in_debt and not self.problem:
            with suppress(SchedulerError):
                self._change(self._pay, insist=True)
                self._clear_pending_releases()

    def _decide(self, record: Record, now: Micros, manual: bool) -> Decision:
        self._pay(record, now)
        record.tally.paused |= self._brings_pause
        step_back = 0 if self._offset is None else self._offset + self._clock.monotonic_us() - now
        self.may_have_missed_ticks |= max(now - self._expected, -step_back) > _ASLEEP
        claimant = Claimant(
            self._token, self._renewer.lease, manual, self.may_have_missed_ticks, step_back
        )
        return rules.claim_on_wall_clock(record, self.schedule, now, claimant)

    def _rest_after(self, released: Record) -> Micros | None:
        """Work out the next wait from the record just written, which saves reading it back."""
        now = self._clock.monotonic_us()
        stepped = abs(self._clock.wall_us() - now - self._wall_offset) > SECOND // 10
        if stepped or self.may_have_missed_ticks or self._offset is None or released.anchor is None:
            return None
        tick = self.schedule.next_tick(released)
        if tick is None or tick <= now + self._offset:
            return None
        self._expected = self.schedule.start_of(released, tick)
        return self._expected - self._offset

    def _doubt(self, pause: Micros) -> Micros:
        """The token may hold a lease for a run that will not begin, so owe its tick back."""
        self.may_have_missed_ticks = True
        self._owe(self._token, 0, None)
        return self._clock.monotonic_us() + pause

    def _owe(self, token: str, ended: Micros, entry: FinishedRun | None) -> None:
        self._in_debt = True
        self._renewer.pending_releases.setdefault(self._key, {})[token] = (ended, entry)

    def _pay(self, record: Record, now: Micros) -> None:
        for token, (ended, entry) in self._renewer.pending_releases.get(self._key, {}).items():
            rules.release(record, token, ended, entry)

    def _clear_pending_releases(self) -> None:
        self._in_debt = False
        self._renewer.pending_releases.pop(self._key, None)

    def _renew(self) -> bool:
        if (claim := self._held) is None:
            return True
        token, lease = claim.lease.token, self._renewer.lease
        try:
            held, seen = self._change(
                lambda record, now: rules.renew(record, token, now + lease), insist=True
            )
        except SchedulerError:
            return self.problem is not None
        if not held:
            claim.expires = min(claim.expires, seen.answered)
            self._wake()
        elif self._clock.monotonic_us() < claim.expires:  # A run once cancelled stays so.
            claim.expires = self._trusted_until(seen)
        return True

    def _trusted_until(self, seen: Snapshot) -> Micros:
        return seen.asked + self._renewer.lease * 9 // 10

    def _change(
        self,
        decide: Callable[[Record, Micros], T],
        *,
        guess: Snapshot | None = None,
        insist: bool = False,
    ) -> tuple[T, Snapshot]:
        try:
            result, seen = self._client.change(self._key, decide, guess=guess, insist=insist)
        except SchedulerConfigurationError as error:
            name = self.schedule.name
            before, self.problem = self.problem, f'Job "{name}" cannot run: {error}'
            if before is None:
                self._client.log.emit("ERROR", "{error}", job=name, error=self.problem)
            raise SchedulerConfigurationError(self.problem) from None
        self.seen, self.problem = seen, None
        return result, seen


def refresh_ledgers(ledgers: Sequence[Ledger]) -> None:
    """Read the shared records, the stalest first, for two seconds at most."""
    shared, deadline = [each for each in ledgers if isinstance(each, SharedLedger)], Deadline(2)
    for ledger in sorted(shared, key=lambda each: each.seen.answered if each.seen else -1):
        if deadline.left():
            ledger.refresh()
