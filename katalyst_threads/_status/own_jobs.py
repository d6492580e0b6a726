"""What a process tells the others about the jobs that it does not share, so that all agree."""

from itertools import islice

from .._engine.facts import facts_of
from .._engine.local_ledger import LocalLedger
from .._engine.worker import Worker
from .._fleet.process_format import Trouble
from .health import job_problems, job_warnings

_MOST_JOBS, _MOST_SENTENCES = 200, 20


def trouble_of(workers: list[Worker]) -> list[Trouble]:
    """List the first problems and warnings of those that are not shared. It runs at each poll."""
    found = []
    for facts in map(facts_of, islice(filter(_may_have_trouble, workers), _MOST_JOBS)):
        found += [Trouble(True, text) for text in job_problems(facts, "")]
        found += [Trouble(False, text) for text in job_warnings(facts)]
    return sorted(found, key=lambda each: not each.is_problem)[:_MOST_SENTENCES]


def _may_have_trouble(worker: Worker) -> bool:
    if not isinstance(worker.control, LocalLedger):
        return False
    run = worker.run_in_flight() if worker.has_claim else None
    return bool((run and run.is_long) or worker.ended_by or worker.control.has_fallen_short)
