-- Reads or changes the records of one topic: the overrides, or the bans. It makes the changes of
-- store/registry/books.rs. call.rs writes the arguments, and docs/redis.md has the stored format.
--
-- KEYS[1]  a hash of the records. Its field '' has an epoch, which is new whenever the hash is
-- KEYS[2]  their fields, by the version of their last change. Those that are gone stay for a while
-- KEYS[3]  their fields, by when they are to be forgotten
-- ARGV     the action, the time or '' for Redis's own, the channel, the cap, and then the action's own
--
-- The reply is the time, the epoch, a number that depends on the action, and then fields with their values.

local call = redis.call
local records, changes, expiries = KEYS[1], KEYS[2], KEYS[3]
local action, injected, channel, cap = ARGV[1], tonumber(ARGV[2]), ARGV[3], tonumber(ARGV[4])
local OWN = 5

local PAGE, SAMPLE = 1000, 16
-- For how long a change can be heard of, also one that has ended a record. A follower that has been away
-- for half of that reads all anew.
local CHANGES_KEPT = 600e6
local UNCHANGED, CHANGED, OVER_CAP = 0, 1, 2
local RIGHTS = {
  { 'hmget', records, '' }, { 'hlen', records }, { 'hset', records, '', '' }, { 'hdel', records, '' },
  { 'zadd', changes, '0', '' }, { 'zrem', changes, '' }, { 'zrangebyscore', changes, '0', '0' },
  { 'zrevrange', changes, '0', '0' }, { 'pexpire', records, '1' }, { 'persist', records },
  { 'publish', channel, '' },
}

local time = call('TIME')
local true_now = time[1] * 1e6 + time[2]
local now = injected or true_now

local function digits(number) return string.format('%.0f', number) end

local function get(field) return call('HMGET', records, field)[1] end

local function answer(number, fields)
  local values = call('HMGET', records, '', unpack(fields))
  local reply = { digits(now), values[1] or '', digits(number) }
  for at, field in ipairs(fields) do
    reply[2 * at + 2], reply[2 * at + 3] = field, values[at + 1] or ''
  end
  return reply
end

local function highest(key) return call('ZREVRANGE', key, 0, 0, 'WITHSCORES')[2] end

-- A value's end, when it is forgotten, its kind and its offences. Nothing if it is no ban.
local function read_ban(value)
  local ends, forgotten, kind, offences = string.match(value or '', '^1\t(%d+)\t(%d+)\t[^\t]*\t(%a+)\t(%d+)$')
  return tonumber(ends), tonumber(forgotten), kind, tonumber(offences)
end

local function forget(fields)
  if #fields == 0 then return end
  call('HDEL', records, unpack(fields))
  call('ZREM', changes, unpack(fields))
  call('ZREM', expiries, unpack(fields))
end

-- Each write forgets some of what is due, and the keys expire with their last record.
local function tidy()
  forget(call('ZRANGEBYSCORE', expiries, '-inf', digits(now), 'LIMIT', 0, PAGE))
end

