-- The customary sliding window: a sorted set for each key, and one call for each check.
-- ARGV: the limit, the period in milliseconds, and a unique member.
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, now - ARGV[2])
local remaining = ARGV[1] - redis.call('ZCARD', KEYS[1])
if remaining <= 0 then return -1 end
redis.call('ZADD', KEYS[1], now, ARGV[3])
redis.call('PEXPIRE', KEYS[1], ARGV[2])
return remaining - 1
