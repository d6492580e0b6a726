"""The thread that announces a scheduler in its store, and passes on what others have changed."""

from collections.abc import Callable, Collection, Iterable, Sequence

from .._base.stacks import stacks_of
from .._base.time import MINUTE, micros
from .._engine.facts import RunInFlight
from .._engine.runtime import ProcessState
from .._engine.worker import Worker
from .._fleet.heartbeat_writer import Announcer
from .._fleet.process_format import ALL_JOBS, JobList, LongRun
from .._records.ledger import SharedLedger
from .._rules.record import Record
from .._shared.connection_pool import StoreUnavailable
from .._shared.document import Change
from .._tasks.ledger import TaskLedger
from .registry import Registry

BY_HANDLE = "its handle"

_MOST_STACKS, _LONGEST_STACK = 50, 4000


class Poller:
    """It is apart from the threads that renew leases, because it reads stacks and source files."""

    def __init__(self, process: ProcessState, registry: Registry) -> None:
        assert process.client and process.directory and process.store and process.store.poll
        self._client = process.client
        self.announcer = Announcer(self._client, process.directory, process.name)
        self.waiter = self._client.clock.waiter("katalyst-poller")
        self._interval = micros(process.store.poll)
        self._process = process
        self._registry = registry
        self._notices: set[str] = set()
        """The jobs that others have changed. They stay here until a poll gets through whole."""

    def serve(self, needed: Callable[[], bool]) -> None:
        """Poll for as long as that is `needed`, and then withdraw the process."""
        clock = self._client.clock
        while needed():
            began = clock.monotonic_us()
            self._poll()
            # A slow poll still leaves the store client some time for other work.
            rest_until = clock.monotonic_us() + self._interval // 2
            clock.wait_for_poll(self.waiter, max(began + self._interval, rest_until))
        self.announcer.withdraw()

    def _poll(self) -> None:
        with self._process.lock:
            workers, live = list(self._registry.latest.values()), self._registry.all_live()
        self._notices.update(self.announcer.announce(job_list(workers), _long_runs(live)))
        if self._client.pool.outage:
            return
        ledgers = [worker.ledger for worker in live if worker.runs_here]
        changed = self._notices
        if ALL_JOBS in changed:
            changed = {ledger.schedule.name for ledger in ledgers}
        has_read = not changed or self._wake_steered(ledgers, changed)
        if tasks := [each for each in ledgers if isinstance(each, TaskLedger)]:
            tasks[0].calls.poll([each.queue for each in tasks], changed)
        if has_read and not self._client.pool.outage:
            self._notices = set()

    def _wake_steered(self, ledgers: Iterable[object], changed: Collection[str]) -> bool:
        """Read the changed records and wake their jobs. False if the store failed."""
        steered = [
            each
            for each in ledgers
            # One that has not read its record yet will find the change by itself.
            if isinstance(each, SharedLedger)
            and each.schedule.name in changed
            and each.document.last_seen
        ]
        reads = [Change[Record, None](each.document, None) for each in steered]
        self._client.apply_once(reads)
        for ledger in steered:
            ledger.wake_if_steered()
        return not any(isinstance(each.error, StoreUnavailable) for each in reads)


def job_list(workers: Sequence[Worker]) -> JobList:
    """Say which jobs a process runs, and what it has done with the others."""
    jobs = JobList()
    for worker in workers:
        (jobs.running if worker.runs_here else jobs.others).append(worker.name)
    for worker in workers if jobs.others else ():
        cause = worker.ended_by or (BY_HANDLE if worker.cancellation.by_user else None)
        if cause and worker.is_shared:
            jobs.ended_by[worker.name] = cause
    return jobs


def _long_runs(workers: Sequence[Worker]) -> dict[str, LongRun]:
    runs: dict[str, RunInFlight] = {}
    for worker in workers:
        run = worker.run_in_flight() if worker.has_claim and worker.is_shared else None
        if run and (run.running_for >= MINUTE or (run.time_left or 0) < 0):
            runs[worker.name] = run
    longest = sorted(runs, key=lambda name: -runs[name].running_for)[:_MOST_STACKS]
    found = stacks_of(runs[name].thread_id for name in longest) if longest else []
    stacks = dict(zip(longest, found, strict=True))
    return {
        name: LongRun(run.token, run.time_left, stacks.get(name, "")[-_LONGEST_STACK:])
        for name, run in runs.items()
    }
