"""A whole scheduler at one moment, and its health, which is the same in every process."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from .._fleet.process_format import Trouble
from .._jobs.reports import Health, ProcessStatus
from .health import NONE_STARTS, UNSERVED
from .job_report import JobReport

_MOST_UNSERVED = 5
"""If more jobs than this have no process, they are one problem."""


class Finding(NamedTuple):
    """A problem or a warning, with the job here that it is about, if any."""

    is_problem: bool
    text: str
    job: JobReport | None = None


class Report(NamedTuple):
    """A whole scheduler at one moment, as the process with the name `process` sees it."""

    now: datetime
    process: str
    own_problems: tuple[str, ...]
    """The problems that belong to no one job."""
    own_warnings: tuple[str, ...]
    jobs: tuple[JobReport, ...]
    processes: tuple[ProcessStatus, ...]
    processes_stale: bool
    """Whether the processes could not be read. Then none is listed."""
    trouble_elsewhere: dict[str, list[Trouble]]
    """What each other live process says of the jobs that it does not share."""

    @property
    def health(self) -> Health:
        """The scheduler's own problems and warnings, then its jobs'."""
        found = self.findings()
        problems = tuple(each.text for each in found if each.is_problem)
        return Health(problems, tuple(each.text for each in found if not each.is_problem))

    def findings(self) -> list[Finding]:
        """List the problems and the warnings."""
        found = [Finding(True, text) for text in self.own_problems]
        found += [Finding(False, text) for text in self.own_warnings]
        unserved = [job for job in self.jobs if job.is_unserved]
        if is_summed_up := len(unserved) > _MOST_UNSERVED:
            found.append(Finding(True, self._about_unserved(unserved)))
        by_process = {
            name: [Finding(*each) for each in trouble]
            for name, trouble in self.trouble_elsewhere.items()
        }
        for job in self.jobs:
            is_own = self.trouble_elsewhere and not job.is_shared
            where = by_process.setdefault(self.process, []) if is_own else found
            where += _findings_of(job, is_summed_up and job.is_unserved)
        for name, findings in sorted(by_process.items()):
            found += [each._replace(text=f"In {name}: {each.text}") for each in findings]
        return found

    def _about_unserved(self, jobs: list[JobReport]) -> str:
        cause = (
            "the live ones leave them out by their tags, or do not declare them"
            if self.processes
            else "no scheduler is running. Start one, and see its log for why the last one ended"
        )
        which = f'"{jobs[0].status.name}" and {len(jobs) - 1:,} other jobs'
        return f"No live process runs {which}: {cause}."


def _findings_of(job: JobReport, is_summed_up: bool) -> Iterator[Finding]:
    for text in job.problems:
        if not (is_summed_up and text.endswith((f"{UNSERVED}.", f"{NONE_STARTS}."))):
            yield Finding(True, text, job)
    yield from (Finding(False, text, job) for text in job.warnings)
