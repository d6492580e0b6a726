"""What every part of one rendering of the page shares."""

from datetime import datetime
from typing import NamedTuple

from .._jobs.reports import JobState, JobStatus
from .._scheduler.supervisor import Supervisor


class Context(NamedTuple):
    """The scheduler that is shown, the time of its report, and whether to show controls."""

    supervisor: Supervisor
    now: datetime
    can_control: bool

    def is_paused(self, status: JobStatus) -> bool:
        """Tell whether a job is paused. During a run its state does not say."""
        if status.state is not JobState.RUNNING:
            return status.state is JobState.PAUSED
        with self.supervisor.process().lock:
            worker = self.supervisor.registry.active(status.name)
        return worker is not None and worker.snapshot().view.record.tally.paused
