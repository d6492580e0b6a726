"""The places under a concurrency limit that processes share.

A *place* is the right to run one attempt. It is held on a lease, so that a dead process frees it.
The processes that wait are listed in order, or a busy one would take back every place it frees.
"""

import secrets
import threading
from functools import partial
from typing import Any, NamedTuple, Self

import attrs

from .._base.errors import show
from .._base.log import Log
from .._base.time import NEVER, SECOND, Micros
from .._shared.document import Change
from .._shared.json_format import Fields, fields_of, replaceable_document
from .._shared.lease_keeper import HeldLease
from .._shared.shared_store import SharedStore
from ..stores._store import key_in

LONGEST_CHECK_INTERVAL = SECOND // 2
_SHORTEST_CHECK_INTERVAL = SECOND // 100
_KEEPS_ITS_TURN_FOR = 6 * LONGEST_CHECK_INTERVAL


class Place(HeldLease):
    """A place that this process holds."""

    token = ""


class Waiting(NamedTuple):
    """The stored entry of a process that waits for a place."""

    until: Micros
    size: int
    """The limit's size, as that process has configured it."""


@attrs.define
class Places:
    """The stored state of a limit: its holders and its queue, each entry with an expiry time."""

    held: dict[str, Micros] = attrs.Factory(dict)
    waiting: dict[str, Waiting] = attrs.Factory(dict)
    """The processes that wait for a place, in order of arrival."""
    extended_at: Micros = 0
    """When an entry was last added or extended. If that is in the future, the clock moved back."""
    unknown: dict[str, Any] = attrs.Factory(dict)

    def copy(self) -> Self:
        return attrs.evolve(self, held=self.held.copy(), waiting=self.waiting.copy())

    def follow_step_back(self, now: Micros) -> None:
        """If the clock has stepped back, move each entry's expiry back by as much.

        Otherwise a dead process's entries would last longer by the size of the step.
        """
        if (step := self.extended_at - now) > SECOND:
            self.held = {token: until - step for token, until in self.held.items()}
            self.waiting = {
                key: Waiting(each.until - step, each.size) for key, each in self.waiting.items()
            }
            self.extended_at = now

    def has_room_for(self, process: str, size: int) -> bool:
        """Tell whether a place is left for `process`, after those ahead of it in the queue.

        A process ahead counts only if its own `size` would let it take a place.
        """
        taken = len(self.held)
        for other, waiting in self.waiting.items():
            if other == process:
                break
            taken += taken < waiting.size
        return taken < size


