"""What a job's thread and its runs know about the job, in one process."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from .._base.clock import Waiter
from .._base.log import Log
from .._jobs.options import ScheduleConfig
from .._rules.rules import Schedule
from .cancellation import Cancellation
from .failure_log import FailureLog
from .settings import Settings

_JOB = "_katalyst_job"
"""An attribute of the thread. A `threading.local` would cost each job half a kilobyte more."""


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
        self.failure_log = FailureLog(self.name, log, self.clock)
        self.has_succeeded = False
        self.waiter = settings.clock.waiter(self.name)
        """Where the job's own thread waits."""
        self.other_waiters: dict[Waiter, None] = {}
        """Where other threads wait for the job: in `join`, `on_cancel` or `sleep`, for instance."""

    @property
    def must_repeat_if_cancelled(self) -> bool:
        """Whether a run that the job's cancellation cuts short is to be run again."""
        return self.config.at_least_once and self.cancellation.interrupts

    def goes_straight_on(self) -> bool:
        """Tell whether the next claim follows the release of a run at once."""
        return not (self.cancellation.is_set or self.settings.listeners)

    def wake_all(self) -> None:
        """Wake every thread that waits for this job, so that it checks its condition again."""
        self.waiter.wake()
        self.wake_others()

    def wake_others(self) -> None:
        """Wake them all, except the job's own thread."""
        for waiter in self.other_waiters.copy():
            waiter.wake()

    @contextmanager
    def waking(self, waiter: Waiter) -> Iterator[Waiter]:
        """Count `waiter` among the other waiters, while the block lasts."""
        self.other_waiters[waiter] = None
        try:
            yield waiter
        finally:
            del self.other_waiters[waiter]

    def adopt_thread(self) -> None:
        """Mark the calling thread as this job's, so that it is never made to wait for the job."""
        setattr(threading.current_thread(), _JOB, self)


def job_of_this_thread(settings: Settings) -> JobContext | None:
    """Give the job that the calling thread works for, if its scheduler has these settings."""
    job: JobContext | None = getattr(threading.current_thread(), _JOB, None)
    return job if job and job.settings is settings and job.pid == os.getpid() else None


def settings_of_this_thread() -> Settings | None:
    """Give the settings of the scheduler that the calling thread works for, if any."""
    job: JobContext | None = getattr(threading.current_thread(), _JOB, None)
    return job.settings if job else None
