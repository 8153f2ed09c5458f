-- What every script on one stream begins with. Its own arguments begin at ARGV[5].
local stream, lease, progress = KEYS[1], KEYS[2], KEYS[3]
local group, consumer, consumer_prefix, lease_millis = ARGV[1], ARGV[2], ARGV[3], ARGV[4]

-- Turns a list of names and values into a table.
local function named(list)
  local values = {}
  for index = 1, #list, 2 do values[list[index]] = list[index + 1] end
  return values
end

local function find_group()
  if redis.call('EXISTS', stream) == 0 then return nil end
  for _, each in ipairs(redis.call('XINFO', 'GROUPS', stream)) do
    if named(each).name == group then return named(each) end
  end
end

-- Renews the lease and returns true, if this consumer holds it.
local function renew()
  return redis.call('GET', lease) == consumer and redis.call('PEXPIRE', lease, lease_millis) == 1
end
