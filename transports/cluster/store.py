"""Encrypted values in Valkey. Every method raises StoreUnavailable."""

import math
import re
from typing import Final

from coredis import PureToken

from .clients import ValkeyClient
from .valkey import Valkey

SCAN_TIMEOUT: Final = 60.0
# The arguments are the expected value, the new one or none, and its lifetime or none.
_REPLACE: Final = """
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
if ARGV[2] == '' then redis.call('DEL', KEYS[1])
elseif ARGV[3] == '' then redis.call('SET', KEYS[1], ARGV[2])
else redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end
return 1
"""


class ValkeyStore:
    """A value of None is an absent one. A `ttl` is in seconds, and None keeps a value for good."""

    def __init__(self, valkey: Valkey) -> None:
        self._valkey = valkey

    async def get(self, key: str) -> bytes | None:
        name = self._valkey.key(key)
        stored = await self._valkey.run(lambda client: client.get(name))
        return None if stored is None else self._valkey.cipher.decrypt(name, stored)

    async def set(self, key: str, value: bytes | None, ttl: float | None) -> None:
        name = self._valkey.key(key)
        if value is None:
            await self._valkey.run(lambda client: client.delete([name]))
        else:
            text = self._valkey.cipher.encrypt(name, value)
            await self._valkey.run(lambda client: client.set(name, text, px=_milliseconds(ttl)))

    async def compare_and_set(
        self, key: str, expected: bytes | None, value: bytes | None, ttl: float | None
    ) -> bool:
        """Store `value` if `get` would return `expected`, and return whether it did."""
        valkey, name, lifetime = self._valkey, self._valkey.key(key), _milliseconds(ttl)
        text = b"" if value is None else valkey.cipher.encrypt(name, value)
        if expected is None and value is not None:
            return await valkey.run(
                lambda client: client.set(name, text, condition=PureToken.NX, px=lifetime)
            )
        # Equal values are encrypted differently, so the script compares what was just read.
        stored = await valkey.run(lambda client: client.get(name))
        if stored is None or valkey.cipher.decrypt(name, stored) != expected:
            return stored is None and expected is None
        arguments = stored, text, lifetime or ""
        return bool(await valkey.run(lambda client: client.eval(_REPLACE, [name], arguments)))

    async def encrypt_again(self, key: str) -> bool:
        """Put a value under the first secret, and keep its lifetime. Return whether it exists."""
        name = self._valkey.key(key)
        if await self._valkey.run(lambda client: client.type(name)) != b"string":
            return False
        while (value := await self.get(key)) is not None:
            left = await self._valkey.run(lambda client: client.pttl(name))
            if await self.compare_and_set(key, value, value, None if left == -1 else left / 1000):
                return True
        return False

    async def keys(self, prefix: str) -> list[str]:
        """This looks at every key in the store, so no request may wait for it."""
        pattern = re.sub(r"[\\*?\[\]]", r"\\\g<0>", self._valkey.key(prefix)) + "*"

        async def scan(client: ValkeyClient) -> list[bytes]:
            return [name async for name in client.scan_iter(pattern, count=1000)]

        names = await self._valkey.run(scan, timeout=SCAN_TIMEOUT)
        return sorted({name.decode().removeprefix(self._valkey.key("")) for name in names})


def _milliseconds(ttl: float | None) -> int | None:
    return None if ttl is None else max(math.ceil(ttl * 1000), 1)
