"""Whether, when and why a job was cancelled."""

from enum import Enum

import attrs

from .._base.time import NEVER, Micros


class CancelReason(Enum):
    """What cancelled a job."""

    STOP = "stop()"
    HANDLE = "its handle"
    REPLACEMENT = "a job that replaces it"
    REPLACEMENT_AFTER_RUN = "a job that replaces it, and lets its run in flight finish"


@attrs.define
class Cancellation:
    """A job's cancellation. It takes no lock, so that a signal handler may cancel."""

    is_set: bool = False
    """Whether the job is cancelled, so that no further run begins."""
    at: Micros = NEVER
    """When its run in flight was first cancelled, on the monotonic clock."""
    interrupts: bool = False
    """Whether it was first stopped or replaced, after which an `at_least_once` run is repeated."""
    by_user: bool = False
    """Whether this job in particular was cancelled or replaced, before or after `stop()`."""

    def cancel(self, reason: CancelReason, now: Micros) -> None:
        """Cancel the job and its run in flight. Threads that wait see it once they are woken."""
        if reason is not CancelReason.STOP:
            self.by_user = True
        if self.at == NEVER and reason is not CancelReason.REPLACEMENT_AFTER_RUN:
            self.interrupts = reason is not CancelReason.HANDLE
            self.at = now
        self.is_set = True
