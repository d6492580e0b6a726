"""Logging through loguru or the standard library, with the same fields on every record."""

import logging
from typing import TYPE_CHECKING, TypeAlias

import loguru

from .errors import SchedulerConfigurationError, show, summarize, traceback_of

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


class Log:
    """Writes log records. Users' text is only ever a template's argument, so it stays text."""

    def __init__(self, logger: Logger | None = None) -> None:
        if not isinstance(logger, logging.Logger | type(loguru.logger) | None):
            raise SchedulerConfigurationError(
                f"logger must be loguru's logger or a logging.Logger; got {show(logger)}."
            )
        self.logger = loguru.logger if logger is None else logger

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
        logger = self.logger
        try:
            if not isinstance(logger, logging.Logger):
                logger.log(
                    level, template, *details, job=job, run=run, duration=duration, error=error
                )
            elif logger.isEnabledFor(_LEVELS[level]):
                fields = {"job": job, "run": run, "duration": duration, "error": error}
                logger.log(_LEVELS[level], template.format(*details, **fields), extra=fields)
        except Exception:
            pass  # A broken sink must not end a job's thread, and cannot be reported.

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
