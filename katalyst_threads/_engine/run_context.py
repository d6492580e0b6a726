"""What a body can know of its run, and how it learns that the run is cancelled."""

import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from .._base.errors import JobCancelled, SchedulerConfigurationError
from .._base.time import SECOND, Duration, micros
from .._base.time import duration as checked_duration
from .._base.validation import check_callable, refuse
from .._jobs.reports import Progress

if TYPE_CHECKING:
    from .._scheduler.scheduler import Scheduler
    from .attempt import Attempt

CURRENT_ATTEMPT: ContextVar["Attempt | None"] = ContextVar("katalyst_run", default=None)

_LARGEST_CHECKPOINT, _LONGEST_MESSAGE, _TOO_LARGE = 64 * 1024, 500, 1e300


class Run:
    """One run of a job, as `current_run()` returns it.

    Outside a job it has no name, is never cancelled and keeps its checkpoint in memory, so a test
    can call a body directly.
    """

    __slots__ = ("_checkpoint", "_created")

    def __init__(self) -> None:
        self._created = datetime.now(UTC)
        self._checkpoint = "null"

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

        It turns true when the job or this run is cancelled, when the job is replaced or stopped,
        when the time limit is reached, and when the lease is lost.
        """
        return False

    @property
    def remaining(self) -> timedelta | None:
        """The time left until `max_execution_time`, or `None` without one."""
        return None

    @property
    def checkpoint(self) -> Any:
        """The last checkpoint that was committed for this tick or call, or `None`.

        An attempt's first read waits through locks and outages, and shuts out any earlier run.

        Raises:
            JobCancelled: If the run is cancelled during that wait, or has lost its lease.
        """
        from .._shared.values import read_values

        return read_values(self._read_checkpoint())

    def save_checkpoint(self, value: object, *, session: object = None) -> None:
        """Store how far the work has come, for a retry or a repeat to go on from there.

        If the store is the app's own database, this joins the transaction as `schedule` does, and
        what commits with it happens exactly once. With any other store it is written after the
        commit. Calls that `bulk()` has gathered are written first.

        Args:
            value: Any value that a task takes as an argument, of up to 64 KiB as JSON.
            session: A SQLAlchemy session, or an alias in Django's `DATABASES`, whose transaction
                must commit.

        Raises:
            JobCancelled: After saving, if the run is cancelled. Without saving, if another run has
                taken over. Let it leave your transaction, which rolls the step back.
            SchedulerConfigurationError: If the value cannot be stored.

        Example:
            >>> with transaction.atomic():
            ...     bill(account)
            ...     run.save_checkpoint(account.pk)
        """
        from .._shared.values import CannotStore, ValueWriter

        writer = ValueWriter(_LARGEST_CHECKPOINT)
        try:
            text = writer.text(writer.convert(value))
        except CannotStore as fault:
            raise SchedulerConfigurationError(
                f"save_checkpoint: the value is or holds {fault}."
            ) from None
        self._write_checkpoint(text, session)
        self.raise_if_cancelled()

    def report_progress(
        self, done: float, total: float | None = None, message: str | None = None
    ) -> None:
        """Say how far the run has come, for `Call.progress` or `JobStatus.progress` to show.

        It never waits for the store and joins no transaction, so call it as often as you like.

        Args:
            done: How much is done, in any unit.
            total: How much there is to do, if that is known.
            message: Words for people. Only the first 500 characters are kept.

        Raises:
            SchedulerConfigurationError: If `done` or `total` is no number, or is below zero.

        Example:
            >>> current_run().report_progress(len(rows), 20_000, "Writing rows")
        """
        self._note_progress(
            Progress(
                _amount(done, "done"),
                None if total is None else _amount(total, "total"),
                None if message is None else str(message)[:_LONGEST_MESSAGE],
            )
        )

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

    def _read_checkpoint(self) -> str:
        return self._checkpoint

    def _write_checkpoint(self, text: str, session: object) -> None:
        self._checkpoint = text

    def _note_progress(self, progress: Progress) -> None:
        pass


def _amount(given: object, name: str) -> float:
    if not (isinstance(given, int | float) and 0 <= given < _TOO_LARGE):
        raise refuse(f"report_progress: {name}", "a number, 0 or more", given)
    return int(given) if isinstance(given, int) else float(given)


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
