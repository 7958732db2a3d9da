-- Releases leases, and stores the value of each that nothing has revoked.
--
-- KEYS[2..] are pairs of a value's key and its lease's. ARGV[3..] are triples of a token, the ms to
-- live and a record's body. With 0 ms the old value is only removed, and with -1 it stays.
--
-- Returns for each key whether its lease still held.
open_ledger()
local floor = mark('all')

local function fill(value_key, lease_key, token, ttl, body)
  local holder, stamp = read_lease(lease_key, floor)
  if holder ~= token then
    return 0
  end
  redis.call('DEL', lease_key)
  if ttl > 0 then
    if tag_invalidated(stamp, body, 9) then
      return 0
    end
    redis.call('SET', value_key, struct.pack('>BI8I8', 1, stamp, now) .. body, 'PX', whole(ttl))
    keep_ledger(ttl)
  elseif ttl == 0 then
    redis.call('UNLINK', value_key)
  end
  return 1
end

local held = {}
for i = 1, (#KEYS - 1) / 2 do
  held[i] = fill(KEYS[2 * i], KEYS[2 * i + 1], ARGV[3 * i], tonumber(ARGV[3 * i + 1]), ARGV[3 * i + 2])
end
return held
