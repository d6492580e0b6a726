"""The scheduler, as users see it."""

import multiprocessing
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import tzinfo
from types import EllipsisType
from typing import Self, TypedDict, Unpack

from .._base.clock import REAL_CLOCK, Clock, Deadline
from .._base.errors import SchedulerConfigurationError, SchedulerStateError, show
from .._base.log import Log, Logger
from .._base.time import Duration, duration
from .._base.validation import as_tuple, check_callable
from .._base.zones import resolve_zone
from .._execution.process_state import Around, Listener, Settings
from .._jobs.decorators import JobDecorators
from .._jobs.job import Job, as_jobs
from .._jobs.reports import Health, JobStatus
from ..stores._store import Store
from ..stores._url import open_store
from .handle import JobHandle
from .status import Report, inspect
from .supervisor import Supervisor

IMPORTING_TARGET = ContextVar("katalyst_importing_target", default=False)
"""Set while the command line imports its target, whose own `start()` must then start nothing."""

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


class Scheduler(JobDecorators):
    """Runs jobs, each on a thread of its own.

    `time_zone` is the jobs' default, and `grace` is how long `close()` waits. `around` holds
    factories of context managers, entered for each attempt and callback. `listeners` get each
    `RunRecord`. Schedulers with the same `store` run each tick once between them.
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
    ) -> None:
        if not isinstance(clock, Clock | None):
            raise SchedulerConfigurationError(f"clock must be a VirtualClock; got {show(clock)}.")
        settings = Settings(
            zone=resolve_zone(time_zone, "time_zone"),
            grace=None if grace is None else duration(grace, "grace"),
            clock=clock or REAL_CLOCK,
            log=Log(logger),
            around=as_tuple(around, "around"),
            listeners=as_tuple(listeners, "listeners"),
            store=None if store is None else open_store(store),
        )
        for factory in settings.around:
            check_callable(factory, "around: the factory", makes_context=True)
        for listener in settings.listeners:
            check_callable(listener, "The listener", "record")
        if clock and settings.store and settings.store._has_clock:
            raise SchedulerConfigurationError(
                f"The store {settings.store} has a clock of its own, so it cannot follow a "
                "VirtualClock. Test with no store, or with SQLite."
            )
        self._supervisor = Supervisor(settings)
        self._supervisor.add(as_jobs(as_tuple(jobs, "jobs")), replace=False)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    @property
    def is_running(self) -> bool:
        """Whether it was started in this process, and has not stopped."""
        return self._supervisor.started and not self._supervisor.stopped

    def jobs(self, *jobs: Job, replace: bool = False) -> JobHandle:
        """Register all of the jobs or none. They begin at `start()`, or now if that is past.

        With `replace`, each takes over from the active job of its name, after that one's run in
        flight, and inherits its pause and history.
        """
        return JobHandle(self._supervisor, self._supervisor.add(as_jobs(jobs), replace))

    def start(self) -> Self:
        """Start the jobs' threads, unless that is done. No signal handler is installed."""
        if getattr(multiprocessing.current_process(), "_inheriting", False):
            raise SchedulerStateError(
                "A spawned process is importing the main script, and would start its scheduler "
                f"again. Put start() or run() {_MAIN_GUARD}"
            )
        if not IMPORTING_TARGET.get() and self._supervisor.start():
            self._log_start()
        return self

    def run(self, until: threading.Event | None = None) -> None:
        """Start, wait for SIGINT, SIGTERM, `stop()`, `until` or the last job's end, and close."""
        if until is not None and not hasattr(until, "is_set"):
            raise SchedulerConfigurationError(
                f"until must be a threading.Event; got {show(until)}. To run for a time, use "
                "`with scheduler:` around a sleep."
            )
        supervisor = self._supervisor
        if supervisor.process().own_cancellation():
            raise SchedulerStateError("run() would wait for ever: a job cannot wait for itself.")
        if IMPORTING_TARGET.get():
            raise SchedulerStateError(
                f"The target calls run() as it is imported. Put that {_MAIN_GUARD}"
            )
        with self._stopping_on_signals():
            self.start()
            try:
                if not supervisor.registry.latest:
                    self._log.emit("WARNING", "Nothing to run: no jobs registered")
                while supervisor.registry.live and not (
                    supervisor.stopped or (until and until.is_set())
                ):
                    # Polled: nobody rings for `until`, or for a signal that another thread got.
                    supervisor.changed.wait(Deadline(0.1).at)
            finally:
                self.close()

    def stop(self) -> None:
        """Cancel every job and return at once. This one call is safe in a signal handler."""
        self._supervisor.stop()

    def close(self, grace: Duration | EllipsisType | None = ...) -> tuple[str, ...]:
        """Stop, wait at most `grace` in all (`None`: no limit), and name the jobs still running.

        On the scheduler's own threads it only signals.
        """
        limit = self._supervisor.settings.grace if isinstance(grace, EllipsisType) else grace
        return self._supervisor.close(Deadline(limit, "grace"))

    def handle(self, name: str | None = None, *, tag: str | None = None) -> JobHandle:
        """Look up one job by name, or a group by tag. Raises `JobNotFoundError` for none."""
        supervisor = self._supervisor
        with supervisor.process().lock:
            if name is not None and tag is None:
                return JobHandle(supervisor, [supervisor.registry.named(name)])
            if tag is not None and name is None:
                return JobHandle(supervisor, supervisor.registry.tagged(tag))
        raise SchedulerConfigurationError("handle() takes either a name or tag=.")

    def copy(
        self, only: str | Iterable[str] | None = None, **overrides: Unpack[SchedulerOptions]
    ) -> "Scheduler":
        """Make an unstarted scheduler with the same jobs, or `only` some, and the same settings.

        It has no store unless given one.
        """
        supervisor, settings = self._supervisor, self._supervisor.settings
        names = (
            None if only is None else [only] if isinstance(only, str) else as_tuple(only, "only")
        )
        with supervisor.process().lock:
            workers = [each for each in supervisor.registry.latest.values() if not each.dismissed]
            if names is not None:
                workers = list(dict.fromkeys(supervisor.registry.named(name) for name in names))
        options: SchedulerOptions = {
            "time_zone": settings.zone,
            "grace": settings.grace,
            "clock": None if settings.clock is REAL_CLOCK else settings.clock,
            "logger": settings.log.logger,
            "around": settings.around,
            "listeners": settings.listeners,
        }
        return Scheduler([worker.job for worker in workers], **(options | overrides))

    def status(self) -> tuple[JobStatus, ...]:
        """Describe each job, in order of registration. Shared jobs are read from the store."""
        return tuple(job.status for job in self._inspect().jobs)

    def health(self) -> Health:
        """Say what needs attention, if anything."""
        return self._inspect().health

    @property
    def _log(self) -> Log:
        return self._supervisor.settings.log

    def _serve(self) -> None:
        """Hear that this process serves requests. A web app's scheduler starts then."""

    def _inspect(self) -> Report:
        return inspect(self._supervisor)

    def _can_drain(self) -> bool:
        """Tell whether `close()` on this thread waits for the jobs."""
        return not (self._supervisor.inherited or self._supervisor.process().own_cancellation())

    def _register(self, job: Job) -> None:
        self.jobs(job)

    def _log_start(self) -> None:
        store = self._supervisor.settings.store
        mode = f"shared through {store}" if store else "no store, so this process runs them all"
        count = len(self._supervisor.registry.latest)
        self._log.emit("INFO", "Scheduler started with {} job(s): {}", count, mode)

    @contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        on_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if on_main else ()
        old = {number: signal.signal(number, lambda *_: self.stop()) for number in numbers}
        try:
            yield
        finally:
            for number, handler in old.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)
