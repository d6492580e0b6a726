"""The scheduler, as users see it."""

import multiprocessing
import threading
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from datetime import datetime, tzinfo
from types import EllipsisType
from typing import TYPE_CHECKING, Self, TypedDict, Unpack, overload

from .._base.clock import REAL_CLOCK, Clock, Deadline
from .._base.errors import SchedulerConfigurationError, SchedulerStateError, show
from .._base.log import Log, Logger
from .._base.time import Duration, duration
from .._base.validation import as_tuple, check_callable
from .._base.zones import default_zone, resolve_zone
from .._engine.job_context import settings_of_this_thread
from .._engine.monitors import Monitor
from .._engine.run_context import CURRENT_ATTEMPT
from .._engine.settings import Around, Listener, Propagated, Settings, as_propagated
from .._jobs.job import Job, as_jobs
from .._jobs.options import ConcurrencyLimit, check_concurrency, optional_duration
from .._jobs.reports import Health, JobStatus, ProcessStatus, RunRecord
from .._rules.record import Outcome
from .._tasks.call_options import Key
from .._tasks.declaration import TaskJob
from .._tasks.decorators import Decorators
from ..stores._store import Store, backend_of
from .handle import JobHandle
from .placement import placement_of
from .shutdown import close_at_exit, grace_deadline, stopping_on_signals
from .start_log import log_start, warn_if_nothing_to_run, warn_of_jobs
from .steering import find_workers, pass_on_requests
from .supervisor import Supervisor
from .task_access import task_calls

if TYPE_CHECKING:
    from .._tasks.control import TaskSource
    from .._tasks.task_calls import TaskCalls

IMPORTING_TARGET = ContextVar("katalyst_importing_target", default=False)
"""Set while the command line imports its target, so that a `start()` there starts nothing."""

_MAIN_GUARD = "under: if __name__ == '__main__':"


class SchedulerOptions(TypedDict, total=False):
    """The keyword options of `Scheduler`."""

    time_zone: str | tzinfo | None
    grace: Duration | None
    clock: Clock | None
    logger: Logger | None
    around: Iterable[Around]
    listeners: Iterable[Listener]
    store: str | Store | None
    monitors: Iterable[Monitor]
    only_tags: str | Iterable[str] | None
    skip_tags: str | Iterable[str] | None
    concurrency: ConcurrencyLimit | None
    propagate: Iterable[Propagated]
    keep: Duration | None


