"""Running a task's calls on the test's own thread, where they see the test's transaction."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import datetime

from .._base.errors import SchedulerStateError
from .._scheduler.scheduler import Scheduler, jobs_to_copy, supervisor_of
from .._tasks.call_options import instant
from .._tasks.declaration import is_task
from ._under_test import afresh, idle_supervisor


@contextmanager
def recording(scheduler: Scheduler) -> Iterator[Scheduler]:
    """Give a scheduler an empty record of calls in memory, while the block lasts. Nothing runs.

    So a test begins with no calls left from the test before it, and the store is not touched.

    Args:
        scheduler: The app's own scheduler. In Flask, that is `jobs.scheduler_for(app)`.

    Raises:
        SchedulerStateError: If the scheduler is running.

    Example:
        >>> def setUp(self):
        ...     self.enterContext(recording(scheduler))
    """
    own = idle_supervisor(scheduler, "recording")
    known = {job.name for job in jobs_to_copy(own)}
    with afresh(scheduler, own.settings) as fresh:
        fresh.host = fresh.host._replace(is_eager=own.host.is_eager, is_recording=True)
        try:
            yield scheduler
        finally:  # A module that was first imported in the block will not declare its tasks again.
            own.add([e for e in jobs_to_copy(fresh) if is_task(e) and e.name not in known], False)


@contextmanager
def eager(scheduler: Scheduler) -> Iterator[Scheduler]:
    """Run each one-off call that is due now inside `enqueue` or `schedule`, while the block lasts.

    It gets one attempt, whatever transaction is open, and its error is raised there. Other calls
    are only recorded, and the store is not touched.

    Args:
        scheduler: The app's own scheduler. In Flask, that is `jobs.scheduler_for(app)`.

    Raises:
        SchedulerStateError: If the scheduler is running.

    Example:
        >>> with eager(scheduler):
        ...     client.post("/signup")
        >>> assert len(mail.outbox) == 1
    """
    uses_store = idle_supervisor(scheduler, "eager").process().store
    with recording(scheduler) if uses_store else nullcontext():
        supervisor = supervisor_of(scheduler)
        host = supervisor.host
        supervisor.host = host._replace(
            is_under_test=lambda: True, is_eager=lambda: True, is_recording=True
        )
        try:
            yield scheduler
        finally:
            supervisor.host = host


def run_calls(scheduler: Scheduler, *, until: datetime | None = None) -> int:
    """Run the recorded calls that are due, in order, with those that they schedule.

    A call that fails for good raises its error here.

    Args:
        scheduler: A scheduler under test. In Flask, that is `jobs.scheduler_for(app)`.
        until: Also run the calls and retries that are due by this time, without waiting for it. By
            default a retry is made at once, whatever its delay.

    Returns:
        How many attempts were made.

    Raises:
        SchedulerStateError: If the scheduler is running, or would use its store.

    Example:
        >>> client.post("/signup")
        >>> assert run_calls(scheduler, until=timezone.now() + timedelta(hours=1)) == 2
    """
    from .._scheduler.in_caller import run_recorded

    supervisor = idle_supervisor(scheduler, "run_calls")
    if supervisor.process().store:
        raise SchedulerStateError(
            "run_calls() would run the calls in the scheduler's real store. Schedule and run "
            "them inside `with recording(scheduler):`. In Flask, set app.testing."
        )
    zone = supervisor.settings.zone
    return run_recorded(supervisor, None if until is None else instant(until, zone, "until"))
