"""The long history in Redis: a sorted set of each job's entries, and two that index them.

An entry's *position* is its start and its id, inverted so that the newest sorts first, as the
permissions that we ask for allow no search backwards. Every key ends like those of calls, so that
an older release knows that it is no job's record.
"""

from collections.abc import Sequence

from ..._base.time import NEVER, Micros
from .._runs import MOST_DELETED, RunFilter, RunRow
from .._sql.session import as_json
from .calls import Evaluate

_INVERTED = str.maketrans("0123456789abcdef", "fedcba9876543210")
_MOST_ADDED = 1000

# An entry is its position, outcome, key and details, with a NUL after each of the first three. An
# index has the value, a NUL and the position.
_COMMON = """
local given, job = cjson.decode(ARGV[1]), KEYS[1]
local function set(name) return job .. '\\truns\\t' .. name .. '\\t0' end
local function all_jobs() return string.match(job, '^[^:]*:[^:]*:?') .. '\\truns\\t0' end
local function range(name, from, to, offset, limit)
    return call('ZRANGEBYLEX', set(name), from, to, 'LIMIT', offset, limit)
end
local function change(command, entry)
    local position, outcome, key = string.match(entry, '^(%Z*)%z(%Z*)%z(%Z*)')
    local members = {all = entry, outcome = outcome .. '\\0' .. position}
    if key ~= '' then members.key = key .. '\\0' .. position end
    for name, member in pairs(members) do
        if command == 'ZADD' then call(command, set(name), 0, member)
        else call(command, set(name), member) end
    end
end
"""
_ADD = """
for i = 1, #KEYS do
    job = KEYS[i]
    if job ~= KEYS[i - 1] then call('ZADD', all_jobs(), 0, job) end
    change('ZADD', ARGV[i + 1])
end
"""
_PAGE = """
if not given.index then return range('all', '(' .. given.after, '(' .. given.to, 0, given.limit) end
local found, prefix = {}, ARGV[2] .. '\\0'
local from, to = '(' .. prefix .. given.after, '(' .. prefix .. given.to
while #found < given.limit do
    local members = range(given.index, from, to, 0, given.limit - #found)
    if #members == 0 then break end
    for _, member in ipairs(members) do
        local position = string.sub(member, #prefix + 1)
        local entry = range('all', '[' .. position .. '\\0', '(' .. position .. '\\1', 0, 1)[1]
        local outcome = entry and string.match(entry, '%z(%Z*)')
        if entry and outcome == (given.outcome or outcome) then found[#found + 1] = entry end
    end
    from = '(' .. members[#members]
end
return found
"""
_AT_OFFSET = """
if call('ZCARD', set('all')) <= given.offset then return {} end
return range('all', '-', '+', given.offset, 1)
"""
_DELETE = """
ignore_maxmemory()
local entries = range('all', '[' .. given.from, '+', 0, given.limit)
for _, entry in ipairs(entries) do change('ZREM', entry) end
if call('ZCARD', set('all')) == 0 then call('ZREM', all_jobs(), job) end
return #entries
"""
_JOBS = "return call('ZRANGEBYLEX', all_jobs(), '-', '+')"


class RedisRuns:
    """The `RunTable` of Redis. `evaluate` runs a script with keys and arguments."""

    def __init__(self, evaluate: Evaluate) -> None:
        self._evaluate = evaluate

    def add(self, rows: Sequence[RunRow]) -> None:
        for first in range(0, len(rows), _MOST_ADDED):
            some = rows[first : first + _MOST_ADDED]
            entries = [
                f"{_position(e.started, e.id)}\0{e.outcome}\0{e.key}\0{e.details}" for e in some
            ]
            self._evaluate(_COMMON + _ADD, [each.job for each in some], ["{}", *entries])

    def page(self, wanted: RunFilter, limit: int) -> list[RunRow]:
        started, run_id = wanted.before
        given = {
            "after": _position(started, run_id) + ("\1" if run_id else "~"),
            "to": _position(wanted.since - 1),
            "limit": limit,
        }
        if wanted.outcome is not None:
            given |= {"index": "outcome", "outcome": wanted.outcome}
        if wanted.key is not None:
            given |= {"index": "key"}
        values = [as_json(given), wanted.key or wanted.outcome or ""]
        return [_row(wanted.job, e) for e in self._evaluate(_COMMON + _PAGE, [wanted.job], values)]

    def started_of(self, job: str, newer: int) -> Micros | None:
        found = self._evaluate(_COMMON + _AT_OFFSET, [job], [as_json({"offset": newer})])
        return _row(job, found[0]).started if found else None

    def delete_before(self, job: str, before: Micros) -> bool:
        given = {"from": _position(before - 1), "limit": MOST_DELETED}
        return bool(self._evaluate(_COMMON + _DELETE, [job], [as_json(given)]) == MOST_DELETED)

    def jobs(self, prefix: str) -> list[str]:
        return [
            each.partition(":")[2] for each in self._evaluate(_COMMON + _JOBS, [prefix], ["{}"])
        ]


def _position(started: Micros, run_id: str = "") -> str:
    return f"{NEVER - min(started, NEVER):019}{run_id.translate(_INVERTED)}"


def _row(job: str, entry: str) -> RunRow:
    position, outcome, key, details = entry.split("\0", 3)
    run_id = position[19:].translate(_INVERTED)
    return RunRow(job, NEVER - int(position[:19]), run_id, key, outcome, details)
