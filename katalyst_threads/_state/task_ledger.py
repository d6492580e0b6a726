"""The ledger of one of a task's threads: it claims calls where a job's ledger claims ticks."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from .._base.clock import Waiter
from .._base.errors import SchedulerConfigurationError
from .._base.time import MINUTE, NEVER, SECOND, Micros, format_approximate
from .._schedule import calls as rules
from .._schedule.calls import CallState, Next, StoredCall, Turn
from .._schedule.decisions import CallNotRun, RunGivenUp, RunLost, ScheduleEvent, WaitUntil
from .._schedule.record import FinishedRun, Lease, Outcome
from .._schedule.rules import LOST, MOST_TRIES, Schedule
from .._schedule.triggers import Calls
from ..stores._calls import FAILED, RUNNING, WAITING, CallRow, CallTable, Finish, Take
from .call_client import next_wake
from .call_format import FORMAT, DamagedCall, TaskRecord, decode_call, encode_state
from .connection_pool import RETRY_INTERVAL, StoreUnavailable
from .document import Change, StoreTime
from .ledger import Claim, LedgerView
from .task_poller import HeldCall, TaskPoller
from .task_view import TaskView

_Events = tuple[ScheduleEvent, ...]


class TaskThread(NamedTuple):
    """What a task's ledger needs to know about the thread that it serves."""

    process: str
    waiter: Waiter
    wake: Callable[[], None]
    goes_straight_on: Callable[[], bool]
    """Whether it will ask for the next call right after a run, with no user's code in between."""


class _Taken(NamedTuple):
    row: CallRow
    time: StoreTime


