"""The calls of tasks in Redis: a hash for each call, and a sorted set for each phase.

Lua's numbers and a sorted set's scores cannot hold every time exactly. So times are 19 digits of
text, and a set's members, which all have the score 0, are a call's `wake`, `revision` and `key`.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

from ..._base.time import NEVER, Micros
from .._calls import (
    FAILED,
    MOST_COUNTED,
    MOST_RUNNING,
    RUNNING,
    WAITING,
    CallRow,
    Finish,
    LeasedCall,
    Survey,
    Take,
)
from .._sql.calls import row_from
from .._sql.session import as_json

_FIELDS = ", ".join(f"'{name}'" for name in CallRow._fields)
_TIMES = {"due", "end_at", "latest_lease_end", "now", "tick", "until", "wake"}
"""The fields that scripts compare, which they do as text."""
# A script's values come by name, as JSON, and are in `given`. All of them are text.
#
# A hash may have been evicted, or edited by hand. `load` makes good the fields that place it in a
# set, and `load_entry` drops an entry that no longer matches its hash. Redis does not undo a
# script that fails, so `save` adds the new entry first: a refused command then loses no call.
_COMMON = f"""
local fields, task = {{{_FIELDS}}}, KEYS[1]
local WAITING, RUNNING, FAILED = '{WAITING}', '{RUNNING}', '{FAILED}'
local given = cjson.decode(ARGV[1])
local function index(phase) return task .. '\\t' .. phase end
local function hash(key) return task .. '\\tcall\\t' .. key end
local function member(row) return row.wake .. row.revision .. ' ' .. row.key end
local function values(row)
    local list = {{}}
    for i, name in ipairs(fields) do list[i] = row[name] end
    return list
end
local function load(key)
    local found, row = try('HMGET', hash(key), unpack(fields)), {{}}
    if not found[1] then return nil end
    for i, name in ipairs(fields) do row[name] = found[i] or '' end
    row.key, row.revision = key, string.gsub(row.revision, ' ', '')
    if row.phase ~= RUNNING and row.phase ~= FAILED then row.phase = WAITING end
    if #row.wake ~= 19 or string.find(row.wake, '%D') then row.wake = string.rep('0', 19) end
    row.extra_runs, row.indexed = tonumber(row.extra_runs) or 0, {{row.phase, member(row)}}
    return row
end
local function unindex(row)
    if row.indexed then call('ZREM', index(row.indexed[1]), row.indexed[2]) end
end
local function save(row)
    local list = {{}}
    for i, name in ipairs(fields) do list[2 * i - 1], list[2 * i] = name, row[name] end
    call('ZADD', index(row.phase), 0, member(row))
    local old = row.indexed
    if old and (old[1] ~= row.phase or old[2] ~= member(row)) then unindex(row) end
    call('HSET', hash(row.key), unpack(list))
end
local function delete(row)
    call('DEL', hash(row.key))
    unindex(row)
end
local function load_entry(phase, entry)
    local row = load(string.match(entry, ' (.*)') or '')
    if row and row.phase == phase and member(row) == entry then return row end
    call('ZREM', index(phase), entry)
    if row then save(row) end
end
local function entries(phase, after, before, limit)
    return call('ZRANGEBYLEX', index(phase), after, before, 'LIMIT', 0, limit)
end
"""
_PUT = """
local row = load(given.key)
local live = row and row.phase ~= FAILED and row.args ~= ''
if row and (row.revision == given.revision or (live and not given.replace)) then return end
if not (live and given.schedule ~= '' and row.schedule == given.schedule) then
    if not row and try('HMGET', hash(given.key), 'key').err then call('DEL', hash(given.key)) end
    row = row or {key = given.key}
    if row.phase ~= RUNNING then row.phase, row.wake, row.token = WAITING, given.due, '' end
    row.revision, row.due = given.revision, given.due
    row.started, row.extra_runs, row.state = '0', 0, ''
end
row.format, row.args = given.format, given.args
row.schedule, row.end_at = given.schedule, given.end_at
save(row)
call('ZADD', string.match(task, '^[^:]*:[^:]*:?') .. '\\ttasks', 0, task)
"""
_GET = """
local row = load(given.key)
return row and values(row)
"""
_REMOVE = """
ignore_maxmemory()
local row = load(given.key)
if not row then return end
local before = values(row)
if row.phase == RUNNING then
    row.args, row.started = '', '0'
    save(row)
