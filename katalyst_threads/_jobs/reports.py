"""The immutable values in which a scheduler reports on itself.

Details such as a traceback take no part in `==`, so a value that a test builds without them is
still equal to the real one.
"""

from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, Literal, TypeAlias

import attrs

from .._base.time import as_datetime, as_timedelta
from .._cron.expression import CronExpression
from .._rules.record import FinishedRun, Outcome

CallStateName: TypeAlias = Literal["waiting", "running", "failed", "succeeded", "cancelled"]


class JobState(StrEnum):
    """What a job is doing.

    Attributes:
        PENDING: It has not been started here, and this process may yet run it, or no other does.
        WAITING: It waits for its next tick.
        RUNNING: A run is in flight, in this process or in another with the same store.
        PAUSED: Its ticks are dropped until it is resumed.
        CANCELLED: It was cancelled or replaced, or its scheduler has stopped.
        COMPLETED: It has no run left, or `on_error` ended it.
        QUEUED: Its run is due, and waits under a `ConcurrencyLimit`.
    """

    PENDING = "pending"
    WAITING = "waiting"
    RUNNING = "running"
    PAUSED = "paused"
    CANCELLED = "cancelled"
    COMPLETED = "completed"
    QUEUED = "queued"


@attrs.frozen
class RunRecord:
    """One finished run with all its attempts or, in `history` and `retrying`, one attempt.

    Its datetimes are in UTC.

    Attributes:
        name: The job's name.
        count: Which run of the job it was, from 1.
        scheduled_at: When it was due, without jitter.
        started_at: When it began.
        duration: How long it took, with the waits between attempts but without its callbacks.
        outcome: How it ended.
        error: The error's type and message, as one line of at most 500 characters.
        process: Where it ran, as "host:pid". A store does not keep that for a success.
        traceback: Up to 8,000 characters of the error's traceback, without local variables. For a
            timeout, it says where the body was.
        key: The key of the call, if it was a run of a task.
        attempt: Which attempt of the run it was, or ended with, from 1.
        manual: Whether it was an extra run, as from `run_now()`.
        function: The dotted path of the function, if it was one of Django's tasks.
    """

    name: str
    count: int
    scheduled_at: datetime
    started_at: datetime
    duration: timedelta
    outcome: Outcome
    error: str | None
    process: str | None = attrs.field(default=None, eq=False)
    traceback: str | None = attrs.field(default=None, eq=False)
    key: str | None = None
    attempt: int = attrs.field(default=1, eq=False)
    manual: bool = attrs.field(default=False, eq=False)
    function: str | None = attrs.field(default=None, eq=False)


@attrs.frozen
class Progress:
    """How far a run in progress has come, as its body last said with `report_progress`.

    Attributes:
        done: How much is done, in the body's own unit.
        total: How much there is to do, if the body knows.
        message: Words for people, of at most 500 characters.
    """

    done: float
    total: float | None = None
    message: str | None = None


