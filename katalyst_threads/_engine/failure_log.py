"""Logging a job's failures, so that one which keeps failing does not flood the log."""

import re

from .._base.clock import Clock
from .._base.errors import show, summarize
from .._base.log import Log
from .._base.time import HOUR, Micros
from .._base.tracebacks import last_entries


class FailureLog:
    """A job's log of failures: an ERROR with the traceback for a new one, else a short WARNING.

    `source` says what failed, such as the body or a callback, and each source is tracked
    separately. A repeated failure is an ERROR again after an hour, so a nightly job reports every
    night.
    """

    __slots__ = ("_clock", "_job", "_last", "_log")

    def __init__(self, job: str, log: Log, clock: Clock) -> None:
        self._job = job
        self._log = log
        self._clock = clock
        self._last: dict[str, tuple[str, Micros]] = {}
        """The fingerprint of each source's last ERROR, and when that was logged."""

    def failed(
        self,
        source: str,
        error: BaseException,
        run: int | None,
        duration: float | None = None,
        key: str | None = None,
    ) -> None:
        """Log a failure. An empty `source` is the body."""
        fingerprint, now = _fingerprint(error), self._clock.monotonic_us()
        before, logged_at = self._last.get(source, (None, now))
        subject = source if key is None else f"Call {show(key)}"
        what = f'{subject} of job "{self._job}"' if subject else f'Job "{self._job}"'
        if not (again := before == fingerprint and now - logged_at < HOUR):
            self._last[source] = (fingerprint, now)
        self._log.failure(
            f"{what} failed",
            error,
            again=again,
            stacklevel=2,
            job=self._job,
            run=run,
            duration=duration,
        )

    def succeeded(self, source: str) -> None:
        """Forget the last failure, so that the next is an ERROR again."""
        self._last.pop(source, None)


def _fingerprint(error: BaseException) -> str:
    """Identify a failure by its type, line and message, ignoring the message's numbers and ids."""
    place = [(each.tb_frame.f_code.co_filename, each.tb_lineno) for each in last_entries(error, 1)]
    name, _, message = summarize(error).partition(":")
    words = ["#" if re.search(r"\d", word) else word for word in message.split()]
    return f"{name} {place} {words}"
