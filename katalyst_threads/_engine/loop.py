"""The one loop for every kind of job: claim or wait, run, release."""

import threading
from collections.abc import Callable
from contextvars import Context, ContextVar
from functools import partial
from typing import NamedTuple

import attrs

from .._base.time import MINUTE, NEVER, SECOND, Micros
from .._jobs.options import ScheduleConfig
from .._jobs.reports import Progress
from .._rules.decisions import WaitUntil
from .attempt import Checkpoint, RunState
from .events import RunRecorded
from .job_context import JobContext
from .ledger import Claim, Ending, Ledger, RunId
from .runner import Runner
from .runtime import Gate, Runtime
from .settings import loaded


@attrs.define
class RunRequest:
    """A pending `run_now()` in this process. A job that replaces another inherits it."""

    wanted: bool = False
    """Whether a run is requested. The worker sets it, and the loop clears it as the run begins."""
    tick: Micros | None = None
    """The `scheduled_at` for that run, which then goes on from that tick's checkpoint."""


class RunInFlight(NamedTuple):
    """A run that this process is carrying out, as other threads see it."""

    config: ScheduleConfig
    thread_id: int | None
    running_for: Micros
    time_left: Micros | None
    """The time until the current attempt's limit, if it has one. Negative once that has passed."""
    token: str
    """The token of its lease."""
    progress: Progress | None

    @property
    def is_long(self) -> bool:
        """Whether it has taken a minute or is past its limit, so that other processes are told."""
        return self.running_for >= MINUTE or (self.time_left or 0) < 0


