"""How the engine reaches a job's state, whatever the kind of job and wherever that is kept.

A process has one `Source` for each kind: jobs in memory, jobs in a store, and tasks. Registering a
job opens a `JobControl` in its source, which any thread may use. Each of the job's own threads has
a `Ledger`, from which it claims a run and to which it hands the run's end.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

from .._base.time import SECOND, Micros
from .._jobs.options import ScheduleConfig
from .._rules.decisions import Finished, ScheduleEvent, WaitUntil
from .._rules.record import NO_FIELDS, FinishedRun, Outcome, Record, process_of

if TYPE_CHECKING:
    from .._base.clock import Deadline
    from .._base.helper_thread import HelperThread
    from .._base.log import Log
    from .._jobs.job import Job
    from .._rules.failures import Failures
    from .._rules.record import Tally
    from .._rules.schedule import Schedule
    from .facts import JobFacts
    from .job_context import JobContext
    from .runtime import Gate

Found: TypeAlias = tuple[ScheduleEvent, ...]
"""The events that a ledger found as it claimed or released, for the log and the listeners."""

OVERSLEPT = 5 * SECOND
"""How late a process must wake to count as having been frozen or suspended."""


class Expiring(Protocol):
    """Something that is held on a lease."""

    expires: Micros
    """When its holder must stop trusting it, on the monotonic clock. Renewals move this."""


class Work(NamedTuple):
    """What a checkpoint belongs to, through retries and repeats: a tick, or one run of a call."""

    id: str
    key: str | None = None
    """The key of the call, if it is a call's."""


def work_of_tick(tick: Micros) -> Work:
    """Return the work of a job's tick, given on the wall clock."""
    return Work(f"tick-{tick}")


def is_unfinished_in(record: Record, work: Work) -> bool:
    """Tell whether a job's record has that work running, or waiting for a repeat."""
    lease = record.lease
    if lease and lease.tick is None:
        return True  # The record does not say what a manual run works on.
    ticks = (lease.tick if lease else None, record.supplement.unfinished_tick)
    return any(tick is not None and work_of_tick(tick) == work for tick in ticks)


class RunId(NamedTuple):
    """One run, as any process can name it. Calls that are claimed together share a token."""

    job: str
    token: str
    key: str | None


class Claim(NamedTuple):
    """The right to start one run, with its times on this process's clocks."""

    events: Found
    token: str
    """Identifies the lease. It begins with the process's name and a slash."""
    number: int
    tick: Micros | None
    """The tick that runs, on the clock that the job follows. `None` for a manual run."""
    scheduled: Micros
    """When the run was due, on the wall clock."""
    started: Micros
    """When the claim was granted, on the wall clock."""
    started_monotonic: Micros
    is_repeat: bool = False
    """Whether an earlier run for this tick was interrupted."""
    lease: Expiring | None = None
    """The run's lease. `None` for a job in memory, whose run no other process can take over."""
    first_attempt: int = 1
    key: str | None = None
    args: tuple[object, ...] = ()
    is_suspect: bool = False
    """Whether the run has been lost so often that it may be what kills its process."""
    kwargs: Mapping[str, Any] = NO_FIELDS
    headers: Mapping[str, Any] = NO_FIELDS
    is_one_off_call: bool = False
    claimed_at: Micros = 0
    """The start that a store holds for the lease, by which others would record the run as lost."""
    call_run_id: str = ""
    """For a call, the id of its `Work`."""
    stands_for_tick: bool = False
    """Whether it is a manual run that does the work of the tick at `scheduled`."""
    function: str | None = None
    """The function that the call names, if its task runs many."""
    config: ScheduleConfig | None = None
    """That function's options, whose `retry` and time limit stand for the task's."""

    @property
    def work(self) -> Work:
        """What the run's checkpoint belongs to."""
        if self.key is not None:
            return Work(self.call_run_id, self.key)
        if self.tick is None and not self.stands_for_tick:
            return Work(f"run-{self.number}-{self.scheduled}")
        return work_of_tick(self.scheduled)

    def __repr__(self) -> str:
        return f"<Claim {self.token}>"  # Error trackers show locals, `args` among them.

    def as_lost(self, now: Micros) -> "Ending":
        """Return the `Ending` that records this run as lost, after a fault in the scheduler."""
        error, duration = "A fault in the scheduler ended this run.", now - self.started_monotonic
        run = FinishedRun(self.number, self.scheduled, self.started, duration, Outcome.LOST, error)
        process = process_of(self.token)
        return Ending(
            run._replace(process=process, interrupted=True, key=self.key, function=self.function)
        )


class Ending(NamedTuple):
    """How a run ended, as the runner tells the ledger."""

    run: FinishedRun
    retry_after: Micros | None = None
    """The wait before the next attempt, for a ledger that `stores_retries`."""
    give_up: bool = False
    """Whether `on_error` returned `False`."""
    result: object = None
    """What the body returned."""
    is_postponed: bool = False
    """Whether `retry_after` is the body's own wish, so that no attempt has failed."""
    is_cancelled: bool = False
    """Whether this run in particular was cancelled."""

    def __repr__(self) -> str:
        return f"<Ending {self.run.outcome}>"  # Like arguments, a result is never shown.


