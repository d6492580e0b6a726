"""A call as the row that stores hold.

Format 1 has positional arguments in plain JSON. Only a call that needs more gets format 2, which
release fda48e7 leaves to a later one.
"""

import functools
import itertools
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

import attrs

from .._base.errors import SchedulerConfigurationError, SchedulerError
from .._base.time import NEVER, Micros, as_datetime, as_datetime_if_possible
from .._base.zones import stored_zone
from .._cron.expression import CronExpression
from .._jobs.reports import run_record
from .._rules.record import FinishedRun
from .._rules.triggers import Cron, FixedRate
from .._shared.json_format import DAMAGED, take, to_json
from .._shared.run_format import run_from_json, run_to_json
from .._shared.values import CannotStore, TooLarge, ValueWriter, read_values
from ..stores._calls import FAILED, LANES, PRIORITY_ZERO, CallRow
from .call_options import Timing
from .rules import CallState, StoredCall

CALL_FORMAT = 2
FUNCTION_HEADER = "$function"
"""Holds `StoredCall.function`. Unlike the arguments, headers are read when calls are listed."""

_from_json = json.JSONDecoder().decode
_sequence = itertools.count(int.from_bytes(os.urandom(3)))
_STATE_NUMBERS = ("tick", "failed_attempts", "deaths", "misfit_since", "resume_at", "last_tick")
_OPTIONAL_STATE: dict[str, Any] = {
    "excused": bool,
    "has_begun": bool,
    "attempts_made": int,
    "first_tick": int,
}
_BEFORE_HEADERS = '{"headers":'


class DamagedCall(Exception):
    """The error for a row that cannot be decoded. Its message holds nothing of the arguments."""


def new_id(now: Micros) -> str:
    """Make 32 unique characters, which begin with the time and sort after this process's last."""
    return f"{max(now, 0) // 1000:011x}{next(_sequence) % 16**7:07x}{os.urandom(7).hex()}"


def made_at(revision: str) -> datetime | None:
    """Return when an id was made, to the millisecond."""
    with suppress(ValueError):
        return as_datetime_if_possible(int(revision[:11], 16) * 1000)
    return None


def is_made_here_since(earlier: str, revision: str, now: Micros) -> bool:
    """Tell whether this process made an id after `earlier`. Another's clock may be ahead."""
    if revision <= earlier or revision > (latest := new_id(now)):
        return False
    return earlier[11:18] < revision[11:18] < latest[11:18]


def is_of_later_release(row: CallRow) -> bool:
    """Tell whether a row has a format that this release cannot read."""
    return row.format > CALL_FORMAT and row.format not in LANES


def priority_of(row: CallRow) -> int:
    """Return a call's priority."""
    return row.lane and row.lane - PRIORITY_ZERO


def encode_arguments(
    args: tuple[object, ...], kwargs: Mapping[str, object], priority: int, what: str
) -> tuple[int, str]:
    """Return a row's `format` and `args`. Raise unless each value would come back as it is."""
    writer, by_position, by_name = ValueWriter(), [], {}
    subject: int | str = 0
    try:
        for subject, value in enumerate(args, 1):  # noqa: B007  The error names the subject.
            by_position.append(writer.convert(value))
        for subject, value in kwargs.items():
            by_name[subject] = writer.convert(value)
        subject = 0
        if kwargs or priority or writer.has_new_types:
            text = writer.text([by_position, list(by_name.items())])
            return PRIORITY_ZERO + priority if priority else CALL_FORMAT, text
        if writer.has_wrapped_dicts:  # Format 1 has no tags, so its dicts are as they were given.
            by_position = read_values(json.dumps(by_position))
        return 1, writer.text(by_position)
    except CannotStore as error:
        if isinstance(error, TooLarge):
            fault = f"the arguments take {error}"
        else:
            fault = f"{f'argument {subject!r}' if subject else 'an argument'} is or holds {error}"
    raise SchedulerConfigurationError(f"{what} {fault}.")


def encode_schedule(timing: Timing) -> str:
    """Write how a call repeats. The same schedule always gives the same text."""
    if isinstance(repetition := timing.repetition, Cron):
        text, dialect = repetition.expression.text.upper(), repetition.expression.dialect
        return to_json({"cron": text, "dialect": dialect, "zone": timing.zone_name})
    return to_json({"every": repetition.period}) if repetition else ""


def decode_call(row: CallRow, *, with_args: bool = True) -> StoredCall:
    """Read a row of a format that this release knows."""
    part = "arguments"
    try:
        args, kwargs = decode_arguments(row) if with_args else ((), {})
        part = "schedule"
        schedule = _decode_schedule(row.schedule) if row.schedule else None
        part = "state"
        state = decode_state(row.state)
        part = "headers"
        headers = _decode_headers(row.state, state) if row.state else {}
        function = take(headers, FUNCTION_HEADER, str) if FUNCTION_HEADER in headers else None
        part = "due time"
        stored_number(row.due)
    except DAMAGED:
        pass  # Raised below, as a JSON error holds the whole text.
    else:
        repetition, unknown = (None, schedule) if isinstance(schedule, str) else (schedule, None)
        timing = (repetition, row.end_at, row.due, row.extra_runs)
        return StoredCall(row.key, args, *timing, state, unknown, kwargs, headers, function)
    raise DamagedCall(f"Its row in the store is damaged: the {part} cannot be read.")


