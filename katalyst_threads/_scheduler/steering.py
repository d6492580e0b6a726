"""Pausing, resuming, running now and cancelling a run, whichever process runs the job."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Literal, TypeAlias

from .._base.errors import SchedulerConfigurationError, SchedulerError, SchedulerStateError, show
from .._engine.ledger import RunId
from .._engine.worker import Worker
from .._tasks.declaration import is_task
from .supervisor import Supervisor

Action: TypeAlias = Literal["pause", "resume", "run-now"]

_GIVE_IT_A_STORE = "Give the scheduler a store, such as sqlite:///jobs.db."


def set_paused(
    supervisor: Supervisor, workers: Sequence[Worker], paused: bool, *, everywhere: bool = False
) -> list[str]:
    """Pause or resume jobs, and return any warning.

    With `everywhere`, that includes a shared job that has ended only here.
    """
    supervisor.update_process()
    to_notify: list[Worker] = []
    try:
        for worker in workers:
            if (worker.active or (everywhere and worker.is_shared)) and worker.set_paused(paused):
                to_notify.append(worker)
    finally:
        warnings = _notify(supervisor, to_notify)
    return warnings


def run_now(
    supervisor: Supervisor, workers: Sequence[Worker], *, everywhere: bool = False
) -> tuple[list[Worker], list[str]]:
    """Request an extra run of each job. Return the workers that accepted, and any warning."""
    supervisor.update_process()
    names, jobs = show([each.name for each in workers]), [e for e in workers if not is_task(e.job)]
    if workers and not jobs:
        raise SchedulerStateError(
            f"run_now() has nothing to run: {names} is a task, which runs only its calls. Use its "
            "schedule(...), or its run_now(key)."
        )
    stored = {each for each in jobs if _request_is_stored(supervisor, each, everywhere)}
    accepted: list[Worker] = []
    try:
        for worker in jobs:
            if worker.control.request_run() if worker in stored else worker.request_run():
                accepted.append(worker)
    finally:
        warnings = _notify(supervisor, [each for each in accepted if each in stored])
    if jobs and not accepted:
        raise SchedulerStateError(
            f"run_now() needs an active job, but {names} ended or was cancelled. Register it again."
        )
    return accepted, warnings


def cancel_runs(supervisor: Supervisor, workers: Sequence[Worker]) -> list[Worker]:
    """Cancel each job's run in progress, and return the workers that had one."""
    supervisor.update_process()
    if workers and all(is_task(each.job) for each in workers):
        raise SchedulerStateError(
            f"cancel_run() cannot tell which call to cancel: {show([e.name for e in workers])} is "
            "a task. Use its cancel(key)."
        )
    had_run: list[Worker] = []
    for worker in (each for each in workers if not is_task(each.job)):
        # The run may be that of a job which this one has replaced.
        loops = [e for each in supervisor.registry.live.get(worker.name, ()) for e in each.loops]
        here = [(loop, run) for loop in loops if (run := loop.current)]
        for loop, run in here:
            loop.cancel_run(run)
        # A run that has lost its lease may still be here, while another process repeats it.
        now = supervisor.settings.clock.monotonic_us()
        held = [e.claim.token for _, e in here if not e.claim.lease or now < e.claim.lease.expires]
        token = worker.control.cancel_run(held[0] if held else None)
        if token and not held:
            pass_on_cancellations(supervisor, [RunId(worker.name, token, None)])
        had_run += [worker] if token or here else []
    return had_run


def pass_on_cancellations(supervisor: Supervisor, runs: list[RunId]) -> None:
    """Have runs cancelled by the processes that have them."""
    process = supervisor.process()
    process.cancel_runs(runs, supervisor.list_workers()[1])
    if process.directory:
        process.directory.cancel_runs(runs)
        supervisor.settings.clock.wake_pollers()


def pass_on_requests(supervisor: Supervisor, workers: Sequence[Worker]) -> None:
    """Store the requests that were made here, for jobs that have since been placed elsewhere."""
    for worker in workers:
        if (
            worker.active
            and worker.request.wanted
            and not supervisor.placement.includes(worker.job)
        ):
            worker.request.wanted = False
            try:
                run_now(supervisor, [worker])
            except SchedulerError as error:
                template = 'Job "{job}" drops a run_now(): {error}'
                supervisor.log.emit("WARNING", template, job=worker.name, error=str(error))


