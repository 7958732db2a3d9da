-- Goes before each script. KEYS[1] is the ledger. ARGV[1] names the server's process: it is empty if
-- that is unknown, and '?' if the script must ask. ARGV[2] is how long a mark can matter, in ms.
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

local function keep_for(key, ms)
  if redis.call('PTTL', key) < ms then
    redis.call('PEXPIRE', key, whole(2 * ms))
  end
end

-- A write that changes nothing. It fails wherever writes do, but for a full server, which lets a
-- script go on to any write once it has made one.
local function begin_writing()
  local reply = redis.pcall('ZREM', ledger, '')
  if type(reply) == 'table' and not string.find(reply.err, 'WRONGTYPE') then
    error(reply)
  end
end

-- The marks of a ledger that has seen every invalidation: one for this process, and one for its
-- latest promotion, since it may have been a replica in between.
local function proofs()
  if server ~= '?' then
    return {server == '' and 'all' or 'server:' .. server}
  end
  local found = {'server:' .. string.match(redis.call('INFO', 'server'), 'run_id:(%x+)')}
  local replication = redis.call('INFO', 'replication')
  if string.find(replication, 'master_replid2:0*[1-9a-f]') then
    found[2] = 'promoted:' .. string.match(replication, 'master_replid:(%x+)')
  end
  return found
end

-- When the ledger was begun, unless it lacks one of `marks`.
local function begun(marks)
  local score
  for _, name in ipairs(marks) do
    score = redis.pcall('ZSCORE', ledger, name)
    if type(score) ~= 'string' then
      return nil
    end
  end
  return tonumber(score)
end

-- A ledger that is missing, or that another process wrote, may lack invalidations. A new one starts
-- with an invalidation of everything.
local function open_ledger()
  local marks = proofs()
  if not begun(marks) then
    local start = redis.call('TYPE', ledger).ok == 'zset' and next_mark() or whole(now)
    redis.call('UNLINK', ledger)
    redis.call('ZADD', ledger, start, 'all', start, marks[1], start, marks[#marks])
  end
  keep_for(ledger, horizon)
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

-- The keys of the `index`th of `count` entries: its value's, its lease's and, if the values have a
-- version, its anchor's.
local function keys_of(index, count)
  local width = (#KEYS - 1) / count
  local first = 2 + (index - 1) * width
  return KEYS[first], KEYS[first + 1], width == 3 and KEYS[first + 2] or nil
end

-- What a value and a lease must start with to count. It is nothing without a version, and nil if
-- the anchor is gone.
local function read_anchor(key)
  if not key then
    return ''
  end
  local anchor = redis.pcall('GET', key)
  return type(anchor) == 'string' and #anchor == 16 and anchor or nil
end

-- What `key` holds after `anchor`, if it starts so. What is no string comes back as a table.
local function read_under(anchor, key)
  local bytes = anchor and redis.pcall('GET', key)
  if anchor == '' or type(bytes) ~= 'string' then
    return bytes
  end
  return string.sub(bytes, 1, #anchor) == anchor and string.sub(bytes, #anchor + 1)
end

-- The token and stamp of a lease, unless it is missing or from before the last invalidation of all.
local function read_lease(anchor, key, floor)
  local lease = read_under(anchor, key)
  if type(lease) == 'string' and #lease == 24 then
    local token, stamp = struct.unpack('>c16I8', lease)
    if stamp >= floor then
      return token, stamp
    end
  end
end
