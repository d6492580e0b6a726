"""Logging through loguru or the standard library, with the same fields on every record."""

import logging
import os
import re
import sys
import threading
import traceback
from collections.abc import Iterable
from itertools import dropwhile
from types import FrameType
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
_PLUMBING = (threading.__file__, os.path.join(os.path.dirname(os.path.dirname(__file__)), ""))


class Log:
    """Writes records. Templates are constants, and users' text only ever fills their braces."""

    def __init__(self, logger: Logger | None = None) -> None:
        if not isinstance(logger, logging.Logger | type(loguru.logger) | None):
            raise SchedulerConfigurationError(
                f"logger must be loguru's logger or a logging.Logger; got {show(logger)}."
            )
        self.logger = loguru.logger if logger is None else logger

    def traces(self) -> bool:
        """Tell whether anyone listens at the lowest level, for far less than a record costs."""
        if isinstance(self.logger, logging.Logger):
            return self.logger.isEnabledFor(_TRACE)
        try:  # loguru has no public way to ask.
            return self.logger._core.min_level <= _TRACE  # type: ignore[attr-defined,no-any-return]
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
            pass  # A broken sink must not end a job's thread, and leaves nowhere to report it.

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


def fingerprint(error: BaseException) -> str:
    """Tell failures apart by type, place and message, ignoring the numbers and ids in it."""
    places = [
        (frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    words = ["#" if re.search(r"\d", word) else word for word in summarize(error).split()]
    return f"{type(error).__qualname__} {places[-1:]} {words}"


def stacks_of(thread_ids: Iterable[int | None]) -> list[str]:
    """Show where each thread is now, as text."""
    frames = sys._current_frames()
    found = [frames.get(thread_id or 0) for thread_id in thread_ids]
    del frames  # It holds this frame, and the cycle would keep every thread's locals alive.
    return [_stack_of(frame) if frame else "" for frame in found]


def _stack_of(frame: FrameType) -> str:
    """Begin at the user's code, if the thread is in any."""
    stack = traceback.extract_stack(frame, 40)
    theirs = list(dropwhile(lambda each: each.filename.startswith(_PLUMBING), stack))
    return "".join(traceback.format_list(theirs or stack)).rstrip()
