"""Requests to a session's holder: the replica that has its stream and its subscriptions."""

import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final, TypeAlias

import msgspec
import trio

from transports.cluster.bus import Bus
from transports.cluster.interface import StoreUnavailable

REQUESTS: Final = "session holder requests"
REPLIES: Final = "session holder replies"
# A holder that is silent for this long counts as gone.
REPLY_TIMEOUT: Final = 4.0


class AddSubscription(msgspec.Struct, tag=True):
    uri: str


class RemoveSubscription(msgspec.Struct, tag=True):
    uri: str


class ReadSubscriptions(msgspec.Struct, tag=True):
    """The store has more of them than it had."""


class SendOnStream(msgspec.Struct, tag=True):
    messages: list[tuple[bytes, str | None]]  # Each with its topic, if it may wait for a stream.


class HandOver(msgspec.Struct, tag=True):
    """Another replica is the holder now."""


HolderTask: TypeAlias = (
    AddSubscription | RemoveSubscription | ReadSubscriptions | SendOnStream | HandOver
)


class HolderResult(msgspec.Struct):
    error: bytes | None = None  # That of JSON-RPC.
    unsent: list[int] = []  # The places of messages for which there was no stream.


class _HolderRequest(msgspec.Struct):
    id: str
    claim: str
    task: HolderTask


class _HolderReply(msgspec.Struct):
    id: str
    result: HolderResult | None


class HolderRequests:
    def __init__(
        self, bus: Bus, perform: Callable[[str, HolderTask], Awaitable[HolderResult | None]]
    ) -> None:
        self._bus = bus
        self._perform = perform
        self._awaited: dict[str, trio.MemorySendChannel[HolderResult | None]] = {}

    async def ask(self, replica: str, claim: str, task: HolderTask) -> HolderResult | None:
        """Return None if the replica has gone, or lacks that claim. Raises StoreUnavailable."""
        id = secrets.token_hex(8)
        self._awaited[id], results = trio.open_memory_channel[HolderResult | None](1)
        try:
            payload = msgspec.msgpack.encode(_HolderRequest(id, claim, task))
            if await self._bus.send(replica, REQUESTS, payload):
                with trio.move_on_after(REPLY_TIMEOUT):
                    return await results.receive()
            return None
        finally:
            self._awaited.pop(id, None)

    async def serve(self, sender: str, payload: bytes) -> None:
        try:
            request = msgspec.msgpack.decode(payload, type=_HolderRequest)
        except msgspec.ValidationError:  # It is from a later release, which will take over.
            return
        with suppress(StoreUnavailable):
            reply = _HolderReply(request.id, await self._perform(request.claim, request.task))
            await self._bus.send(sender, REPLIES, msgspec.msgpack.encode(reply))

    def take_reply(self, payload: bytes) -> None:
        reply = msgspec.msgpack.decode(payload, type=_HolderReply)
        if results := self._awaited.pop(reply.id, None):
            results.send_nowait(reply.result)
