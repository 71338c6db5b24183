-- Decides the jobs of one call atomically. call.rs writes the arguments and reads the reply.
--
-- KEYS     the counters, each once
-- ARGV[1]  the time in microseconds, or empty for Redis's own
-- ARGV[2]  the generation of the counters that this call creates
-- ARGV[3]  the jobs, each: its entries, its repeats, then a key and a terms index for each entry
-- ARGV[4+] the terms, each: an action, a kind, then numbers of 7 bytes
--
-- The reply is the time, and then for each job what `run` or `append` gives.

local FIRST_TERMS, TERMS_HEAD = 4, 2
local call, keys = redis.call, KEYS

-- How many milliseconds a key outlives its counter.
local grace = 1
local now = tonumber(ARGV[1])
if now then
  -- An injected clock may lag Redis's own, on which keys expire.
  grace = 3600e3
else
  local time = call('TIME')
  now = time[1] * 1e6 + time[2]
end
local generation = tonumber(ARGV[2])

local all_terms = {}
for index = FIRST_TERMS, #ARGV do
  local text = ARGV[index]
  local action, kind = byte(text, 1, TERMS_HEAD)
  local terms = { 0, 0, 0, action = action, kind = kind, short_head = false, lifetime = false }
  for before = 0, (#text - TERMS_HEAD) / NUMBER - 1 do
    terms[before + 1] = get7(text, TERMS_HEAD + before * NUMBER + 1)
  end

  local cost, limit, period = terms[COST], terms[LIMIT], terms[PERIOD]
  local is_small = cost > 0 and cost < ONE_BYTE and limit < TWO_BYTES and period < LOW_TIME
  if action == CHECK and kind == SLIDING and is_small then
    -- What `append` writes after the generation: the new end, and the three high bytes of the units.
    local rest = now + period
    local b7 = rest % 256; rest = (rest - b7) / 256
    local b6 = rest % 256; rest = (rest - b6) / 256
    local b5 = rest % 256; rest = (rest - b5) / 256
    local b4 = rest % 256; rest = (rest - b4) / 256
    local b3 = rest % 256; rest = (rest - b3) / 256
    local b2 = rest % 256
    terms.short_head = char((rest - b2) / 256, b2, b3, b4, b5, b6, b7, 0, 0, 0)
    terms.lifetime = string.format('%d', math.ceil(period / 1000) + grace)
  end
  all_terms[index - FIRST_TERMS + 1] = terms
end

-- The short path, for the usual job. It takes a third of the time of counters.lua.
--
-- It assumes one check of one sliding window, with the small numbers above. It admits that check
-- only if the log is live, has fewer than EXACT entries, all of them narrow, and has room. Then it
-- returns the new value, and for the reply the units and the generation as one negative number. In
-- any other case it returns nothing, and counters.lua decides.
local function append(value, terms)
  local cost, limit, period = terms[COST], terms[LIMIT], terms[PERIOD]
  if not value then
    local low = generation % 256
    local head = char(SLIDING, (generation - low) / 256, low) .. terms.short_head
    return head .. char(0, cost, 0, 0, 0, 0, cost, 0, 0), -(cost * TWO_BYTES + generation)
  end

  -- One call reads the head and the first older entry, since a call costs more than its bytes.
  local kind, generation_high, generation_low,
    end1, end2, end3, end4, end5, end6, end7,
    used1, used2, used3, used4, used5,
    newest1, newest2, newest3, newest4, newest,
    count_high, count,
    units, time1, time2, time3, time4, time5 = byte(value, 1, LOG_HEAD + NARROW)
  if not count or kind ~= SLIDING or newest == 0 or #value ~= LOG_HEAD + NARROW * count then return end
  if used1 + used2 + used3 + newest1 + newest2 + newest3 + newest4 + count_high > 0 then return end

  local low_end = (((end3 * 256 + end4) * 256 + end5) * 256 + end6) * 256 + end7
  local time_left = (end1 * 256 + end2) * LOW_TIME + low_end - now
  if time_left <= 0 or time_left >= period then return end

  local used = used4 * 256 + used5
  local first = LOG_HEAD + 1
  while count > 0 do
    if units == 0 then return end
    local low_time = (((time1 * 256 + time2) * 256 + time3) * 256 + time4) * 256 + time5
    local is_live = (low_end - low_time) % LOW_TIME < time_left
    if is_live then break end
    used, count, first = used - units, count - 1, first + NARROW
    units, time1, time2, time3, time4, time5 = byte(value, first, first + NARROW - 1)
  end
  if used < newest + count or used + cost > limit or count + 1 >= EXACT then return end

  used = used + cost
  local used_low = used % 256
  local longer = char(SLIDING, generation_high, generation_low) .. terms.short_head
    .. char((used - used_low) / 256, used_low, 0, 0, 0, 0, cost, 0, count + 1)
    .. sub(value, first) .. char(newest, end3, end4, end5, end6, end7)
  return longer, -((used * 256 + generation_high) * 256 + generation_low)
end

local values = #keys > 0 and call('MGET', unpack(keys))
local reply = { now }
-- By key: the lifetimes of the values that `append` has changed, and the counters that `run` has read.
local lifetimes, counters = {}, {}
local run, save

local jobs, at = ARGV[3], 1
while at < #jobs do
  local entries, repeats, key, index = byte(jobs, at, at + 3)
  local terms = all_terms[index]
  local value, packed
  if terms.short_head and entries == 1 and repeats == 1 and not counters[key] then
    value, packed = append(values[key], terms)
  end
  if value then
    values[key] = value
    lifetimes[key] = terms.lifetime
    reply[#reply + 1] = packed
  else
    if not run then run, save = general_code(now, grace, generation, values, counters, all_terms, reply) end
    run(jobs, at + 2, at + 2 * entries, repeats)
  end
  at = at + 2 * entries + 2
end

-- Redis checks `maxmemory` only at a script's first write, so deletions come last.
for key = 1, #keys do
  local counter = counters[key]
  if counter and counter.changed then
    if counter.ends > now then save(keys[key], counter) end
  elseif lifetimes[key] then
    call('SET', keys[key], values[key], 'PX', lifetimes[key])
  end
end
for key, counter in pairs(counters) do
  if counter.changed and counter.ends <= now then call('DEL', keys[key]) end
end
return reply
