"""The SQL and the errors of PostgreSQL."""

from collections.abc import Sequence
from typing import ClassVar

from ..session import NAME, REPLAN, Query, SetQuery, Statement, as_json
from .base import CHOSEN_PHASE, IN_ORDER, Dialect, Failure

_TEXT_VALUES = {"task", "key", "token", "revision", "state"}


class PostgreSQL(Dialect):
    """PostgreSQL's dialect.

    The table of calls is often empty when it is analyzed, and then every plan looks equally cheap.
    So the statements that run for each call leave the planner one way only: each asks for the order
    of the index that it needs, the session forbids sorting, and a change finds its rows by `ctid`.
    """

    name = "postgresql"
    # With `key = $key` the planner would drop the order as redundant.
    one_call = "task = $task AND key BETWEEN $key AND $key ORDER BY key LIMIT 1"
    by_key_prefix = REPLAN
    newline_in = "strpos({}, chr(10))"
    find_schema = """SELECT coalesce(
        (SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = to_regclass($1)),
        quote_ident(current_schema()))"""
    _failures: ClassVar = {
        "42P01": Failure.NO_TABLE,
        "42501": Failure.NO_PRIVILEGE,
        "55P03": Failure.LOCK_TIMEOUT,
        "40P01": Failure.DEADLOCK,
        "53100": Failure.FULL,
        **dict.fromkeys(("23505", "42P07", "42710"), Failure.CREATED_ELSEWHERE),
    }

    def change_call(self, change: str, where: str) -> Query:
        return self._change_each(change, f"{where} AND {self.one_call}", "1")

    def take(self, assignments: str, phase: str, where: str, columns: str) -> Query:
        change = f"UPDATE katalyst_calls SET {assignments}"
        # `OFFSET 0` keeps the planner from copying the expression to each place that uses it.
        choice = f"LATERAL (SELECT {phase} AS {CHOSEN_PHASE} OFFSET 0) AS choice,"
        return self._change_each(change, f"{where} {IN_ORDER} LIMIT $limit", columns, choice)

    def for_tasks(self, select: str, tasks: Sequence[str]) -> list[Statement]:
        # The text is the same for any tasks. A server keeps, or behind a pooler redoes, each plan.
        sql = f"""SELECT n - 1, found.*
            FROM json_array_elements_text($1::json) WITH ORDINALITY AS given (given_task, n),
            LATERAL (SELECT {select.replace("$task", "given_task")}) AS found"""
        return [(sql, [as_json(tasks)])]

    def _change_each(self, change: str, selection: str, columns: str, before: str = "") -> Query:
        names = list(dict.fromkeys(NAME.findall(f"{change} {selection} {before}")))
        types = ", ".join(
            f'"{name}" {"text" if name in _TEXT_VALUES else "bigint"}' for name in names
        )
        renamed = ", ".join(f'"{name}" AS given_{name}' for name in names)
        sql = f"""{change} {"USING" if change.startswith("DELETE") else "FROM"}
            (SELECT n, {renamed} FROM json_to_recordset($1::json) AS s (n int, {types})) AS given,
            {before} LATERAL (SELECT tableoid AS table_id, ctid AS row_id FROM katalyst_calls
                WHERE {selection} {self.skip_locked}) AS chosen
            WHERE ctid = row_id AND tableoid = table_id RETURNING n, {columns}"""
        return SetQuery(NAME.sub(r"given_\1", sql), names)

    def _code_of(self, error: BaseException) -> object:
        fields = next(iter(error.args), None)  # pg8000 gives a dict.
        code = fields.get("C") if isinstance(fields, dict) else None
        return code or getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)
