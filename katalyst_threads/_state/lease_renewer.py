"""The thread that looks after a process's leases.

It renews the leases that this process holds, writes the releases that failed, and checks on the
leases of other processes that jobs here are waiting for. Each round is one batch, for any number of
jobs. It runs no user's code and never waits for the log, so neither can cost a run its lease.
"""

import threading
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import NamedTuple

from .._base.time import NEVER, SECOND, Micros
from .._schedule import rules
from .._schedule.record import FinishedRun, Lease, Record
from .connection_pool import RETRY_INTERVAL
from .document import Change, Document, StoreTime
from .ledger import Claim
from .store_client import StoreClient

_WOKEN_TOGETHER = 8


class Release(NamedTuple):
    """The arguments of `rules.release`."""

    token: str
    ended: Micros
    run: FinishedRun | None


class _Held(NamedTuple):
    claim: Claim
    wake: Callable[[], None]


class _Awaited(NamedTuple):
    token: str
    wake: Callable[[], None]


class LeaseRenewer:
    """Jobs' threads tell it of their leases, and its own thread does the rest."""

    def __init__(self, client: StoreClient) -> None:
        self.client = client
        self.waiter = client.clock.waiter("katalyst-leases")
        self._clock = client.clock
        self._lock = threading.Lock()
        """Guards all that follows."""
        self._held: dict[Document[Record], _Held] = {}
        self._awaited: dict[Document[Record], _Awaited] = {}
        self._freed: dict[Document[Record], _Awaited] = {}
        """Jobs to wake. Each wakes the next, or thousands would fight for the GIL at once."""
        self._pending_releases: dict[str, dict[Release, Document[Record]]] = {}
        """By key, so that a job which replaces another finds that one's."""
        self._renew_at = self._check_at = NEVER

    def trusted_until(self, time: StoreTime) -> Micros:
        """Give when a run must stop, if its lease was last written on the basis of this read."""
        return time.asked + self.client.lease_length * 9 // 10

    def hold(self, document: Document[Record], claim: Claim, wake: Callable[[], None]) -> None:
        """Renew a lease until it is released. If it is lost, move `claim.expires` and wake."""
        with self._lock:
            self._held[document] = _Held(claim, wake)
            if self._renew_at == NEVER:
                self._renew_at = self._clock.monotonic_us() + self.client.lease_length // 3
                self.waiter.wake()

    def renewal(self, document: Document[Record], claim: Claim) -> Change[Record, bool]:
        """Give the change that renews a lease. Its result tells whether the lease is still ours."""
        return Change(document, partial(self._renew, claim), urgent=True)

    def release(self, document: Document[Record], release: Release) -> None:
        """Stop renewing a lease, and keep its release until a write of it is confirmed."""
        with self._lock:
            self._held.pop(document, None)
            self._pending_releases.setdefault(document.key, {})[release] = document

    def pending_releases(self, key: str) -> list[Release]:
        """List the releases that may not have been written. Writing one twice does no harm."""
        with self._lock:
            return list(self._pending_releases.get(key, ()))

    def confirm(self, key: str, releases: list[Release]) -> None:
        """Forget releases that are written."""
        with self._lock:
            pending = self._pending_releases.get(key, {})
            for release in releases:
                pending.pop(release, None)
            if not pending:
                self._pending_releases.pop(key, None)

    def retry_releases(self) -> None:
        """Go on trying to write the pending releases, for a job that has ended."""
        with self._lock:
            self._check_by(self._clock.monotonic_us() + RETRY_INTERVAL)

    def wake_when_free(
        self, document: Document[Record], lease: Lease, time: StoreTime, wake: Callable[[], None]
    ) -> None:
        """Call `wake` once another process's lease is released or has expired."""
        with self._lock:
            self._awaited[document] = _Awaited(lease.token, wake)
            self._check_by(_next_check(lease, time))

    def stop_waiting(self, document: Document[Record]) -> bool:
        """Undo `wake_when_free`, and tell whether the lease was still awaited."""
        with self._lock:
            self._freed.pop(document, None)
            self._wake_freed(1)
            return self._awaited.pop(document, None) is not None

    def serve(self, needed: Callable[[], bool]) -> None:
        """Look after leases, and keep the connections open, for as long as that is `needed`."""
        clock = self._clock
        self.client.pool.keep_connections(True)
        wall_offset = clock.wall_us() - clock.monotonic_us()
        while needed():
            now = clock.monotonic_us()
            # A step forward shortens every lease on a store that follows this machine's clock.
            before, wall_offset = wall_offset, clock.wall_us() - now
            renew = now >= self._renew_at or wall_offset - before > self.client.lease_length // 10
            if renew or now >= self._check_at:
                self._do_round(renew)
            else:
                self.waiter.wait(min(self._renew_at, self._check_at), urgent=True)
        self.client.pool.keep_connections(False)

    def _do_round(self, renew: bool) -> None:
        now = self._clock.monotonic_us()
        with self._lock:
            held, awaited = self._held.copy() if renew else {}, self._awaited.copy()
            pending = {key: each.copy() for key, each in self._pending_releases.items()}
            self._check_at = NEVER
            if renew:
                self._renew_at = now + self.client.lease_length // 3 if held else NEVER
        renewals = [self.renewal(document, each.claim) for document, each in held.items()]
        releases = [
            Change(next(iter(each.values())), partial(apply_releases, list(each)))
            for each in pending.values()
        ]
        checks = [Change[Record, None](document, None) for document in awaited]
        self.client.apply_once([*renewals, *releases, *checks])
        for renewal in renewals:
            self._after_renewal(renewal, held[renewal.document])
        for release in releases:
            if release.error is None:
                self.confirm(release.document.key, list(pending[release.document.key]))
            elif not release.document.damage:
                self.retry_releases()
        for check in checks:
            self._after_check(check, awaited[check.document])
        with self._lock:
            self._wake_freed(_WOKEN_TOGETHER)

    def _renew(self, claim: Claim, record: Record, now: Micros) -> bool:
        return rules.renew(record, claim.lease.token, now + self.client.lease_length)

    def _after_renewal(self, change: Change[Record, bool], held: _Held) -> None:
        claim, now = held.claim, self._clock.monotonic_us()
        if change.error is not None:
            with self._lock:
                soon = now + min(RETRY_INTERVAL, self.client.lease_length // 12)
                self._renew_at = min(self._renew_at, soon)
        elif not change.result:
            claim.expires = min(claim.expires, now)
            held.wake()
        elif now < claim.expires:  # A run that has been told of a lost lease stays cancelled.
            claim.expires = self.trusted_until(change.snapshot.time)

    def _after_check(self, change: Change[Record, None], awaited: _Awaited) -> None:
        with self._lock:
            if self._awaited.get(change.document) is not awaited:
                return
            if change.error is None:
                lease, time = change.snapshot.value.lease, change.snapshot.time
                if lease and lease.token == awaited.token and not self._has_expired(lease, time):
                    self._check_by(_next_check(lease, time))
                    return
            self._freed[change.document] = self._awaited.pop(change.document)

    def _wake_freed(self, count: int) -> None:
        for document in list(islice(self._freed, count)):
            self._freed.pop(document).wake()

    def _has_expired(self, lease: Lease, time: StoreTime) -> bool:
        return time.now >= lease.until and self.client.may_take_over

    def _check_by(self, when: Micros) -> None:
        if when < self._check_at:
            self._check_at = when
            self.waiter.wake()


def apply_releases(releases: list[Release], record: Record, now: Micros) -> None:
    """The rule that writes pending releases."""
    for release in releases:
        rules.release(record, *release)


def _next_check(lease: Lease, time: StoreTime) -> Micros:
    """Most runs are short, so check soon. The longer one has lasted, the less often we ask."""
    age, left = time.now - lease.started, lease.until - time.now
    interval = min(max(age, SECOND // 50), max(age // 8, SECOND // 2), SECOND)
    return time.answered + (min(interval, left) if left > 0 else interval)
