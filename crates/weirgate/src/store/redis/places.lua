-- The leases of a quota in flight, as in src/algorithm/places.rs. script.rs makes this file the body of a
-- function, which counters.lua calls only if a job needs it.
--
-- A counter has them in `leases`, in the order of their ends. Each is its end and its holder.

local now, get7, put7 = ...
local sub = string.sub

local NUMBER, LEASE, MAX_PLACES = 7, 14, 10000

local function set(counter, leases)
  counter.leases, counter.used = leases, math.floor(#leases / LEASE)
  counter.ends = #leases > 0 and get7(leases, #leases - LEASE + 1) or 0
end

-- Returns false if they are not ours.
local function parse(counter, leases)
  if #leases % LEASE ~= 0 then return false end
  local at = 1
  while at < #leases and get7(leases, at) <= now do at = at + LEASE end
  set(counter, sub(leases, at))
  return true
end

local function take(counter, holder, length)
  if counter.used >= MAX_PLACES then return end
  local leases, ends = counter.leases or '', now + length
  local before = #leases
  while before > 0 and get7(leases, before - LEASE + 1) > ends do before = before - LEASE end
  set(counter, sub(leases, 1, before) .. put7(ends) .. put7(holder) .. sub(leases, before + 1))
  counter.changed = true
end

-- Returns whether the holder had a place.
local function release(counter, holder)
  local leases, wanted, at = counter.leases or '', put7(holder), 0
  repeat
    at = string.find(leases, wanted, at + 1, true)
    if not at then return false end
  until at % LEASE == NUMBER + 1
  set(counter, sub(leases, 1, at - NUMBER - 1) .. sub(leases, at + NUMBER))
  counter.changed = true
  return true
end

return { parse = parse, take = take, release = release }
