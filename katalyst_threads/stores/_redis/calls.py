"""The calls of tasks in Redis: a hash for each call, and a sorted set for each phase.

Lua's numbers and a sorted set's scores cannot hold every time exactly. So times are 19 digits of
text, and a set's members, which all have the score 0, are a call's `wake`, `revision` and `key`.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

from ..._base.time import NEVER, Micros
from .._calls import MOST_COUNTED, MOST_RUNNING, PHASES, CallRow, Finish, Survey, Take
from .._sql.calls import row_from

_FIELDS = ", ".join(f"'{name}'" for name in CallRow._fields)
# A hash may have been evicted, or edited by hand. `load` makes good the fields that place it in a
# set, and `load_entry` drops an entry that no longer matches its hash. Redis does not undo a
# script that fails, so `save` adds the new entry first: a refused command then loses no call.
_COMMON = f"""
local fields, task = {{{_FIELDS}}}, KEYS[1]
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
    if row.phase ~= '1' and row.phase ~= '2' then row.phase = '0' end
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
local key, format, args, schedule, end_at, revision, due, replace = unpack(ARGV)
local row = load(key)
local live = row and row.phase ~= '2' and row.args ~= ''
if row and (row.revision == revision or (live and replace == '0')) then return end
if not (live and schedule ~= '' and row.schedule == schedule) then
    if not row then call('DEL', hash(key)) end
    row = row or {key = key}
    if row.phase ~= '1' then row.phase, row.wake, row.token = '0', due, '' end
    row.revision, row.due, row.started, row.extra_runs, row.state = revision, due, '0', 0, ''
end
row.format, row.args, row.schedule, row.end_at = format, args, schedule, end_at
save(row)
call('ZADD', string.match(task, '^[^:]*:[^:]*:?') .. '\\ttasks', 0, task)
"""
_GET = """
local row = load(ARGV[1])
return row and values(row)
"""
_REMOVE = """
local row = load(ARGV[1])
if not row then return end
local before = values(row)
if row.phase == '1' then
    row.args, row.started = '', '0'
    save(row)
else
    delete(row)
