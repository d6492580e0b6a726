"""Gathering what a scheduler reports, from its workers, its store and the other processes."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext

from .._base.errors import SchedulerStateError
from .._base.time import as_datetime
from .._engine.facts import facts_of
from .._engine.worker import Worker, by_source
from .._fleet.directory import LiveProcess
from .._fleet.poller import job_list
from .._fleet.process_format import Heartbeat
from .._shared.connection_pool import StoreUnavailable
from .._status.job_report import JobReport, job_report
from .._status.orphans import Orphan, Orphans
from .._status.processes import fleet_warnings, process_status, whereabouts_of
from .._status.report import Report
from .supervisor import Supervisor


def report_on(
    supervisor: Supervisor,
    *,
    in_command: bool = False,
    only: str | None = None,
    own_view: bool = True,
) -> Report:
    """Read the store, and report on every job or `only` one. A command will never run them.

    Without `own_view`, a job that has ended here and goes on elsewhere has its status from there.
    """
    process, stale = supervisor.process(), set[str]()
    with process.lock:
        registry, live = supervisor.registry, supervisor.registry.live.copy()
        workers = list(registry.latest.values()) if only is None else [registry.named(only)]
    with process.client.pool.reusing_connections() if process.client else nullcontext():
        for source, controls in by_source(workers).items():
            stale |= source.refresh(controls)
        processes, warnings = _read_processes(supervisor)
    if process.client and (clock_warning := process.client.clock_warning):
        warnings += (clock_warning,)
    if process.history_log and (refusal := process.history_log.refusal):
        warnings += (f"No history is kept. {refusal}",)
    by_job = whereabouts_of([worker.name for worker in workers], processes or ())
    starts_by_hand = not (in_command or supervisor.host.is_web_app or supervisor.started)

    def report(worker: Worker, as_elsewhere: bool) -> JobReport:
        replaced = [each for each in live.get(worker.name, ()) if each is not worker]
        facts = facts_of(worker, by_job[worker.name].runs_in, replaced, as_elsewhere=as_elsewhere)
        by_job[worker.name].add_to(facts)
        facts.is_stale = worker.name in stale or (processes is None and worker.is_shared)
        facts.may_yet_run_here = starts_by_hand and supervisor.placement.includes(worker.job)
        return job_report(facts, process.name, worker)

    jobs = []
    for worker in workers:
        has_ended_here = worker.is_shared and (worker.cancellation.by_user or worker.ended_by)
        goes_on = bool(has_ended_here and by_job[worker.name].runs_in)
        job = report(worker, goes_on)
        jobs.append(
            job._replace(status=report(worker, False).status) if goes_on and own_view else job
        )
    own_id = process.poller.heartbeat_writer.id if process.poller else ""
    return Report(
        as_datetime(supervisor.settings.clock.wall_us()),
        process.name,
        tuple(_own_problems(supervisor, in_command)),
        warnings,
        tuple(jobs),
        tuple(map(process_status, processes or ())),
        processes_stale=processes is None,
        trouble_elsewhere={
            e.heartbeat.name: e.heartbeat.trouble for e in processes or () if e.id != own_id
        },
    )


def live_processes(supervisor: Supervisor) -> list[LiveProcess]:
    """List the live processes, oldest first. This one's jobs are as they are now."""
    process = supervisor.process()
    found = {each.id: each for each in process.directory.read()} if process.directory else {}
    own_id = process.poller.heartbeat_writer.id if process.poller else ""
    if supervisor.started and not supervisor.stopped and (process.poller or not process.store):
        now = Heartbeat(process.name, supervisor.started_at, supervisor.settings.clock.wall_us())
        heartbeat = found[own_id].heartbeat if own_id in found else now
        found[own_id] = LiveProcess(own_id, heartbeat, job_list(supervisor.list_workers()[0]))
    return sorted(found.values(), key=lambda each: each.heartbeat.started)


def find_orphans(supervisor: Supervisor) -> list[Orphan]:
    """List what the store holds under names that nothing declares."""
    return _orphans(supervisor).find()


def remove_orphan(supervisor: Supervisor, name: str) -> Orphan:
    """Delete an orphan's records and calls, and return it as it was."""
    return _orphans(supervisor).remove(name.strip())


def _orphans(supervisor: Supervisor, processes: Sequence[LiveProcess] | None = None) -> Orphans:
    def declared() -> set[str]:
        live = live_processes(supervisor) if processes is None else processes
        names = set(supervisor.registry.latest.copy())
        return names.union(*(each.jobs.running + each.jobs.others for each in live))

    if not (client := supervisor.process().client):
        raise SchedulerStateError("There is no store, so nothing is stored that could be orphaned.")
    return Orphans(client, declared)


def _read_processes(supervisor: Supervisor) -> tuple[list[LiveProcess] | None, tuple[str, ...]]:
    """Return the live processes, unless they cannot be read, and the warnings about them."""
    try:
        processes = live_processes(supervisor)
        if not (client := supervisor.process().client):
            return processes, ()
        warnings = fleet_warnings(client.store, processes, client.store_clock.estimate())
        return processes, (*warnings, *_orphans(supervisor, processes).warnings())
    except StoreUnavailable:
        return None, ()


def _own_problems(supervisor: Supervisor, in_command: bool) -> Iterator[str]:
    process = supervisor.process()
    runs_elsewhere = process.store and (in_command or supervisor.host.is_switched_off)
    if supervisor.stopped or not (supervisor.started or runs_elsewhere):
        reason = "it has stopped" if supervisor.stopped else "it was not started in this process"
        yield f"The scheduler is not running: {reason}."
    if process.client:
        yield from filter(None, (process.client.pool.outage, process.client.pool.lack_of_space))
    yield from filter(
        None, (helper.fault for helper in (process.watchdog, *process.running_helpers))
    )
