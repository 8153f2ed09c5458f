-- Takes the lease if it is free. A missing group is created after the id ARGV[5].
if not (renew() or redis.call('SET', lease, consumer, 'NX', 'PX', lease_millis)) then return 0 end
if not find_group() then redis.call('XGROUP', 'CREATE', stream, group, ARGV[5], 'MKSTREAM') end
return 1
