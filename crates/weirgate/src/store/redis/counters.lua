-- Any job on any kind of counter. It repeats the steps of src/algorithm, in core Lua. script.rs makes this
-- file the body of a function, which main.lua calls only if a job needs it.

local now, is_injected, generation, values, reply = ...
local byte, char, sub, fmod = string.byte, string.char, string.sub, math.fmod

-- The actions, as in script.rs. The first three only ask whether there is room. REFUSE is for a
-- cost that can never pass. RENEW and REVIVE are for concurrency slots, which REFUND releases.
local CHECK, PEEK, REFUSE, SPEND, REFUND, RESET, RENEW, REVIVE, CREDIT, RAISE = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10

-- The first byte of a stored value: the letters s, f, b and p. A calendar's window is a fixed one here.
local SLIDING, FIXED, BUCKET, CONCURRENCY = 115, 102, 98, 112

-- A log has a head, and then its older entries. A narrow entry has a byte of units, and the low five
-- bytes of its end.
local LOG_HEAD, NARROW, LOW_TIME, ONE_BYTE = 22, 6, 2 ^ 40, 256

-- A log with this many entries joins admissions.
local EXACT = 128

local MAX_UNITS, MAX_PERIOD, GENERATIONS = 1e12, 31622400e6, 65536

-- Terms of the kind m are for a fixed window of money. Its use takes seven bytes once five are too few.
local MONEY, MAX_MONEY = 109, 8e15

-- The offsets of a value's fields, and the lengths of values.
local GENERATION_AT, ENDS_AT, USED_AT, NEWEST_AT, COUNT_AT = 2, 4, 11, 16, 21
local FIXED_LENGTH, BUCKET_LENGTH = 15, 20
-- A wide entry of a log has a zero, five bytes of units, and the seven of its end.
local WIDE, WIDE_END_AT = 13, 6

-- Terms are an action, a kind, and numbers of NUMBER bytes: these for a window, and the next for a
-- bucket, after COST. Those from MARK and HELD on are a refund's, and end with the generation of its mark.
local TERMS_HEAD, NUMBER = 2, 7
-- A concurrency limit has a window's numbers, with the lease as the period, and then the holder, which is left as text.
local COST, LIMIT, PERIOD, MARK = 1, 2, 3, 4
local COST_SLACK, CAPACITY, CAPACITY_SLACK, TICKS, HELD, HELD_SLACK, CHARGED_AT = 2, 3, 4, 5, 6, 7, 8

-- How many milliseconds a key outlives its counter, as in script.rs. An injected clock may lag Redis's
-- own, on which keys expire.
local grace = is_injected and 3600e3 or 1

local function get7(text, at)
  local b1, b2, b3, b4, b5, b6, b7 = byte(text, at, at + NUMBER - 1)
  return (((((b1 * 256 + b2) * 256 + b3) * 256 + b4) * 256 + b5) * 256 + b6) * 256 + b7
end

local function get5(text, at)
  local b1, b2, b3, b4, b5 = byte(text, at, at + 4)
  return (((b1 * 256 + b2) * 256 + b3) * 256 + b4) * 256 + b5
end

local function bytes5(rest)
  if rest < 256 then return 0, 0, 0, 0, rest end
  local b5 = rest % 256; rest = (rest - b5) / 256
  local b4 = rest % 256; rest = (rest - b4) / 256
  local b3 = rest % 256; rest = (rest - b3) / 256
  local b2 = rest % 256
  return (rest - b2) / 256 % 256, b2, b3, b4, b5
end

local function put7(number)
  local high = (number - number % LOW_TIME) / LOW_TIME
  return char((high - high % 256) / 256 % 256, high % 256, bytes5(number % LOW_TIME))
end

-- A counter. For a bucket, `used` is its slack. A log keeps its newest entry in `ends` and
-- `newest`, and `count` others in `older`, from the position `first`.
local function clear(counter)
  counter.ends, counter.used, counter.newest, counter.count, counter.older, counter.first = 0, 0, 0, 0, '', 1
end

