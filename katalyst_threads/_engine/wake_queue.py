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
        """Do as `waiter.wait(until)`, in turn with the others that have the same `due`."""
        if self._clock is not REAL_CLOCK:  # A virtual one wakes one thread at a time anyway.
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
                if waiter in tick.queue:  # It is not its turn, so the job itself was woken.
                    del tick.queue[waiter]
                    return
            # A long wait here could swallow a wake-up that came together with its turn.
            if until - self._clock.monotonic_us() < SECOND // 10:
                waiter.wait(until)
        self._pass_turn(key, tick, until)

    def _pass_turn(self, key: tuple[Micros, int], tick: _Tick, until: Micros) -> None:
        with self._lock:
            # A job that leaves early need wake another only if it had the last timer.
            if tick.queue and (tick.timers == 1 or until - self._clock.monotonic_us() < SECOND):
                del tick.queue[following := next(iter(tick.queue))]
                following.wake()
            else:
                tick.timers -= 1
                if not tick.timers:
                    del self._ticks[key]
