"""A list of things, look-up by type, and closing in reverse."""

import threading
from typing import Self

from .._base.errors import (
    SchedulerConfigurationError,
    SchedulerServiceNotAvailableError,
    SchedulerStateError,
    show,
)
from .._base.log import Log
from .._base.validation import check_callable
from .._scheduler.scheduler import Scheduler
from .discovery import DiscoveryReport, call_job_methods
from .injection import Injector, Resolve, finish
from .methods import looks_like_a_service
from .service import BUILDER, Service, connect


class Application:
    """Builds services, has them declare their jobs, and closes them after the jobs have drained.

    `resolve` is another container's look-up by type. It raises `LookupError` for none.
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
        """Make the application's scheduler, or take this one, and return it."""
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
        """Add instances, and classes to build at `start()`. All are closed at the end."""
        self._refuse_if_begun("register()")
        for thing in things:
            if all(thing is not each for each in self._things):
                self._things.append(self._connected(thing))

    def start(self) -> Self:
        """Build the classes, call the job methods and start the scheduler. On failure, close."""
        try:
            self._prepare()
            if self._scheduler:
                self._scheduler.start()
        except BaseException:
            self.close()
            raise
        return self

    def run(self, until: threading.Event | None = None) -> None:
        """Start, block as `Scheduler.run` does, and close."""
        try:
            scheduler = self._require_scheduler()
            self._prepare()
            with (
                scheduler._stopping_on_signals()
            ):  # A second signal must not cut the closing short.
                scheduler.run(until)
                self.close()
        finally:
            self.close()

    def close(self) -> tuple[str, ...]:
        """Drain the scheduler, then close what is registered, last first. In a job it only signals.

        Returns the names of the jobs that outlasted the grace.
        """
        scheduler = self._scheduler
        stuck = scheduler.close() if scheduler else ()
        if scheduler and not scheduler._can_drain():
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
        except Exception as error:
            self._log.failure(f"{type(thing).__name__}.close failed", error)

    @property
    def _log(self) -> Log:
        return self._scheduler._log if self._scheduler else Log()

    def _require_scheduler(self) -> Scheduler:
        if self._scheduler is None:
            raise SchedulerServiceNotAvailableError(
                "The application has no scheduler. Call enable_scheduler() before start()."
            )
        return self._scheduler

    def _refuse_if_begun(self, call: str) -> None:
        if self._prepared or self._closed:
            raise SchedulerStateError(f"{call} comes too late. Call it before start().")
