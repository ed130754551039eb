-- Carries out a worker's steps in order, and returns the places of lost jobs among its `end` steps, the jobs that it
-- reserved, and what waits in each queue that it emptied.
local worker, number, record, retry_after, lead = take(), take_number(), take(), take_number(), take_number()
local lost, jobs, outlooks, ends, is_ours, has_changed = {}, {}, {}, 0, true, false

if number <= tonumber((call('get', last_call(worker)) or '0'):match('%d+')) then
  return redis.error_reply('ERR this call was given up')
end

-- Whether the worker still had the job. One that was seized may have shared its copy with a twin.
local function let_go(ticket)
  local copy = call('hget', held(worker), ticket)
  if not copy then return false end
  local mark, queue = read_ticket(ticket)
  has_changed = true
  call('hdel', held(worker), ticket)
  return call('zrem', reserved(queue), copy) == 1 or mark == 'seized'
end

local function migrate(queue)
  local due = call('zrangebyscore', delayed(queue), '-inf', now, 'limit', 0, CHUNK)
  if #due > 0 then
    call('rpush', ready(queue), unpack(due))
    call('zremrangebyrank', delayed(queue), 0, #due - 1)
    announce(queue, #due)
  end
  local expired = call('zrangebyscore', reserved(queue), '-inf', now, 'withscores', 'limit', 0, CHUNK)
  if #expired == 0 then return end
  -- A job of one of our workers is free only once that worker has been reaped, however old its reservation.
  local owned = {}
  for _, owner in ipairs(call('hkeys', workers)) do
    for _, copy in ipairs(call('hvals', held(owner))) do owned[copy] = true end
  end
  for i = #expired - 1, 1, -2 do
    if not owned[expired[i]] then recover(queue, expired[i], math.max(math.floor(expired[i + 1] - retry_after), 0)) end
  end
end

-- Reserves from the head of one list until `room` is full. Returns 'more', 'empty' or 'blocked'.
local function reserve(queue, gate, room, unwanted)
  local list = gate == '' and ready(queue) or gated(queue, gate)
  local has_marks = call('exists', crashed(queue)) == 1
  while true do
    local payload = call('lindex', list, 0)
    if not payload then return 'empty' end
    local hash = (has_marks or next(unwanted)) and redis.sha1hex(payload)
    if unwanted[hash] then return 'blocked' end
    if #jobs >= room then return 'more' end
    local serial = number .. '.' .. #jobs
    local copy = count_attempt(payload, redis.sha1hex(worker .. serial):sub(1, 32))
    if call('zadd', reserved(queue), 'nx', now + lead + retry_after, copy) == 0 then return 'blocked' end
    local mark = has_marks and call('hget', crashed(queue), hash)
    if mark then call('hdel', crashed(queue), hash) end
    local ticket = serial .. ' ' .. (mark or '-') .. ' ' .. queue
    call('hset', held(worker), ticket, copy)
    call('lpop', list)
    if gate == '' then call('lpop', notify(queue)) end
    jobs[#jobs + 1], has_changed = { ticket, gate, payload, copy }, true
  end
end

local function awaits_retry(queue, first_due)
  if first_due <= tonumber(call('get', retrying(queue)) or 0) then return true end
  -- Artisan's releases leave no trace but their attempts.
  for _, payload in ipairs(call('zrange', delayed(queue), 0, 99)) do
    if split_at_attempts(payload, '') > 0 then return true end
  end
  return false
end

-- Returns nothing if more is ready than there was room for.
local function drain(queue, room, unwanted, patient)
  migrate(queue)
  local openings, wake_at, is_unfinished, is_blocked = call('hgetall', gates(queue)), math.huge, false, false
  for i = 1, #openings, 2 do
    local gate, opens_at = openings[i], tonumber(openings[i + 1])
    local state = opens_at <= now_ms and reserve(queue, gate, room, unwanted)
    if state == 'more' then return end
    if state == 'empty' then call('hdel', gates(queue), gate) end
    if state == 'blocked' then is_blocked = true end
    if not state then wake_at, is_unfinished = math.min(wake_at, opens_at), true end
  end
  local state = reserve(queue, '', room, unwanted)
  if state == 'more' then return end
  -- Entries for jobs that are gone would wake idle workers again and again.
  if state == 'empty' then call('del', notify(queue)) end
  local first_due = tonumber(call('zrange', delayed(queue), 0, 0, 'withscores')[2])
  if first_due then
    wake_at = math.min(wake_at, math.ceil(first_due) * 1000)
    is_unfinished = is_unfinished or patient and awaits_retry(queue, first_due)
  end
  return {
    wake_at < 2 ^ 53 and wake_at, call('zcard', reserved(queue)), is_unfinished and 1 or 0, first_due and 1 or 0,
    (is_blocked or state == 'blocked') and 1 or 0,
  }
end

for step in remaining() do
  if step == 'end' then
    is_ours = let_go(take())
    if not is_ours then lost[#lost + 1] = ends end
    ends = ends + 1
  -- The next four count only if the job of the last `end` was still ours.
  elseif step == 'push' then
    local queue, at, payload = take(), take_number(), take()
    if is_ours then push(queue, at, payload) end
  elseif step == 'head' then
    local queue, payload = take(), take()
    if is_ours then push_head(queue, payload) end
  elseif step == 'retrying' then
    local key, at = retrying(take()), take_number()
    if is_ours and at > tonumber(call('get', key) or 0) then call('set', key, at, 'ex', math.max(at - now, 0) + 1) end
  elseif step == 'unlock' then
    local key, owner = take(), take()
    if is_ours then unlock(key, owner) end
  elseif step == 'callback' then
    push(take(), take_number(), take())
  elseif step == 'return' then
    local ticket, payload, gate, opens_at, command = take(), take(), take(), take(), take()
    local mark, queue = read_ticket(ticket)
    if let_go(ticket) then
      if tonumber(mark) then mark_crashed(queue, payload, mark) end
      if gate == '' then
        push_head(queue, payload)
      else
        call(command, gated(queue, gate), payload)
        call(opens_at == '0' and 'hsetnx' or 'hset', gates(queue), gate, opens_at)
      end
    end
  elseif step == 'sideline' then
    local queue, hash, gate, opens_at = take(), take(), take(), take()
    if redis.sha1hex(call('lindex', ready(queue), 0) or '') == hash then
      call('rpush', gated(queue, gate), call('lpop', ready(queue)))
      call('lpop', notify(queue))
      call('hset', gates(queue), gate, opens_at)
    end
  elseif step == 'open' then
    local key, wanted = gates(take()), take()
    for _, gate in ipairs(call('hkeys', key)) do
      if wanted == '' or wanted == gate then call('hset', key, gate, 0) end
    end
  elseif step == 'reserve' then
    local room, patient, unwanted = take_number(), take() == '1', {}
    for _ = 1, take_number() do unwanted[take()] = true end
    for queue in remaining() do
      local outlook = drain(queue, room, unwanted, patient)
      if not outlook then break end
      outlooks[#outlooks + 1] = outlook
    end
  end
end

if has_changed and record ~= '' then
  write_worker(worker, record)
  call('set', last_call(worker), number .. ' ' .. table.concat(lost, ' '), 'ex', DAY)
end
return { lost, jobs, outlooks }
