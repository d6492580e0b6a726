"""The ledger of one of a task's threads: it claims calls where a job's ledger claims ticks."""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

from .._base.errors import show
from .._base.time import NEVER, SECOND, Micros, micros
from .._engine.job_context import JobContext
from .._engine.ledger import Claim, Ending, Found, Work
from .._engine.runtime import Gate
from .._rules.decisions import CallNotRun, ScheduleEvent, WaitUntil
from .._rules.record import SUCCESS, FinishedRun, Outcome
from .._rules.rules import SUSPECT_AFTER
from .._shared.connection_pool import RETRY_INTERVAL, StoreUnavailable
from ..stores._calls import CANCELLED, FAILED, KEPT_PHASES, SUCCEEDED, WAITING, CallRow, Finish
from . import rules
from .call_format import DamagedCall, with_state
from .call_leases import CallLease
from .claimed_call import ClaimedCall, PutOff, Screening, postponed, unfinished_run_id
from .claims import Exchange
from .clean_up import CleanUp
from .declaration import TaskJob
from .kept_calls import encode_result
from .queue_mark import QueueMark
from .rules import Next
from .services import TaskServices
from .state import TaskState


class _Running(NamedTuple):
    """The call that a thread is running."""

    claim: Claim
    claimed: ClaimedCall
    lease: CallLease


