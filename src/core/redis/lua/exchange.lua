-- Carries out a holder's steps in order. Returns the places of those whose jobs it does not have, the jobs that it is
-- offered, and what waits in each queue that has no more to offer.
local worker, number, record, retry_after, lead = take(), take(), take(), take_number(), take_number()
local lost, offers, outlooks, place, has_changed, offered_bytes = {}, {}, {}, -1, false, 0
local holding, passing, expiry = held(worker), passed(worker), digits(now + lead + retry_after)
-- Long enough for a worker to answer, and short enough not to matter if it has died.
local OFFER_MS = 2000
-- No worker closes a gate for longer, so a later time means that the clock has been set back.
local LONGEST_CLOSURE_MS = 61000

if is_given_up(worker, number) then return redis.error_reply('ERR this call was given up') end
go_on_when_full()

local function list_of(queue, gate) return gate == '' and ready(queue) or gated(queue, gate) end

-- Moves on to the next step, and returns whether its job was found.
local function found(is_found)
  place = place + 1
  if is_found then has_changed = true else lost[#lost + 1] = place end
  return is_found
end

-- One that was seized may have shared its copy with a twin.
local function let_go(ticket)
  local copy, mark, queue = call('hget', holding, ticket), read_ticket(ticket)
  if not copy then return end
  call('hdel', holding, ticket)
  has_changed = true
  return call('zrem', reserved(queue), copy) == 1 or mark == 'seized'
end

local function take_out(queue, gate, payload)
  local list = list_of(queue, gate)
  -- Unlike `lrem`, a trim keeps the payload out of the log that Redis must sync.
  if call('lindex', list, '0') == payload then
    call('ltrim', list, '1', '-1')
  elseif call('lrem', list, '1', payload) == 0 then
    return false
  end
  if gate == '' then call('lpop', notify(queue)) end
  return true
end

-- How many jobs at the head of a list this worker has no handler for, unless the last of them has moved.
local function passed_in(list)
  local count, hash = (call('hget', passing, list) or ''):match('^(%d+) (%x+)$')
  return count and redis.sha1hex(call('lindex', list, count - 1) or '') == hash and tonumber(count) or 0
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

-- Offers jobs where they stand, so that a crash costs them nothing. Returns whether the list has more, and else
-- whether it has any that others have been offered, and any at all.
local function offer(queue, gate, room)
  local list = list_of(queue, gate)
  local at, size, is_contested = passed_in(list), 2, false
  while true do
    local page = call('lrange', list, digits(at), digits(at + size - 1))
    for _, payload in ipairs(page) do
      if #offers >= room or offered_bytes > CHUNK_BYTES then return true end
      local hash = redis.sha1hex(payload)
      local age = now_ms - (call('hget', offered, hash) or 0)
      if math.abs(age) < OFFER_MS then
        is_contested = true
      else
        call('hset', offered, hash, digits(now_ms))
        offers[#offers + 1] = { queue, gate, hash, payload, call('hget', crashed(queue), hash) }
        offered_bytes = offered_bytes + #payload
      end
    end
    if #page < size then return false, is_contested, at + #page > 0 end
    at, size = at + size, math.max(math.min(4 * size, room - #offers + 1), 4)
  end
end

local function awaits_retry(queue, first_due)
  if first_due <= tonumber(call('get', retrying(queue)) or 0) then return true end
  -- Artisan's releases leave no trace but their attempts.
  for _, payload in ipairs(call('zrange', delayed(queue), 0, 99)) do
    if payload:find('"attempts":[1-9]') then return true end
  end
  return false
end

-- Returns nothing if more is ready than there was room for.
local function drain(queue, room, is_patient)
  migrate(queue)
  local openings, wake_at, is_unfinished = call('hgetall', gates(queue)), math.huge, false
  for i = 1, #openings, 2 do
    local gate, opens_at = openings[i], tonumber(openings[i + 1])
    if opens_at > now_ms and opens_at < now_ms + LONGEST_CLOSURE_MS then
      wake_at, is_unfinished = math.min(wake_at, opens_at), true
    else
      local has_more, is_contested, has_any = offer(queue, gate, room)
      if has_more then return end
      if not has_any then call('hdel', gates(queue), gate) end
      if is_contested then wake_at, is_unfinished = math.min(wake_at, now_ms + 5), true end
    end
  end
  local has_more, is_contested, has_any = offer(queue, '', room)
  if has_more then return end
  -- Entries for jobs that are gone would wake idle workers again and again.
  if not has_any then call('del', notify(queue)) end
  if is_contested then wake_at, is_unfinished = math.min(wake_at, now_ms + 5), true end
  local first_due = tonumber(call('zrange', delayed(queue), 0, 0, 'withscores')[2])
  if first_due then
    wake_at = math.min(wake_at, math.ceil(first_due) * 1000)
    is_unfinished = is_unfinished or is_patient and awaits_retry(queue, first_due)
  end
  local running = call('zcard', reserved(queue))
  return { wake_at < 2 ^ 53 and wake_at, running, is_unfinished and 1 or 0, first_due and 1 or 0, has_any and 1 or 0 }
end

local steps = {}

function steps.withdraw() call('hdel', offered, take()) end

function steps.take()
  local ticket, gate, hash, payload, copy = take(), take(), take(), take(), take()
  local _, queue = read_ticket(ticket)
  -- A set cannot hold twins, so the second waits for the first.
  if found(not call('zscore', reserved(queue), copy) and take_out(queue, gate, payload)) then
    call('zadd', reserved(queue), expiry, copy)
    call('hset', holding, ticket, copy)
    call('hdel', crashed(queue), hash)
  end
end

function steps.pass()
  local list, hash = list_of(take(), take()), take()
  local count = passed_in(list)
  if redis.sha1hex(call('lindex', list, digits(count)) or '') == hash then
    call('hset', passing, list, digits(count + 1) .. ' ' .. hash)
    call('expire', passing, DAY)
  end
  found(true)
end

function steps.gate()
  local queue, from, gate, opens_at, payload = take(), take(), take(), take(), take()
  if from ~= gate and take_out(queue, from, payload) then call('rpush', gated(queue, gate), payload) end
  call('hset', gates(queue), gate, opens_at)
  found(true)
end

function steps.keep()
  local ticket = take()
  local copy, _, queue = call('hget', holding, ticket), read_ticket(ticket)
  if found(copy and call('zscore', reserved(queue), copy)) then call('zadd', reserved(queue), expiry, copy) end
end

local is_ours
function steps.finish() is_ours = found(let_go(take())) end

-- The next three count only if the job of the last `finish` was still ours.
function steps.push()
  local queue, at, payload = take(), take_number(), take()
  if is_ours then push(queue, at, payload) end
end

function steps.head()
  local queue, payload = take(), take()
  if is_ours then push_head(queue, payload) end
end

function steps.retrying()
  local key, at = retrying(take()), take_number()
  if is_ours and at > tonumber(call('get', key) or 0) then call('set', key, at, 'ex', math.max(at - now, 0) + 1) end
end

function steps.forget() call('del', passing) end

function steps.open()
  local key, gate = gates(take()), take()
  if call('hexists', key, gate) == 1 then call('hset', key, gate, 0) end
end

function steps.offer()
  local room, is_patient = take_number(), take() == '1'
  local is_full = false
  for queue in remaining() do
    local outlook = not is_full and drain(queue, room, is_patient)
    if outlook then outlooks[#outlooks + 1] = outlook else is_full = true end
  end
  if #offers > 0 then call('expire', offered, 60) end
end

for step in remaining() do steps[step]() end

if record ~= '' and (has_changed or place >= 0) then
  write_worker(worker, record)
  note_call(worker, number)
end
return { lost, offers, outlooks }
