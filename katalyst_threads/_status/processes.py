"""What the live processes say about themselves and about each job."""

from collections.abc import Sequence
from typing import NamedTuple

from .._base.time import as_datetime
from .._engine.facts import JobFacts
from .._fleet.directory import LiveProcess
from .._fleet.process_format import LongRun
from .._jobs.reports import ProcessStatus


class Whereabouts(NamedTuple):
    """What the live processes say about one job."""

    runs_in: list[str]
    ended_in: list[tuple[str, str]]
    """Each process in which it was cancelled or ended, and by what."""
    long_runs: dict[str | None, LongRun]
    """Its runs that have taken long, by the token of their lease."""

    def add_to(self, facts: JobFacts) -> None:
        """Fill in what only the other processes know."""
        facts.ended_in = self.ended_in
        is_elsewhere = facts.running_for is not None and not facts.run_here
        if is_elsewhere and (run := self.long_runs.get(facts.token)):
            facts.time_left_elsewhere, facts.stack_elsewhere = run.time_left, run.stack or None


def process_status(process: LiveProcess) -> ProcessStatus:
    """Convert a process to the public type."""
    beat = process.heartbeat
    started, seen = as_datetime(beat.started), as_datetime(beat.seen)
    return ProcessStatus(beat.name, started, seen, tuple(process.jobs.running))


def whereabouts_of(
    names: Sequence[str], processes: Sequence[LiveProcess]
) -> dict[str, Whereabouts]:
    """Sort what the processes say by job."""
    jobs = {name: Whereabouts([], [], {}) for name in names}
    for _, heartbeat, listed in processes:
        for name in jobs.keys() & listed.running:
            jobs[name].runs_in.append(heartbeat.name)
        for name in jobs.keys() & listed.ended_by:
            jobs[name].ended_in.append((heartbeat.name, listed.ended_by[name]))
        for name in jobs.keys() & heartbeat.long_runs:
            jobs[name].long_runs[heartbeat.long_runs[name].token] = heartbeat.long_runs[name]
    return jobs
