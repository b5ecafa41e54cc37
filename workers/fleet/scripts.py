"""Every change to a run, as a Lua script: each is atomic, and harmless if it arrives twice.

`held` maps each member (one machine's service of the run) to the jobs that it holds, separated by
spaces. A member that was presumed dead has lost its entry, and nothing that it sends is stored.
"""

from __future__ import annotations

from .link import KEEP_SECONDS, PREFIX

_COMMON = f"""
local state, held, queue, log, refusals, runs = unpack(KEYS)
local given = cjson.decode(ARGV[1])
local call = redis.call
local function keep(key) call('EXPIRE', key, {KEEP_SECONDS}) end
local function job_key(job) return '{PREFIX}job:' .. job end
local function worker_key(member) return '{PREFIX}worker:' .. string.match(member, '^[^/]*') end
"""

_LIVE = (
    _COMMON
    + """
local phase = call('HGET', state, 'phase')
if not phase then
  call('SREM', runs, given.attempt)
  return {'gone'}
end

local function enter(new)
  phase = new
  call('HSET', state, 'phase', new)
  for _, job in ipairs(call('LRANGE', queue, 0, -1)) do call('DEL', job_key(job)) end
  call('DEL', queue)
  if new == 'done' then
    local time = call('TIME')
    call('HSET', state, 'ended', string.format('%d.%06d', time[1], time[2]))
    call('HDEL', state, 'estimates', 'arguments')
    call('DEL', held)
    call('SREM', runs, given.attempt)
  end
end

local function advance()
  -- Until some process has collected, an empty queue does not mean that all is done.
  if phase == 'running' and call('LLEN', queue) == 0 and call('HEXISTS', state, 'views') == 1 then
    if table.concat(call('HVALS', held)) == '' then enter('closing') end
  end
  if phase == 'closing' and call('HLEN', held) == 0 then enter('done') end
end

local function jobs_of(member)
  local jobs = {}
  for job in string.gmatch(call('HGET', held, member) or '', '%S+') do table.insert(jobs, job) end
  return jobs
end

local function without(jobs, others)
  local unwanted, rest = {}, {}
  for _, job in ipairs(others) do unwanted[job] = true end
  for _, job in ipairs(jobs) do
    if not unwanted[job] then table.insert(rest, job) end
  end
  return rest
end

local function release(member, lost)
  local jobs = jobs_of(member)
  call('HDEL', held, member)
  for at = #jobs, 1, -1 do
    if phase == 'running' and call('EXISTS', job_key(jobs[at])) == 1 then
      call('HINCRBY', job_key(jobs[at]), 'lost', lost)
      call('LPUSH', queue, jobs[at])
      keep(queue)
    end
  end
end

local function orphan_is_next()
  local job = call('LINDEX', queue, 0)
  return job and call('HEXISTS', job_key(job), 'lost') == 1
    and call('HEXISTS', job_key(job), 'terms') == 0
end

local function refuse(reasons)
  for worker, reason in pairs(reasons) do
    call('HSET', refusals, worker, reason)
    keep(refusals)
  end
end
"""
)

# Of two jobs that both found no run, or both found it failed, only the first starts an attempt.
CREATE = (
    _COMMON
    + """
local known = call('HGET', KEYS[7], given.part) or ''
if known ~= given.before then return {known == given.after and 'running' or 'gone'} end
call('HSET', KEYS[7], given.part, given.after)
call('HSET', state, 'phase', 'running', 'spec', ARGV[2], 'estimates', ARGV[3])
call('HSET', state, 'arguments', ARGV[4])
call('SADD', runs, given.attempt)
for _, key in ipairs({KEYS[7], state, runs}) do keep(key) end
return {'running'}
"""
)

