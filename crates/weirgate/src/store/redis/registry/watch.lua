-- Finds out whether Redis has lost data, and keeps the report of that for all followers. loss.rs writes the
-- arguments, and mod.rs has the stored format.
--
-- KEYS[1]   the marker: a hash that is there for as long as the data is
-- KEYS[2+]  for each topic, its records and its changes
-- ARGV      the channel; the marker's `id` and `seen` as the caller knows them; how many overrides and
--           bans it has restored since its last call; '1' to dismiss the report; '1' if it has reconnected
--
-- The reply is the marker's FIELDS, and then the epoch of each topic.

local call, marker = redis.call, KEYS[1]
local channel, known_id, known_seen = ARGV[1], ARGV[2], tonumber(ARGV[3]) or 0
local overrides, bans, dismisses = tonumber(ARGV[4]), tonumber(ARGV[5]), ARGV[6] == '1'
local FIELDS = { 'id', 'seen', 'lost', 'overrides', 'bans' }

local function digits(number) return string.format('%.0f', number) end

local time = call('TIME')
local now = time[1] * 1e6 + time[2]
local id, seen, lost, all_overrides, all_bans, follows =
  unpack(call('HMGET', marker, 'id', 'seen', 'lost', 'overrides', 'bans', 'follows'))
local is_news = not id

-- Another marker shows that the data was flushed, and an earlier `seen` that it was rolled back. Each
-- loss is reported once, so that a late follower does not undo its dismissal.
local is_flushed = known_id ~= '' and known_id ~= id and known_id ~= follows
local is_rolled_back = known_id == id and tonumber(seen) < known_seen
if is_flushed or is_rolled_back or overrides + bans > 0 then
  is_news, lost = true, digits(now)
  if is_flushed then follows = known_id end
  all_overrides, all_bans = (tonumber(all_overrides) or 0) + overrides, (tonumber(all_bans) or 0) + bans
end
if dismisses then is_news, lost, all_overrides, all_bans = true, '0', 0, 0 end

-- A follower that has just reconnected leaves `seen` behind, since another may know of a later one.
local has_reconnected = ARGV[7] == '1' and known_id == id
seen = math.max(has_reconnected and 0 or now, tonumber(seen) or 0, known_seen)

-- A full server takes no write. The caller then asks the same again later.
local written = redis.pcall('HSET', marker, 'id', id or digits(now), 'seen', digits(seen),
  'lost', lost or '0', 'overrides', digits(all_overrides or 0), 'bans', digits(all_bans or 0), 'follows', follows or '')
local is_written = type(written) ~= 'table'
if dismisses and not is_written then return written end
if is_news and is_written then call('PUBLISH', channel, marker) end

local reply = is_written and call('HMGET', marker, unpack(FIELDS))
  or { '', '0', lost or '0', digits(all_overrides or 0), digits(all_bans or 0) }
for at = 2, #KEYS, 2 do
  -- As in registry.lua.
  reply[#reply + 1] = call('ZREVRANGE', KEYS[at + 1], 0, 0)[1] and call('HMGET', KEYS[at], '')[1] or ''
end
return reply
