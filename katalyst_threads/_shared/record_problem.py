"""Why one job's record cannot be used, although its store answers."""

from .._base.time import SECOND, Micros
from .._rules.record import Record
from .document import Document

_LOCKED_TOO_LONG = SECOND // 2


def record_problem(job: str, document: Document[Record], now: Micros) -> str | None:
    """Give the sentence for health and the log, if any. `now` is on the monotonic clock."""
    why, locked_since = document.damage, document.locked_since
    if not why and locked_since is not None and now - locked_since > _LOCKED_TOO_LONG:
        why = (
            "another connection's open transaction has locked its row in the store. "
            "Commit that transaction, or roll it back."
        )
    return why and f'Job "{job}" cannot run: {why}'
