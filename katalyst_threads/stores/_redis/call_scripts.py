"""The Lua script of each request to the table of calls. They use the names of `call_functions`."""

PUT = """
local function put(it)
    local row = load(it.key)
    if it.args == '' then return row and remove(row) end
    local live = row and row.phase ~= FAILED and row.args ~= ''
    if row and (row.revision == it.revision or (live and not it.replace)) then return end
    if it.once_at and row and row.phase == SUCCEEDED and row.wake > it.once_at then return end
    if it.once_at and row and is_cancelling(row) then return end
    if live and it.schedule ~= '' and row.schedule == it.schedule then
        row.state = under_headers(it.state, row.state)
    else
        if not row and try('HMGET', hash(it.key), 'key').err then call('DEL', hash(it.key)) end
        row = row or {key = it.key}
        if row.phase ~= RUNNING then row.wake, row.token = it.due, '' end
        row.revision, row.due = it.revision, it.due
        row.started, row.extra_runs, row.state = '0', 0, it.state
    end
    row.format, row.args, row.schedule, row.end_at = it.format, it.args, it.schedule, it.end_at
    if row.phase ~= RUNNING then row.phase = lane_of(row) end
    save(row)
end
for i, it in ipairs(given.puts) do
    task = KEYS[i]
    if task ~= KEYS[i - 1] then
        call('ZADD', string.match(task, '^[^:]*:[^:]*:?') .. '\\ttasks', 0, task)
    end
    put(it)
end
"""
GET = """
local row = load(given.key)
return row and values(row)
"""
PEEK = """
local found = {}
for i, key in ipairs(given.keys) do
    task = KEYS[i]
    local row = load(key, without_args)
    if row and is_kept(row.phase) then row.state = '' end
    found[i] = row and with_args_not_read(row) or {}
end
return found
"""
REMOVE = """
ignore_maxmemory()
local row = load(given.key)
if not row then return end
local before = values(row)
remove(row)
return before
"""
CANCEL = """
ignore_maxmemory()
local row = load(given.key)
if not row then return end
if row.revision == given.revision and row.args ~= '' then
    row.args, row.started, row.extra_runs = '', '0', CANCELLING
    row.due, row.state = given.due, given.state
    if row.phase ~= RUNNING then row.phase, row.wake = CANCELLED, given.due end
    save(row)
end
return with_args_not_read(row)
"""
RUN_NOW = """
ignore_maxmemory()
local row, now = load(given.key), given.now
if not row or row.args == '' or (row.phase == FAILED and row.wake <= now) then return 0 end
row.extra_runs = row.schedule ~= '' and row.phase ~= FAILED and row.extra_runs + 1 or 0
if row.phase == FAILED or (row.schedule == '' and row.started == '0') then row.due = now end
if row.phase == FAILED or (row.phase ~= RUNNING and row.wake > now) then row.wake = now end
if row.phase ~= RUNNING then row.phase = lane_of(row) end
save(row)
return 1
"""
CLEAR_FAILED = """
ignore_maxmemory()
local count = 0
for _, it in ipairs(given.rows) do
    local row = load(it.key)
    if row and row.phase == FAILED and row.revision == it.revision and row.wake == it.wake then
        count = count + 1
        if given.due == '' then
            delete(row)
        else
            row.extra_runs, row.due, row.wake, row.phase = 0, given.due, given.due, lane_of(row)
            save(row)
        end
    end
end
return count
"""
RESCHEDULE = """
ignore_maxmemory()
local row, due = load(given.key), given.due
if row and row.args ~= '' and row.phase ~= FAILED and row.started == '0' and row.end_at >= due then
    if given.state ~= '' and row.revision == given.revision and row.due == given.old_due then
        row.state = under_headers(row.state, given.state)
    end
    row.due = due
    if row.phase ~= RUNNING and not (row.extra_runs > 0 and row.wake < due) then row.wake = due end
    save(row)
end
"""
PAGE = """
local rows, after, limit = {}, given.after, tonumber(given.limit)
while #rows < limit do
    local found = entries(given.phase, after, '+', limit - #rows)
    if #found == 0 then break end
    for _, entry in ipairs(found) do
        rows[#rows + 1] = listed(given.phase, entry, given.longest_args)
    end
    after = '(' .. found[#found]
end
return rows
"""
ADVANCE = """
ignore_maxmemory()
local function finish(it)
    local row = load(it.key)
    if not (row and row.token == it.token and row.wake <= it.latest_lease_end) then return 0 end
    local same, served = row.revision == it.revision, tonumber(it.extra_runs_served)
    if is_cancelling(row) and not (same and is_kept(it.phase)) then
        row.token, row.phase, row.wake = '', CANCELLED, row.due
        save(row)
        return 1
    end
    local is_over = row.args == '' or (same and row.end_at < it.tick and row.extra_runs <= served)
    if is_over and not is_cancelling(row) then
        delete(row)
        return 1
    end
    row.token, row.started, row.phase = '', '0', same and it.phase or WAITING
    if same then
        row.due, row.extra_runs = it.due, row.extra_runs - served
        row.state = is_kept(it.phase) and it.state or under_headers(row.state, it.state)
        if is_kept(it.phase) then row.args = '' end
    end
    row.wake = row.phase == WAITING and row.extra_runs > 0 and it.now or row.due
    if row.phase == WAITING then row.phase = lane_of(row) end
    if same and tonumber(it.wake) > 0 then row.wake = it.wake end
    save(row)
    return 1
end
local function by_priority()
    local phases, position = {}, 1
    for _, lane in ipairs(lanes()) do
        if call('ZCARD', index(lane)) == 0 then
            call('ZREM', index('lanes'), lane)
        else
            table.insert(phases, 1, lane)
            if lane > PRIORITY_ZERO then position = position + 1 end
        end
    end
    table.insert(phases, position, WAITING)
    return phases
end
local function take(it)
    local rows = {}
    for _, phase in ipairs(by_priority()) do
        while #rows < tonumber(it.limit) do
            local entry = entries(phase, '-', '(' .. it.now .. '~', 1)[1]
            if not entry then break end
            local row = load_entry(phase, entry)
            if row then
                local was_postponed = row.format ~= '1' and row.wake > row.due
                row.started = was_postponed and it.just_before or it.now
                row.phase, row.token, row.wake = RUNNING, it.token, it['until']
                save(row)
                rows[#rows + 1] = values(row)
            end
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
RENEW = """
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
SURVEY = """
local found = {}
for i = 1, #KEYS do
    local wakes, counts = {}, {}
    task, found[i] = KEYS[i], {wakes, counts}
    for i, phase in ipairs({WAITING, RUNNING, FAILED, unpack(lanes())}) do
        local n = is_lane(phase) and 1 or i
        local wake = string.sub(entries(phase, '-', '+', 1)[1] or given.never, 1, 19)
        if not wakes[n] or wake < wakes[n] then wakes[n] = wake end
        if given.counting then counts[n] = (counts[n] or 0) + call('ZCARD', index(phase)) end
    end
end
return found
"""
FIRST_KEPT = """
local found = {}
for i = 1, #KEYS do
    task, found[i] = KEYS[i], {}
    for n, phase in ipairs({SUCCEEDED, CANCELLED}) do
        found[i][n] = string.sub(entries(phase, '-', '+', 1)[1] or given.never, 1, 19)
    end
end
return found
"""
PURGE = """
for _, entry in ipairs(entries(given.phase, '-', '(' .. given.now .. '~', 1000)) do
    local row = load_entry(given.phase, entry, without_args)
    if row then delete(row) end
end
"""
SET_STATES = """
ignore_maxmemory()
local written = {}
for i, it in ipairs(given.rows) do
    task = KEYS[i]
    local row = load(it.key)
    local same = row and row.token == it.token and row.revision == it.revision and row.args ~= ''
    written[i] = same and 1 or 0
    if same then
        row.state = under_headers(row.state, it.state)
        save(row)
    end
end
return written
"""
LIST_RUNNING = """
local found = {}
for i = 1, #KEYS do
    task, found[i] = KEYS[i], {}
    for _, entry in ipairs(entries(RUNNING, '-', '+', given.limit)) do
        found[i][#found[i] + 1] = listed(RUNNING, entry, 0)
    end
end
return found
"""
CLEAR = """
local any = 0
for _, phase in ipairs({WAITING, RUNNING, FAILED, SUCCEEDED, CANCELLED, unpack(lanes())}) do
    for _, entry in ipairs(entries(phase, '-', '+', 1000)) do
        local row = load_entry(phase, entry)
        if row then delete(row) end
        any = 1
    end
end
if any == 0 then call('DEL', index('lanes')) end
return any
"""
# Each namespace has a set of the tasks that were given calls, so that none has to be searched for.
LIST_TASKS = """
local found, all = {}, KEYS[1] .. '\\ttasks'
for _, task in ipairs(try('ZRANGEBYLEX', all, '-', '+')) do
    local count = 0
    for phase = 0, 2 do count = count + call('ZCARD', task .. '\\t' .. phase) end
    local lanes = call('ZRANGEBYLEX', task .. '\\tlanes\\t0', '-', '+')
    for _, phase in ipairs({3, 4, unpack(lanes)}) do
        count = count + call('ZCARD', task .. '\\t' .. phase .. '\\t0')
    end
    if count > 0 then found[#found + 1] = task else try('ZREM', all, task) end
end
return found
"""
