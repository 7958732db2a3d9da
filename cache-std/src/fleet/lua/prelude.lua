-- Goes before each script. KEYS[1] is the ledger. ARGV[1] names the server's process, or is empty
-- if that is unknown. ARGV[2] is the usual lifetime of a value plus that of a lease, in ms.
local ledger, server, horizon = KEYS[1], ARGV[1], tonumber(ARGV[2])
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

-- Lua's own conversion keeps only 14 digits.
local function whole(number)
  return string.format('%.0f', number)
end

local function mark(name)
  return tonumber(redis.call('ZSCORE', ledger, name)) or 0
end

local function newest_mark()
  return tonumber(redis.call('ZRANGE', ledger, -1, -1, 'WITHSCORES')[2]) or 0
end

-- Later than every stamp so far, even if the clock stands still.
local function next_mark()
  return whole(math.max(now, newest_mark() + 1))
end

local function keep_ledger(ms)
  if redis.call('PTTL', ledger) < ms then
    redis.call('PEXPIRE', ledger, whole(2 * ms))
  end
end

-- A ledger that is missing, or that another process wrote, may lack invalidations. A new one starts
-- with an invalidation of everything.
local function open_ledger()
  local proof = server == '' and 'all' or 'server:' .. server
  if type(redis.pcall('ZSCORE', ledger, proof)) ~= 'string' then
    local start = redis.call('TYPE', ledger).ok == 'zset' and next_mark() or whole(now)
    redis.call('UNLINK', ledger)
    redis.call('ZADD', ledger, start, 'all', start, proof)
  end
  keep_ledger(horizon)
end

-- Whether a tag that `bytes` lists at `at` was invalidated after `stamp`. Raises an error if the
-- list is cut short.
local function tag_invalidated(stamp, bytes, at)
  local count, length
  count, at = struct.unpack('>I4', bytes, at)
  if count > 0 and mark('trimmed') > stamp then
    return true
  end
  for _ = 1, count do
    length, at = struct.unpack('>I4', bytes, at)
    assert(at + length - 1 <= #bytes)
    if mark('tag:' .. string.sub(bytes, at, at + length - 1)) > stamp then
      return true
    end
    at = at + length
  end
  return false
end

-- The token and stamp of a lease, unless it is missing or from before the last invalidation of all.
local function read_lease(key, floor)
  local lease = redis.pcall('GET', key)
  if type(lease) == 'string' and #lease == 24 then
    local token, stamp = struct.unpack('>c16I8', lease)
    if stamp >= floor then
      return token, stamp
    end
  end
end
