-- Counts a queue. Also returns when its first due job fell due, and the head of each of its lists.
local queue, heads = take(), {}

-- Only a worker moves these to the list, but they are ready all the same.
local due = call('zcount', delayed(queue), '-inf', now)
local due_since = due > 0 and math.floor(call('zrange', delayed(queue), 0, 0, 'withscores')[2])
-- So is one whose reservation has run out.
local lapsed = tonumber(call('zrangebyscore', reserved(queue), '-inf', now, 'withscores', 'limit', 0, 1)[2])
if lapsed then due_since = math.min(due_since or now, math.floor(lapsed)) end

local listed = 0
for _, list in ipairs(lists_of(queue)) do
  listed = listed + call('llen', list)
  heads[#heads + 1] = call('lindex', list, 0) or nil
end
return { listed + due, call('zcard', delayed(queue)) - due, call('zcard', reserved(queue)), due_since, heads }
