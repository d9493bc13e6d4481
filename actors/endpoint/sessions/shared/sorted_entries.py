"""Named, encrypted values under one key in Valkey, which are bounded and expire one by one.

They are the members of a sorted set. Each name begins with a session's key, and so with the time
at which that expires. One range thus holds a session's entries, and another all that have expired.
"""

import time
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import suppress
from typing import Any, Final

from transports.cluster.interface import Undecryptable
from transports.cluster.valkey import Valkey

from ..ids import LIFETIME, sortable_time

_PAGE: Final = 500
_AFTER_ANY_NAME: Final = "~"
# The arguments: the time, the most entries, the key's lifetime, a count of prefixes, those prefixes
# to remove, and the members to add. It returns the first member that had the first prefix.
_UPDATE: Final = """
local key, last, replaced = KEYS[1], 4 + ARGV[4], {}
for i = 5, last do
  local from, to = '[' .. ARGV[i], '(' .. ARGV[i] .. '~'
  if i == 5 then replaced = redis.call('ZRANGEBYLEX', key, from, to, 'LIMIT', 0, 1) end
  redis.call('ZREMRANGEBYLEX', key, from, to)
end
for i = last + 1, #ARGV do redis.call('ZADD', key, 0, ARGV[i]) end
redis.call('ZREMRANGEBYLEX', key, '-', '(' .. ARGV[1])
redis.call('ZREMRANGEBYRANK', key, 0, -1 - ARGV[2])
redis.call('EXPIRE', key, ARGV[3])
return replaced
"""
_READ: Final = "return redis.call('ZRANGEBYLEX', KEYS[1], ARGV[1], ARGV[2], 'LIMIT', 0, ARGV[3])"


class SortedEntries:
    """Past `limit`, those of the oldest sessions go. Every method raises StoreUnavailable."""

    def __init__(self, valkey: Valkey, name: str, limit: int) -> None:
        self._valkey = valkey
        self._key = valkey.key(name)
        self._limit = limit

    async def update(self, remove: Collection[str], add: Mapping[str, str]) -> str | None:
        """Remove the entries with some prefixes, and set others, in one step.

        Return the name of an entry that had the first of those prefixes.
        """
        encrypt, prefixes = self._valkey.cipher.encrypt, [*remove, *add]
        members = [
            b"%b %b" % (name.encode(), encrypt(self._key + name, value.encode()))
            for name, value in add.items()
        ]
        bounds = sortable_time(time.time()), self._limit, int(LIFETIME), len(prefixes)
        replaced = await self._run(_UPDATE, *bounds, *prefixes, *members)
        return next(iter(self._decrypt(replaced)), None)

    async def read(self, prefix: str) -> dict[str, str]:
        return {name: value async for page in self.pages(prefix) for name, value in page.items()}

    async def pages(self, prefix: str) -> AsyncIterator[dict[str, str]]:
        start, end = f"[{prefix}".encode(), f"({prefix}{_AFTER_ANY_NAME}"
        while members := await self._run(_READ, start, end, _PAGE):
            yield self._decrypt(members)
            if len(members) < _PAGE:
                return
            start = b"(" + members[-1]

    async def _run(self, script: str, *arguments: str | bytes | int) -> list[bytes]:
        members: Any = await self._valkey.run(
            lambda client: client.eval(script, [self._key], arguments)
        )
        return list(members)

    def _decrypt(self, members: list[bytes]) -> dict[str, str]:
        entries = {}
        for member in members:
            head, _, text = member.partition(b" ")
            name = head.decode(errors="replace")
            with suppress(Undecryptable):  # Its secret has been retired, as have the ids of that.
                entries[name] = self._valkey.cipher.decrypt(self._key + name, text).decode()
        return entries