class Scheduler(Decorators):
    """A scheduler, which holds a set of jobs and runs each on a thread of its own.

    Args:
        jobs: Jobs to register now. More can be added with `jobs` or the decorators.
        time_zone: The jobs' default zone, as a name or a `tzinfo`. `None` is the system's.
        grace: How long `close` waits for running jobs, in seconds or as a `timedelta`. `None` is
            no limit.
        clock: A `VirtualClock`, for tests.
        logger: A loguru logger or a `logging.Logger`. By default it is loguru's.
        around: Functions that each make a context manager. These are entered for every attempt
            of a body, and for `on_success` and `on_error`.
        listeners: Functions that get a `RunRecord` after each run, on the job's thread.
        store: A store or its URL. Schedulers with the same store run each tick once between them.
        monitors: Functions that take the `Run` and make a context manager. It is entered once
            around each whole run, gets the error that ended it, and cannot change its outcome.
        only_tags: Run only the jobs with any of these tags in this process.
        skip_tags: Run none of the jobs with any of these. The other jobs get no thread here, and
            are still listed and steered.
        concurrency: The limit of every job that has none of its own.
        propagate: `ContextVar`s whose values travel with a task's calls, and functions that each
            return a dict of further headers.
        keep: How long finished work is remembered, for every job that has no `keep` of its own.

    Raises:
        SchedulerConfigurationError: If an option is wrong, or two jobs have the same name.

    Example:
        >>> scheduler = Scheduler(time_zone="Europe/Madrid", store="sqlite:///jobs.db")
        >>> @scheduler.cron("nightly", "0 0 2 * * ?")
        ... def nightly(): ...
        >>> scheduler.run()
    """

    def __init__(
        self,
        jobs: Iterable[Job] = (),
        *,
        time_zone: str | tzinfo | None = None,
        grace: Duration | None = 5,
        clock: Clock | None = None,
        logger: Logger | None = None,
        around: Iterable[Around] = (),
        listeners: Iterable[Listener] = (),
        store: str | Store | None = None,
        monitors: Iterable[Monitor] = (),
        only_tags: str | Iterable[str] | None = None,
        skip_tags: str | Iterable[str] | None = None,
        concurrency: ConcurrencyLimit | None = None,
        propagate: Iterable[Propagated] = (),
        keep: Duration | None = None,
    ) -> None:
        if not isinstance(clock, Clock | None):
            raise SchedulerConfigurationError(f"clock must be a VirtualClock; got {show(clock)}.")
        settings = Settings(
            zone=resolve_zone(time_zone, "time_zone") or default_zone(),
            grace=None if grace is None else duration(grace, "grace"),
            clock=clock or REAL_CLOCK,
            log=Log(logger),
            around=as_tuple(around, "around"),
            listeners=as_tuple(listeners, "listeners"),
            store=_as_store(store),
            monitors=as_monitors(monitors),
            concurrency=check_concurrency(concurrency, "concurrency"),
            propagate=as_propagated(propagate),
            keep=optional_duration(keep, "keep"),
            scheduler=self,
        )
        for factory in settings.around:
            check_callable(factory, "around: the factory", makes_context=True)
        for listener in settings.listeners:
            check_callable(listener, "The listener", "record")
        if clock and settings.store and backend_of(settings.store).has_clock:
            raise SchedulerConfigurationError(
                f"The store {settings.store} has a clock of its own, so it cannot follow a "
                "VirtualClock. Test with no store, or with SQLite."
            )
        self._copied_from: tuple[Scheduler, ...] = ()
        self._supervisor = Supervisor(settings)
        self._supervisor.placement = placement_of(only_tags, skip_tags)
        self._supervisor.add(as_jobs(as_tuple(jobs, "jobs")), replace=False)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __contains__(self, name: object) -> bool:
        """Tell whether an active job has this name: `"nightly" in scheduler`."""
        return isinstance(name, str) and bool(self._supervisor.registry.active(name.strip()))

    @property
    def is_running(self) -> bool:
        """Whether it was started in this process, and has not stopped."""
        return self._supervisor.started and not self._supervisor.stopped

    def jobs(self, *jobs: Job, replace: bool = False, cancel_running: bool = True) -> JobHandle:
        """Register all of the jobs or none. They begin at `start()`, or now if that is past.

        Args:
            *jobs: What `cron`, `fixed_rate`, `fixed_delay` and `one_time` return.
            replace: Let each take over from the active job of its name. That one is cancelled,
                and the new one waits for its run in flight and inherits its pause and history.
            cancel_running: With `replace`, pass `False` to let that run finish uncancelled.

        Returns:
            One handle for the group.

        Raises:
            SchedulerConfigurationError: If a name is taken, or a value is no job.
            SchedulerStateError: If the scheduler has stopped, or no thread could be started.
        """
        workers = self._supervisor.add(as_jobs(jobs), replace, cancel_running)
        if self._supervisor.started:
            warn_of_jobs(self._supervisor, workers, at_start=False)
            pass_on_requests(self._supervisor, workers)
        return JobHandle(self._supervisor, workers)

    def start(self) -> Self:
        """Start the jobs' threads and return. A second call does nothing.

        No signal handler is installed. The scheduler is closed at exit, once the main thread and
        the other non-daemon threads have ended.

        Raises:
            SchedulerConfigurationError: If the file of a SQLite store cannot be used.
            SchedulerStateError: If the scheduler has stopped, or a thread could not be started.
                In that case no job has started.
        """
        if getattr(multiprocessing.current_process(), "_inheriting", False):
            raise SchedulerStateError(
                "A spawned process is importing the main script, and would start its scheduler "
                f"again. Put start() or run() {_MAIN_GUARD}"
            )
        if not _only_importing():
            close_at_exit(self._supervisor)
            if self._supervisor.start():
                self._log_start()
                pass_on_requests(self._supervisor, self._supervisor.registry.all_live())
        return self

    def run(self, until: threading.Event | None = None, *, forever: bool = False) -> None:
        """Start, wait for SIGINT, SIGTERM, `stop()` or the last job's end, and close.

        Signals are handled only on the main thread, and the old handlers are put back.

        Args:
            until: An event that also ends the wait.
            forever: Go on while there are no jobs, for a program that registers them later.

        Raises:
            SchedulerConfigurationError: As for `start`, or if `until` is no event.
            SchedulerStateError: As for `start`, or if one of its own jobs calls this.
        """
        if until is not None and not hasattr(until, "is_set"):
            raise SchedulerConfigurationError(
                f"until must be a threading.Event; got {show(until)}. To run for a time, use "
                "`with scheduler:` around a sleep."
            )
        supervisor = self._supervisor
        if supervisor.on_own_thread:
            raise SchedulerStateError("run() would wait for ever: a job cannot wait for itself.")
        if _only_importing():
            raise SchedulerStateError(
                f"The target calls run() as it is imported. Put that {_MAIN_GUARD}"
            )
        with stopping_on_signals(self.stop) as signals:
            try:
                self.start()
            except SchedulerStateError:
                if not signals:  # A signal may stop the scheduler before it has started.
                    raise
            try:
                if not forever:
                    warn_if_nothing_to_run(supervisor)
                while (forever or supervisor.serving) and not supervisor.stopped:
                    if until and until.is_set():
                        break
                    # Poll, because neither `until` nor a signal sent to another thread wakes us.
                    supervisor.changed.wait(Deadline(0.1).at)
            finally:
                self.close()

    def stop(self) -> None:
        """Cancel every job and return at once. A stopped scheduler cannot be started again.

        This is the one method that is safe in a signal handler.
        """
        self._supervisor.stop()

    def close(self, grace: Duration | EllipsisType | None = ...) -> tuple[str, ...]:
        """Stop, and wait for the running jobs. Called from one of them, it does not wait.

        Args:
            grace: How long to wait in all; by default the scheduler's. `None` is no limit.

        Returns:
            The names of the jobs that are still running. Their stacks are logged.

        Raises:
            SchedulerConfigurationError: If `grace` is negative, or is no duration.
        """
        if isinstance(grace, EllipsisType):
            return self._supervisor.close(grace_deadline(self._supervisor))
        return self._supervisor.close(Deadline(grace, "grace"))

    def handle(self, name: str | None = None, *, tag: str | None = None) -> JobHandle:
        """Look up one job, or a group.

        Args:
            name: The job's name.
            tag: Instead of a name, a tag. The handle is for all the jobs that have it.

        Raises:
            JobNotFoundError: If there is no such job.
            SchedulerConfigurationError: Unless exactly one of the two is given.
        """
        return JobHandle(self._supervisor, find_workers(self._supervisor, name, tag))

    def copy(
        self, only: str | Iterable[str] | None = None, **overrides: Unpack[SchedulerOptions]
    ) -> "Scheduler":
        """Make an unstarted scheduler with the same jobs and options, but without the store.

        Args:
            only: The name of the job to copy, or several. By default it is all of them, except
                those that their handle cancelled.
            **overrides: Options of `Scheduler` to change, such as `clock` or `store`.

        Raises:
            JobNotFoundError: If a name in `only` is unknown.
            SchedulerConfigurationError: If an override is wrong.

        Example:
            >>> with scheduler.copy("nightly", clock=clock):
            ...     clock.advance(timedelta(days=1))
        """
        jobs, settings = jobs_to_copy(self._supervisor, only), self._supervisor.settings
        options: SchedulerOptions = {
            "time_zone": settings.zone,
            "grace": settings.grace,
            "clock": None if settings.clock is REAL_CLOCK else settings.clock,
            "logger": settings.log.logger,
            "around": settings.around,
            "listeners": settings.listeners,
            "monitors": settings.monitors,
            "only_tags": self._supervisor.placement.only,
            "skip_tags": self._supervisor.placement.skip,
            "concurrency": settings.concurrency,
            "propagate": settings.propagate,
            "keep": settings.keep,
        }
        copy = Scheduler(jobs, **(options | overrides))
        copy._copied_from = (*self._copied_from, self)
        return copy

    @overload
    def status(self) -> tuple[JobStatus, ...]: ...
    @overload
    def status(self, name: str) -> JobStatus: ...
    def status(self, name: str | None = None) -> tuple[JobStatus, ...] | JobStatus:
        """Describe each job, in order of registration, or one job.

        Shared jobs are read from the store. While that is unavailable, they are `stale`.

        Args:
            name: The name of the one job.

        Raises:
            JobNotFoundError: If there is no such job.
        """
        from .reporting import report_on

        found = tuple(job.status for job in report_on(self._supervisor, only=name).jobs)
        return found if name is None else found[0]

    def history(
        self,
        name: str,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        key: Key | None = None,
        outcome: Outcome | str | None = None,
    ) -> Iterator[RunRecord]:
        """Iterate over what a job has done, newest first, reading a page at a time.

        With `keep` that is every attempt and each stretch of skipped ticks. Without, it is the runs
        that `status` knows.

        Args:
            name: The job's name.
            since: Only what started at this time or later. A naive one is in the job's zone.
            until: Only what started before this time.
            key: Only the runs of the call with this key.
            outcome: Only what ended in this way, such as "failure".

        Raises:
            JobNotFoundError: If there is no such job.
            SchedulerConfigurationError: If a filter is wrong.
            SchedulerStateError: From the iterator, if the store is unavailable.

        Example:
            >>> next(scheduler.history("invoice", key=customer_id, outcome="success"), None)
        """
        from .history import history_of

        return history_of(self._supervisor, name, since, until, key, outcome)

    def health(self) -> Health:
        """Say what needs attention, if anything. Like `status`, it reads the store."""
        from .reporting import report_on

        return report_on(self._supervisor).health

    def processes(self) -> tuple[ProcessStatus, ...]:
        """Describe each running scheduler that shares the store, or without one, this one.

        Raises:
            SchedulerStateError: If the store is unavailable.
        """
        from .._status.processes import process_status
        from .reporting import live_processes

        return tuple(map(process_status, live_processes(self._supervisor)))

    def _register(self, job: Job) -> None:
        self.jobs(job)

    def _calls_of(self, job: TaskJob) -> "TaskCalls":
        return task_calls(addressed_supervisor(self), job)

    def _task_source(self) -> "TaskSource":
        return addressed_supervisor(self).process().tasks()

    def _log_start(self) -> None:
        log_start(self._supervisor)


