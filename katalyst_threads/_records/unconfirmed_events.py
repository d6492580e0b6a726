"""Keeping a claim's events, such as a lost run, until it is known whether it was written.

If the claim was written but its reply was lost, no later claim finds the same events. Unless they
were kept, they would never be reported.
"""

from collections.abc import Iterable

from .._rules.decisions import RunGivenUp, RunLost, ScheduleEvent, SkipCause, TicksSkipped
from .._rules.record import Record


class UnconfirmedEvents:
    """The events of claims that got no reply, kept until a later claim gets one."""

    __slots__ = ("_events",)

    def __init__(self) -> None:
        self._events: tuple[ScheduleEvent, ...] = ()

    def keep(self, events: Iterable[ScheduleEvent]) -> None:
        """Keep the events of a claim that may have been written."""
        self._events = _each_once([*self._events, *events])

    def settle(self, record: Record, new: tuple[ScheduleEvent, ...]) -> tuple[ScheduleEvent, ...]:
        """Return the kept events that the record confirms, then the `new` ones, and forget them."""
        if not self._events:
            return new
        events, self._events = self._events, ()
        return _each_once([*(each for each in events if _is_recorded(each, record)), *new])


def _each_once(events: list[ScheduleEvent]) -> tuple[ScheduleEvent, ...]:
    """Remove duplicate events, keeping the last of each.

    Skipped ticks are matched by their first tick, because their lateness grows between findings.
    """
    unique = {each.first if isinstance(each, TicksSkipped) else each: each for each in events}
    return tuple(unique.values())


def _is_recorded(event: ScheduleEvent, record: Record) -> bool:
    if isinstance(event, RunLost):
        return event.run.without_details in (run.without_details for run in record.tally.history)
    if isinstance(event, TicksSkipped):
        is_missed = event.cause is SkipCause.MISSED
        return event.first <= (
            (record.supplement.missed_tick if is_missed else record.last_tick) or 0
        )
    return isinstance(event, RunGivenUp) and event.tick == record.supplement.given_up_tick
