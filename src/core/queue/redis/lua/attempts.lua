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

-- The attempts in a payload, and what lies before and after them. One that lacks an `id` gets `new_id`.
local function split_at_attempts(payload, new_id)
  -- Where Laravel and we put them.
  local first, digits, rest = payload:match(',"id":"%w+","attempts":()(%d+)([^{}]*})$', -100)
  if first then return tonumber(digits), payload:sub(1, first - 1), rest end

  local spans, close = outline(payload)
  if not spans then return 0 end
  local span, id = spans.attempts, spans.id and '' or '"id":"' .. new_id .. '",'
  if not span then
    return 0, payload:sub(1, close - 1) .. (next(spans) and ',' or '') .. id .. '"attempts":', payload:sub(close)
  end
  local attempts = tonumber(payload:sub(span[1], span[2]):match('^%d+')) or 0
  return attempts, payload:sub(1, span[1] - 1), (id == '' and '' or ',' .. id:sub(1, -2)) .. payload:sub(span[2] + 1)
end

local function count_attempt(payload, new_id)
  local attempts, before, after = split_at_attempts(payload, new_id)
  return before and before .. math.min(attempts + 1, 2147483647) .. after or payload
end
