-- The short path, for the usual job. It takes a third of the time of counters.lua, and captures
-- nothing, since Redis makes the function anew in each call.
--
-- It assumes one check of one sliding window, with the small numbers of `is_usual` in script.rs. It
-- admits that check only if the log is new, or else is live, has fewer than EXACT entries, all of them
-- narrow, and has room. Then it returns the new value, and for the reply the units and the generation
-- as one negative number. In any other case it returns nothing, and counters.lua decides.
local function append(value, terms, now, generation_high, generation_low)
  -- As in counters.lua.
  local SLIDING, LOG_HEAD, NARROW, LOW_TIME, EXACT = 115, 22, 6, 2 ^ 40, 128
  local LAST_OF_COST, LAST_OF_PERIOD = 9, 23
  local byte, char = string.byte, string.char

  local cost,
    _, _, _, _, _, limit_high, limit_low,
    _, _, period1, period2, period3, period4, period5 = byte(terms, LAST_OF_COST, LAST_OF_PERIOD)
  local period = (((period1 * 256 + period2) * 256 + period3) * 256 + period4) * 256 + period5

  local used, entries, older, previous = cost, 0, '', ''
  if value then
    -- One call reads the head and the first older entry, since a call costs more than its bytes.
    local kind, stored_high, stored_low,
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

    local held = used4 * 256 + used5
    local first = LOG_HEAD + 1
    while count > 0 do
      if units == 0 then return end
      local low_time = (((time1 * 256 + time2) * 256 + time3) * 256 + time4) * 256 + time5
      local is_live = (low_end - low_time) % LOW_TIME < time_left
      if is_live then break end
      held, count, first = held - units, count - 1, first + NARROW
      units, time1, time2, time3, time4, time5 = byte(value, first, first + NARROW - 1)
    end
    used, entries = held + cost, count + 1
    if held < newest + count or used > limit_high * 256 + limit_low or entries >= EXACT then return end

    generation_high, generation_low = stored_high, stored_low
    older = string.sub(value, first)
    previous = char(newest, end3, end4, end5, end6, end7)
  end

  local rest = now + period
  local b7 = rest % 256; rest = (rest - b7) / 256
  local b6 = rest % 256; rest = (rest - b6) / 256
  local b5 = rest % 256; rest = (rest - b5) / 256
  local b4 = rest % 256; rest = (rest - b4) / 256
  local b3 = rest % 256; rest = (rest - b3) / 256
  local b2 = rest % 256
  local used_low = used % 256
  local head = char(SLIDING, generation_high, generation_low,
    (rest - b2) / 256, b2, b3, b4, b5, b6, b7,
    0, 0, 0, (used - used_low) / 256, used_low,
    0, 0, 0, 0, cost,
    0, entries)
  return head .. older .. previous, -((used * 256 + generation_high) * 256 + generation_low)
end

