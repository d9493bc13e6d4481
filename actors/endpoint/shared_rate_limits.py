"""Token buckets in the cluster's store, so that a rate limit counts the calls of all replicas.

This replica's own buckets count the calls that it has let through. They decide alone while the
store is down or slow.
"""

import math
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Final

import trio

from actors.principal import Principal
from transports.cluster.interface import StoreUnavailable
from transports.storage import digest

from .rate_limits import MAX_BUCKETS, Exceeded, RateBuckets, RateLimit, holder_of

if TYPE_CHECKING:
    from transports.cluster.valkey import Valkey

PATIENCE: Final = 1.0
# A store that was slow is left alone for this long, so that not every call waits for it.
REST: Final = 5.0

# Each key has two arguments: its bucket's size, and the seconds in which that fills. The reply is
# empty, or else the number of the bucket with the longest wait, and that wait. It uses the store's
# clock, and a bucket expires when it is full.
_TAKE: Final = """
local time = redis.call('TIME')
local now, tokens, slowest, longest = time[1] + time[2] / 1e6, {}, nil, 0
for n, key in ipairs(KEYS) do
  local size, seconds = tonumber(ARGV[2 * n - 1]), tonumber(ARGV[2 * n])
  local held, at = string.match(redis.call('GET', key) or '', '(%S+) (%S+)')
  tokens[n] = held and math.min(held + math.max(now - at, 0) * size / seconds, size) or size
  local wait = (1 - tokens[n]) * seconds / size
  if wait > longest then slowest, longest = n, wait end
end
if slowest then return {slowest, tostring(longest)} end
for n, key in ipairs(KEYS) do
  local size, seconds, left = tonumber(ARGV[2 * n - 1]), tonumber(ARGV[2 * n]), tokens[n] - 1
  local lifetime = string.format('%d', math.ceil((size - left) * seconds / size * 1000) + 1)
  redis.call('SET', key, string.format('%.17g %.17g', left, now), 'PX', lifetime)
end
return {}
"""


class SharedBuckets:
    def __init__(self, valkey: "Valkey", own: RateBuckets) -> None:
        self._valkey = valkey
        self._own = own
        # Nobody puts a token back, so until then the store need not be asked. Oldest first.
        self._empty_until: OrderedDict[str, float] = OrderedDict()
        self._resting_until = -math.inf

    async def take(self, limits: Sequence[RateLimit], principal: Principal) -> Exceeded | None:
        """Take a token for each limit, or else take none and return a wait."""
        with trio.move_on_after(PATIENCE) as for_turn:
            async with self._valkey.turns.of(f"rate/{holder_of(principal)}"):
                for_turn.deadline = math.inf
                return await self._take(limits, principal)
        return self._own.take(limits, principal)

    async def _take(self, limits: Sequence[RateLimit], principal: Principal) -> Exceeded | None:
        if self._valkey.problem is None and trio.current_time() >= self._resting_until:
            keys = {self._key(limit, principal): limit for limit in limits}
            if exceeded := self._known_empty(keys) or self._own.exceeded(limits, principal):
                return exceeded
            with trio.move_on_after(PATIENCE) as waiting, suppress(StoreUnavailable):
                if exceeded := await self._take_in_store(keys):
                    return exceeded
            if waiting.cancelled_caught:
                self._resting_until = trio.current_time() + REST
        return self._own.take(limits, principal)

    def _key(self, limit: RateLimit, principal: Principal) -> str:
        rules = [rule.text for rule in limit.tools or ()]
        holder = "" if limit.is_shared else holder_of(principal)
        # The braces put all buckets in one slot of a Valkey Cluster, as one script needs.
        return self._valkey.key(f"{{rate}}/{digest(rules, limit.calls, limit.seconds, holder)}")

    def _known_empty(self, keys: dict[str, RateLimit]) -> Exceeded | None:
        now = trio.current_time()
        key = max(keys, key=lambda each: self._empty_until.get(each, now))
        wait = self._empty_until.get(key, now) - now
        return Exceeded(keys[key], wait) if wait > 0 else None

    async def _take_in_store(self, keys: dict[str, RateLimit]) -> Exceeded | None:
        names = list(keys)
        sizes = [number for limit in keys.values() for number in (limit.calls, limit.seconds)]
        reply: Any = await self._valkey.run(lambda client: client.eval(_TAKE, names, sizes))
        if not reply:
            return None
        key, wait = names[reply[0] - 1], float(reply[1])
        self._empty_until.pop(key, None)
        self._empty_until[key] = trio.current_time() + wait
        if len(self._empty_until) > MAX_BUCKETS:
            self._empty_until.popitem(last=False)
        return Exceeded(keys[key], wait)
