"""Which jobs a scheduler knows. The process's lock guards all of it."""

import difflib
from collections import OrderedDict

from .._base.errors import JobNotFoundError, show
from .._execution.worker import Worker

KEPT_FINISHED = 1000


class Registry:
    """The latest job of each name, and every job that has not yet retired."""

    def __init__(self) -> None:
        self.latest: dict[str, Worker] = {}
        self.live: dict[str, list[Worker]] = {}
        self._finished: OrderedDict[str, None] = OrderedDict()

    def add(self, worker: Worker) -> None:
        """Register a job, as the latest of its name."""
        self.latest[worker.name] = worker
        self.live[worker.name] = [*self.live.get(worker.name, ()), worker]
        self._finished.pop(worker.name, None)

    def retire(self, worker: Worker, *, forget: bool = True) -> None:
        """Keep a job for look-up only, and forget the oldest of those."""
        if others := [each for each in self.live[worker.name] if each is not worker]:
            self.live[worker.name] = others
            return
        del self.live[worker.name]
        self._finished[worker.name] = None
        if forget and len(self._finished) > KEPT_FINISHED:
            del self.latest[self._finished.popitem(last=False)[0]]

    def active(self, name: str) -> Worker | None:
        """Give the job that holds a name, unless the name is free."""
        worker = self.latest.get(name)
        return worker if worker and worker.active else None

    def all_live(self) -> list[Worker]:
        """List the jobs that have not retired. This alone is safe without the lock."""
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
