"""A job's thread, and the one loop for every kind of job: claim or wait, run, release."""

import threading
from collections.abc import Callable, Sequence
from contextvars import Context

from .._base.time import NEVER, micros
from .._jobs.job import Job, trigger_of
from .._schedule.decisions import WaitUntil
from .._schedule.rules import Schedule
from .._state.ledger import Claim, Ledger
from .._state.local_ledger import LocalLedger
from .._state.shared_ledger import SharedLedger
from .cancellation import Cancellation, CancelReason
from .events import RunRecorded
from .job_context import JobContext
from .process_state import ProcessState
from .runner import Runner
from .snapshot import Phase, RunInFlight, WorkerSnapshot
from .user_code import invoke_callback


class Worker:
    """One registration of a job. A job that is replaced gets a new worker."""

    def __init__(
        self, job: Job, process: ProcessState, *, shared: bool, replaces: "Worker | None"
    ) -> None:
        self.job = job
        self.name = job.name
        self.cancellation = Cancellation()
        self._shared = shared
        self._phase = Phase.PENDING
        self._completion_callbacks: list[Callable[[], object]] = []
        self._set_up(process, replaces.ledger if replaces else None)

    def reset_after_fork(self, process: ProcessState) -> None:
        """Begin again in a forked child. Only a pause, a cancellation or an end carries over."""
        was_paused = _is_paused_in_memory(self.ledger)
        self._phase = Phase.PENDING if self.active else Phase.ENDED
        self._set_up(process, None)
        if was_paused:
            self.ledger.set_paused(True)

    def _set_up(self, process: ProcessState, replaces: Ledger | None) -> None:
        config, settings = self.job.config, process.settings
        trigger = trigger_of(self.job).bind(config.time_zone or settings.zone)
        schedule = Schedule(
            self.name,
            trigger,
            micros(config.initial_delay),
            micros(config.jitter),
            config.at_least_once,
        )
        renewer = process.renewer if self._shared else None
        # A shared job logs while it holds its lease, so a blocked sink must not block the job.
        log = process.log_thread.log if renewer else settings.log
        self.context = JobContext(config, schedule, settings, self.cancellation, log)
        self.ledger: Ledger
        if renewer:
            wake, paused = self.context.wake_all, _is_paused_in_memory(replaces)
            self.ledger = SharedLedger(schedule, renewer, process.name, log, wake, paused=paused)
        else:
            self.ledger = LocalLedger(schedule, settings.clock, process.name, replaces)
        self.thread: threading.Thread | None = None
        self.finished_runs = 0
        self._process = process
        self._runner = Runner(self.context, process, self.ledger.holds_lease)
        self._claim: Claim | None = None
        self._manual_run_wanted = False
        self._ended_by: str | None = None

    @property
    def cancelled(self) -> bool:
        """Whether it was cancelled before it ended."""
        return self.cancellation.at != NEVER

    @property
    def ended(self) -> bool:
        """Whether its last run is over."""
        return self._phase >= Phase.CALLING_BACK

    @property
    def active(self) -> bool:
        """Whether it is neither cancelled nor ended."""
        return not (self.ended or self.cancelled)

    @property
    def busy(self) -> bool:
        """Whether its thread is in a run or a completion callback."""
        return bool(self.thread and (self._claim or self._phase is Phase.CALLING_BACK))

    @property
    def dropped(self) -> bool:
        """Whether it is a one-time job that `stop()` cancelled before its run."""
        if self.cancellation.by_user or not self.cancelled or self.ledger.schedule.trigger.repeats:
            return False
        return self.ledger.view().record.last_tick is None

    def snapshot(self) -> WorkerSnapshot:
        """Describe the worker as it is now. Does no I/O."""
        config = self.job.config
        return WorkerSnapshot(
            config=config,
            schedule=self.ledger.schedule,
            zone=config.time_zone or self.context.settings.zone,
            view=self.ledger.view(),
            phase=self._phase,
            cancelled=self.cancelled,
            cancelled_by_user=self.cancellation.by_user,
            ended_by=self._ended_by,
            run=self.run_in_flight(),
        )

    def run_in_flight(self) -> RunInFlight | None:
        """Describe the run that its thread is carrying out, if there is one."""
        claim, attempt, now = self._claim, self._runner.attempt, self.context.clock.monotonic_us()
        if claim is None or self.thread is None:
            return None
        left = attempt.limit - now if attempt and attempt.limit != NEVER else None
        return RunInFlight(self.job.config, self.thread.ident, now - claim.started_monotonic, left)

    def start_on(self, thread: threading.Thread) -> None:
        """Begin the schedule. The caller holds the lock, and `thread` is about to call `serve`."""
        self.thread, self._phase = thread, Phase.STARTED
        self.ledger.begin()

    def cancel(self, reason: CancelReason, *, wake_if_idle: bool = True) -> None:
        """Cancel the job and its run in flight. It takes no lock."""
        if not self.ended:
            self.cancellation.cancel(reason, self.context.clock.monotonic_us())
            if wake_if_idle or self._claim:
                self.context.wake_all()

    def set_paused(self, paused: bool) -> None:
        """Pause or resume, unless the job is over."""
        if self.active:
            self.ledger.set_paused(paused)
            self.context.waiter.wake()

    def request_run(self) -> bool:
        """Ask for a manual run, and tell whether the job can still carry one out."""
        with self._process.lock:
            if self._phase >= Phase.OUT_OF_RUNS or self.cancelled:
                return False
            self._manual_run_wanted = True
        self.context.waiter.wake()
        return True

    def when_ended(self, callback: Callable[[], object]) -> None:
        """Call `callback` once: when the job ends, or now if it has."""
        with self._process.lock:
            if not self.ended:
                self._completion_callbacks.append(callback)
                return
        invoke_callback(self.context, "A completion callback", callback)

    def serve(self, predecessors: Sequence["Worker"]) -> None:
        """Wait for the earlier jobs of this name to end, then run until cancelled or finished."""
        job, wall_clock_waiters = self.context, self._process.watchdog.wall_clock_waiters
        job.adopt_thread()
        if self.ledger.follows_wall_clock:
            wall_clock_waiters[job.waiter] = None
        try:
            for predecessor in predecessors:
                self._wait_for(predecessor)
            self._loop()
        except BaseException as error:
            job.log.failure(f'Job "{self.name}" ended on a fault', error, job=self.name)
            self._ended_by = "a fault in the scheduler"
        finally:
            wall_clock_waiters.pop(job.waiter, None)
            self.ledger.close()
            self._claim = None

    def end(self) -> bool:
        """Mark the job as ended and call its completion callbacks. False if that was done."""
        with self._process.lock:
            if self.ended:
                return False
            callbacks, self._completion_callbacks = self._completion_callbacks, []
            self._phase = Phase.CALLING_BACK if callbacks else Phase.ENDED
        self.context.wake_others()
        if callbacks:
            for callback in callbacks:
                invoke_callback(self.context, "A completion callback", callback)
            with self._process.lock:
                self._phase = Phase.ENDED
        return True

    def _wait_for(self, predecessor: "Worker") -> None:
        with predecessor.context.waking(self.context.waiter) as waiter:
            while not (predecessor.ended or self.cancelled):
                self.ledger.note_delay()
                waiter.wait()

    def _loop(self) -> None:
        job, ledger, process = self.context, self.ledger, self._process
        while self.cancellation.at == NEVER and not self._ended_by:
            decision = ledger.claim(self._manual_run_wanted)
            for event in decision.events:
                process.events.emit(job, event)
            if isinstance(decision, Claim):
                Context().run(self._run, decision)  # No context variable outlives a run.
            elif isinstance(decision, WaitUntil):
                if decision.due is None:
                    job.waiter.wait(decision.at)
                else:
                    until = process.watchdog.limit_wait(decision.at)
                    process.wake_queue.wait(job.waiter, until, decision.due)
            else:
                with process.lock:
                    if not self._manual_run_wanted:
                        self._phase = Phase.OUT_OF_RUNS
                        return

    def _run(self, claim: Claim) -> None:
        job, manual = self.context, claim.lease.tick is None
        self._claim = claim  # Before the check below: stop() then either sees it, or is seen.
        if self.cancellation.at != NEVER or (
            claim.expires != NEVER and claim.expires <= job.clock.monotonic_us()
        ):
            self.ledger.release(claim, None)  # The claim was slow, and the run is not wanted now.
        else:
            if manual:
                self._manual_run_wanted = False
            ended = self._runner.run(claim, self.job.fn)
            self.ledger.release(claim, ended.run)
            self._process.events.emit(job, RunRecorded(ended.run))
            self.finished_runs += 1
            if ended.give_up:
                self._ended_by = "on_error"
                job.log.emit(
                    "WARNING", 'Job "{job}" ends, as on_error returned False', job=job.name
                )
        self._claim = None
        if job.other_waiters:
            job.wake_others()


def _is_paused_in_memory(ledger: Ledger | None) -> bool:
    return isinstance(ledger, LocalLedger) and ledger.paused