-- The units and end of the log entry at a position, and the next position. Nothing past the last.
local function entry(counter, at)
  local older = counter.older
  local units = byte(older, at)
  if units == 0 and at + WIDE - 1 <= #older then
    return get5(older, at + 1), get7(older, at + WIDE_END_AT), at + WIDE
  elseif units and units > 0 and at + NARROW - 1 <= #older then
    return units, counter.ends - (counter.ends - get5(older, at + 1)) % LOW_TIME, at + NARROW
  end
end

local function pack_entry(units, ends, period)
  if units > 0 and units < ONE_BYTE and period < LOW_TIME then return char(units, bytes5(ends % LOW_TIME)) end
  return char(0, bytes5(units)) .. put7(ends)
end

-- Returns false if the value is not one of ours.
local function parse(counter, value, kind)
  if byte(value) ~= kind or #value < (kind == SLIDING and LOG_HEAD or FIXED_LENGTH) then return false end
  local ends = get7(value, ENDS_AT)
  if ends <= now then return true end
  local high, low = byte(value, GENERATION_AT, GENERATION_AT + 1)
  counter.generation = high * 256 + low
  counter.ends = ends
  counter.used = get5(value, USED_AT)
  -- The window of a total is 60 years.
  if ends > now + (kind == FIXED and 61 or 2) * MAX_PERIOD then return false end
  if kind == BUCKET then
    counter.newest = #value == BUCKET_LENGTH and get5(value, NEWEST_AT)
    return counter.newest and counter.used < counter.newest
  elseif kind == FIXED then
    if #value == FIXED_LENGTH + 2 then
      counter.used = get7(value, USED_AT)
      return counter.used >= LOW_TIME and counter.used <= MAX_MONEY
    end
    return #value == FIXED_LENGTH and counter.used > 0
  end
  high, low = byte(value, COUNT_AT, COUNT_AT + 1)
  counter.newest = get5(value, NEWEST_AT)
  counter.count = high * 256 + low
  counter.older, counter.first = value, LOG_HEAD + 1
  while counter.count > 0 do
    local units, time, after = entry(counter, counter.first)
    if not units then return false end
    if time > now then break end
    counter.used, counter.count, counter.first = counter.used - units, counter.count - 1, after
  end
  if counter.count == 0 then
    return counter.first > #value and counter.newest > 0 and counter.used == counter.newest
  end
  return counter.newest > 0 and counter.used > counter.newest and counter.count <= 2 * EXACT
end

local concurrency

local function load(value, kind)
  if kind == CONCURRENCY then
    concurrency = concurrency or concurrency_code(now, get7, put7)
    local counter = { kind = kind, ends = 0, used = 0, leases = '', generation = 0, changed = false }
    counter.changed = value and not (byte(value) == CONCURRENCY and concurrency.parse(counter, value))
    return counter
  end
  local counter = {
    kind = kind, ends = 0, used = 0, newest = 0, count = 0, older = '', first = 1, generation = 0,
  }
  if value and not parse(counter, value, kind) then
    clear(counter)
    counter.changed = true
  end
  return counter
end

-- Most counters of a batch end at the same time.
local packed_time, packed, lifetime
local function save(key, counter)
  if counter.ends ~= packed_time then
    packed_time, packed = counter.ends, put7(counter.ends)
    lifetime = string.format('%.0f', math.ceil((counter.ends - now) / 1000) + grace)
  end
  if counter.kind == CONCURRENCY then return redis.pcall('SET', key, 'p' .. counter.leases, 'PX', lifetime) end
  local low = counter.generation % 256
  local head = char(counter.kind, (counter.generation - low) / 256 % 256, low)
  local used = counter.used < LOW_TIME and char(bytes5(counter.used)) or put7(counter.used)
  local value
  if counter.kind == FIXED then
    value = head .. packed .. used
  elseif counter.kind == BUCKET then
    value = head .. packed .. used .. char(bytes5(counter.newest))
  else
    low = counter.count % 256
    value = head .. packed .. used .. char(bytes5(counter.newest))
      .. char((counter.count - low) / 256 % 256, low) .. sub(counter.older, counter.first)
  end
  return redis.pcall('SET', key, value, 'PX', lifetime)
