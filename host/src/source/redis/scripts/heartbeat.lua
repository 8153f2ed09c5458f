-- Keeps a consumer among the live ones for some milliseconds, and returns all that are live.
local consumers, consumer, millis = KEYS[1], ARGV[1], ARGV[2]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('ZREMRANGEBYSCORE', consumers, '-inf', now)
redis.call('ZADD', consumers, now + millis, consumer)
redis.call('PEXPIRE', consumers, millis)
return redis.call('ZRANGE', consumers, 0, -1)
