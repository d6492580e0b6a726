"""What the live processes say about themselves and about each job."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._base.time import HOUR, MINUTE, Micros, as_datetime
from .._engine.facts import JobFacts
from .._fleet.directory import LiveProcess
from .._fleet.heartbeat_writer import emptied_sentence
from .._fleet.process_format import LongRun
from .._jobs.reports import ProcessStatus, Progress
from ..stores._store import Store

_LONGEST_DEPLOY = 15 * MINUTE
"""For this long, old and new processes may disagree about a schedule."""
_EMPTIED_SHOWS_FOR = HOUR


class Whereabouts(NamedTuple):
    """What the live processes say about one job."""

    runs_in: list[str]
    ended_in: list[tuple[str, str]]
    """Each process in which it was cancelled or ended, and by what."""
    long_runs: dict[str | None, LongRun]
    """Its runs that have taken long, by the token of their lease."""
    progress: dict[str | None, Progress]
    """What a job's runs have reported, by the same."""

    def add_to(self, facts: JobFacts) -> None:
        """Fill in what only the other processes know."""
        facts.ended_in = self.ended_in
        is_elsewhere = facts.running_for is not None and not facts.run_here
        if is_elsewhere and (run := self.long_runs.get(facts.token)):
            facts.time_left_elsewhere, facts.stack_elsewhere = run.time_left, run.stack or None
        if is_elsewhere:
            facts.progress = self.progress.get(facts.token)


def process_status(process: LiveProcess) -> ProcessStatus:
    """Convert a process to the public type."""
    beat = process.heartbeat
    started, seen = as_datetime(beat.started), as_datetime(beat.seen)
    return ProcessStatus(beat.name, started, seen, tuple(process.jobs.running))


def whereabouts_of(
    names: Sequence[str], processes: Sequence[LiveProcess]
) -> dict[str, Whereabouts]:
    """Sort what the processes say by job."""
    jobs = {name: Whereabouts([], [], {}, {}) for name in names}
    for _, heartbeat, listed in processes:
        for name in jobs.keys() & listed.running:
            jobs[name].runs_in.append(heartbeat.name)
        for name in jobs.keys() & listed.ended_by:
            jobs[name].ended_in.append((heartbeat.name, listed.ended_by[name]))
        for name in jobs.keys() & heartbeat.long_runs:
            jobs[name].long_runs[heartbeat.long_runs[name].token] = heartbeat.long_runs[name]
        for run, progress in heartbeat.progress.items():
            if run.job in jobs and run.key is None:
                jobs[run.job].progress[run.token] = progress
    return jobs


def fleet_warnings(store: Store, processes: Sequence[LiveProcess], now: Micros) -> Iterator[str]:
    """Warn of a store that was emptied, and of jobs whose schedule differs between processes."""
    emptied_at = max((each.heartbeat.emptied_at for each in processes), default=0)
    if emptied_at and now - emptied_at < _EMPTIED_SHOWS_FOR:
        yield emptied_sentence(store, emptied_at)
    by_job: dict[str, dict[str, tuple[str, str]]] = {}
    for _, heartbeat, jobs in processes:
        if now - heartbeat.started >= _LONGEST_DEPLOY:
            for name, text in jobs.schedules.items():
                by_job.setdefault(name, {}).setdefault(text.upper(), (text, heartbeat.name))
    for name, schedules in by_job.items():
        if len(schedules) > 1:
            each_one = " and ".join(f"'{text}' in {where}" for text, where in schedules.values())
            yield (
                f'Job "{name}" has different schedules, {each_one}, so it runs for the ticks of '
                "each. Declare it the same in every process. To spread runs out, use jitter."
            )
