"""The one thread that notices steps of the wall clock, and bodies that ignore their time limit.

Threads wait on the monotonic clock, so a job that waits for 02:00 would not notice that the wall
clock was stepped. Instead of each job polling for that, the watchdog checks twice a second.
"""

from functools import partial

from .._base.clock import Clock, Waiter
from .._base.errors import SchedulerStateError
from .._base.helper_thread import HelperThread
from .._base.log import Log
from .._base.stacks import stacks_of
from .._base.time import NEVER, SECOND, Micros
from .._rules.record import Outcome
from .attempt import Attempt
from .events import Events, RunStuck

_TIME_TO_REACT = SECOND // 2


class Watchdog(HelperThread):
    """The thread that checks the wall clock and the attempts that have a time limit.

    Jobs add and remove themselves in its two collections without a lock, and it reads copies.
    """

    def __init__(self, clock: Clock, events: Events, log: Log) -> None:
        super().__init__("katalyst-watchdog", "watches the clock and time limits", clock, log)
        self.wall_clock_waiters: dict[Waiter, None] = {}
        """The waiters to wake when the wall clock is stepped."""
        self._timed_attempts: dict[Attempt, None] = {}
        self._next_check: Micros = 0
        self._events = events
        self._wall_offset = clock.wall_offset()

    def watch(self, attempt: Attempt) -> None:
        """Have an attempt's stack recorded at its time limit, and reported if it keeps running."""
        self._timed_attempts[attempt] = None
        # Only a limit of under half a second can fall before the next check.
        if attempt.limit < self._next_check:
            self.waiter.wake()

    def forget(self, attempt: Attempt) -> None:
        """Stop watching an attempt that has ended."""
        self._timed_attempts.pop(attempt, None)

    def limit_wait(self, until: Micros) -> Micros:
        """Shorten a wait if the wall clock was stepped since the last check.

        If the clock stepped back again before the next check, the watchdog would see no step, and
        nothing would wake the job to correct its wait.
        """
        if self._clock.was_stepped(self._wall_offset):
            return min(until, self._clock.monotonic_us() + self._clock.step_check_interval)
        return until

    def _work(self) -> Micros:
        interval = self._clock.step_check_interval
        if self._clock.was_stepped(self._wall_offset):
            self._wall_offset = self._clock.wall_offset()
            if interval != NEVER:  # A virtual clock wakes the jobs itself, in a fixed order.
                for waiter in self.wall_clock_waiters.copy():
                    waiter.wake()
        self._report_stuck(now := self._clock.monotonic_us())
        if interval == NEVER:
            return NEVER
        # Set this before copying the attempts. A new attempt is then either in the copy, or `watch`
        # compares its limit with this time and wakes this thread.
        self._next_check = now + interval
        attempts = [each for each in self._timed_attempts.copy() if each.stack is None]
        expired = [each for each in attempts if each.limit <= now]
        if expired:
            for each, stack in zip(expired, stacks_of(e.thread_id for e in expired), strict=True):
                each.stack = each.stack or stack
        limits = [each.limit for each in attempts if each.limit > now]
        self._next_check = min([now + interval, *limits])
        return self._next_check

    def _report_stuck(self, now: Micros) -> None:
        late = [each for each in self._timed_attempts.copy() if each.limit + _TIME_TO_REACT <= now]
        for attempt in late:
            self._timed_attempts.pop(attempt, None)
        if stuck := [each for each in late if each.cause() is Outcome.TIMEOUT]:
            stacks = stacks_of(each.thread_id for each in stuck)
            for each, stack in zip(stuck, stacks, strict=True):
                # The stack is still unset if the watchdog woke too late to take it at the time
                # limit.
                each.stack = each.stack or stack
            emit = partial(self._emit, stuck, stacks, now)
            try:
                Waiter("katalyst-report").start(emit)  # A slow log sink must not delay the checks.
            except SchedulerStateError:
                emit()

    def _emit(self, stuck: list[Attempt], stacks: list[str], now: Micros) -> None:
        for attempt, stack in zip(stuck, stacks, strict=True):
            self._events.emit(attempt.job, RunStuck(attempt.count, now - attempt.limit, stack))
