"""Logging through loguru or the standard library, with the same fields on every record."""

import logging
import re
import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from pathlib import PurePath
from types import FrameType
from typing import TYPE_CHECKING, TypeAlias

import loguru

from .errors import SchedulerConfigurationError, is_interrupt, show, summarize
from .tracebacks import exc_info_of, traceback_of

if TYPE_CHECKING:
    Logger: TypeAlias = loguru.Logger | logging.Logger
else:
    Logger = object

_TRACE = 5
_LEVELS = {
    "TRACE": _TRACE,
    "INFO": logging.INFO,
    "WARNING": logging.WARNING,
    "ERROR": logging.ERROR,
}

ERROR_REPORTERS: ContextVar[tuple[Callable[[BaseException], object], ...]] = ContextVar(
    "katalyst_error_reporters", default=()
)
"""Functions to call with each exception that is about to be logged as an ERROR.

A monitor can add one.
"""

Deliver: TypeAlias = Callable[[Callable[[], object]], None]
"""A function that decides where a record is written. Its argument writes that record."""


def deliver_now(write: Callable[[], object]) -> None:
    """Write a record on this thread."""
    try:
        write()
    except BaseException as error:
        # A broken sink must not end a thread, and there is nowhere to report it. Only Ctrl-C or a
        # signal handler's exit is re-raised.
        if is_interrupt(error):
            raise


class Log:
    """The writer of log records.

    Users' text is passed only as an argument of a template, so braces in it are never interpreted.
    """

    def __init__(self, logger: Logger | None = None, deliver: Deliver = deliver_now) -> None:
        if not isinstance(logger, logging.Logger | type(loguru.logger) | None):
            raise SchedulerConfigurationError(
                f"logger must be loguru's logger or a logging.Logger; got {show(logger)}."
            )
        self.logger = loguru.logger if logger is None else logger
        self._deliver = deliver

    def wants_trace(self) -> bool:
        """Tell whether any sink takes TRACE records. Asking is far cheaper than writing one."""
        if isinstance(self.logger, logging.Logger):
            return self.logger.isEnabledFor(_TRACE)
        try:  # loguru has no public way to ask.
            return self.logger._core.min_level <= _TRACE  # type: ignore[attr-defined,no-any-return]  # noqa: SLF001
        except AttributeError:
            return True

    def emit(
        self,
        level: str,
        template: str,
        *details: object,
        job: str | None = None,
        run: int | None = None,
        duration: float | None = None,
        error: str | None = None,
        exception: BaseException | None = None,
        stack: str | None = None,
        stacklevel: int = 1,
    ) -> None:
        """Write one record. The template takes the fields by name, and `details` in order.

        An `exception` or a `stack` follows the message. `stacklevel` is as in `logging`.
        """
        error = error and _escape_controls(error)
        fields = {"job": job, "run": run, "duration": duration, "error": error}
        logger, origin = self.logger, sys._getframe(stacklevel)  # noqa: SLF001  Documented.
        try:
            if not isinstance(logger, logging.Logger):
                # Pass the traceback as text. Given the exception itself, loguru's default sink
                # would print local variables, which may hold secrets.
                if (tail := stack if exception is None else traceback_of(exception)) is not None:
                    template, details = template + "\n{}", (*details, _escape_controls(tail))
                logger = logger.patch(_origin_patcher(origin))
                self._deliver(partial(logger.log, level, template, *details, **fields))
            elif _is_enabled(logger, _LEVELS[level]):
                message, code = template.format(*details, **fields), origin.f_code
                exc_info = None if exception is None else exc_info_of(exception)
                if exception is not None and exc_info is None:
                    stack = traceback_of(exception)
                place = (code.co_filename, origin.f_lineno)
                record = logger.makeRecord(
                    logger.name, _LEVELS[level], *place, message, (), exc_info, code.co_name, fields
                )
                record.stack_info = stack
                self._deliver(partial(_handle, logger, record))
        except Exception:
            pass  # A record factory of the user's may raise.
        finally:
            del origin  # A frame that refers to its caller's would be a reference cycle.

    def failure(
        self,
        what: str,
        error: BaseException,
        *,
        again: bool = False,
        note: str = "",
        always_report: bool = False,
        job: str | None = None,
        run: int | None = None,
        duration: float | None = None,
        stacklevel: int = 1,
    ) -> None:
        """Log an ERROR with the traceback, or only a short WARNING if `again` marks a repeat.

        With `always_report`, the `ERROR_REPORTERS` hear of a repeat too.
        """
        for report in () if again and not always_report else ERROR_REPORTERS.get():
            deliver_now(partial(report, error))
        self.emit(
            "WARNING" if again else "ERROR",
            "{}: {error}{}",
            what,
            note,
            job=job,
            run=run,
            duration=duration,
            error=summarize(error),
            exception=None if again else error,
            stacklevel=stacklevel + 1,
        )


def _escape_controls(text: str) -> str:
    """Write control characters as escapes, so that no terminal obeys them. Lines and tabs stay."""
    return re.sub(r"[\0-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def _is_enabled(logger: logging.Logger, level: int) -> bool:
    """Tell whether to log at a level. Warnings and errors pass even if the logger is disabled.

    By default `dictConfig` and `fileConfig` disable every logger that exists. Flask's own recipe
    and Alembic's `env.py` both use that default, without meaning to hide failures.
    """
    if logger.disabled and level >= logging.WARNING:
        return level > logger.manager.disable and level >= logger.getEffectiveLevel()
    return logger.isEnabledFor(level)


def _handle(logger: logging.Logger, record: logging.LogRecord) -> None:
    if not logger.disabled:
        logger.handle(record)
    elif passed := logger.filter(record):
        logger.callHandlers(passed if isinstance(passed, logging.LogRecord) else record)


def _origin_patcher(frame: FrameType) -> Callable[["loguru.Record"], None]:
    """Return a loguru patcher that sets a record's origin to `frame` and the current thread.

    Otherwise a record that another thread writes would name that thread and its code.
    """
    path, thread = PurePath(frame.f_code.co_filename), threading.current_thread()
    name, function, line = frame.f_globals["__name__"], frame.f_code.co_name, frame.f_lineno

    def patch(record: "loguru.Record") -> None:
        record.update({"name": name, "module": path.stem, "function": function, "line": line})
        record["file"].name, record["file"].path = path.name, str(path)
        record["thread"].id, record["thread"].name = thread.ident or 0, thread.name

    return patch
