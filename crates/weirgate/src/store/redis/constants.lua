-- What main.lua and counters.lua both need. The script keeps to core Lua 5.1, and to integers below
-- 2^53. docs/redis.md has the stored format.

-- What is done to a counter, as in script.rs. The first three are questions. REFUSE is that of a cost
-- that can never pass.
local CHECK, PEEK, REFUSE, SPEND, REFUND, RESET = 1, 2, 3, 4, 5, 6

-- The first byte of a stored value: the letters s, f and b.
local SLIDING, FIXED, BUCKET = 115, 102, 98

-- The first numbers in a window's terms. A bucket's start with COST too. Each takes NUMBER bytes.
local COST, LIMIT, PERIOD = 1, 2, 3
local NUMBER = 7

-- What one byte and two bytes can count.
local ONE_BYTE, TWO_BYTES = 256, 65536

-- A log has a head, and then its older entries. A narrow entry has a byte of units, and the low five
-- bytes of its end.
local LOG_HEAD, NARROW, LOW_TIME = 22, 6, 2 ^ 40

-- A log with this many entries joins admissions.
local EXACT = 128

local byte, char, sub = string.byte, string.char, string.sub

local function get7(text, at)
  local b1, b2, b3, b4, b5, b6, b7 = byte(text, at, at + NUMBER - 1)
  return (((((b1 * 256 + b2) * 256 + b3) * 256 + b4) * 256 + b5) * 256 + b6) * 256 + b7
end

