"""The ledger of a job whose record is in a store: the claim protocol, seen from one process."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from . import _rules
from ._errors import SchedulerConfigurationError, SchedulerError
from ._keeper import Keeper
from ._ledger import Claim, View
from ._link import RETRY, Seen
from ._record import Entry, Holder, Record
from ._rules import Notes, Schedule
from ._time import NEVER, SECOND, Micros

T = TypeVar("T")

_ASLEEP = 5 * SECOND


class SharedLedger:
    """A record that other processes change too. Every job follows the store's clock here."""

    follows_wall_clock = True

    def __init__(self, schedule: Schedule, keeper: Keeper, wake: Callable[[], None]) -> None:
        self.schedule = schedule
        self.absent = True
        self.problem: str | None = None
        self.seen: Seen | None = None
        self._keeper = keeper
        self._link = keeper.link
        self._clock = keeper.link.clock
        self._wake = wake
        self._key = keeper.link.store._key(f"{schedule.name}{schedule.trigger.identity()}")
        self._token = secrets.token_hex(8)
        self._in_doubt = False  # A claim was sent and not answered, so the token may hold a lease.
        self._held: Claim | None = None
        self._owed: tuple[str, Micros, Entry | None] | None = None
        self._released: Seen | None = None
        self._expected: Micros = NEVER
        self._offset: Micros | None = None

    def begin(self) -> None:
        pass  # The first claim anchors the schedule, on the store's clock.

    def claim(self, manual: bool, notes: Notes) -> Claim | Micros | None:
        released, self._released = self._released, None
        if released and not manual and (until := self._rest_after(released)):
            return until
        try:
            (result, found), seen = self._change(
                lambda record, now: self._decide(record, now, manual)
            )
        except SchedulerError:
            self.absent = self._in_doubt = True
            return self._clock.steady() + (10 * RETRY if self.problem else RETRY)
        notes += found
        self.absent = self._in_doubt = False
        self._owed, self._offset, self._expected = None, seen.now - seen.answered, NEVER
        if not isinstance(result, Holder):
            return None if result is None else self._expect(result, seen)
        self._token = secrets.token_hex(8)
        began = seen.answered - (seen.now - result.started)
        self._held = Claim(result, seen.record.tally.runs + 1, 0, began, self._trusted_until(seen))
        self._keeper.hold(self._renew)
        return self._held

    def release(self, claim: Claim, entry: Entry | None) -> None:
        self._keeper.drop(self._renew)
        self._held = None
        ended = claim.holder.started + self._clock.steady() - claim.began
        self._owed = (claim.holder.token, ended, entry)
        with suppress(SchedulerError):  # Then the next claim carries it.
            _, self._released = self._change(self._pay, guess=self.seen)
            self._owed = None

    def set_paused(self, paused: bool) -> None:
        self._change(
            lambda record, now: _rules.set_paused(record, self.schedule, now, paused), insist=True
        )

    def view(self, refresh: bool) -> View:
        seen = self.seen
        if refresh:
            with suppress(SchedulerError):
                _, seen = self._change(lambda record, now: None)
        if seen is None:
            return View(Record(), self._clock.wall(), 0)
        return View(seen.record.copy(), seen.now + self._clock.steady() - seen.answered, 0)

    def end(self) -> None:
        def settle(record: Record, now: Micros) -> None:
            self._pay(record, now)
            _rules.release(record, self._token, now, None)

        if self._owed or self._in_doubt:
            with suppress(SchedulerError):
                self._change(settle)

    def _decide(
        self, record: Record, now: Micros, manual: bool
    ) -> tuple[Holder | Micros | None, Notes]:
        notes: Notes = []
        schedule, lease = self.schedule, self._keeper.lease
        self._pay(record, now)
        step = 0 if self._offset is None else self._offset + self._clock.steady() - now
        _rules.meet_step_back(record, schedule, now, step, lease, notes)
        absent = self.absent or now - self._expected > _ASLEEP
        return _rules.claim(record, schedule, now, self._token, lease, manual, absent, notes), notes

    def _pay(self, record: Record, now: Micros) -> None:
        if self._owed:
            _rules.release(record, *self._owed)

    def _rest_after(self, released: Seen) -> Micros | None:
        """Work out the next wait from the record just written, which saves reading it back."""
        tick = self.schedule.next_tick(released.record) if released.record.anchor else None
        if tick is None or tick <= released.now + self._clock.steady() - released.answered:
            return None
        return self._expect(tick + self.schedule.jitter_of(released.record, tick), released)

    def _expect(self, instant: Micros, seen: Seen) -> Micros:
        self._expected = instant
        return seen.answered + instant - seen.now

    def _renew(self) -> bool:
        if (claim := self._held) is None:
            return True
        token, lease = claim.holder.token, self._keeper.lease
        try:
            held, seen = self._change(
                lambda record, now: _rules.renew(record, token, now + lease), insist=True
            )
        except SchedulerError:
            return self.problem is not None
        if not held:
            claim.expires = min(claim.expires, seen.answered)
            self._wake()
        elif self._clock.steady() < claim.expires:  # A run once cancelled stays so.
            claim.expires = self._trusted_until(seen)
        return True

    def _trusted_until(self, seen: Seen) -> Micros:
        return seen.asked + self._keeper.lease * 9 // 10

    def _change(
        self,
        decide: Callable[[Record, Micros], T],
        *,
        guess: Seen | None = None,
        insist: bool = False,
    ) -> tuple[T, Seen]:
        try:
            result, seen = self._link.change(self._key, decide, guess=guess, insist=insist)
        except SchedulerConfigurationError as error:
            name = self.schedule.name
            before, self.problem = self.problem, f'Job "{name}" cannot run: {error}'
            if before is None:
                self._link.log.emit("ERROR", "{error}", job=name, error=self.problem)
            raise SchedulerConfigurationError(self.problem) from None
        self.seen, self.problem = seen, None
        return result, seen
