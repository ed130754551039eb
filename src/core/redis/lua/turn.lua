-- Carries out a worker's steps in order, and returns the places of lost jobs among its `end` steps, the jobs that it
-- reserved, and what waits in each queue that it emptied.
local worker, number, record, retry_after, lead = take(), take(), take(), take_number(), take_number()
local lost, jobs, outlooks, ends, is_ours, has_changed = {}, {}, {}, 0, true, false
local taken, taken_bytes = 0, 0

if is_given_up(worker, number) then return redis.error_reply('ERR this call was given up') end

go_on_when_full()
local holding = held(worker)

-- Whether the worker still had each of these jobs. One that was seized may have shared its copy with a twin.
local function let_go(tickets)
  local copies = call('hmget', holding, unpack(tickets))
  call('hdel', holding, unpack(tickets))
  for i = 1, #tickets do
    if copies[i] then
      local mark, queue = read_ticket(tickets[i])
      copies[i], has_changed = call('zrem', reserved(queue), copies[i]) == 1 or mark == 'seized', true
    end
  end
  return copies
end

local function migrate(queue)
  in_pages(1, CHUNK, CHUNK_BYTES, function(_, size)
    local due = call('zrangebyscore', delayed(queue), '-inf', time[1], 'limit', '0', digits(size))
    if #due == 0 then return end
    call('rpush', ready(queue), unpack(due))
    call('zremrangebyrank', delayed(queue), 0, #due - 1)
    announce(queue, #due)
    return due
  end)
  local expired = call('zrangebyscore', reserved(queue), '-inf', time[1], 'withscores', 'limit', '0', digits(CHUNK))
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
  local list, set = gate == '' and ready(queue) or gated(queue, gate), reserved(queue)
  local expiry, entries, count, has_marks, state = digits(now + lead + retry_after), {}, 0, nil, nil
  while not state do
    -- In growing pages, so that little is read where the head is blocked or the payloads are large.
    local size = math.max(math.min(room - taken, 3 * count + 2), 1)
    local page = call('lrange', list, digits(count), digits(count + size - 1))
    for _, payload in ipairs(page) do
      state = next(unwanted) and unwanted[redis.sha1hex(payload)] and 'blocked'
        or (taken >= room or taken_bytes > CHUNK_BYTES) and 'more'
      if state then break end
      local serial = number .. '.' .. digits(taken)
      local copy, had_id, attempts = count_attempt(payload, worker, serial)
      state = call('zadd', set, 'nx', expiry, copy) == 0 and 'blocked'
      if state then break end
      if attempts > 0 and has_marks == nil then has_marks = call('exists', crashed(queue)) == 1 end
      local hash = has_marks and redis.sha1hex(payload)
      local mark = hash and call('hget', crashed(queue), hash)
      if mark then call('hdel', crashed(queue), hash) end
      local ticket = serial .. ' ' .. (mark or '-') .. ' ' .. queue
      count, taken, taken_bytes = count + 1, taken + 1, taken_bytes + #payload
      entries[2 * count - 1], entries[2 * count] = ticket, copy
      jobs[taken] = { ticket, gate, payload, not had_id and copy }
    end
    state = state or #page < size and 'empty' or taken >= room and 'more'
  end
  if count > 0 then
    has_changed = true
    call('hset', holding, unpack(entries))
    call('ltrim', list, digits(count), '-1')
    if gate == '' then call('ltrim', notify(queue), digits(count), '-1') end
  end
  return state
end

local function awaits_retry(queue, first_due)
  if first_due <= tonumber(call('get', retrying(queue)) or 0) then return true end
  -- Artisan's releases leave no trace but their attempts.
  for _, payload in ipairs(call('zrange', delayed(queue), 0, 99)) do
    if split_at_attempts(payload) > 0 then return true end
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
    local tickets = { take() }
    while ARGV[cursor + 1] == 'end' and #tickets < CHUNK do
      tickets[#tickets + 1], cursor = ARGV[cursor + 2], cursor + 2
    end
    for _, was_ours in ipairs(let_go(tickets)) do
      if not was_ours then lost[#lost + 1] = ends end
      is_ours, ends = was_ours, ends + 1
    end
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
  elseif step == 'return' then
    local ticket, payload, gate, opens_at, command = take(), take(), take(), take(), take()
    local mark, queue = read_ticket(ticket)
    if let_go({ ticket })[1] then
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
  note_call(worker, number, table.concat(lost, ' '))
end
return { lost, jobs, outlooks }