def supervisor_of(scheduler: Scheduler) -> Supervisor:
    """Return a scheduler's supervisor. This is the one way in which adapters reach inside it."""
    return scheduler._supervisor  # noqa: SLF001


def addressed_supervisor(scheduler: Scheduler) -> Supervisor:
    """Return where a scheduler's tasks keep their calls. In a run of a copy, that is the copy."""
    # Try both ways to find the running scheduler: a listener has no current attempt, and a thread
    # that only copied a body's context variables is not a job's thread.
    attempt = CURRENT_ATTEMPT.get()
    settings = attempt.job.settings if attempt else settings_of_this_thread()
    running = settings.scheduler if settings else scheduler
    is_copy = scheduler in running._copied_from  # noqa: SLF001
    return supervisor_of(running if is_copy else scheduler)


def set_supervisor(scheduler: Scheduler, supervisor: Supervisor) -> None:
    """Put another supervisor behind a scheduler, as `simulate` does."""
    scheduler._supervisor = supervisor  # noqa: SLF001


def jobs_to_copy(supervisor: Supervisor, only: str | Iterable[str] | None = None) -> list[Job]:
    """Return the jobs with these names or, by default, all that no handle has cancelled."""
    registry = supervisor.registry
    names = None if only is None else [only] if isinstance(only, str) else as_tuple(only, "only")
    with supervisor.process().lock:
        if names is None:
            return [each.job for each in registry.latest.values() if not each.cancellation.by_user]
        return [each.job for each in dict.fromkeys(map(registry.named, names))]


def as_monitors(given: Iterable[Monitor]) -> tuple[Monitor, ...]:
    """Check a user's list of monitors."""
    monitors = as_tuple(given, "monitors")
    for monitor in monitors:
        check_callable(monitor, "The monitor", "run", makes_context=True)
    return monitors


def _as_store(given: str | Store | None) -> Store | None:
    if given is None:
        return None
    from ..stores._url import open_store

    return open_store(given)


def _only_importing() -> bool:
    """Tell whether the command line, or the child of `in_subprocess`, is importing the app."""
    return IMPORTING_TARGET.get() or hasattr(multiprocessing.current_process(), "katalyst_loading")