class JobLoop:
    """The loop of one of a job's threads. Others may start it, ask for a run or cancel one."""

    __slots__ = (
        "_body",
        "_gate",
        "_runner",
        "_runtime",
        "context",
        "current",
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
        runtime: Runtime,
        request: RunRequest,
        gate: Gate | None,
    ) -> None:
        self.context = context
        self._gate = gate
        self.ledger = ledger
        self.thread: threading.Thread | None = None
        self.request = request
        self.current: RunState | None = None
        """The run that it has claimed, until its listeners have returned."""
        self.finished_runs = 0
        self.ended_by: str | None = None
        self._body = body
        self._runtime = runtime
        self._runner = Runner(context, runtime, self.ledger, self._gate)

    def run(self, may_end: Callable[[], bool]) -> None:
        """Run until the job is cancelled, or until it has no tick left and `may_end()` is true."""
        job, wall_clock_waiters = self.context, self._runtime.watchdog.wall_clock_waiters
        if self.ledger.follows_wall_clock:
            wall_clock_waiters[job.waiter] = None
        try:
            self._loop(may_end)
        except BaseException as error:
            job.log.failure(f'Job "{job.name}" ended on a fault', error, job=job.name)
            self.ended_by = "a fault in the scheduler"
        finally:
            wall_clock_waiters.pop(job.waiter, None)
            if self._gate:
                self._gate.leave()
            self.ledger.close()
            self.current = None
            job.note_idle()

    def run_in_flight(self) -> RunInFlight | None:
        """Describe the run that the thread is carrying out, if there is one."""
        run, attempt, now = self.current, self._runner.attempt, self.context.clock.monotonic_us()
        if run is None or self.thread is None or (self._gate and self._gate.is_waiting):
            return None
        left = attempt.limit - now if attempt and attempt.limit != NEVER else None
        running_for = now - run.claim.started_monotonic - run.queued_for
        return RunInFlight(
            run.claim.config or self.context.config,
            self.thread.ident,
            running_for,
            left,
            run.claim.token,
            run.progress,
        )

    def id_of(self, run: RunState) -> RunId:
        """Return the name by which other processes know one of its runs."""
        return RunId(self.context.name, run.claim.token, run.claim.key)

    def cancel_run(self, run: RunState) -> None:
        """Cancel one of its runs, and nothing else."""
        run.cancelled_at = min(run.cancelled_at, self.context.clock.monotonic_us())
        self.context.wake_all()

    def cancel_run_if_asked(self) -> None:
        """Cancel its run in flight, if that is among the runtime's `cancelled_runs`."""
        if (run := self.current) and self.id_of(run) in self._runtime.cancelled_runs:
            self.cancel_run(run)

    def open_checkpoint(self, run: RunState) -> Checkpoint:
        """Return a run's checkpoint, which is made on first use."""
        if run.checkpoint is None:
            new = self._runtime.checkpoint_for(self.context, self.ledger, run.claim)
            with self._runtime.lock:  # The body may have several threads.
                run.checkpoint = run.checkpoint or new
        return run.checkpoint

    def carry_out(self, run: RunState) -> Ending:
        """Run what has been claimed, and record its end. Call it in a new `Context`."""
        job, claim, events = self.context, run.claim, self._runtime.events
        if claim.tick is None:
            self.request.wanted = False
        for each in loaded(job.settings.propagate) if claim.headers else ():
            if isinstance(each, ContextVar) and each.name in claim.headers:
                each.set(claim.headers[each.name])
        body = partial(self._body, *claim.args, **claim.kwargs) if claim.key else self._body
        ending = self._runner.run(run, body)
        for event in self.ledger.release(claim, ending):
            events.emit(job, event)
        if ending.retry_after is None:
            if run.checkpoint:
                run.checkpoint.clean_up(ending)
            if RunRecorded in events.subscribers:
                events.emit(job, RunRecorded(ending.run, claim, run.last_attempt))
            self.finished_runs += 1
        if ending.give_up and self.ledger.give_up_ends_job:
            self.ended_by = "on_error"
            job.log.emit("WARNING", 'Job "{job}" ends, as on_error returned False', job=job.name)
        return ending

    def _loop(self, may_end: Callable[[], bool]) -> None:
        job, ledger, runtime = self.context, self.ledger, self._runtime
        while not (job.cancellation.is_set or self.ended_by):
            decision = ledger.claim(self.request.wanted)
            for event in decision.events:
                runtime.events.emit(job, event)
            if isinstance(decision, Claim):
                if decision.tick is None and (tick := self.request.tick) is not None:
                    decision = decision._replace(scheduled=tick, stands_for_tick=True)
                Context().run(self._run, decision)  # No context variable outlives a run.
            elif not isinstance(decision, WaitUntil):
                if may_end():
                    return
            elif decision.at:
                if runtime.settings.on_idle:
                    job.note_idle()
                if decision.due is None:
                    job.waiter.wait(decision.at)
                else:
                    until = runtime.watchdog.limit_wait(decision.at)
                    runtime.wake_queue.wait(job.waiter, until, decision.due)

    def _run(self, claim: Claim) -> None:
        job, gate = self.context, self._gate
        # Set this first, because stop() directly wakes only the loops that have a current run.
        self.current = run = RunState(claim, self.open_checkpoint)
        if self._runtime.cancelled_runs:
            self.cancel_run_if_asked()
        may_begin = not (
            (gate and not gate.enter(run, self.ledger))
            or job.cancellation.is_set
            or (claim.lease and claim.lease.expires <= job.clock.monotonic_us())
        )
        # A run that is cancelled before it begins is recorded, or its tick would be due again.
        if run.is_cancelled or (may_begin and not claim.is_suspect):
            self.carry_out(run)
        elif may_begin:
            self._run_suspect(run)
        else:
            if gate:
                gate.leave()
            self.ledger.release(claim, None)
        self.current = None
        if job.other_waiters:
            job.wake_others()

    def _run_suspect(self, run: RunState) -> None:
        if self._runtime.suspects.take_turn(run):
            try:
                if self.ledger.begin_suspect():
                    self.carry_out(run)
                    return
            finally:
                self._runtime.suspects.end_turn(run)
        if self._gate:
            self._gate.leave()
        self.ledger.postpone(run.claim, SECOND)
