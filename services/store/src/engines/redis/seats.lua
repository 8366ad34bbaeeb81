-- Changes a lobby's seats, then returns them all as (seat, value, milliseconds left).
-- KEYS[1] is the lobby's index. A seat's key is that, a colon and the seat, so all share one hash tag.
-- ARGV is the stamp's length, the project's id, then (seat, value, ttl) for each change; a ttl of 0 leaves the seat.
-- A value is a stamp, then the roster entry if there is one.
local index, digits = KEYS[1], tonumber(ARGV[1])
local longest = 0

for at = 3, #ARGV, 3 do
  local seat, value, ttl = ARGV[at], ARGV[at + 1], tonumber(ARGV[at + 2])
  local key = index .. ':' .. seat
  local held = redis.call('GET', key)
  if not held or string.sub(held, 1, digits) <= string.sub(value, 1, digits) then
    if ttl > 0 then
      redis.call('SET', key, value, 'PX', ARGV[at + 2])
      redis.call('SADD', index, seat)
      longest = math.max(longest, ttl)
    else
      redis.call('DEL', key)
    end
  end
end

if longest > 0 and redis.call('PTTL', index) < longest then
  redis.call('PEXPIRE', index, string.format('%d', longest))
  redis.call('SET', index .. ':project', ARGV[2], 'PX', string.format('%d', longest))
end

local seats = {}
for _, seat in ipairs(redis.call('SMEMBERS', index)) do
  local key = index .. ':' .. seat
  local value = redis.call('GET', key)
  if value then
    seats[#seats + 1] = seat
    seats[#seats + 1] = value
    seats[#seats + 1] = redis.call('PTTL', key)
  else
    redis.call('SREM', index, seat)
  end
end
if #seats == 0 then
  redis.call('DEL', index .. ':project')
end
return seats
