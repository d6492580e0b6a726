"""Logging through loguru or the standard library, with the same fields on every record."""

import logging
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

import loguru

from .errors import SchedulerConfigurationError, is_interrupt, show, summarize
from .tracebacks import traceback_of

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


Deliver: TypeAlias = Callable[[Callable[[], object]], None]
"""Is given a function that passes one record to the sinks, and decides where to call it."""


def deliver_now(write: Callable[[], object]) -> None:
    """Write a record on this thread."""
    try:
        write()
    except BaseException as error:
        # A broken sink must not end a thread, and cannot be reported. Only Ctrl-C goes on.
        if is_interrupt(error):
            raise


class Log:
    """Writes log records. Users' text is only ever a template's argument, so it stays text."""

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
    ) -> None:
        """Write one record. The template takes the fields by name, and `details` in order."""
        fields = {"job": job, "run": run, "duration": duration, "error": error}
        with suppress(Exception):  # A record factory of the user's may raise.
            if isinstance(self.logger, logging.Logger):
                if self.logger.isEnabledFor(_LEVELS[level]):
                    message = template.format(*details, **fields)
                    record = _standard_record(self.logger, level, message, fields)
                    self._deliver(partial(self.logger.handle, record))
            else:
                logger = self.logger.patch(partial(_set_thread, threading.current_thread()))
                self._deliver(partial(logger.log, level, template, *details, **fields))

    def failure(
        self,
        what: str,
        error: BaseException,
        *,
        repeat: bool = False,
        job: str | None = None,
        run: int | None = None,
        duration: float | None = None,
    ) -> None:
        """Write an ERROR with the traceback or, for a repeat, a one-line WARNING."""
        level, tail = ("WARNING", " (again)") if repeat else ("ERROR", "\n" + traceback_of(error))
        text = summarize(error)
        self.emit(
            level, "{}: {error}{}", what, tail, job=job, run=run, duration=duration, error=text
        )


def _standard_record(
    logger: logging.Logger, level: str, message: str, fields: Mapping[str, object]
) -> logging.LogRecord:
    path, line, function, _ = logger.findCaller()
    return logger.makeRecord(
        logger.name, _LEVELS[level], path, line, message, (), None, function, fields
    )


def _set_thread(thread: threading.Thread, record: "loguru.Record") -> None:
    """Name the thread that emitted the record, which may not be the one that writes it."""
    record["thread"].id, record["thread"].name = thread.ident or 0, thread.name
