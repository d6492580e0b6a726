"""What a scheduler says as it starts: what it runs, and what cannot work as it was asked to."""

import sys
import time
from collections.abc import Sequence

from .._base.clock import Deadline
from .._base.errors import show
from .._base.time import format_duration, micros
from .._base.zones import system_zone_warning
from .._engine.worker import Worker
from .._jobs.job import Job
from .._jobs.retries import has_void_factor
from .._tasks.declaration import is_task
from .supervisor import Supervisor

_LONGEST_WAIT_FOR_SCHEMA = 0.25


def log_start(supervisor: Supervisor) -> None:
    """Write the start-up line, and the warnings about the jobs so far."""
    store, workers = supervisor.settings.store, supervisor.registry.all_live()
    jobs = [worker.job for worker in list(supervisor.registry.latest.values())]
    count = sum(map(supervisor.placement.includes, jobs))
    mode = (
        f"shared through {store}{_schema(supervisor)}"
        if store
        else "no store, so this process runs them all"
    )
    others = f", and {len(jobs) - count} placed elsewhere" if count < len(jobs) else ""
    supervisor.log.emit("INFO", "Scheduler started with {} job(s){}: {}", count, others, mode)
    if supervisor.settings.zone is None and (warning := system_zone_warning()):
        supervisor.log.emit("WARNING", "{}", warning)
    supervisor.placement.warn_of_unknown_tags(supervisor.log, jobs)
    warn_of_jobs(supervisor, workers, at_start=True)
    if library := _green_threads():
        supervisor.log.emit(
            "WARNING",
            "{} has patched threading, so a job that computes or blocks in C stops everything else "
            "in this process. With a store it can then lose its lease and overlap with another "
            "run. Run the jobs in a process that is not patched: in a web app, set "
            "KATALYST_ENABLED=0 here and use the `scheduler run` command.",
            library,
        )


def _green_threads() -> str | None:
    """Name the library that has turned this process's threads into greenlets, if one has."""
    if (gevent := sys.modules.get("gevent.monkey")) and gevent.is_module_patched("threading"):
        return "gevent"
    eventlet = sys.modules.get("eventlet.patcher")
    return "eventlet" if eventlet and eventlet.is_monkey_patched("thread") else None


def warn_of_jobs(supervisor: Supervisor, workers: Sequence[Worker], *, at_start: bool) -> None:
    """Warn of jobs that need a store and have none, that no process will run, or never back off."""
    for worker in workers:
        if (retry := worker.job.config.retry) and has_void_factor(retry):
            supervisor.log.emit(
                "WARNING",
                'Job "{job}" waits {} before every retry: its factor of {} has no effect, because '
                "max_delay is 60 s by default. Give its Retry a longer max_delay.",
                format_duration(micros(retry.delay)),
                retry.factor,
                job=worker.name,
            )
    has_store = supervisor.settings.store is not None
    if not has_store and (names := [e.name for e in workers if _asks_for_at_least_once(e.job)]):
        supervisor.log.emit(
            "WARNING",
            "at_least_once cannot outlive this process, because the scheduler has no store: a "
            "stop or a crash still loses the run of {}. Give it one, such as sqlite:///jobs.db.",
            show(names),
        )
    # Every process is assumed to have the jobs registered before start(), so with a store another
    # can run them. A job that is registered later may exist only here.
    unshared = [each for each in workers if not (each.is_shared or (has_store and at_start))]
    if names := [each.name for each in unshared if not supervisor.placement.includes(each.job)]:
        supervisor.log.emit(
            "WARNING",
            "only_tags or skip_tags keeps {} out of this process, and {}.",
            ", ".join(map(show, names)),
            "it is not shared with any other" if has_store else "there is no store to share them",
        )


def warn_if_nothing_to_run(supervisor: Supervisor) -> None:
    """Say why `run()` is about to return at once."""
    jobs = [worker.job for worker in list(supervisor.registry.latest.values())]
    if not any(map(supervisor.placement.includes, jobs)):
        why = "every job is placed elsewhere" if jobs else "no jobs registered"
        supervisor.log.emit("WARNING", "Nothing to run: {}", why)


def _schema(supervisor: Supervisor) -> str:
    """Return the words that name the PostgreSQL schema in the start-up line, if it is known.

    It is logged because processes with different search paths use different tables, and would each
    run every tick. Only the server knows the schema, and `start()` waits only a moment for it.
    """
    client = supervisor.process().client
    if not (client and str(client.store).lower().startswith("postg")):
        return ""
    pool, deadline = client.pool, Deadline(_LONGEST_WAIT_FOR_SCHEMA)
    while pool.schema is None and not pool.outage and deadline.left():
        time.sleep(0.005)
    return f", in schema {schema}" if (schema := pool.schema_or_log_later()) else ""


def _asks_for_at_least_once(job: Job) -> bool:
    return job.asked_for_at_least_once if is_task(job) else job.config.at_least_once
