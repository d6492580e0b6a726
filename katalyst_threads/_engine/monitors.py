"""Entering and leaving users' monitors, which watch a run and can change nothing about it."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import TypeAlias

from .._base.errors import builtin_attribute
from .run_context import Attempt, Run
from .settings import Around
from .user_code import invoke_callback

Monitor: TypeAlias = Callable[[Run], AbstractContextManager[object]]


class TracingMonitor:
    """A monitor whose runs continue the trace in which their one-off call was scheduled."""

    def _trace_headers(self) -> Mapping[str, object]:
        raise NotImplementedError


def tracers_in(monitors: Iterable[object]) -> list[Callable[[], Mapping[str, object]]]:
    """List the functions with which monitors add headers to a call that is being scheduled."""
    return [e._trace_headers for e in monitors if isinstance(e, TracingMonitor)]  # noqa: SLF001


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
