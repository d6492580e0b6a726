"""A scheduler's workers and their threads, from registration to the last join.

Two promises shape this module. `start()` and `jobs()` start all of their threads or none, so each
new thread first waits for the lock, and goes on only if the rest started too. And `stop()` is safe
in a signal handler, so it takes no lock, and code that holds the lock checks for it afterwards.
"""

import os
import threading
import time
import weakref
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from .._base.clock import Deadline, Waiter
from .._base.errors import SchedulerConfigurationError, SchedulerStateError
from .._base.helper_thread import HelperThread
from .._base.time import Micros
from .._engine.callbacks import subscribe_listeners
from .._engine.events import Events, on_new_scheduler
from .._engine.job_context import CancelReason, job_of_this_thread
from .._engine.loop import JobLoop
from .._engine.run_log import subscribe_log
from .._engine.settings import Settings
from .._engine.worker import Worker
from .._jobs.job import Job, trigger_of
from ..stores._store import backend_of
from . import close_log
from .features import Features
from .placement import Host, Placement
from .registry import Registry
from .startup_calls import StartupCalls

_TIME_TO_END = 0.2
"""The seconds within which most runs end once they are stopped."""

_Spawn: TypeAlias = Callable[..., threading.Thread]
"""A function that starts a thread, given its waiter, its target and the target's arguments."""


