-- Tries each command of seats.lua on KEYS[1], a key of its own that it does not leave behind.
-- Returns the refusals as (command, error).
local refusals = {}
local calls = {
  { 'SET', '1', 'XX' }, { 'GET' }, { 'SADD', '1' }, { 'PEXPIRE', '1000' },
  { 'PTTL' }, { 'SMEMBERS' }, { 'SREM', '1' }, { 'DEL' },
}
for _, call in ipairs(calls) do
  local answer = redis.pcall(call[1], KEYS[1], unpack(call, 2))
  if type(answer) == 'table' and answer.err then
    refusals[#refusals + 1] = call[1]
    refusals[#refusals + 1] = answer.err
  end
end
return refusals
