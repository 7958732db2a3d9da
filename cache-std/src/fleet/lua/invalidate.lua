-- Removes keys, sets marks, and tells every instance.
--
-- KEYS[2..] are the values and leases to remove. ARGV[3] is the channel, ARGV[4] the most marks that
-- the ledger may keep, and ARGV[5] the number of new marks. Those follow, and then the messages.
local channel, most_marks, last_mark = ARGV[3], tonumber(ARGV[4]), 5 + ARGV[5]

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
if last_mark > 5 then
  begin_writing()
  open_ledger()
end
for i = 6, last_mark do
  redis.call('ZADD', ledger, next_mark(), ARGV[i])
  trim()
end
for i = last_mark + 1, #ARGV do
  redis.call('PUBLISH', channel, ARGV[i])
end
return 1
