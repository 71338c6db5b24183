-- The leases of a concurrency limit, as in src/algorithm/slots.rs. script.rs makes this file the body of a
-- function, which counters.lua calls only if a job needs it.
--
-- A counter has its leases in `leases`, in the order of their ends. Each is an end and a holder.

local now, get7, put7 = ...
local sub = string.sub

local NUMBER, LEASE, MAX_SLOTS = 7, 14, 10000

-- Returns false if the value is malformed. It starts with its letter.
local function parse(counter, value)
  if #value % LEASE ~= 1 then return false end
  local last = #value - LEASE + 1
  local ends = last > 1 and get7(value, last) or 0
  if ends <= now then return true end
  local at = 2
  while at < last and get7(value, at) <= now do at = at + LEASE end
  counter.leases, counter.used, counter.ends = sub(value, at), (last - at) / LEASE + 1, ends
  return true
end

-- Most leases of a call end at the same time.
local packed_time, packed
local function take(counter, holder, length)
  if counter.used >= MAX_SLOTS then return end
  local leases, ends = counter.leases, now + length
  if ends ~= packed_time then packed_time, packed = ends, put7(ends) end
  if ends >= counter.ends then
    counter.leases, counter.ends = leases .. packed .. holder, ends
  else
    local before = #leases
    while before > 0 and get7(leases, before - LEASE + 1) > ends do before = before - LEASE end
    counter.leases = sub(leases, 1, before) .. packed .. holder .. sub(leases, before + 1)
  end
  counter.used, counter.changed = counter.used + 1, true
end

-- Returns whether the holder had a slot.
local function release(counter, holder)
  local leases, at = counter.leases, 0
  repeat
    at = string.find(leases, holder, at + 1, true)
    if not at then return false end
  until at % LEASE == NUMBER + 1
  counter.used, counter.changed = counter.used - 1, true
  if counter.used == 0 then
    counter.leases, counter.ends = '', 0
  else
    leases = sub(leases, 1, at - NUMBER - 1) .. sub(leases, at + NUMBER)
    counter.leases, counter.ends = leases, get7(leases, #leases - LEASE + 1)
  end
  return true
end

return { parse = parse, take = take, release = release }
