"""The one loop for every kind of job: claim or wait, run, release."""

import threading
from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING

import attrs

from .._base.time import NEVER
from .._rules.decisions import WaitUntil
from .events import RunRecorded
from .facts import RunInFlight
from .job_context import JobContext
from .ledger import Claim, Ledger
from .runner import Runner
from .runtime import ProcessState

if TYPE_CHECKING:
    from .._limits.concurrency import PlaceHolder


@attrs.define
class RunRequest:
    """A `run_now()` in this process. A job that replaces another takes this over."""

    wanted: bool = False
    """Set by the worker, and cleared as that run begins."""


class JobLoop:
    """What one thread of a job does. That thread writes all its state, but for two attributes."""

    __slots__ = (
        "_body",
        "_place_holder",
        "_process",
        "_runner",
        "claim",
        "context",
        "ended_by",
        "finished_runs",
        "ledger",
        "request",
        "thread",
    )

    def __init__(
        self,
        body: Callable[..., object],
        context: JobContext,
        ledger: Ledger,
        process: ProcessState,
        request: RunRequest,
    ) -> None:
        self.context = context
        self.ledger = ledger
        self.thread: threading.Thread | None = None
        """Set by the worker, before the loop begins."""
        self.request = request
        self.claim: Claim | None = None
        self.finished_runs = 0
        self.ended_by: str | None = None
        self._body = body
        self._process = process
        self._place_holder: PlaceHolder | None = None
        if limit := context.config.concurrency or process.settings.concurrency:
            self._place_holder = process.limiter(limit).holder_for(context, ledger, limit.size)
        self._runner = Runner(context, process, ledger, self._place_holder)

    def run(self, may_end: Callable[[], bool]) -> None:
        """Run until the job is cancelled, or has no tick left and `may_end`."""
        job, wall_clock_waiters = self.context, self._process.watchdog.wall_clock_waiters
        if self.ledger.follows_wall_clock:
            wall_clock_waiters[job.waiter] = None
        try:
            self._loop(may_end)
        except BaseException as error:
            job.log.failure(f'Job "{job.name}" ended on a fault', error, job=job.name)
            self.ended_by = "a fault in the scheduler"
        finally:
            wall_clock_waiters.pop(job.waiter, None)
            if self._place_holder:
                self._place_holder.give_back()
            self.ledger.close()
            self.claim = None

    def run_in_flight(self) -> RunInFlight | None:
        """Describe the run that the thread is carrying out, if there is one."""
        claim, attempt, now = self.claim, self._runner.attempt, self.context.clock.monotonic_us()
        is_queued = self._place_holder and self._place_holder.is_waiting
        if claim is None or self.thread is None or is_queued:
            return None
        left = attempt.limit - now if attempt and attempt.limit != NEVER else None
        running_for = now - claim.started_monotonic - claim.queued_for
        return RunInFlight(
            self.context.config, self.thread.ident, running_for, left, claim.lease.token
        )

    def _loop(self, may_end: Callable[[], bool]) -> None:
        job, ledger, process = self.context, self.ledger, self._process
        while not (job.cancellation.is_set or self.ended_by):
            decision = ledger.claim(self.request.wanted)
            for event in decision.events:
                process.events.emit(job, event)
            if isinstance(decision, Claim):
                Context().run(self._run, decision)  # No context variable outlives a run.
            elif not isinstance(decision, WaitUntil):
                if may_end():
                    return
            elif decision.due is None:
                job.waiter.wait(decision.at)
            else:
                until = process.watchdog.limit_wait(decision.at)
                process.wake_queue.wait(job.waiter, until, decision.due)

    def _run(self, claim: Claim) -> None:
        job = self.context
        self.claim = claim  # Set first: stop() wakes only a loop that has a claim.
        has_place = self._place_holder is None or self._place_holder.take_first(claim)
        if (
            not has_place
            or job.cancellation.is_set
            or (claim.expires != NEVER and claim.expires <= job.clock.monotonic_us())
        ):
            if self._place_holder:
                self._place_holder.give_back()
            self.ledger.release(claim, None)  # It is no longer wanted, so its tick is due again.
        else:
            if claim.lease.tick is None:
                self.request.wanted = False
            run = self._runner.run(
                claim, partial(self._body, *claim.args) if claim.args else self._body
            )
            for event in self.ledger.release(claim, run) or ():
                self._process.events.emit(job, event)
            if claim.retry_delay is None:
                if RunRecorded in self._process.events.subscribers:
                    self._process.events.emit(job, RunRecorded(run))
                self.finished_runs += 1
            if claim.give_up and claim.key is None:
                self.ended_by = "on_error"
                job.log.emit(
                    "WARNING", 'Job "{job}" ends, as on_error returned False', job=job.name
                )
        self.claim = None
        if job.other_waiters:
            job.wake_others()
