"""A call that has been claimed: whether it may run here, and how its lease ends."""

from collections.abc import Callable
from typing import NamedTuple

from .._base.time import NEVER, Micros, format_approximate
from .._engine.ledger import Ending
from .._jobs.options import ScheduleConfig
from .._rules.record import FinishedRun
from ..stores._calls import FAILED, WAITING, CallRow, Finish
from . import rules
from .call_format import (
    DamagedCall,
    decode_call,
    encode_state,
    is_of_later_release,
    without_headers,
)
from .call_leases import CallLease
from .declaration import TaskJob, UnknownFunction
from .kept_calls import encode_kept
from .not_run_log import Obstacle
from .rules import CallState, Next, StoredCall, Turn


class ClaimedCall(NamedTuple):
    """A claimed row, decoded, and which of its runs it is claimed for."""

    task_key: str
    row: CallRow
    call: StoredCall
    turn: Turn
    keep: Micros | None
    config: ScheduleConfig | None = None
    """The options of the function that it names."""

    @property
    def run_id(self) -> str:
        """What tells this run from the others under its key, through its retries and repeats."""
        tick = rules.first_tick(self.call, self.turn)
        return f"{self.row.revision}-{tick}" if tick else self.row.revision

    def after(self, ending: Ending, now: Micros, *, at_least_once: bool) -> Next:
        """Decide what becomes of the call, given how its run has ended."""
        call, turn, run = self.call, self.turn, ending.run
        if ending.is_cancelled:
            return rules.REMOVED
        if ending.retry_after is not None and ending.is_postponed:
            return rules.run_again(call, turn, now + ending.retry_after)
        if ending.retry_after is not None:
            return rules.retry(call, turn, run, now + ending.retry_after)
        if ending.give_up:
            return rules.fail(call, turn, run, now)
        return rules.after_run(call, turn, run, now, at_least_once=at_least_once)

    def finish(self, after: Next, now: Micros) -> Finish:
        """Return the write that ends the lease, and does what the rules have decided."""
        phase, due = WAITING, after.due
        if after.state and self.call.function:
            after.state.earlier_runs = rules.runs_before(self.call, after.state.last_run)
        if after.failed:
            phase, due = FAILED, max(due, now + (self.keep or 0))
        return self._finish(now, after.tick, phase, due, encode_state(after.state))

    def finish_by_keeping(self, phase: int, run: FinishedRun, result: str, now: Micros) -> Finish:
        """Return the write that ends the lease, and keeps the call as finished."""
        return self._finish(
            now, 0, phase, now + (self.keep or 0), encode_kept(self.row, self.call, run, result)
        )

    def _finish(self, now: Micros, tick: Micros, phase: int, due: Micros, state: str) -> Finish:
        row, served = self.row, self.turn.extra_runs_served
        lease = (self.task_key, row.key, row.token, NEVER)
        return Finish(*lease, now, row.revision, tick, phase, due, served, state)


class PutOff(NamedTuple):
    """The decision that a claimed call does not run now."""

    finish: Finish
    obstacle: Obstacle | None = None
    """Why the call does not run, or `None` if that is not worth reporting."""
    why: str = ""
    failure: FinishedRun | None = None
    """The failed run that it counts as, if any."""
    skipped_tick: Micros | None = None
    function: str | None = None


