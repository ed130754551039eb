-- The commonest turn, in half the time of `turn.lua`: ends one job and reserves the first attempt of the next. Returns
-- that job and the one behind it. In any other case it ends and returns nothing.
local worker, number, span, queue, ended, ticket = unpack(ARGV, 2)
local list, set, holding = ready(queue), reserved(queue), held(worker)
local jobs, ended_copy = call('lrange', list, '0', '1'), call('hget', holding, ended)
if not jobs[1] or not ended_copy or call('exists', gates(queue)) == 1 or is_given_up(worker, number) then return end

local copy, had_id, attempts = count_attempt(jobs[1])
local rank = had_id and attempts == 0 and call('zrank', set, ended_copy)
if not rank then return end
-- Unlike `zrem`, this keeps the payload out of the log that Redis must sync.
call('zremrangebyrank', set, digits(rank), digits(rank))
local expiry = digits(now + span)
if call('zadd', set, 'nx', expiry, copy) == 0 then
  -- The next job has a twin that is running.
  call('zadd', set, expiry, ended_copy)
  return
end
call('hset', holding, ticket, copy)
call('hdel', holding, ended)
call('ltrim', list, '1', '-1')
call('ltrim', notify(queue), '1', '-1')
note_call(worker, number, '')
return jobs
