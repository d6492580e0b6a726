"""Making threads wait in order, and wake without crowding each other."""

import threading
from collections import deque
from contextlib import AbstractContextManager

_WOKEN_TOGETHER = 4


class Turns:
    """A semaphore that is first come, first served.

    `threading.Semaphore` lets a thread that has just released it take it again, so a few busy
    threads can keep another waiting for ever.
    """

    def __init__(self, count: int) -> None:
        self._lock = threading.Lock()
        self._free = count
        self._waiting: deque[threading.Lock] = deque()

    def __enter__(self) -> None:
        with self._lock:
            if self._free:
                self._free -= 1
                return
            turn = threading.Lock()
            turn.acquire()
            self._waiting.append(turn)
        try:
            turn.acquire()
        except BaseException:  # Ctrl-C must not take a turn away for good.
            with self._lock:
                if turn in self._waiting:
                    self._waiting.remove(turn)
                    raise
            self.__exit__()
            raise

    def __exit__(self, *exc_info: object) -> None:
        with self._lock:
            if self._waiting:
                self._waiting.popleft().release()
            else:
                self._free += 1


class Latch:
    """A barrier that holds threads until a batch ends, then lets them go a few at a time.

    A thousand threads that were woken at once would spend seconds fighting for the GIL. So they
    queue on a few locks, and each wakes the next as it passes. Urgent ones have their own lock.
    """

    def __init__(self) -> None:
        self._locks: dict[int, threading.Lock] = {}
        self._waiting = 0

    def take_turn(self, urgent: bool = False) -> AbstractContextManager[object]:
        """Return what to wait on. The caller's lock must keep this from racing with `open`."""
        self._waiting += 1
        index = -1 if urgent else self._waiting % _WOKEN_TOGETHER
        if index not in self._locks:
            self._locks[index] = threading.Lock()
            self._locks[index].acquire()
        return self._locks[index]

    def open(self) -> None:
        """Let the threads go."""
        for lock in self._locks.values():
            lock.release()
