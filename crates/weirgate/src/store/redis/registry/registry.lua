-- Reads or changes the records of one topic: overrides, bans, accounts or events. It makes the changes of
-- store/registry/cache.rs. call.rs writes the arguments, and mod.rs has the stored format.
--
-- KEYS[1]  a hash of the records. Its field '' has an epoch, which is new whenever the hash is, and
--          whenever records are restored. A follower that sees a new epoch reads everything again
-- KEYS[2]  their fields, by the version of their last change. Those that are gone stay for a while
-- KEYS[3]  their fields, by when they are to be forgotten
-- ARGV     the action, the time or '' for Redis's own, the channel, the cap, and then the action's own
--
-- The reply is the time, the epoch, a number that depends on the action, and then fields, each with its
-- version and its value.

local call = redis.call
local records, changes, expiries = KEYS[1], KEYS[2], KEYS[3]
local action, injected, channel, cap = ARGV[1], tonumber(ARGV[2]), ARGV[3], tonumber(ARGV[4])
local OWN = 5

local PAGE, SAMPLE = 1000, 16
-- How long a change stays in the log. A follower that has been away for half of that reads
-- everything again.
local CHANGES_KEPT = 600e6
-- For how long it is known that a record was removed or replaced, so that no stale copy restores it. As in
-- tombstones.rs.
local TOMBSTONES_KEPT = 30 * 86400e6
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

local function highest(key) return call('ZREVRANGE', key, 0, 0, 'WITHSCORES')[2] end

-- As in watch.lua. Records whose versions have been evicted cannot be read, so they count as lost.
local function epoch() return highest(changes) and get('') or '' end

-- By field. A write that changes nothing replies with a version of 0.
local versions_of = {}

local function answer(number, fields)
  local values = call('HMGET', records, '', unpack(fields))
  local reply = { digits(now), epoch(), digits(number) }
  for at, field in ipairs(fields) do
    reply[3 * at + 1], reply[3 * at + 2], reply[3 * at + 3] = field, versions_of[field] or '0', values[at + 1] or ''
  end
  return reply
end

-- A value's end, when it is forgotten, its kind and its offences. Nothing if it is no ban.
local function read_ban(value)
  local ends, forgotten, kind, offences = string.match(value or '', '^1\t(%d+)\t(%d+)\t[^\t]*\t(%a+)\t(%d+)$')
  if ends == '0' then ends, forgotten = 2 ^ 53, 2 ^ 53 end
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

