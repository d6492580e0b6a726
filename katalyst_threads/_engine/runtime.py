"""What a scheduler's jobs share within one process.

A forked child has none of its parent's threads, and locks that were held stay held. uWSGI fires no
at-fork hooks to repair that. So all that must not cross a fork is here, and a child, which is known
by its pid, makes a new `Runtime`.
"""

import os
import socket
import threading

from .._base.log_thread import LogThread
from .._jobs.job import Job
from .events import Events
from .gate import Gate
from .job_context import JobContext
from .ledger import Ledger, Source
from .settings import Settings
from .wake_queue import WakeQueue
from .watchdog import Watchdog


class Runtime:
    """A scheduler's lock, watchdog and log thread. A subclass adds the sources and gates."""

    def __init__(self, settings: Settings, events: Events) -> None:
        self.settings = settings
        self.events = events
        self.pid = os.getpid()
        self.name = f"{socket.gethostname()}:{self.pid}"
        self.lock = threading.Lock()
        """Guards the registry, and the phase of every worker."""
        self.log_thread = LogThread(settings.log)
        self.watchdog = Watchdog(settings.clock, events, self.log_thread.log_without_waiting)
        self.wake_queue = WakeQueue(settings.clock)

    def source_for(self, job: Job, may_share: bool) -> Source:
        """Return where a job keeps its state."""
        raise NotImplementedError

    def gate_for(self, thread: JobContext, ledger: Ledger) -> Gate | None:
        """Return what one of a job's threads must pass before each attempt, if anything."""
        raise NotImplementedError