def steer(
    supervisor: Supervisor,
    action: Action,
    *,
    name: str | None = None,
    tag: str | None = None,
    needs_store: bool = False,
) -> list[str]:
    """Carry out an action of the page or of a command, and say for each job what came of it.

    A command `needs_store`, because its own process runs no job and is about to end.
    """
    workers = find_workers(supervisor, name, tag)
    if needs_store:
        check_has_store(supervisor, action)
    unshared = [each for each in workers if needs_store and not each.is_shared]
    left_alone = [_out_of_reach(each, action) for each in unshared]
    if not (workers := [each for each in workers if each not in unshared]):
        raise SchedulerStateError(" ".join(left_alone))
    if action == "run-now":
        workers, warnings = run_now(supervisor, workers, everywhere=True)
        return [*_describe_requests(supervisor, workers), *left_alone, *warnings]
    warnings = set_paused(supervisor, workers, action == "pause", everywhere=True)
    return [*(_describe_pause(each, action) for each in workers), *left_alone, *warnings]


def check_has_store(supervisor: Supervisor, command: str) -> None:
    """Raise if a command has no store through which to reach other processes."""
    if not supervisor.process().store:
        raise SchedulerStateError(
            f"{command} cannot reach the process that runs the jobs, because there is no store. "
            + _GIVE_IT_A_STORE
        )


def check_is_shared(supervisor: Supervisor, command: str, name: str) -> None:
    """Raise if a job is each process's own, so that a command cannot reach it."""
    (worker,) = find_workers(supervisor, name)
    if not worker.is_shared:
        raise SchedulerStateError(_out_of_reach(worker, command))


def _out_of_reach(worker: Worker, command: str) -> str:
    return (
        f'Job "{worker.name}" is not shared through the store, so {command} cannot reach it. '
        "Use its handle, in the process that runs it."
    )


def find_workers(supervisor: Supervisor, name: str | None, tag: str | None = None) -> list[Worker]:
    """Look up a job by its name, or several by a tag."""
    with supervisor.process().lock:
        if name is not None and tag is None:
            return [supervisor.registry.named(name)]
        if tag is not None and name is None:
            return supervisor.registry.tagged(tag)
    raise SchedulerConfigurationError("handle() takes either a name or tag=.")


def _request_is_stored(supervisor: Supervisor, worker: Worker, everywhere: bool) -> bool:
    """Tell whether a request for a run goes to the store, or is for this process to carry out."""
    host = supervisor.host
    if worker.is_shared and everywhere:
        return True
    if worker.threads or not worker.active or (host.is_under_test() and not supervisor.started):
        return False
    why_not_here = supervisor.why_not_here(worker.job)
    if worker.is_shared and (why_not_here or host.is_web_app):
        return True
    # A forked child of a plain program may yet call start() itself.
    may_start = supervisor.started_in_parent and not host.is_web_app
    if why_not_here and not (may_start and supervisor.placement.includes(worker.job)):
        no_store = f"without a store no other process can hear of it. {_GIVE_IT_A_STORE}"
        unshared = "it is not shared through the store. Call this in a process that runs it."
        raise SchedulerStateError(
            f'Job "{worker.name}" would never carry out run_now(): {why_not_here}, and '
            + (unshared if supervisor.process().store else no_store)
        )
    return False


def _notify(supervisor: Supervisor, workers: Sequence[Worker]) -> list[str]:
    """Tell every process that these jobs have changed. If that fails, log and return a warning."""
    process, names = supervisor.process(), [each.name for each in workers if each.is_shared]
    for worker in workers:
        worker.context.waiter.wake()
    if process.directory and names:
        try:
            process.directory.notify(names)
        except SchedulerStateError:
            warning = (
                f"The change to {', '.join(map(show, names))} is stored, but the other processes "
                "could not be told, and may not see it before the next tick."
            )
            supervisor.log.emit("WARNING", "{}", warning)
            return [warning]
        finally:
            supervisor.settings.clock.wake_pollers()
    return []


def _describe_pause(worker: Worker, action: Action) -> str:
    if not (worker.active or worker.is_shared):
        return f'Job "{worker.name}" has ended, so nothing was changed.'
    only_here = worker.context.settings.store is not None and not worker.is_shared
    return f'Job "{worker.name}" is {action}d{" in this process only" * only_here}.'


def _describe_requests(supervisor: Supervisor, workers: Sequence[Worker]) -> list[str]:
    from .reporting import live_processes

    running = {worker.name for worker in workers if worker.runs_here}
    with suppress(SchedulerStateError):
        running.update(*(each.jobs.running for each in live_processes(supervisor)))
    return [
        f'Job "{worker.name}" will run now, or after its run in flight.'
        if worker.name in running
        else f'Job "{worker.name}" will run once a process takes it. No live process lists it.'
        for worker in workers
    ]
