-- Acknowledges the ids from ARGV[8] on, and reads the next entries. It does neither unless this
-- consumer holds the lease, and the group is where the consumer left it.
local delivered, pending, count = ARGV[5], tonumber(ARGV[6]), tonumber(ARGV[7])
local found = renew() and find_group()
if not found or found['last-delivered-id'] ~= delivered or found.pending > pending then
  return false
end
-- Lua cannot unpack a list of any length.
for first = 8, #ARGV, 1000 do
  redis.call('XACK', stream, group, unpack(ARGV, first, math.min(first + 999, #ARGV)))
end
if #ARGV >= 8 then redis.call('HSET', progress, 'acknowledged', ARGV[#ARGV]) end
local info = named(redis.call('XINFO', 'STREAM', stream))
local read = count > 0
  and redis.call('XREADGROUP', 'GROUP', group, consumer, 'COUNT', count, 'STREAMS', stream, '>')
-- One string costs Redis, and its client, far less than a nested answer.
return {
  info['entries-added'], info.length, info['first-entry'] and info['first-entry'][1],
  cmsgpack.pack(read and read[1] and read[1][2] or {}),
}