class Supervisor:
    """The owner of a scheduler's workers, through which adapters look inside a `Scheduler`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.log = settings.log
        self.registry = Registry()
        self.events = Events()
        self.stopped = False
        self.closed = False
        self.host = Host()
        self.placement = Placement()
        self.has_heartbeat = True
        """Whether to write a heartbeat. False if the scheduler is started for only one run."""
        self.startup_calls = StartupCalls(self.log)
        self.started_at: Micros = 0
        self.serving = 0
        """How many workers have threads here, and have not ended."""
        self.changed = Waiter()
        """Woken when the scheduler stops, or the last job that it runs ends."""
        self._process = Features(settings, self.events, settings.store)
        self._next_process: dict[tuple[int, bool], Features] = {}
        self._started_in: int | None = None
        self._asked_to_start = self._keeps_history = False
        self._threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        subscribe_log(self.events)
        subscribe_listeners(self.events, settings)
        for subscribe in on_new_scheduler:
            subscribe(self.events)

    @property
    def started(self) -> bool:
        """Whether it was started in this process."""
        return self._started_in == os.getpid()

    @property
    def started_in_parent(self) -> bool:
        """Whether this is a forked child, and only the parent has started it."""
        return self._started_in not in (None, os.getpid())

    @property
    def on_own_thread(self) -> bool:
        """Whether the caller is one of its jobs, which must not wait for the jobs to end."""
        return job_of_this_thread(self.settings) is not None

    @property
    def close_would_wait(self) -> bool:
        """Whether `close()` on this thread waits for the jobs."""
        return not (self.started_in_parent or self.on_own_thread)

    def process(self) -> Features:
        """Return this process's state, which is new after a fork."""
        self.update_process()
        return self._process

    def update_process(self) -> None:
        """Give the workers new locks and ledgers after a fork, or on going under test."""
        pid, store = os.getpid(), self.settings.store
        if store and not self._asked_to_start and self.host.is_under_test():
            store = None
        if self._process.pid != pid or self._process.store is not store:
            # setdefault is atomic, so threads that race here agree on one state and its lock.
            new = Features(self.settings, self.events, store)
            process = self._next_process.setdefault((pid, store is None), new)
            with process.lock:
                if self._process is not process:
                    self._reset_workers(process)

    def add(self, jobs: Sequence[Job], replace: bool, cancel_running: bool = True) -> list[Worker]:
        """Register all of the jobs or none, and start them if the scheduler has started."""
        with self._starting_threads() as (process, spawn):
            if self.started_in_parent:
                raise SchedulerStateError(
                    "This process is a fork of the one that started the scheduler, and has none "
                    "of its threads. Call start() here before jobs()."
                )
            replaced = self.registry.check_names(jobs, replace)
            self.registry.check_limits(jobs, self.settings.concurrency)
            workers = [
                Worker(
                    job, process, may_share=self._may_share(job), replaces=replaced.get(job.name)
                )
                for job in jobs
            ]
            if not self._keeps_history and any(worker.context.keep for worker in workers):
                self._subscribe_history()
            if self.started:
                self._start_workers(workers, spawn)
            for worker in replaced.values():
                if cancel_running:
                    self._cancel_with_predecessors(worker, CancelReason.REPLACEMENT)
                else:
                    worker.cancel(CancelReason.REPLACEMENT_AFTER_RUN)
            for worker in workers:
                self.registry.add(worker)
        self.end_unstarted(list(replaced.values()))
        return workers

    def start(self, skip: Container[str] = ()) -> bool:
        """Start the threads of all jobs not in `skip`. Return false if already started.

        If one thread cannot start, none does.
        """
        if self.settings.store and not (self.started or self.stopped):
            backend_of(self.settings.store).check()
        self._asked_to_start |= not self.stopped
        with self._starting_threads() as (process, spawn):
            if self.started:
                return False
            spawn(process.watchdog.waiter, self._run_watchdog, process)
            helpers = process.store_helpers(self.list_workers, has_heartbeat=self.has_heartbeat)
            live = self.registry.all_live()
            self._start_workers(
                [e for e in live if e.active and e.name not in skip], spawn, helpers
            )
            self._started_in, self.started_at = process.pid, self.settings.clock.wall_us()
        self.startup_calls.write_in_background()
        return True

    def list_workers(self) -> tuple[list[Worker], list[Worker]]:
        """Return the latest worker of each name, and all the workers that have not ended."""
        with self.process().lock:
            return list(self.registry.latest.values()), self.registry.all_live()

    def why_not_here(self, job: Job) -> str | None:
        """Say why this process is not going to run a job, if that is certain."""
        # While the app is loading, a command has yet to apply its own tags.
        if not (self.placement.includes(job) or self.host.is_loading()):
            return "only_tags or skip_tags keeps it out of this process"
        if self.started_in_parent:
            return "this process is a fork of the one that started the scheduler"
        return None if self.started else self.host.why_it_will_not_start()

    def keep_connections(self) -> None:
        """Keep the store's connections open between requests, even if no job runs here."""
        if not self.stopped and (client := self.process().client):
            client.keep_connections()

    def cancel(self, workers: Sequence[Worker]) -> None:
        """Cancel some jobs for good."""
        with self.process().lock:
            for worker in workers:
                self._cancel_with_predecessors(worker, CancelReason.HANDLE)
        self.end_unstarted(workers)

    def stop(self) -> None:
        """Cancel every job. It takes no lock, writes no log and calls no user's code."""
        if self.started_in_parent:
            return
        self.stopped = True
        self.startup_calls.stop()
        for worker in self.registry.all_live():
            worker.cancel(CancelReason.STOP, wake_if_idle=False)
        self._process.watchdog.waiter.wake()
        self._wake_for_change()

    def close(self, deadline: Deadline, *, logs_stop: bool = True) -> tuple[str, ...]:
        """Stop, wait for the threads until the deadline, and name the jobs still running."""
        if self.started_in_parent:
            return ()
        self.stop()
        if self.on_own_thread:
            return ()
        with self.process().lock:
            threads, is_first_close, self.closed = list(self._threads), not self.closed, True
            workers = list(self.registry.latest.values())
        self.stop()  # Again, for jobs that another thread registered during the first call.
        self.end_unstarted(self.registry.all_live())
        self._join(threads, deadline)
        stuck = [each for each in self.registry.all_live() if each.busy_threads]
        log_thread = self._process.log_thread
        log = log_thread.log_without_waiting
        close_log.warn_of_stuck_runs(log, stuck)
        if is_first_close:
            ours = [e for e in workers if self.placement.includes(e.job) or not e.is_shared]
            close_log.warn_of_dropped_jobs(log, ours)
            if not self.host.is_under_test():
                close_log.warn_of_dropped_requests(log, workers)
                close_log.warn_of_dropped_work(log, self._process)
            if self.started and logs_stop:
                log.emit("INFO", "Scheduler stopped")
        if (client := self._process.client) and not self.serving:
            client.pool.keep_connections(False)
        log_thread.finish(deadline)
        return tuple(dict.fromkeys(worker.name for worker in stuck))

    def end_unstarted(self, workers: Sequence[Worker]) -> None:
        """End the cancelled jobs that have no thread to end them."""
        if all(each.threads for each in workers):
            # Return without taking the lock, which the job threads that were just woken need.
            return
        with self.process().lock:
            unstarted = [each for each in workers if each.cancelled and not each.threads]
        for worker in unstarted:
            self._end(worker)

    def _join(self, threads: Sequence[threading.Thread], deadline: Deadline) -> None:
        """Wait for the threads until the deadline.

        Runs that are slow to end are first marked as excused in the store, so that if the process
        exits before they end, their loss does not count towards giving them up.
        """
        soon = deadline.limited_to(0, _TIME_TO_END)
        if not all(map(soon.join, threads)):
            for source in {each.source for each in self.registry.all_live() if each.has_claim}:
                source.excuse_runs(deadline.limited_to(0.5, 2))
        for thread in threads:
            deadline.join(thread)
        for source in self._process.sources:
            source.close(deadline.limited_to(0, 0.5))

    @contextmanager
    def _starting_threads(self) -> Iterator[tuple[Features, _Spawn]]:
        """Hold the lock, and yield a way to start threads that go on only if the block succeeds."""
        process, threads, succeeded = self.process(), [], False

        def spawn(waiter: Waiter, target: Callable[..., None], *args: object) -> threading.Thread:
            def run_if_all_started() -> None:
                with process.lock:
                    pass
                if succeeded:
                    target(*args)

            threads.append(thread := waiter.start(run_if_all_started))
            self._threads.add(thread)
            return thread

        try:
            with process.lock:
                if self.stopped:
                    raise SchedulerStateError(
                        "The scheduler has stopped, for good. Make a new one, or use copy()."
                    )
                yield process, spawn
                succeeded = True
        finally:
            while threads:
                thread = threads.pop()
                if not succeeded:
                    thread.join()
            if self.stopped:
                self.stop()  # stop() ran during the block, and missed these jobs.

    def _subscribe_history(self) -> None:
        from .._history.recorder import subscribe_history

        self._keeps_history = True
        subscribe_history(self.events, lambda: self._process.history())

    def _cancel_with_predecessors(self, worker: Worker, reason: CancelReason) -> None:
        """Cancel a job, and any job that it replaced whose run was left to finish."""
        if worker.active:
            for namesake in self.registry.live.get(worker.name, ()):
                if namesake is not worker and namesake.has_claim:
                    namesake.cancel(reason)
        worker.cancel(reason)

    def _start_workers(
        self, workers: list[Worker], spawn: _Spawn, helpers: Sequence[HelperThread] = ()
    ) -> None:
        process, threads = self._process, []
        workers = [each for each in workers if self.placement.includes(each.job)]
        needed = dict.fromkeys(
            [*helpers, *(e for worker in workers for e in process.prepare(worker))]
        )
        new_helpers = [each for each in needed if each not in process.running_helpers]
        for helper in new_helpers:
            spawn(helper.waiter, helper.serve, self._needs_helpers)
            process.watchdog.wall_clock_waiters[helper.waiter] = None
        for worker in workers:
            namesakes = self.registry.live.get(worker.name, ())
            earlier = tuple(each for each in namesakes if each is not worker)
            threads.append(
                [spawn(e.context.waiter, self._serve, worker, earlier, e) for e in worker.loops]
            )
        process.running_helpers += tuple(new_helpers)
        self.serving += len(workers)
        for worker, own_threads in zip(workers, threads, strict=True):
            worker.start_on(own_threads)

    def _run_watchdog(self, process: Features) -> None:
        """Run the watchdog until `stop()`, then wake the idle jobs so that they can end."""
        process.watchdog.serve(lambda: not self.stopped)
        with process.lock:
            workers = self.registry.all_live()
        for worker in workers:
            worker.cancel(CancelReason.STOP)
            time.sleep(0)  # Thousands of threads woken at once would fight for the GIL for seconds.

    def _needs_helpers(self) -> bool:
        """Tell whether the helper threads must keep running.

        They outlast `stop()` until the last job ends, so that a run in flight keeps its lease.
        """
        return not self.stopped or self.serving > 0

    def _serve(self, worker: Worker, predecessors: Sequence[Worker], loop: JobLoop) -> None:
        try:
            worker.serve(loop, predecessors)
        finally:
            if worker.note_loop_ended():
                self._end(worker)

    def _end(self, worker: Worker) -> None:
        if worker.end():
            with self._process.lock:
                self.registry.retire(worker, forget_oldest=not self.stopped)
                self.serving -= bool(worker.threads)
                was_last = not self.serving
            if was_last:
                self._wake_for_change()

    def _wake_for_change(self) -> None:
        self.changed.wake()
        for helper in self._process.running_helpers if self.stopped else ():
            helper.waiter.wake()

    def _may_share(self, job: Job) -> bool:
        trigger = trigger_of(job)
        # A one-time job is the same job in every process only if all declare it, for one moment.
        same_everywhere = (
            not trigger or trigger.repeats or (trigger.follows_wall_clock and not self.started)
        )
        if job.config.at_least_once and not same_everywhere:
            raise SchedulerConfigurationError(
                f'Job "{job.name}": at_least_once needs a job that processes can share, and a '
                "one_time job that is registered after start() is its process's own. Use a task."
            )
        return same_everywhere and not job.config.per_process

    def _reset_workers(self, process: Features) -> None:
        if not self._started_in and (memory := self._process.memory) and not process.store:
            # Keep the calls that were scheduled before the fork, while the app loaded.
            memory.database.reset_after_fork()
            process.memory = memory
        live = self.registry.all_live()
        for worker in {*live, *self.registry.latest.values()}:
            worker.reset(process)
        for worker in live:
            if worker.ended:
                self.registry.retire(worker)
        self._threads, self.changed = weakref.WeakSet(), Waiter()
        self.serving = 0
        self._next_process, self._process = {(process.pid, not process.store): process}, process
