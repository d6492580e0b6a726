"""Carrying out one run: its attempts, its log record and its callbacks.

No error leaves this module, and none is kept: a local that holds one is cleared before its frame
ends, because the error's traceback holds that frame.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import CoroutineType
from typing import NamedTuple

from .._base.errors import JobCancelled, JobTimeoutError, summarize, traceback_of
from .._base.log import fingerprint
from .._base.time import NEVER, SECOND, Micros, as_timedelta, format_duration, micros
from .._jobs.job import Job
from .._jobs.reports import run_record
from .._schedule.record import SUCCESS, FinishedRun, Outcome
from .._state.ledger import Claim
from .process_state import Around, ProcessState
from .run_context import CURRENT, Attempt, Cancellation

_LEASE_LOST = "The lease could not be renewed in time, so the run was cancelled."


class _Setback(NamedTuple):
    """How an attempt ended, if not in success."""

    outcome: Outcome
    error: BaseException
    raised: bool = True

    @property
    def failed(self) -> bool:
        return self.outcome in (Outcome.FAILURE, Outcome.TIMEOUT)


class Runner:
    """Runs one job's code, on that job's thread."""

    def __init__(self, job: Job, process: ProcessState, cancellation: Cancellation) -> None:
        limit = job.config.max_execution_time
        self.attempt: Attempt | None = None
        self.gave_up = False
        """Whether `on_error` has ended the job."""
        self._config = job.config
        self._process = process
        self._log = process.settings.log
        self._cancellation = cancellation
        self._limit = micros(limit) if limit else None
        self._body = self._surrounded(job.fn)
        self._succeeded = False
        self._streaks: dict[str, str] = {}

    def run(self, claim: Claim) -> FinishedRun:
        """Carry out a run, callbacks included."""
        setback = self._attempts(claim) if self._config.retry else self._attempt(claim)
        span = self._cancellation.clock.monotonic_us() - claim.began
        if setback is None:
            outcome, text = SUCCESS, None
            self._succeed(claim, span)
        else:
            outcome, text = setback.outcome, self._fall_short(setback, claim, span)
            del setback
        return FinishedRun(claim.number, claim.scheduled, claim.started, span, outcome, text)

    def announce(self, entry: FinishedRun) -> None:
        """Tell the listeners of a finished run."""
        for index, listener in enumerate(self._process.settings.listeners):
            call = partial(listener, run_record(self._cancellation.name, entry))
            self.guard(f"Listener {index + 1}", call, entry.number)

    def guard(
        self,
        role: str,
        call: Callable[[], object],
        number: int | None = None,
        attempt: Attempt | None = None,
    ) -> object:
        """Call a user's callback, whose failure is logged and changes nothing."""
        try:
            result = self._invoke(call, attempt)
        except JobCancelled:
            return None
        except BaseException as error:
            name, repeat = self._cancellation.name, self._repeats(role, error)
            self._log.failure(
                f'{role} of job "{name}" failed', error, repeat=repeat, job=name, run=number
            )
            error.__traceback__ = None  # If on_error raised its argument, our frames hold it.
            return None
        self._streaks.pop(role, None)
        return result

    def _attempts(self, claim: Claim) -> _Setback | None:
        retry, cancellation = self._config.retry, self._cancellation
        assert retry is not None
        delay = float(micros(retry.delay))
        try:
            for number in range(1, retry.attempts):
                setback = self._attempt(claim)
                if not (setback and setback.failed and setback.raised):
                    return setback
                if not isinstance(setback.error, retry.on) or cancellation.cancelled_at != NEVER:
                    return setback
                delay = min(delay, micros(retry.max_delay))
                self._log.emit(
                    "WARNING",
                    'Job "{job}" failed attempt {} of {}, and tries again in {}: {error}',
                    *(number, retry.attempts, format_duration(round(delay))),
                    job=cancellation.name,
                    run=claim.number,
                    error=summarize(setback.error),
                )
                until = cancellation.clock.monotonic_us() + round(delay)
                if cause := Attempt(cancellation, claim).wait(cancellation.waiter, until):
                    return _Setback(cause, JobCancelled())
                delay *= retry.factor
            return self._attempt(claim)
        finally:
            setback = None

    def _attempt(self, claim: Claim) -> _Setback | None:
        cancellation, limit = self._cancellation, self._limit
        attempt = self.attempt = Attempt(
            cancellation, claim, cancellation.clock.monotonic_us() + limit if limit else NEVER
        )
        if limit:
            self._process.watchdog.timed[attempt] = None
        try:
            self._invoke(self._body, attempt)
        except BaseException as error:
            cause = attempt.cause(cancellation.clock.monotonic_us()) or Outcome.FAILURE
            return _Setback(cause, self._timeout(error) if cause is Outcome.TIMEOUT else error)
        finally:
            self.attempt = None
            if limit:
                self._process.watchdog.timed.pop(attempt, None)
        # A body that returns has succeeded, unless it outlasted its limit or its lease.
        late = (limit or claim.expires != NEVER) and attempt.cause(
            cancellation.clock.monotonic_us()
        )
        if not late or late is Outcome.CANCELLED:
            return None
        return _Setback(
            late, self._timeout(None) if late is Outcome.TIMEOUT else JobCancelled(), raised=False
        )

    def _timeout(self, cause: BaseException | None) -> JobTimeoutError:
        limit = format_duration(self._limit or 0)
        error = JobTimeoutError(
            f'Job "{self._cancellation.name}" outlasted its max_execution_time of {limit}.'
        )
        error.__cause__ = cause
        return error

    def _succeed(self, claim: Claim, span: Micros) -> None:
        name = self._cancellation.name
        if self._log.traces() or not self._succeeded:
            level, self._succeeded = "TRACE" if self._succeeded else "INFO", True
            template = 'Job "{job}" succeeded in {duration:.3f} s'
            self._log.emit(level, template, job=name, run=claim.number, duration=span / SECOND)
        if self._streaks:
            self._streaks.pop("body", None)
        if on_success := self._config.on_success:
            self._call_back("on_success", partial(on_success, name, as_timedelta(span)), claim)

    def _fall_short(self, setback: _Setback, claim: Claim, span: Micros) -> str | None:
        """Log how the run ended, tell `on_error` of a failure, and give the error's text."""
        name, error, number, seconds = (
            self._cancellation.name,
            setback.error,
            claim.number,
            span / SECOND,
        )
        text: str | None = summarize(error)
        if setback.failed:
            what, repeat = f'Job "{name}" failed', self._repeats("body", error)
            self._log.failure(what, error, repeat=repeat, job=name, run=number, duration=seconds)
            if on_error := self._config.on_error:
                answer = self._call_back("on_error", partial(on_error, name, error, number), claim)
                self.gave_up = answer is False
            else:
                self._cancellation.clock.note_failure(name, error)
            return text
        if setback.outcome is Outcome.LOST:
            level, template, text = "ERROR", 'Job "{job}" lost its run: {error}', _LEASE_LOST
        elif isinstance(error, JobCancelled):
            level, template, text = "INFO", 'Job "{job}" was cancelled', None
        else:
            level, template = "WARNING", 'Job "{job}" was cancelled, and raised {error}'
        self._log.emit(level, template, job=name, run=number, duration=seconds, error=text)
        return text

    def _call_back(self, role: str, call: Callable[[], object], claim: Claim) -> object:
        attempt = Attempt(self._cancellation, claim)
        return self.guard(f"The {role} callback", self._surrounded(call), claim.number, attempt)

    def _surrounded(self, call: Callable[[], object]) -> Callable[[], object]:
        around = self._process.settings.around
        return partial(self._within, around, call) if around else call

    def _within(self, around: tuple[Around, ...], call: Callable[[], object]) -> object:
        # Not an ExitStack, which leaves a cycle behind when a context replaces the error.
        if not around:
            return self._invoke(call, CURRENT.get())
        with around[0]():
            return self._within(around[1:], call)

    def _invoke(self, call: Callable[[], object], attempt: Attempt | None) -> object:
        """Call a user's code, as part of an attempt or of none."""
        token, pid = CURRENT.set(attempt), self._cancellation.pid if attempt else os.getpid()
        try:
            result = call()
        except BaseException as error:
            if os.getpid() != pid:
                _end_forked_child(error)
            raise
        finally:
            CURRENT.reset(token)
        if os.getpid() != pid:
            _end_forked_child(None)
        if type(result) is CoroutineType:
            result.close()
            raise TypeError("it returned a coroutine, which nothing awaits; use asyncio.run(...).")
        return result

    def _repeats(self, role: str, error: BaseException) -> bool:
        before, self._streaks[role] = self._streaks.get(role), fingerprint(error)
        return before == self._streaks[role]


def _end_forked_child(error: BaseException | None) -> None:
    """End a child that was forked in a job, before it can commit, release or run on."""
    status = int(error is not None)
    with suppress(Exception):
        if isinstance(error, SystemExit) and isinstance(error.code, int | None):
            status = error.code or 0
        elif error is not None:
            print(traceback_of(error), file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(status)
