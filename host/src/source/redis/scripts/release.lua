-- Frees the lease, if this consumer holds it.
if renew() then redis.call('DEL', lease) end
