"""The rules for the calls of a task: whether a call that was claimed runs, and what comes after.

Like the rules for jobs, they are given the time and do no I/O.
"""

from typing import Any, NamedTuple

import attrs

from .._base.time import HOUR, MINUTE, NEVER, SECOND, Micros
from .._rules.record import SUCCESS, FinishedRun, Outcome, Record
from .._rules.rules import MOST_TRIES, SUSPECT_AFTER
from .._rules.triggers import Cron, FixedRate

FAILED_CALLS_STAY = 30 * 24 * HOUR

MISFIT_INTERVAL, MISFIT_PATIENCE = MINUTE, HOUR

_MOST_TRACEBACKS = 10


@attrs.define
class CallState:
    """The state that a call keeps between runs and attempts. Replacing the call resets it."""

    tick: Micros | None = None
    """The tick of an unfinished run, which waits for a retry or was interrupted."""
    failed_attempts: int = 0
    deaths: int = 0
    excused: bool = False
    """Whether losing the lease is exempt from `deaths`.

    That is so while its process is stopping or its run has not begun, and after a new checkpoint.
    """
    has_begun: bool = False
    """Whether a run that must not be repeated has begun, and its end is not written.

    Release fda48e7 makes a lost call of a newer format due again, and leaves no other trace.
    """
    attempts_made: int = 0
    """How many attempts the run of a failed call had."""
    misfit_since: Micros | None = None
    """Since when its arguments have not fitted the task's signature."""
    resume_at: Micros | None = None
    """The next regular tick, kept while an extra run is unfinished."""
    last_tick: Micros | None = None
    """The last tick of a repeating call that has failed, so that a revival keeps to its times."""
    first_tick: Micros = 0
    """The tick that a repeating call's unfinished run had, before it was moved or revived."""
    last_run: FinishedRun | None = None
    earlier_runs: tuple[FinishedRun, ...] = ()
    """The attempts before `last_run`. Only a call that names its function keeps them."""
    unknown: dict[str, Any] = attrs.Factory(dict)
    """Stored fields that a later release wrote."""


@attrs.define
class StoredCall:
    """A call, decoded."""

    key: str
    args: tuple[Any, ...]
    repetition: Cron | FixedRate | None
    end_at: Micros
    due: Micros
    extra_runs: int
    state: CallState
    unknown_schedule: str | None = None
    """Why this process cannot follow the call's schedule. `repetition` is then `None`."""
    kwargs: dict[str, Any] = attrs.Factory(dict)
    headers: dict[str, Any] = attrs.Factory(dict)
    function: str | None = None
    """The dotted path of its function, if its task runs many."""


class Turn(NamedTuple):
    """The run that a call is claimed for: a regular tick, or an extra run."""

    tick: Micros
    is_extra: bool
    extra_runs_served: int = 0


class Next(NamedTuple):
    """The decision on what becomes of a call when its lease ends."""

    due: Micros
    tick: Micros
    """The tick that the call moves on to, or else 0. One after `end_at` removes the call."""
    state: CallState | None
    failed: bool = False
    given_up: bool = False
    """Whether the run was lost too often to be repeated."""

    @property
    def is_unfinished(self) -> bool:
        """Whether the same run is going to be started again."""
        return self.tick == 0 and not self.failed


REMOVED = Next(NEVER, NEVER, None)


def turn_at(call: StoredCall, now: Micros) -> Turn:
    """Return the run that a call is claimed for. Missed ticks are merged into one run."""
    state, is_early = call.state, call.extra_runs > 0 and now < call.due
    served = call.extra_runs if is_early else 0
    if state.tick is not None:
        return Turn(state.tick, state.resume_at is not None, served)
    if is_early:
        return Turn(now, True, served)
    if call.repetition and state.last_tick is None and call.due <= min(now, call.end_at):
        return Turn(call.repetition.latest(call.due, min(now, call.end_at)), False)
    return Turn(min(call.due, now), False)


def has_ended(call: StoredCall) -> bool:
    """Tell whether a repeating call was given an end that lies before its next tick."""
    is_plain = call.state.tick is None and call.state.last_tick is None and not call.extra_runs
    return is_plain and call.due > call.end_at


def is_too_late(call: StoredCall, turn: Turn, now: Micros, max_lateness: Micros) -> bool:
    """Tell whether a run's first attempt is past `max_lateness`."""
    return call.state.tick is None and now - turn.tick > max(max_lateness, SECOND)


def keeps_to(call: StoredCall, wanted: Micros, now: Micros) -> bool:
    """Tell whether a repeating call's next run is where beginning at `wanted` would put it."""
    tick = next_tick(call)
    if wanted > now and not (isinstance(call.repetition, Cron) and tick <= now):
        return tick == wanted
    if isinstance(rate := call.repetition, FixedRate):
        return (tick - wanted) % rate.period == 0 and tick <= now + rate.period
    return True  # It is overdue, and its times are those of its expression.