-- Each row is a field, when it is to be forgotten, and its value unless it has been removed. A restored one
-- has its version. Versions follow the time, so that they rise also after Redis has lost some.
local function write(rows)
  call('PUBLISH', channel, records)
  local version = math.max(tonumber(highest(changes) or 0), true_now)
  local old_epoch = epoch()
  local is_new = old_epoch == '' or action == 'restore'
  local new_epoch = digits(math.max(version, (tonumber(old_epoch) or 0) + 1))
  local values, versions, times = { '', is_new and new_epoch or old_epoch }, {}, {}
  for at, row in ipairs(rows) do
    versions_of[row.field] = digits(row.version or version + at)
    versions[2 * at - 1], versions[2 * at] = versions_of[row.field], row.field
    local kept = now + (row.ends_earlier_one and TOMBSTONES_KEPT or CHANGES_KEPT)
    times[2 * at - 1], times[2 * at] = row.forgotten == 0 and 'inf' or digits(math.max(row.forgotten, kept)), row.field
    if row.value then
      values[#values + 1] = row.field
      values[#values + 1] = row.value
    end
  end
  -- If the expiries have been evicted, the keys must not end with the next record.
  if count() > 0 and not highest(expiries) then call('ZADD', expiries, 'inf', '') end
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

-- The version to read from. The number of the reply is the last version that it has.
if action == 'read' then
  local version, fields = ARGV[OWN], {}
  -- A user with only some of the rights would leave a write half done.
  for _, right in ipairs(version == '0' and redis.acl_check_cmd and RIGHTS or {}) do
    if not redis.acl_check_cmd(unpack(right)) then return redis.error_reply('NOPERM the user may not run ' .. right[1]) end
  end
  local found = call('ZRANGEBYSCORE', changes, '(' .. version, '+inf', 'WITHSCORES', 'LIMIT', 0, PAGE)
  for at = 1, #found, 2 do
    fields[#fields + 1], version = found[at], digits(found[at + 1])
    versions_of[found[at]] = version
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
    rows[at].ends_earlier_one = values[at] and action == 'put'
  end
  if total > cap then return answer(OVER_CAP, {}) end
  write(rows)
  return answer(CHANGED, fields)
end

local function after(time) return time == '' and 0 or now + time end

-- For each record its field, the text that it must have now, the time until it ends and until it is
-- forgotten, and its new text. A text is '' where there is no record.
if action == 'swap' then
  local fields, rows, added, holds = {}, {}, 0, true
  for at = OWN, #ARGV, 5 do
    local field, text = ARGV[at], ARGV[at + 4]
    local forgotten, found = string.match(get(field) or '', '^1\t%d+\t(%d+)\t(.*)$')
    if not found or (forgotten ~= '0' and tonumber(forgotten) <= now) then found = '' end
    holds, added = holds and found == ARGV[at + 1], added + (found == '' and 1 or 0)
    fields[#fields + 1] = field
    rows[#fields] = text == '' and { field = field, forgotten = now, ends_earlier_one = true }
      or row(field, after(ARGV[at + 2]), after(ARGV[at + 3]), text)
  end
  if not holds then return answer(UNCHANGED, fields) end
  tidy()
  if added > 0 and count() + added > cap then return answer(OVER_CAP, {}) end
  write(rows)
  for _, each in ipairs(rows) do
    if not each.value then call('HDEL', records, each.field) end
  end
  return answer(CHANGED, fields)
end

-- Writes back what Redis has lost, unless it has a later version. The arguments are the caller's epoch, and
-- for each record its field, its version, the time until it ends and until it is forgotten, and its text.
-- The times are '' for never, and the text is '' for a record that was removed. The number of the reply is
-- that of the records restored, and its epoch is '' if the caller's was out of date.
if action == 'restore' then
  local was_current, rows, restored = epoch() == ARGV[OWN], {}, 0
  for at = OWN + 1, #ARGV, 5 do
    local field, version, text = ARGV[at], tonumber(ARGV[at + 1]), ARGV[at + 4]
    local stored = tonumber(call('ZADD', changes, 'XX', 'INCR', 0, field)) or 0
    local new
    if text == '' and stored < version and version + TOMBSTONES_KEPT > true_now then
      call('HDEL', records, field)
      new = { field = field, forgotten = now + (version + TOMBSTONES_KEPT - true_now) }
    elseif text ~= '' and (stored < version or stored == version and not get(field)) then
      -- A ban that has ended, and is only remembered, may have been dropped at the cap.
      local has_ended = ARGV[at + 2] == '0'
      if not has_ended or count() + #rows < cap then
        new = row(field, after(ARGV[at + 2]), after(ARGV[at + 3]), text)
        restored = restored + (has_ended and 0 or 1)
      end
    end
    if new then new.version, rows[#rows + 1] = version, new end
  end
  if #rows > 0 then write(rows) end
  return { digits(now), was_current and epoch() or '', digits(restored) }
end

local field = ARGV[OWN]

-- The field, and '1' if the caller has a copy of the record, which Redis may have lost. The deletion comes
-- first, so that a full server takes the rest too.
if action == 'remove' then
  local value = get(field)
  if not value and ARGV[OWN + 1] ~= '1' then return answer(UNCHANGED, {}) end
  call('HDEL', records, field)
  write({ { field = field, forgotten = now, ends_earlier_one = true } })
  local forgotten = tonumber(string.match(value or '', '^1\t%d+\t(%d+)') or 0)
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
