-- Decides the jobs of one call atomically. call.rs writes the arguments, and reply.rs reads the answer.
-- The script keeps to core Lua, and to integers below 2^53. docs/redis.md has the stored format.
--
-- KEYS     the counters, each once
-- ARGV[1]  a head, and then the jobs
-- ARGV[2+] what those refer to by its place
--
-- The head has two bytes of generation, for the counters that this call creates. The third is the place
-- of the time in microseconds, or 0 for Redis's own. The fourth is the place from which the counters
-- follow if they are not declared in KEYS, or 0.
--
-- A job has the number of its entries, its repeats, and for each entry a key and the place of its terms.
-- A job whose repeats are USUAL runs once, and its key's lifetime follows its terms. One whose repeats
-- are SHADOW runs as often as the last job of another kind was admitted.
--
-- The reply is the time, and then for each job what `append` or `run` gives. If a write fails, it is
-- the error and that reply.

local HEAD, SHADOW, USUAL = 4, 0, 255
local byte, call, arguments = string.byte, redis.call, ARGV
local jobs = arguments[1]
local generation_high, generation_low, time_at, keys_at = byte(jobs, 1, HEAD)

local now
if time_at == 0 then
  local time = call('TIME')
  now = time[1] * 1e6 + time[2]
else
  now = tonumber(arguments[time_at])
end

local keys, values
if keys_at == 0 then
  keys = KEYS
  values = call('MGET', unpack(keys))
else
  -- A key that this node does not serve ends the script here, before any write.
  keys, values = { unpack(arguments, keys_at) }, {}
  for key = 1, #keys do values[key] = call('MGET', keys[key])[1] end
end

local reply = { now, nil }
local run, finish, counters, admitted, fault
local at = HEAD + 1
while at < #jobs do
  local entries, repeats, key, index = byte(jobs, at, at + 3)
  local value, packed
  if repeats == USUAL then
    repeats = 1
    if not (counters and counters[key]) then
      value, packed = append(values[key], arguments[index], now, generation_high, generation_low)
    end
  end
  if value then
    values[key], admitted = value, 1
    reply[#reply + 1] = packed
    fault = fault or redis.pcall('SET', keys[key], value, 'PX', arguments[index + 1]).err
  else
    if not run then
      run, finish, counters = general_code(now, time_at > 0, generation_high * 256 + generation_low, values, reply)
    end
    if repeats == SHADOW then
      run(jobs, at + 2, at + 2 * entries, admitted)
    else
      admitted = run(jobs, at + 2, at + 2 * entries, repeats)
    end
  end
  at = at + 2 * entries + 2
end

fault = fault or finish and finish(keys)
return fault and { fault, reply } or reply