else
    delete(row)
end
return before
"""
_RUN_NOW = """
ignore_maxmemory()
local row, now = load(given.key), given.now
if not row or row.args == '' or (row.phase == FAILED and row.wake <= now) then return 0 end
row.extra_runs = row.schedule ~= '' and row.phase ~= FAILED and row.extra_runs + 1 or 0
if row.phase == FAILED or (row.schedule == '' and row.started == '0') then row.due = now end
if row.phase == FAILED or (row.phase == WAITING and row.wake > now) then
    row.phase, row.wake = WAITING, now
end
save(row)
return 1
"""
_PAGE = """
local rows, after, limit = {}, given.after, tonumber(given.limit)
while #rows < limit do
    local found = entries(given.phase, after, '+', limit - #rows)
    if #found == 0 then break end
    for _, entry in ipairs(found) do
        local row = load_entry(given.phase, entry)
        if row then rows[#rows + 1] = values(row) end
    end
    after = '(' .. found[#found]
end
return rows
"""
_ADVANCE = """
ignore_maxmemory()
local function finish(it)
    local row = load(it.key)
    if not (row and row.token == it.token and row.wake <= it.latest_lease_end) then return 0 end
    local same, served = row.revision == it.revision, tonumber(it.extra_runs_served)
    if row.args == '' or (same and row.end_at < it.tick and row.extra_runs <= served) then
        delete(row)
        return 1
    end
    row.token, row.started, row.phase = '', '0', same and it.phase or WAITING
    if same then row.due, row.state, row.extra_runs = it.due, it.state, row.extra_runs - served end
    row.wake = row.phase == WAITING and row.extra_runs > 0 and it.now or row.due
    if same and tonumber(it.wake) > 0 then row.wake = it.wake end
    save(row)
    return 1
end
local function take(it)
    local rows = {}
    while #rows < tonumber(it.limit) do
        local entry = entries(WAITING, '-', '(' .. it.now .. '~', 1)[1]
        if not entry then break end
        local row = load_entry(WAITING, entry)
        if row then
            row.phase, row.token, row.started, row.wake = RUNNING, it.token, it.now, it['until']
            save(row)
            rows[#rows + 1] = values(row)
        end
    end
    return rows
end
local ended, taken = {}, {}
for i, it in ipairs(given.finishes) do
    task = KEYS[i]
    ended[i] = finish(it)
end
for i, it in ipairs(given.takes) do
    task = KEYS[#ended + i]
    taken[i] = take(it)
end
return {ended, taken}
"""
_RENEW = """
ignore_maxmemory()
local renewed = {}
for i, lease in ipairs(given.leases) do
    task = KEYS[i]
    local row = load(lease.key)
    renewed[i] = row and row.token == lease.token and 1 or 0
    if renewed[i] == 1 then
        row.wake = given['until']
        save(row)
    end
end
return renewed
"""
_SURVEY = """
local found = {}
for i = 1, #KEYS do
    local wakes, counts = {}, {}
    task, found[i] = KEYS[i], {wakes, counts}
    for n, phase in ipairs({WAITING, RUNNING, FAILED}) do
        wakes[n] = string.sub(entries(phase, '-', '+', 1)[1] or given.never, 1, 19)
        if given.counting then counts[n] = call('ZCARD', index(phase)) end
    end
end
return found
"""
_PURGE = """
for _, entry in ipairs(entries(FAILED, '-', '(' .. given.now .. '~', 1000)) do
    local row = load_entry(FAILED, entry)
    if row then delete(row) end
end
"""
_SET_STATES = """
ignore_maxmemory()
local written = {}
for i, it in ipairs(given.rows) do
    task = KEYS[i]
    local row = load(it.key)
    local same = row and row.token == it.token and row.revision == it.revision and row.args ~= ''
    written[i] = same and 1 or 0
    if same then
        row.state = it.state
        save(row)
    end
end
return written
"""
_RUNNING = """
local found = {}
for i = 1, #KEYS do
    task, found[i] = KEYS[i], {}
    for _, entry in ipairs(entries(RUNNING, '-', '+', given.limit)) do
        local row = load_entry(RUNNING, entry)
        if row then table.insert(found[i], values(row)) end
    end
end
return found
"""
_CLEAR = """
local any = 0
for _, phase in ipairs({WAITING, RUNNING, FAILED}) do
    for _, entry in ipairs(entries(phase, '-', '+', 1000)) do
        local row = load_entry(phase, entry)
        if row then delete(row) end
        any = 1
    end
end
return any
"""
# Each namespace has a set of the tasks that were given calls, so that none has to be searched for.
LIST_TASKS = """
local found, all = {}, KEYS[1] .. '\\ttasks'
for _, task in ipairs(try('ZRANGEBYLEX', all, '-', '+')) do
    local count = 0
    for phase = 0, 2 do count = count + call('ZCARD', task .. '\\t' .. phase) end
    if count > 0 then found[#found + 1] = task else try('ZREM', all, task) end
end
return found
"""

OF_CALLS = re.compile(r"\t(call\t|[012]$)")
"""Matches the keys of calls and of their sets."""

Evaluate = Callable[[str, Sequence[str], Sequence[str | int]], Any]


class RedisCalls:
    """The `CallTable` of Redis. `evaluate` runs a script with keys and arguments."""

    def __init__(self, evaluate: Evaluate) -> None:
        self._evaluate = evaluate

    def put(self, task: str, row: CallRow, replace: bool) -> None:
        self._run(_PUT, [task], replace=replace, **_as_text(row._asdict()))

    def remove(self, task: str, key: str) -> CallRow | None:
        return _row(self._run(_REMOVE, [task], key=key))

    def run_now(self, task: str, key: str, now: Micros) -> bool:
        return bool(self._run(_RUN_NOW, [task], key=key, now=_time(now)))

    def get(self, task: str, key: str) -> CallRow | None:
        return _row(self._run(_GET, [task], key=key))

    def page(self, task: str, phase: int, after: CallRow | None, limit: int) -> list[CallRow]:
        position = f"({_time(after.wake)}{after.revision} {after.key}" if after else "-"
        rows = self._run(_PAGE, [task], phase=str(phase), after=position, limit=str(limit))
        return [row_from(each) for each in rows]

    def advance(
        self, finishes: Sequence[Finish], takes: Sequence[Take]
    ) -> tuple[list[bool], list[list[CallRow]]]:
        ended, taken = self._run(
            _ADVANCE,
            [each.task for each in finishes] + [each.task for each in takes],
            finishes=[_as_text(each._asdict()) for each in finishes],
            takes=[_as_text(each._asdict()) for each in takes],
        )
        return [bool(each) for each in ended], [[row_from(row) for row in rows] for rows in taken]

    def renew(self, leases: Sequence[LeasedCall], until: Micros) -> list[bool]:
        given = [each._asdict() for each in leases]
        renewed = self._run(
            _RENEW, [each.task for each in leases], leases=given, until=_time(until)
        )
        return [bool(each) for each in renewed]

    def set_states(self, rows: Sequence[tuple[str, CallRow]]) -> list[bool]:
        given = [row._replace(args="")._asdict() for _, row in rows]
        return [
            bool(each) for each in self._run(_SET_STATES, [task for task, _ in rows], rows=given)
        ]

    def running(self, tasks: Sequence[str]) -> list[list[CallRow]]:
        found = self._run(_RUNNING, tasks, limit=str(MOST_RUNNING))
        return [[row_from(each) for each in rows] for rows in found]

    def clear(self, task: str) -> bool:
        return bool(self._run(_CLEAR, [task]))

    def survey(self, tasks: Sequence[str], counting: bool) -> list[Survey]:
        return [
            Survey(
                tuple(int(each) if each.isdigit() else 0 for each in wakes),
                tuple(min(each, MOST_COUNTED) for each in counts),
            )
            for wakes, counts in self._run(_SURVEY, tasks, counting=counting, never=_time(NEVER))
        ]

    def purge(self, task: str, now: Micros) -> None:
        self._run(_PURGE, [task], now=_time(now))

    def _run(self, script: str, tasks: Sequence[str], **given: object) -> Any:
        return self._evaluate(_COMMON + script, tasks, [as_json(given)])


def _as_text(fields: dict[str, Any]) -> dict[str, str]:
    return {name: _time(each) if name in _TIMES else str(each) for name, each in fields.items()}


def _time(instant: Micros) -> str:
    return f"{max(instant, 0):019}"


def _row(values: Sequence[Any] | None) -> CallRow | None:
    return row_from(values) if values else None
