"""Carrying out one run: its monitors, its attempts, and the waits between them.

No error of the body leaves this module, and none is kept. An error's traceback refers to the frames
that it passed through, so a local variable that holds the error makes a reference cycle, which
keeps the body's locals alive. Such variables are cleared before their function returns.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from .._base.errors import JobCancelled, JobTimeoutError, is_instance, summarize
from .._base.time import NEVER, Micros, format_duration, micros
from .._base.tracebacks import short_traceback
from .._jobs.options import Retry, retry_delay
from .._rules.record import SUCCESS, FinishedRun, Outcome
from .attempt import Attempt, RunState
from .callbacks import call_back
from .events import RetryScheduled, RunEnded
from .job_context import JobContext
from .ledger import Ending, Ledger
from .monitors import EnteredMonitors
from .runtime import Gate, Runtime
from .user_code import invoke, within

Body: TypeAlias = Callable[[], object]

_LEASE_LOST = "The lease could not be renewed in time, so the run was cancelled."
_LONGEST_TRACEBACK = 8000


class _Unsuccessful(NamedTuple):
    """How an attempt ended, if it did not succeed."""

    outcome: Outcome
    error: BaseException
    raised: bool = True
    """Whether the body raised `error`. If not, the scheduler created it."""
    stack: str | None = None
    """The stack at the time limit, for a body that returned after that limit."""
    retry_after: Micros | None = None
    """The wait before the next attempt, if the ledger is to store that."""

    def describe(self) -> str | None:
        """Return the text for the job's history. A plain cancellation has none."""
        if self.outcome is Outcome.LOST:
            return _LEASE_LOST
        if self.outcome is Outcome.CANCELLED and is_instance(self.error, JobCancelled):
            return None
        return summarize(self.error)

    def traceback(self) -> str | None:
        """Return the error's traceback, or else the stack at the time limit, if known."""
        if self.raised:
            return short_traceback(self.error)[-_LONGEST_TRACEBACK:]
        if self.stack:
            text = f"At its time limit it was at:\n{self.stack}\n{summarize(self.error)}"
            return text[-_LONGEST_TRACEBACK:]
        return None