class TaskLedger:
    """Only its thread calls `claim`, `release` and `close`, and owns all of its state."""

    follows_wall_clock = True

    def __init__(
        self, schedule: Schedule, trigger: Calls, poller: TaskPoller, thread: TaskThread
    ) -> None:
        self.schedule = schedule
        self.calls = poller.calls
        self.queue = poller.calls.queue(schedule.name)
        self.task_view = TaskView(poller.calls, self.queue)
        self._trigger = trigger
        self._poller = poller
        self._thread = thread
        self._clock = poller.calls.clock
        self._lease_length = poller.calls.client.lease_length
        self._record_goes_stale = 2 * poller.poll_interval if poller.poll_interval else SECOND
        self._taken: _Taken | None = None
        """The next call, if it was claimed in the same commit that ended the last run."""
        self._running: tuple[Claim, CallRow, StoredCall, Turn] | None = None
        self._backoff: Micros = 0

    def begin(self) -> None:
        self._poller.poll_for(self, self.queue)

    def note_delay(self) -> None:
        pass

    def claim(self, manual: bool) -> Claim | WaitUntil:
        self.queue.stop_resting(self._thread.waiter)
        try:
            return self._claim()
        except StoreUnavailable:
            return WaitUntil(self._clock.monotonic_us() + RETRY_INTERVAL)

    def release(self, claim: Claim, run: FinishedRun | None) -> _Events:
        assert self._running is not None
        (_, row, call, turn), self._running = self._running, None
        self._poller.drop(row.token)
        now = claim.started + self._clock.monotonic_us() - claim.started_monotonic
        if run is None:
            self._finish(Finish(row.key, row.token, NEVER, now))
            return ()
        if claim.retry_delay is not None:
            after = rules.retry(call, turn, run, now + claim.retry_delay)
        elif claim.give_up:
            after = rules.fail(call, turn, run, now)
        else:
            after = rules.after_run(call, turn, run, now, at_least_once=self.schedule.at_least_once)
        given_up = self._is_given_up(call, turn, run)
        if claim.retry_delay is None:
            self.queue.history.add(run, given_up_at=now if given_up else None)
        self._finish(_as_finish(row, turn, after, now), take_next=self._thread.goes_straight_on())
        self._poller.save_soon()
        return (RunGivenUp(turn.tick, MOST_TRIES, call.key),) if given_up else ()

    def holds_lease(self, claim: Claim) -> bool:
        with suppress(StoreUnavailable):
            return self._poller.renew([HeldCall(self.queue, claim, self._thread.wake)])[0]
        return True

    def set_paused(self, paused: bool) -> None:
        def rule(record: TaskRecord, now: Micros) -> None:
            record.tally.paused = paused

        self.calls.client.apply([change := Change(self.queue.history.document, rule, urgent=True)])
        if isinstance(change.error, SchedulerConfigurationError):
            raise SchedulerConfigurationError(self.task_view.problem)
        if change.error is not None:
            raise change.error
        self.calls.announce(self.queue, 0)

    def view(self) -> LedgerView:
        return self.task_view.view()

    def close(self) -> None:
        self._poller.poll_for(self, None)
        self.queue.stop_resting(self._thread.waiter)
        if self._running:  # The loop ended on an error. The body may have run.
            self.release(claim := self._running[0], claim.as_lost(self._clock.monotonic_us()))
        self._give_back()
        self._poller.save()

    def _claim(self) -> Claim | WaitUntil:
        queue, changes = self.queue, self.queue.changes
        read_at = queue.record_read_at
        if read_at is None or self._clock.monotonic_us() - read_at > self._record_goes_stale:
            self.calls.read_records([queue])
            if queue.history.document.damage or queue.record_read_at == read_at:
                self._give_back()
                wait = RETRY_INTERVAL * (10 if queue.history.document.damage else 1)
                return WaitUntil(self._clock.monotonic_us() + wait)
            self.calls.survey([queue])
        time = self.calls.time(queue)
        if min(queue.first_wakes[RUNNING:]) <= time.now and (events := self._clean_up(time.now)):
            return WaitUntil(0, events)
        if queue.history.paused:
            self._give_back()
        elif taken := self._taken or self._advance(None, time):
            self._taken, self._backoff = None, 0
            if self._trigger.threads > 1:
                queue.notify(0)
            return self._start(*taken)
        self.calls.survey([queue])
        return self._rest(time, changes)

    def _rest(self, time: StoreTime, changes_seen: int) -> WaitUntil:
        if (until := next_wake(self.queue)) <= time.now:
            # It is due and could not be taken, so its row is locked, or it has only just come.
            self._backoff = min(2 * self._backoff + 500, RETRY_INTERVAL)
            until = time.now + self._backoff
        if not self.queue.rest(self._thread.waiter, until, changes_seen):
            return WaitUntil(0)
        return WaitUntil(NEVER) if until == NEVER else WaitUntil(until - time.offset, due=until)

    def _start(self, row: CallRow, time: StoreTime) -> Claim | WaitUntil:
        """Begin the run of a call that is claimed, unless it must not run."""
        now = time.now
        if row.format > FORMAT:  # Leave it to a process of a later release.
            later = Finish(row.key, row.token, NEVER, now, row.revision, due=now + MINUTE)
            self._finish(later._replace(state=row.state, extra_runs_served=row.extra_runs))
            return WaitUntil(0)
        try:
            call = decode_call(row)
        except DamagedCall as error:
            call = StoredCall(row.key, (), None, row.end_at, now, 0, CallState())
            return self._refuse(row, call, Turn(now, False), str(error), now)
        turn = rules.turn_at(call, now)
        if rules.has_ended(call):
            self._finish(_as_finish(row, turn, Next(call.due, call.due, call.state), now))
            return WaitUntil(0)
        if rules.is_too_late(call, turn, now, self._trigger.max_lateness):
            why = f"It was {format_approximate(now - turn.tick)} late, past max_lateness."
            if not call.repetition:
                return self._refuse(row, call, turn, why, now)
            self.queue.history.add_skipped()
            return self._put_off(
                row, turn, rules.move_on(call, turn, call.state.last_run), why, now
            )
        if misfit := self._trigger.misfit(call.args):
            why = f"Its arguments do not fit the task's signature in this process: {misfit}."
            if (after := rules.offer_again(call, turn, now)) is None:
                return self._refuse(row, call, turn, why, now)
            news = f"{why} It is offered again each minute for an hour."
            return self._put_off(row, turn, after, "" if call.state.misfit_since else news, now)
        attempts, monotonic = call.state.failed_attempts, self._clock.monotonic_us()
        claim = Claim(
            Lease(row.token, row.wake, now, None if turn.is_extra else turn.tick, None),
            (),
            number=self.queue.history.start_run(now, is_first_attempt=not attempts),
            scheduled=turn.tick,
            started=monotonic + time.offset,
            started_monotonic=monotonic,
            expires=time.asked + self._lease_length * 9 // 10,
            attempt=attempts + 1,
            key=call.key,
            args=call.args,
        )
        self._running = (claim, row, call, turn)
        self._poller.hold(HeldCall(self.queue, claim, self._thread.wake))
        return claim

    def _put_off(self, row: CallRow, turn: Turn, after: Next, why: str, now: Micros) -> WaitUntil:
        self._finish(_as_finish(row, turn, after, now))
        self._poller.save_soon()
        return WaitUntil(0, (CallNotRun(row.key, why, None),) if why else ())

    def _refuse(
        self, row: CallRow, call: StoredCall, turn: Turn, why: str, now: Micros
    ) -> WaitUntil:
        """Record a failure of a call whose body was not called."""
        number, process = self.queue.history.start_run(now, True), self._thread.process
        run = FinishedRun(number, turn.tick, now, 0, Outcome.FAILURE, why, process, key=row.key)
        self.queue.history.add(run)
        self._put_off(row, turn, rules.after_failure(call, turn, run, now), "", now)
        return WaitUntil(0, (CallNotRun(row.key, why, run),))

    def _clean_up(self, now: Micros) -> _Events:
        """Delete old failed calls, and take back the calls whose lease has run out."""
        queue, events = self.queue, list[ScheduleEvent]()
        if queue.first_wakes[FAILED] <= now:
            self.calls.write(lambda calls: calls.purge(queue.key, now))
        if queue.first_wakes[RUNNING] <= now and self.calls.client.may_take_over:
            ours = self._taken.row.token if self._taken else None
            for row in self.calls.rows(queue, RUNNING):
                if row.wake <= now and row.token != ours and not self._poller.holds(row.token):
                    events += self._record_lost_run(row, now)
        with suppress(StoreUnavailable):
            self.calls.survey([queue])
        return tuple(events)

    def _record_lost_run(self, row: CallRow, now: Micros) -> _Events:
        finish, events = Finish(row.key, row.token, row.wake, now), list[ScheduleEvent]()
        run, given_up = None, False
        with suppress(DamagedCall):
            if row.started and row.format == FORMAT:  # Otherwise it was replaced or unscheduled.
                turn = rules.turn_at(call := decode_call(row), row.started)
                number, process = (
                    self.queue.history.start_run(0, True),
                    row.token.rpartition("/")[0],
                )
                run = FinishedRun(
                    *(number, turn.tick, row.started, row.wake - row.started, Outcome.LOST, LOST),
                    process=process,
                    interrupted=True,
                    key=row.key,
                )
                after = rules.after_run(
                    call, turn, run, now, at_least_once=self.schedule.at_least_once
                )
                finish = _as_finish(row, turn, after, now)._replace(latest_lease_end=row.wake)
                events.append(RunLost(run))
                if given_up := self._is_given_up(call, turn, run):
                    events.append(RunGivenUp(turn.tick, MOST_TRIES, row.key))
        if not self.calls.write(lambda calls: calls.advance(self.queue.key, finish, None))[0]:
            return ()
        if run:
            self.queue.history.add(run, given_up_at=now if given_up else None)
            self._poller.save_soon()
        return tuple(events)

    def _is_given_up(self, call: StoredCall, turn: Turn, run: FinishedRun) -> bool:
        repeats = self.schedule.at_least_once and not turn.is_extra
        return run.outcome is Outcome.LOST and repeats and call.state.deaths + 1 >= MOST_TRIES

    def _give_back(self) -> None:
        if taken := self._taken:
            self._taken = None
            self._finish(Finish(taken.row.key, taken.row.token, NEVER, taken.time.now))

    def _finish(self, finish: Finish, *, take_next: bool = False) -> None:
        try:
            take_next = take_next and not self.queue.history.paused
            self._taken = self._advance(finish, self.calls.time(self.queue) if take_next else None)
        except StoreUnavailable:
            self._poller.write_later(self.queue, finish)
        if finish.tick != NEVER:  # This thread may be busy when the call is next due.
            self.calls.announce(self.queue, finish.due)

    def _advance(self, finish: Finish | None, time: StoreTime | None) -> _Taken | None:
        """End a lease and, given the time, claim a call."""
        tokens: list[str] = []

        def advance(calls: CallTable) -> CallRow | None:
            take = None
            if time:
                tokens.append(f"{self._thread.process}/{os.urandom(8).hex()}")
                take = Take(tokens[-1], time.now, time.now + self._lease_length)
            return calls.advance(self.queue.key, finish, take)[1]

        try:
            row = self.calls.write(advance)
            del tokens[-1:]
        finally:
            for token in tokens:  # That claim may have been written although we saw no reply.
                self._poller.write_later(self.queue, token)
        return _Taken(row, time) if row and time else None


def _as_finish(row: CallRow, turn: Turn, after: Next, now: Micros) -> Finish:
    phase = FAILED if after.failed else WAITING
    changes = (after.tick, phase, after.due, turn.extra_runs_served, encode_state(after.state))
    return Finish(row.key, row.token, NEVER, now, row.revision, *changes)
