-- Deletes the consumer group and its progress, unless a consumer holds the lease.
if redis.call('EXISTS', lease) == 1 then return 0 end
if find_group() then redis.call('XGROUP', 'DESTROY', stream, group) end
redis.call('DEL', progress)
return 1
