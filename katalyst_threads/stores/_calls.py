"""What a store must do to hold the calls of tasks.

What the user wrote is kept apart from the state of a run. So scheduling is one write that needs no
read first, and works while the call is running. The end of a run is written only if its token still
holds the lease, and changes the call only if its revision is still the one that ran.

Every time is passed in, on the store's clock. No field is ever null: it is empty, or 0.

Priorities and headers have no columns of their own, so that an older release can share the table.
A call with a priority waits in a further phase, called a lane, which that release never looks at.
Headers are the first line of `state`, whose unknown fields that release keeps.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from .._base.time import Micros

WAITING, RUNNING, FAILED = PHASES = range(3)
SUCCEEDED, CANCELLED = KEPT_PHASES = (3, 4)
"""The phases of finished calls. Their `args` is empty, so an older release takes them for gone."""
LANES, PRIORITY_ZERO = range(1900, 2101), 2000
"""A call's lane is `PRIORITY_ZERO` plus its priority. With priority 0 it waits in `WAITING`."""
CANCELLING = -1
"""As `extra_runs`, marks a running row whose call is cancelled, and is kept once its lease ends."""
MOST_COUNTED = 100_000
MOST_RUNNING = 1000
ARGS_NOT_READ = "?"
"""Stands for the `args` of a listed row, if they were not asked for or were too long."""


class CallRow(NamedTuple):
    """A call as a store holds it."""

    key: str
    format: int
    """The format's number or, for a call with a priority, its lane."""
    args: str
    """The arguments as JSON, or empty once the call is kept, or is unscheduled as it runs.

    The row of an unscheduled call stays until its run ends, so that no second run can overlap.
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
    """When this revision was claimed, if it is running.

    A claim overwrites `wake`, which is all that shows that an older release has postponed a call of
    a newer format. So for such a call, this is a microsecond before the claim.
    """
    extra_runs: int = 0
    state: str = ""
    """JSON, or empty. Of two lines, the first holds the headers, and only `put` changes that."""

    @property
    def lane(self) -> int:
        """The phase in which this call waits."""
        return self.format if self.format in LANES else WAITING

    @property
    def is_waiting(self) -> bool:
        """Whether its phase is `WAITING` or a lane."""
        return self.phase == WAITING or self.phase in LANES

    @property
    def is_cancelling(self) -> bool:
        """Whether its call is cancelled and its run has yet to end. Its state is a kept call's."""
        return self.phase == RUNNING and self.extra_runs == CANCELLING

    def due_at(self, due: Micros) -> "CallRow":
        """Return this row with another `due`. `_replace` would take three times as long."""
        return tuple.__new__(CallRow, (*self[:6], due, *self[7:]))


class Put(NamedTuple):
    """A request to store a call or, if the row's `args` is empty, to unschedule it."""

    task: str
    row: CallRow
    replace: bool = True
    once_at: Micros = 0
    """If it is set, a succeeded call that is still kept at this time is not replaced either.

    Nor is a cancelled call that is still running, as it may yet succeed.
    """


class Position(NamedTuple):
    """A position among a phase's rows, which are ordered by `wake` and then by `revision`."""

    wake: Micros
    revision: str = ""


BEGINNING = Position(-(2**63))


class Take(NamedTuple):
    """A request to claim a task's due calls, by priority and then by time. They share one token.

    A store may claim from one lane only, and so return fewer calls than are due.
    """

    task: str
    token: str
    now: Micros
    until: Micros
    limit: int = 1
    start: Position = BEGINNING
    """The position from which to search `WAITING`. A store may ignore it, and search all rows."""
    by_priority: bool = False
    """Whether to look for lanes. If not, a store may claim nothing while `has_priorities`."""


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
    """`WAITING` stands for the call's lane, if it has one."""
    due: Micros = 0
    extra_runs_served: int = 0
    state: str = ""
    """The new state, on one line."""
    wake: Micros = 0
    """When to look at the row again. 0 means when it is due."""


class Survey(NamedTuple):
    """A summary of a task's rows, by phase. Lanes count as `WAITING`."""

    first_wakes: tuple[Micros, ...]
    """The earliest `wake` in each phase, or `NEVER` for a phase without rows."""
    counts: tuple[int, ...]
    """The number of rows in each phase, up to `MOST_COUNTED`. Empty unless it was requested."""
    has_priorities: bool = False
    """Whether any row, even another task's, makes it necessary to claim `by_priority`."""


class CallTable(Protocol):
    """The calls in a store. Each method is atomic, and `task` is the task's key in the store.

    A change to one call raises `CallLocked` soon if a transaction has locked the row, so that the
    wait for it need not occupy a connection.
    """

    def put(self, task: str, row: CallRow, replace: bool, once_at: Micros = 0) -> None:
        """Add a call, or replace the one with its key. A running row keeps its lease.

        Without `replace`, a waiting or running call stays as it is. A repeating call with the
        same schedule, unless it is failed, takes only the arguments, end, priority and headers.
        """

    def put_many(self, puts: Sequence[Put]) -> int:
        """Make some of these changes in order, and return how many. A SQL store makes them all."""

    def remove(self, task: str, key: str) -> CallRow | None:
        """Unschedule a call, and return its row as it was."""

    def cancel(self, task: str, row: CallRow) -> CallRow | None:
        """Keep a call as cancelled, with the `state` of `row` and until its `due`.

        Nothing is done unless the revision is the same. A running row keeps its lease, and is
        marked `CANCELLING`. Return the row as it is afterwards, as `peek` does.
        """

    def run_now(self, task: str, key: str, now: Micros) -> bool:
        """Make a one-off or failed call due, or add an extra run. Return false for no such call."""

    def clear_failed(self, task: str, rows: Sequence[CallRow], due: Micros | None) -> int:
        """Make failed calls due or, with `None`, delete them. Return how many.

        A row that is locked, or has changed since it was read, is left as it is.
        """

    def reschedule(self, task: str, row: CallRow, due: Micros, state: str) -> None:
        """Set when a call is due, unless it is running or failed, or would end before that.

        Its state is changed too, unless `state` is empty, or the call has been replaced or run
        since `row` was read.
        """

    def get(self, task: str, key: str) -> CallRow | None:
        """Return a call's row."""

    def peek(self, calls: Sequence[tuple[str, str]]) -> list[CallRow | None]:
        """Return the rows of calls, each given by task and key, without arguments or results."""

    def lanes(self, task: str) -> list[int]:
        """List the lanes in which the task may have rows."""

    def page(
        self,
        task: str,
        phase: int,
        after: CallRow | Position | None,
        limit: int,
        longest_args: int = 0,
    ) -> list[CallRow]:
        """List the rows of a phase or lane that follow `after`, by `wake` and then by `revision`.

        Arguments or a state that are longer than `longest_args` are left out. With 0, no arguments
        are read, except those in the state of a kept call.
        """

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
        """List each task's claimed rows, up to `MOST_RUNNING`, without their arguments."""

    def clear(self, task: str) -> bool:
        """Delete some of a task's rows, and tell whether there were any."""

    def survey(self, tasks: Sequence[str], counting: bool) -> list[Survey]:
        """Return a `Survey` of each task's rows, with their counts if `counting`."""

    def first_kept(self, tasks: Sequence[str]) -> list[list[Micros]]:
        """Return the earliest `wake` in each of the `KEPT_PHASES` of each task, or `NEVER`."""

    def purge(self, task: str, now: Micros, phase: int = FAILED) -> None:
        """Delete up to a thousand of the failed or kept rows that are old enough."""
