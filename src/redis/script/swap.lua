-- A script of its own: sets KEYS[1] to ARGV[2] if it holds ARGV[1], and replies with what it held.
-- A missing key holds the empty string.

local held = redis.call('GET', KEYS[1]) or ''
if held == ARGV[1] then redis.call('SET', KEYS[1], ARGV[2]) end
return held
