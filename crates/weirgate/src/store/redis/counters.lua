-- Any job on any kind of counter. It repeats the steps of src/algorithm. call.rs makes this file the
-- body of a function, which script.lua calls only if a batch needs it.

local now, grace, generation, get7, values, terms, reply = ...
local byte, char, sub, fmod = string.byte, string.char, string.sub, math.fmod

local CHECK, SPEND, REFUND, RESET = 1, 3, 4, 5
local SLIDING, FIXED, BUCKET = 115, 102, 98
local MAX_UNITS, MAX_PERIOD, EXACT, LOW_TIME = 1e12, 31622400e6, 128, 2 ^ 40
local LOG_HEAD = 22

local function get5(text, at)
  local a, b, c, d, e = byte(text, at, at + 4)
  return (((a * 256 + b) * 256 + c) * 256 + d) * 256 + e
end

local function bytes5(n)
  if n < 256 then return 0, 0, 0, 0, n end
  local e = n % 256; n = (n - e) / 256
  local d = n % 256; n = (n - d) / 256
  local c = n % 256; n = (n - c) / 256
  local b = n % 256
  return (n - b) / 256 % 256, b, c, d, e
end

local function put7(n)
  local high = (n - n % LOW_TIME) / LOW_TIME
  return char((high - high % 256) / 256 % 256, high % 256, bytes5(n % LOW_TIME))
end

-- A counter. For a bucket, `used` is its slack. A log keeps its newest entry in `ends` and
-- `newest`, and `count` others in `older`, from the position `first`.
local function clear(c)
  c.ends, c.used, c.newest, c.count, c.older, c.first = 0, 0, 0, 0, '', 1
end

-- The units and end of the log entry at a position, and the next position. Nothing past the last.
local function entry(c, at)
  local units, older = byte(c.older, at), c.older
  if units == 0 and at + 12 <= #older then
    return get5(older, at + 1), get7(older, at + 6), at + 13
  elseif units and units > 0 and at + 5 <= #older then
    return units, c.ends - (c.ends - get5(older, at + 1)) % LOW_TIME, at + 6
  end
end

local function pack_entry(units, ends, period)
  if units > 0 and units < 256 and period < LOW_TIME then return char(units, bytes5(ends % LOW_TIME)) end
  return char(0, bytes5(units)) .. put7(ends)
end

-- Returns false if the value is not one of ours.
local function parse(c, value, kind)
  if byte(value) ~= kind or #value < (kind == SLIDING and LOG_HEAD or 15) then return false end
  local ends = get7(value, 4)
  if ends <= now then return true end
  local high, low = byte(value, 2, 3)
  c.generation, c.ends, c.used = high * 256 + low, ends, get5(value, 11)
  if ends > now + 2 * MAX_PERIOD then return false end
  if kind == BUCKET then
    c.newest = #value == 20 and get5(value, 16)
    return c.newest and c.used < c.newest
  elseif kind == FIXED then
    return #value == 15 and c.used > 0
  end
  high, low = byte(value, 21, 22)
  c.newest, c.count, c.older, c.first = get5(value, 16), high * 256 + low, value, LOG_HEAD + 1
  while c.count > 0 do
    local units, time, after = entry(c, c.first)
    if not units then return false end
    if time > now then break end
    c.used, c.count, c.first = c.used - units, c.count - 1, after
  end
  if c.count == 0 then return c.first > #value and c.newest > 0 and c.used == c.newest end
  return c.newest > 0 and c.used > c.newest and c.count <= 2 * EXACT
end

local function load(value, kind)
  local c = { kind = kind, ends = 0, used = 0, newest = 0, count = 0, older = '', first = 1, generation = 0 }
  if value and not parse(c, value, kind) then
    clear(c)
    c.changed = true
  end
  return c
end

-- Most counters of a batch end at the same time.
local packed_time, packed, lifetime
local function save(key, c)
  if c.ends ~= packed_time then
    packed_time, packed = c.ends, put7(c.ends)
    lifetime = string.format('%.0f', math.ceil((c.ends - now) / 1000) + grace)
  end
  local low = c.generation % 256
  local head, used = char(c.kind, (c.generation - low) / 256 % 256, low), char(bytes5(c.used))
  local value
  if c.kind == FIXED then
    value = head .. packed .. used
  elseif c.kind == BUCKET then
    value = head .. packed .. used .. char(bytes5(c.newest))
  else
    low = c.count % 256
    value = head .. packed .. used .. char(bytes5(c.newest)) .. char((c.count - low) / 256 % 256, low)
      .. sub(c.older, c.first)
  end
  redis.call('SET', key, value, 'PX', lifetime)
end

-- Windows. Their terms are: cost, limit, period, then for a refund the mark and its generation.

local function window_spend(c, cost, period)
  local units, ends = math.min(cost, MAX_UNITS - c.used), now + period
  if units <= 0 then return end
  if c.ends == 0 then
    c.ends, c.generation = ends, generation
  elseif c.kind == SLIDING and ends > c.ends then
    local width = math.ceil(period / EXACT)
    if c.count + 1 < EXACT or c.ends - period < now - fmod(now, width) then
      c.older, c.count, c.newest = c.older .. pack_entry(c.newest, c.ends, period), c.count + 1, 0
    end
    c.ends = ends
  end
  c.used, c.newest = c.used + units, c.newest + units
end

