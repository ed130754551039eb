-- Counts an attempt in a payload. cjson would reorder its keys, round its numbers and turn [] into {}.

local function string_end(text, at)
  repeat
    at = text:find('"', at + 1, true)
    if not at then return end
    local before = at - 1
    while text:byte(before) == 92 do before = before - 1 end
  until (at - before) % 2 == 1
  return at
end

-- Where the values of a JSON object's own keys lie, and where it closes. Nothing for any other text.
local function outline(text)
  local at, depth, spans, key, first = text:match('^%s*(){'), 0, {}, nil, nil
  while at do
    local char = text:sub(at, at)
    if char == '"' then
      local last = string_end(text, at)
      if not last then return end
      if depth == 1 and not key then key, first = text:sub(at + 1, last - 1), text:match('^%s*:%s*()', last + 1) end
      at = last
    elseif char == '{' or char == '[' then
      depth = depth + 1
    else
      if depth == 1 and key and first then spans[key], key = { first, at - 1 }, nil end
      if char ~= ',' then depth = depth - 1 end
      if depth == 0 then return spans, at end
    end
    at = text:find('[",{}%[%]]', at + 1)
  end
end

-- The attempts in a payload, what lies before and after them, and whether it had an `id`. One that lacks it gets the
-- hash of `worker` and `serial`.
local function split_at_attempts(payload, worker, serial)
  -- Where Laravel and we put them.
  local start = payload:find(',"id":"', -100, true)
  local first, count, rest = payload:match('^,"id":"%w+","attempts":()(%d+)([^{}]*})$', start or -1)
  if first then return tonumber(count), payload:sub(1, first - 1), rest, true end

  local spans, close = outline(payload)
  if not spans then return 0 end
  local span, id = spans.attempts, ''
  if worker and not spans.id then id = '"id":"' .. redis.sha1hex(worker .. serial):sub(1, 32) .. '",' end
  if not span then
    return 0, payload:sub(1, close - 1) .. (next(spans) and ',' or '') .. id .. '"attempts":', payload:sub(close)
  end
  local attempts = tonumber(payload:sub(span[1], span[2]):match('^%d+')) or 0
  return attempts, payload:sub(1, span[1] - 1), (id == '' and '' or ',' .. id:sub(1, -2)) .. payload:sub(span[2] + 1)
end

-- The copy to reserve, whether the payload had an `id`, and its attempts so far.
local function count_attempt(payload, worker, serial)
  local attempts, before, after, had_id = split_at_attempts(payload, worker, serial)
  return before and before .. digits(math.min(attempts + 1, 2147483647)) .. after or payload, had_id, attempts
end
