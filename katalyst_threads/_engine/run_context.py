"""What a body can know of its run, and how it learns that the run is cancelled."""

import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from .._base.errors import JobCancelled
from .._base.time import SECOND, Duration, micros
from .._base.time import duration as checked_duration
from .._base.validation import check_callable

if TYPE_CHECKING:
    from .._scheduler.scheduler import Scheduler
    from .attempt import Attempt

CURRENT_ATTEMPT: ContextVar["Attempt | None"] = ContextVar("katalyst_run", default=None)


class Run:
    """One run of a job, as `current_run()` returns it.

    Outside a job it has no name and is never cancelled, so a test can call a body directly.
    """

    __slots__ = ("_created",)

    def __init__(self) -> None:
        self._created = datetime.now(UTC)

    @property
    def name(self) -> str:
        """The job's name; empty outside a job."""
        return ""

    @property
    def count(self) -> int:
        """Which run of the job this is, from 1."""
        return 1

    @property
    def attempt(self) -> int:
        """Which attempt of the run this is, from 1. Only `retry` makes more than one."""
        return 1

    @property
    def key(self) -> str | None:
        """The key of the call, if this is a run of a task."""
        return None

    @property
    def args(self) -> tuple[Any, ...]:
        """The call's positional arguments, if this is a run of a task."""
        return ()

    @property
    def kwargs(self) -> dict[str, Any]:
        """The call's keyword arguments, if this is a run of a task."""
        return {}

    @property
    def headers(self) -> dict[str, Any]:
        """What `propagate` and `using(headers=...)` stored with the call, by name."""
        return {}

    @property
    def scheduler(self) -> "Scheduler | None":
        """The scheduler that is running the job; `None` outside a job."""
        return None

    @property
    def scheduled_at(self) -> datetime:
        """When the run was due, in UTC and without jitter. A manual run is due as it starts."""
        return self._created

    @property
    def cancelled(self) -> bool:
        """Whether the body should end as soon as it can.

        It turns true when the job is cancelled, replaced or stopped, when the time limit is
        reached, and when the lease is lost.
        """
        return False

    @property
    def remaining(self) -> timedelta | None:
        """The time left until `max_execution_time`, or `None` without one."""
        return None

    def raise_if_cancelled(self) -> None:
        """End the body here if the run is cancelled.

        Raises:
            JobCancelled: If `cancelled` is true.
        """
        if self.cancelled:
            raise JobCancelled(self.name)

    def on_cancel(self, callback: Callable[[], object]) -> AbstractContextManager[None]:
        """Break a blocking call if the run is cancelled inside the `with` block.

        Args:
            callback: Called without arguments, on another thread. It might shut a socket down or
                cancel a query. An error in it is logged.

        Raises:
            SchedulerConfigurationError: If `callback` cannot be called without arguments.

        Example:
            >>> with current_run().on_cancel(lambda: feed.shutdown(socket.SHUT_RDWR)):
            ...     feed.recv(4096)
        """
        check_callable(callback, "on_cancel: the callback")
        return nullcontext()


def current_run() -> Run:
    """Return the run that the calling code is part of.

    Example:
        >>> def export():
        ...     for page in pages(day=current_run().scheduled_at.date()):
        ...         current_run().raise_if_cancelled()
        ...         upload(page)
    """
    return current_attempt() or Run()


def current_attempt() -> "Attempt | None":
    """Return the attempt that the calling code is part of, unless it is outside a job."""
    attempt = CURRENT_ATTEMPT.get()
    return attempt if attempt and attempt.job.pid == os.getpid() else None


def sleep(duration: Duration) -> None:
    """Wait on the scheduler's clock, but no longer than the run lasts.

    Outside a job this is `time.sleep`.

    Args:
        duration: Seconds, or a `timedelta`.

    Raises:
        JobCancelled: As soon as the run is cancelled.
        SchedulerConfigurationError: If `duration` is negative, or is no duration.
    """
    span = micros(checked_duration(duration, "sleep: the duration"))
    if attempt := current_attempt():
        attempt.sleep(span)
    else:
        time.sleep(span / SECOND)
