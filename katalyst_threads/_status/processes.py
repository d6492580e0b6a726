"""The live processes, and what they say about each job."""

from collections.abc import Sequence
from typing import NamedTuple

from .._base.time import as_datetime
from .._fleet.directory import LiveProcess
from .._fleet.process_format import Heartbeat, LongRun
from .._jobs.reports import ProcessStatus
from .._scheduler.poller import job_list
from .._scheduler.supervisor import Supervisor


class Whereabouts(NamedTuple):
    """What the live processes say about one job."""

    runs_in: list[str]
    ended_in: list[tuple[str, str]]
    """Each process in which it was cancelled or ended, and by what."""
    long_runs: dict[str, LongRun]
    """By token."""


def live_processes(supervisor: Supervisor) -> list[LiveProcess]:
    """List them, oldest first. This one's jobs are as they are now, and not as last announced."""
    process, poller = supervisor.process(), supervisor.poller
    found = {each.id: each for each in process.directory.read()} if process.directory else {}
    own_id = poller.announcer.id if poller else ""
    if supervisor.started and not supervisor.stopped and (poller or not process.store):
        with process.lock:
            jobs = job_list(list(supervisor.registry.latest.values()))
        now = Heartbeat(process.name, supervisor.started_at, supervisor.settings.clock.wall_us())
        found[own_id] = LiveProcess(
            own_id, found[own_id].heartbeat if own_id in found else now, jobs
        )
    return sorted(found.values(), key=lambda each: each.heartbeat.started)


def process_status(process: LiveProcess) -> ProcessStatus:
    """Convert a process to the public type."""
    beat = process.heartbeat
    started, seen = as_datetime(beat.started), as_datetime(beat.seen)
    return ProcessStatus(beat.name, started, seen, tuple(process.jobs.running))


def whereabouts_of(names: Sequence[str], processes: Sequence[LiveProcess]) -> list[Whereabouts]:
    """Sort what the processes say by job."""
    jobs = {name: Whereabouts([], [], {}) for name in names}
    for _, heartbeat, listed in processes:
        for name in jobs.keys() & listed.running:
            jobs[name].runs_in.append(heartbeat.name)
        for name in jobs.keys() & listed.ended_by:
            jobs[name].ended_in.append((heartbeat.name, listed.ended_by[name]))
        for name in jobs.keys() & heartbeat.long_runs:
            jobs[name].long_runs[heartbeat.long_runs[name].token] = heartbeat.long_runs[name]
    return list(jobs.values())