class Ledger(Protocol):
    """One thread's way to claim a job's runs and to record their ends."""

    follows_wall_clock: bool
    """Whether a step of the wall clock changes what is due."""
    stores_retries: bool
    """Whether each attempt is claimed by itself, so that the wait for a retry holds no thread."""
    give_up_ends_job: bool
    """Whether `Ending.give_up` ends the job in this process, or only what was claimed."""

    def begin(self) -> None:
        """Begin the schedule now, unless another process has begun it. Does no I/O."""

    def note_delay(self) -> None:
        """Note that the job's thread is held up, so that ticks may pass unclaimed."""

    def claim(self, manual: bool) -> Claim | WaitUntil | Finished:
        """Ask for the next run, or for a `manual` one. A wait is on the monotonic clock."""

    def release(self, claim: Claim, ending: Ending | None) -> Found:
        """Record a run and end its lease. With no `ending`, it never began and is due again."""

    def holds_lease(self) -> bool:
        """Renew a lease that has run out. Return false if another process has taken the run."""

    def may_retry(self) -> bool:
        """Tell whether the call that failed is still wanted. Used only with `stores_retries`."""

    def wait_for_retry(self, claim: Claim, failed: FinishedRun | None, until: Micros) -> None:
        """Note a wait until a wall time, after a failed attempt or else after `RetryLater`.

        It is not used with `stores_retries`.
        """

    def is_holder(self, claim: Claim) -> bool:
        """Read whether a run still has its lease. Any thread may call this and the next two.

        It raises `StoreUnavailable` if it cannot tell, and so does the next.
        """

    def is_unfinished(self, work: Work) -> bool:
        """Read whether some work is running, or may yet be run again."""

    def excuse(self, claim: Claim) -> bool:
        """Store that losing this run is not to count as a death. Tell whether that worked."""

    def begin_suspect(self) -> bool:
        """Store that a suspect run is beginning, so that losing it now counts as a death.

        Return false if that could not be written.
        """

    def postpone(self, claim: Claim, delay: Micros) -> None:
        """End the lease of a run that has not begun, and do not claim it again for `delay`."""

    def enter_queue(self, claim: Claim, attempt: int) -> bool:
        """Note that an attempt waits at its gate. Return false if that was not written."""

    def leave_queue(self, claim: Claim, attempt: int, waited: Micros) -> Micros | None:
        """End a gate's wait. Return the wall time, or `None` if the attempt must not begin."""

    def close(self) -> None:
        """Write what is still unwritten, as the thread ends."""


class JobControl(Protocol):
    """One registration of a job in its source. Any thread may use it."""

    @property
    def schedule(self) -> "Schedule | None":
        """The job's schedule, or `None` for a task, which has no ticks."""

    @property
    def threads(self) -> int:
        """How many threads run the job in each process."""

    @property
    def is_shared(self) -> bool:
        """Whether the job's state is in the scheduler's store."""

    @property
    def paused(self) -> bool:
        """Whether the job was paused when its record was last seen. It takes no lock."""

    def ledger(self, thread: "JobContext", gate: "Gate | None") -> Ledger:
        """Return the ledger for one of the job's threads."""

    def set_paused(self, paused: bool) -> bool:
        """Pause or resume. Return true if other processes would not notice that by themselves."""

    def request_run(self) -> bool:
        """Store a request for an extra run. Return false if no process will carry it out."""

    def cancel_run(self, token: str | None) -> str | None:
        """Store that a job's run in progress is not to be repeated, and return its token.

        If `token` is given, only that run is meant.
        """

    def counts(self) -> "tuple[Tally, Failures]":
        """Return copies of the counts, the history and the failures. Does no I/O."""

    def add_facts(self, facts: "JobFacts") -> None:
        """Fill in what the job's record says, as it was last seen. Does no I/O."""


class Source(Protocol):
    """Where the jobs of one kind keep their state. Its methods are given only its own controls."""

    @property
    def is_shared(self) -> bool:
        """Whether that is the scheduler's store."""

    @property
    def helpers(self) -> "Sequence[HelperThread]":
        """The threads that its jobs need beside their own."""

    def open(self, job: "Job", starts_paused: bool, replaces: JobControl | None) -> JobControl:
        """Register a job. Does no I/O."""

    def refresh(self, controls: Sequence[Any]) -> set[str]:
        """Read the jobs together, for a status. Return the names of any that were unreadable."""

    def poll(self, controls: Sequence[Any], changed: Collection[str]) -> bool:
        """Wake the jobs that other processes have `changed` or left work for.

        Return false if the store could not be read.
        """

    def excuse_runs(self, deadline: "Deadline") -> None:
        """Store that the runs in flight are being stopped.

        If they are then lost, that does not count towards giving them up.
        """

    def close(self, deadline: "Deadline") -> None:
        """Wait for whatever the source is still sending on a thread of its own."""

    def warn_of_dropped_work(self, log: "Log") -> None:
        """Warn of work that only this process knows of, as the process or its scheduler ends."""