class TaskLedger:
    """The `Ledger` of one of a task's threads.

    It passes its gate before it claims a call, so a call that cannot start here is left to others.
    """

    follows_wall_clock, stores_retries, give_up_ends_job = True, True, False

    def __init__(
        self,
        job: TaskJob,
        task: TaskState,
        services: TaskServices,
        thread: JobContext,
        gate: Gate | None,
    ) -> None:
        self._job = job
        self._task = task
        self._services = services
        self._call_client, self._claims = services.call_client, services.claims
        self._leases, self._histories = services.leases, services.histories
        self._keep = thread.keep
        self._clean_up = CleanUp(task, services, job.config.at_least_once, self._keep)
        self._thread = thread
        self._gate = gate
        self._clock = thread.clock
        self._store_clock = services.call_client.client.store_clock
        poll = services.call_client.client.store.poll
        self._record_goes_stale = 2 * micros(poll) if poll else SECOND
        self._taken: CallLease | None = None
        """The next call, if it was claimed in the same commit that ended the last run."""
        self._running: _Running | None = None
        self._queue_mark = QueueMark(
            task, self._call_client, self._histories, lasts=bool(job.config.rate_limit)
        )
        self._backoff: Micros = 0
        self._has_failed = False

    def begin(self) -> None:
        self._services.pruner.begin(self._keep)

    def note_delay(self) -> None:
        pass

    def claim(self, manual: bool) -> Claim | WaitUntil:
        hinted_due = self._task.stop_resting(self._thread.waiter)
        if self._taken and self._task.history.paused:
            self._give_back()
        try:
            decision = self._start(self._taken) if self._taken else self._claim(hinted_due)
        except StoreUnavailable:
            self._has_failed = True
            decision = WaitUntil(self._clock.monotonic_us() + RETRY_INTERVAL)
        if self._gate and not (self._running or self._taken):
            self._gate.leave()
        return decision

    def claim_one(self, row: CallRow) -> Claim | WaitUntil:
        """Claim this very call, whatever else is due, for a test to run."""
        lease = self._claims.take_one(self._task, row)
        return self._start(lease) if lease else WaitUntil(NEVER)

    def release(self, claim: Claim, ending: Ending | None) -> Found:
        assert self._running is not None
        (_, claimed, lease), self._running = self._running, None
        try:
            return self._release(claimed, lease, ending)
        except BaseException:
            # Stop renewing the lease, so that it expires and the call is taken back.
            self._leases.keeper.drop(lease)
            raise

    def _release(self, claimed: ClaimedCall, lease: CallLease, ending: Ending | None) -> Found:
        now = self._store_clock.estimate()
        if ending is None:
            self._finish(
                lease, postponed(lease, 0) if self._marks_runs(lease) else lease.as_it_was(now)
            )
            return ()
        run, retry_after = ending.run, ending.retry_after
        after = claimed.after(ending, now, at_least_once=self._job.config.at_least_once)
        if run.outcome is Outcome.LOST:
            # Another process may be taking back the lost run too. Only the one that ends the lease
            # records the run, so that it counts once.
            counts = False
            with suppress(StoreUnavailable):
                counts = bool(self._exchange(claimed.finish(after, now), wants_call=False))
                self._call_client.wake_for(self._task, after.due)
            self._leases.keeper.drop(lease)
        else:
            counts = retry_after is None
            finish = self._as_kept(claimed, ending, now) or claimed.finish(after, now)
            self._finish(lease, finish, take_next=self._may_take_next(now))
        if counts:
            return self._services.record(self._task, run, after, now, has_raised=run.failed)
        if retry_after is not None and not ending.is_postponed:
            self._task.history.add_retry(run)
        self._histories.save_soon(self._task.history)
        return ()

    def _as_kept(self, claimed: ClaimedCall, ending: Ending, now: Micros) -> Finish | None:
        """Return the write that keeps a call as succeeded or cancelled, if that is due."""
        run = ending.run
        has_succeeded = run.outcome is SUCCESS and not claimed.call.repetition
        if not (self._keep and (has_succeeded or ending.is_cancelled)):
            return None
        self._services.pruner.prune_after(self._keep)
        if not has_succeeded:
            return claimed.finish_by_keeping(CANCELLED, run, "null", now)
        text = encode_result(ending.result, partial(self._warn_of_result, run))
        return claimed.finish_by_keeping(SUCCEEDED, run, text, now)

    def _warn_of_result(self, run: FinishedRun, fault: str) -> None:
        template = (
            'Call {} of job "{job}" has succeeded, but its result is not kept: it is or holds {}.'
        )
        self._thread.log.emit("WARNING", template, show(run.key), fault, job=self._task.name)

    def wait_for_retry(self, claim: Claim, failed: FinishedRun | None, until: Micros) -> None:
        pass

    def is_holder(self, claim: Claim) -> bool:
        (row,) = self._call_client.peek([(self._task.key, str(claim.key))])
        return row is not None and row.token == claim.token

    def is_unfinished(self, work: Work) -> bool:
        (row,) = self._call_client.peek([(self._task.key, str(work.key))])
        with suppress(DamagedCall):
            return unfinished_run_id(self._task.key, row) == work.id
        return True

    def excuse(self, claim: Claim) -> bool:
        running = self._running
        return not running or running.lease is not claim.lease or self._set_excused(running, True)

    def postpone(self, claim: Claim, delay: Micros) -> None:
        assert self._running is not None
        lease, self._running = self._running.lease, None
        self._finish(lease, postponed(lease, self._store_clock.estimate() + delay))

    def may_retry(self) -> bool:
        assert self._running is not None
        if not self._thread.makes_retries():
            return False
        ours = self._running.lease.row
        with suppress(StoreUnavailable):
            row = self._call_client.get(self._task, ours.key)
            return row is not None and bool(row.args) and row.revision == ours.revision
        return True

    def holds_lease(self) -> bool:
        assert self._running is not None
        with suppress(StoreUnavailable):
            return self._leases.renew([self._running.lease])[0]
        return True

    def begin_suspect(self) -> bool:
        assert self._running is not None
        return self._set_excused(self._running, False)

    def enter_queue(self, claim: Claim, attempt: int) -> bool:
        return True  # A call that is claimed has passed the gate, and never waits there.

    def leave_queue(self, claim: Claim, attempt: int, waited: Micros) -> Micros | None:
        return None

    def close(self) -> None:
        self._task.stop_resting(self._thread.waiter)
        if running := self._running:  # The loop ended on an error. The body may have run.
            self.release(running.claim, running.claim.as_lost(self._clock.monotonic_us()))
        self._give_back()
        self._leases.write_ends()
        self._histories.save_now()
        self._services.not_run_log.write_summaries()

    def _claim(self, hinted_due: Micros) -> Claim | WaitUntil:
        task, changes = self._task, self._task.changes
        if self._record_is_stale():
            if not self._call_client.read_records([task])[0]:
                return WaitUntil(self._clock.monotonic_us() + task.history.document.retry_interval)
            self._claims.survey(task)
        if self._has_failed:
            # Undo unanswered claims first, or each try during an outage would add another to undo.
            self._leases.undo_claims(task)
            self._has_failed = False
        time = self._call_client.time(task)
        if self._clean_up.is_due(time.now):
            if events := self._clean_up.run(time.now):
                return WaitUntil(0, events)
            time = self._call_client.time(task)
        if not task.history.paused and (self._gate is None or self._pass_gate(self._gate)):
            self._exchange(None, wants_call=True)
        if self._taken:
            return self._start(self._taken)
        if self._thread.cancellation.is_set:
            return WaitUntil(0)
        if self._gate:
            self._queue_mark.clear()
        until = task.next_wake(task.first_wakes)
        # A hint wakes a thread in every idle process, and only one gets the call. The others skip
        # the survey, and wait for the time that they already knew.
        if not hinted_due <= time.now < until:
            until = task.next_wake(self._claims.survey(task).first_wakes)
        if until <= time.now:
            # A call is due but was not claimed: its row is locked, or it has only just been added.
            # Back off, so as not to spin.
            self._backoff = min(2 * self._backoff + 500, RETRY_INTERVAL)
            until = time.now + self._backoff
        if not task.rest(self._thread.waiter, until, changes):
            return WaitUntil(0)
        return WaitUntil(NEVER) if until == NEVER else WaitUntil(until - time.offset, due=until)

    def _pass_gate(self, gate: Gate) -> bool:
        """Wait at the gate if a call is due, and tell whether one may be claimed now."""
        task = self._task
        if not (self._has_due_call() and gate.reserve(self._queue_mark.set, self._has_due_call)):
            return False
        if self._record_is_stale():  # The task may have been paused during the wait.
            self._call_client.read_records([task])
        return not (task.history.paused or self._thread.cancellation.is_set)

    def _has_due_call(self) -> bool:
        first_due = self._claims.survey(self._task).first_wakes[WAITING]
        return first_due <= self._call_client.time(self._task).now and not self._task.history.paused

    def _record_is_stale(self) -> bool:
        read_at = self._task.record_read_at
        return read_at is None or self._clock.monotonic_us() - read_at > self._record_goes_stale

    def _may_take_next(self, now: Micros) -> bool:
        """Tell whether a call that is claimed now would start at once."""
        is_held_up = (
            self._task.history.paused or self._record_is_stale() or self._clean_up.is_due(now)
        )
        if is_held_up or not self._thread.goes_straight_on():
            return False
        return self._gate is None or self._gate.reserve(on_wait=None)

    def _start(self, lease: CallLease) -> Claim | WaitUntil:
        """Begin the run of a call that is claimed, unless it must not run."""
        task, time = self._task, lease.time
        self._taken, self._backoff = None, 0
        if self._job.threads > 1:
            task.notify(0)
        # The call that has waited at the gate is only as late as it was when that wait began.
        may_have_queued = self._gate or self._job.max_lateness != NEVER
        late_from = (self._queue_mark.note_start() if may_have_queued else None) or time.now
        try:
            claimed = Screening(self._job, self._keep, lease, self._failed_run).decide(late_from)
        except BaseException:
            self._leases.keeper.drop(lease)
            raise
        if isinstance(claimed, PutOff):
            return WaitUntil(0, self._put_off(lease, claimed))
        if not self._store_beginning(lease, claimed):
            self._finish(lease, postponed(lease, time.now + RETRY_INTERVAL))
            return WaitUntil(0)
        state, turn, monotonic = claimed.call.state, claimed.turn, self._clock.monotonic_us()
        claim = Claim(
            (),
            lease.row.token,
            number=task.history.start_run(time.now, is_first_attempt=not state.failed_attempts),
            tick=None if turn.is_extra else turn.tick,
            scheduled=turn.tick,
            started=monotonic + time.offset,
            started_monotonic=monotonic,
            lease=lease,
            first_attempt=state.failed_attempts + 1,
            key=claimed.call.key,
            args=claimed.call.args,
            kwargs=claimed.call.kwargs,
            headers=claimed.call.headers,
            is_one_off_call=not claimed.call.repetition,
            claimed_at=lease.row.started,
            call_run_id=claimed.run_id,
            is_suspect=state.deaths >= SUSPECT_AFTER,
            function=claimed.call.function,
            config=claimed.config,
        )
        self._running = _Running(claim, claimed, lease)
        if state.excused and not claim.is_suspect:
            # A stop excused an earlier lease of this call. Clear that, so that losing this one
            # counts.
            self.begin_suspect()
        return claim

    def _store_beginning(self, lease: CallLease, claimed: ClaimedCall) -> bool:
        """Store what whoever takes a lost run back could not tell from its claim alone."""
        if self._marks_runs(lease):
            return self._store_state(lease, has_begun=True)
        call, turn = claimed.call, claimed.turn
        may_be_repeated = call.repetition and self._job.config.at_least_once and not turn.is_extra
        # After a wait at the gate it runs an earlier tick, and its checkpoint belongs to that.
        if may_be_repeated and turn.tick != rules.turn_at(call, lease.row.started).tick:
            return self._store_state(lease, tick=turn.tick)
        return True

    def _marks_runs(self, lease: CallLease) -> bool:
        """Tell whether a call needs `CallState.has_begun`."""
        return lease.row.format > 1 and not self._job.config.at_least_once

    def _set_excused(self, running: _Running, excused: bool) -> bool:
        running.claimed.call.state.excused = excused
        return self._store_state(running.lease, excused=excused)

    def _store_state(self, lease: CallLease, **changes: bool | Micros) -> bool:
        lease.latest_row = with_state(lease.latest_row, **changes)
        rows = [(self._task.key, lease.latest_row)]
        with suppress(StoreUnavailable):
            return self._call_client.write(lambda table: table.set_states(rows))[0]
        return False

    def _put_off(self, lease: CallLease, put_off: PutOff) -> Found:
        now, events = lease.time.now, list[ScheduleEvent]()
        self._finish(lease, put_off.finish, take_next=self._may_take_next(now))
        if put_off.obstacle:
            is_summed_up = self._services.not_run_log.sums_up(
                self._task.name, put_off.obstacle, bool(put_off.failure)
            )
            details = (put_off.why, put_off.failure, is_summed_up, put_off.skipped_tick)
            events.append(CallNotRun(lease.row.key, *details, put_off.function))
        if put_off.failure:
            after = Next(0, 0, None, failed=put_off.finish.phase == FAILED)
            events += self._services.record(self._task, put_off.failure, after, now)
        elif put_off.skipped_tick is not None:
            self._task.history.add_skipped()
            self._histories.save_soon(self._task.history)
        return tuple(events)

    def _failed_run(self, claimed: ClaimedCall, why: str) -> FinishedRun:
        call, now = claimed.call, self._store_clock.estimate()
        number = self._task.history.start_run(now, is_first_attempt=True)
        run = FinishedRun(number, claimed.turn.tick, now, 0, Outcome.FAILURE, why)
        return run._replace(process=self._services.process, key=call.key, function=call.function)

    def _give_back(self) -> None:
        if lease := self._taken:
            self._taken = None
            self._finish(lease, lease.as_it_was(lease.time.now))

    def _finish(self, lease: CallLease, finish: Finish, *, take_next: bool = False) -> None:
        """End a lease, now or once the store is back and the call's row is not locked."""
        ended = None
        try:
            ended = self._exchange(finish, wants_call=take_next)
        except StoreUnavailable:
            pass
        finally:
            if ended is None:
                self._leases.end_later(lease, finish)
            else:
                self._leases.keeper.drop(lease)
        if self._gate and not self._taken:
            self._gate.leave()
        if finish.tick != NEVER and finish.phase not in KEPT_PHASES:
            # Unless the call is over, tell an idle thread of it, as this thread may be busy when
            # the call is next due.
            self._call_client.wake_for(self._task, finish.wake or finish.due or lease.row.due)

    def _exchange(self, finish: Finish | None, *, wants_call: bool) -> bool | None:
        """End a lease, claim a call into `_taken`, or both.

        Return whether the lease has ended, or `None` if its row is locked.
        """
        self._claims.exchange(
            request := Exchange(self._task, finish, wants_call, self._thread.wake_all)
        )
        self._taken = request.taken or self._taken
        return request.ended