CLAIM = (
    _LIVE
    + """
if phase ~= 'running' then return {phase} end
if call('HEXISTS', held, given.member) == 0 then return {phase, 'lost'} end
local jobs = jobs_of(given.member)
-- A claim whose answer never arrived, or that a restored server still remembers, stands.
local job = without(jobs, given.known)[1]
if not job then
  job = given.wanted or call('LINDEX', queue, 0)
  if not job or (given.leave > 0 and call('LLEN', queue) <= given.leave) then
    advance()
    return {phase}
  end
  if not given.wanted and (given.picky or call('HEXISTS', job_key(job), 'terms') == 1) then
    local offers = {phase, 'offers'}
    for _, each in ipairs(call('LRANGE', queue, 0, 999)) do
      local terms = call('HGET', job_key(each), 'terms')
      table.insert(offers, each)
      table.insert(offers, terms or '{}')
      if not terms and not given.picky then break end
    end
    return offers
  end
  if call('LREM', queue, 1, job) == 0 then return {phase} end
  table.insert(jobs, job)
  call('HSET', held, given.member, table.concat(jobs, ' '))
end
local data, since, lost = unpack(call('HMGET', job_key(job), 'data', 'since', 'lost'))
if data and not since then call('HSET', job_key(job), 'since', call('TIME')[1]) end
return {phase, 'job', job, data or '', since or '0', lost or '0'}
"""
)

# ARGV holds the entries, and after them one entry for each of `given.views`.
APPLY = (
    _LIVE
    + """
local counter = 'changes:' .. given.member
local count = tonumber(call('HGET', state, counter) or 0)
if count > given.count then return {phase} end
if given.count == 0 and phase == 'running' then
  call('HSET', held, given.member, '')
  keep(held)
end
-- A server that was restored from an older copy lacks some of this member's changes.
if count < given.count or call('HEXISTS', held, given.member) == 0 then return {phase, 'lost'} end
call('HSET', state, counter, count + 1)

local entries = #ARGV - #given.views
for at = 2, entries do call('XADD', log, '*', 'entry', ARGV[at]) end
for at, view in ipairs(given.views) do
  call('HINCRBY', state, 'views', 1)
  if call('HSETNX', state, 'view:' .. view.digest, 1) == 1 then
    call('XADD', log, '*', 'entry', ARGV[entries + at])
    table.insert(given.first, view.job)
  else
    call('DEL', job_key(view.job))
  end
end
if #ARGV > 1 and call('TTL', log) == -1 then keep(log) end

call('HSET', held, given.member, table.concat(without(jobs_of(given.member), given.finished), ' '))
for _, job in ipairs(given.finished) do call('DEL', job_key(job)) end
refuse(given.refuse)
if given.seconds > 0 then call('HINCRBYFLOAT', state, 'seconds', given.seconds) end
-- A worker may be handing its tests back only to make way for those of a dead one.
while #given.first > 0 and orphan_is_next() do table.insert(given.first, 1, call('LPOP', queue)) end
for at = #given.first, 1, -1 do call('LPUSH', queue, given.first[at]) end
for _, each in ipairs(given.last) do call('RPUSH', queue, each) end
if #given.first + #given.last > 0 then keep(queue) end
local failures = given.failures ~= 0 and call('HINCRBY', state, 'failures', given.failures) or 0
if phase ~= 'running' or given.halt or (given.maxfail > 0 and failures >= given.maxfail) then
  enter('closing')
end
advance()
return {phase}
"""
)

LEAVE = (
    _LIVE
    + """
refuse(given.refuse)
release(given.member, 0)
advance()
return {phase}
"""
)

REAP = (
    _LIVE
    + """
local dead = {phase}
-- However many workers there are, one look a second is enough.
if not call('SET', state .. ':reaped', 1, 'NX', 'PX', 900) then return dead end
-- A server that evicts keys may have dropped the list in which workers look for runs.
if phase ~= 'done' and call('SADD', runs, given.attempt) == 1 then keep(runs) end
for _, member in ipairs(call('HKEYS', held)) do
  if call('EXISTS', worker_key(member)) == 0 then
    release(member, 1)
    table.insert(dead, member)
  end
end
advance()
return dead
"""
)

ORPHAN = _LIVE + "return {phase, orphan_is_next() or nil}"

RESERVE_IDS = (
    _LIVE
    + """
local field = 'first-id:' .. given.machine
if call('HEXISTS', state, field) == 0 then
  call('HSET', state, field, call('HINCRBY', state, 'ids:' .. given.folder, given.ids) - given.ids)
end
return {phase, call('HGET', state, field)}
"""
)

END = (
    _LIVE
    + """
if phase ~= 'done' then
  call('HSET', state, 'ending', given.reason)
  enter('done')
end
return {phase}
"""
)
