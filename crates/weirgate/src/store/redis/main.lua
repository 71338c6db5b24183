-- Decides a batch of jobs atomically, in core Lua 5.1 and with integers below 2^53. call.rs writes
-- the arguments and reads the reply; docs/redis.md has the stored format.
--
-- KEYS     the counters, each once
-- ARGV[1]  the time in microseconds, or empty for Redis's own
-- ARGV[2]  the generation of the counters that this call creates
-- ARGV[3]  the jobs, each: its entries, its repeats, then a key and a terms index for each entry
-- ARGV[4+] the terms, each: an operation, a kind, then numbers of 7 bytes

local byte, char, sub, call, keys = string.byte, string.char, string.sub, redis.call, KEYS

local now, grace = tonumber(ARGV[1]), 1
if now then
  -- An injected clock may lag Redis's own, on which keys expire.
  grace = 3600e3
else
  local time = call('TIME')
  now = time[1] * 1e6 + time[2]
end
local generation = tonumber(ARGV[2])

local function get7(text, at)
  local a, b, c, d, e, f, g = byte(text, at, at + 6)
  return (((((a * 256 + b) * 256 + c) * 256 + d) * 256 + e) * 256 + f) * 256 + g
end

local terms = {}
for index = 4, #ARGV do
  local text = ARGV[index]
  local operation, kind = byte(text, 1, 2)
  local t = { 0, 0, 0, operation = operation, kind = kind, ends = false, lifetime = false }
  for number = 1, (#text - 2) / 7 do t[number] = get7(text, number * 7 - 4) end
  -- A check of a sliding window whose numbers are small enough for `admit`.
  if operation == 1 and kind == 115 and t[1] > 0 and t[1] < 256 and t[2] < 65536 and t[3] < 2 ^ 40 then
    local n = now + t[3]
    local g = n % 256; n = (n - g) / 256
    local f = n % 256; n = (n - f) / 256
    local e = n % 256; n = (n - e) / 256
    local d = n % 256; n = (n - d) / 256
    local c = n % 256; n = (n - c) / 256
    t.ends = char((n - n % 256) / 256, n % 256, c, d, e, f, g, 0, 0, 0)
    t.lifetime = string.format('%d', math.ceil(t[3] / 1000) + grace)
  end
  terms[index - 3] = t
end

-- The usual job, in a third of the time that counters.lua takes: it appends one admission to a short
-- log of narrow entries. Returns the new value and the reply's number, or nothing in any other case.
local function admit(value, t)
  local cost, limit, period = t[1], t[2], t[3]
  if not value then
    local low = generation % 256
    return char(115, (generation - low) / 256, low) .. t.ends .. char(0, cost, 0, 0, 0, 0, cost, 0, 0),
      -cost * 65536 - generation
  end
  local kind, high, low, a, b, c, d, e, f, g, u1, u2, u3, u4, u5, n1, n2, n3, n4, newest, c1, count,
    units, h, i, j, k, l = byte(value, 1, 28)
  if not count or kind ~= 115 or u1 + u2 + u3 + n1 + n2 + n3 + n4 + c1 > 0 or newest == 0
    or #value ~= 22 + 6 * count then return end
  local tail = (((c * 256 + d) * 256 + e) * 256 + f) * 256 + g
  local left, used, first = (a * 256 + b) * 2 ^ 40 + tail - now, u4 * 256 + u5, 23
  if left <= 0 or left >= period then return end
  while count > 0 do
    if units == 0 then return end
    if (tail - ((((h * 256 + i) * 256 + j) * 256 + k) * 256 + l)) % 2 ^ 40 < left then break end
    used, count, first = used - units, count - 1, first + 6
    units, h, i, j, k, l = byte(value, first, first + 5)
  end
  if used < newest + count or used + cost > limit or count >= 127 then return end
  used = used + cost
  u5 = used % 256
  return char(115, high, low) .. t.ends .. char((used - u5) / 256, u5, 0, 0, 0, 0, cost, 0, count + 1)
    .. sub(value, first) .. char(newest, c, d, e, f, g), -((used * 256 + high) * 256 + low)
end

local values, lifetimes, reply = #keys > 0 and call('MGET', unpack(keys)), {}, { now }
local jobs, at, counters, run, save = ARGV[3], 1, {}, nil, nil
while at < #jobs do
  local entries, times, key, index = byte(jobs, at, at + 3)
  local t, value, number = terms[index], nil, nil
  if t.ends and entries == 1 and times == 1 and not counters[key] then value, number = admit(values[key], t) end
  if value then
    values[key], lifetimes[key], reply[#reply + 1] = value, t.lifetime, number
  else
    if not run then counters, run, save = any_counter(now, grace, generation, get7, values, terms, reply) end
    run(jobs, at + 2, at + 2 * entries, times)
  end
  at = at + 2 * entries + 2
end

-- Redis checks `maxmemory` only at a script's first write, so deletions come last.
for key = 1, #keys do
  local c = counters[key]
  if c and c.changed then
    if c.ends > now then save(keys[key], c) end
  elseif lifetimes[key] then
    call('SET', keys[key], values[key], 'PX', lifetimes[key])
  end
end
for key, c in pairs(counters) do
  if c.changed and c.ends <= now then call('DEL', keys[key]) end
end
return reply
