"""One registration of a job, from before its threads start until they have all ended."""

import threading
from collections.abc import Callable, Sequence

from .._base.errors import SchedulerConfigurationError
from .._base.time import micros
from .._jobs.job import Job, trigger_of
from .._rules.rules import Schedule
from .._rules.triggers import Calls
from .cancellation import Cancellation, CancelReason
from .facts import Phase, RunInFlight, WorkerSnapshot
from .job_context import JobContext
from .ledger import Ledger
from .local_ledger import LocalLedger
from .loop import JobLoop, RunRequest
from .runtime import ProcessState
from .user_code import invoke_callback


class Worker:
    """A job's life cycle. It has one loop or, if it is a task, one for each of its threads."""

    __slots__ = (
        "_completion_callbacks",
        "_loops_left",
        "_phase",
        "_process",
        "_shared",
        "_starts_paused",
        "cancellation",
        "context",
        "is_task",
        "job",
        "ledger",
        "loops",
        "name",
        "request",
    )

    ledger: Ledger

    def __init__(
        self, job: Job, process: ProcessState, *, shared: bool, replaces: "Worker | None"
    ) -> None:
        self.job = job
        self.name = job.name
        self.is_task = isinstance(trigger_of(job), Calls)
        self.cancellation = Cancellation()
        self._shared = shared
        self.request: RunRequest = replaces.request if replaces else RunRequest()
        self._phase = Phase.PENDING
        self._completion_callbacks: tuple[Callable[[], object], ...] = ()
        self._starts_paused = replaces.ledger.paused if replaces else job.config.start_paused
        self._set_up(process, replaces.ledger if replaces else None)

    def reset(self, process: ProcessState) -> None:
        """Begin again, as after a fork. A pause in memory, and a cancellation or end, stay."""
        before = self.ledger
        if self._phase is not Phase.PENDING:
            self.request = RunRequest()  # The parent carries it out.
        self._phase = Phase.PENDING if self.active else Phase.ENDED
        self._set_up(process, None)
        if isinstance(before, LocalLedger) and isinstance(self.ledger, LocalLedger):
            self.ledger.set_paused(before.paused)

    def _set_up(self, process: ProcessState, replaces: Ledger | None) -> None:
        config, settings = self.job.config, process.settings
        try:
            trigger = trigger_of(self.job).bind(config.time_zone or settings.zone)
        except SchedulerConfigurationError as error:
            raise SchedulerConfigurationError(f'Job "{self.name}": {error}') from None
        delay, jitter = micros(config.initial_delay), micros(config.jitter)
        schedule = Schedule(
            self.name, trigger, delay, jitter, config.at_least_once, self._starts_paused
        )
        # A shared job logs while it holds its lease, so a blocked sink must not block the job.
        log = process.log_thread.log if process.store and self._shared else settings.log
        self._process = process
        self.loops: list[JobLoop] = []
        for _ in range(trigger.threads if isinstance(trigger, Calls) else 1):
            context = JobContext(config, schedule, settings, self.cancellation, log)
            if self.loops:
                context.other_waiters = self.loops[0].context.other_waiters
            ledger = self._make_ledger(context, replaces)
            self.loops.append(JobLoop(self.job.fn, context, ledger, process, self.request))
        self.context, self.ledger = self.loops[0].context, self.loops[0].ledger
        self._loops_left = len(self.loops)

    def _make_ledger(self, job: JobContext, replaces: Ledger | None) -> Ledger:
        process, schedule = self._process, job.schedule
        if isinstance(schedule.trigger, Calls):
            from .._tasks.ledger import TaskLedger, TaskThread

            thread = TaskThread(process.name, job.waiter, job.wake_all, job.goes_straight_on)
            return TaskLedger(schedule, schedule.trigger, process.tasks(), thread)
        if process.renewer and self._shared:
            from .._records.ledger import SharedLedger

            paused = isinstance(replaces, LocalLedger) and replaces.paused
            return SharedLedger(
                schedule,
                process.renewer,
                process.name,
                job.log,
                job.wake_all,
                paused=paused,
                replaces=replaces is not None,
            )
        return LocalLedger(schedule, job.clock, process.name, replaces)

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
        return any(loop.claim for loop in self.loops)

    @property
    def is_shared(self) -> bool:
        """Whether its record is in a store."""
        return self._shared and self._process.store is not None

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
        """Those of its threads that are in a run or a completion callback."""
        if self._phase is Phase.CALLING_BACK:
            return [thread for thread in self.threads if thread.is_alive()]
        return [loop.thread for loop in self.loops if loop.thread and loop.claim]

    @property
    def finished_runs(self) -> int:
        """How many runs it has finished in this process."""
        return sum(loop.finished_runs for loop in self.loops)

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
            ended_by=self.ended_by,
            run=self.run_in_flight(),
            has_monitors=bool(self.context.settings.monitors),
            limit=config.concurrency or self.context.settings.concurrency,
            is_shared=self.is_shared,
            run_requested=self.request.wanted,
        )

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
                if wake_if_idle or loop.claim:
                    loop.context.wake_all()

    def set_paused(self, paused: bool) -> None:
        """Pause or resume."""
        self.ledger.set_paused(paused)
        self.context.waiter.wake()

    def request_run(self) -> bool:
        """Ask for a manual run, and tell whether the job can still carry one out."""
        with self._process.lock:
            if self._phase >= Phase.OUT_OF_RUNS or self.cancelled:
                return False
            self.request.wanted = True
        self.context.waiter.wake()
        return True

    def when_ended(self, callback: Callable[[], object]) -> None:
        """Call `callback` once: when the job ends, or now if it has."""
        with self._process.lock:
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
        """Tell whether that was the last of its loops."""
        with self._process.lock:
            self._loops_left -= 1
            return self._loops_left == 0

    def end(self) -> bool:
        """Mark the job as ended and call its completion callbacks. False if that was done."""
        with self._process.lock:
            if self.ended:
                return False
            callbacks, self._completion_callbacks = self._completion_callbacks, ()
            self._phase = Phase.CALLING_BACK if callbacks else Phase.ENDED
        self.context.wake_others()
        if callbacks:
            for callback in callbacks:
                invoke_callback(self.context, "A completion callback", callback)
            with self._process.lock:
                self._phase = Phase.ENDED
        return True

    def _run_out(self) -> bool:
        """Take no more manual runs, unless one has just been asked for."""
        with self._process.lock:
            if not self.request.wanted:
                self._phase = Phase.OUT_OF_RUNS
            return self._phase is Phase.OUT_OF_RUNS