class Runner:
    """The part of a job's thread that calls the body, once for each attempt."""

    __slots__ = ("_gate", "_job", "_ledger", "_limit", "_runtime", "attempt")

    def __init__(
        self, job: JobContext, runtime: Runtime, ledger: Ledger, gate: Gate | None
    ) -> None:
        limit = job.config.max_execution_time
        self.attempt: Attempt | None = None
        """The attempt in flight."""
        self._job = job
        self._runtime = runtime
        self._ledger = ledger
        self._gate = gate
        self._limit = micros(limit) if limit else None

    def run(self, state: RunState, body: Body) -> Ending:
        """Carry out a run, or one attempt if the ledger stores retries, and return how it ended."""
        job, claim, config = self._job, state.claim, self._job.config
        monitors, began = None, claim.started_monotonic
        if job.settings.monitors:
            monitors, began = EnteredMonitors(Attempt(job, state)), job.clock.monotonic_us()
        if job.settings.around:
            body = within(job.settings.around, body)
        retry = config.retry
        result = self._retrying(state, body, retry) if retry else self._attempt(state, body)
        run = self._succeeded(
            state, claim.started, job.clock.monotonic_us() - began - state.queued_for
        )
        error, retry_after, give_up = None, None, False
        if result:
            run, error, retry_after = (
                self._with_outcome(run, result),
                result.error,
                result.retry_after,
            )
        ended = RunEnded(claim, run, error)
        if retry_after is None:
            self._runtime.events.emit(job, ended)
            if config.on_success or config.on_error:
                give_up = call_back(job, state, ended)
        if monitors:
            monitors.exit(error)
        result = error = ended.error = None
        return Ending(run, retry_after, give_up, state.result)

    def _succeeded(self, state: RunState, started: Micros, duration: Micros) -> FinishedRun:
        claim = state.claim
        return FinishedRun(
            claim.number,
            claim.scheduled,
            started,
            duration,
            SUCCESS,
            None,
            self._runtime.name,
            None,
            False,
            claim.key,
            state.attempt,
            claim.tick is None,
        )

    def _with_outcome(self, run: FinishedRun, result: _Unsuccessful) -> FinishedRun:
        stopped = result.outcome is Outcome.CANCELLED and self._job.cancellation.interrupts
        return run._replace(
            outcome=result.outcome,
            error=result.describe(),
            traceback=result.traceback(),
            interrupted=stopped or result.outcome is Outcome.LOST,
        )

    def _retrying(self, state: RunState, body: Body, retry: Retry) -> _Unsuccessful | None:
        job = self._job
        try:
            while True:
                claim, began = state.claim, job.clock.monotonic_us()
                result = self._attempt(state, body)
                times = (
                    claim.started + began - claim.started_monotonic,
                    job.clock.monotonic_us() - began,
                )
                state.last_attempt = times if state.attempt > claim.first_attempt else None
                if not (result and state.attempt < retry.attempts and self._retries(result, retry)):
                    return result
                attempt = self._with_outcome(self._succeeded(state, *times), result)
                delay = retry_delay(retry, state.attempt)
                self._runtime.events.emit(
                    job, RetryScheduled(claim, attempt, retry.attempts, result.error, delay)
                )
                if self._ledger.stores_retries:
                    return result._replace(retry_after=delay)
                retry_at = job.clock.monotonic_us() + delay
                state.last_attempt = (
                    sum(times),
                    0,
                )  # In case the run is cancelled before the next.
                self._ledger.wait_for_retry(claim, attempt, delay)
                job.note_idle()
                if cause := Attempt(job, state).wait(job.waiter, retry_at):
                    return _Unsuccessful(cause, JobCancelled(), raised=False)
                state.attempt += 1
                if self._gate and (cause := self._gate.enter_again(state, self._ledger)):
                    return _Unsuccessful(cause, JobCancelled(), raised=False)
        finally:
            result = None

    def _retries(self, result: _Unsuccessful, retry: Retry) -> bool:
        failed = result.raised and result.outcome in (Outcome.FAILURE, Outcome.TIMEOUT)
        if not (failed and is_instance(result.error, retry.on)):
            return False
        if self._ledger.stores_retries:
            return self._ledger.may_retry()
        # After a stop, an at_least_once run still enters the retry's wait. That ends at once and
        # marks the run as interrupted, so that it is repeated and not recorded as a failure.
        return self._job.cancellation.at == NEVER or self._job.must_repeat_if_cancelled

    def _attempt(self, state: RunState, body: Body) -> _Unsuccessful | None:
        job, limit, gate = self._job, self._limit, self._gate
        place = gate.place if gate else None
        attempt = Attempt(job, state, job.clock.monotonic_us() + limit if limit else NEVER, place)
        self.attempt = attempt
        if limit:
            self._runtime.watchdog.watch(attempt)
        try:
            state.result = invoke(body, attempt)
        except BaseException as error:
            cause = attempt.cause() or Outcome.FAILURE
            return _Unsuccessful(cause, self._timeout(error) if cause is Outcome.TIMEOUT else error)
        else:
            may_be_late = limit or place or state.claim.lease or attempt.saw_cancellation
            is_late = may_be_late and attempt.cause()
        finally:
            self.attempt = None
            if limit:
                self._runtime.watchdog.forget(attempt)
            if gate:
                gate.leave()
        return self._after_late_return(attempt) if is_late else None

    def _after_late_return(self, attempt: Attempt) -> _Unsuccessful | None:
        """Decide the result of a body that returned after a cancellation. `None` is success."""
        job, cause = self._job, attempt.cause()
        if cause is Outcome.TIMEOUT:
            return _Unsuccessful(cause, self._timeout(None), raised=False, stack=attempt.stack)
        # With at_least_once, a body that saw the cancellation may have left its work half done.
        if cause is Outcome.CANCELLED:
            if attempt.saw_cancellation and job.must_repeat_if_cancelled:
                return _Unsuccessful(cause, JobCancelled(), raised=False)
            return None
        finished = job.config.at_least_once and not attempt.saw_cancellation
        if finished and self._ledger.holds_lease():
            return None
        return _Unsuccessful(Outcome.LOST, JobCancelled(), raised=False)

    def _timeout(self, cause: BaseException | None) -> JobTimeoutError:
        limit = format_duration(self._limit or 0)
        error = JobTimeoutError(
            f'Job "{self._job.name}" outlasted its max_execution_time of {limit}.'
        )
        error.__cause__ = cause
        return error
