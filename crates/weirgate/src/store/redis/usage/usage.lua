-- Merges a batch into the usage record, unless it has been merged. It follows store/usage/line.rs and
-- store/memory/book.rs. mod.rs writes the arguments, and describes the stored format.
--
-- KEYS[1]   a hash with a field for each limiter. Its field '' has this record's source
-- KEYS[2]   a hash with the number of this writer's last batch
-- KEYS[3+]  for each limiter, a hash of how many lines each day has; and the hashes of lines
-- ARGV      the batch's number, a source in case there is none, today, the first day that is kept, the cap
--           for a day and for all days; and then groups of postings
--
-- A group is for one hash. It has the limiter, the day, the indexes in KEYS of the limiter's days, of the
-- hash, and of the hash that has the day's others, and the number of its postings. A posting has its field,
-- '1' if its client is named, and its line.
local call = redis.call
local limiters, writer = KEYS[1], KEYS[2]
local today, first_kept, day_cap, total_cap = tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])
local NEW, OTHERS, OTHERS_FIELD, MAX_SUM, MAX_SUMS, DAY = '00000002', '(others)', string.rep('\0', 16), 9e15, 64, 86400e3
local SUM = '\t([^\t]*)\t(%d+)\t(%d+)\t(%d+)'
local format, match, sub, min, max = string.format, string.match, string.sub, math.min, math.max

if tonumber(call('HMGET', writer, 'last')[1] or 0) >= tonumber(ARGV[1]) then return 0 end
local source = call('HMGET', limiters, '')[1] or ARGV[2]

-- Most lines have one sum, with no model.
local PLAIN_OLD = '^(1\t([^\t]*)\t' .. source .. '%+\t)(%d+)\t(%d+)\t(%d+)$'
local PLAIN_NEW = '^1\t([^\t]*)\t' .. NEW .. '%+\t(%d+)\t(%d+)\t(%d+)$'

local function merge_plain(stored, line)
  local head, label, had_requests, had_units, had_money = match(stored, PLAIN_OLD)
  local new_label, requests, units, money = match(line, PLAIN_NEW)
  if not head or label ~= new_label then return end
  requests, units, money = requests + had_requests, units + had_units, money + had_money
  return requests + units + money < MAX_SUM and format('%s%d\t%d\t%d', head, requests, units, money)
end

local function merge(stored, line)
  local label, old = match(stored or '1\t', '^[^\t]*\t([^\t]*)(.*)$')
  local new_label, new = match(line, '^1\t([^\t]*)(.*)$')
  old = old or ''
  for tag, requests, units, money in string.gmatch(new, SUM) do
    local is_new = sub(tag, 1, 8) == NEW
    if is_new then tag = source .. sub(tag, 9) end
    local from = string.find(old, '\t' .. tag .. '\t', 1, true)
    if not from and is_new and #tag > 9 and select(2, string.gsub(old, '\t', '')) >= 4 * MAX_SUMS then
      tag = sub(tag, 1, 9) .. OTHERS
      from = string.find(old, '\t' .. tag .. '\t', 1, true)
    end
    local _, to, had_requests, had_units, had_money
    if from then _, to, _, had_requests, had_units, had_money = string.find(old, SUM, from) end
    if not to then
      old = old .. '\t' .. tag .. '\t' .. requests .. '\t' .. units .. '\t' .. money
    else
      if is_new then
        requests, units, money = requests + had_requests, units + had_units, money + had_money
      else
        requests, units, money = max(requests, had_requests), max(units, had_units), max(money, had_money)
      end
      old = sub(old, 1, from) .. tag .. format('\t%d\t%d\t%d', min(requests, MAX_SUM), min(units, MAX_SUM), min(money, MAX_SUM))
        .. sub(old, to + 1)
    end
  end
  return '1\t' .. ((label or '') ~= '' and label or new_label) .. old
end

-- All reads come first, so that an error leaves nothing half done.
local changed, lifetimes, indexes = {}, {}, {}

local function changes_of(key, day)
  changed[key], lifetimes[key] = changed[key] or {}, max(lifetimes[key] or 0, day - first_kept + 1)
  return changed[key]
end

-- How many lines a limiter has on each day. The field '' has the sum, and 'first' the first day that counts.
local function index_of(key)
  if not indexes[key] then
    local total, first = unpack(call('HMGET', key, '', 'first'))
    local index = { total = tonumber(total) or 0, days = {}, old = {} }
    if tonumber(first) ~= first_kept then
      local all = call('HGETALL', key)
      for at = 1, #all, 2 do
        if (tonumber(all[at]) or first_kept) < first_kept then
          index.total, index.old[#index.old + 1] = index.total - all[at + 1], all[at]
        end
      end
    end
    indexes[key] = index
  end
  return indexes[key]
end

local at = 7
while at <= #ARGV do
  local limiter, day, count = ARGV[at], tonumber(ARGV[at + 1]), tonumber(ARGV[at + 5])
  local days_key, key, others_key = KEYS[tonumber(ARGV[at + 2])], KEYS[tonumber(ARGV[at + 3])], KEYS[tonumber(ARGV[at + 4])]
  local first, fields = at + 6, {}
  for number = 1, count do fields[number] = ARGV[first + 3 * number - 3] end
  local values, index = call('HMGET', key, unpack(fields)), index_of(days_key)
  local lines = index.days[day] or tonumber(call('HMGET', days_key, day)[1]) or 0
  local own = changes_of(key, day)
  for number, field in ipairs(fields) do
    local is_named, line = ARGV[first + 3 * number - 2] == '1', ARGV[first + 3 * number - 1]
    local into, stored = own, own[field] or values[number]
    if not stored and not is_named and (lines >= day_cap or index.total >= total_cap) then
      into, field = changes_of(others_key, day), OTHERS_FIELD
      stored = into[field] or call('HMGET', others_key, field)[1]
      line = '1\t' .. OTHERS .. match(line, '^1\t[^\t]*(.*)$')
    end
    if not stored then lines, index.total = lines + 1, index.total + 1 end
    into[field] = stored and merge_plain(stored, line) or merge(stored, line)
  end
  index.days[day] = lines
  changes_of(limiters, today)[':' .. limiter] = ''
  at = first + 3 * count
end

for key, index in pairs(indexes) do
  local counts = changes_of(key, today + 1)
  counts[''], counts.first = index.total, first_kept
  for day, lines in pairs(index.days) do counts[day] = lines end
end
changes_of(limiters, today + 1)[''] = source
changes_of(writer, first_kept + 30).last = ARGV[1]

-- Every write that counts is an HSET. Redis checks its memory at the first, and then takes them all.
for key, values in pairs(changed) do
  local flat = {}
  for field, value in pairs(values) do
    flat[#flat + 1] = field
    flat[#flat + 1] = value
  end
  if #flat > 0 then call('HSET', key, unpack(flat)) end
end
for key, days in pairs(lifetimes) do redis.pcall('PEXPIRE', key, format('%d', days * DAY)) end
for key, index in pairs(indexes) do
  if #index.old > 0 then redis.pcall('HDEL', key, unpack(index.old)) end
end
return 1
