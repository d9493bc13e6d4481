"""A pair of links joined by memory channels, with no process, socket or encoding between them."""

import math
from typing import Final

import trio

from .decoder import Batch, Decoded
from .jsonrpc import Message, Response
from .link import Link, LinkClosed

_CONGESTED_AT: Final = 10_000


class MemoryLink(Link):
    """One end of a pair. A message arrives only when the other end's task is next scheduled."""

    def __init__(
        self,
        outgoing: trio.MemorySendChannel[Decoded],
        incoming: trio.MemoryReceiveChannel[Decoded],
    ) -> None:
        self._outgoing = outgoing
        self._incoming = incoming
        self._peer = self
        self._unread = self._arrived = 0
        self._closed = ""  # The reason, once the link has closed.

    @property
    def congested(self) -> bool:
        return self._peer._unread >= _CONGESTED_AT

    def send(self, message: Message | list[Response], /) -> None:
        self.deliver(Batch([*message]) if isinstance(message, list) else message)

    def deliver(self, decoded: Decoded) -> None:
        """Send the decoder's output, which unlike the argument of `send` may be Unreadable."""
        if self._closed:
            raise LinkClosed(self._closed)
        self._peer._unread += 1
        self._outgoing.send_nowait(decoded)

    async def receive(self) -> Decoded:
        try:
            if self._arrived:  # No checkpoint between those of one turn, so they travel together.
                self._arrived -= 1
                return self._take(self._incoming.receive_nowait())
            first = self._take(await self._incoming.receive())
            self._arrived = self._unread
            return first
        except trio.EndOfChannel:
            raise LinkClosed(self._closed) from None

    def _take(self, decoded: Decoded) -> Decoded:
        self._unread -= 1
        return decoded

    def close(self, reason: str = "the link was closed") -> None:
        """Close both ends. What was already sent still arrives; a second close does nothing."""
        if not self._closed:
            for end in self, self._peer:
                end._closed = reason
                end._outgoing.close()


def linked_pair() -> tuple[MemoryLink, MemoryLink]:
    # Senders bound themselves by `congested`, so that a response is never refused.
    to_right, from_left = trio.open_memory_channel[Decoded](math.inf)
    to_left, from_right = trio.open_memory_channel[Decoded](math.inf)
    left, right = MemoryLink(to_right, from_right), MemoryLink(to_left, from_left)
    left._peer, right._peer = right, left
    return left, right
