-- Invalidates keys, tags or everything, and tells every instance.
--
-- KEYS[2..] are the values and leases to remove. ARGV[3] is the channel, ARGV[4] the most marks that
-- the ledger may keep, and ARGV[5..] are the messages, which name the tags.
local channel, most_marks = ARGV[3], tonumber(ARGV[4])

-- Looks at a few of the oldest marks, which outpaces the one that was just added. A tagged value
-- from before a mark that is removed counts as invalidated, so this is safe at any time.
local function trim()
  local excess = redis.call('ZCARD', ledger) - most_marks
  local oldest = redis.call('ZRANGE', ledger, 0, 15, 'WITHSCORES')
  for i = 1, #oldest, 2 do
    local name, score = oldest[i], oldest[i + 1]
    if string.sub(name, 1, 4) == 'tag:' then
      if excess <= 0 and tonumber(score) > now - horizon * 1000 then
        return
      end
      redis.call('ZREM', ledger, name)
      redis.call('ZADD', ledger, score, 'trimmed')
      excess = excess - 1
    end
  end
end

for i = 2, #KEYS do
  redis.call('UNLINK', KEYS[i])
end
for i = 5, #ARGV do
  local kind = string.sub(ARGV[i], 18, 18)
  if kind ~= 'k' then
    open_ledger()
    redis.call('ZADD', ledger, next_mark(), kind == 't' and 'tag:' .. string.sub(ARGV[i], 19) or 'all')
    trim()
  end
  redis.call('PUBLISH', channel, ARGV[i])
end
return 1
