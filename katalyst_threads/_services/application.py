"""The application: it builds what is registered, starts the jobs, and closes in reverse order."""

import threading
from typing import Self

from .._base.errors import (
    SchedulerConfigurationError,
    SchedulerServiceNotAvailableError,
    SchedulerStateError,
    is_interrupt,
    show,
)
from .._base.log import Log
from .._base.validation import check_callable
from .._scheduler.scheduler import Scheduler, supervisor_of
from .._scheduler.shutdown import stopping_on_signals
from .discovery import DiscoveryReport, call_job_methods
from .injection import Injector, Resolve, finish
from .methods import looks_like_a_service
from .service import BUILDER, Service, connect


class Application:
    """A container that builds services, runs their jobs, and closes them after those have ended.

    Args:
        resolve: Another container's look-up. It is called with the type of a parameter that
            nothing registered supplies, and raises `LookupError` if it has none.

    Raises:
        SchedulerConfigurationError: If `resolve` cannot be called with one argument.

    Example:
        >>> app = Application()
        >>> scheduler = app.enable_scheduler()
        >>> app.register(Database(), Maintenance)
        >>> app.run()
    """

    def __init__(self, *, resolve: Resolve | None = None) -> None:
        if resolve is not None:
            check_callable(resolve, "resolve", "kind")
        self._resolve = resolve
        self._scheduler: Scheduler | None = None
        self._things: list[object] = []
        self._report = DiscoveryReport()
        self._prepared = self._closed = False
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    @property
    def report(self) -> DiscoveryReport:
        """What discovery found. It is empty before `start()`."""
        return self._report

    def enable_scheduler(self, scheduler: Scheduler | None = None) -> Scheduler:
        """Attach a scheduler to the application, and return that scheduler.

        Args:
            scheduler: The one to use. By default a new one is made.

        Raises:
            SchedulerStateError: If the application has started, or has another scheduler.
        """
        if not isinstance(scheduler, Scheduler | None):
            raise SchedulerConfigurationError(
                f"enable_scheduler() takes a Scheduler or nothing; got {show(scheduler)}."
            )
        if self._scheduler is None:
            self._refuse_if_begun("enable_scheduler()")
            self._scheduler = scheduler or Scheduler()
        elif scheduler not in (None, self._scheduler):
            raise SchedulerStateError("The application has another scheduler. Enable only one.")
        return self._scheduler

    def register(self, *things: object) -> None:
        """Add services and what they depend on. At the end, each one's `close()` is called.

        Args:
            *things: Instances, and classes, which are built in order at `start()`.

        Raises:
            SchedulerStateError: If the application has started.
        """
        self._refuse_if_begun("register()")
        for thing in things:
            if all(thing is not each for each in self._things):
                self._things.append(self._connected(thing))

    def start(self) -> Self:
        """Build the classes, call the job methods and start the scheduler. On failure, close.

        Raises:
            SchedulerConfigurationError: If a constructor's parameter cannot be supplied.
            SchedulerInvocationError: If job methods raised. No job has run.
            SchedulerStateError: If the application has closed.
        """
        try:
            self._prepare()
            if self._scheduler:
                self._scheduler.start()
        except BaseException:
            self.close()
            raise
        return self

    def run(self, until: threading.Event | None = None) -> None:
        """Start, block as `Scheduler.run` does, and close. It also raises what `start` raises.

        Args:
            until: An event that also ends the wait.

        Raises:
            SchedulerServiceNotAvailableError: If `enable_scheduler` was not called.
        """
        try:
            scheduler = self._require_scheduler()
            self._prepare()
            # The handlers stay until all is closed, or a second signal would cut that short.
            with stopping_on_signals(scheduler.stop) as signals:
                try:
                    scheduler.run(until)
                except SchedulerStateError:
                    if not signals:  # A signal may stop the scheduler before it has started.
                        raise
                self.close()
        finally:
            self.close()

    def close(self) -> tuple[str, ...]:
        """Drain the scheduler, then close what is registered, last first.

        Called from a job, it only stops the scheduler.

        Returns:
            The names of the jobs that outlasted the grace.
        """
        scheduler = self._scheduler
        stuck = scheduler.close() if scheduler else ()
        if scheduler and not supervisor_of(scheduler).close_would_wait:
            return stuck
        with self._lock:
            things, self._things, self._closed = self._things, [], True
        for thing in reversed(things):
            if thing is not scheduler and not isinstance(thing, type):
                self._close(thing)
        return stuck

    def _prepare(self) -> None:
        """Do all of `start()` that runs no job."""
        if self._closed:
            raise SchedulerStateError("The application has closed, for good. Make a new one.")
        with self._lock:
            if self._prepared:
                return
            self._prepared = True
        token = BUILDER.set(self._require_scheduler)
        try:
            for index, thing in enumerate(self._things):
                if isinstance(thing, type):
                    self._things[index] = self._connected(self._injector(thing).call(thing, thing))
        finally:
            BUILDER.reset(token)
        for thing in self._things:
            if not isinstance(thing, Service | Scheduler) and looks_like_a_service(thing):
                template = "{} declares jobs that will never run: have it inherit from Service"
                self._log.emit("WARNING", template, type(thing).__name__)
        self._report, error = call_job_methods(self._injector(), self._log)
        if error:
            raise error

    def _injector(self, building: type | None = None) -> Injector:
        things = [
            each for each in self._things if each is not building and each is not self._scheduler
        ]
        return Injector([*things, self._scheduler] if self._scheduler else things, self._resolve)

    def _connected(self, thing: object) -> object:
        if isinstance(thing, Service):
            connect(thing, self._require_scheduler)
        return thing

    def _close(self, thing: object) -> None:
        try:
            if callable(close := getattr(thing, "close", None)):
                finish(close())
        except BaseException as error:
            if is_interrupt(error):
                raise
            self._log.failure(f"{type(thing).__name__}.close failed", error)

    @property
    def _log(self) -> Log:
        return supervisor_of(self._scheduler).log if self._scheduler else Log()

    def _require_scheduler(self) -> Scheduler:
        if self._scheduler is None:
            raise SchedulerServiceNotAvailableError(
                "The application has no scheduler. Call enable_scheduler() before start()."
            )
        return self._scheduler

    def _refuse_if_begun(self, call: str) -> None:
        if self._prepared or self._closed:
            raise SchedulerStateError(f"{call} comes too late. Call it before start().")


def scheduler_of(application: Application) -> Scheduler | None:
    """Return an application's scheduler, for the command line."""
    return application._scheduler  # noqa: SLF001


def declare_jobs(application: Application) -> Scheduler:
    """Have the services declare their jobs without running any, and return the scheduler."""
    scheduler = application._require_scheduler()  # noqa: SLF001
    application._prepare()  # noqa: SLF001
    return scheduler
