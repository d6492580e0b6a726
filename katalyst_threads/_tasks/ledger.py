"""The ledger of one of a task's threads: it claims calls where a job's ledger claims ticks."""

import os
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from operator import attrgetter
from typing import NamedTuple

from .._base.time import MINUTE, NEVER, SECOND, Micros, format_approximate, micros
from .._engine.job_context import JobContext
from .._engine.ledger import Claim, Ending, Found
from .._rules.decisions import CallNotRun, RunGivenUp, RunLost, ScheduleEvent, WaitUntil
from .._rules.record import FinishedRun, Outcome
from .._rules.rules import LOST, MOST_TRIES
from .._shared.connection_pool import RETRY_INTERVAL, StoreUnavailable
from .._shared.store_clock import StoreTime
from ..stores._calls import FAILED, RUNNING, WAITING, CallRow, CallTable, Finish, Take
from . import rules
from .call_client import CallClient
from .call_format import CALL_FORMAT, DamagedCall, decode_call, encode_state
from .call_leases import CallLease, CallLeases
from .declaration import TaskJob
from .history import HistorySaver
from .rules import CallState, Next, StoredCall, Turn
from .state import TaskState


class TaskServices(NamedTuple):
    """What the threads of a process's tasks share."""

    process: str
    call_client: CallClient
    leases: CallLeases
    histories: HistorySaver


class _Taken(NamedTuple):
    """A row that has been claimed, and the time at which that was asked for."""

    row: CallRow
    time: StoreTime


class _Run(NamedTuple):
    """A row that is claimed, decoded, and which of its runs it is claimed for."""

    row: CallRow
    call: StoredCall
    turn: Turn

    def finish(self, after: Next, now: Micros) -> Finish:
        row, served = self.row, self.turn.extra_runs_served
        phase = FAILED if after.failed else WAITING
        changes = (after.tick, phase, after.due, served, encode_state(after.state))
        return Finish(row.key, row.token, NEVER, now, row.revision, *changes)


