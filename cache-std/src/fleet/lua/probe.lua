-- Tests that this server would take an invalidation from this user, and who would hear of it.
--
-- ARGV[3] is the channel of notices, and ARGV[4] one that only this instance listens to, or empty.
--
-- Returns how many heard the latter on this very server, and the ledger's age in microseconds.
local channel, own_channel = ARGV[3], ARGV[4]

begin_writing()
-- Redis 6 cannot be asked.
if redis.acl_check_cmd then
  for _, command in ipairs({
    {'PUBLISH', channel, ''}, {'GET', ledger}, {'SET', ledger, '', 'PX', 1}, {'DEL', ledger},
    {'UNLINK', ledger}, {'TYPE', ledger}, {'PTTL', ledger}, {'PEXPIRE', ledger, 1},
    {'ZADD', ledger, 0, ''}, {'ZSCORE', ledger, ''}, {'ZRANGE', ledger, 0, 0}, {'ZCARD', ledger},
  }) do
    if not redis.acl_check_cmd(unpack(command)) then
      return redis.error_reply('NOPERM this user may not run ' .. command[1] .. ' on ' .. command[2])
    end
  end
end
local heard = own_channel == '' and 0 or redis.call('PUBLISH', own_channel, '')
return {heard, math.max(0, now - (begun(proofs()) or now))}
