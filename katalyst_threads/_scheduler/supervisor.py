"""A scheduler's threads, from registration to the last join."""

import atexit
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from .._base.clock import Bell, Deadline
from .._base.errors import SchedulerConfigurationError, SchedulerStateError
from .._base.log import stacks_of
from .._execution.process_state import Settings, Site
from .._execution.worker import Worker
from .._jobs.job import Job
from .registry import Registry


class Crew:
    """Owns the workers. A new thread first queues for the site's lock, so all start or none."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.registry = Registry()
        self.stopped = False
        self.changed = Bell()
        """Rings when the crew stops, or its last job retires."""
        self._site = Site(settings)
        self._sites = {self._site.pid: self._site}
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

    def site(self) -> Site:
        """Give this process's site. In a forked child, the first call moves the jobs there."""
        if self._site.pid != (pid := os.getpid()):
            site = self._sites.setdefault(pid, Site(self.settings))
            with site.lock:
                if self._site is not site:
                    self._move_to(site)
        return self._site

    def add(self, jobs: Sequence[Job], replace: bool) -> list[Worker]:
        """Register all of the jobs or none, and start them if the crew has started."""
        with self._starting() as (site, spawn):
            if self.inherited:
                raise SchedulerStateError(
                    "This process is a fork of the one that started the scheduler, and has none "
                    "of its threads. Call start() here before jobs()."
                )
            replaced = self._check_names(jobs, replace)
            workers = [
                Worker(job, site, shared=self._is_shared(job), replaces=replaced.get(job.name))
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
        with self._starting() as (site, spawn):
            if self.started:
                return False
            spawn(site.watchdog.bell, partial(self._watch, site))
            if site.keeper:
                spawn(site.keeper.bell, partial(site.keeper.serve, self._needs_keeper))
            self._launch([each for each in self.registry.all_live() if each.active], spawn)
            self._started_in = site.pid
            _running[weakref.ref(self, lambda gone: _running.pop(gone, None))] = None
        return True

    def cancel(self, workers: Sequence[Worker]) -> None:
        """Cancel some jobs for good."""
        with self.site().lock:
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
        self._site.watchdog.bell.ring()
        self._ring_changed()

    def close(self, deadline: Deadline) -> tuple[str, ...]:
        """Stop, wait for the threads until the deadline, and name the jobs still running."""
        if self.inherited:
            return ()
        self.stop()
        site = self.site()
        if site.own_signal():
            return ()
        with site.lock:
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

    def prepare_wait(self, workers: Sequence[Worker], call: str) -> Site:
        """Refuse a wait for jobs that could never end."""
        site = self.site()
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
            own = any(not each.ended and each.signal is site.own_signal() for each in awaited)
            if own and not worker.ended:
                raise SchedulerStateError(
                    f'{call} would wait for ever: job "{worker.name}" cannot wait for itself. '
                    "To end it from inside, call cancel() and return."
                )
        return site

    @contextmanager
    def _starting(self) -> Iterator[tuple[Site, "_Spawn"]]:
        """Hold the lock, with a way to start threads that only go on if the block succeeds."""
        site, threads, committed = self.site(), [], False

        def spawn(bell: Bell, serve: Callable[[], None]) -> threading.Thread:
            def pass_gate() -> None:
                with site.lock:
                    pass
                if committed:
                    serve()

            threads.append(thread := bell.start(pass_gate))
            self._threads.add(thread)
            return thread

        try:
            with site.lock:
                if self.stopped:
                    raise SchedulerStateError(
                        "The scheduler has stopped, for good. Make a new one, or use copy()."
                    )
                yield site, spawn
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
            threads.append(spawn(worker.signal.bell, partial(self._serve, worker, earlier)))
        for worker, thread in zip(workers, threads, strict=True):
            worker.thread = thread
            worker.ledger.begin()

    def _watch(self, site: Site) -> None:
        """Be the watchdog until `stop()`, then wake the idle jobs so that they can end."""
        while not self.stopped:
            site.watchdog.look_and_wait()
        with site.lock:
            workers = self.registry.all_live()
        for worker in workers:
            worker.cancel()
            time.sleep(0)  # Thousands woken at once would spend seconds fighting for the GIL.

    def _needs_keeper(self) -> bool:
        """It outlasts `stop()`, so that a run which is draining or stuck keeps its lease."""
        return not self.stopped or bool(self.registry.live)

    def _serve(self, worker: Worker, predecessors: list[Worker]) -> None:
        try:
            worker.serve(predecessors)
        finally:
            self._end(worker)

    def _end(self, worker: Worker) -> None:
        if worker.end():
            with worker.site.lock:
                self.registry.retire(worker, forget=not self.stopped)
                last = not self.registry.live
            if last:
                self._ring_changed()

    def _end_threadless(self, workers: Sequence[Worker]) -> None:
        """End the cancelled jobs that have no thread to do it."""
        with self.site().lock:
            threadless = [each for each in workers if each.cancelled and each.thread is None]
        for worker in threadless:
            self._end(worker)

    def _ring_changed(self) -> None:
        self.changed.ring()
        if self.stopped and (keeper := self._site.keeper):
            keeper.bell.ring()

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

    def _move_to(self, site: Site) -> None:
        live = self.registry.all_live()
        for worker in {*live, *self.registry.latest.values()}:
            worker.follow_fork(site)
        for worker in live:
            if worker.ended:
                self.registry.retire(worker)
        self._threads, self.changed = weakref.WeakSet(), Bell()
        self._sites, self._site = {site.pid: site}, site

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


_Spawn = Callable[[Bell, Callable[[], None]], threading.Thread]
_running: dict[weakref.ref[Crew], None] = {}


@atexit.register  # After loguru's own hook is registered, so before it removes the sinks.
def close_all() -> None:
    """Close every open scheduler. They drain side by side, so their graces do not add up."""
    crews = [
        crew for ref in _running.copy() if (crew := ref()) and crew.started and not crew._closed
    ]
    deadlines = [Deadline(crew.settings.grace) for crew in crews]
    for crew in crews:
        crew.stop()
    for crew, deadline in zip(crews, deadlines, strict=True):
        crew.close(deadline)
