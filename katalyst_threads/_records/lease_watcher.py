"""The thread that looks after a process's leases.

It renews the leases that this process holds, writes the releases that failed, and checks on the
leases of other processes that jobs here are waiting for. Each round is one batch, for any number of
jobs. It runs no user's code and never waits for the log, so neither can cost a run its lease.
"""

import threading
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Protocol

from .._base.time import NEVER, SECOND, Micros
from .._engine.ledger import Claim
from .._rules import rules
from .._rules.record import FinishedRun, Lease, Record
from .._shared.connection_pool import RETRY_INTERVAL
from .._shared.document import Change, Document, StoreTime
from .._shared.lease_keeper import RenewalTimer
from .._shared.store_client import StoreClient

_WOKEN_TOGETHER = 8


class Release(NamedTuple):
    """The arguments of `rules.release`."""

    token: str
    ended: Micros
    run: FinishedRun | None


class Renewable(Protocol):
    """What this process holds in one document."""

    def renewal(self) -> Change[Any, Any]:
        """Give the change that renews it."""

    def after_renewal(self, change: Change[Any, Any]) -> None:
        """Take note of that change, which has been made."""


class _Awaited(NamedTuple):
    token: str
    wake: Callable[[], None]


class HeldLease(NamedTuple):
    """A job's lease, as a `Renewable`."""

    renewer: "LeaseRenewer"
    document: Document[Record]
    claim: Claim
    wake: Callable[[], None]

    def renewal(self) -> Change[Record, bool]:
        return Change(self.document, self._renew, urgent=True)

    def after_renewal(self, change: Change[Record, bool]) -> None:
        self.renewer.timer.note_result(self.claim, change.result, change.snapshot.time)
        if not change.result:
            self.wake()

    def _renew(self, record: Record, now: Micros) -> bool:
        return rules.renew(record, self.claim.lease.token, now + self.renewer.client.lease_length)


class LeaseRenewer:
    """Jobs' threads tell it of their leases, and its own thread does the rest."""

    def __init__(self, client: StoreClient) -> None:
        self.client = client
        self.waiter = client.clock.waiter("katalyst-leases")
        self._clock = client.clock
        self._lock = threading.Lock()
        """Guards all that follows."""
        self._held: dict[Document[Any], Renewable] = {}
        self._awaited: dict[Document[Record], _Awaited] = {}
        self._freed: dict[Document[Record], _Awaited] = {}
        """Jobs to wake. Each wakes the next, or thousands would fight for the GIL at once."""
        self._pending_releases: dict[str, dict[Release, Document[Record]]] = {}
        """By key, so that a job which replaces another finds that one's."""
        self._check_at = NEVER
        self.timer = RenewalTimer(client.clock, client.lease_length, self.waiter)

    def hold(self, document: Document[Any], held: Renewable, expires: Micros) -> None:
        """Renew something until it is released or dropped."""
        with self._lock:
            self._held[document] = held
            self.timer.start(expires)

    def drop(self, document: Document[Any]) -> None:
        """Stop renewing something that needs no release."""
        with self._lock:
            self._held.pop(document, None)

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
        self.client.pool.keep_connections(True)
        while needed():
            renew = self.timer.is_due()
            if renew or self._clock.monotonic_us() >= self._check_at:
                self._do_round(renew)
            else:
                self.waiter.wait(min(self.timer.due_at, self._check_at), urgent=True)
        self.client.pool.keep_connections(False)

    def _do_round(self, renew: bool) -> None:
        with self._lock:
            held, awaited = self._held.copy() if renew else {}, self._awaited.copy()
            pending = {key: each.copy() for key, each in self._pending_releases.items()}
            self._check_at = NEVER
            if renew:
                self.timer.restart(any_held=bool(held))
        renewals = [each.renewal() for each in held.values()]
        releases = [
            Change(next(iter(each.values())), partial(apply_releases, list(each)))
            for each in pending.values()
        ]
        checks = [Change[Record, None](document, None) for document in awaited]
        self.client.apply_once([*renewals, *releases, *checks])
        for renewal in renewals:
            if renewal.error is None:
                held[renewal.document].after_renewal(renewal)
            else:
                with self._lock:
                    self.timer.retry_soon()
        for release in releases:
            if release.error is None:
                self.confirm(release.document.key, list(pending[release.document.key]))
            elif not release.document.damage:
                self.retry_releases()
        for check in checks:
            self._after_check(check, awaited[check.document])
        with self._lock:
            self._wake_freed(_WOKEN_TOGETHER)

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
