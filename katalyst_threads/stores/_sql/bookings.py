"""Booking time under a rate limit, in one statement on a row of `katalyst_jobs`."""

from ..._base.time import Micros
from .._store import Booking
from .dialects import Dialect
from .session import Query, Rows, Statement

_OFFSET = 10**18
"""The row's version is this plus the time. Times then compare as text, and damage is no number."""


def booking_statement(dialect: Dialect, booking: Booking) -> Statement:
    """Return the statement that makes a booking, and returns the row's version and text."""
    version = "katalyst_jobs.version"
    is_refused = f"{version} > $latest_start AND {version} <= $latest_valid"
    extended = dialect.sum_as_text.format(version, "$length")
    sql = dialect.upsert_record(
        "VALUES ($key, $end_if_free, $text)",
        f"""record = CASE WHEN {is_refused} THEN katalyst_jobs.record ELSE $text END,
        version = CASE WHEN {is_refused} THEN {version}
            WHEN {version} BETWEEN $now AND $latest_start THEN {extended}
            ELSE $end_if_free END""",
    )
    times = {name: getattr(booking, name) for name in ("now", "latest_start", "latest_valid")}
    times["end_if_free"] = booking.now + booking.length
    values = booking._asdict() | {name: str(_OFFSET + time) for name, time in times.items()}
    return Query(dialect.quote(sql)).bind(values)


def booking_result(booking: Booking, rows: Rows) -> tuple[bool, Micros]:
    """Return what `Connection.book` does, given the rows of the statement."""
    ((version, text),) = rows
    return text == booking.text, int(version) - _OFFSET
