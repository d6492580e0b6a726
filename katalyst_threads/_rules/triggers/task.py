"""What stands in for a trigger in a task."""

from inspect import Signature

import attrs

from ..._base.time import Micros
from ..record import Record
from .base import Trigger


@attrs.frozen
class Calls(Trigger):
    """A task. It has no ticks of its own: each of its calls has."""

    threads: int
    max_lateness: Micros
    asked_for_at_least_once: bool
    parameters: Signature | None
    """Those of the task's function, if it has a signature."""
    _fitting_counts: set[int] = attrs.field(factory=set, init=False, eq=False)

    def __str__(self) -> str:
        return "task" if self.threads == 1 else f"task ({self.threads} threads)"

    def next(self, record: Record, earliest: Micros) -> None:
        return None

    def misfit(self, args: tuple[object, ...]) -> str | None:
        """Say why the function cannot take these arguments, without showing them."""
        if self.parameters is not None and len(args) not in self._fitting_counts:
            try:
                self.parameters.bind(*args)
            except TypeError as error:
                return str(error)
            self._fitting_counts.add(len(args))
        return None
