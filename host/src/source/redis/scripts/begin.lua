-- Makes this the group's only consumer, and has the group deliver every entry after an id. That
-- takes over the pending entries in their order, and drops those that are committed or trimmed.
local after, entries_read, log, began = unpack(ARGV, 5, 8)
if not renew() then return 0 end
redis.call('XGROUP', 'SETID', stream, group, after, 'ENTRIESREAD', entries_read)
for _, each in ipairs(redis.call('XINFO', 'CONSUMERS', stream, group)) do
  redis.call('XGROUP', 'DELCONSUMER', stream, group, named(each).name)
end
redis.call('XGROUP', 'CREATECONSUMER', stream, group, consumer)
redis.call('HSET', progress, 'log', log, 'began', began, 'acknowledged', after)
return 1
