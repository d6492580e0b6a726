"""All that is known of one job at one moment, whatever its kind."""

from collections.abc import Sequence

import attrs

from .._base.time import Micros
from .._base.zones import Zone
from .._cron.expression import CronExpression
from .._jobs.options import ConcurrencyLimit, ScheduleConfig
from .._jobs.reports import Progress
from .._rules.failures import Failures
from .._rules.record import FinishedRun, Tally
from .loop import RunInFlight
from .worker import Worker


@attrs.define(kw_only=True)
class JobFacts:
    """The facts from which a job's status, problems and warnings are computed.

    The job's worker fills in the first fields, its `JobControl` the next, and the heartbeats of the
    live processes the last.
    """

    config: ScheduleConfig
    zone: Zone
    limit: ConcurrencyLimit | None
    has_monitors: bool
    is_shared: bool
    is_pending: bool
    ended: bool
    cancelled: bool
    cancelled_by_user: bool
    ended_by: str | None
    """What ended the job here before its time, other than a cancellation."""
    run_here: RunInFlight | None
    run_requested: bool
    is_run: bool
    """Whether any live process runs the job, as far as can be told."""

    schedule: str = ""
    period: Micros | None = None
    expression: CronExpression | None = None
    now: Micros = 0
    """The time on the clock that the job follows."""
    tally: Tally = attrs.Factory(Tally)
    failures: Failures = attrs.Factory(Failures)
    problem: str | None = None
    """Why the job's record cannot be used."""
    outage: str | None = None
    """Why its store cannot be used."""
    running_for: Micros | None = None
    """How long its longest run in flight has lasted, in this process or another."""
    token: str | None = None
    """The token of that run's lease."""
    progress: Progress | None = None
    is_queued: bool = False
    """Whether its run waits under a limit, in this process or another."""
    waits_for_turns: bool = False
    """Whether a task's backlog is due to its rate limit."""
    next_run_at: Micros | None = None
    """When the job next runs, on the wall clock."""
    has_ticked: bool = False
    has_no_run_left: bool = False
    lateness: Micros = 0
    """How long its next tick has been due."""
    missed_at: Micros | None = None
    """When its latest tick was due, on the wall clock, if it was missed and will not be run."""
    last_missed_at: Micros | None = None
    """The same for the latest tick that was missed, however long ago."""
    will_repeat: bool = False
    """Whether a run that was interrupted is going to start again."""
    given_up_tick: Micros | None = None
    given_up_at: Micros | None = None
    waiting_calls: int = 0
    failed_calls: int = 0
    stalled_calls: Micros | None = None
    """How long its oldest call has been due, if calls are late and none is starting."""
    backlog: Micros | None = None
    max_backlog: Micros | None = None
    retried_attempts: int = 0
    retrying: FinishedRun | None = None
    retry_at: Micros | None = None
    """When the next attempt is due, while one is waited for. That may be after `RetryLater`."""
    failing_for: Micros = 0
    """How long attempts have failed with no success, if one is being retried."""
    streak_is_over: bool = False
    """Whether a task's failures in a row are old, or the calls that failed have been dealt with."""

    runs_in: Sequence[str] = ()
    ended_in: Sequence[tuple[str, str]] = ()
    """Each process in which it was cancelled or ended, and by what."""
    time_left_elsewhere: Micros | None = None
    """The time until the limit of a long run in another process, from that process's heartbeat.

    `stack_elsewhere` is that run's stack, from the same heartbeat.
    """
    stack_elsewhere: str | None = None
    is_stale: bool = False
    may_yet_run_here: bool = False
    """Whether it is in a plain scheduler that has not been started."""

    @property
    def active(self) -> bool:
        """Whether it is neither cancelled nor ended."""
        return not (self.ended or self.cancelled)

    @property
    def history(self) -> list[FinishedRun]:
        """The latest runs, with the details that a store keeps apart from the record."""
        detailed = {run.number: run for run in self.failures.runs}
        return [detailed.get(run.number, run) for run in self.tally.history]

    def note_run(self, token: str, started: Micros, lease_end: Micros) -> None:
        """Set `token` and `running_for` from the run that holds a lease. `now` must be set."""
        self.token, self.running_for = token, None
        if not self.ended and self.run_here:
            self.running_for = self.run_here.running_for
        elif not self.ended and self.now < lease_end:
            self.running_for = max(0, self.now - started)


def facts_of(
    worker: Worker,
    runs_in: Sequence[str] = (),
    replaced: Sequence[Worker] = (),
    *,
    as_elsewhere: bool = False,
) -> JobFacts:
    """Gather a job's facts without I/O.

    The run in flight may belong to an earlier job of the same name, which is in `replaced`. With
    `as_elsewhere`, the job is seen as by a process that neither runs it nor has ended it.
    """
    config, settings = worker.job.config, worker.context.settings
    facts = JobFacts(
        config=config,
        zone=config.time_zone or settings.zone,
        limit=config.concurrency or settings.concurrency,
        has_monitors=bool(settings.monitors),
        is_shared=worker.is_shared,
        is_pending=worker.is_pending,
        ended=worker.ended,
        cancelled=worker.cancelled,
        cancelled_by_user=worker.cancellation.by_user,
        ended_by=worker.ended_by,
        run_here=worker.run_in_flight(),
        run_requested=worker.request.wanted,
        is_run=(worker.active and not worker.is_pending) or (worker.is_shared and bool(runs_in)),
        runs_in=runs_in,
    )
    if as_elsewhere:
        facts.ended = facts.cancelled = facts.cancelled_by_user = False
        facts.ended_by, facts.is_pending = None, True
    for other in replaced:
        if run := other.run_in_flight():
            facts.run_here = run
            if not worker.ended and facts_of(other).running_for is not None:
                facts.token, facts.running_for = run.token, run.running_for
            break
    worker.control.add_facts(facts)
    if facts.run_here and facts.running_for is not None and worker.control.schedule:
        facts.progress = facts.run_here.progress
    return facts
