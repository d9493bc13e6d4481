"""The replicas that hold each principal's tasks, and `tasks/list` across them."""

import math
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import Final, NamedTuple, TypeAlias

import msgspec
import trio

from actors import errors
from actors.principal import Principal
from transports.cluster.cluster import Cluster
from transports.cluster.interface import StoreUnavailable
from transports.cluster.pair import ReplicaGone
from transports.jsonrpc import Fields, RpcError, pack, read

from ..handles import LONGEST_TASK
from ..request import ClientRequest
from ..tasks.table import PAGE_SIZE
from .owner_homes import digest_of
from .passing import Passing

RENEW_AFTER: Final = 3600.0
_LIFETIME: Final = LONGEST_TASK + RENEW_AFTER

# For each replica, until when it may hold a task, by the wall clock.
_Holders: TypeAlias = dict[str, float]


class _OwnEntry(NamedTuple):
    until: float
    written_at: float


class TaskHomes:
    def __init__(self, cluster: Cluster, passing: Passing) -> None:
        self._store, self._here = cluster.store, cluster.replica
        self._turns = cluster.valkey.turns
        self._passing = passing
        self._entries: OrderedDict[str, _OwnEntry] = OrderedDict()  # Our own. Oldest first.

    def is_entered(self, principal: Principal) -> bool:
        entry = self._entries.get(_key_of(principal))
        return entry is not None and time.time() < entry.written_at + RENEW_AFTER

    async def enter(self, principal: Principal) -> None:
        """Say that this replica holds a task. If the store is down, that is said later."""
        entries, key, now = self._entries, _key_of(principal), time.time()
        entries.pop(key, None)
        entries[key] = _OwnEntry(now + _LIFETIME, -math.inf)
        while next(iter(entries.values())).until <= now:
            entries.popitem(last=False)
        with suppress(StoreUnavailable):
            async with self._turns.of(key):
                if not self.is_entered(principal):  # Else a call just before has done it.
                    await self._write(key, now + _LIFETIME)
            entries[key] = _OwnEntry(now + _LIFETIME, now)

    async def restore(self) -> None:
        with suppress(StoreUnavailable):  # The next connect begins again.
            for key, entry in list(reversed(self._entries.items())):
                await self._write(key, entry.until)

    async def list(self, request: ClientRequest) -> bool:
        """Answer `tasks/list`, or return False if no other replica has any. Raises RpcError."""
        key = _key_of(request.client.principal)
        try:
            async with self._turns.of(key):
                homes = _holders_in(await self._store.get(key)).keys() | {self._here}
        except StoreUnavailable as cause:
            raise errors.store_unavailable(cause) from None
        if len(homes) == 1:
            return False
        pages: list[Fields] = []

        async def ask(home: str) -> None:
            try:
                stream = await self._passing.open(home, request.client)
                pages.append(await self._passing.ask(request, stream))
            except ReplicaGone as gone:  # Its tasks have gone with it.
                if not gone.is_subscribed:
                    with suppress(StoreUnavailable):
                        await self._change(key, lambda holders: holders.pop(home, None))
            except RpcError as error:
                request.answer(error)

        async with trio.open_nursery() as nursery:
            for home in homes:
                nursery.start_soon(ask, home)
        request.answer(_first_page_of(pages))
        return True

    async def _write(self, key: str, until: float) -> None:
        await self._change(key, lambda holders: holders.update({self._here: until}))

    async def _change(self, key: str, change: Callable[[_Holders], object]) -> None:
        while True:
            holders = _holders_in(stored := await self._store.get(key))
            change(holders)
            value = msgspec.json.encode(holders) if holders else None
            if await self._store.compare_and_set(key, stored, value, _LIFETIME):
                return


def _key_of(principal: Principal) -> str:
    return f"task-homes/{digest_of(principal)}"


def _holders_in(stored: bytes | None) -> _Holders:
    holders, now = msgspec.json.decode(stored or b"{}", type=_Holders), time.time()
    return {home: until for home, until in holders.items() if until > now}


def _first_page_of(pages: list[Fields]) -> Fields:
    """Each replica has given its first tasks after the cursor, in the order of their ids."""
    listed = (task for page in pages for task in read(page, "tasks", list[Fields]) or ())
    tasks = sorted(listed, key=lambda task: bytes(task["taskId"]))
    has_more = len(tasks) > PAGE_SIZE or any("nextCursor" in page for page in pages)
    page = tasks[:PAGE_SIZE]
    return pack({"tasks": page, "nextCursor": page[-1]["taskId"] if has_more else None})
