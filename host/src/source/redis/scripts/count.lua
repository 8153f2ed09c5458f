-- Counts one page of the entries from ARGV[5] to ARGV[6], and returns the id of its last.
renew()
local page = redis.call('XRANGE', stream, ARGV[5], ARGV[6], 'COUNT', 200)
return #page > 0 and { #page, page[#page][1] }
