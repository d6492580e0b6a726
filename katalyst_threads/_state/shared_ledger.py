"""The ledger of a job whose record is in a store: the claim protocol, seen from one process."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from .._base.errors import SchedulerConfigurationError, SchedulerError
from .._base.time import NEVER, SECOND, Micros
from .._schedule import rules
from .._schedule.record import FinishedRun, Lease, Record
from .._schedule.rules import Notes, Schedule
from .lease_renewer import LeaseRenewer
from .ledger import Claim, View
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
        self._key = renewer.client.store._key(f"{schedule.name}{schedule.trigger.identity()}")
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

    def claim(self, manual: bool, notes: Notes) -> Claim | Micros | None:
        released, self._released = self._released, None
        if released and not manual and (until := self._rest_after(released)):
            return until
        self._wall_offset = self._clock.wall_us() - self._clock.monotonic_us()
        try:
            (result, found), seen = self._change(
                lambda record, now: self._decide(record, now, manual)
            )
        except SchedulerError:
            return self._doubt(10 * RETRY if self.problem else RETRY)
        notes += found
        self._clear_pending_releases()
        now, offset, won = (
            self._clock.monotonic_us(),
            seen.now - seen.answered,
            isinstance(result, Lease),
        )
        if won and now - seen.asked > _STALL and not self.may_have_missed_ticks:
            return self._doubt(0)  # The decision is stale, so make it again.
        # An absence is over once the ticks that passed in it have been judged.
        self.may_have_missed_ticks &= manual or (seen.record.holder is not None and not won)
        self._offset, self._expected, self._brings_pause = offset, NEVER, False
        if not isinstance(result, Lease):
            self._expected = NEVER if result is None else result
            return None if result is None else result - offset
        self._token = secrets.token_hex(8)
        scheduled = now + offset if result.tick is None else result.tick
        number = seen.record.tally.runs + 1
        self._held = Claim(result, number, scheduled, now + offset, now, self._trusted_until(seen))
        self._renewer.hold(self._renew)
        return self._held

    def release(self, claim: Claim, entry: FinishedRun | None) -> None:
        self._renewer.drop(self._renew)
        self._held, now = None, self._clock.monotonic_us()
        self._owe(claim.holder.token, claim.started + now - claim.began, entry)
        with suppress(SchedulerError):  # Then the next claim carries it.
            self._released = self._change(self._pay, guess=self.seen)[1].record
            self._clear_pending_releases()
        self.may_have_missed_ticks |= self._in_debt or self._clock.monotonic_us() - now > _STALL

    def set_paused(self, paused: bool) -> None:
        self._brings_pause = False
        self._change(
            lambda record, now: rules.set_paused(record, self.schedule, now, paused), insist=True
        )

    def view(self, refresh: bool) -> View:
        seen = self.seen
        if refresh:
            with suppress(SchedulerError):
                _, seen = self._change(lambda record, now: None)
        if seen is None:
            return View(Record(), self._clock.wall_us(), 0)
        return View(seen.record.copy(), seen.now + self._clock.monotonic_us() - seen.answered, 0)

    def end(self) -> None:
        if self._in_debt and not self.problem:
            with suppress(SchedulerError):
                self._change(self._pay, insist=True)
                self._clear_pending_releases()

    def _decide(
        self, record: Record, now: Micros, manual: bool
    ) -> tuple[Lease | Micros | None, Notes]:
        notes: Notes = []
        schedule, lease = self.schedule, self._renewer.lease
        self._pay(record, now)
        record.tally.paused |= self._brings_pause
        step_back = 0 if self._offset is None else self._offset + self._clock.monotonic_us() - now
        rules.meet_step_back(record, schedule, now, step_back, lease, notes)
        self.may_have_missed_ticks |= max(now - self._expected, -step_back) > _ASLEEP
        return rules.claim(
            record, schedule, now, self._token, lease, manual, self.may_have_missed_ticks, notes
        ), notes

    def _rest_after(self, released: Record) -> Micros | None:
        """Work out the next wait from the record just written, which saves reading it back."""
        now = self._clock.monotonic_us()
        stepped = abs(self._clock.wall_us() - now - self._wall_offset) > SECOND // 10
        if stepped or self.may_have_missed_ticks or self._offset is None or released.anchor is None:
            return None
        tick = self.schedule.next_tick(released)
        if tick is None or tick <= now + self._offset:
            return None
        self._expected = tick + self.schedule.jitter_of(released, tick)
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
        token, lease = claim.holder.token, self._renewer.lease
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
