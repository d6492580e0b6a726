"""What a job's thread and its runs know about the job, in one process."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum

import attrs

from .._base.clock import Waiter
from .._base.log import Log
from .._base.time import NEVER, Micros
from .._jobs.options import ScheduleConfig
from .._rules.schedule import Schedule
from .failure_log import FailureLog
from .settings import Settings

_JOB = "_katalyst_job"
"""The name of the thread attribute that holds the thread's job.

A `threading.local` would cost each job half a kilobyte more.
"""


class CancelReason(Enum):
    """What cancelled a job."""

    STOP = "stop()"
    HANDLE = "its handle"
    REPLACEMENT = "a job that replaces it"
    REPLACEMENT_AFTER_RUN = "a job that replaces it, and lets its run in flight finish"


@attrs.define
class Cancellation:
    """A job's cancellation. It takes no lock, so that a signal handler may cancel."""

    is_set: bool = False
    """Whether the job is cancelled, so that no further run begins."""
    at: Micros = NEVER
    """When its run in flight was first cancelled, on the monotonic clock."""
    interrupts: bool = False
    """Whether the first cause was a stop or a replacement, which repeats an `at_least_once` run."""
    by_user: bool = False
    """Whether this job in particular was cancelled or replaced, before or after `stop()`."""

    def cancel(self, reason: CancelReason, now: Micros) -> None:
        """Cancel the job and its run in flight. Threads that wait see it once they are woken."""
        if reason is not CancelReason.STOP:
            self.by_user = True
        if self.at == NEVER and reason is not CancelReason.REPLACEMENT_AFTER_RUN:
            self.interrupts = reason is not CancelReason.HANDLE
            self.at = now
        self.is_set = True


class JobContext:
    """A job's options, cancellation and waiters. It takes no lock, because `stop()` uses it."""

    __slots__ = (
        "cancellation",
        "clock",
        "config",
        "failure_log",
        "has_succeeded",
        "log",
        "name",
        "other_waiters",
        "pid",
        "schedule",
        "settings",
        "waiter",
    )

    def __init__(
        self,
        config: ScheduleConfig,
        schedule: Schedule | None,
        settings: Settings,
        cancellation: Cancellation,
        log: Log,
    ) -> None:
        self.name = config.task_name
        self.config = config
        self.schedule = schedule
        self.settings = settings
        self.clock = settings.clock
        self.log = log
        self.pid = os.getpid()
        self.cancellation = cancellation
        self.failure_log = FailureLog(self.name, log, self.clock, is_of_task=schedule is None)
        self.has_succeeded = False
        self.waiter = settings.clock.waiter(self.name)
        """The waiter on which the job's own thread waits."""
        self.other_waiters: dict[Waiter, None] = {}
        """The waiters of other threads that wait for the job, as in `join` or `on_cancel`."""

    @property
    def must_repeat_if_cancelled(self) -> bool:
        """Whether a run that the job's cancellation cuts short is to be run again."""
        return self.config.at_least_once and self.cancellation.interrupts

    @property
    def keep(self) -> Micros | None:
        """How long the job's finished work is remembered, if it is."""
        return self.settings.keep_of(self.config)

    def goes_straight_on(self) -> bool:
        """Tell whether the next claim follows the release of a run at once."""
        return not (self.cancellation.is_set or self.settings.listeners)

    def makes_retries(self) -> bool:
        """Tell whether a call that fails on this thread gets the attempts that it has left."""
        return True

    def follows_transactions(self) -> bool:
        """Tell whether the thread's open transactions are the body's own."""
        return True

    def note_idle(self) -> None:
        """Tell the host that this thread is about to wait, or to end."""
        for on_idle in self.settings.on_idle:
            try:
                on_idle()
            except Exception as error:
                self.failure_log.failed("The framework's clean-up", error, None)

    def wake_all(self) -> None:
        """Wake every thread that waits for this job, so that it checks its condition again."""
        self.waiter.wake()
        self.wake_others()

    def wake_others(self) -> None:
        """Wake every thread that waits for this job, except the job's own thread."""
        for waiter in self.other_waiters.copy():
            waiter.wake()

    @contextmanager
    def waking(self, waiter: Waiter) -> Iterator[Waiter]:
        """Have `wake_all` and `wake_others` wake `waiter` too, for the duration of the block."""
        self.other_waiters[waiter] = None
        try:
            yield waiter
        finally:
            del self.other_waiters[waiter]

    def adopt_thread(self) -> None:
        """Mark the calling thread as this job's, so that it is never made to wait for the job."""
        setattr(threading.current_thread(), _JOB, self)


def job_of_this_thread(settings: Settings) -> JobContext | None:
    """Return the job that the calling thread works for, if its scheduler has these settings."""
    job: JobContext | None = getattr(threading.current_thread(), _JOB, None)
    return job if job and job.settings is settings and job.pid == os.getpid() else None


def settings_of_this_thread() -> Settings | None:
    """Return the settings of the scheduler that the calling thread works for, if any."""
    job: JobContext | None = getattr(threading.current_thread(), _JOB, None)
    return job.settings if job else None
