"""Status as people and programs read it: what the page, the JSON and the commands share."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta

import attrs

from .._base.errors import SchedulerConfigurationError, show
from .._base.time import format_approximate, micros
from .._base.zones import Zone
from .._cron.expression import CronExpression
from .._jobs.reports import Call, JobStatus, ProcessStatus, RunRecord


def as_json(status: JobStatus | Call | RunRecord | ProcessStatus) -> dict[str, object]:
    """Return instants in ISO 8601 and durations in seconds. A call's arguments are left out."""

    def plain(owner: object, field: object, value: object) -> object:
        if isinstance(value, datetime):
            return value.isoformat()
        if isinstance(value, timedelta):
            return value.total_seconds()
        if isinstance(value, CronExpression):
            return value.text
        return sorted(value) if isinstance(value, frozenset) else value

    return attrs.asdict(status, filter=lambda field, _: bool(field.repr), value_serializer=plain)


def format_datetime(moment: datetime, zone: Zone) -> str:
    """Write an instant as the zone's clock shows it."""
    return moment.astimezone(zone).strftime("%a %Y-%m-%d %H:%M:%S %Z")


def describe_tick(run: RunRecord, zone: Zone) -> str:
    """Say which tick a job's run was for, and whether it was manual."""
    tick = format_datetime(run.scheduled_at, zone)
    return f"{tick} (manual)" if run.manual else tick


def format_timedelta(duration: timedelta) -> str:
    """Write a measured duration."""
    return format_approximate(micros(duration))


def format_relative(moment: datetime, now: datetime) -> str:
    """Write how far off an instant is, to the second at most."""
    seconds = round((moment - now).total_seconds())
    text = format_timedelta(timedelta(seconds=abs(seconds)))
    return f"in {text}" if seconds > 0 else f"{text} ago" if seconds else "now"


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Align rows of cells in columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def counted(number: int, singular: str, plural: str | None = None) -> str:
    """Write a number with its noun: `1 run`, `2 runs`."""
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"


def printable(text: str) -> str:
    """Write control characters, newlines included, as escapes, so that no terminal obeys them."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def printable_table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Align cells that may hold users' text, with one line for each row."""
    return table([[printable(cell) for cell in row] for row in rows])


def parse_time(text: str, what: str) -> datetime:
    """Read a date or a time as a person has typed it. Without an offset it is naive."""
    with suppress(ValueError):
        moment = datetime.fromisoformat(" ".join(text.upper().split()).replace(" UTC", "Z"))
        if 1900 <= moment.year <= 9000:
            return moment
    raise SchedulerConfigurationError(
        f"{what} {show(text)} is no ISO date or time in the years 1900 to 9000. Write 2027-03-26 "
        "or 2027-03-26T14:30."
    )
