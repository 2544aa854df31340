-- The sliding window log, as one of general.lua's algorithms and with its helpers.
--
-- Entries hold a time and a running total modulo 2^52, so a sum is a difference and a search
-- takes logarithmic time. A long log is read in chunks, and appended to in place.

local function log_with(judge, write, store, expiry, preamble, offset)
  local call, pack, read, format = redis.call, struct.pack, struct.unpack, string.format
  local floor, min = math.floor, math.min
  local REFUSED, MOST = -1, 2 ^ 52
  local HEADER_BYTES, ENTRIES_AT, ENTRY_BYTES, CHUNK_BYTES = 44, 68, 16, 1024

  -- Bytes of the stored value, up to but not including `to`.
  local function range(key, from, to)
    return call('GETRANGE', key, format('%d', offset() + from), format('%d', offset() + to - 1))
  end

  return function(rule, key, value, since, time, op, cost, extra)
    local period, limit = rule.period, rule.limit
    local used, first, count, total = 0, 0, 0, 0
    if value then used, first, count, total = read('<dddd', value, HEADER_BYTES - 7) end

    local chunk, chunk_at = value, 0
    -- When entry `i` expires, and the units that are in use after that.
    local function entry(i)
      local at = ENTRIES_AT + i * ENTRY_BYTES
      if at < chunk_at or at + ENTRY_BYTES > chunk_at + #chunk then
        chunk, chunk_at = range(key, at, at + 256), at
      end
      local admitted, sum = read('<dd', chunk, at - chunk_at + 1)
      return admitted + period, (total - sum) % MOST
    end
    -- The first entry that expires after `after` and leaves at most `most`. It is usually near.
    local function find(after, most)
      local low, high, stride = first, count, 1
      while low < high do
        local i = min(low + stride - 1, floor((low + high) / 2))
        local expires, left = entry(i)
        if expires > after and left <= most then high = i else low, stride = i + 1, stride * 2 end
      end
      return low
    end

    local live = since + period > time and find(time, MOST) or count
    if live == count then
      used = 0
    elseif live > first then
      used = select(2, entry(live - 1))
    end
    first = live
    local verdict, moved = judge(op, used, limit, cost, extra)
    local idle_at = moved > 0 and time + period or used > 0 and since + period or time
    local next_unit_at, fits_at = idle_at, 0
    if used > 0 then next_unit_at = entry(used > limit and find(time, limit - 1) or first) end
    if verdict == REFUSED and cost <= limit then fits_at = entry(find(time, limit - cost)) end

    if moved > 0 then
      used, total = used + moved, (total + moved) % MOST
      local from, to = ENTRIES_AT + first * ENTRY_BYTES, ENTRIES_AT + count * ENTRY_BYTES
      local before = preamble(time, used)
      if to > CHUNK_BYTES and first * 2 < count and offset() == #before then
        write(idle_at, 'APPEND', key, pack('<dd', time, total))
        call('SETRANGE', key, '0', before .. pack('<c28ddddd', rule.tag, time, used, first, count + 1, total))
        call('PEXPIRE', key, expiry(idle_at))
      else
        local kept = from == to and '' or to <= #value and string.sub(value, from + 1, to)
          or range(key, from, to)
        local header = pack('<c28ddddd', rule.tag, time, used, 0, count - first + 1, total)
        store(key, header .. kept .. pack('<dd', time, total), idle_at)
      end
    end
    local report = pack('<dddddd', time, verdict + moved, used, next_unit_at, fits_at, idle_at)
    return verdict, report, used, idle_at, idle_at
  end
end

