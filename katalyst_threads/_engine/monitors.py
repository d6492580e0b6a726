"""Entering and leaving users' monitors, which watch a run and can change nothing about it."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import TypeAlias

from .._base.errors import builtin_attribute
from .._rules.decisions import CallFailed
from .._rules.record import FinishedRun
from .attempt import Attempt
from .job_context import JobContext
from .run_context import Run
from .settings import Around, Settings, loaded
from .user_code import invoke_callback

Monitor: TypeAlias = Callable[[Run], AbstractContextManager[object]]


class TaskMonitor:
    """A monitor of our own that also hears of calls outside their runs."""

    def _trace_headers(self) -> Mapping[str, object]:
        """Return the headers for a one-off call that is being scheduled."""
        raise NotImplementedError

    def _report_failed_call(self, task: str, run: FinishedRun) -> None:
        """Report a call that has failed for good, although its body raised no error."""
        raise NotImplementedError


def tracers_in(settings: Settings) -> list[Callable[[], Mapping[str, object]]]:
    """List the functions with which monitors add headers to a call that is being scheduled."""
    return [each._trace_headers for each in _task_monitors(settings)]  # noqa: SLF001


def report_failed_call(job: JobContext, event: CallFailed) -> None:
    """Pass the event on to the monitors that want it."""
    for each in _task_monitors(job.settings):
        report = partial(each._report_failed_call, job.name, event.run)  # noqa: SLF001
        invoke_callback(job, "A monitor", report, event.run.number)


def _task_monitors(settings: Settings) -> list[TaskMonitor]:
    monitors: list[object] = loaded(settings.monitors)
    return [each for each in monitors if isinstance(each, TaskMonitor)]


class EnteredMonitors:
    """The monitors of one run, inside the web framework's context if there is one."""

    def __init__(self, run: Attempt) -> None:
        settings = run.job.settings
        self._run = run
        self._entered: list[tuple[str, AbstractContextManager[object]]] = []
        for context in settings.host_contexts:
            self._enter("The framework's context", context)
        for number, monitor in enumerate(settings.monitors, 1):
            self._enter(f"Monitor {number}", partial(monitor, run))

    def exit(self, error: BaseException | None) -> None:
        """Exit the monitors in reverse order, passing each the error that ended the run."""
        while self._entered:
            source, context = self._entered.pop()
            self._invoke(f"{source}, on exit,", partial(_exit, context, error))

    def _enter(self, source: str, make_context: Around) -> None:
        def enter() -> None:
            context = make_context()
            if not isinstance(context, AbstractContextManager):
                raise TypeError("it must return a context manager; use contextlib.contextmanager.")
            context.__enter__()
            self._entered.append((source, context))

        self._invoke(source, enter)

    def _invoke(self, source: str, call: Callable[[], None]) -> None:
        invoke_callback(self._run.job, source, call, self._run.count, self._run)


def _exit(context: AbstractContextManager[object], error: BaseException | None) -> None:
    if error is None:
        context.__exit__(None, None, None)
        return
    traceback = builtin_attribute(BaseException, "__traceback__", error)
    try:
        context.__exit__(type(error), error, traceback)
    except BaseException as raised:
        if raised is not error and type(raised) is not _refusal_of_traceback(error):
            raise
    finally:
        # Restore the traceback, or the monitor's frames would stay in it, in a reference cycle.
        BaseException.with_traceback(error, traceback)


def _refusal_of_traceback(error: BaseException) -> type[BaseException] | None:
    """Return the type of exception that setting the error's `__traceback__` raises, if any.

    `contextmanager` sets that attribute, which a frozen error refuses. The resulting exception is
    not the monitor's fault.
    """
    try:
        error.__traceback__ = None
    except BaseException as refusal:
        return type(refusal)
    return None
