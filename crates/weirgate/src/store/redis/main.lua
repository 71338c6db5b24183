-- Decides the jobs of one call atomically. command.rs writes the arguments, and reply.rs reads the reply.
-- The script keeps to integers below 2^53. mod.rs has the stored format.
--
-- KEYS     the counters, each once. Those of the fast jobs come first
-- ARGV[1]  a head, and then the runs of fast jobs
-- ARGV[2]  the other jobs, if there are any
-- ARGV[3+] what these refer to by index
--
-- The head has two bytes of generation, for the counters that this call creates. The third is the index
-- of the time in microseconds, or 0 for Redis's own. The fourth is the index from which the counters
-- follow if they are not declared in KEYS, or 0.
--
-- The reply is the time, and then the numbers of each job. If a write fails, it is the error and that
-- reply. A fast job that is alone and admitted gets its counter's new value in place of all that.

local call, head = redis.call, ARGV[1]
local HEAD = 4
local generation_high, generation_low, time_at, keys_at = string.byte(head, 1, HEAD)
local new_generation = generation_high * 256 + generation_low

local now
if time_at == 0 then
  local time = call('TIME')
  now = time[1] * 1e6 + time[2]
else
  now = tonumber(ARGV[time_at])
end

local keys, values
if keys_at == 0 then
  keys = KEYS
  values = call('MGET', unpack(keys))
else
  -- A key that this node does not serve ends the script here, before any write.
  keys, values = { unpack(ARGV, keys_at) }, {}
  for key = 1, #keys do values[key] = call('MGET', keys[key])[1] end
end

local reply, general, write_error

-- The fast path, which the figures in docs/performance.md rest on. It is in line, since Redis would
-- create a function again in each call. It alone needs `struct`, and a server without that gets no runs.
--
-- A fast job is one check of one sliding window, with the small numbers of `fits_fast_path` in script.rs, on a
-- key that no other job has. A run says how many such jobs have the same terms. The path admits a check
-- if the log is new, or else is live, has fewer than EXACT entries, all of them narrow, and has room.
-- Then its one number is the units and the generation, negated. In any other case counters.lua decides.
local at, last = HEAD + 1, 0
while at <= #head do
  -- As in counters.lua.
  local SLIDING, LOG_HEAD, NARROW, LOW_TIME, EXACT = 115, 22, 6, 2 ^ 40, 128
  local read, pack = struct.unpack, struct.pack
  local jobs, cost, limit, period, lifetime
  jobs, cost, limit, period, lifetime, at = read('>BBHI5s', head, at)

  for key = last + 1, last + jobs do
    local old = values[key]
    local value, generation, used
    if not old then
      generation, used = new_generation, cost
      value = pack('>BHI7I5I5H', SLIDING, generation, now + period, used, cost, 0)
    elseif #old >= LOG_HEAD then
      local kind, ends, newest, count, units, low_time
      local has_older = #old >= LOG_HEAD + NARROW
      kind, generation, ends, used, newest, count, units, low_time =
        read(has_older and '>BHI7I5I5HBI5' or '>BHI7I5I5H', old)
      local time_left = ends - now
      local is_narrow = newest > 0 and newest < 256 and #old == LOG_HEAD + NARROW * count
      if kind == SLIDING and is_narrow and time_left > 0 and time_left < period then
        local first = LOG_HEAD + 1
        while count > 0 and units > 0 and (ends - low_time) % LOW_TIME >= time_left do
          used, count, first = used - units, count - 1, first + NARROW
          if count > 0 then units, low_time = read('>BI5', old, first) end
        end
        if units ~= 0 and used >= newest + count and used + cost <= limit and count + 1 < EXACT then
          used = used + cost
          value = pack('>BHI7I5I5Hc0BI5', SLIDING, generation, now + period, used, cost, count + 1,
            string.sub(old, first), newest, ends % LOW_TIME)
        end
      end
    end

    if value then
      write_error = write_error or redis.pcall('SET', keys[key], value, 'PX', lifetime).err
      if #keys == 1 and not write_error then return value end
    end
    reply = reply or { now }
    if value then
      reply[#reply + 1] = -(used * 65536 + generation)
    else
      general = general or general_code(now, time_at > 0, new_generation, values, reply)
      general.check(key, cost, limit, period)
    end
  end
  last = last + jobs
end

reply = reply or { now }
if last < #keys then
  general = general or general_code(now, time_at > 0, new_generation, values, reply)
  general.run_all(ARGV[2])
end
write_error = write_error or general and general.finish(keys)
return write_error and { write_error, reply } or reply
