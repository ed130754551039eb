-- Counts the chunks that were moved, since a reader may have missed their jobs.
local moves = prefix .. 'claimtag:moves'

-- Calls `run` with a command that moves one job, up to `most` times and for at most a chunk. Returns how many it moved.
local function move_chunk(most, run, ...)
  local count, bytes = 0, 0
  while count < math.min(most, CHUNK) and bytes < CHUNK_BYTES do
    local payload = run(...)
    if type(payload) ~= 'string' then break end
    count, bytes = count + 1, bytes + #payload
  end
  if count > 0 then
    call('incr', moves)
    call('expire', moves, DAY)
  end
  return count
end

-- Moves a chunk of the jobs behind a gate to the head of their queue, and returns whether there may be more.
local function hand_back(queue, gate)
  go_on_when_full()
  local list = gated(queue, gate)
  local count = move_chunk(CHUNK, call, 'rpoplpush', list, ready(queue))
  announce(queue, count)
  if call('exists', list) == 0 then call('hdel', gates(queue), gate) end
  return count > 0
end
