"""The one thread that notices steps of the wall clock, and bodies that ignore their time limit."""

from functools import partial

from .._base.clock import Clock, Waiter
from .._base.errors import SchedulerStateError
from .._base.log import Log, stacks_of
from .._base.time import NEVER, SECOND, Micros, format_approximate
from .._schedule.record import Outcome
from .run_context import Attempt

_STEP = SECOND // 10
_MOMENT = SECOND // 2


class Watchdog:
    """Looks twice a second, so that idle jobs need not, and a timed run costs no wake-up."""

    def __init__(self, clock: Clock, log: Log) -> None:
        self.waiter = clock.waiter("katalyst-watchdog")
        self.followers: dict[Waiter, None] = {}
        """The waiters of the jobs that follow the wall clock."""
        self.timed: dict[Attempt, None] = {}
        """The attempts in flight that have a time limit."""
        self._clock = clock
        self._log = log
        self._offset = self._read_offset()

    def trust(self, until: Micros) -> Micros:
        """Shorten a wait that was worked out during a step, which may be undone unnoticed."""
        if abs(self._read_offset() - self._offset) > _STEP:
            return min(until, self._clock.monotonic_us() + self._clock.step_poll)
        return until

    def look_and_wait(self) -> None:
        """Do one round of the watch."""
        if abs((offset := self._read_offset()) - self._offset) > _STEP:
            self._offset = offset
            if self._clock.step_poll != NEVER:  # A virtual clock wakes them itself, in order.
                for waiter in self.followers.copy():
                    waiter.wake()
        self._report_stuck(self._clock.monotonic_us())
        self.waiter.wait(self._clock.monotonic_us() + self._clock.step_poll)

    def _read_offset(self) -> Micros:
        return self._clock.wall_us() - self._clock.monotonic_us()

    def _report_stuck(self, now: Micros) -> None:
        stuck = [each for each in self.timed.copy() if each.limit + _MOMENT <= now]
        for attempt in stuck:
            self.timed.pop(attempt, None)
        if stuck := [each for each in stuck if each.cause(now) is Outcome.TIMEOUT]:
            report = partial(self._log_stacks, stuck, stacks_of(each.thread for each in stuck), now)
            try:
                Waiter("katalyst-report").start(report)  # A slow sink must not hold up the watch.
            except SchedulerStateError:
                report()

    def _log_stacks(self, stuck: list[Attempt], stacks: list[str], now: Micros) -> None:
        for attempt, stack in zip(stuck, stacks, strict=True):
            self._log.emit(
                "ERROR",
                'Job "{job}" is still running {} past its max_execution_time, and a thread cannot '
                "be killed. Break the call with on_cancel, or use in_subprocess. It is at:\n{}",
                format_approximate(now - attempt.limit),
                stack,
                job=attempt.name,
                run=attempt.count,
            )
