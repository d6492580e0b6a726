"""The errors that the library raises, and turning any error into text."""

import traceback
from collections.abc import Callable, Iterable

MAX_SUMMARY = 500


class SchedulerError(Exception):
    """The base of every error that this library raises."""


class SchedulerConfigurationError(SchedulerError, ValueError):
    """A job or a setting is wrong."""


class SchedulerValidationError(SchedulerError, ValueError):
    """A cron expression is wrong.

    Attributes:
        errors: A sentence for each mistake, with its remedy.
    """

    def __init__(self, message: str, errors: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.errors = list(errors)


class SchedulerStateError(SchedulerError, RuntimeError):
    """The call cannot work in the present state of the scheduler, the job or the store."""


class SchedulerServiceNotAvailableError(SchedulerError, RuntimeError):
    """A service asked for a scheduler and has none."""


class SchedulerInvocationError(SchedulerError):
    """Job methods of services raised during start-up."""


class SchedulerDiscoveryError(SchedulerError):
    """Discovery was given something that it cannot inspect."""


class JobNotFoundError(SchedulerError, LookupError):
    """No job has that name or tag."""


class JobTimeoutError(SchedulerError, TimeoutError):
    """A run outlasted its `max_execution_time`. `on_error` gets it, with the body's as cause."""


class JobCancelled(BaseException):
    """Raised in a cancelled run by `sleep` and `raise_if_cancelled`, to end the body.

    It derives from `BaseException`, so `except Exception` does not catch it.
    """


def missing_extra(needed_by: str, extra: str) -> str:
    """Tell the user which extra to install."""
    return (
        f"{needed_by} needs the '{extra}' extra. Install katalyst-threads again with it, "
        f"as in: pip install 'path/to/katalyst-threads[{extra}]'"
    )


def shorten(text: str, limit: int) -> str:
    """Cut text to `limit` characters, marking the cut."""
    return text if len(text) <= limit else text[: limit - 3] + "..."


def show(value: object) -> str:
    """Quote a user's value in a message, at a readable length."""
    return shorten(repr(value), 120)


def summarize(error: BaseException, redact: Callable[[str], str] = str) -> str:
    """Give an error's type and message as one bounded line that can always be encoded."""
    try:
        message = " ".join(redact(str(error))[: 4 * MAX_SUMMARY].split())
    except Exception:
        message = "(its message cannot be printed)"
    text = f"{type(error).__name__}: {message}" if message else type(error).__name__
    return shorten(text.encode(errors="backslashreplace").decode(), MAX_SUMMARY)


def traceback_of(error: BaseException) -> str:
    """Give an error's traceback as text, without local variables."""
    return "".join(traceback.format_exception(error)).rstrip()
