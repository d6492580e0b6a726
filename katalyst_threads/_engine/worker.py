"""One registration of a job, from before its threads start until they have all ended."""

import threading
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum

from .._jobs.job import Job
from .._jobs.reports import Progress
from .job_context import Cancellation, CancelReason, JobContext
from .ledger import JobControl, RunId, Source
from .loop import JobLoop, RunInFlight, RunRequest
from .runtime import Runtime
from .user_code import invoke_callback


class Phase(IntEnum):
    """Where a worker is in its life. It only moves forward, under the runtime's lock."""

    PENDING = 0
    """It has no thread yet."""
    STARTED = 1
    OUT_OF_RUNS = 2
    """Its loop is over, so `run_now()` comes too late."""
    CALLING_BACK = 3
    """It has ended, and is calling its completion callbacks."""
    ENDED = 4


class Worker:
    """One registration of a job in one process, with a loop for each of the job's threads."""

    __slots__ = (
        "_completion_callbacks",
        "_loops_left",
        "_may_share",
        "_phase",
        "_runtime",
        "_starts_paused",
        "cancellation",
        "context",
        "control",
        "job",
        "loops",
        "name",
        "request",
        "source",
    )

    def __init__(
        self, job: Job, runtime: Runtime, *, may_share: bool, replaces: "Worker | None"
    ) -> None:
        self.job = job
        self.name = job.name
        self.cancellation = Cancellation()
        self.request: RunRequest = replaces.request if replaces else RunRequest()
        self.source = runtime.source_for(job, may_share)
        self._may_share = may_share
        self._phase = Phase.PENDING
        self._completion_callbacks: tuple[Callable[[], object], ...] = ()
        self._starts_paused = replaces.control.paused if replaces else job.config.start_paused
        self._open(runtime, self._starts_paused, replaces.control if replaces else None)

    def reset(self, runtime: Runtime) -> None:
        """Reopen the job in a new runtime, as after a fork.

        A cancellation, an end, and the pause of a job in memory are kept.
        """
        if self._phase is not Phase.PENDING:
            self.request = RunRequest()  # The parent process carries out any pending request.
        self._phase = Phase.PENDING if self.active else Phase.ENDED
        self.source = runtime.source_for(self.job, self._may_share)
        stays_in_memory = not (self.control.is_shared or self.source.is_shared)
        self._open(runtime, self.control.paused if stays_in_memory else self._starts_paused, None)

    def _open(self, runtime: Runtime, starts_paused: bool, replaces: JobControl | None) -> None:
        control, settings = self.source.open(self.job, starts_paused, replaces), runtime.settings
        # A shared job logs while it holds its lease, so a blocked sink must not block the job.
        log = runtime.log_thread.log if control.is_shared else settings.log
        loops: list[JobLoop] = []
        for _ in range(control.threads):
            thread = JobContext(self.job.config, control.schedule, settings, self.cancellation, log)
            if loops:
                thread.other_waiters = loops[0].context.other_waiters
                thread.failure_log = loops[0].context.failure_log
            gate = runtime.gate_for(thread)
            ledger = control.ledger(thread, gate)
            loops.append(JobLoop(self.job.fn, thread, ledger, runtime, self.request, gate))
        self.control: JobControl = control
        self.loops, self.context = loops, loops[0].context
        self._runtime, self._loops_left = runtime, len(loops)

    @property
    def is_pending(self) -> bool:
        """Whether it has yet to be started in this process."""
        return self._phase is Phase.PENDING

    @property
    def cancelled(self) -> bool:
        """Whether it was cancelled before it ended."""
        return self.cancellation.is_set

    @property
    def ended(self) -> bool:
        """Whether its last run is over."""
        return self._phase >= Phase.CALLING_BACK

    @property
    def active(self) -> bool:
        """Whether it is neither cancelled nor ended."""
        return not (self.ended or self.cancelled)

    @property
    def runs_here(self) -> bool:
        """Whether it is active, and has its threads in this process."""
        return self._phase is Phase.STARTED and not self.cancellation.is_set

    @property
    def has_claim(self) -> bool:
        """Whether any of its threads is in a run."""
        return any(loop.current for loop in self.loops)

    @property
    def is_shared(self) -> bool:
        """Whether its state is in the scheduler's store."""
        return self.source.is_shared

    @property
    def ended_by(self) -> str | None:
        """What ended it before its time, other than a cancellation."""
        return next((loop.ended_by for loop in self.loops if loop.ended_by), None)

    @property
    def threads(self) -> list[threading.Thread]:
        """Its threads, once it has started."""
        return [loop.thread for loop in self.loops if loop.thread]

    @property
    def busy_threads(self) -> list[threading.Thread]:
        """The job's threads that are in a run or a completion callback."""
        if self._phase is Phase.CALLING_BACK:
            return [thread for thread in self.threads if thread.is_alive()]
        return [loop.thread for loop in self.loops if loop.thread and loop.current]

    @property
    def finished_runs(self) -> int:
        """How many runs it has finished in this process."""
        return sum(loop.finished_runs for loop in self.loops)

    def run_in_flight(self) -> RunInFlight | None:
        """Describe its longest run in flight in this process, if there is one."""
        runs = filter(None, (loop.run_in_flight() for loop in self.loops))
        return max(runs, key=lambda run: run.running_for, default=None)

    def start_on(self, threads: Sequence[threading.Thread]) -> None:
        """Begin the schedule. The caller holds the lock, and each thread is about to `serve`."""
        self._phase = Phase.STARTED
        for loop, thread in zip(self.loops, threads, strict=True):
            loop.thread = thread
            loop.ledger.begin()

    def cancel(self, reason: CancelReason, *, wake_if_idle: bool = True) -> None:
        """Cancel the job and its runs in flight. It takes no lock."""
        if not self.ended:
            self.cancellation.cancel(reason, self.context.clock.monotonic_us())
            for loop in self.loops:
                if wake_if_idle or loop.current:
                    loop.context.wake_all()

    def set_paused(self, paused: bool) -> bool:
        """Pause or resume, and tell whether the other processes need a notice of that."""
        needs_notice = self.control.set_paused(paused)
        self.context.waiter.wake()
        return needs_notice

    def request_run(self) -> bool:
        """Ask for a manual run, and tell whether the job can still carry one out."""
        with self._runtime.lock:
            if self._phase >= Phase.OUT_OF_RUNS or self.cancelled:
                return False
            self.request.wanted = True
        self.context.waiter.wake()
        return True

    def when_ended(self, callback: Callable[[], object]) -> None:
        """Call `callback` once: when the job ends, or now if it has."""
        with self._runtime.lock:
            if not self.ended:
                self._completion_callbacks += (callback,)
                return
        invoke_callback(self.context, "A completion callback", callback)

    def serve(self, loop: JobLoop, predecessors: Sequence["Worker"]) -> None:
        """Wait for the earlier jobs of this name to end, then run one of the loops."""
        loop.context.adopt_thread()
        for predecessor in predecessors:
            with predecessor.context.waking(loop.context.waiter) as waiter:
                while not (predecessor.ended or self.cancelled):
                    loop.ledger.note_delay()
                    waiter.wait()
        loop.run(self._run_out)

    def note_loop_ended(self) -> bool:
        """Count one of the worker's loops as ended, and tell whether it was the last."""
        with self._runtime.lock:
            self._loops_left -= 1
            return self._loops_left == 0

    def end(self) -> bool:
        """Mark the job as ended and call its completion callbacks. Return false if it had ended."""
        with self._runtime.lock:
            if self.ended:
                return False
            callbacks, self._completion_callbacks = self._completion_callbacks, ()
            self._phase = Phase.CALLING_BACK if callbacks else Phase.ENDED
        self.context.wake_others()
        if callbacks:
            for callback in callbacks:
                invoke_callback(self.context, "A completion callback", callback)
            with self._runtime.lock:
                self._phase = Phase.ENDED
        return True

    def _run_out(self) -> bool:
        """Stop accepting manual runs and return true, unless one has just been requested."""
        with self._runtime.lock:
            if not self.request.wanted:
                self._phase = Phase.OUT_OF_RUNS
            return self._phase is Phase.OUT_OF_RUNS


def by_source(workers: Iterable[Worker]) -> dict[Source, list[JobControl]]:
    """Group the controls of workers, so that each source can handle all of its own together."""
    groups: dict[Source, list[JobControl]] = {}
    for worker in workers:
        groups.setdefault(worker.source, []).append(worker.control)
    return groups


def progress_of(workers: Iterable[Worker]) -> dict[RunId, Progress]:
    """Return what the workers' runs in flight have reported."""
    return {
        loop.id_of(run): progress
        for worker in workers
        for loop in worker.loops
        if (run := loop.current) and (progress := run.progress)
    }
