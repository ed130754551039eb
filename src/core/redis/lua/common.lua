-- Starts every script. Arguments are read in order, and the first is the prefix of all keys.
local call, cursor = redis.call, 0
local function take()
  cursor = cursor + 1
  return ARGV[cursor]
end
local function take_number() return tonumber(take()) end
local function remaining() return function() if cursor < #ARGV then return take() end end end

local prefix = take()
local time = call('time')
local now, now_ms = tonumber(time[1]), time[1] * 1000 + math.floor(time[2] / 1000)
local CHUNK, CHUNK_BYTES, DAY = 1000, 4 * 2 ^ 20, 86400
-- Redis takes longer to turn a number into text than to run most commands.
local function digits(number) return string.format('%d', number) end

-- Laravel's keys.
local function ready(queue) return prefix .. 'queues:' .. queue end
local function delayed(queue) return ready(queue) .. ':delayed' end
local function reserved(queue) return ready(queue) .. ':reserved' end
local function notify(queue) return ready(queue) .. ':notify' end

-- Worker's id to "SEEN_AT RECORD".
local workers = prefix .. 'claimtag:workers'
-- Ticket to the job's copy in the reserved set. A ticket reads "ID.ATTEMPT.SERIAL MARK QUEUE".
local function held(worker) return prefix .. 'claimtag:held:' .. worker end
local function read_ticket(ticket) return ticket:match('^%S+ (%S+) (.*)$') end
-- The number of the worker's last call that changed anything.
local function last_call(worker) return prefix .. 'claimtag:call:' .. worker end
-- Gate's name to the millisecond at which it opens; and the jobs that wait behind it.
local function gates(queue) return prefix .. 'claimtag:gates:' .. queue end
local function gated(queue, gate) return prefix .. 'claimtag:gated:' .. queue .. ':' .. gate end
-- The gate, always open, of the jobs that a command has moved out of its way.
local ASIDE = 'aside'
-- SHA-1 of a ready job whose last reservation was abandoned, to the date of that reservation.
local function crashed(queue) return prefix .. 'claimtag:crashed:' .. queue end
-- When the last job that we requeued becomes ready.
local function retrying(queue) return prefix .. 'claimtag:retrying:' .. queue end
-- SHA-1 of a ready job to the millisecond at which a worker was offered it.
local offered = prefix .. 'claimtag:offered'
-- List to "COUNT SHA-1": how many jobs at its head the worker has no handler for, and the last of them.
local function passed(worker) return prefix .. 'claimtag:passed:' .. worker end
local function staged(id) return prefix .. 'claimtag:staged:' .. id end

-- The lists of a queue, those with the oldest jobs first.
local function lists_of(queue)
  local lists = {}
  for i, gate in ipairs(call('hkeys', gates(queue))) do lists[i] = gated(queue, gate) end
  lists[#lists + 1] = ready(queue)
  return lists
end

local function announce(queue, count)
  local ones = {}
  for i = 1, math.min(count, CHUNK) do ones[i] = '1' end
  for left = count, 1, -CHUNK do call('rpush', notify(queue), unpack(ones, 1, math.min(left, CHUNK))) end
end

local function push_head(queue, payload)
  call('lpush', ready(queue), payload)
  announce(queue, 1)
end

-- A set cannot hold twins, which only a payload that takes no `id` can have. Early is better than lost.
local function push(queue, at, payload)
  if at <= now or call('zadd', delayed(queue), 'nx', at, payload) == 0 then
    call('rpush', ready(queue), payload)
    announce(queue, 1)
  end
end

local function recover(queue, copy, reserved_at)
  if call('zrem', reserved(queue), copy) == 1 then
    push_head(queue, copy)
    call('hset', crashed(queue), redis.sha1hex(copy), reserved_at)
    call('expire', crashed(queue), 7 * DAY)
  end
end

local function read_worker(worker)
  return (call('hget', workers, worker) or ''):match('^(%d+) (.*)$')
end

local function write_worker(worker, record) call('hset', workers, worker, time[1] .. ' ' .. record) end

-- Past `maxmemory`, Redis refuses a script only if its first write needs memory. Work is what frees some, so it goes on.
local function go_on_when_full() call('hdel', workers, '') end

local function is_given_up(worker, number)
  return tonumber(number) <= tonumber((call('get', last_call(worker)) or '0'):match('%d+'))
end

local function note_call(worker, number) call('set', last_call(worker), number, 'ex', '86400') end

-- Returns the holder if it is somebody else.
local function keep_lock(key, owner, lifetime)
  local holder = call('get', key)
  if holder and holder ~= owner then return holder end
  call('set', key, owner, 'ex', lifetime)
end
