-- The entry point, which follows general.lua in the script. wire.rs describes the request (ARGV[1])
-- and the reply. ARGV[2], if given, stands in for the server's clock.
--
-- A plain check of a key that is new, or stored under the same rule, is decided right here, with as
-- few calls into C as it can be; that halves its cost to the server. It must store and report just
-- what general.lua would, which takes everything else.

local call, try, pack, read, sub = redis.call, redis.pcall, struct.pack, struct.unpack, string.sub
local TAKE, REFUSED, FITS = 1, 0, 1
local BUCKET, WINDOWS, LOG = 1, 3, 4
local PART_BYTES, AGE_BYTES, EXACT, MOST = 54, 8, 2 ^ 53, 2 ^ 52

-- Expiry counts whole milliseconds from a time that may be just before `now`. It also follows the
-- server's clock, so a stand-in, which may stand still, gets an hour.
local keys, request, now, grace = KEYS, ARGV[1], ARGV[2], 3600000
if now then
  now = now + 0
else
  local time = call('TIME')
  now, grace = time[1] * 1000000 + time[2], 2
end

local reply, i, apply = { pack('<d', now) }, 1, nil
local last_part, is_plain, tag, kind, limit, a, b, cost
while keys[i] do
  local key, at = keys[i], (i - 1) * PART_BYTES
  local this_part = sub(request, at + 1, at + PART_BYTES - AGE_BYTES)
  if this_part ~= last_part then
    local op, group, extra
    op, group, kind, limit, a, b, cost, extra = read('<BBxxxBddddd', this_part)
    last_part, tag = this_part, sub(this_part, 3, 30)
    is_plain = op == TAKE and group == 1 and extra == 0 and cost > 0
  end

  local report, new, idle_at, was_idle_at
  if not is_plain then
    -- Left to `apply`.
  elseif kind == BUCKET then
    local value, stored, since, used, whole, part = try('GET', key), tag, now, 0, 0, 0
    if value and #value == 60 then
      stored, since, used, whole, part = read('<c28dddd', value)
      was_idle_at = since + (used * b / a + 1)
    elseif value then
      stored = nil
    end
    local paid = (now - since) * a
    if stored == tag and paid >= 0 and paid < EXACT then
      local rest = paid % b
      whole, part = whole - (paid - rest) / b, part - rest
      if part < 0 then whole, part = whole - 1, part + b end
      if whole < 0 then whole, part = 0, 0 end
      if (part > 0 and whole + 1 or whole) + cost > limit then
        report = pack('<Bdddd', REFUSED, now, 0, whole, part)
      else
        whole = whole + cost
        used = whole + part / b
        new, idle_at = pack('<c28dddd', tag, now, used, whole, part), now + (used * b / a + 1)
        report = pack('<Bdddd', FITS, now, cost, whole, part)
      end
    end

  elseif kind == WINDOWS and b <= 1 then
    -- A fixed window has one count, and `pack` ignores the number that is then left over.
    local value, stored, since, _, previous, count = try('GET', key), tag, now, 0, 0, 0
    if value and #value == 52 + 8 * b then
      stored, since, _, previous, count = read(b == 0 and '<c28ddd' or '<c28dddd', value)
      if b == 0 then previous, count = 0, previous end
      was_idle_at = since - since % a + (b + 1) * a
    elseif value then
      stored = nil
    end
    local into = now % a
    local passed = now - into - (since - since % a)
    if passed > 0 then previous, count = passed == a and b * count or 0, 0 end
    local faded = previous * into
    if stored == tag and since <= now and faded < EXACT then
      local used = previous - (faded - faded % a) / a + count + cost
      local verdict, moved = FITS, cost
      if used > limit then verdict, moved = REFUSED, 0 end
      count = count + moved
      local first = b == 0 and count or previous
      report = pack(b == 0 and '<Bddd' or '<Bdddd', verdict, now, moved, first, count)
      if moved > 0 then
        new = pack(b == 0 and '<c28ddd' or '<c28dddd', tag, now, used, first, count)
        idle_at = now - into + (b + 1) * a
      end
    end

  elseif kind == LOG then
    -- Only an admission to a log that one read holds.
    local value, stored, since, used, first, count, total = try('GETRANGE', key, '0', '1023'), tag, now, 0, 0, 0, 0
    if #value >= 84 and #value < 1024 then
      stored, since, used, first, count, total = read('<c28ddddd', value)
      was_idle_at = since + a
    elseif value ~= '' then
      stored = nil
    end
    if stored == tag and since <= now and (count == 0 or #value == 68 + 16 * count) then
      local oldest = now
      if since + a <= now then first, used = count, 0 end
      while first < count do
        local admitted, sum = read('<dd', value, 69 + 16 * first)
        if admitted + a > now then
          oldest = admitted
          break
        end
        first, used = first + 1, (total - sum) % MOST
      end
      if used + cost <= limit then
        used, total, idle_at = used + cost, (total + cost) % MOST, now + a
        local kept = sub(value, 69 + 16 * first)
        new = pack('<c28dddddc0dd', tag, now, used, 0, count - first + 1, total, kept, now, total)
        report = pack('<Bdddddd', FITS, now, cost, used, oldest + a, 0, idle_at)
      end
    end
  end

  if new then
    local expires_at = idle_at + -idle_at % 1000000
    if was_idle_at and was_idle_at + -was_idle_at % 1000000 == expires_at then
      call('SET', key, new, 'KEEPTTL')
    else
      local life = expires_at - now
      call('SET', key, new, 'PX', string.format('%d', (life < MOST and life or MOST) / 1000 + grace))
    end
  end
  if report then
    reply[i + 1], i = report, i + 1
  else
    apply = apply or general(now, grace)
    i = apply(i, reply)
  end
end
return table.concat(reply)
