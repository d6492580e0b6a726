"""What a store must do to hold the long history of jobs: an entry for each attempt."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from .._base.time import Micros

MOST_DELETED = 1000


class RunRow(NamedTuple):
    """An entry as a store holds it. A job's entries are ordered by `started`, and then by `id`."""

    job: str
    """The job's key in the store."""
    started: Micros
    id: str
    """16 hexadecimal digits."""
    key: str
    """The key of a task's call, or empty."""
    outcome: str
    details: str


class RunFilter(NamedTuple):
    """Which of a job's entries to list."""

    job: str
    since: Micros
    before: tuple[Micros, str]
    """The `started` and `id` that all must come before."""
    key: str | None = None
    outcome: str | None = None


class RunTable(Protocol):
    """The history in a store. Only `add` creates the table."""

    def add(self, rows: Sequence[RunRow]) -> None:
        """Add entries, except those that are there already."""

    def page(self, wanted: RunFilter, limit: int) -> list[RunRow]:
        """List entries, newest first."""

    def started_of(self, job: str, newer: int) -> Micros | None:
        """Return the start of the entry that has this many newer ones, which it steps over."""

    def delete_before(self, job: str, before: Micros) -> bool:
        """Delete about `MOST_DELETED` entries from before a time, and tell if more may be left."""

    def jobs(self, prefix: str) -> list[str]:
        """List the keys that begin with `prefix` of the jobs that have entries."""
