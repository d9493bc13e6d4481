"""Changes to shared state, which must reach every replica.

A change is broadcast, and also added to a log in the store. A replica reads the log whenever it
connects, and now and then, so it gets what it has missed. It may get a change twice.
"""

import os
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final, NoReturn

import msgspec
import trio
from coredis import PureToken

from .clients import ValkeyClient
from .cluster import Cluster
from .interface import StoreUnavailable, Undecryptable

SYNC_INTERVAL: Final = 30.0
_CHANGE: Final = "change"
_SYNC: Final = "sync"
_FIELD: Final = b"change"
_MAX_LOGGED: Final = 10_000
_LOG_LIFETIME: Final = 86400
_PAGE: Final = 500
# A new replica reads this far back, which covers the life of a revoked access token.
_LOOK_BACK: Final = 900


class _Change(msgspec.Struct, array_like=True):
    id: bytes
    topic: str
    payload: bytes


class ChangeLog:
    def __init__(self, cluster: Cluster) -> None:
        self._valkey, self._bus = cluster.valkey, cluster.bus
        self._key = cluster.valkey.key("changes")
        self._read_up_to = f"{int((time.time() - _LOOK_BACK) * 1000)}-0"
        self._handlers: dict[str, Callable[[bytes], None]] = {}
        self._syncs: list[Callable[[], Awaitable[None]]] = []
        self._known: set[bytes] = set()  # The changes that the log need not tell of.
        self._unsent: deque[_Change] = deque(maxlen=_MAX_LOGGED)
        self._is_due = trio.Event()

    def listen(self, topic: str, handler: Callable[[bytes], None]) -> None:
        """`handler` gets the payload of each change by another process. It must not wait."""
        self._handlers[topic] = handler

    def keep_in_sync(self, sync: Callable[[], Awaitable[None]]) -> None:
        """Run `sync` whenever the store may have changed or lost something."""
        self._syncs.append(sync)

    async def announce(self, topic: str, payload: bytes = b"") -> bool:
        """Return False if the store is down. Then `follow` announces it later."""
        change = _Change(os.urandom(8), topic, payload)
        with trio.CancelScope(shield=True):  # The change has been made.
            try:
                await self._send(change)
            except StoreUnavailable:
                self._unsent.append(change)
                return False
        return True

    async def ask_others_to_sync(self) -> None:
        with suppress(StoreUnavailable):  # They do so anyway, later.
            await self._bus.broadcast(_SYNC, b"")

    async def follow(self) -> NoReturn:
        self._bus.listen(_CHANGE, lambda sender, data: self._known.add(self._take(data)))
        self._bus.listen(_SYNC, lambda sender, data: self._is_due.set())
        self._bus.when_connected(lambda: self._is_due.set())
        while True:
            self._is_due = trio.Event()
            for step in self._read_log, self._send_unsent, *self._syncs:
                with suppress(StoreUnavailable):
                    await step()
            with trio.move_on_after(SYNC_INTERVAL):
                await self._is_due.wait()

    async def _send(self, change: _Change) -> None:
        data = msgspec.msgpack.encode(change)
        fields = {_FIELD: self._valkey.cipher.encrypt(self._key, data)}

        async def append(client: ValkeyClient) -> None:
            await client.xadd(
                self._key, fields, trim_strategy=PureToken.MAXLEN, threshold=_MAX_LOGGED
            )
            await client.expire(self._key, _LOG_LIFETIME)

        await self._valkey.run(append)
        self._known.add(change.id)
        await self._bus.broadcast(_CHANGE, data)

    async def _send_unsent(self) -> None:
        while self._unsent:
            await self._send(self._unsent[0])
            self._unsent.popleft()

    async def _read_log(self) -> None:
        logged_before = set(self._known)
        while entries := await self._valkey.run(
            lambda client: client.xrange(self._key, f"({self._read_up_to}", "+", _PAGE)
        ):
            for entry in entries:
                self._read_up_to = os.fsdecode(entry.identifier)
                text = os.fsencode(entry.field_values.get(_FIELD, b""))
                with suppress(Undecryptable):
                    self._take(self._valkey.cipher.decrypt(self._key, text))
        self._known -= logged_before

    def _take(self, data: bytes) -> bytes:
        """Return the change's id."""
        change = msgspec.msgpack.decode(data, type=_Change)
        if change.id not in self._known and (handler := self._handlers.get(change.topic)):
            handler(change.payload)
        return change.id
