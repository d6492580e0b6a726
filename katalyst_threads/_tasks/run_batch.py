"""The runs of a task that a process has yet to add to its record."""

import attrs

from .._base.time import Micros
from .._rules.failures import Failures
from .._rules.record import HISTORY, SUCCESS, FinishedRun, Tally
from .record_format import TaskRecord

_COUNTS = ("runs", "successes", "failures", "timeouts", "skipped")
_MOST_RETRYING = 5
_MOST_WRITERS = 100
"""How many processes' latest batches a record remembers."""


@attrs.define
class RunBatch:
    """A batch of runs that are not in the record yet. Until then they are numbered from 1."""

    writer: str
    id: str
    """The batch's unique id, which begins with `writer`."""
    tally: Tally = attrs.Factory(Tally)
    failures: Failures = attrs.Factory(Failures)
    last_success: FinishedRun | None = None
    retried_attempts: int = 0
    retrying_keys: dict[str, None] = attrs.Factory(dict)
    retrying_since: Micros = 0
    ended_retries: set[str] = attrs.Factory(set)
    """The keys of the calls whose run has ended after a retry."""
    call_failed_at: Micros = 0
    last_started: Micros = 0
    given_up: tuple[Micros, Micros] | None = None
    queued_since: Micros | None = None
    written: list[FinishedRun] = attrs.Factory(list)
    """What the latest write returned, kept in case its reply was lost."""

    def write_to(self, record: TaskRecord, now: Micros) -> None:
        """Add the batch to the record. This is the rule of the `Change` that saves it."""
        self.written = self.add_to(record) or self.written

    def add_to(self, record: TaskRecord) -> list[FinishedRun]:
        """Add the batch to a record, unless it is there already.

        If any of its runs did not succeed, return the runs for `Failures`, with final numbers.
        """
        if self.id in record.batches:
            return []
        ours, tally, before = self.tally, record.tally, record.tally.runs
        others = [each for each in record.batches if not each.startswith(self.writer)]
        record.batches = [*others, self.id][-_MOST_WRITERS:]
        record.last_started = max(record.last_started, self.last_started)
        if self.queued_since is not None:
            record.queued_since = self.queued_since
        if self.given_up:
            record.given_up_tick, record.given_up_at = self.given_up
        for name in _COUNTS:
            setattr(tally, name, getattr(tally, name) + getattr(ours, name))
        earlier = 0 if ours.successes else tally.consecutive_failures
        tally.consecutive_failures = earlier + ours.consecutive_failures
        record.call_failed_at = max(record.call_failed_at, self.call_failed_at)
        self._add_retries(record)
        # This batch may push out the success that ended the last streak of failures.
        successes = [run for run in tally.history if run.outcome is SUCCESS][-1:]
        tally.history = [*tally.history, *_renumbered(ours.history, before)][-HISTORY:]
        if not self.failures.runs:
            return []
        runs = [*self.failures.known_runs(), *filter(None, [self.last_success])]
        return [*successes, *_renumbered(runs, before)]

    def add(self, run: FinishedRun) -> None:
        """Count a finished run."""
        self.tally.add(run := FinishedRun(self.tally.runs + 1, *run[1:]))
        if run.outcome is SUCCESS:
            self.last_success = run
            if self.retrying_since:
                self.retrying_keys, self.retrying_since = {}, 0
            return
        self.failures.update(filter(None, (self.last_success, run)))
        if run.key and run.attempt > 1 and not run.interrupted:
            self.retrying_keys.pop(run.key, None)
            self.ended_retries.add(run.key)

    def add_retry(self, attempt: FinishedRun) -> None:
        """Count a failed attempt that is tried again."""
        self.retried_attempts += 1
        self.retrying_since = self.retrying_since or attempt.started + attempt.duration
        keys = [*(each for each in self.retrying_keys if each != attempt.key), str(attempt.key)]
        self.retrying_keys = dict.fromkeys(keys[-_MOST_RETRYING:])

    def _add_retries(self, record: TaskRecord) -> None:
        if self.tally.successes:
            record.retrying_keys, record.retrying_since = (), 0
        record.retried_attempts += self.retried_attempts
        record.retrying_since = record.retrying_since or self.retrying_since
        superseded = self.ended_retries | self.retrying_keys.keys()
        earlier = [key for key in record.retrying_keys if key not in superseded]
        record.retrying_keys = (*earlier, *self.retrying_keys)[-_MOST_RETRYING:]


def _renumbered(runs: list[FinishedRun], before: int) -> list[FinishedRun]:
    return [run._replace(number=before + run.number) for run in runs]
