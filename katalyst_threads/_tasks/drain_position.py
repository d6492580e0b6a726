"""How far a process has come in a task's backlog.

PostgreSQL and MySQL keep the index entries of finished calls for as long as any transaction is
older than they are, such as that of `pg_dump`. A search from the beginning of the index then steps
over all of them. So while a backlog drains, each claim starts where the last ones were found, and
only some polls look at the whole task, to find a call that has come in further ahead.
"""

from collections import deque
from collections.abc import Sequence

from .._base.time import SECOND, Micros
from ..stores._calls import BEGINNING, CallRow, Position

_DRAINING_FROM = 20
"""How many calls between two polls make a task count as draining."""
_MOST_CLAIMS_UNSURVEYED, _LONGEST_UNSURVEYED = 5000, 10 * SECOND


class DrainPosition:
    """The position in the index from which a task's next claim searches.

    It takes no lock, because a race only makes one search longer.
    """

    def __init__(self) -> None:
        self.start = BEGINNING
        self._latest: deque[Position] = deque(maxlen=3)
        self._claims = 0
        self._claims_at_poll = self._claims_at_survey = 0
        self._surveyed_at: Micros = 0

    def note_claimed(self, rows: Sequence[CallRow]) -> None:
        """Advance the position to the calls that have just been claimed."""
        self._claims += len(rows)
        # `run_now` can leave a call's `due` far from its position in the index, so one claim is not
        # trusted. Use the earliest of the last three.
        self._latest.append(min(Position(row.due, row.revision) for row in rows))
        if len(latest := list(self._latest.copy())) == self._latest.maxlen:
            self.start = min(latest)

    def note_due(self, due: Micros) -> None:
        """Move the position back if a call is due before it."""
        if due < self.start.wake:
            self.restart(Position(due))

    def restart(self, start: Position = BEGINNING) -> None:
        """Forget the claims so far."""
        self._latest.clear()
        self.start = start

    def poll_may_skip(self, now: Micros) -> bool:
        """Tell whether this poll may skip the task because it is draining. Call it once a poll."""
        claims, before, self._claims_at_poll = self._claims, self._claims_at_poll, self._claims
        if (
            claims - before >= _DRAINING_FROM
            and self.start != BEGINNING
            and claims - self._claims_at_survey < _MOST_CLAIMS_UNSURVEYED
            and now - self._surveyed_at < _LONGEST_UNSURVEYED
        ):
            return True
        self._claims_at_survey, self._surveyed_at = claims, now
        return False
