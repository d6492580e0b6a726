"""The table of the long history on a SQL database."""

import functools
from collections.abc import Sequence
from itertools import chain
from typing import Any

from ..._base.time import Micros
from .._runs import MOST_DELETED, RunFilter, RunRow
from .dialects import Dialect
from .encoding import NarrowEncoding
from .session import Query, Rows, Run, for_statements, placeholders

_COLUMNS = ", ".join(RunRow._fields)


class SQLRuns:
    """The `RunTable` of a SQL database. `create` makes a missing table, and `run` does not."""

    def __init__(
        self, create: Run, run: Run, dialect: Dialect, encoding: NarrowEncoding | None
    ) -> None:
        self._create = create
        self._run = run
        self._dialect = dialect
        self._encoding = encoding

    def add(self, rows: Sequence[RunRow]) -> None:
        if self._encoding:
            rows = [each for each in rows if self._encoding.can_store(each.job + each.key)]
        batches = for_statements(rows, lambda row: len(row.details))
        statements: list[Any] = [(_insert(self._dialect, len(e)), [*chain(*e)]) for e in batches]
        if statements:
            self._create(statements)

    def page(self, wanted: RunFilter, limit: int) -> list[RunRow]:
        filters = [name for name in ("key", "outcome") if getattr(wanted, name) is not None]
        index = self._dialect.runs_by(filters[0] if filters else None)
        rows = self._query(
            f"""SELECT {_COLUMNS} FROM katalyst_runs {index}
                WHERE job = $job {"".join(f"AND {name} = ${name} " for name in filters)}
                AND started >= $since AND started <= $started AND (started < $started OR id < $id)
                ORDER BY started DESC, id DESC LIMIT $limit""",
            **wanted._asdict(),
            started=wanted.before[0],
            id=wanted.before[1],
            limit=limit,
        )
        return [RunRow(str(job), int(started), *map(str, rest)) for job, started, *rest in rows]

    def started_of(self, job: str, newer: int) -> Micros | None:
        return self._started_at_offset(job, "ORDER BY started DESC", newer)

    def delete_before(self, job: str, before: Micros) -> bool:
        last = self._started_at_offset(
            job, "AND started < $before ORDER BY started", MOST_DELETED, before=before
        )
        through = before - 1 if last is None else last
        delete = "DELETE FROM katalyst_runs WHERE job = $job AND started <= $through"
        self._query(delete, job=job, through=through)
        return last is not None

    def jobs(self, prefix: str) -> list[str]:
        sql = self._dialect.list_tasks.replace("katalyst_calls", "katalyst_runs")
        (rows,) = self._run([(sql.replace("task", "job"), ())])
        return [job for (job,) in rows if str(job).startswith(prefix)]

    def _started_at_offset(self, job: str, order: str, offset: int, **values: int) -> Micros | None:
        rows = self._query(
            f"""SELECT started FROM katalyst_runs {self._dialect.runs_by(None)}
                WHERE job = $job {order} LIMIT 1 OFFSET {offset}""",
            job=job,
            **values,
        )
        return int(rows[0][0]) if rows else None

    def _query(self, sql: str, **values: object) -> Rows:
        texts = "".join(each for each in values.values() if isinstance(each, str))
        if self._encoding and not self._encoding.can_store(texts):
            return []
        query = Query(self._dialect.quote(self._dialect.by_key_prefix + sql))
        return self._run([query.bind(values)])[0]


@functools.cache
def _insert(dialect: Dialect, count: int) -> str:
    width = len(RunRow._fields)
    rows = ", ".join(f"({placeholders(width, first)})" for first in range(1, count * width, width))
    insert = f"INSERT INTO katalyst_runs ({_COLUMNS}) VALUES {rows} {dialect.unless_there}"
    return dialect.by_key_prefix + dialect.quote(insert)