def decode_arguments(row: CallRow) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Read what `encode_arguments` wrote."""
    args, keywords = read_values(row.args) if row.format > 1 else (_from_json(row.args), ())
    if type(args) is not list or (keywords and any(type(name) is not str for name, _ in keywords)):
        raise TypeError
    return tuple(args), dict(keywords)


def _decode_headers(text: str, state: CallState) -> dict[str, Any]:
    line, newline, _ = text.partition("\n")
    if newline:
        return dict(read_values(line.removeprefix(_BEFORE_HEADERS).removesuffix(",")))
    # Release fda48e7 has written the state again, on one line.
    return dict(
        read_values(to_json(state.unknown["headers"])) if "headers" in state.unknown else ()
    )


@functools.lru_cache(maxsize=256)
def _decode_schedule(text: str) -> Cron | FixedRate | str:
    """Read how a call repeats or, if only another process can follow that, say why."""
    fields = json.loads(text)
    if "cron" in fields:
        cron, dialect = take(fields, "cron", str), take(fields, "dialect", str)
        zone = take(fields, "zone", str | None)
        try:
            return Cron(
                CronExpression(cron, dialect=dialect), NEVER, stored_zone(zone, "Its time zone")
            )
        except SchedulerError as error:
            return str(error).rstrip(".")
    if stored_number(fields["every"]) <= 0:
        raise ValueError
    return FixedRate(fields["every"], "catch_up")


def encode_state(state: CallState | None) -> str:
    """Write what a call's runs have left behind. The store adds the call's line of headers."""
    if state is None:
        return ""
    numbers = {name: getattr(state, name) for name in _STATE_NUMBERS}
    optional = {name: value for name in _OPTIONAL_STATE if (value := getattr(state, name))}
    if state.earlier_runs:
        optional["earlier_runs"] = list(map(run_to_json, state.earlier_runs))
    last_run = state.last_run and run_to_json(state.last_run)
    return to_json({**state.unknown, **numbers, "last_run": last_run, **optional})


_FRESH_STATE = encode_state(CallState())


def first_state(headers: str) -> str:
    """Return the state of a new call, given its headers as JSON."""
    return f"{_BEFORE_HEADERS}{headers},\n{_FRESH_STATE[1:]}" if headers else ""


def without_headers(state: str) -> str:
    """Return a stored state as `encode_state` wrote it."""
    _, newline, rest = state.partition("\n")
    return "{" + rest if newline else state


def has_state(row: CallRow) -> bool:
    """Tell whether anything but its headers has been written to a call's state."""
    return without_headers(row.state) not in ("", _FRESH_STATE)


def failed_attempt(row: CallRow) -> FinishedRun | None:
    """Return the attempt for which a call is being retried, if it is."""
    with suppress(*DAMAGED):
        if row.args and row.phase != FAILED and (state := decode_state(row.state)).failed_attempts:
            return state.last_run if state.last_run and state.last_run.failed else None
    return None


def state_after_move(row: CallRow, due: Micros) -> str:
    """Return the new state of a repeating call whose unfinished run is moved, or else ""."""
    with suppress(*DAMAGED):
        state = decode_state(row.state)
        if row.schedule and state.tick is not None and state.resume_at is None:
            # Its later ticks follow this one.
            moved = attrs.evolve(state, tick=due, first_tick=state.first_tick or state.tick)
            return encode_state(moved)
    return ""


def with_state(row: CallRow, **changes: bool | Micros) -> CallRow:
    """Return a row with some fields of its state changed. A damaged state raises."""
    state = attrs.evolve(decode_state(row.state), **changes)  # type: ignore[arg-type]
    return row._replace(state=encode_state(state))


def decode_state(text: str) -> CallState:
    """Read what `encode_state` wrote."""
    if not text:
        return CallState()
    fields = json.loads(without_headers(text))
    if "\n" in text:
        fields.pop("headers", None)  # The line of headers has replaced these.
    numbers = {
        name: stored_number(n) for name in _STATE_NUMBERS if (n := fields.pop(name)) is not None
    }
    as_datetime(numbers.get("tick", 0))  # An out-of-range time raises now, not when displayed.
    last_run = None if (run := fields.pop("last_run")) is None else run_from_json(run)
    if last_run:
        run_record("", last_run)  # A run that cannot be displayed raises now.
    optional = {name: kind(fields.pop(name, 0)) for name, kind in _OPTIONAL_STATE.items()}
    optional["earlier_runs"] = tuple(map(run_from_json, fields.pop("earlier_runs", ())))
    return CallState(**numbers, **optional, last_run=last_run, unknown=fields)


def stored_number(value: Any) -> Any:
    """Check that a stored count or time is one, and return it."""
    if not (isinstance(value, int) and 0 <= value <= NEVER):
        raise ValueError
    return value
