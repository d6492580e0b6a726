"""Jobs whose record is in this process's memory."""

import threading
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from .._base.clock import Clock, Deadline
from .._base.log import Log
from .._base.time import NEVER, Micros
from .._jobs.job import Job, schedule_of
from .._rules import pauses, rules, waits
from .._rules.decisions import Finished, Start, TicksSkipped, WaitUntil
from .._rules.failures import Failures
from .._rules.record import SUCCESS, FinishedRun, Record, Tally
from .._rules.rules import Claimant
from .._rules.schedule import Schedule
from .job_context import JobContext
from .ledger import OVERSLEPT, Claim, Ending, Found, JobControl, Ledger, Work, is_unfinished_in
from .runtime import Gate
from .settings import Settings

if TYPE_CHECKING:
    from .facts import JobFacts


class LocalSource:
    """The `Source` of the jobs whose record is in memory, where no other process can change it."""

    is_shared, helpers = False, ()

    def __init__(self, settings: Settings, process: str) -> None:
        self._settings = settings
        self._token = f"{process}/"

    def open(self, job: Job, starts_paused: bool, replaces: JobControl | None) -> JobControl:
        schedule = schedule_of(job, self._settings.zone, starts_paused)
        return LocalLedger(schedule, self._settings.clock, self._token, replaces)

    def refresh(self, controls: Sequence[object]) -> set[str]:
        return set()

    def poll(self, controls: Sequence[object], changed: Collection[str]) -> bool:
        return True

    def excuse_runs(self, deadline: Deadline) -> None:
        pass

    def close(self, deadline: Deadline) -> None:
        pass

    def warn_of_dropped_work(self, log: Log) -> None:
        pass


