"""Waking the jobs that share a tick a few at a time.

Every thread that wants the GIL wakes each 5 ms to ask for it. When two thousand timers fire in the
same instant, that asking takes all the processor's time, and the jobs start many seconds late. So
only the first few jobs of a tick set a timer. The rest queue, and each job wakes one as it leaves.
"""

import threading

import attrs

from .._base.clock import REAL_CLOCK, Clock, Waiter
from .._base.time import SECOND, Micros

_TIMERS_FOR_EACH_TICK = 8
_SAME_MOMENT = SECOND // 2


@attrs.define
class _Tick:
    """The jobs that wait for one instant: how many have a timer, and the rest in order."""

    timers: int = 0
    queue: dict[Waiter, None] = attrs.Factory(dict)


class WakeQueue:
    """The jobs that are waiting, by the instant at which they are due."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._ticks: dict[tuple[Micros, int], _Tick] = {}

    def wait(self, waiter: Waiter, until: Micros, due: Micros) -> None:
        """Wait like `waiter.wait(until)`, but wake in turn with the others of the same `due`."""
        if self._clock is not REAL_CLOCK:  # A virtual clock wakes one thread at a time anyway.
            waiter.wait(until)
            return
        # Shared jobs follow the store's clock and others this host's, so the same `due` can mean
        # two different moments.
        key = (due, until // _SAME_MOMENT)
        with self._lock:
            tick = self._ticks.get(key) or self._ticks.setdefault(key, _Tick())
            if has_timer := tick.timers < _TIMERS_FOR_EACH_TICK:
                tick.timers += 1
            else:
                tick.queue[waiter] = None
        if has_timer:
            waiter.wait(until)
        else:
            waiter.wait()
            with self._lock:
                if waiter in tick.queue:
                    # Still queued, so it was woken for another reason than its turn, such as a
                    # cancellation.
                    del tick.queue[waiter]
                    return
            # Wait out only a short remainder. A wake-up for another reason may have arrived
            # together with the turn, and a long wait would delay the reaction to it.
            if until - self._clock.monotonic_us() < SECOND // 10:
                waiter.wait(until)
        self._pass_turn(key, tick, until)

    def _pass_turn(self, key: tuple[Micros, int], tick: _Tick, until: Micros) -> None:
        with self._lock:
            # Near the tick, always wake the next job. A job that leaves early does so only if it
            # had the last timer, as nothing else would then wake the queue.
            if tick.queue and (tick.timers == 1 or until - self._clock.monotonic_us() < SECOND):
                del tick.queue[following := next(iter(tick.queue))]
                following.wake()
            else:
                tick.timers -= 1
                if not tick.timers:
                    del self._ticks[key]
