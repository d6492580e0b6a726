"""Carrying out one run: its attempts, and the waits between them.

No error of the body leaves this module, and none is kept. An error's traceback refers to the frames
that it passed through, so a local variable that holds the error makes a reference cycle, which
keeps the body's locals alive. Such variables are cleared before their function returns.
"""

from collections.abc import Callable
from typing import NamedTuple

from .._base.errors import JobCancelled, JobTimeoutError, is_instance, summarize
from .._base.time import NEVER, format_duration, micros
from .._jobs.options import Retry, retry_delay
from .._schedule.record import SUCCESS, FinishedRun, Outcome
from .._state.ledger import Claim
from .events import RetryScheduled, RunEnded
from .job_context import JobContext
from .process_state import ProcessState
from .run_context import Attempt
from .user_code import invoke, within

_LEASE_LOST = "The lease could not be renewed in time, so the run was cancelled."


class _Unsuccessful(NamedTuple):
    """How an attempt ended, if it did not succeed."""

    outcome: Outcome
    error: BaseException
    raised: bool = True
    """Whether the body raised. If it returned too late, the error is ours."""

    def describe(self) -> str | None:
        """Give the text for the job's history. A plain cancellation has none."""
        if self.outcome is Outcome.LOST:
            return _LEASE_LOST
        if self.outcome is Outcome.CANCELLED and is_instance(self.error, JobCancelled):
            return None
        return summarize(self.error)


class Runner:
    """Runs one job's body, on that job's thread."""

    __slots__ = ("_body", "_job", "_limit", "_process", "attempt")

    def __init__(self, body: Callable[[], object], job: JobContext, process: ProcessState) -> None:
        limit = job.config.max_execution_time
        self.attempt: Attempt | None = None
        """The attempt in flight."""
        self._job = job
        self._process = process
        self._limit = micros(limit) if limit else None
        self._body = within(job.settings.around, body)

    def run(self, claim: Claim) -> tuple[FinishedRun, bool]:
        """Carry out a run and emit its end. Also tell whether `on_error` gave the job up."""
        job, retry = self._job, self._job.config.retry
        result = self._attempt_with_retries(claim, retry) if retry else self._attempt(claim)
        duration = job.clock.monotonic_us() - claim.started_monotonic
        outcome, text = (result.outcome, result.describe()) if result else (SUCCESS, None)
        run = FinishedRun(claim.number, claim.scheduled, claim.started, duration, outcome, text)
        ended = RunEnded(claim, run, result.error if result else None)
        self._process.events.emit(job, ended)
        result = ended.error = None
        return run, ended.give_up

    def _attempt_with_retries(self, claim: Claim, retry: Retry) -> _Unsuccessful | None:
        job = self._job
        try:
            for number in range(1, retry.attempts):
                result = self._attempt(claim)
                if not (result and self._is_retried(result, retry)):
                    return result
                delay = retry_delay(retry, number)
                self._process.events.emit(
                    job, RetryScheduled(claim, number, retry.attempts, result.error, delay)
                )
                if cause := Attempt(job, claim).wait(job.waiter, job.clock.monotonic_us() + delay):
                    return _Unsuccessful(cause, JobCancelled())
            return self._attempt(claim)
        finally:
            result = None

    def _is_retried(self, result: _Unsuccessful, retry: Retry) -> bool:
        return (
            result.raised
            and result.outcome in (Outcome.FAILURE, Outcome.TIMEOUT)
            and is_instance(result.error, retry.on)
            and self._job.cancellation.at == NEVER
        )

    def _attempt(self, claim: Claim) -> _Unsuccessful | None:
        job, limit = self._job, self._limit
        attempt = Attempt(job, claim, job.clock.monotonic_us() + limit if limit else NEVER)
        self.attempt = attempt
        if limit:
            self._process.watchdog.timed_attempts[attempt] = None
        try:
            invoke(self._body, attempt)
        except BaseException as error:
            cause = attempt.cause() or Outcome.FAILURE
            return _Unsuccessful(cause, self._timeout(error) if cause is Outcome.TIMEOUT else error)
        finally:
            self.attempt = None
            if limit:
                self._process.watchdog.timed_attempts.pop(attempt, None)
        # A body that returns has succeeded, unless it outlasted its time limit or its lease.
        late = (limit or claim.expires != NEVER) and attempt.cause()
        if not late or late is Outcome.CANCELLED:
            return None
        ours = self._timeout(None) if late is Outcome.TIMEOUT else JobCancelled()
        return _Unsuccessful(late, ours, raised=False)

    def _timeout(self, cause: BaseException | None) -> JobTimeoutError:
        limit = format_duration(self._limit or 0)
        error = JobTimeoutError(
            f'Job "{self._job.name}" outlasted its max_execution_time of {limit}.'
        )
        error.__cause__ = cause
        return error
