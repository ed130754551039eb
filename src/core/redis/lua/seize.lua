-- Reserves waiting jobs for a command that means to end them, and returns the tickets of those that it cannot find.
-- Redis serves nobody else meanwhile, and reaches a place in a list only by walking to it, so the jobs share few walks.
local worker, span = take(), take_number()
local GONE = 'claimtag:gone:' .. worker
-- Reading one entry here costs about as much as Redis walking past this many.
local READING_COST = 8

go_on_when_full()
local jobs, hunts = {}, {}
for ticket in remaining() do
  local was_reserved, payload, _, queue = take() == '1', take(), read_ticket(ticket)
  local is_seized = was_reserved and call('zscore', reserved(queue), payload)
    or call('zrem', delayed(queue), payload) == 1
  jobs[#jobs + 1] = { ticket, queue, payload, is_seized }
  if not is_seized then
    local hunt = hunts[queue] or { queue = queue, left = 0, misses = 0, wanted = {}, removed = {}, rank = {} }
    hunts[queue], hunt.left = hunt, hunt.left + 1
    hunt.wanted[payload], hunt.rank[payload] = (hunt.wanted[payload] or 0) + 1, hunt.rank[payload] or #jobs
  end
end

-- Removes wanted jobs from `at` on, until a new search would be cheaper than reading on. Returns their highest rank.
local function sweep(hunt, list, at, is_thorough)
  local count, rank, gap, size = 0, 0, 0, 2
  while hunt.left > 0 and (is_thorough or gap < 16 + at / READING_COST) do
    local page, largest = call('lrange', list, at, at + size - 1), 1
    for i, payload in ipairs(page) do
      gap, largest = gap + 1, math.max(largest, #payload)
      if (hunt.wanted[payload] or 0) > 0 then
        call('lset', list, at + i - 1, GONE)
        hunt.wanted[payload], hunt.removed[payload] = hunt.wanted[payload] - 1, (hunt.removed[payload] or 0) + 1
        hunt.left, count, rank, gap = hunt.left - 1, count + 1, math.max(rank, hunt.rank[payload]), 0
      end
    end
    if #page < size then break end
    at, size = at + size, math.min(2 * size, CHUNK, math.ceil(CHUNK_BYTES / largest))
  end
  if count > 0 then
    call('lrem', list, count, GONE)
    if list == ready(hunt.queue) then call('ltrim', notify(hunt.queue), count, -1) end
  end
  return rank
end

local function search(hunt, payload, rank)
  for _, list in ipairs(hunt.lists) do
    -- A job that stood before one at the head has been taken by a worker, if only to be put back.
    if rank > hunt.head_rank[list] then
      local at = call('lpos', list, payload)
      if at then return sweep(hunt, list, at) end
      hunt.misses = hunt.misses + 1
    end
  end
  if hunt.misses >= READING_COST then
    for _, list in ipairs(hunt.lists) do sweep(hunt, list, 0, true) end
    hunt.lists = {}
  end
end

for queue, hunt in pairs(hunts) do
  hunt.lists, hunt.head_rank = {}, {}
  -- The list of those that were set aside is long and seldom has any, so it is searched last.
  local lists, aside = lists_of(queue), gated(queue, ASIDE)
  for _, list in ipairs(lists) do hunt.lists[#hunt.lists + 1] = list ~= aside and list or nil end
  if #hunt.lists < #lists then hunt.lists[#lists] = aside end
  for _, list in ipairs(hunt.lists) do hunt.head_rank[list] = sweep(hunt, list, 0) end
end

local function remove(hunt, payload, rank)
  if (hunt.removed[payload] or 0) == 0 then search(hunt, payload, rank) end
  if (hunt.removed[payload] or 0) > 0 then
    hunt.removed[payload] = hunt.removed[payload] - 1
    return true
  end
  hunt.wanted[payload], hunt.left = hunt.wanted[payload] - 1, hunt.left - 1
end

local lost = {}
for rank, job in ipairs(jobs) do
  local ticket, queue, payload, is_seized = unpack(job)
  if is_seized or remove(hunts[queue], payload, rank) then
    call('zadd', reserved(queue), now + span, payload)
    call('hset', held(worker), ticket, payload)
  else
    lost[#lost + 1] = ticket
  end
end
call('expire', held(worker), span)
return lost
