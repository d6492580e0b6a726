"""The entries of the long history, and the rows that stores hold for them: format 1."""

import itertools
import zlib

from .._base.errors import SchedulerConfigurationError
from .._rules.record import FinishedRun, Outcome
from .._shared.json_format import Fields, dump, load_unless_damaged, take
from ..stores._runs import RunRow

# A row has the other fields in columns, and leaves out those of these that have their defaults.
_OPTIONAL = {
    "error": (str | None, None),
    "process": (str | None, None),
    "traceback": (str | None, None),
    "attempt": (int, 1),
    "manual": (bool, False),
    "function": (str | None, None),
}
_sequence = itertools.count(1)


def encode_entry(job_key: str, run: FinishedRun, writer: str) -> RunRow:
    """Return an entry's row. `writer` is 8 hexadecimal digits that no other process has."""
    details: Fields = {"number": run.number, "scheduled": run.scheduled, "duration": run.duration}
    for name, (_, default) in _OPTIONAL.items():
        if (value := getattr(run, name)) != default:
            details[name] = value
    key = run.key or ""
    if run.outcome is Outcome.LOST:
        run_id = f"{0:08x}{zlib.crc32(key.encode()):08x}"
    else:  # This orders the entries that start in the same microsecond.
        run_id = f"{next(_sequence) % 16**8:08x}{writer}"
    return RunRow(job_key, run.started, run_id, key, run.outcome.value, dump(details))


def decode_entry(row: RunRow) -> FinishedRun | None:
    """Read a row, or return `None` if it is damaged or of a newer format."""

    def read(fields: Fields) -> FinishedRun:
        number, scheduled, span = (
            take(fields, e, int) for e in ("number", "scheduled", "duration")
        )
        optional = {name: take(fields, name, *each) for name, each in _OPTIONAL.items()}
        outcome, key = Outcome(row.outcome), row.key or None
        return FinishedRun(number, scheduled, row.started, span, outcome, key=key, **optional)

    try:
        return load_unless_damaged(row.details, read)
    except SchedulerConfigurationError:
        return None