end

-- Windows.

local function window_spend(counter, cost, terms)
  local period = terms[PERIOD]
  local units = math.min(cost, terms.max - counter.used)
  local ends = now + period
  if units <= 0 then return end
  if counter.ends == 0 then
    counter.ends, counter.generation = ends, generation
  elseif counter.kind == SLIDING and ends > counter.ends then
    local width = math.ceil(period / EXACT)
    if counter.count + 1 < EXACT or counter.ends - period < now - fmod(now, width) then
      counter.older = counter.older .. pack_entry(counter.newest, counter.ends, period)
      counter.count, counter.newest = counter.count + 1, 0
    end
    counter.ends = ends
  end
  counter.used, counter.newest = counter.used + units, counter.newest + units
end

local function window_wait(counter, cost, limit)
  local left, at = counter.used, counter.first
  if cost == 0 or left + cost <= limit then return 0 end
  while true do
    local units, ends, after = entry(counter, at)
    if not units then return counter.ends - now end
    left, at = left - units, after
    if left + cost <= limit then return math.max(ends - now, 1) end
  end
end

local function window_refund(counter, cost, period, mark)
  if mark <= now or mark > counter.ends or (counter.kind == FIXED and mark ~= counter.ends) then return end
  counter.changed = true
  local at, last = counter.first, nil
  while true do
    local units, ends, after = entry(counter, at)
    if not units then break end
    if ends >= mark then
      local rest = units > cost and pack_entry(units - cost, ends, period) or ''
      counter.older = sub(counter.older, 1, at - 1) .. rest .. sub(counter.older, after)
      counter.used = math.max(counter.used - math.min(cost, units), 0)
      counter.count = math.max(rest == '' and counter.count - 1 or counter.count, 0)
      return
    end
    last, at = at, after
  end
  local held = counter.kind == FIXED and counter.used or counter.newest
  counter.used = math.max(counter.used - math.min(cost, held), 0)
  counter.newest = held - cost
  if held > cost then return end
  if not last then return clear(counter) end
  counter.newest, counter.ends = entry(counter, last)
  counter.older = sub(counter.older, 1, last - 1)
  counter.count = math.max(counter.count - 1, 0)
end

-- Gives back the newest units.
local function window_credit(counter, cost, period)
  while cost > 0 and counter.ends > now do
    local held = counter.kind == FIXED and counter.used or counter.newest
    window_refund(counter, cost, period, counter.ends)
    cost = cost - held
  end
end

-- Buckets. A span is microseconds less a slack in ticks. The cost is a span too.

local function over(micros, slack, other, other_slack)
  return math.max(micros - other + (slack < other_slack and 1 or 0), 0)
end

local function subtract(micros, slack, other, other_slack, ticks)
  micros = over(micros, slack, other, other_slack)
  if micros == 0 then return 0, 0 end
  return micros, slack - other_slack + (slack < other_slack and ticks or 0)
end

-- `newest` holds the ticks that the slack was counted in.
local function debt(counter, ticks)
  if counter.ends == 0 then return 0, 0 end
  return counter.ends - now, counter.newest == ticks and counter.used or 0
end

local function set_debt(counter, micros, slack, ticks)
  if micros == 0 then return clear(counter) end
  if counter.ends == 0 then counter.generation = generation end
  counter.ends, counter.used, counter.newest = now + micros, slack, ticks
end

-- The debt after paying up to `repeats` costs while they fit, and how many did.
local function bucket_add(counter, terms, repeats, must_fit)
  local micros, slack = debt(counter, terms[TICKS])
  for paid = 0, repeats - 1 do
    local more, more_slack = micros + terms[COST], slack + terms[COST_SLACK]
    if more_slack >= terms[TICKS] then more, more_slack = more - 1, more_slack - terms[TICKS] end
    if must_fit and over(more, more_slack, terms[CAPACITY], terms[CAPACITY_SLACK]) > 0 then
      return micros, slack, paid
    end
    micros, slack = more, more_slack
  end
  return micros, slack, repeats
