"""A scheduler's threads, from registration to the last join."""

import atexit
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from .._base.clock import Deadline, Waiter
from .._base.errors import SchedulerConfigurationError, SchedulerStateError
from .._base.log import stacks_of
from .._execution.process_state import ProcessState, Settings
from .._execution.worker import Worker
from .._jobs.job import Job
from .registry import Registry


class Supervisor:
    """Owns the workers. A new thread first queues for the process's lock, so all start or none."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.registry = Registry()
        self.stopped = False
        self.changed = Waiter()
        """Rings when the supervisor stops, or its last job retires."""
        self._process = ProcessState(settings)
        self._processes = {self._process.pid: self._process}
        self._started_in: int | None = None
        self._closed = False
        self._threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()

    @property
    def started(self) -> bool:
        """Whether it was started in this process."""
        return self._started_in == os.getpid()

    @property
    def inherited(self) -> bool:
        """Whether this is a forked child, and only the parent has started it."""
        return self._started_in not in (None, os.getpid())

    def process(self) -> ProcessState:
        """Give this process's process. In a forked child, the first call moves the jobs there."""
        if self._process.pid != (pid := os.getpid()):
            process = self._processes.setdefault(pid, ProcessState(self.settings))
            with process.lock:
                if self._process is not process:
                    self._move_to(process)
        return self._process

    def add(self, jobs: Sequence[Job], replace: bool) -> list[Worker]:
        """Register all of the jobs or none, and start them if the supervisor has started."""
        with self._starting() as (process, spawn):
            if self.inherited:
                raise SchedulerStateError(
                    "This process is a fork of the one that started the scheduler, and has none "
                    "of its threads. Call start() here before jobs()."
                )
            replaced = self._check_names(jobs, replace)
            workers = [
                Worker(job, process, shared=self._is_shared(job), replaces=replaced.get(job.name))
                for job in jobs
            ]
            if self.started:
                self._launch(workers, spawn)
            for worker in replaced.values():
                worker.dismissed = True
                worker.cancel()
            for worker in workers:
                self.registry.add(worker)
        self._end_threadless(list(replaced.values()))
        return workers

    def start(self) -> bool:
        """Start every job's thread or none. Tell whether this call did so."""
        if self.settings.store and not (self.started or self.stopped):
            self.settings.store._check()
        with self._starting() as (process, spawn):
            if self.started:
                return False
            spawn(process.watchdog.waiter, partial(self._watch, process))
            if process.renewer:
                spawn(process.renewer.waiter, partial(process.renewer.serve, self._needs_renewer))
            self._launch([each for each in self.registry.all_live() if each.active], spawn)
            self._started_in = process.pid
            _running[weakref.ref(self, lambda gone: _running.pop(gone, None))] = None
        return True

    def cancel(self, workers: Sequence[Worker]) -> None:
        """Cancel some jobs for good."""
        with self.process().lock:
            for worker in workers:
                worker.dismissed |= not worker.ended
                worker.cancel()
        self._end_threadless(workers)

    def stop(self) -> None:
        """Cancel every job. It takes no lock, writes no log and calls no user's code."""
        if self.inherited:
            return
        self.stopped = True
        for worker in self.registry.all_live():
            worker.cancel(wake_if_idle=False)
        self._process.watchdog.waiter.wake()
        self._ring_changed()

    def close(self, deadline: Deadline) -> tuple[str, ...]:
        """Stop, wait for the threads until the deadline, and name the jobs still running."""
        if self.inherited:
            return ()
        self.stop()
        process = self.process()
        if process.own_cancellation():
            return ()
        with process.lock:
            threads, first, self._closed = list(self._threads), not self._closed, True
            known = list(self.registry.latest.values())
        self.stop()  # Again, for what was being registered a moment ago.
        self._end_threadless(self.registry.all_live())
        for thread in threads:
            deadline.join(thread)
        stuck = [
            each
            for each in self.registry.all_live()
            if each.thread and (each.claim or each.calling_back)
        ]
        self._log_close(stuck, known if first else None)
        return tuple(dict.fromkeys(worker.name for worker in stuck))

    def prepare_wait(self, workers: Sequence[Worker], call: str) -> ProcessState:
        """Refuse a wait for jobs that could never end."""
        process = self.process()
        self._end_threadless(workers)
        for worker in workers:
            if not (worker.ended or self.started or worker.cancelled):
                where = " in this forked process" if self.inherited else ""
                raise SchedulerStateError(
                    f"{call} would wait for ever: the scheduler was never started{where}. "
                    "Call start() first."
                )
            # A job that is not cancelled waits in its turn for the earlier jobs of its name.
            awaited = [worker] if worker.cancelled else self.registry.live.get(worker.name, [])
            own = any(
                not each.ended and each.cancellation is process.own_cancellation()
                for each in awaited
            )
            if own and not worker.ended:
                raise SchedulerStateError(
                    f'{call} would wait for ever: job "{worker.name}" cannot wait for itself. '
                    "To end it from inside, call cancel() and return."
                )
        return process

    @contextmanager
    def _starting(self) -> Iterator[tuple[ProcessState, "_Spawn"]]:
        """Hold the lock, with a way to start threads that only go on if the block succeeds."""
        process, threads, committed = self.process(), [], False

        def spawn(waiter: Waiter, serve: Callable[[], None]) -> threading.Thread:
            def pass_gate() -> None:
                with process.lock:
                    pass
                if committed:
                    serve()

            threads.append(thread := waiter.start(pass_gate))
            self._threads.add(thread)
            return thread

        try:
            with process.lock:
                if self.stopped:
                    raise SchedulerStateError(
                        "The scheduler has stopped, for good. Make a new one, or use copy()."
                    )
                yield process, spawn
                committed = True
        finally:
            while threads:
                thread = threads.pop()
                if not committed:
                    thread.join()
            if self.stopped:
                self.stop()  # It came in between, and could not see these jobs.

    def _launch(self, workers: list[Worker], spawn: "_Spawn") -> None:
        threads = []
        for worker in workers:
            earlier = [
                each for each in self.registry.live.get(worker.name, ()) if each is not worker
            ]
            threads.append(spawn(worker.cancellation.waiter, partial(self._serve, worker, earlier)))
        for worker, thread in zip(workers, threads, strict=True):
            worker.thread = thread
            worker.ledger.begin()

    def _watch(self, process: ProcessState) -> None:
        """Be the watchdog until `stop()`, then wake the idle jobs so that they can end."""
        while not self.stopped:
            process.watchdog.look_and_wait()
        with process.lock:
            workers = self.registry.all_live()
        for worker in workers:
            worker.cancel()
            time.sleep(0)  # Thousands woken at once would spend seconds fighting for the GIL.

    def _needs_renewer(self) -> bool:
        """It outlasts `stop()`, so that a run which is draining or stuck keeps its lease."""
        return not self.stopped or bool(self.registry.live)

    def _serve(self, worker: Worker, predecessors: list[Worker]) -> None:
        try:
            worker.serve(predecessors)
        finally:
            self._end(worker)

    def _end(self, worker: Worker) -> None:
        if worker.end():
            with worker.process.lock:
                self.registry.retire(worker, forget=not self.stopped)
                last = not self.registry.live
            if last:
                self._ring_changed()

    def _end_threadless(self, workers: Sequence[Worker]) -> None:
        """End the cancelled jobs that have no thread to do it."""
        with self.process().lock:
            threadless = [each for each in workers if each.cancelled and each.thread is None]
        for worker in threadless:
            self._end(worker)

    def _ring_changed(self) -> None:
        self.changed.wake()
        if self.stopped and (renewer := self._process.renewer):
            renewer.waiter.wake()

    def _check_names(self, jobs: Sequence[Job], replace: bool) -> dict[str, Worker]:
        """Refuse a duplicate, and give the jobs that are to be replaced."""
        names: set[str] = set()
        for job in jobs:
            if job.name in names:
                raise SchedulerConfigurationError(
                    f'Job "{job.name}" is in this group twice. Rename one.'
                )
            if self.registry.active(job.name) and not replace:
                raise SchedulerConfigurationError(
                    f'Job "{job.name}" is already registered. Choose another name, cancel that '
                    "job first, or pass replace=True to jobs()."
                )
            names.add(job.name)
        return {job.name: old for job in jobs if (old := self.registry.active(job.name))}

    def _is_shared(self, job: Job) -> bool:
        trigger = job._trigger
        # A one-time job is the same job everywhere only if all declare it, for the same moment.
        same_everywhere = trigger.repeats or (trigger.follows_wall_clock and not self.started)
        return same_everywhere and not job.config.per_process

    def _move_to(self, process: ProcessState) -> None:
        live = self.registry.all_live()
        for worker in {*live, *self.registry.latest.values()}:
            worker.follow_fork(process)
        for worker in live:
            if worker.ended:
                self.registry.retire(worker)
        self._threads, self.changed = weakref.WeakSet(), Waiter()
        self._processes, self._process = {process.pid: process}, process

    def _log_close(self, stuck: list[Worker], known: list[Worker] | None) -> None:
        log = self.settings.log
        stacks = stacks_of(worker.thread.ident if worker.thread else None for worker in stuck)
        for worker, stack in zip(stuck, stacks, strict=True):
            template = 'Job "{job}" is still running after the grace. It is at:\n{}'
            log.emit("WARNING", template, stack, job=worker.name)
        for worker in known or ():
            if worker.dropped:
                template = 'Job "{job}" was dropped before it ran: it was due {}'
                log.emit("WARNING", template, str(worker.ledger.schedule.trigger), job=worker.name)
        if known is not None and self.started:
            log.emit("INFO", "Scheduler stopped")


_Spawn = Callable[[Waiter, Callable[[], None]], threading.Thread]
_running: dict[weakref.ref[Supervisor], None] = {}


@atexit.register  # After loguru's own hook is registered, so before it removes the sinks.
def close_all() -> None:
    """Close every open scheduler. They drain side by side, so their graces do not add up."""
    supervisors = [
        supervisor
        for ref in _running.copy()
        if (supervisor := ref()) and supervisor.started and not supervisor._closed
    ]
    deadlines = [Deadline(supervisor.settings.grace) for supervisor in supervisors]
    for supervisor in supervisors:
        supervisor.stop()
    for supervisor, deadline in zip(supervisors, deadlines, strict=True):
        supervisor.close(deadline)
