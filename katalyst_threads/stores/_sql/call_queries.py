"""The SQL for the table of calls, written once for every dialect."""

import functools
from operator import attrgetter

from ..._base.time import NEVER
from .._calls import (
    ARGS_NOT_READ,
    BEGINNING,
    CANCELLED,
    CANCELLING,
    FAILED,
    KEPT_PHASES,
    LANES,
    MOST_COUNTED,
    MOST_RUNNING,
    PHASES,
    PRIORITY_ZERO,
    RUNNING,
    SUCCEEDED,
    WAITING,
    CallRow,
)
from .dialects import CHOSEN_PHASE, KEEPS, THE_CALL, Dialect
from .session import Query, Value, placeholders

_PUT_AS_GIVEN = ("key", "format", "args", "schedule", "end_at", "revision", "due")
_values_as_given = attrgetter(*_PUT_AS_GIVEN)
_COLUMNS = ", ".join(CallRow._fields)
_IS_LANE = f"BETWEEN {LANES[0]} AND {LANES[-1]}"
_OWN_LANE = f"CASE WHEN format {_IS_LANE} THEN format ELSE {WAITING} END"
_IS_OURS = "token = $token AND wake <= $latest_lease_end"
_IS_OVER = """(args = ''
    OR (revision = $revision AND end_at < $tick AND extra_runs <= $extra_runs_served))"""

# MySQL lets an assignment see those before it, so each column is set after all that read it.
_RUN_NOW = f"""UPDATE katalyst_calls SET
        extra_runs = CASE WHEN schedule <> '' AND phase <> {FAILED} THEN extra_runs + 1 ELSE 0 END,
        due = CASE WHEN phase = {FAILED} OR (schedule = '' AND started = 0) THEN $now ELSE due END,
        wake = CASE WHEN phase = {RUNNING} OR (phase <> {FAILED} AND wake < $now)
            THEN wake ELSE $now END,
        phase = CASE WHEN phase = {RUNNING} THEN {RUNNING} ELSE {_OWN_LANE} END
    WHERE {THE_CALL} AND args <> '' AND (phase <> {FAILED} OR wake > $now)"""
_CLAIM = f"""started = $now - CASE WHEN format > 1 AND wake > due THEN 1 ELSE 0 END,
    phase = {RUNNING}, token = $token, wake = $until"""


