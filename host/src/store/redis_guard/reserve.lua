-- Reserves the ids of KEYS[2] and on for a batch, and returns those that other batches hold, each as
-- its index from 0 and its value. The tokens from ARGV[6] on are aborted, and lose their ids.
-- KEYS[1] holds when the newest batch began. If that is older than the newest in the database, Redis
-- has lost data, and the script only returns nil.
local committed, began, millis, token, hashes = unpack(ARGV, 1, 5)
local newest = tonumber(redis.call('GET', KEYS[1]) or 0)
if newest < tonumber(committed) then
  -- A replica or a full server refuses this write, and so counts as an outage and not as a loss.
  redis.call('SET', KEYS[1], newest)
  return false
end
if newest < tonumber(began) then redis.call('SET', KEYS[1], began) end

local aborted, held = {}, {}
for index = 6, #ARGV do aborted[ARGV[index]] = true end
for index = 0, #KEYS - 2 do
  local key, value = KEYS[index + 2], token .. hashes:sub(8 * index + 1, 8 * index + 8)
  local holder = redis.call('SET', key, value, 'NX', 'GET', 'PX', millis)
  if holder and aborted[holder:sub(1, 8)] then
    redis.call('SET', key, value, 'PX', millis)
  elseif holder then
    held[#held + 1] = { index, holder }
  end
end
return held
