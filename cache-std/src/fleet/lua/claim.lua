-- For each key, finds its value or takes its lease.
--
-- KEYS[2..] are as `keys_of` reads them. ARGV[3] is a token, ARGV[4] the time of a lease in ms, or 0
-- to take none, and ARGV[5] the bytes after which to read no more. ARGV[6..] are threes. The first says
-- when the value must have been written: after that time, or if it is negative, that long before now.
-- The second is 1 if an expired value is of use. The third is a mark that counts against the value, or empty.
--
-- Returns the time, and for as many keys as it got to {what, ms, record}, where `what` is as in
-- protocol.rs. A record that is FOUND has that long to live, and any other expired that long ago.
local FOUND, LEASED, BUSY, MISSING, UNREADABLE = 1, 2, 3, 4, 8
local token, lease_ms, bytes_left = ARGV[3], tonumber(ARGV[4]), tonumber(ARGV[5])

open_ledger()
local floor, stamp = mark('all'), newest_mark()

-- When a record was written and its stale window, or nothing if it has been invalidated.
local function inspect(record, own_mark)
  local format, stamped, written = struct.unpack('>BI8I8', record)
  assert(format == 1 or format == 2)
  local window = format == 2 and struct.unpack('>I8', record, 18) or 0
  if stamped >= floor and stamped <= stamp and (own_mark == '' or mark(own_mark) <= stamped)
    and not tag_invalidated(stamped, record, format == 2 and 34 or 26) then
    return written, window
  end
end

-- Sets a key for the time of a lease. A full server refuses, and would not keep the value either.
local function hold(key, bytes)
  local reply = redis.pcall('SET', key, bytes, 'PX', whole(lease_ms))
  if reply.err and not string.find(reply.err, 'OOM') then
    error(reply)
  end
  return not reply.err
end

local function lease(anchor, lease_key, anchor_key)
  if lease_ms == 0 then
    return MISSING
  elseif not anchor then
    -- An instance with no version keeps its lease there.
    if read_lease('', anchor_key, floor) then
      return BUSY
    elseif not hold(anchor_key, token) then
      return MISSING
    end
    anchor = token
  end
  local holder = read_lease(anchor, lease_key, floor)
  if holder then
    -- A cluster's client repeats a call whose answer was lost.
    return holder == token and LEASED or BUSY
  elseif not hold(lease_key, anchor .. token .. struct.pack('>I8', stamp)) then
    return MISSING
  elseif anchor_key then
    keep_for(anchor_key, lease_ms)
  end
  return LEASED
end

local function claim(after, takes_stale, own_mark, value_key, lease_key, anchor_key)
  local anchor = read_anchor(anchor_key)
  local record, flag, expired, stale = read_under(anchor, value_key), 0, 0, ''
  if record then
    bytes_left = bytes_left - #record
    local readable, written, window = pcall(inspect, record, own_mark)
    local ttl = redis.call('PTTL', value_key)
    if not readable or ttl < 0 then
      flag = UNREADABLE
    elseif written and ttl < window then
      expired, stale = window - ttl, takes_stale and record or ''
    elseif written and written > (after < 0 and now + after or after) then
      return {FOUND, ttl - window, record}
    end
  end
  return {lease(anchor, lease_key, anchor_key) + flag, expired, stale}
end

local found, count = {}, (#ARGV - 5) / 3
for i = 1, count do
  found[i] = claim(tonumber(ARGV[3 + 3 * i]), ARGV[4 + 3 * i] == '1', ARGV[5 + 3 * i], keys_of(i, count))
  if bytes_left <= 0 then
    break
  end
end
return {now, found}