@attrs.frozen
class JobStatus:
    """A job at one moment. With a store, the counts and history are those of all processes.

    Attributes:
        name: The job's name.
        schedule: Its schedule in words, such as "every 10 s".
        tags: Its tags.
        state: What it is doing.
        next_run_at: When it runs or retries next, in UTC. `None` if it is paused or has ended.
        running_for: How long the run in flight has lasted, if there is one.
        runs: How many runs have finished, with any outcome.
        successes: How many succeeded.
        failures: How many raised.
        timeouts: How many outlasted `max_execution_time`.
        skipped: How many ticks did not run, because of downtime, a slow run or a pause.
        consecutive_failures: The failures and timeouts since the last success.
        history: The latest 20 runs, oldest first.
        description: The line that the job was declared with.
        last_success_at: When its last successful run ended.
        failing_since: When the first failure or timeout since that success began.
        process: Where it is running now, as "host:pid".
        recent_failures: The latest 20 runs that did not succeed, oldest first.
        waiting_calls: How many calls of a task are waiting, counted up to 100,000.
        failed_calls: How many are failed, counted up to 100,000.
        stale: Whether the store could not be read, so that all this is as it was last seen.
        failed_attempts: How many attempts raised or timed out, whether or not they were retried.
        retrying: The latest failed attempt, until one succeeds or nothing waits for a retry.
        backlog: How long a task's oldest due call has waited, or zero. `None` for a job.
        first_failure: The first failure or timeout since the last success, with its traceback.
        progress: What a job's run in flight last reported. A task's is in each `Call`.
        period: The period of a `fixed_rate` job, or the delay of a `fixed_delay` one.
        expression: The expression of a cron job.
    """

    name: str
    schedule: str
    tags: frozenset[str]
    state: JobState
    next_run_at: datetime | None
    running_for: timedelta | None
    runs: int
    successes: int
    failures: int
    timeouts: int
    skipped: int
    consecutive_failures: int
    history: tuple[RunRecord, ...]
    description: str | None = None
    last_success_at: datetime | None = attrs.field(default=None, eq=False)
    failing_since: datetime | None = attrs.field(default=None, eq=False)
    process: str | None = attrs.field(default=None, eq=False)
    recent_failures: tuple[RunRecord, ...] = attrs.field(default=(), eq=False)
    waiting_calls: int = 0
    failed_calls: int = 0
    stale: bool = attrs.field(default=False, eq=False)
    failed_attempts: int = attrs.field(default=0, eq=False)
    retrying: RunRecord | None = attrs.field(default=None, eq=False)
    backlog: timedelta | None = attrs.field(default=None, eq=False)
    first_failure: RunRecord | None = attrs.field(default=None, eq=False)
    progress: Progress | None = attrs.field(default=None, eq=False)
    period: timedelta | None = attrs.field(default=None, eq=False)
    expression: CronExpression | None = attrs.field(default=None, eq=False)


@attrs.frozen
class ProcessStatus:
    """A scheduler that is running. Its datetimes are in UTC.

    Attributes:
        name: Its process, as "host:pid".
        started_at: When it was started.
        seen_at: When it last announced itself.
        jobs: The names of the jobs that it runs.
    """

    name: str
    started_at: datetime
    seen_at: datetime
    jobs: tuple[str, ...]


@attrs.frozen
class Call:
    """A call of a task at one moment.

    Attributes:
        key: Its name within the task.
        args: The function's positional arguments. They are left out of its `repr`.
        schedule: "once", or how it repeats.
        state: "waiting", "running" or "failed" or, with `keep`, "succeeded" or "cancelled".
        next_run_at: When it runs next, in UTC. `None` if it has ended, or is in its last run.
        last_run: Its latest run or failed attempt, if it has had one.
        kwargs: The function's keyword arguments. They are left out of its `repr`.
        priority: From -100 to 100. Of a task's due calls, the highest starts first.
        created_at: When it was scheduled, in UTC, to the millisecond.
        attempts: How many attempts its present run has made, with the one in progress.
        result: What the function returned, if the call has succeeded. It is left out of its `repr`.
        progress: What its body last reported, while it is running.
        function: The dotted path of the function, if it is one of Django's tasks.
    """

    key: str
    args: tuple[Any, ...] = attrs.field(repr=False)
    schedule: str
    state: CallStateName
    next_run_at: datetime | None
    last_run: RunRecord | None
    kwargs: dict[str, Any] = attrs.field(factory=dict, eq=False, repr=False)
    priority: int = attrs.field(default=0, eq=False)
    created_at: datetime | None = attrs.field(default=None, eq=False)
    attempts: int = attrs.field(default=0, eq=False)
    result: Any = attrs.field(default=None, eq=False, repr=False)
    progress: Progress | None = attrs.field(default=None, eq=False)
    function: str | None = attrs.field(default=None, eq=False)


@attrs.frozen
class Health:
    """What is wrong with a scheduler.

    Attributes:
        problems: A sentence for each thing that needs attention.
        warnings: A sentence for each thing that deserves a look, and leaves `ok` true.
    """

    problems: tuple[str, ...]
    warnings: tuple[str, ...] = attrs.field(default=(), eq=False)

    @property
    def ok(self) -> bool:
        """Whether nothing is wrong."""
        return not self.problems


def run_record(name: str, run: FinishedRun) -> RunRecord:
    """Convert an entry of a job's history to the public type."""
    scheduled, started = as_datetime(run.scheduled), as_datetime(run.started)
    span = as_timedelta(run.duration)
    return RunRecord(
        name,
        run.number,
        scheduled,
        started,
        span,
        run.outcome,
        run.error,
        run.process,
        run.traceback,
        run.key,
        run.attempt,
        run.manual,
        run.function,
    )
