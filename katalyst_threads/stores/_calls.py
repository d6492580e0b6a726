"""What a store must do to hold the calls of tasks.

What the user wrote is kept apart from the state of a run. So scheduling is one write that needs no
read first, and works while the call is running. The end of a run is written only if its token still
holds the lease, and changes the call only if its revision is still the one that ran.

Every time is passed in, on the store's clock. No field is ever null: it is empty, or 0.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from .._base.time import Micros

WAITING, RUNNING, FAILED = PHASES = range(3)
MOST_COUNTED = 100_000
MOST_RUNNING = 1000


class CallRow(NamedTuple):
    """A call as a store holds it."""

    key: str
    format: int
    args: str
    """The arguments as JSON, or empty once a running call is unscheduled.

    The row of such a call stays until its run ends, so that no second run can overlap.
    """
    schedule: str
    """The call's encoded schedule, or empty for a one-off call."""
    end_at: Micros
    revision: str
    """An id that changes when the call is replaced. Newer ids sort later, which breaks ties."""
    due: Micros
    phase: int = WAITING
    wake: Micros = 0
    """When the row next needs attention: it is due, its lease ends, or it may be purged."""
    token: str = ""
    started: Micros = 0
    """When this revision was claimed, if it is running."""
    extra_runs: int = 0
    state: str = ""

    def due_at(self, due: Micros) -> "CallRow":
        """Return this call as a new row with this `due`. `_replace` would take twice as long."""
        return CallRow(
            self.key, self.format, self.args, self.schedule, self.end_at, self.revision, due
        )


class Position(NamedTuple):
    """A position among a phase's rows, which are ordered by `wake` and then by `revision`."""

    wake: Micros
    revision: str = ""


BEGINNING = Position(-(2**63))


class Take(NamedTuple):
    """A request to claim the calls of a task that have been due longest. They share one token."""

    task: str
    token: str
    now: Micros
    until: Micros
    limit: int = 1
    start: Position = BEGINNING
    """The position from which to search. A store may ignore it, and search all the rows."""


class LeasedCall(NamedTuple):
    """The identity of a call's lease: the task, the call's key and the holder's token."""

    task: str
    key: str
    token: str


class Finish(NamedTuple):
    """A request to end a call's lease.

    The fields from `tick` on are applied only if the row still has this `revision`.
    """

    task: str
    key: str
    token: str
    latest_lease_end: Micros
    """The latest lease end to accept. If the lease was renewed past this, nothing is done."""
    now: Micros
    revision: str = "none"
    tick: Micros = 0
    """The tick to compare with the row's `end_at`.

    If it is later, and no extra run is left to serve, the row is deleted.
    """
    phase: int = WAITING
    due: Micros = 0
    extra_runs_served: int = 0
    state: str = ""
    wake: Micros = 0
    """When to look at the row again. 0 means when it is due."""


class Survey(NamedTuple):
    """A summary of a task's rows. Each tuple has an item for each phase."""

    first_wakes: tuple[Micros, ...]
    """The earliest `wake` in each phase, or `NEVER` for a phase without rows."""
    counts: tuple[int, ...]
    """The number of rows in each phase, up to `MOST_COUNTED`. Empty unless it was requested."""


class CallTable(Protocol):
    """The calls in a store. Each method is atomic, and `task` is the task's key in the store.

    `put`, `remove` and `run_now` raise `CallLocked` soon if a transaction has locked the row, so
    that the wait for it need not occupy a connection.
    """

    def put(self, task: str, row: CallRow, replace: bool) -> None:
        """Add a call, or replace the one with its key. A running row keeps its lease.

        Without `replace`, only a failed or unscheduled call is replaced. A repeating call with the
        same schedule, unless it is failed, takes only the new `args` and `end_at`.
        """

    def remove(self, task: str, key: str) -> CallRow | None:
        """Unschedule a call, and return its row as it was."""

    def run_now(self, task: str, key: str, now: Micros) -> bool:
        """Make a one-off or failed call due, or add an extra run. Return false for no such call."""

    def get(self, task: str, key: str) -> CallRow | None:
        """Return a call's row."""

    def page(self, task: str, phase: int, after: CallRow | None, limit: int) -> list[CallRow]:
        """List the rows of a phase that follow `after`, by `wake` and then by `revision`."""

    def advance(
        self, finishes: Sequence[Finish], takes: Sequence[Take]
    ) -> tuple[Sequence[bool | None], list[list[CallRow]]]:
        """End leases and claim calls, mostly in one commit. A task may be in `takes` only once.

        Return whether each lease has ended, and the rows of each take. `None` means that the token
        holds the lease, and that a transaction has locked its row.
        """

    def renew(self, leases: Sequence[LeasedCall], until: Micros) -> Sequence[bool | None]:
        """Extend leases, and tell of each whether its token still had it.

        `None` means that it has, but that a transaction has locked the row, which is left as it is.
        """

    def set_states(self, rows: Sequence[tuple[str, CallRow]]) -> list[bool]:
        """Write the `state` of claimed rows, each given with its task's key.

        Tell for each whether it was written, which needs the row to be still as it was claimed.
        """

    def running(self, tasks: Sequence[str]) -> list[list[CallRow]]:
        """List each task's claimed rows, up to `MOST_RUNNING`."""

    def clear(self, task: str) -> bool:
        """Delete some of a task's rows, and tell whether there were any."""

    def survey(self, tasks: Sequence[str], counting: bool) -> list[Survey]:
        """Return a `Survey` of each task's rows, with their counts if `counting`."""

    def purge(self, task: str, now: Micros) -> None:
        """Delete some of the failed rows that are old enough."""