local function window_wait(c, cost, limit)
  local left, at = c.used, c.first
  if cost == 0 or left + cost <= limit then return 0 end
  while true do
    local units, ends, after = entry(c, at)
    if not units then return c.ends - now end
    left, at = left - units, after
    if left + cost <= limit then return math.max(ends - now, 1) end
  end
end

local function window_refund(c, cost, period, mark)
  if mark <= now or mark > c.ends or (c.kind == FIXED and mark ~= c.ends) then return end
  c.changed = true
  local at, last = c.first, nil
  while true do
    local units, ends, after = entry(c, at)
    if not units then break end
    if ends >= mark then
      local rest = units > cost and pack_entry(units - cost, ends, period) or ''
      c.older = sub(c.older, 1, at - 1) .. rest .. sub(c.older, after)
      c.used = math.max(c.used - math.min(cost, units), 0)
      c.count = math.max(rest == '' and c.count - 1 or c.count, 0)
      return
    end
    last, at = at, after
  end
  local held = c.kind == FIXED and c.used or c.newest
  c.used, c.newest = math.max(c.used - math.min(cost, held), 0), held - cost
  if held > cost then return end
  if not last then return clear(c) end
  c.newest, c.ends = entry(c, last)
  c.older, c.count = sub(c.older, 1, last - 1), math.max(c.count - 1, 0)
end

-- Buckets. A span is microseconds less a slack in ticks. Their terms are: the cost's span, the
-- capacity's span, the ticks, then for a refund the span that was held, the mark and its generation.

local function over(micros, slack, other, other_slack)
  return math.max(micros - other + (slack < other_slack and 1 or 0), 0)
end

local function subtract(micros, slack, other, other_slack, ticks)
  micros = over(micros, slack, other, other_slack)
  if micros == 0 then return 0, 0 end
  return micros, slack - other_slack + (slack < other_slack and ticks or 0)
end

-- `newest` holds the ticks that the slack was counted in.
local function debt(c, ticks)
  if c.ends == 0 then return 0, 0 end
  return c.ends - now, c.newest == ticks and c.used or 0
end

local function set_debt(c, micros, slack, ticks)
  if micros == 0 then return clear(c) end
  if c.ends == 0 then c.generation = generation end
  c.ends, c.used, c.newest = now + micros, slack, ticks
end

-- The debt after paying up to `times` costs while they fit, and how many did.
local function bucket_add(c, t, times, must_fit)
  local micros, slack = debt(c, t[5])
  for paid = 0, times - 1 do
    local more, more_slack = micros + t[1], slack + t[2]
    if more_slack >= t[5] then more, more_slack = more - 1, more_slack - t[5] end
    if must_fit and over(more, more_slack, t[3], t[4]) > 0 then return micros, slack, paid end
    micros, slack = more, more_slack
  end
  return micros, slack, times
end

local function bucket_refund(c, t)
  local micros, slack = subtract(t[6], t[7], math.max(now - t[8], 0), 0, t[5])
  if over(t[1], t[2], micros, slack) == 0 then micros, slack = t[1], t[2] end
  if micros == 0 then return end
  local owed, owed_slack = debt(c, t[5])
  micros, slack = subtract(owed, owed_slack, micros, slack, t[5])
  set_debt(c, micros, slack, t[5])
  c.changed = true
end

-- Both kinds.

local function how_many_fit(c, t, times)
  if t[1] == 0 then return times end
  if t.kind == BUCKET then return (select(3, bucket_add(c, t, times, true))) end
  local room = t[2] - c.used
  if room >= times * t[1] then return times end
  return room > 0 and (room - fmod(room, t[1])) / t[1] or 0
end

local function spend(c, t, times)
  if t[1] == 0 then return end
  c.changed = true
  if t.kind ~= BUCKET then return window_spend(c, times * t[1], t[3]) end
  local micros, slack = bucket_add(c, t, times, false)
  local deepest = math.max(t[3], MAX_PERIOD)
  if micros > deepest then micros, slack = deepest, 0 end
  set_debt(c, micros, slack, t[5])
end

local function correct(c, t)
  if t.operation == SPEND then
    spend(c, t, 1)
  elseif t.operation == RESET then
    clear(c)
    c.changed, generation = true, (generation + 1) % 65536
  elseif t.operation == REFUND and c.ends > 0 and c.generation == t[#t] then
    if t.kind == BUCKET then bucket_refund(c, t) else window_refund(c, t[1], t[3], t[4]) end
  end
end

local counters = {}

-- Does a job whose entries are at these positions, and adds its figures to the reply.
local function run(jobs, from, to, times)
  local admitted, size = times, #reply + 1
  for position = from, to, 2 do
    local key, index = byte(jobs, position, position + 1)
    local c, t = counters[key], terms[index]
    if not c then
      c = load(values[key], t.kind)
      counters[key] = c
    end
    admitted = t.operation == CHECK and how_many_fit(c, t, admitted) or 0
  end
  reply[size] = admitted
  for position = from, to, 2 do
    local key, index = byte(jobs, position, position + 1)
    local c, t = counters[key], terms[index]
    if admitted > 0 then spend(c, t, admitted) elseif t.operation >= SPEND then correct(c, t) end
    local level, wait = c.used, 0
    if t.kind == BUCKET then
      level = select(2, debt(c, t[5]))
    elseif admitted < times and t.operation < SPEND then
      wait = window_wait(c, t[1], t[2])
    end
    reply[size + 1], reply[size + 2] = level, wait
    reply[size + 3], reply[size + 4] = c.ends > now and c.ends - now or 0, c.generation
    size = size + 4
  end
end

return counters, run, save