class SharedPlaces:
    """This process's access to one limit in the store. One thread at a time calls `take`."""

    def __init__(self, shared: SharedStore, name: str, process: str, log: Log) -> None:
        self._keeper = shared.keeper
        self._client = shared.client
        key = key_in(self._client.store, f"\tlimit\t{name}")
        self._document = replaceable_document(key, Places, _places_from, _fields_of_places)
        self._name = name
        self._id = f"{process}/{secrets.token_hex(6)}/"
        self._log = log
        self._logged_damage = False
        self._holders: set[str] | None = None
        self._holders_since = self._client.clock.monotonic_us()
        self._lock = threading.Lock()
        """Guards `_ours`, and the calls of the lease keeper's `hold` and `drop`."""
        self._ours: dict[str, Place] = {}
        """The places that this process holds or is taking, by token.

        Any other stored place with this process's id is left over from a write that failed.
        """

    def take(self, place: Place, size: int) -> bool:
        """Take a place if it is this process's turn, or else join or stay in the stored queue."""
        place.token = self._id + secrets.token_hex(4)
        with self._lock:
            self._ours[place.token] = place
        self._client.apply([change := Change(self._document, partial(self._take, place, size))])
        taken = change.succeeded and change.result
        if taken:
            place.expires = self._keeper.trusted_until(change.snapshot.time)
        with self._lock:
            if not taken:
                del self._ours[place.token]
            if taken or change.unconfirmed:
                self._keeper.hold(self, place.expires)
        self._log_new_damage()
        return taken

    def waiting(self) -> list[str]:
        """List the processes that wait, in order, as last seen."""
        seen = self._document.last_seen
        return list(seen.value.waiting) if seen else []

    def next_check(self) -> Micros:
        """Return when to call `take` again, on the monotonic clock.

        A place stands empty until the first in line asks, so that one asks most often. All ask less
        often the longer the same runs have held the places.
        """
        seen = self._document.last_seen
        waiting = self.waiting()
        now = self._client.clock.monotonic_us()
        if (holders := set(seen.value.held) if seen else None) != self._holders:
            self._holders, self._holders_since = holders, now
        ahead = waiting.index(self._id) if self._id in waiting else len(waiting)
        soonest = _SHORTEST_CHECK_INTERVAL * (1 + 2 * ahead)
        return now + min(max(soonest, (now - self._holders_since) // 8), LONGEST_CHECK_INTERVAL)

    def give_back(self, place: Place) -> None:
        """Free a place. If that fails, the next renewal does it."""
        with self._lock:
            del self._ours[place.token]
        self._client.apply([Change(self._document, self._drop_unheld, skip_read=True)])

    def stop_waiting(self) -> None:
        """Give up this process's turn."""
        seen = self._document.last_seen
        if seen and self._id in seen.value.waiting and not self._client.pool.outage:
            self._client.apply([Change(self._document, self._leave, skip_read=True)])

    def renewal(self) -> Change[Places, list[tuple[Place, bool]]]:
        return Change(self._document, self._renew, urgent=True)

    def after_renewal(self, change: Change[Places, list[tuple[Place, bool]]]) -> None:
        for place, is_ours in change.result:
            self._keeper.note_renewal(place, is_ours, change.snapshot.time)
        with self._lock:
            seen = self._document.last_seen
            if not (self._ours or (seen and self._stored_as_ours(seen.value))):
                self._keeper.drop(self)

    def _take(self, place: Place, size: int, places: Places, now: Micros) -> bool:
        places.follow_step_back(now)
        self._drop_unheld(places, now)
        if self._client.store_clock.may_take_over:
            places.held = {token: until for token, until in places.held.items() if now < until}
        places.waiting = {key: each for key, each in places.waiting.items() if now < each.until}
        if place.token in places.held or places.has_room_for(self._id, size):
            places.held[place.token], places.extended_at = now + self._client.lease_length, now
            self._leave(places, now)
            return True
        patience = min(_KEEPS_ITS_TURN_FOR, max(self._client.lease_length, SECOND))
        ours = places.waiting.get(self._id)
        if ours is None or ours.until - now <= patience * 2 // 3:
            places.waiting[self._id], places.extended_at = Waiting(now + patience, size), now
        return False

    def _renew(self, places: Places, now: Micros) -> list[tuple[Place, bool]]:
        places.follow_step_back(now)
        self._drop_unheld(places, now)
        held = [place for place in self._ours.copy().values() if place.expires != NEVER]
        for token in self._stored_as_ours(places):
            places.held[token], places.extended_at = now + self._client.lease_length, now
        return [(place, place.token in places.held) for place in held]

    def _drop_unheld(self, places: Places, now: Micros) -> None:
        for token in self._stored_as_ours(places):
            if token not in self._ours:
                del places.held[token]

    def _leave(self, places: Places, now: Micros) -> None:
        places.waiting.pop(self._id, None)

    def _stored_as_ours(self, places: Places) -> list[str]:
        return [token for token in places.held if token.startswith(self._id)]

    def _log_new_damage(self) -> None:
        if (damage := self._document.damage) and not self._logged_damage:
            template = "The jobs under the limit {} wait, as its record cannot be read: {error}"
            self._log.emit("ERROR", template, show(self._name), error=damage)
        self._logged_damage = bool(damage)


def _places_from(fields: Fields) -> Places:
    held = {token: int(until) for token, until in fields.pop("held").items()}
    waiting = {key: Waiting(int(until), int(size)) for key, until, size in fields.pop("waiting")}
    return Places(held, waiting, int(fields.pop("extended_at")), fields)


def _fields_of_places(places: Places) -> Fields:
    return fields_of(places) | {"waiting": [(key, *each) for key, each in places.waiting.items()]}
