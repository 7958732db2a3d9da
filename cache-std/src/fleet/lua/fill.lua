-- Releases leases, and stores the value of each that nothing has revoked.
--
-- KEYS[2..] are as `keys_of` reads them. ARGV[3..] are fours: a token, the ms to keep the record, its
-- format and its body. With 0 ms the old value is only removed, and with -1 it stays.
--
-- Returns for each key whether its lease still held.
open_ledger()
local floor = mark('all')

local function fill(token, ttl, format, body, value_key, lease_key, anchor_key)
  local anchor = read_anchor(anchor_key)
  local holder, stamp = read_lease(anchor, lease_key, floor)
  if holder ~= token then
    return 0
  end
  redis.call('DEL', lease_key)
  if ttl > 0 then
    if tag_invalidated(stamp, body, format == 2 and 17 or 9) then
      return 0
    end
    redis.call('SET', value_key, anchor .. struct.pack('>BI8I8', format, stamp, now) .. body, 'PX', whole(ttl))
    keep_for(ledger, ttl)
    if anchor_key then
      keep_for(anchor_key, ttl)
    end
  elseif ttl == 0 then
    redis.call('UNLINK', value_key)
  end
  return 1
end

local held, count = {}, (#ARGV - 2) / 4
for i = 1, count do
  local at = 4 * i - 1
  held[i] = fill(ARGV[at], tonumber(ARGV[at + 1]), tonumber(ARGV[at + 2]), ARGV[at + 3], keys_of(i, count))
end
return held
