-- Describes the stream and the group, and changes nothing.
if redis.call('EXISTS', stream) == 0 then return false end
local info, found, stored = named(redis.call('XINFO', 'STREAM', stream)), find_group(), false
-- The progress outlives a deleted stream or group, which semel's consumer in the group does not.
for _, each in ipairs(found and redis.call('XINFO', 'CONSUMERS', stream, group) or {}) do
  if named(each).name:sub(1, #consumer_prefix) == consumer_prefix then
    stored = redis.call('HMGET', progress, 'log', 'began', 'acknowledged')
  end
end
return {
  info['entries-added'], info.length, info['first-entry'] and info['first-entry'][1],
  info['last-generated-id'], found and found['last-delivered-id'] or '0-0',
  info['max-deleted-entry-id'], found and found.pending or 0, stored and stored[1] and stored,
}