class CallQueries:
    """The SQL for calls in one dialect."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._table = f"katalyst_calls {dialect.by_time}"
        self._highest_lane = f"""(SELECT phase FROM {self._table}
            WHERE phase {_IS_LANE} ORDER BY phase DESC LIMIT 1)"""
        self.put = functools.cache(self._put)
        self._add_changes_by_key()
        self._add_reads()
        self._add_claims()
        delete_some = functools.partial(dialect.delete_some, "katalyst_calls", "task, key")
        expired = "phase = $phase AND task = $task AND wake <= $now ORDER BY wake"
        self.purge = self._query(dialect.by_key_prefix + delete_some(expired))
        self.clear = self._query(delete_some("task = $task"))

    def delete_unscheduled(self, count: int) -> str:
        """Return SQL that deletes the emptied rows of the task `$1` with these many keys."""
        return self._dialect.by_key_prefix + self._dialect.quote(
            f"""DELETE FROM katalyst_calls WHERE task = $1 AND key IN ({placeholders(count, 2)})
                AND phase <> {RUNNING}"""
        )

    def summary(self, phases: tuple[int, ...], counting: bool) -> str:
        """Return the columns for the first `wake` of each phase and, if `counting`, its count."""
        rows = f"SELECT wake {self._in_phase('{}', '{}')}"
        columns = [f"COALESCE(({rows.format(each, 1)}), {NEVER})" for each in phases]
        if counting:
            columns += [
                f"(SELECT count(*) FROM ({rows.format(each, MOST_COUNTED)}) AS found)"
                for each in phases
            ]
        return ", ".join(columns)

    def _add_changes_by_key(self) -> None:
        dialect = self._dialect

        def by_key(sql: str) -> Query:
            return self._query(dialect.by_key_prefix + sql)

        self.lock = by_key(dialect.lock_call(_COLUMNS))
        self.empty_if_running = by_key(f"""UPDATE katalyst_calls SET args = '', started = 0,
            extra_runs = 0 WHERE {THE_CALL} AND phase = {RUNNING}""")
        self.cancel = by_key(f"""UPDATE katalyst_calls SET args = '', started = 0, due = $due,
                state = $state, extra_runs = {CANCELLING},
                wake = CASE WHEN phase = {RUNNING} THEN wake ELSE $due END,
                phase = CASE WHEN phase = {RUNNING} THEN {RUNNING} ELSE {CANCELLED} END
            WHERE {THE_CALL} AND revision = $revision AND args <> ''""")
        self.delete_unless_running = by_key(
            dialect.change(
                f"DELETE FROM katalyst_calls WHERE {THE_CALL} AND phase <> {RUNNING}", _COLUMNS
            )
        )
        self.run_now = by_key(dialect.change(_RUN_NOW))
        is_as_read = f"phase = {FAILED} AND revision = $revision AND wake = $wake"
        self.delete_failed = dialect.change_call("DELETE FROM katalyst_calls", is_as_read)
        self.revive_failed = dialect.change_call(
            f"""UPDATE katalyst_calls
                SET extra_runs = 0, due = $due, wake = $due, phase = {_OWN_LANE}""",
            is_as_read,
        )
        # `state` comes before `due`, because in MySQL each assignment sees the earlier ones.
        self.reschedule = by_key(f"""UPDATE katalyst_calls SET
                state = CASE WHEN $state <> '' AND revision = $revision AND due = $old_due
                    THEN {self._state_under_own_headers()} ELSE state END,
                due = $due,
                wake = CASE WHEN phase = {RUNNING} OR (extra_runs > 0 AND wake < $due)
                    THEN wake ELSE $due END
            WHERE {THE_CALL} AND args <> '' AND phase <> {FAILED} AND started = 0
                AND end_at >= $due""")

    def _add_reads(self) -> None:
        dialect, not_read = self._dialect, f"'{ARGS_NOT_READ}'"

        def page(args: str, state: str = "state") -> Query:
            return self._query(f"""SELECT {_with_args(args, state)} FROM {self._table}
                WHERE phase = $phase AND task = $task AND {dialect.after_position()}
                ORDER BY wake, revision LIMIT $limit""")

        # Only a claimed row that has not started can have been emptied.
        unless_emptied = f"CASE WHEN started = 0 AND args = '' THEN '' ELSE {not_read} END"
        self.get = self._query(f"SELECT {_COLUMNS} FROM katalyst_calls WHERE {dialect.one_call}")
        is_kept = f"phase IN {KEPT_PHASES}"
        peeked = _with_args(
            f"CASE WHEN {is_kept} OR (phase = {RUNNING} AND started = 0 AND args = '') THEN '' "
            f"ELSE {not_read} END",
            f"CASE WHEN {is_kept} THEN '' ELSE state END",
        )
        self.peek = self._query(f"SELECT {peeked} FROM katalyst_calls WHERE {dialect.one_call}")
        is_long = " OR ".join(f"{dialect.length}({e}) > $longest_args" for e in ("args", "state"))
        self.page = page(
            f"CASE WHEN {is_long} THEN {not_read} ELSE args END",
            f"CASE WHEN {is_long} THEN '' ELSE state END",
        )
        self.page_without_args, self.running_page = page(not_read), page(unless_emptied)
        self.running = dialect.quote(
            f"claimed.* FROM (SELECT {_with_args(unless_emptied)} "
            f"{self._in_phase(RUNNING, MOST_RUNNING)}) claimed"
        )
        self.surveys = {
            counting: f"{self.summary(tuple(PHASES), counting)}, {self._highest_lane}"
            for counting in (False, True)
        }
        has_rows = f"SELECT wake FROM {self._table} WHERE phase = lane ORDER BY task, wake LIMIT 1"
        self.lanes = f"""SELECT lane FROM
            ({self._with_lanes()} SELECT lane FROM lanes WHERE ({has_rows}) IS NOT NULL) AS used"""

    def _add_claims(self) -> None:
        dialect = self._dialect

        def after_start(phase: str) -> str:
            wake = f"CASE WHEN {phase} = {WAITING} THEN $wake ELSE {BEGINNING.wake + 1} END"
            return dialect.after_position(True, wake)

        is_due = f"phase = {CHOSEN_PHASE} AND task = $task AND wake <= $now"
        self.take = dialect.take(
            _CLAIM,
            f"CASE WHEN {self._highest_lane} IS NULL THEN {WAITING} END",
            f"{is_due} AND {dialect.after_position(or_at=True)}",
            _COLUMNS,
        )
        phase = f"CASE WHEN lane = {PRIORITY_ZERO} THEN {WAITING} ELSE lane END"
        self.take_by_priority = dialect.take(
            _CLAIM,
            f"""({self._with_lanes()} SELECT {phase} FROM lanes
                WHERE {dialect.has_due_row(phase, after_start(phase))} LIMIT 1)""",
            f"{is_due} AND {after_start(CHOSEN_PHASE)}",
            _COLUMNS,
        )
        self.take_one = dialect.change_call(
            f"UPDATE katalyst_calls SET {_CLAIM}", f"phase = {_OWN_LANE} AND revision = $revision"
        )
        self.finish_by_deleting = dialect.change_call(
            "DELETE FROM katalyst_calls",
            f"{_IS_OURS} AND {_IS_OVER} AND extra_runs <> {CANCELLING}",
        )
        self.finish_cancelled = dialect.change_call(
            f"UPDATE katalyst_calls SET token = '', phase = {CANCELLED}, wake = due",
            f"{_IS_OURS} AND extra_runs = {CANCELLING}",
        )
        self.finish = dialect.change_call(
            self._finish(),
            f"{_IS_OURS} AND NOT {_IS_OVER} AND (revision <> $revision OR $phase <= {FAILED})",
        )
        self.finish_by_keeping = dialect.change_call(
            """UPDATE katalyst_calls SET args = '', token = '', started = 0,
                phase = $phase, due = $due, wake = $due, state = $state""",
            f"{_IS_OURS} AND revision = $revision AND (args <> '' OR extra_runs = {CANCELLING})",
        )
        self.renew = dialect.change_call(
            "UPDATE katalyst_calls SET wake = $until", "token = $token"
        )
        self.set_state = dialect.change_call(
            f"UPDATE katalyst_calls SET state = {self._state_under_own_headers()}",
            "token = $token AND revision = $revision AND args <> ''",
        )

    def _finish(self) -> str:
        return f"""UPDATE katalyst_calls SET token = '', started = 0,
            wake = CASE
                WHEN revision <> $revision THEN CASE WHEN extra_runs > 0 THEN $now ELSE due END
                WHEN extra_runs > $extra_runs_served THEN $wake_for_extra_run ELSE $next_wake END,
            phase = CASE WHEN revision = $revision AND $phase <> {WAITING} THEN $phase
                ELSE {_OWN_LANE} END,
            due = CASE WHEN revision = $revision THEN $due ELSE due END,
            state = CASE WHEN revision = $revision THEN {self._state_under_own_headers()}
                ELSE state END,
            extra_runs = extra_runs
                - CASE WHEN revision = $revision THEN $extra_runs_served ELSE 0 END"""

    def _put(self, count: int, repeating: bool, replace: bool, once: bool) -> str:
        """Return the upsert of `count` calls. It takes their `put_values`, and then `once_at`."""
        columns = ("task", *_PUT_AS_GIVEN, "phase", "wake", "state")
        rows = ", ".join(
            f"({placeholders(len(columns), first)}, '', 0, 0)"
            for first in range(1, count * len(columns), len(columns))
        )
        changes = {name: f"excluded.{name}" for name in ("format", "args", "schedule", "end_at")}
        for name in ("revision", "due", "started", "extra_runs"):
            changes[name] = f"CASE WHEN {KEEPS} THEN old.{name} ELSE excluded.{name} END"
        changes |= {
            "state": f"CASE WHEN {KEEPS} THEN {self._state_under_new_headers()} "
            "ELSE excluded.state END",
            "wake": f"CASE WHEN old.phase = {RUNNING} OR {KEEPS} THEN old.wake "
            "ELSE excluded.wake END",
            "phase": f"CASE WHEN old.phase = {RUNNING} THEN {RUNNING} ELSE excluded.phase END",
        }
        is_live = f"old.phase <> {FAILED} AND old.args <> ''"
        applies = "old.revision <> excluded.revision" + f" AND NOT ({is_live})" * (not replace)
        if once:
            applies += (
                f" AND NOT (old.phase = {SUCCEEDED} AND old.wake > ${count * len(columns) + 1})"
                f" AND NOT (old.phase = {RUNNING} AND old.extra_runs = {CANCELLING})"
            )
        upsert = self._dialect.upsert(
            f"({', '.join(columns)}, token, started, extra_runs) VALUES {rows}",
            changes,
            applies,
            keeps=f"(old.schedule = excluded.schedule AND {is_live})" if repeating else "FALSE",
        )
        # A server would keep the plan of a long statement, and need it too seldom.
        return self._dialect.by_key_prefix * (count > 1) + self._dialect.quote(upsert)

    def _state_under_own_headers(self) -> str:
        """Return `$state`, with the row's line of headers in place of its opening brace."""
        newline = self._dialect.newline_in.format("state")
        joined = self._dialect.joined.format(f"substr(state, 1, {newline})", "substr($state, 2)")
        return f"CASE WHEN {newline} = 0 THEN $state WHEN $state = '' THEN state ELSE {joined} END"

    def _state_under_new_headers(self) -> str:
        """Return the state of the row that is there, with the new row's line of headers."""
        old, new = (self._dialect.newline_in.format(f"{e}.state") for e in ("old", "excluded"))
        joined = self._dialect.joined.format(
            f"CASE WHEN {new} = 0 THEN '{{' ELSE substr(excluded.state, 1, {new}) END",
            f"substr(old.state, {self._dialect.greatest}({old}, 1) + 1)",
        )
        return f"""CASE WHEN old.state = '' THEN excluded.state
            WHEN {old} + {new} = 0 THEN old.state ELSE {joined} END"""

    def _with_lanes(self) -> str:
        """Define the table `lanes`, with `PRIORITY_ZERO` and all lanes in use, highest first."""
        first = f"{self._dialect.greatest}(COALESCE({self._highest_lane}, 0), {PRIORITY_ZERO})"
        return f"""WITH RECURSIVE lanes (lane) AS (SELECT {first} UNION ALL
            SELECT {self._dialect.lane_below()} FROM lanes WHERE lane > {LANES[0]})"""

    def _in_phase(self, phase: object, limit: object) -> str:
        return (
            f"FROM {self._table} WHERE phase = {phase} AND task = $task ORDER BY wake LIMIT {limit}"
        )

    def _query(self, sql: str) -> Query:
        return Query(self._dialect.quote(sql))


queries_of = functools.cache(CallQueries)


def put_values(task: str, row: CallRow) -> tuple[Value, ...]:
    """Return a call's values for `CallQueries.put`."""
    return (task, *_values_as_given(row), row.lane, row.due, row.state)


def _with_args(args: str, state: str = "state") -> str:
    """Return a row's columns, with these expressions for two of them."""
    given = {"args": f"{args} AS args", "state": f"{state} AS state"}
    return ", ".join(given.get(name, name) for name in CallRow._fields)
