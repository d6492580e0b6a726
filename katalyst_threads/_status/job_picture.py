"""All that is known of one job at one moment, in this process and in the others."""

import attrs

from .._base.time import SECOND, Micros, micros
from .._engine.facts import Phase, RunInFlight, WorkerSnapshot
from .._fleet.process_format import LongRun
from ..stores._store import Store
from .processes import Whereabouts


@attrs.frozen
class JobPicture:
    """What a job's status, problems and warnings are worked out from."""

    job: WorkerSnapshot
    run_here: RunInFlight | None
    whereabouts: Whereabouts
    is_stale: bool
    may_yet_run_here: bool
    """It is in a plain scheduler that has not been started."""
    store: Store | None
    process: str

    @property
    def long_run(self) -> LongRun | None:
        """Its run in another process, if that has been announced as long."""
        lease = self.job.view.record.lease
        if self.run_here or lease is None or self.job.running_for is None:
            return None
        return self.whereabouts.long_runs.get(lease.token)

    @property
    def has_no_run_left(self) -> bool:
        """Whether its record shows that its last run is over."""
        record = self.job.view.record
        if record.anchor is None or record.lease or self.job.view.calls:
            return False
        is_owed = record.progress.run_requested or record.progress.unfinished_tick is not None
        return not is_owed and self.job.schedule.next_tick(record) is None

    @property
    def is_run(self) -> bool:
        """Whether any live process runs it, as far as can be told."""
        job = self.job
        if job.active and job.phase is not Phase.PENDING:
            return True
        if not (job.is_shared and self.store):
            return False
        if self.whereabouts.runs_in:
            return True
        # The first release announces nothing, and nor does a process without polling.
        view, record = job.view, job.view.record
        if view.calls:
            return self.store.poll is None
        if not view.written_by_unannounced or record.anchor is None:
            return False
        if record.tally.paused or (record.lease and view.now < record.lease.until):
            return True
        return self.lateness < max(micros(self.store.lease), 2 * SECOND)

    @property
    def lateness(self) -> Micros:
        """How long its next tick has been due."""
        job, record = self.job, self.job.view.record
        tick = None if record.anchor is None else job.schedule.next_tick(record)
        if tick is None:
            return 0
        # A tick from before the registration, such as an `at` in the past, is late only since then.
        due = max(job.schedule.start_of(record, tick), record.anchor or 0)
        if job.schedule.makes_up_ticks or job.limit:  # It may be working through a backlog.
            due = max(due, record.lease.started if record.lease else record.any_run_ended or 0)
        return job.view.now - due