class TaskLedger:
    """The `Ledger` of one of a task's threads."""

    follows_wall_clock, stores_retries, give_up_ends_job = True, True, False

    def __init__(
        self, job: TaskJob, task: TaskState, services: TaskServices, thread: JobContext
    ) -> None:
        self._job = job
        self._task = task
        self._process, self._call_client, self._leases, self._histories = services
        self._thread = thread
        self._clock = thread.clock
        client = services.call_client.client
        self._lease_length = client.lease_length
        self._record_goes_stale = 2 * micros(client.store.poll) if client.store.poll else SECOND
        self._taken: _Taken | None = None
        """The next call, if it was claimed in the same commit that ended the last run."""
        self._running: tuple[Claim, _Run, CallLease] | None = None
        self._backoff: Micros = 0
        prefix = f"{services.process}/{os.urandom(6).hex()}"
        self._tokens = (f"{prefix}{number:x}" for number in count())
        self._has_failed = False

    def begin(self) -> None:
        pass

    def note_delay(self) -> None:
        pass

    def claim(self, manual: bool) -> Claim | WaitUntil:
        self._task.stop_resting(self._thread.waiter)
        if self._task.history.paused:
            self._give_back()
        try:
            return self._start(self._taken) if self._taken else self._claim()
        except StoreUnavailable:
            self._has_failed = True
            return WaitUntil(self._clock.monotonic_us() + RETRY_INTERVAL)

    def release(self, claim: Claim, ending: Ending | None) -> Found:
        assert self._running is not None
        (_, claimed, lease), self._running = self._running, None
        row, call, turn = claimed
        self._leases.keeper.drop(lease)
        now = self._call_client.client.store_clock.estimate()
        if ending is None:
            self._finish(Finish(row.key, row.token, NEVER, now))
            self._call_client.wake_for(self._task, 0)
            return ()
        run, retry_after, give_up = ending
        if retry_after is not None:
            after = rules.retry(call, turn, run, now + retry_after)
        elif give_up:
            after = rules.fail(call, turn, run, now)
        else:
            after = rules.after_run(
                call, turn, run, now, at_least_once=self._job.config.at_least_once
            )
        if run.outcome is Outcome.LOST:  # Whoever ends its lease records it, so it counts once.
            counts = False
            with suppress(StoreUnavailable):
                counts = bool(self._advance(claimed.finish(after, now), None))
                self._call_client.wake_for(self._task, after.due)
        else:
            counts = retry_after is None
            self._finish(claimed.finish(after, now), take_next=self._may_take_next(now))
        if counts:
            return self._record(run, after, now)
        self._histories.save_soon(self._task.history)
        return ()

    def may_retry(self) -> bool:
        return self._compare(lambda row, ours: bool(row.args) and row.revision == ours.revision)

    def is_outdated(self) -> bool:
        given = attrgetter("revision", "args", "end_at")
        return not self._compare(lambda row, ours: given(row) == given(ours))

    def _compare(self, is_same: Callable[[CallRow, CallRow], bool]) -> bool:
        assert self._running is not None
        ours = self._running[1].row
        with suppress(StoreUnavailable):
            row = self._call_client.read(lambda table: table.get(self._task.key, ours.key))
            return row is not None and is_same(row, ours)
        return True

    def holds_lease(self) -> bool:
        assert self._running is not None
        with suppress(StoreUnavailable):
            return self._leases.renew([self._running[2]])[0]
        return True

    def enter_queue(self, claim: Claim, attempt: int) -> bool:
        assert self._running is not None
        row, call, turn = self._running[1]
        # This exempts a tick from max_lateness. An extra run is still counted in `extra_runs`.
        state = encode_state(call.state if turn.is_extra else rules.unfinished(call, turn))
        return self._set_started(row._replace(started=0, state=state))

    def leave_queue(self, claim: Claim, attempt: int, waited: Micros) -> Micros | None:
        assert self._running is not None
        row, call, turn = self._running[1]
        state = encode_state(rules.unfinished(call, turn))
        row = row._replace(started=self._call_client.client.store_clock.estimate(), state=state)
        may_begin = not (self._task.history.paused or self.is_outdated()) and self._set_started(row)
        return row.started if may_begin else None

    def _set_started(self, row: CallRow) -> bool:
        with suppress(StoreUnavailable):
            return self._call_client.write(lambda table: table.set_started(self._task.key, row))
        return False

    def close(self) -> None:
        self._task.stop_resting(self._thread.waiter)
        if self._running:  # The loop ended on an error. The body may have run.
            self.release(claim := self._running[0], claim.as_lost(self._clock.monotonic_us()))
        self._give_back()
        self._leases.write_ends()
        self._histories.save_now()

    def _claim(self) -> Claim | WaitUntil:
        task, changes = self._task, self._task.changes
        if self._record_is_stale():
            read_at = task.record_read_at
            self._call_client.read_records([task])
            if task.history.document.damage or task.record_read_at == read_at:
                return WaitUntil(self._clock.monotonic_us() + task.history.document.retry_interval)
            self._call_client.survey([task])
        if self._has_failed:  # Or each try would leave one more claim to undo.
            self._leases.undo_claims(task)
            self._has_failed = False
        time = self._call_client.time(task)
        if self._needs_clean_up(time.now):
            if events := self._clean_up(time.now):
                return WaitUntil(0, events)
            time = self._call_client.time(task)
        if not task.history.paused:
            self._advance(None, time)
        if self._taken:
            return self._start(self._taken)
        if (until := task.next_wake(self._call_client.survey([task])[0].first_wakes)) <= time.now:
            # It is due and could not be taken, so its row is locked, or it has only just come.
            self._backoff = min(2 * self._backoff + 500, RETRY_INTERVAL)
            until = time.now + self._backoff
        if not task.rest(self._thread.waiter, until, changes):
            return WaitUntil(0)
        return WaitUntil(NEVER) if until == NEVER else WaitUntil(until - time.offset, due=until)

    def _record_is_stale(self) -> bool:
        read_at = self._task.record_read_at
        return read_at is None or self._clock.monotonic_us() - read_at > self._record_goes_stale

    def _needs_clean_up(self, now: Micros) -> bool:
        return min(self._task.first_wakes[RUNNING:]) <= now

    def _may_take_next(self, now: Micros) -> bool:
        """Tell whether a call would start at once. Until it does, nothing renews its lease."""
        is_held_up = self._task.history.paused or self._record_is_stale()
        return self._thread.goes_straight_on() and not (is_held_up or self._needs_clean_up(now))

    def _start(self, taken: _Taken) -> Claim | WaitUntil:
        """Begin the run of a call that is claimed, unless it must not run."""
        (row, time), now = taken, taken.time.now
        self._taken, self._backoff = None, 0
        if self._job.threads > 1:
            self._task.notify(0)
        if row.format > CALL_FORMAT:  # Leave it as it is, for a process of a later release.
            same = Finish(row.key, row.token, NEVER, now, row.revision, due=row.due)
            self._finish(same._replace(state=row.state, wake=now + MINUTE))
            return WaitUntil(0)
        try:
            call = decode_call(row)
        except DamagedCall as error:
            call = StoredCall(row.key, (), None, row.end_at, now, 0, CallState())
            return WaitUntil(0, self._refuse(_Run(row, call, Turn(now, False)), str(error), now))
        claimed = _Run(row, call, turn := rules.turn_at(call, now))
        if (events := self._put_off(claimed, now)) is not None:
            return WaitUntil(0, events)
        attempts, monotonic = call.state.failed_attempts, self._clock.monotonic_us()
        lease = CallLease(
            self._task, row, self._thread.wake_all, self._leases.keeper.trusted_until(time)
        )
        claim = Claim(
            (),
            row.token,
            tick=None if turn.is_extra else turn.tick,
            number=self._task.history.start_run(now, is_first_attempt=not attempts),
            scheduled=turn.tick,
            started=monotonic + time.offset,
            started_monotonic=monotonic,
            lease=lease,
            first_attempt=attempts + 1,
            key=call.key,
            args=call.args,
        )
        self._running = (claim, claimed, lease)
        self._leases.keeper.hold(lease, lease.expires)
        return claim

    def _put_off(self, claimed: _Run, now: Micros) -> Found | None:
        """End the lease of a call that must not run now. Return `None` if it may run."""
        _, call, turn = claimed
        after: Next | None
        if rules.has_ended(call):
            why, after = "", Next(call.due, call.due, call.state)
        elif rules.is_too_late(call, turn, now, self._job.max_lateness):
            why = f"It was {format_approximate(now - turn.tick)} late, past max_lateness."
            if not call.repetition:
                return self._refuse(claimed, why, now)
            after = rules.move_on(call, turn, call.state.last_run)
            self._task.history.add_skipped()
            self._histories.save_soon(self._task.history)
        elif misfit := self._job.misfit(call.args):
            why = f"Its arguments do not fit the task's signature in this process: {misfit}."
            if (after := rules.offer_again(call, turn, now)) is None:
                return self._refuse(claimed, why, now)
            is_first = not call.state.misfit_since
            why = f"{why} It is offered again each minute for an hour." if is_first else ""
        else:
            return None
        self._finish(claimed.finish(after, now))
        return (CallNotRun(call.key, why, None),) if why else ()

    def _refuse(self, claimed: _Run, why: str, now: Micros) -> Found:
        """Record a failure of a call whose body was not called."""
        _, call, turn = claimed
        number, process = self._task.history.start_run(now, True), self._process
        run = FinishedRun(number, turn.tick, now, 0, Outcome.FAILURE, why, process, key=call.key)
        self._finish(claimed.finish(after := rules.after_failure(call, turn, run, now), now))
        return (CallNotRun(call.key, why, run), *self._record(run, after, now))

    def _record(self, run: FinishedRun, after: Next, now: Micros) -> Found:
        self._task.history.add(run, given_up_at=now if after.given_up else None)
        self._histories.save_soon(self._task.history)
        return (RunGivenUp(run.scheduled, MOST_TRIES, run.key),) if after.given_up else ()

    def _clean_up(self, now: Micros) -> Found:
        """Delete old failed calls, and take back the calls whose lease has run out."""
        task, events = self._task, list[ScheduleEvent]()
        with suppress(StoreUnavailable):  # The events so far must still be reported.
            if task.first_wakes[FAILED] <= now:
                self._call_client.write(lambda table: table.purge(task.key, now))
            if task.first_wakes[RUNNING] <= now and self._call_client.may_take_over(task):
                extended = task.lease_extensions.live_tokens()
                for row in self._call_client.rows(task, RUNNING):
                    if row.wake <= now and row.token not in extended | self._leases.tokens():
                        events += self._take_back(row, now)
            self._call_client.survey([task])
        return tuple(events)

    def _take_back(self, row: CallRow, now: Micros) -> Found:
        """End a lease that has run out, unless it is renewed first, and record its run as lost."""
        call = None
        if (
            0 < row.started <= row.wake and row.format <= CALL_FORMAT
        ):  # A replacement has not started.
            with suppress(DamagedCall):
                call = decode_call(row)
        if call is None:
            self._advance(Finish(row.key, row.token, row.wake, now), None)
            return ()
        turn, number = rules.turn_at(call, row.started), self._task.history.start_run(0, True)
        run = FinishedRun(
            number, turn.tick, row.started, row.wake - row.started, Outcome.LOST, LOST
        )
        run = run._replace(process=row.token.rpartition("/")[0], interrupted=True, key=row.key)
        after = rules.after_run(call, turn, run, now, at_least_once=self._job.config.at_least_once)
        finish = _Run(row, call, turn).finish(after, now)._replace(latest_lease_end=row.wake)
        return (RunLost(run), *self._record(run, after, now)) if self._advance(finish, None) else ()

    def _give_back(self) -> None:
        if taken := self._taken:
            self._taken = None
            self._finish(Finish(taken.row.key, taken.row.token, NEVER, taken.time.now))

    def _finish(self, finish: Finish, *, take_next: bool = False) -> None:
        """End a lease, now or once the store is back and the call's row is not locked."""
        try:
            ended = self._advance(finish, self._call_client.time(self._task) if take_next else None)
        except StoreUnavailable:
            ended = None
        if ended is None:
            self._leases.end_later(self._task, finish)
        if finish.tick != NEVER:  # This thread may be busy when the call is next due.
            self._call_client.wake_for(self._task, finish.due)

    def _advance(self, finish: Finish | None, time: StoreTime | None) -> bool | None:
        """End a lease and, given the time, claim a call as `_taken`.

        Give whether the lease ended, or `None` if its row is locked.
        """
        tries: list[Take | None] = []

        def advance(table: CallTable) -> tuple[bool | None, CallRow | None]:
            take = None
            if time:
                token = next(self._tokens)
                take = Take(token, time.now, time.now + self._lease_length)
            tries.append(take)
            return table.advance(self._task.key, finish, take)

        try:
            finished, row = self._call_client.write(advance)
            tries.pop()
        finally:
            for unanswered in filter(None, tries):  # That claim may have been written.
                self._leases.end_later(self._task, unanswered.token)
        if row and time:
            self._taken = _Taken(row, time)
        if finished is False and tries:  # A try that got no reply may have ended it.
            return True
        return finished