end

local function bucket_give_back(counter, micros, slack, ticks)
  if micros == 0 then return end
  local owed, owed_slack = debt(counter, ticks)
  micros, slack = subtract(owed, owed_slack, micros, slack, ticks)
  set_debt(counter, micros, slack, ticks)
  counter.changed = true
end

local function bucket_refund(counter, terms)
  local refilled = math.max(now - terms[CHARGED_AT], 0)
  local micros, slack = subtract(terms[HELD], terms[HELD_SLACK], refilled, 0, terms[TICKS])
  if over(terms[COST], terms[COST_SLACK], micros, slack) == 0 then
    micros, slack = terms[COST], terms[COST_SLACK]
  end
  bucket_give_back(counter, micros, slack, terms[TICKS])
end

-- All kinds.

local function how_many_fit(counter, terms, repeats)
  if terms[COST] == 0 then return repeats end
  if terms.kind == BUCKET then return (select(3, bucket_add(counter, terms, repeats, true))) end
  local room = terms[LIMIT] - counter.used
  if room >= repeats * terms[COST] then return repeats end
  return room > 0 and (room - fmod(room, terms[COST])) / terms[COST] or 0
end

-- Whether a job has charged anything.
local needs_room = false

local function spend(counter, terms, repeats)
  if terms[COST] == 0 then return end
  counter.changed, needs_room = true, true
  if terms.kind ~= BUCKET then return window_spend(counter, repeats * terms[COST], terms) end
  local micros, slack = bucket_add(counter, terms, repeats, false)
  local deepest = math.max(terms[CAPACITY] + math.floor(terms[CAPACITY] / 2), MAX_PERIOD)
  if micros > deepest then micros, slack = deepest, 0 end
  set_debt(counter, micros, slack, terms[TICKS])
end

-- Returns true if it has come too late to renew a lease.
local function change_slot(counter, terms, holder)
  if terms.action == SPEND then return end
  needs_room = needs_room or terms.action == CHECK
  local was_held = terms.action ~= CHECK and concurrency.release(counter, holder)
  if terms.action == RENEW and not was_held then return true end
  if terms.action ~= REFUND then concurrency.take(counter, holder, terms[PERIOD]) end
end

