"""How Redis holds calls, as the Lua functions that every script for calls begins with.

There is a hash for each call, and a sorted set for each phase and lane.

Lua's numbers and a sorted set's scores cannot hold every time exactly. So times are 19 digits of
text, and a set's members, which all have the score 0, are a call's `wake`, `revision` and `key`.
"""

from .._calls import (
    ARGS_NOT_READ,
    CANCELLED,
    CANCELLING,
    FAILED,
    LANES,
    PRIORITY_ZERO,
    RUNNING,
    SUCCEEDED,
    WAITING,
    CallRow,
)

_FIELDS = ", ".join(f"'{name}'" for name in CallRow._fields)
# A script's values come by name, as JSON, and are in `given`. All of them are text.
#
# A hash may have been evicted, or edited by hand. `load` makes good the fields that place it in a
# set, and `load_entry` drops an entry that no longer matches its hash. Redis does not undo a
# script that fails, so `save` adds the new entry first: a refused command then loses no call.
#
# The keys of further phases, and of the set of lanes, end like that of the phase `WAITING`. An
# older release then knows that they are no job's record.
COMMON = f"""
local fields, task = {{{_FIELDS}}}, KEYS[1]
local WAITING, RUNNING, FAILED = '{WAITING}', '{RUNNING}', '{FAILED}'
local SUCCEEDED, CANCELLED = '{SUCCEEDED}', '{CANCELLED}'
local function is_kept(phase) return phase == SUCCEEDED or phase == CANCELLED end
local PRIORITY_ZERO, CANCELLING = '{PRIORITY_ZERO}', {CANCELLING}
local function is_cancelling(row) return row.phase == RUNNING and row.extra_runs == CANCELLING end
local given = cjson.decode(ARGV[1])
local function is_lane(text)
    local number = string.find(text, '^[1-9]%d*$') and tonumber(text)
    return number and number >= {LANES[0]} and number <= {LANES[-1]}
end
local function lane_of(row) return is_lane(row.format) and row.format or WAITING end
local function index(phase)
    return task .. '\\t' .. phase .. (string.find(phase, '^[012]$') and '' or '\\t0')
end
local function lanes() return call('ZRANGEBYLEX', index('lanes'), '-', '+') end
local function hash(key) return task .. '\\tcall\\t' .. key end
local function member(row) return row.wake .. row.revision .. ' ' .. row.key end
local function values(row)
    local list = {{}}
    for i, name in ipairs(fields) do list[i] = row[name] end
    return list
end
local without_args = {{unpack(fields)}}
without_args[{CallRow._fields.index("args") + 1}] = 'none'
local function load(key, names)
    local found, row = try('HMGET', hash(key), unpack(names or fields)), {{}}
    if not found[1] then return nil end
    for i, name in ipairs(fields) do row[name] = found[i] or '' end
    row.key, row.revision = key, string.gsub(row.revision, ' ', '')
    if not (string.find(row.phase, '^[0-4]$') or is_lane(row.phase)) then row.phase = WAITING end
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
    if is_lane(row.phase) then call('ZADD', index('lanes'), 0, row.phase) end
    call('ZADD', index(row.phase), 0, member(row))
    local old = row.indexed
    if old and (old[1] ~= row.phase or old[2] ~= member(row)) then unindex(row) end
    call('HSET', hash(row.key), unpack(list))
end
local function delete(row)
    call('DEL', hash(row.key))
    unindex(row)
end
local function load_entry(phase, entry, names)
    local key = string.match(entry, ' (.*)') or ''
    local row = load(key, names)
    if row and row.phase == phase and member(row) == entry then return row end
    call('ZREM', index(phase), entry)
    if row then save(load(key)) end
end
local function with_args_not_read(row)
    local may_be_emptied = row.phase == RUNNING and row.started == '0'
    local is_empty = is_kept(row.phase) or (may_be_emptied and load(row.key).args == '')
    row.args = is_empty and '' or '{ARGS_NOT_READ}'
    return values(row)
end
local function listed(phase, entry, longest_args)
    local row = load_entry(phase, entry, longest_args == 0 and without_args or fields)
    if not row or longest_args == 0 then return row and with_args_not_read(row) end
    if math.max(#row.args, #row.state) > longest_args then
        row.args, row.state = '{ARGS_NOT_READ}', ''
    end
    return values(row)
end
local function under_headers(source, state)
    if state == '' then return string.find(source, '\\n') and source or '' end
    if not string.find(source .. state, '\\n') then return state end
    local rest = string.match(state, '\\n(.*)') or string.sub(state, 2)
    return (string.match(source, '^.-\\n') or '{{') .. rest
end
local function remove(row)
    if row.phase ~= RUNNING then return delete(row) end
    row.args, row.started, row.extra_runs = '', '0', 0
    save(row)
end
local function entries(phase, after, before, limit)
    return call('ZRANGEBYLEX', index(phase), after, before, 'LIMIT', 0, limit)
end
"""
