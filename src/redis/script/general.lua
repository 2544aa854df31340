-- Every operation on every algorithm. docs/redis.md describes the stored format.
--
-- Lua's numbers are doubles. Times are Unix microseconds, and every number that decides anything
-- is an integer below 2^53, so the arithmetic is exact.
--
-- It is one function, so that a run that does not need it pays for none of the closures inside.

local function general(now, grace)
  local call, try, pack, read = redis.call, redis.pcall, struct.pack, struct.unpack
  local floor, ceil, min, max, format = math.floor, math.ceil, math.min, math.max, string.format

  local PEEK, TAKE, FORCE, REFUND, RESET = 0, 1, 2, 3, 4
  local FITS, REFUSED, FOREIGN = 0, -1, -2 -- A report adds the units moved, so only to FITS.
  local BUCKET, BATCHES, WINDOWS, LOG = 1, 2, 3, 4
  local HEADER_BYTES, ENTRIES_AT, ENTRY_BYTES, CHUNK_BYTES = 44, 68, 16, 1024
  local MOST = 2 ^ 52

  -- A key expires on the first whole second at which it is idle. Setting an expiry costs the server
  -- more than the write does, and this way most writes to a busy key can keep the one that it has.
  local function expiry(idle_at)
    return format('%d', min(idle_at + -idle_at % 1000000 - now, MOST) / 1000 + grace)
  end

  -- The quotient and remainder of a * b / d, for d up to 2^52.
  local function divide(a, b, d)
    local product = a * b
    if product < 2 ^ 53 then
      return floor(product / d), product % d
    end
    local quotient, rest, whole, part = 0, 0, floor(a / d), a % d
    while b > 0 do
      if b % 2 == 1 then
        quotient, rest = quotient + whole, rest + part
        if rest >= d then quotient, rest = quotient + 1, rest - d end
      end
      b, whole, part = floor(b / 2), whole * 2, part * 2
      if part >= d then whole, part = whole + 1, part - d end
    end
    return quotient, rest
  end

  -- The verdict, and the units to charge. TAKE adds as much of `extra` as there is room for.
  local function judge(op, used, limit, cost, extra)
    if op == FORCE then return FITS, min(cost, MOST - used) end
    local spare = limit - used - cost
    if spare < 0 then return cost == 0 and FITS or REFUSED, 0 end
    if op == PEEK then return FITS, 0 end
    return FITS, cost + (extra < spare and extra or spare)
  end

  -- Each algorithm takes the value stored at time `since` (if any) forward to `time`, applies the
  -- operation, and returns the verdict, its report, the units in use, and when the key is idle.

  -- The debt is whole + part / rule.per units, and falls by rule.units / rule.per each rule.step.
  local function bucket(rule, key, value, since, time, op, cost, extra)
    local per, step, whole, part = rule.per, rule.step, 0, 0
    if value then
      whole, part = read('<dd', value, HEADER_BYTES + 1)
      local steps = step == 1 and time - since or floor(time / step) - floor(since / step)
      local units, rest = divide(steps, rule.units, per)
      whole, part = whole - units, part - rest
      if part < 0 then whole, part = whole - 1, part + per end
      if whole < 0 then whole, part = 0, 0 end
    end
    local verdict, moved
    if op == REFUND then
      verdict, moved = FITS, min(cost, whole)
      if cost > whole then whole, part = 0, 0 else whole = whole - cost end
    else
      verdict, moved = judge(op, part > 0 and whole + 1 or whole, rule.limit, cost, extra)
      whole = whole + moved
    end
    local used = whole + part / per
    local idle_at = time + (used * per / rule.units + 1) * step
    if moved > 0 or op == REFUND and value then
      call('SET', key, pack('<c28dddd', rule.tag, time, used, whole, part), 'PX', expiry(idle_at))
    end
    return verdict, pack('<dddd', time, verdict + moved, whole, part), used, idle_at
  end

  -- The number of the sub-bucket that holds `time`, and how far in it is, out of `period`.
  local function locate(time, period, splits)
    local window = floor(time / period)
    local split, into = divide(time - window * period, splits, period)
    return window * splits + split, into
  end

  -- Counts, oldest first. A fixed window has one; otherwise the oldest is weighted.
  local function windows(rule, key, value, since, time, op, cost, extra, requoted)
    local period, splits, last, limit = rule.period, rule.splits, rule.counts, rule.limit
    local index, into = locate(time, period, splits)
    local counts, shift, used = nil, last, 0
    if value then
      counts, shift = { read(rule.body, value, HEADER_BYTES + 1) }, index - locate(since, period, splits)
    else
      counts = {}
    end
    for i = 1, last do
      local count = i + shift <= last and counts[i + shift] or 0
      if requoted and count > limit then count = limit end
      counts[i], used = count, used + count
    end
    if last > 1 and counts[1] > 0 then
      used = used - divide(counts[1], into, period)
    end
    local verdict, moved, change
    if op == REFUND then
      verdict, moved = FITS, locate(extra, period, splits) == index and min(cost, counts[last]) or 0
      change = -moved
    else
      verdict, moved = judge(op, used, limit, cost, extra)
      change = moved
    end
    counts[last], used = counts[last] + change, used + change
    local idle_at = (index + last) * (period / splits)
    local body = pack(rule.body, unpack(counts, 1, last))
    if moved > 0 then
      call('SET', key, pack('<c28ddc0', rule.tag, time, used, body), 'PX', expiry(idle_at))
    end
    return verdict, pack('<ddc0', time, verdict + moved, body), used, idle_at
  end

  -- Entries hold a time and a running total modulo 2^52, so a sum is a difference and a search
  -- takes logarithmic time. A long log is read in chunks, and appended to in place.
  local function log(rule, key, value, since, time, op, cost, extra)
    local period, limit = rule.period, rule.limit
    local used, first, count, total = 0, 0, 0, 0
    if value then used, first, count, total = read('<dddd', value, HEADER_BYTES - 7) end

    local chunk, chunk_at = value, 0
    -- When entry `i` expires, and the units that are in use after that.
    local function entry(i)
      local at = ENTRIES_AT + i * ENTRY_BYTES
      if at < chunk_at or at + ENTRY_BYTES > chunk_at + #chunk then
        chunk, chunk_at = call('GETRANGE', key, format('%d', at), format('%d', at + 255)), at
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
      if to > CHUNK_BYTES and first * 2 < count then
        call('APPEND', key, pack('<dd', time, total))
        call('SETRANGE', key, '0', pack('<c28ddddd', rule.tag, time, used, first, count + 1, total))
        call('PEXPIRE', key, expiry(idle_at))
      else
        local kept = from == to and '' or to <= #value and string.sub(value, from + 1, to)
          or call('GETRANGE', key, format('%d', from), format('%d', to - 1))
        local header = pack('<c28ddddd', rule.tag, time, used, 0, count - first + 1, total)
        call('SET', key, header .. kept .. pack('<dd', time, total), 'PX', expiry(idle_at))
      end
    end
    return verdict, pack('<dddddd', time, verdict + moved, used, next_unit_at, fits_at, idle_at), used, idle_at
  end

  -- The rule that a tag describes, or nothing if a later release wrote it.
  local rules = {}
  local function parse(tag)
    local version, kind, limit, a, b = read('<BBddd', tag, 3)
    if version ~= 1 or kind < BUCKET or kind > LOG then return end
    local rule
    if kind == WINDOWS then
      rule = { tag = tag, limit = limit, run = windows, numbers = b + 1, bytes = HEADER_BYTES + 8 * (b + 1),
        period = a, splits = max(b, 1), counts = b + 1, body = '<' .. string.rep('d', b + 1) }
    elseif kind == LOG then
      rule = { tag = tag, limit = limit, run = log, numbers = 4, bytes = ENTRIES_AT + ENTRY_BYTES, period = a }
    else
      rule = { tag = tag, limit = limit, run = bucket, numbers = 2, bytes = HEADER_BYTES + 16,
        units = a, per = kind == BUCKET and b or 1, step = kind == BUCKET and 1 or b }
    end
    rules[tag] = rule
    return rule
  end

  local function blank(rule, verdict)
    return verdict, pack('<dd', now, verdict) .. string.rep('\0', 8 * rule.numbers)
  end

  -- Runs on a value that was written under another quota or algorithm. That one ruled until this
  -- limiter was built, `age` ago; the units in use then carry over, capped at the new limit.
  local function carry_over(rule, key, value, tag, since, used, op, cost, extra, age)
    local old = rules[tag] or parse(tag)
    if old and #value < old.bytes then return blank(rule, FOREIGN) end
    local same_windows = old and old.run == rule.run and rule.period
      and old.period == rule.period and old.counts == rule.counts
    if not same_windows then
      if old then
        local changed_at = max(since, now - age)
        since, used = changed_at, select(3, old.run(old, key, value, since, changed_at, PEEK, 0, 0))
      end
      used = min(used, rule.limit)
      local units, body = ceil(used), nil
      if rule.run == bucket then
        local part = ceil(used % 1 * rule.per)
        body = pack('<dd', floor(used) + floor(part / rule.per), part % rule.per)
      elseif rule.run == windows then
        body = string.rep('\0', 8 * (rule.counts - 1)) .. pack('<d', units)
      else
        body = pack('<ddddd', 0, 1, units, since, units)
      end
      value = units > 0 and pack('<c28ddc0', rule.tag, since, units, body)
    end
    local verdict, report, _, idle_at = rule.run(rule, key, value, since, max(since, now), op, cost, extra, true)
    -- A denial writes nothing, but the debt may now outlast the key.
    local wanted = expiry(idle_at)
    if call('PTTL', key) < tonumber(wanted) and idle_at > now then call('PEXPIRE', key, wanted) end
    return verdict, report
  end

  local function apply(key, tag, op, cost, extra, age)
    local rule = rules[tag] or parse(tag)
    local value
    if rule.run == log then value = try('GETRANGE', key, '0', '1023') else value = try('GET', key) end
    if not value or value == '' then
      return rule.run(rule, key, nil, now, now, op == RESET and PEEK or op, cost, extra)
    end
    -- The error for another type is a table, whose length is 0.
    if #value < HEADER_BYTES then return blank(rule, FOREIGN) end
    local stored_tag, since, used = read('<c28dd', value)
    if stored_tag ~= tag and string.sub(value, 1, 2) ~= 'RC' then return blank(rule, FOREIGN) end
    if op == RESET then
      call('DEL', key)
      return blank(rule, FITS)
    end
    if stored_tag ~= tag then
      return carry_over(rule, key, value, stored_tag, since, used, op, cost, extra, age)
    end
    if #value < rule.bytes then return blank(rule, FOREIGN) end
    -- If the clock has stepped back, the key's time stands still until it catches up.
    return rule.run(rule, key, value, since, since > now and since or now, op, cost, extra)
  end

  -- Applies the group that starts at KEYS[i], whose first part is at byte `at` of the request, and
  -- fills in its reports.
  return function(i, at, reply)
    local PART, PART_BYTES = '<xBBc28ddd', 55
    local sent_at = read('<d', ARGV[1])
    local op, parts = read('xBB', ARGV[1], at)
    -- All or nothing: look at every limit of a group before charging any.
    for pass = parts == 1 and op or PEEK, op do
      local all_fit = true
      for j = 0, parts - 1 do
        local _, _, tag, cost, extra, built_at = read(PART, ARGV[1], at + j * PART_BYTES)
        local verdict, report = apply(KEYS[i + j], tag, pass, cost, extra, max(sent_at - built_at, 0))
        reply[i + j + 1], all_fit = report, all_fit and verdict == FITS
      end
      if not all_fit then break end
    end
  end
end