end
return before
"""
_RUN_NOW = """
local row, now = load(ARGV[1]), ARGV[2]
if not row or row.args == '' or (row.phase == '2' and row.wake <= now) then return 0 end
row.extra_runs = row.schedule ~= '' and row.phase ~= '2' and row.extra_runs + 1 or 0
if row.phase == '2' or (row.schedule == '' and row.started == '0') then row.due = now end
if row.phase == '2' or (row.phase == '0' and row.wake > now) then row.phase, row.wake = '0', now end
save(row)
return 1
"""
_PAGE = """
local rows, after, limit = {}, ARGV[2], tonumber(ARGV[3])
while #rows < limit do
    local found = entries(ARGV[1], after, '+', limit - #rows)
    if #found == 0 then break end
    for _, entry in ipairs(found) do
        local row = load_entry(ARGV[1], entry)
        if row then rows[#rows + 1] = values(row) end
    end
    after = '(' .. found[#found]
end
return rows
"""
_ADVANCE = """
local new_token, claimed_at, lease_until, key, token, lease_end, now, revision, tick, phase, due,
    served, state, wake = unpack(ARGV)
local row, finished = key and load(key), 0
if row and row.token == token and row.wake <= lease_end then
    finished = 1
    local same = row.revision == revision
    if row.args == '' or (same and row.end_at < tick and row.extra_runs <= tonumber(served)) then
        delete(row)
    else
        row.token, row.started, row.phase = '', '0', same and phase or '0'
        if same then row.due, row.state, row.extra_runs = due, state, row.extra_runs - served end
        row.wake = row.phase == '0' and row.extra_runs > 0 and now or row.due
        if same and tonumber(wake) > 0 then row.wake = wake end
        save(row)
    end
end
while new_token ~= '' do
    local entry = entries(0, '-', '(' .. claimed_at .. '~', 1)[1]
    if not entry then break end
    row = load_entry('0', entry)
    if row then
        row.phase, row.token, row.started, row.wake = '1', new_token, claimed_at, lease_until
        save(row)
        return {finished, values(row)}
    end
end
return {finished, false}
"""
_RENEW = """
local renewed = {}
for i = 1, #KEYS do
    task = KEYS[i]
    local row = load(ARGV[2 * i])
    renewed[i] = row and row.token == ARGV[2 * i + 1] and 1 or 0
    if renewed[i] == 1 then
        row.wake = ARGV[1]
        save(row)
    end
end
return renewed
"""
_SURVEY = """
local found = {}
for i = 1, #KEYS do
    task, found[i] = KEYS[i], {}
    for phase = 0, 2 do
        found[i][phase + 1] = string.sub(entries(phase, '-', '+', 1)[1] or ARGV[1], 1, 19)
        found[i][phase + 4] = call('ZCARD', index(phase))
    end
end
return found
"""
_PURGE = """
for _, entry in ipairs(entries(2, '-', '(' .. ARGV[1] .. '~', 1000)) do
    local row = load_entry('2', entry)
    if row then delete(row) end
end
"""
_SET_STARTED = """
local row = load(ARGV[1])
if not row or row.token ~= ARGV[2] or row.revision ~= ARGV[3] or row.args == '' then return 0 end
row.started, row.state = ARGV[4], ARGV[5]
save(row)
return 1
"""
_RUNNING = """
local found = {}
for i = 1, #KEYS do
    task, found[i] = KEYS[i], {}
    for _, entry in ipairs(entries(1, '-', '+', ARGV[1])) do
        local row = load_entry('1', entry)
        if row then table.insert(found[i], values(row)) end
    end
end
return found
"""
_CLEAR = """
local any = 0
for phase = 0, 2 do
    for _, entry in ipairs(entries(phase, '-', '+', 1000)) do
        local row = load_entry(tostring(phase), entry)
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
    """A `CallTable`. `evaluate` runs a script with keys and arguments."""

    def __init__(self, evaluate: Evaluate) -> None:
        self._evaluate = evaluate

    def put(self, task: str, row: CallRow, replace: bool) -> None:
        times = (_time(row.end_at), row.revision, _time(row.due))
        self._run(_PUT, task, row.key, row.format, row.args, row.schedule, *times, +replace)

    def remove(self, task: str, key: str) -> CallRow | None:
        return _row(self._run(_REMOVE, task, key))

    def run_now(self, task: str, key: str, now: Micros) -> bool:
        return bool(self._run(_RUN_NOW, task, key, _time(now)))

    def get(self, task: str, key: str) -> CallRow | None:
        return _row(self._run(_GET, task, key))

    def page(self, task: str, phase: int, after: CallRow | None, limit: int) -> list[CallRow]:
        position = f"({_time(after.wake)}{after.revision} {after.key}" if after else "-"
        return [row_from(each) for each in self._run(_PAGE, task, phase, position, limit)]

    def advance(
        self, task: str, finish: Finish | None, take: Take | None
    ) -> tuple[bool, CallRow | None]:
        values: list[str | int] = ["", "", ""]
        if take:
            values = [take.token, _time(take.now), _time(take.until)]
        if finish:
            values += [finish.key, finish.token, _time(finish.latest_lease_end), _time(finish.now)]
            values += [finish.revision, _time(finish.tick), finish.phase, _time(finish.due)]
            values += [finish.extra_runs_served, finish.state, _time(finish.wake)]
        finished, row = self._run(_ADVANCE, task, *values)
        return bool(finished), _row(row)

    def renew(self, leases: Sequence[tuple[str, str, str]], until: Micros) -> list[bool]:
        values = [_time(until), *(value for each in leases for value in each[1:])]
        renewed = self._evaluate(_COMMON + _RENEW, [each[0] for each in leases], values)
        return [bool(each) for each in renewed]

    def set_started(self, task: str, row: CallRow) -> bool:
        values = (row.key, row.token, row.revision, row.started, row.state)
        return bool(self._run(_SET_STARTED, task, *values))

    def running(self, tasks: Sequence[str]) -> list[list[CallRow]]:
        found = self._evaluate(_COMMON + _RUNNING, tasks, [MOST_RUNNING])
        return [[row_from(each) for each in rows] for rows in found]

    def clear(self, task: str) -> bool:
        return bool(self._run(_CLEAR, task))

    def survey(self, tasks: Sequence[str], counting: bool) -> list[Survey]:
        found = self._evaluate(_COMMON + _SURVEY, tasks, [_time(NEVER)])
        return [
            Survey(
                tuple(int(each[phase]) if each[phase].isdigit() else 0 for phase in PHASES),
                tuple(min(count, MOST_COUNTED) for count in each[len(PHASES) :] if counting),
            )
            for each in found
        ]

    def purge(self, task: str, now: Micros) -> None:
        self._run(_PURGE, task, _time(now))

    def _run(self, script: str, task: str, *values: str | int) -> Any:
        return self._evaluate(_COMMON + script, [task], values)


def _time(instant: Micros) -> str:
    return f"{max(instant, 0):019}"


def _row(values: Sequence[Any] | None) -> CallRow | None:
    return row_from(values) if values else None
