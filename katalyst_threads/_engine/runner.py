"""Carrying out one run: its monitors, its attempts, and the waits between them.

No error of the body leaves this module, and none is kept. An error's traceback refers to the frames
that it passed through, so a local variable that holds the error makes a reference cycle, which
keeps the body's locals alive. Such variables are cleared before their function returns.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias, cast

from .._base.errors import JobCancelled, JobTimeoutError, is_instance, path_of, summarize
from .._base.time import NEVER, Micros, format_duration, micros
from .._base.tracebacks import short_traceback
from .._jobs.retries import Retry, RetryLater, retry_delay
from .._rules.record import SUCCESS, FinishedRun, Outcome
from .attempt import Attempt, RunState
from .callbacks import call_back
from .events import RetryScheduled, RunEnded, RunPostponed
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

    @property
    def asked_to_wait(self) -> Micros | None:
        """The wait that the body has asked for, if it raised `RetryLater`."""
        if issubclass(type(self.error), RetryLater):
            return micros(cast(RetryLater, self.error).after)
        return None

    def describe(self, why_lost: str | None) -> str | None:
        """Return the text for the job's history. A plain cancellation has none."""
        if self.outcome is Outcome.LOST:
            return why_lost or _LEASE_LOST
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

    __slots__ = ("_gate", "_job", "_ledger", "_runtime", "attempt")

    def __init__(
        self, job: JobContext, runtime: Runtime, ledger: Ledger, gate: Gate | None
    ) -> None:
        self.attempt: Attempt | None = None
        """The attempt in flight."""
        self._job = job
        self._runtime = runtime
        self._ledger = ledger
        self._gate = gate

    def run(self, state: RunState, body: Body) -> Ending:
        """Carry out a run, or one attempt if the ledger stores retries, and return how it ended."""
        job, claim, config = self._job, state.claim, self._job.config
        monitors, began = None, claim.started_monotonic
        if job.settings.monitors:
            monitors, began = EnteredMonitors(Attempt(job, state)), job.clock.monotonic_us()
        if job.settings.around:
            body = within(job.settings.around, body)
        result = self._attempts(state, body, began)
        run = self._succeeded(
            state, claim.started, job.clock.monotonic_us() - began - state.queued_for
        )
        error, retry_after, give_up, is_postponed = None, None, False, False
        if result:
            run = self._with_outcome(state, run, result)
            error = result.error
            retry_after = result.retry_after
            is_postponed = retry_after is not None and result.asked_to_wait is not None
        ended = RunEnded(claim, run, error)
        if retry_after is None:
            self._emit(ended)
            if config.on_success or config.on_error:
                give_up = call_back(job, state, ended)
        if monitors:
            monitors.exit(error)
        result = error = ended.error = None
        return Ending(run, retry_after, give_up, state.result, is_postponed, state.is_cancelled)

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
            claim.function,
        )

    def _with_outcome(
        self, state: RunState, run: FinishedRun, result: _Unsuccessful
    ) -> FinishedRun:
        stopped = result.outcome is Outcome.CANCELLED and self._job.cancellation.interrupts
        return run._replace(
            outcome=result.outcome,
            error=result.describe(state.why_lost),
            traceback=result.traceback(),
            error_class=run.function and path_of(type(result.error)),
            interrupted=(stopped or result.outcome is Outcome.LOST) and not state.is_cancelled,
        )

    def _attempts(self, state: RunState, body: Body, began: Micros) -> _Unsuccessful | None:
        """Make attempts until one succeeds, or none is to follow on this thread."""
        result = self._attempt(state, body)
        try:
            while result:
                failed, times = None, self._times_since(began, state)
                if (delay := self._postponement(state, result)) is None:
                    if not (retry := self._policy_for(state, result)):
                        break
                    failed = self._with_outcome(state, self._succeeded(state, *times), result)
                    delay = retry_delay(retry, state.attempt)
                    self._emit(
                        RetryScheduled(state.claim, failed, retry.attempts, result.error, delay)
                    )
                if self._ledger.stores_retries:
                    return result._replace(retry_after=delay)
                if cause := self._wait_for_next_attempt(state, failed, sum(times), delay):
                    return _Unsuccessful(cause, JobCancelled(), raised=False)
                began = self._job.clock.monotonic_us()
                result = self._attempt(state, body)
                state.last_attempt = self._times_since(began, state)
            return result
        finally:
            result = None

    def _times_since(self, began: Micros, state: RunState) -> tuple[Micros, Micros]:
        """Return an attempt's start on the wall clock, and its duration so far."""
        offset = state.claim.started - state.claim.started_monotonic
        return began + offset, self._job.clock.monotonic_us() - began

    def _postponement(self, state: RunState, result: _Unsuccessful) -> Micros | None:
        """Return the wait that the body has asked for, unless its run must end."""
        # A wait that is stored outlasts a stop.
        may_wait = result.outcome is Outcome.FAILURE or (
            result.outcome is Outcome.CANCELLED and self._ledger.stores_retries
        )
        if state.is_cancelled or not may_wait or (delay := result.asked_to_wait) is None:
            return None
        self._emit(RunPostponed(state.claim, delay))
        return delay

    def _policy_for(self, state: RunState, result: _Unsuccessful) -> Retry | None:
        """Return the job's `Retry`, if an attempt that has not succeeded gets another."""
        job, retry = self._job, (state.claim.config or self._job.config).retry
        if not retry or state.attempt >= retry.attempts or state.is_cancelled:
            return None
        failed = result.raised and result.outcome in (Outcome.FAILURE, Outcome.TIMEOUT)
        if not (failed and is_instance(result.error, retry.on)):
            return None
        if self._ledger.stores_retries:
            return retry if self._ledger.may_retry() else None
        # After a stop, an at_least_once run still enters the retry's wait. That ends at once and
        # marks the run as interrupted, so that it is repeated and not recorded as a failure.
        return retry if job.cancellation.at == NEVER or job.must_repeat_if_cancelled else None

    def _wait_for_next_attempt(
        self, state: RunState, failed: FinishedRun | None, ended: Micros, delay: Micros
    ) -> Outcome | None:
        """Wait for the delay, and then at the gate. If the run is cancelled, return the cause."""
        job = self._job
        retry_at = job.clock.monotonic_us() + delay
        state.last_attempt = (ended, 0)  # In case the run is cancelled before the next.
        self._ledger.wait_for_retry(state.claim, failed, ended + delay)
        job.note_idle()
        if cause := Attempt(job, state).wait(job.waiter, retry_at):
            return cause
        state.attempt += bool(failed)
        state.begin_again()
        return self._gate.enter_again(state, self._ledger) if self._gate else None

    def _emit(self, event: object) -> None:
        self._runtime.events.emit(self._job, event)

    def _attempt(self, state: RunState, body: Body) -> _Unsuccessful | None:
        job, limit, gate = self._job, self._limit_of(state), self._gate
        place = gate.place if gate else None
        attempt = Attempt(job, state, job.clock.monotonic_us() + limit if limit else NEVER, place)
        self.attempt = attempt
        if limit:
            self._runtime.watchdog.watch(attempt)
        try:
            if state.is_cancelled:
                raise JobCancelled(job.name)
            state.result = invoke(body, attempt)
        except BaseException as error:
            cause = attempt.cause() or Outcome.FAILURE
            return _Unsuccessful(
                cause, self._timeout(state, error) if cause is Outcome.TIMEOUT else error
            )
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
            return _Unsuccessful(
                cause, self._timeout(attempt.state, None), raised=False, stack=attempt.stack
            )
        # With at_least_once, a body that saw the cancellation may have left its work half done.
        if cause is Outcome.CANCELLED:
            if attempt.saw_cancellation and (
                job.must_repeat_if_cancelled or attempt.state.is_cancelled
            ):
                return _Unsuccessful(cause, JobCancelled(), raised=False)
            return None
        finished = job.config.at_least_once and not attempt.saw_cancellation
        if finished and self._ledger.holds_lease():
            return None
        return _Unsuccessful(Outcome.LOST, JobCancelled(), raised=False)

    def _limit_of(self, state: RunState) -> Micros:
        limit = (state.claim.config or self._job.config).max_execution_time
        return micros(limit) if limit else 0

    def _timeout(self, state: RunState, cause: BaseException | None) -> JobTimeoutError:
        limit = format_duration(self._limit_of(state))
        error = JobTimeoutError(
            f'Job "{self._job.name}" outlasted its max_execution_time of {limit}.'
        )
        error.__cause__ = cause
        return error
