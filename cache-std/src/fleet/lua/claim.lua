-- For each key, finds its value or takes its lease.
--
-- KEYS[2..] are pairs of a value's key and its lease's. ARGV[3] is a token, and ARGV[4] the time of a
-- lease in ms, or 0 to take none. ARGV[5..] say for each key when its value must have been written:
-- after that time, or if it is negative, that long before now.
--
-- Returns the time, and for each key {what, ms to live, record}, where `what` is as in protocol.rs.
local FOUND, LEASED, BUSY, MISSING, UNREADABLE = 1, 2, 3, 4, 8
local token, lease_ms = ARGV[3], ARGV[4]

open_ledger()
local floor, stamp = mark('all'), newest_mark()

local function is_usable(record, after)
  local version, stamped, written = struct.unpack('>BI8I8', record)
  assert(version == 1)
  return written > after and stamped >= floor and stamped <= stamp
    and not tag_invalidated(stamped, record, 26)
end

local function claim(value_key, lease_key, after)
  local record, flag = redis.pcall('GET', value_key), 0
  if record then
    local readable, usable = pcall(is_usable, record, after < 0 and now + after or after)
    local ttl = redis.call('PTTL', value_key)
    if not readable or ttl < 0 then
      flag = UNREADABLE
    elseif usable then
      return {FOUND, ttl, record}
    end
  end
  if lease_ms == '0' then
    return {MISSING + flag, 0, ''}
  end
  if redis.call('EXISTS', lease_key) == 1 and not read_lease(lease_key, floor) then
    redis.call('DEL', lease_key)
  end
  local taken = redis.call('SET', lease_key, token .. struct.pack('>I8', stamp), 'NX', 'PX', lease_ms)
  return {(taken and LEASED or BUSY) + flag, 0, ''}
end

local found = {}
for i = 1, #ARGV - 4 do
  found[i] = claim(KEYS[2 * i], KEYS[2 * i + 1], tonumber(ARGV[4 + i]))
end
return {now, found}
