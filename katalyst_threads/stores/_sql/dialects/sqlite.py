"""The SQL and the errors of SQLite."""

from typing import ClassVar

from ..session import Query, RepeatedQuery
from .base import CHOSEN_PHASE, IN_ORDER, THE_CALL, Dialect, Failure


class SQLite(Dialect):
    """SQLite's dialect. It has one writer at a time, so no row is ever locked."""

    name = "sqlite"
    skip_locked = ""
    greatest, length = "max", "length"
    _failures: ClassVar = {
        "no such table": Failure.NO_TABLE,
        "database or disk is full": Failure.FULL,
    }

    def runs_by(self, column: str | None) -> str:
        return f"INDEXED BY katalyst_runs_by_{column}" if column else ""

    def change(self, statement: str, columns: str = "1") -> str:
        return statement if columns == "1" else super().change(statement, columns)

    def change_call(self, change: str, where: str) -> Query:
        return Query(f"{change} WHERE {THE_CALL} AND {where}")

    def take(self, assignments: str, phase: str, where: str, columns: str) -> Query:
        where = where.replace(CHOSEN_PHASE, f"({phase})")
        # `rowid IN (...)` would build a temporary table, which triples the cost of a claim.
        return RepeatedQuery(f"""UPDATE katalyst_calls SET {assignments} WHERE rowid = (
            SELECT rowid FROM katalyst_calls WHERE {where} {IN_ORDER} LIMIT 1)
            RETURNING {columns}""")

    def _code_of(self, error: BaseException) -> object:
        return str(error).partition(":")[0]