local function forget_ended(fields)
  local ended = {}
  for _, field in ipairs(fields) do
    if (read_ban(get(field)) or now + 1) <= now then ended[#ended + 1] = field end
  end
  forget(ended)
end

local function count()
  return math.max(call('HLEN', records) - 1, 0)
end

-- Each row is a field, when it is to be forgotten, and its value unless it has been removed. Versions
-- follow the time, so that they rise also after Redis has lost some.
local function write(rows)
  call('PUBLISH', channel, records)
  local version = math.max(tonumber(highest(changes) or 0), true_now)
  local values, versions, times = { '', get('') or digits(version) }, {}, {}
  for at, row in ipairs(rows) do
    versions[2 * at - 1], versions[2 * at] = digits(version + at), row.field
    local kept = row.forgotten == 0 and 'inf' or digits(math.max(row.forgotten, now + CHANGES_KEPT))
    times[2 * at - 1], times[2 * at] = kept, row.field
    if row.value then
      values[#values + 1] = row.field
      values[#values + 1] = row.value
    end
  end
  call('ZADD', changes, unpack(versions))
  call('ZADD', expiries, unpack(times))
  call('HSET', records, unpack(values))

  local last = highest(expiries)
  for _, key in ipairs(KEYS) do
    if last == 'inf' then
      call('PERSIST', key)
    else
      -- An injected clock may lag Redis's own.
      call('PEXPIRE', key, digits((tonumber(last) - now) / 1000 + (injected and 3600e3 or 1e3)))
    end
  end
end

local function row(field, ends, forgotten, text)
  return { field = field, forgotten = forgotten, value = '1\t' .. digits(ends) .. '\t' .. digits(forgotten) .. '\t' .. text }
end

-- The version to read from, and its epoch. The number of the reply is the last version that it has.
if action == 'read' then
  local version, fields = ARGV[OWN], {}
  -- A user with only some of the rights would leave a write half done.
  for _, right in ipairs(version == '0' and redis.acl_check_cmd and RIGHTS or {}) do
    if not redis.acl_check_cmd(unpack(right)) then return redis.error_reply('NOPERM the user may not run ' .. right[1]) end
  end
  -- Nobody is told of a flush, so whoever finds one tells the others.
  if version ~= '0' and (get('') or '') ~= ARGV[OWN + 1] then call('PUBLISH', channel, records) end
  local found = call('ZRANGEBYSCORE', changes, '(' .. version, '+inf', 'WITHSCORES', 'LIMIT', 0, PAGE)
  for at = 1, #found, 2 do
    fields[#fields + 1], version = found[at], found[at + 1]
  end
  return answer(tonumber(version), fields)
end

-- As 'put' of one record, unless the one that is there ends later.
if action == 'pause' and (read_ban(get(ARGV[OWN])) or 0) >= now + ARGV[OWN + 1] then
  return answer(UNCHANGED, { ARGV[OWN] })
end

-- For each record its field, its time to live or '', and its text.
if action == 'put' or action == 'pause' then
  tidy()
  local fields, rows = {}, {}
  for at = OWN, #ARGV, 3 do
    local ends = ARGV[at + 1] == '' and 0 or now + ARGV[at + 1]
    fields[#fields + 1] = ARGV[at]
    rows[#fields] = row(ARGV[at], ends, ends, ARGV[at + 2])
  end
  local total, values = count(), call('HMGET', records, unpack(fields))
  for at = 1, #fields do
    if not values[at] then total = total + 1 end
  end
  if total > cap then return answer(OVER_CAP, {}) end
  write(rows)
  return answer(CHANGED, fields)
end

local field = ARGV[OWN]

-- The field. The deletion comes first, so that a full server takes the rest too.
if action == 'remove' then
  local value = get(field)
  if not value then return answer(UNCHANGED, { field }) end
  call('HDEL', records, field)
  write({ { field = field, forgotten = now } })
  local forgotten = tonumber(string.match(value, '^1\t%d+\t(%d+)') or 0)
  return answer((forgotten == 0 or forgotten > now) and CHANGED or UNCHANGED, { field })
end

-- 'offend': the field, the client, the kind, for how long a ban is remembered, and the length of each.
local client, kind, memory, LENGTHS = ARGV[OWN + 1], ARGV[OWN + 2], ARGV[OWN + 3], OWN + 4
local ends, forgotten, earlier_kind, offences = read_ban(get(field))
local counts = ends and forgotten > now and (kind == 'shadow' or earlier_kind ~= 'shadow')
if counts and ends > now then return answer(UNCHANGED, { field }) end
tidy()
if not ends and count() >= cap then
  -- The oldest have most likely ended. In case they are long bans, it looks at some others too.
  forget_ended(call('ZRANGEBYSCORE', expiries, '-inf', '+inf', 'LIMIT', 0, SAMPLE))
  local from = true_now % cap
  forget_ended(call('ZREVRANGE', expiries, from, from + SAMPLE - 1))
  if count() >= cap then return answer(OVER_CAP, {}) end
end
offences = counts and offences + 1 or 1
ends = now + ARGV[math.min(LENGTHS + offences - 1, #ARGV)]
write({ row(field, ends, ends + memory, client .. '\t' .. kind .. '\t' .. digits(offences)) })
return answer(CHANGED, { field })
