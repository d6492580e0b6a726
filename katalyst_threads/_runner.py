"""Carrying out one run: its attempts, its log record and its callbacks.

No error leaves this module, and none is kept: a local that holds one is cleared before its frame
ends, because the error's traceback holds that frame.
"""

import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from types import CoroutineType

from ._errors import JobCancelled, JobTimeoutError, summarize, traceback_of
from ._job import Job
from ._ledger import Claim
from ._log import fingerprint
from ._record import Entry, Outcome
from ._reports import run_record
from ._run import CURRENT, Attempt, Signal
from ._site import Site
from ._time import NEVER, SECOND, Micros, as_timedelta, micros, spell

_LEASE_LOST = "The lease could not be renewed in time, so the run was cancelled."


class Runner:
    """Runs one job's code, on that job's thread."""

    __slots__ = (
        "_job",
        "_limit",
        "_log",
        "_signal",
        "_site",
        "_streaks",
        "_succeeded",
        "attempt",
        "gave_up",
    )

    def __init__(self, job: Job, site: Site, signal: Signal) -> None:
        limit = job.config.max_execution_time
        self.attempt: Attempt | None = None
        self.gave_up = False
        """Whether `on_error` has ended the job."""
        self._job = job
        self._site = site
        self._log = site.settings.log
        self._signal = signal
        self._limit = micros(limit) if limit else None
        self._succeeded = False
        self._streaks: dict[str, str] = {}

    def run(self, claim: Claim) -> Entry:
        """Carry out a run, callbacks included."""
        config, clock = self._job.config, self._signal.clock
        call: Callable[[], object] | None
        outcome, error = self._attempts(claim)
        try:
            span = clock.steady() - claim.began
            text = self._log_outcome(outcome, error, claim.number, span / SECOND)
            if outcome is Outcome.SUCCESS:
                if config.on_success:
                    call = partial(config.on_success, config.task_name, as_timedelta(span))
                    self._call_back("on_success", call, claim)
            elif outcome in (Outcome.FAILURE, Outcome.TIMEOUT) and error is not None:
                if config.on_error:
                    call = partial(config.on_error, config.task_name, error, claim.number)
                    self.gave_up = self._call_back("on_error", call, claim) is False
                else:
                    clock.note_failure(config.task_name, error)
        finally:
            error = call = None
        started = claim.holder.started + claim.to_wall
        return Entry(claim.number, claim.scheduled, started, span, outcome, text)

    def announce(self, entry: Entry) -> None:
        """Tell the listeners of a finished run."""
        for index, listener in enumerate(self._site.settings.listeners):
            call = partial(listener, run_record(self._job.name, entry))
            self.guard(f"Listener {index + 1}", call, entry.number)

    def guard(self, role: str, call: Callable[[], object], number: int | None = None) -> object:
        """Call a user's callback, whose failure is logged and changes nothing."""
        try:
            result = self._invoke(call)
        except BaseException as error:
            if not isinstance(error, JobCancelled):
                name = self._job.name
                repeat = self._repeats(role, error)
                self._log.failure(
                    f'{role} of job "{name}" failed', error, repeat=repeat, job=name, run=number
                )
            return None
        self._streaks.pop(role, None)
        return result

    def _attempts(self, claim: Claim) -> tuple[Outcome, BaseException | None]:
        retry, signal = self._job.config.retry, self._signal
        number, delay = 1, float(micros(retry.delay)) if retry else 0
        try:
            while True:
                outcome, error, raised = self._attempt(claim)
                if not (
                    retry and raised and number < retry.attempts and isinstance(error, retry.on)
                ):
                    return outcome, error
                if (
                    outcome not in (Outcome.FAILURE, Outcome.TIMEOUT)
                    or signal.cancelled_at != NEVER
                ):
                    return outcome, error
                delay = min(delay, micros(retry.max_delay))
                self._log.emit(
                    "WARNING",
                    'Job "{job}" failed attempt {} of {}, and tries again in {}: {error}',
                    *(number, retry.attempts, spell(round(delay))),
                    job=signal.name,
                    run=claim.number,
                    error=summarize(error),
                )
                until = signal.clock.steady() + round(delay)
                if cause := Attempt(signal, claim).wait(signal.bell, until):
                    return cause, None
                number, delay = number + 1, delay * retry.factor
        finally:
            error = None

    def _attempt(self, claim: Claim) -> tuple[Outcome, BaseException | None, bool]:
        """Give an attempt's outcome and error, and whether it ended by raising."""
        clock, timed = self._signal.clock, self._site.watchdog.timed
        limit: Micros = clock.steady() + self._limit if self._limit else NEVER
        attempt = self.attempt = Attempt(self._signal, claim, limit)
        if self._limit:
            timed[attempt] = None
        try:
            self._within(attempt, self._job.fn)
        except BaseException as error:
            cause = attempt.cause(clock.steady())
            if cause is Outcome.TIMEOUT:
                return cause, self._timeout(error), True
            return cause or Outcome.FAILURE, error, True
        else:
            cause = attempt.cause(clock.steady())
            if cause is Outcome.TIMEOUT:
                return cause, self._timeout(None), False
            return Outcome.LOST if cause is Outcome.LOST else Outcome.SUCCESS, None, False
        finally:
            self.attempt = None
            timed.pop(attempt, None)

    def _timeout(self, cause: BaseException | None) -> JobTimeoutError:
        limit = spell(self._limit or 0)
        error = JobTimeoutError(
            f'Job "{self._job.name}" outlasted its max_execution_time of {limit}.'
        )
        error.__cause__ = cause
        return error

    def _call_back(self, role: str, call: Callable[[], object], claim: Claim) -> object:
        within = partial(self._within, Attempt(self._signal, claim), call)
        return self.guard(f"The {role} callback", within, claim.number)

    def _within(self, attempt: Attempt, call: Callable[[], object]) -> object:
        """Call a body or a callback as part of the run, inside the `around` contexts."""
        token = CURRENT.set(attempt)
        try:
            if not (around := self._site.settings.around):
                return self._invoke(call)
            with ExitStack() as stack:
                for factory in around:
                    stack.enter_context(factory())
                return self._invoke(call)
            return None  # A context swallowed the error.
        finally:
            CURRENT.reset(token)

    def _invoke(self, call: Callable[[], object]) -> object:
        try:
            result = call()
        except BaseException as error:
            if os.getpid() != self._signal.pid:
                _end_forked_child(error)
            raise
        if os.getpid() != self._signal.pid:
            _end_forked_child(None)
        if type(result) is CoroutineType:
            result.close()
            raise TypeError("it returned a coroutine, which nothing awaits; use asyncio.run(...).")
        return result

    def _log_outcome(
        self, outcome: Outcome, error: BaseException | None, number: int, seconds: float
    ) -> str | None:
        """Log how a run ended, and give its error as text."""
        log, name = self._log, self._signal.name
        if outcome is Outcome.SUCCESS:
            level, self._succeeded = "TRACE" if self._succeeded else "INFO", True
            log.emit(
                level,
                'Job "{job}" succeeded in {duration:.3f} s',
                job=name,
                run=number,
                duration=seconds,
            )
            self._streaks.pop("body", None)
            return None
        if outcome in (Outcome.FAILURE, Outcome.TIMEOUT) and error is not None:
            repeat = self._repeats("body", error)
            log.failure(
                f'Job "{name}" failed', error, repeat=repeat, job=name, run=number, duration=seconds
            )
            return summarize(error)
        if outcome is Outcome.LOST:
            level, template, text = "ERROR", 'Job "{job}" lost its run: {error}', _LEASE_LOST
        elif error is None or isinstance(error, JobCancelled):
            log.emit("INFO", 'Job "{job}" was cancelled', job=name, run=number, duration=seconds)
            return None
        else:
            level, template, text = (
                "WARNING",
                'Job "{job}" was cancelled, and raised {error}',
                summarize(error),
            )
        log.emit(level, template, job=name, run=number, duration=seconds, error=text)
        return text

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
