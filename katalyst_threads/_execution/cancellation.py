"""Whether, when and why a job was cancelled."""

from enum import Enum

import attrs

from .._base.time import NEVER, Micros


class CancelReason(Enum):
    """What cancelled a job."""

    STOP = "stop()"
    HANDLE = "its handle"
    REPLACEMENT = "a job that replaces it"


@attrs.define
class Cancellation:
    """A job's cancellation. It takes no lock, so that a signal handler may cancel."""

    at: Micros = NEVER
    """When the job was first cancelled, on the monotonic clock."""
    interrupts: bool = False
    """Whether it was first stopped or replaced, after which an `at_least_once` run is repeated."""
    by_user: bool = False
    """Whether this job in particular was cancelled or replaced, before or after `stop()`."""

    def cancel(self, reason: CancelReason, now: Micros) -> None:
        """Cancel the job and its run in flight. Threads that wait see it once they are woken."""
        if reason is not CancelReason.STOP:
            self.by_user = True
        if self.at == NEVER:
            self.interrupts = reason is not CancelReason.HANDLE
            self.at = now
