"""Finding out which run kills its process.

When a process dies, all its runs are lost together, and they all start again together. The one that
caused it would take the others with it five times, until all were given up. So a run that has been
lost twice is a *suspect*, and suspects take turns. Losing one that has not begun is no death.
"""

import threading

from .._base.clock import Clock
from .._base.time import MINUTE, Micros

_LONGEST_TURN = 10 * MINUTE
"""A suspect that has run for this long no longer keeps the others waiting."""


class Suspects:
    """The lock that lets a process's suspect runs take turns, one at a time."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._run: object = None
        self._turn_ends: Micros = 0

    def take_turn(self, run: object) -> bool:
        """Take the turn for a run unless another has it, and tell whether this run has it."""
        with self._lock:
            now = self._clock.monotonic_us()
            if self._run is None or now >= self._turn_ends:
                self._run, self._turn_ends = run, now + _LONGEST_TURN
            return self._run is run

    def end_turn(self, run: object) -> None:
        """End a run's turn, if it still has that."""
        with self._lock:
            if self._run is run:
                self._run = None
