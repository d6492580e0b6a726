"""Which jobs a scheduler knows. The lock of the `ProcessState` guards all of it."""

import difflib
from collections import OrderedDict
from collections.abc import Sequence

from .._base.errors import JobNotFoundError, SchedulerConfigurationError, show
from .._execution.worker import Worker
from .._jobs.job import Job

KEPT_FINISHED = 1000


class Registry:
    """A scheduler's workers, by name."""

    def __init__(self) -> None:
        self.latest: dict[str, Worker] = {}
        """The last worker that was registered under each name, ended or not."""
        self.live: dict[str, list[Worker]] = {}
        """The workers that have not ended. A replaced one is here until its run has ended."""
        self._finished: OrderedDict[str, None] = OrderedDict()

    def check_names(self, jobs: Sequence[Job], replace: bool) -> dict[str, Worker]:
        """Refuse a name that is taken, and give the workers that are to be replaced."""
        names: set[str] = set()
        for job in jobs:
            if job.name in names:
                raise SchedulerConfigurationError(
                    f'Job "{job.name}" is in this group twice. Rename one.'
                )
            if self.active(job.name) and not replace:
                raise SchedulerConfigurationError(
                    f'Job "{job.name}" is already registered. Choose another name, cancel that '
                    "job first, or pass replace=True to jobs()."
                )
            names.add(job.name)
        return {job.name: old for job in jobs if (old := self.active(job.name))}

    def add(self, worker: Worker) -> None:
        """Register a job, as the latest of its name."""
        self.latest[worker.name] = worker
        self.live[worker.name] = [*self.live.get(worker.name, ()), worker]
        self._finished.pop(worker.name, None)

    def retire(self, worker: Worker, *, forget_oldest: bool = True) -> None:
        """Move a job that has ended out of `live`. Only the latest such jobs are kept."""
        if others := [each for each in self.live[worker.name] if each is not worker]:
            self.live[worker.name] = others
            return
        del self.live[worker.name]
        self._finished[worker.name] = None
        if forget_oldest and len(self._finished) > KEPT_FINISHED:
            del self.latest[self._finished.popitem(last=False)[0]]

    def active(self, name: str) -> Worker | None:
        """Give the job that holds a name, unless the name is free."""
        worker = self.latest.get(name)
        return worker if worker and worker.active else None

    def all_live(self) -> list[Worker]:
        """List the live workers. This is the one method that is safe without the lock."""
        return [worker for workers in self.live.copy().values() for worker in workers]

    def named(self, name: str) -> Worker:
        """Find a job by name."""
        if worker := self.latest.get(str(name).strip()):
            return worker
        raise _not_found("is named", name, list(self.latest))

    def tagged(self, tag: str) -> list[Worker]:
        """Find the jobs with a tag."""
        everyone, wanted = self.latest.values(), str(tag).strip()
        if workers := [worker for worker in everyone if wanted in worker.job.config.tags]:
            return workers
        tags = {each for worker in everyone for each in worker.job.config.tags}
        raise _not_found("has the tag", tag, sorted(tags))


def _not_found(relation: str, wanted: object, known: list[str]) -> JobNotFoundError:
    by_case = {each.lower(): each for each in known[-200:]}
    if near := difflib.get_close_matches(str(wanted).lower(), by_case, 1):
        hint = f"Did you mean {by_case[near[0]]!r}?"
    else:
        hint = f"There are: {show(known[:20])}." if known else "There are none."
    return JobNotFoundError(f"No job {relation} {show(wanted)}. {hint}")
