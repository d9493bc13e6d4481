"""One message per line, over any pair of byte streams."""

from collections import deque
from collections.abc import Callable
from typing import Final

import trio

from .decoding import EDGE, MAX_MESSAGE_SIZE, Decoded, Unreadable, oversized
from .jsonrpc import Message, Response, encode
from .link import Link, LinkClosed
from .outbox import Outbox

RECEIVE_SIZE: Final = 1 << 16


class Gatherer:
    """Collects the pieces of one message. Of one that is too big, it keeps only the ends."""

    def __init__(self, limit: int = MAX_MESSAGE_SIZE) -> None:
        self._limit = limit
        self._pieces: list[bytes] = []
        self.size = 0

    def add(self, piece: bytes) -> None:
        self._pieces.append(piece)
        self.size += len(piece)
        if self.size > self._limit:
            data = b"".join(self._pieces)
            self._pieces = [data[:EDGE], data[-EDGE:]]

    def take(self) -> bytes | Unreadable:
        pieces, size = self._pieces, self.size
        self._pieces, self.size = [], 0
        return oversized(*pieces) if size > self._limit else b"".join(pieces)


class LineSplitter:
    def __init__(self, limit: int = MAX_MESSAGE_SIZE) -> None:
        self._partial = Gatherer(limit)

    def feed(self, data: bytes) -> list[bytes | Unreadable]:
        """The lines that `data` completes. Feed no more than the limit at a time."""
        if b"\n" not in data:  # Far quicker than split() on the middle of a big message.
            self._partial.add(data)
            return []
        *ended, rest = data.split(b"\n")
        lines: list[bytes | Unreadable] = [*ended]
        if self._partial.size:
            self._partial.add(ended[0])
            lines[0] = self._partial.take()
        if rest:
            self._partial.add(rest)
        return lines


class LineLink(Link):
    def __init__(
        self, incoming: trio.abc.ReceiveStream, outbox: Outbox, decode: Callable[[bytes], Decoded]
    ) -> None:
        self._incoming = incoming
        self._outbox = outbox
        self._decode = decode
        self._splitter = LineSplitter()
        self._lines: deque[bytes | Unreadable] = deque()
        self._ended = False

    @property
    def congested(self) -> bool:
        return self._outbox.backlog > MAX_MESSAGE_SIZE

    def send(self, message: Message | list[Response], /) -> None:
        if self._outbox.broken:
            raise LinkClosed("it no longer reads its input")
        self._outbox.write(encode(message), b"\n")

    async def receive(self) -> Decoded:
        # No checkpoint between the lines of one read, so they reach their actor together.
        while True:
            while self._lines:
                line = self._lines.popleft()
                if isinstance(line, Unreadable):
                    return line
                if line and not line.isspace():
                    return self._decode(line)
            if self._ended:
                raise await self._cause_of_end()
            data = await self._read()
            self._ended = not data
            self._lines += self._splitter.feed(data or b"\n")

    async def _read(self) -> bytes:
        try:
            return bytes(await self._incoming.receive_some(RECEIVE_SIZE))
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            return b""

    async def _cause_of_end(self) -> LinkClosed:
        return LinkClosed("it closed its output")