class LocalLedger:
    """A record under a lock, as both the job's `JobControl` and the `Ledger` of its one thread.

    Interval jobs follow the monotonic clock here.
    """

    __slots__ = (
        "_claimant",
        "_clock",
        "_failures",
        "_lock",
        "_record",
        "_wall_offset",
        "follows_wall_clock",
        "schedule",
    )

    threads, is_shared = 1, False
    stores_retries, give_up_ends_job = False, True

    def __init__(
        self, schedule: Schedule, clock: Clock, token: str, replaces: JobControl | None
    ) -> None:
        self.schedule: Schedule = schedule
        self.follows_wall_clock = schedule.trigger.follows_wall_clock
        self._clock = clock
        self._claimant = Claimant(token)
        self._wall_offset = 0
        if isinstance(replaces, LocalLedger):
            self._lock, self._record, self._failures = replaces.hand_over()
            if not _continues(schedule, replaces.schedule, self._record):
                self._record = Record(tally=self._record.tally, supplement=self._record.supplement)
        elif replaces:
            tally, self._failures = replaces.counts()
            self._lock, self._record = threading.Lock(), Record(tally=tally)
        else:
            self._lock = threading.Lock()
            self._record = schedule.new_record()
            self._failures = Failures()

    @property
    def paused(self) -> bool:
        return self._record.tally.paused

    @property
    def has_fallen_short(self) -> bool:
        """Whether its last run did not succeed, or its latest tick was missed. It takes no lock."""
        record = self._record
        missed, last_runs = record.supplement.missed_tick, record.tally.history[-1:]
        is_missed = missed is not None and missed == record.last_tick
        return is_missed or any(run.outcome is not SUCCESS for run in last_runs)

    def hand_over(self) -> "tuple[threading.Lock, Record, Failures]":
        """Return the lock, record and failures for a job that replaces this one.

        They are not copied, because this job's run in flight may still change them.
        """
        return self._lock, self._record, self._failures

    def ledger(self, thread: JobContext, gate: Gate | None) -> Ledger:
        return self

    def set_paused(self, paused: bool) -> bool:
        with self._lock:
            pauses.set_paused(self._record, self.schedule, self._now(), paused)
        return False

    def request_run(self) -> bool:
        # Nothing is stored: only this process can run the job, and its worker is asked directly.
        return False

    def cancel_run(self, token: str | None) -> str | None:
        return None  # Its run is in this process, and is cancelled directly.

    def counts(self) -> tuple[Tally, Failures]:
        record, failures = self._copy()
        return record.tally, failures

    def add_facts(self, facts: "JobFacts") -> None:
        from .record_facts import add_next_run, add_record_facts

        record, facts.failures = self._copy()
        facts.now = self._now()
        offset = 0 if self.follows_wall_clock else self._clock.wall_us() - facts.now
        add_record_facts(facts, record, self.schedule)
        add_next_run(facts, record, self.schedule, self._claimant.may_have_missed_ticks, offset)

    def begin(self) -> None:
        with self._lock:
            self._wall_offset = self._clock.wall_offset()
            rules.register_dates(self._record, self.schedule, self._now())
            if self._record.anchor is None:
                self._record.anchor = self._now()

    def note_delay(self) -> None:
        self._claimant.may_have_missed_ticks = True

    def claim(self, manual: bool) -> Claim | WaitUntil | Finished:
        record, claimant = self._record, self._claimant
        claimant.manual = manual
        with self._lock:
            # Any lease here was left by a replaced job whose thread ended on a fault.
            record.lease = None
            now = monotonic = self._clock.monotonic_us()
            if self.follows_wall_clock:
                now = self._clock.wall_us()
                claimant.clock_step_back = self._wall_offset - (now - monotonic)
                self._wall_offset = now - monotonic
                claimant.may_have_missed_ticks |= -claimant.clock_step_back > OVERSLEPT
                decision = rules.claim_on_wall_clock(record, self.schedule, now, claimant)
            else:
                decision = rules.claim(record, self.schedule, now, claimant)
                if decision.events:
                    decision.events = self._on_wall_clock(decision.events)
            claimant.may_have_missed_ticks = False
            if isinstance(decision, Start):
                tick, number = decision.lease.tick, record.tally.runs + 1
                wall = now if self.follows_wall_clock else self._clock.wall_us()
                is_repeat = self.schedule.at_least_once and decision.lease.is_repeat
                due = wall if tick is None else tick if is_repeat else tick + wall - now
                return Claim(
                    decision.events, claimant.token, number, tick, due, wall, monotonic, is_repeat
                )
            if isinstance(decision, WaitUntil):
                if self.follows_wall_clock and not record.tally.paused:
                    decision.due = decision.at
                # A paused job need not wake to check for a resume: only this process can resume it,
                # and doing so wakes its thread.
                is_idle = record.tally.paused and self.schedule.trigger.window.end == NEVER
                decision.at = NEVER if is_idle else decision.at + monotonic - now
            return decision

    def release(self, claim: Claim, ending: Ending | None) -> Found:
        run = ending.run if ending else None
        with self._lock:
            ended = self._clock.monotonic_us()
            if self.follows_wall_clock:
                # The end is the start plus the duration. If the wall clock was stepped forward
                # during the run, the ticks that it jumped over count as missed, not as overrun.
                ended += claim.started - claim.started_monotonic
            rules.release(self._record, claim.token, ended, run)
            if run and run.outcome is not SUCCESS:
                self._failures.update(self._record.tally.history)
                if claim.tick is not None and claim.tick == self._record.supplement.unfinished_tick:
                    # An interval job's ticks are on the monotonic clock. Keep the wall time, which
                    # means the same to whatever kind of job replaces this one and repeats the run.
                    self._record.supplement.unfinished_tick = run.scheduled
        return ()

    def holds_lease(self) -> bool:
        return True

    def may_retry(self) -> bool:
        return True

    def wait_for_retry(self, claim: Claim, failed: FinishedRun | None, until: Micros) -> None:
        with self._lock:
            waits.wait_for_retry(self._record, claim.token, failed, until)

    def is_holder(self, claim: Claim) -> bool:
        return True

    def is_unfinished(self, work: Work) -> bool:
        return is_unfinished_in(self._copy()[0], work)

    def excuse(self, claim: Claim) -> bool:
        return True

    def begin_suspect(self) -> bool:
        return True

    def postpone(self, claim: Claim, delay: Micros) -> None:
        self.release(claim, None)

    def enter_queue(self, claim: Claim, attempt: int) -> bool:
        with self._lock:
            return waits.enter_queue(self._record, claim.token, attempt)

    def leave_queue(self, claim: Claim, attempt: int, waited: Micros) -> Micros | None:
        with self._lock:
            lease = self._record.lease
            # Before the first attempt the time is read again, as the clock may have been stepped.
            started = lease.started + waited if lease and attempt > 1 else self._now()
            may_begin = waits.leave_queue(self._record, claim.token, attempt, started)
        return self._clock.wall_us() if may_begin else None

    def close(self) -> None:
        pass

    def _on_wall_clock(self, events: Found) -> Found:
        offset = self._clock.wall_offset()
        return tuple(
            each._replace(first=each.first + offset) if isinstance(each, TicksSkipped) else each
            for each in events
        )

    def _copy(self) -> tuple[Record, Failures]:
        with self._lock:
            record, failures = self._record.copy(), self._failures.copy()
        failures.update(record.tally.history)
        return record, failures

    def _now(self) -> Micros:
        return self._clock.wall_us() if self.follows_wall_clock else self._clock.monotonic_us()


def _continues(new: Schedule, old: Schedule, record: Record) -> bool:
    """Tell whether a job goes on from the last tick of the one that it replaces."""
    is_queued, has_start = record.supplement.queued_tick is not None, new.trigger.window.start_at
    is_same = new.identity is not None and new.identity == old.identity
    return is_same and bool(new.makes_up_ticks or is_queued or has_start)
