"""Logging a job's failures, so that one which keeps failing does not flood the log."""

import re

import attrs

from .._base.clock import Clock
from .._base.errors import summarize
from .._base.log import Log
from .._base.time import HOUR, Micros
from .._base.tracebacks import last_entries

_MOST_KINDS = 200


@attrs.define
class _Logged:
    """When a kind of failure was last an ERROR, and how often it has happened since."""

    at: Micros
    repeats: int = 0


class FailureLog:
    """A job's log of failures: an ERROR with the traceback for a new one, else a short WARNING.

    `source` says what failed, such as the body or a callback, and each source is tracked
    separately. A repeated failure is an ERROR again after an hour, so a nightly job reports every
    night.

    A job's failure is new again after a success or another failure. A task's is not, as its calls
    have nothing to do with each other, and all its threads share one of these.
    """

    __slots__ = ("_clock", "_is_of_task", "_job", "_log", "_logged")

    def __init__(self, job: str, log: Log, clock: Clock, *, is_of_task: bool) -> None:
        self._job = job
        self._log = log
        self._clock = clock
        self._is_of_task = is_of_task
        self._logged: dict[tuple[str, str], _Logged] = {}
        """The failures that have been an ERROR, by source and fingerprint."""

    def failed(
        self,
        source: str,
        error: BaseException,
        run: int | None,
        duration: float | None = None,
        call: str | None = None,
        *,
        always_report: bool = False,
    ) -> None:
        """Log a failure. An empty `source` is the body. For `always_report`, see `Log.failure`."""
        subject = source if call is None else f"Call {call}"
        what = f'{subject} of job "{self._job}"' if subject else f'Job "{self._job}"'
        again, repeats = self._count(source, _fingerprint(error))
        note = " (again)" if again else ""
        if self._is_of_task and repeats:
            note = f" ({'again; ' * again}{repeats:,} more like it since the last ERROR)"
        self._log.failure(
            f"{what} failed",
            error,
            again=again,
            note=note,
            always_report=always_report,
            stacklevel=2,
            job=self._job,
            run=run,
            duration=duration,
        )

    def succeeded(self, source: str) -> None:
        """Forget a job's last failure, so that the next is an ERROR again."""
        if self._logged and not self._is_of_task:
            self._logged = {kind: e for kind, e in self._logged.copy().items() if kind[0] != source}

    def _count(self, source: str, fingerprint: str) -> tuple[bool, int]:
        """Tell whether a failure is a repeat, and how many there have been since its ERROR."""
        kind, new = (source, fingerprint), _Logged(self._clock.monotonic_us())
        if kind not in self._logged:
            self.succeeded(source)
        # `setdefault` is atomic, so of the threads that meet a new failure, one logs the ERROR.
        if (logged := self._logged.setdefault(kind, new)) is not new:
            logged.repeats += 1
            if new.at - logged.at < HOUR:
                return True, logged.repeats
            self._logged[kind] = new
            return False, logged.repeats - 1
        if len(self._logged) > _MOST_KINDS:
            self._logged.pop(next(iter(self._logged.copy())), None)
        return False, 0


def _fingerprint(error: BaseException) -> str:
    """Identify a failure by its type, line and message, ignoring the message's numbers and ids."""
    place = [(each.tb_frame.f_code.co_filename, each.tb_lineno) for each in last_entries(error, 1)]
    name, _, message = summarize(error).partition(":")
    words = ["#" if re.search(r"\d", word) else word for word in message.split()]
    return f"{name} {place} {words}"