def next_tick(call: StoredCall) -> Micros:
    """Return the regular tick that a repeating call is running, or runs next."""
    return call.state.resume_at or call.state.tick or call.due


def after_run(
    call: StoredCall, turn: Turn, run: FinishedRun, now: Micros, *, at_least_once: bool
) -> Next:
    """Decide what becomes of a call after a run that is not retried, or was interrupted."""
    if run.outcome is SUCCESS:
        return move_on(call, turn, run) if call.repetition else REMOVED
    if run.interrupted and at_least_once and not turn.is_extra:
        deaths = call.state.deaths + (run.outcome is Outcome.LOST and not call.state.excused)
        if deaths >= MOST_TRIES:
            return after_failure(call, turn, run, now)._replace(given_up=True)
        state = unfinished(call, turn)
        state.deaths, state.misfit_since, state.last_run = deaths, None, run
        state.excused = deaths >= SUSPECT_AFTER
        return Next(min(call.due, now), 0, state)
    return after_failure(call, turn, run, now)


def after_failure(call: StoredCall, turn: Turn, run: FinishedRun, now: Micros) -> Next:
    """Move a repeating call on to its next tick, or mark a one-off call as failed."""
    return move_on(call, turn, run) if call.repetition else fail(call, turn, run, now)


def retry(call: StoredCall, turn: Turn, run: FinishedRun, at: Micros) -> Next:
    """Keep a run for another attempt."""
    state = unfinished(call, turn)
    state.failed_attempts, state.misfit_since, state.last_run = state.failed_attempts + 1, None, run
    return Next(at, 0, state)


def run_again(call: StoredCall, turn: Turn, at: Micros) -> Next:
    """Keep a run whose body has asked to run again. That uses no attempt."""
    return Next(at, 0, attrs.evolve(unfinished(call, turn), misfit_since=None))


def offer_again(call: StoredCall, turn: Turn, now: Micros) -> Next | None:
    """Postpone a call whose arguments do not fit, for a process with another signature.

    Return `None` once they have not fitted for an hour.
    """
    state = unfinished(call, turn)
    if state.misfit_since is None:
        state.misfit_since = now
    return (
        Next(now + MISFIT_INTERVAL, 0, state)
        if now - state.misfit_since < MISFIT_PATIENCE
        else None
    )


def fail(call: StoredCall, turn: Turn, run: FinishedRun, now: Micros) -> Next:
    """Mark a call as failed, until it is revived, replaced or old enough to be deleted."""
    state = CallState(last_tick=_regular_tick(call, turn), last_run=run, unknown=call.state.unknown)
    state.attempts_made = call.state.failed_attempts + 1
    state.first_tick = first_tick(call, turn)
    return Next(now + FAILED_CALLS_STAY, 0, state, failed=True)


def move_on(call: StoredCall, turn: Turn, run: FinishedRun | None) -> Next:
    """Move a repeating call on to its next tick."""
    tick = _regular_tick(call, turn) if turn.is_extra else tick_after(call, turn.tick)
    return Next(tick, tick, CallState(last_run=run, unknown=call.state.unknown))


def runs_before(call: StoredCall, last_run: FinishedRun | None) -> tuple[FinishedRun, ...]:
    """Return a call's `earlier_runs` once this is its last. The oldest lose their tracebacks."""
    runs, previous = call.state.earlier_runs, call.state.last_run
    if not (call.function and previous) or previous is last_run:
        return runs
    old = (each._replace(traceback=None) for each in runs[: 2 - _MOST_TRACEBACKS])
    return (*old, *runs[2 - _MOST_TRACEBACKS :], previous)


def tick_after(call: StoredCall, instant: Micros) -> Micros:
    """Return a call's first tick after `instant`, which is a run's tick or the time of revival."""
    if call.repetition is None:
        return NEVER
    if (last := call.state.last_tick) is not None and isinstance(call.repetition, FixedRate):
        instant = call.repetition.latest(last, instant)
    return min(call.repetition.next(Record(last_tick=instant), instant) or NEVER, NEVER)


def first_tick(call: StoredCall, turn: Turn) -> Micros:
    """Return the instant that tells a repeating call's run from its others, or else 0."""
    state = call.state
    if not call.repetition:
        return 0
    if state.first_tick and not (state.tick is None and state.last_tick is None):
        return state.first_tick
    return turn.tick + turn.is_extra  # An extra run may come at the very instant of a tick.


def _regular_tick(call: StoredCall, turn: Turn) -> Micros:
    if turn.is_extra:
        return call.state.resume_at or call.due
    return call.state.last_tick or turn.tick


def unfinished(call: StoredCall, turn: Turn) -> CallState:
    """Return the state of a call whose run is not yet over."""
    resume_at = _regular_tick(call, turn) if turn.is_extra else None
    is_suspect = call.state.deaths >= SUSPECT_AFTER
    return attrs.evolve(
        call.state, tick=turn.tick, resume_at=resume_at, excused=is_suspect, has_begun=False
    )
