"""What may hold a run back although it is due, such as a concurrency limit."""

from typing import Protocol

from .._rules.record import Outcome
from .ledger import Expiring
from .run_context import RunState


class Gate(Protocol):
    """Where one of a job's threads waits for permission to begin each attempt."""

    @property
    def place(self) -> Expiring | None:
        """The permission, while the thread has it. The attempt is cancelled if it runs out."""

    @property
    def is_waiting(self) -> bool:
        """Whether the thread is waiting here now."""

    def enter(self, run: RunState) -> bool:
        """Wait until a run may begin. Return false if it is not to begin after all."""

    def enter_again(self, run: RunState) -> Outcome | None:
        """Wait until a later attempt may begin. If the run is cancelled first, return the cause."""

    def leave(self) -> None:
        """Give the permission back, if the thread has it."""