class Screening(NamedTuple):
    """The checks between the claim of a call and its run."""

    job: TaskJob
    keep: Micros | None
    lease: CallLease
    failed_run: Callable[[ClaimedCall, str], FinishedRun]
    """A function that makes a failed run for the history from a call and a reason."""

    def decide(self, late_from: Micros) -> ClaimedCall | PutOff:
        """Decode the call, and decide whether it runs now. Lateness is measured at `late_from`."""
        row, now, task_key = self.lease.row, self.lease.time.now, self.lease.task.key
        if is_of_later_release(row):
            return PutOff(postponed(self.lease, now + rules.MISFIT_INTERVAL))
        try:
            call = decode_call(row)
        except DamagedCall as error:
            call = StoredCall(row.key, (), None, row.end_at, now, 0, CallState())
            return self._refuse(
                ClaimedCall(task_key, row, call, Turn(now, False), self.keep),
                Obstacle.DAMAGED,
                str(error),
            )
        turn = rules.turn_at(call, late_from if call.due <= late_from else now)
        claimed = ClaimedCall(task_key, row, call, turn, self.keep)
        if rules.has_ended(call):
            return PutOff(claimed.finish(Next(call.due, call.due, call.state), now))
        if call.unknown_schedule:
            return self._leave_to_others(claimed)
        if call.state.has_begun and not self.job.config.at_least_once:
            return self._lost_without_trace(claimed)
        was_postponed = row.started < now  # By an older release. See `CallRow.started`.
        if rules.is_too_late(call, turn, late_from, self.job.max_lateness) and not was_postponed:
            return self._too_late(claimed)
        if misfit := self.job.misfit(call.args, call.kwargs):
            why = f"Its arguments do not fit the task's signature in this process: {misfit}."
            return self._offer_again(claimed, why)
        if config_of := self.job.config_of:
            try:
                return claimed._replace(config=config_of(call.function or ""))
            except UnknownFunction as error:
                return self._offer_again(claimed, f"This process cannot run it: {error}")
        return claimed

    def _lost_without_trace(self, claimed: ClaimedCall) -> PutOff:
        why = "Its run began and was lost, and the task does not have at_least_once."
        return self._refuse(claimed, Obstacle.LOST, why)

    def _too_late(self, claimed: ClaimedCall) -> PutOff:
        now, call = self.lease.time.now, claimed.call
        why = f"It was {format_approximate(now - claimed.turn.tick)} late, past max_lateness."
        if not call.repetition:
            return self._refuse(claimed, Obstacle.LATE, why)
        after = rules.move_on(call, claimed.turn, call.state.last_run)
        return PutOff(
            claimed.finish(after, now), Obstacle.LATE, why, skipped_tick=claimed.turn.tick
        )

    def _offer_again(self, claimed: ClaimedCall, why: str) -> PutOff:
        if (after := rules.offer_again(claimed.call, claimed.turn, self.lease.time.now)) is None:
            return self._refuse(claimed, Obstacle.MISFIT, why)
        finish = claimed.finish(after, self.lease.time.now)
        if claimed.call.state.misfit_since:
            return PutOff(finish)
        why += " It is offered again each minute for an hour."
        return PutOff(finish, Obstacle.MISFIT, why, function=claimed.call.function)

    def _leave_to_others(self, claimed: ClaimedCall) -> PutOff:
        """Postpone a call for another process, as this one cannot compute its next tick.

        Unlike a call whose arguments do not fit, it is offered again indefinitely.
        """
        now, state = self.lease.time.now, claimed.call.state
        why = f"This process cannot follow its schedule: {claimed.call.unknown_schedule}."
        obstacle, failure = None, None
        if state.misfit_since is None:
            obstacle, why = Obstacle.UNKNOWN_SCHEDULE, f"{why} It is offered again each minute."
            state.misfit_since = now
        elif now - state.misfit_since >= rules.MISFIT_PATIENCE:
            obstacle = Obstacle.UNKNOWN_SCHEDULE
            failure = self.failed_run(claimed, why)
            state.misfit_since, state.last_run = now, failure
        finish = postponed(self.lease, now + rules.MISFIT_INTERVAL)
        return PutOff(finish._replace(state=encode_state(state)), obstacle, why, failure)

    def _refuse(self, claimed: ClaimedCall, obstacle: Obstacle, why: str) -> PutOff:
        now, run = self.lease.time.now, self.failed_run(claimed, why)
        after = rules.after_failure(claimed.call, claimed.turn, run, now)
        return PutOff(claimed.finish(after, now), obstacle, why, run, function=run.function)


def postponed(lease: CallLease, until: Micros) -> Finish:
    """Return the end of a lease that leaves its call as it is, and unclaimed until that time."""
    row = lease.row
    return lease.as_it_was(lease.time.now)._replace(
        revision=row.revision, due=row.due, state=without_headers(row.state), wake=until
    )


def unfinished_run_id(task_key: str, row: CallRow | None) -> str | None:
    """Return the `run_id` of a row's run that has begun and may go on, if it has one."""
    if not (row and row.args):
        return None
    if not row.schedule:
        return row.revision
    call = decode_call(row, with_args=False)
    if not row.started and call.state.tick is None and call.state.last_tick is None:
        return None
    return ClaimedCall(task_key, row, call, rules.turn_at(call, row.started), None).run_id
