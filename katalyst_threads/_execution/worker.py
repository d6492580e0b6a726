"""A job's thread, and the one loop for every kind of job: claim or wait, run, release."""

import threading
from collections.abc import Callable, Sequence

from .._base.time import NEVER, micros
from .._jobs.job import Job
from .._schedule.record import FinishedRun
from .._schedule.rules import Notes, Schedule
from .._state.ledger import Claim, Ledger, LocalLedger
from .._state.shared_ledger import SharedLedger
from .process_state import ProcessState
from .run_context import Cancellation
from .runner import Runner


class Worker:
    """One registration of a job. The process's lock guards `thread`, `ended` and the callbacks."""

    def __init__(
        self, job: Job, process: ProcessState, *, shared: bool, replaces: "Worker | None"
    ) -> None:
        self.job = job
        self.shared = shared
        self.ended = False
        self.dismissed = False
        """Whether its handle or a replacement cancelled it, as opposed to `stop()`."""
        self.calling_back = False
        self._callbacks: list[Callable[[], object]] = []
        self._settle_in(process, replaces.ledger if replaces else None)

    def follow_fork(self, process: ProcessState) -> None:
        """Begin afresh in a forked child. Only a pause or an end carries over."""
        old, cancelled_at = self.ledger, self.cancellation.cancelled_at
        self.ended = not self.active
        self._settle_in(process, None)
        self.cancellation.cancelled_at = cancelled_at
        if _paused_in_memory(old):
            self.ledger.set_paused(True)

    def _settle_in(self, process: ProcessState, replaces: Ledger | None) -> None:
        config, settings = self.job.config, process.settings
        trigger = self.job._trigger.bind(config.time_zone or settings.zone)
        schedule = Schedule(self.name, trigger, micros(config.initial_delay), micros(config.jitter))
        self.process = process
        self.cancellation = Cancellation(self.name, settings.clock, settings.log, process.own)
        self.runner = Runner(self.job, process, self.cancellation)
        self.ledger: Ledger = (
            SharedLedger(
                schedule, process.renewer, self.cancellation.wake, _paused_in_memory(replaces)
            )
            if process.renewer and self.shared
            else LocalLedger(schedule, settings.clock, replaces)
        )
        self.thread: threading.Thread | None = None
        self.claim: Claim | None = None
        self.finished_runs = 0
        self.ended_by: str | None = None
        self._manual = self._spent = False

    @property
    def name(self) -> str:
        """The job's name."""
        return self.job.config.task_name

    @property
    def cancelled(self) -> bool:
        """Whether it was cancelled before it ended."""
        return self.cancellation.cancelled_at != NEVER

    @property
    def active(self) -> bool:
        """Whether it is neither cancelled nor ended."""
        return not (self.ended or self.cancelled)

    @property
    def dropped(self) -> bool:
        """Whether it is a one-time job that `stop()` cancelled before its run."""
        if self.dismissed or not self.cancelled or self.ledger.schedule.trigger.repeats:
            return False
        return self.ledger.view(refresh=False).record.tick is None

    def cancel(self, *, wake_if_idle: bool = True) -> None:
        """Signal, without a lock."""
        if not self.ended:
            self.cancellation.cancel()
            if wake_if_idle or self.claim:
                self.cancellation.wake()

    def request_run(self) -> bool:
        """Ask for a manual run, and tell whether the job can still give one."""
        with self.process.lock:
            if self._spent or not self.active:
                return False
            self._manual = True
        self.cancellation.waiter.wake()
        return True

    def when_ended(self, callback: Callable[[], object]) -> None:
        """Call back once, at the end, or now if that is past."""
        with self.process.lock:
            if not self.ended:
                self._callbacks.append(callback)
                return
        self.runner.guard("A completion callback", callback)

    def serve(self, predecessors: Sequence["Worker"]) -> None:
        """Run the job until it is cancelled or has no run left."""
        cancellation, followers = self.cancellation, self.process.watchdog.followers
        cancellation.adopt_thread()
        if self.ledger.follows_wall_clock:
            followers[cancellation.waiter] = None
        try:
            for predecessor in predecessors:
                self._wait_for(predecessor)
            self._loop()
        except Exception as error:
            cancellation.log.failure(f'Job "{self.name}" ended on a fault', error, job=self.name)
            self.ended_by = "a fault in the scheduler"
        finally:
            followers.pop(cancellation.waiter, None)
            self.ledger.end()

    def end(self) -> bool:
        """Mark the end and call back. Tell whether this call was the one that did so."""
        with self.process.lock:
            if self.ended:
                return False
            self.ended = True
            callbacks, self._callbacks = self._callbacks, []
            self.calling_back = bool(callbacks)
        self.cancellation.wake_others()
        for callback in callbacks:
            self.runner.guard("A completion callback", callback)
        return True

    def _wait_for(self, predecessor: "Worker") -> None:
        with predecessor.cancellation.ringing(self.cancellation.waiter) as waiter:
            while not (predecessor.ended or self.cancelled):
                self.ledger.may_have_missed_ticks = True
                waiter.wait()

    def _loop(self) -> None:
        cancellation, ledger, runner = self.cancellation, self.ledger, self.runner
        notes: Notes = []
        while cancellation.cancelled_at == NEVER and not runner.gave_up:
            step = ledger.claim(self._manual, notes)
            if notes:
                self._report(notes)
            if isinstance(step, Claim):
                self._run(step)
            elif step is not None:
                cancellation.waiter.wait(
                    self.process.watchdog.trust(step) if ledger.follows_wall_clock else step
                )
            else:
                with self.process.lock:
                    self._spent = not self._manual
                if self._spent:
                    return
        if runner.gave_up:
            self.ended_by = "on_error"
            cancellation.log.emit(
                "WARNING", 'Job "{job}" ends, as on_error returned False', job=self.name
            )

    def _run(self, claim: Claim) -> None:
        self.claim = claim
        if claim.holder.tick is None:
            self._manual = False
        # Checked after the claim, which may have been slow, and after `claim` is set for close().
        cancellation = self.cancellation
        admitted = cancellation.cancelled_at == NEVER and (
            claim.expires == NEVER or cancellation.clock.monotonic_us() < claim.expires
        )
        entry = self.runner.run(claim) if admitted else None
        self.ledger.release(claim, entry)
        if entry is not None:
            if self.process.settings.listeners:
                self.runner.announce(entry)
            self.finished_runs += 1
        elif claim.holder.tick is None:
            self._manual = True
        self.claim = None
        if cancellation.others:
            cancellation.wake_others()

    def _report(self, notes: Notes) -> None:
        log, name = self.cancellation.log, self.name
        for note in notes:
            if isinstance(note, FinishedRun):
                log.emit(
                    "ERROR",
                    'Job "{job}" lost a run: {error}',
                    job=name,
                    run=note.number,
                    error=note.error,
                )
                self.runner.announce(note)
            else:
                log.emit("WARNING", 'Job "{job}" {}', note, job=name)
        notes.clear()


def _paused_in_memory(ledger: Ledger | None) -> bool:
    return isinstance(ledger, LocalLedger) and ledger.paused
