"""The thread that writes a scheduler's heartbeat, and passes on what others have changed."""

from collections.abc import Callable, Sequence

from .._base.helper_thread import HelperThread
from .._base.stacks import stacks_of
from .._base.time import Micros, micros
from .._engine.loop import RunInFlight
from .._engine.runtime import Runtime
from .._engine.worker import Worker, by_source, progress_of
from .._shared.store_client import StoreClient
from .cancelled_runs import RUNS_CANCELLED
from .directory import ProcessDirectory
from .heartbeat_writer import HeartbeatWriter, RunReports
from .process_format import ALL_JOBS, JobList, LongRun, Trouble

BY_HANDLE = "its handle"

_MOST_STACKS, _LONGEST_STACK = 50, 4000


class Poller(HelperThread):
    """The thread that polls the store. It is no lease keeper, as it reads stacks and source files.

    `list_workers` returns the latest worker of each name, and all the workers that have not ended.
    `trouble_of` returns what is wrong with those of the former that are not shared.
    """

    def __init__(
        self,
        client: StoreClient,
        directory: ProcessDirectory,
        runtime: Runtime,
        list_workers: Callable[[], tuple[list[Worker], list[Worker]]],
        trouble_of: Callable[[list[Worker]], list[Trouble]],
    ) -> None:
        assert client.store.poll
        super().__init__("katalyst-poller", "polls the store", client.clock, client.log)
        self.heartbeat_writer = HeartbeatWriter(client, directory, runtime.name)
        self._cancelled_runs = directory.cancelled_runs
        self._runtime = runtime
        self._client = client
        self._interval = micros(client.store.poll)
        self._list_workers = list_workers
        self._trouble_of = trouble_of
        self._notices: set[str] = set()
        """The jobs that others have changed. They stay here until a poll gets through whole."""

    def serve(self, needed: Callable[[], bool]) -> None:
        """Poll for as long as that is `needed`, and then remove the process from the store."""
        super().serve(needed)
        self.heartbeat_writer.withdraw()

    def _work(self) -> Micros:
        began = self._clock.monotonic_us()
        latest, live = self._list_workers()
        progress = progress_of(each for each in live if each.is_shared)
        runs = RunReports(_long_runs(live), progress, self._trouble_of(latest))
        self._notices.update(self.heartbeat_writer.write(job_list(latest), runs))
        if not self._client.pool.outage and self._pass_on_cancellations():
            self._poll_sources([worker for worker in live if worker.runs_here])
        # A slow poll still leaves the store client some time for other work.
        return max(began + self._interval, self._clock.monotonic_us() + self._interval // 2)

    def _wait(self, until: Micros) -> None:
        self._clock.wait_for_poll(self.waiter, until)

    def _pass_on_cancellations(self) -> bool:
        """Cancel the runs that other processes have listed. Return false if the store failed."""
        if self._notices.isdisjoint((RUNS_CANCELLED, ALL_JOBS)):
            return True
        self._client.apply_once([read := self._cancelled_runs.read()])
        if read.succeeded:
            own = f"{self._runtime.name}/"
            runs = [run for run in read.snapshot.value.runs if str(run.token).startswith(own)]
            self._runtime.cancel_runs(runs, self._list_workers()[1])
        return not read.store_failed

    def _poll_sources(self, workers: list[Worker]) -> None:
        changed = {each.name for each in workers} if ALL_JOBS in self._notices else self._notices
        got_through = [
            source.poll(controls, changed) for source, controls in by_source(workers).items()
        ]
        if all(got_through) and not self._client.pool.outage:
            self._notices = set()


def job_list(workers: Sequence[Worker]) -> JobList:
    """Say which jobs a process runs, and what it has done with the others."""
    jobs = JobList()
    for worker in workers:
        (jobs.running if worker.runs_here else jobs.others).append(worker.name)
        if worker.runs_here and worker.is_shared and (schedule := worker.control.schedule):
            jobs.schedules[worker.name] = schedule.in_words
    for worker in workers if jobs.others else ():
        cause = worker.ended_by or (BY_HANDLE if worker.cancellation.by_user else None)
        if cause and worker.is_shared:
            jobs.ended_by[worker.name] = cause
    return jobs


def _long_runs(workers: Sequence[Worker]) -> dict[str, LongRun]:
    runs: dict[str, RunInFlight] = {}
    for worker in workers:
        run = worker.run_in_flight() if worker.has_claim and worker.is_shared else None
        if run and run.is_long:
            runs[worker.name] = run
    longest = sorted(runs, key=lambda name: -runs[name].running_for)[:_MOST_STACKS]
    found = stacks_of(runs[name].thread_id for name in longest) if longest else []
    stacks = dict(zip(longest, found, strict=True))
    return {
        name: LongRun(run.token, run.time_left, stacks.get(name, "")[-_LONGEST_STACK:])
        for name, run in runs.items()
    }
