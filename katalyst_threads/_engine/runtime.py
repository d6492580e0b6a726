"""What a scheduler's jobs share within one process.

A forked child has none of its parent's threads, and locks that were held stay held. uWSGI fires no
at-fork hooks to repair that. So all that must not cross a fork is here, and a child, which is known
by its pid, makes a new `Runtime`.
"""

import os
import socket
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Protocol

from .._base.log_thread import LogThread
from .._jobs.job import Job
from .._rules.record import Outcome
from .attempt import Checkpoint, RunState
from .events import Events
from .job_context import JobContext
from .ledger import Claim, Expiring, Ledger, RunId, Source
from .settings import Settings
from .suspects import Suspects
from .wake_queue import WakeQueue
from .watchdog import Watchdog

if TYPE_CHECKING:
    from .worker import Worker

MOST_CANCELLED_RUNS = 2000


class Gate(Protocol):
    """The interface through which a job's thread gets permission to begin each attempt."""

    @property
    def place(self) -> Expiring | None:
        """The permission, while the thread has it. The attempt is cancelled if it runs out."""

    @property
    def is_waiting(self) -> bool:
        """Whether the thread is waiting here now."""

    def reserve(
        self, on_wait: Callable[[], None] | None, is_wanted: Callable[[], bool] = lambda: True
    ) -> bool:
        """Get the permission before anything is claimed, and tell whether the thread has it.

        If it must wait, it calls `on_wait` first. If `on_wait` is `None`, it does not wait. After
        a long wait it may ask whether the permission `is_wanted` still.
        """

    def enter(self, run: RunState, ledger: Ledger) -> bool:
        """Wait until a run may begin. Return false if it is not to begin after all."""

    def enter_again(self, run: RunState, ledger: Ledger) -> Outcome | None:
        """Wait until a later attempt may begin. If the run is cancelled first, return the cause."""

    def leave(self) -> None:
        """Give the permission back, if the thread has it."""


class Runtime:
    """A scheduler's lock, watchdog and log thread. A subclass adds the sources and gates."""

    def __init__(self, settings: Settings, events: Events) -> None:
        self.settings = settings
        self.events = events
        self.pid = os.getpid()
        self.name = f"{socket.gethostname()}:{self.pid}"
        self.lock = threading.Lock()
        """Guards the registry, and the phase of every worker."""
        self.suspects = Suspects(settings.clock)
        self.log_thread = LogThread(settings.log)
        self.watchdog = Watchdog(settings.clock, events, self.log_thread.log_without_waiting)
        self.wake_queue = WakeQueue(settings.clock)
        self.cancelled_runs: dict[RunId, None] = {}
        """The latest runs that were cancelled. One of them may be claimed and not yet begun."""

    def cancel_runs(self, runs: Iterable[RunId], workers: Iterable["Worker"]) -> None:
        """Cancel those of these runs that are this process's, given its live workers."""
        with self.lock:
            known = self.cancelled_runs | dict.fromkeys(runs)
            self.cancelled_runs = dict.fromkeys(list(known)[-MOST_CANCELLED_RUNS:])
        for worker in workers:
            for loop in worker.loops:
                loop.cancel_run_if_asked()

    def source_for(self, job: Job, may_share: bool) -> Source:
        """Return where a job keeps its state."""
        raise NotImplementedError

    def gate_for(self, thread: JobContext) -> Gate | None:
        """Return what one of a job's threads must pass before each attempt, if anything."""
        raise NotImplementedError

    def checkpoint_for(self, thread: JobContext, ledger: Ledger, claim: Claim) -> Checkpoint:
        """Return a run's way to its checkpoint. Does no I/O."""
        raise NotImplementedError