local function correct(counter, terms)
  if terms.action == SPEND then
    spend(counter, terms, 1)
  elseif terms.action == RAISE and terms[COST] > counter.used then
    counter.changed, needs_room = true, true
    window_spend(counter, terms[COST] - counter.used, terms)
  elseif terms.action == RESET then
    clear(counter)
    counter.changed = true
    generation = (generation + 1) % GENERATIONS
  elseif terms.action == REFUND and counter.ends > 0 and counter.generation == terms[#terms] then
    if terms.kind == BUCKET then return bucket_refund(counter, terms) end
    window_refund(counter, terms[COST], terms[PERIOD], terms[MARK])
  elseif terms.action == CREDIT and counter.ends > 0 then
    if terms.kind ~= BUCKET then return window_credit(counter, terms[COST], terms[PERIOD]) end
    bucket_give_back(counter, terms[COST], terms[COST_SLACK], terms[TICKS])
  end
end

-- The counters that a job has read, by key; and the parsed terms, by their index in ARGV and by
-- their text.
local counters, all_terms = {}, {}

local function read_terms(index)
  local text = ARGV[index]
  local action, kind = byte(text, 1, TERMS_HEAD)
  -- Without its holder, a concurrency slot has the terms of many others.
  if kind == CONCURRENCY then text = sub(text, 1, -NUMBER - 1) end
  local terms = all_terms[text]
  if not terms then
    terms = { 0, 0, 0, action = action, kind = kind, max = MAX_UNITS }
    if kind == MONEY then terms.kind, terms.max = FIXED, MAX_MONEY end
    for before = 0, (#text - TERMS_HEAD) / NUMBER - 1 do
      terms[before + 1] = get7(text, TERMS_HEAD + before * NUMBER + 1)
    end
  end
  all_terms[index], all_terms[text] = terms, terms
  return terms
end

-- Does a job whose entries are at these positions, and returns for how many repeats there was room. It
-- adds that to the reply, and then for each counter the numbers of a `Snapshot` in snapshot.rs.
local function run(jobs, from, to, repeats)
  local admitted = repeats
  for position = from, to, 2 do
    local key, index = byte(jobs, position, position + 1)
    local counter, terms = counters[key], all_terms[index] or read_terms(index)
    if not counter then
      counter = load(values[key], terms.kind)
      counters[key] = counter
    end
    if terms.action == REFUSE then
      admitted = 0
    elseif terms.action == CHECK or terms.action == PEEK then
      admitted = how_many_fit(counter, terms, admitted)
    end
  end

  local size = #reply + 1
  reply[size] = admitted
  for position = from, to, 2 do
    local key, index = byte(jobs, position, position + 1)
    local counter, terms = counters[key], all_terms[index]
    local is_question = terms.action <= REFUSE
    local is_lost
    local is_charged = terms.action == CHECK and admitted > 0
    if terms.kind == CONCURRENCY then
      if is_charged or not is_question then is_lost = change_slot(counter, terms, sub(ARGV[index], -NUMBER)) end
    elseif is_charged then
      spend(counter, terms, admitted)
    elseif not is_question then
      correct(counter, terms)
    end

    local reset = counter.ends > now and counter.ends - now or 0
    local used, wait, steady = counter.used, 0, reset
    if terms.kind == BUCKET then
      used = select(2, debt(counter, terms[TICKS]))
    elseif terms.kind == CONCURRENCY then
      wait = is_lost and 1 or 0
      if used > 1 then steady = get7(counter.leases, 1) - now end
    else
      if is_question and admitted < repeats then wait = window_wait(counter, terms[COST], terms[LIMIT]) end
      if counter.count > 0 then
        local _, first_ends = entry(counter, counter.first)
        steady = math.max((first_ends or now) - now, 0)
      end
    end
    reply[size + 1] = used
    reply[size + 2] = wait
    reply[size + 3] = reset
    reply[size + 4] = steady
    reply[size + 5] = counter.generation
    size = size + 5
  end
  return admitted
end

-- A job has the number of its entries, its repeats, and for each entry a key and the index of its terms.
-- One whose repeats are SHADOW runs as often as the last job of another kind was admitted.
local function run_all(jobs)
  local SHADOW = 0
  local at, admitted = 1, 0
  while at < #jobs do
    local entries, repeats = byte(jobs, at, at + 1)
    if repeats == SHADOW then
      run(jobs, at + 2, at + 2 * entries, admitted)
    else
      admitted = run(jobs, at + 2, at + 2 * entries, repeats)
    end
    at = at + 2 * entries + 2
  end
end

-- Runs a fast job that the fast path could not decide. Its terms use index 1, which no other terms
-- have.
local function check(key, cost, limit, period)
  all_terms[1] = { cost, limit, period, action = CHECK, kind = SLIDING, max = MAX_UNITS }
  run(char(key, 1), 1, 1, 1)
end

-- Writes what the jobs have changed, and returns the error of a write that fails. Redis checks
-- `maxmemory` only at a script's first write, so deletions come last. A call that charges nothing gets
-- past that check by deleting a key that does not exist.
local function finish(keys)
  for key, counter in pairs(counters) do
    if counter.changed and counter.ends > now then
      local result = save(keys[key], counter)
      if result.err and not needs_room and string.find(result.err, 'OOM') then
        redis.pcall('DEL', keys[key] .. ':none')
        result = save(keys[key], counter)
      end
      if result.err then return result.err end
    end
  end
  for key, counter in pairs(counters) do
    if counter.changed and counter.ends <= now then
      local result = redis.pcall('DEL', keys[key])
      if type(result) == 'table' then return result.err end
    end
  end
end

return { run_all = run_all, check = check, finish = finish }
