"""The framing of one message to a line, over any pair of byte streams."""

import io
from collections import deque
from collections.abc import Callable

import trio

from .decoder import EDGE, MAX_MESSAGE_SIZE, Decoded, Unreadable, oversized
from .descriptors import StreamReader
from .jsonrpc import Message, Response, encode
from .link import Link, LinkClosed
from .outbox import Outbox


class MessageBuffer:
    """Collects the pieces of one message. Of one that is too big, it keeps only the ends."""

    def __init__(self, limit: int = MAX_MESSAGE_SIZE) -> None:
        self._limit = limit
        self._buffer = io.BytesIO()  # Grows in place, and gives its bytes away without a copy.
        self.size = 0

    def add(self, piece: bytes) -> None:
        self._buffer.write(piece)
        self.size += len(piece)
        if self.size > self._limit:
            data = self._buffer.getvalue()
            self._buffer = io.BytesIO()
            self._buffer.write(data if len(data) <= 2 * EDGE else data[:EDGE] + data[-EDGE:])

    def take(self) -> bytes | Unreadable:
        data, size = self._buffer.getvalue(), self.size
        self._buffer, self.size = io.BytesIO(), 0
        return oversized(data[:EDGE], data[EDGE:]) if size > self._limit else data


class LineSplitter:
    """Splits a stream of bytes into lines, within a limit on a line's size."""

    def __init__(self, limit: int = MAX_MESSAGE_SIZE) -> None:
        self._partial = MessageBuffer(limit)

    def feed(self, data: bytes) -> list[bytes | Unreadable]:
        """Returns the lines that `data` completes. `data` must be no longer than the limit."""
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
    """A link that sends and receives each message as one line."""

    def __init__(
        self, incoming: trio.abc.ReceiveStream, outbox: Outbox, decode: Callable[[bytes], Decoded]
    ) -> None:
        self._incoming = incoming
        self._reader = StreamReader(incoming)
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
        self._outbox.write(encode(message))
        self._outbox.write(b"\n")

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
        return await self._reader.receive()

    async def _cause_of_end(self) -> LinkClosed:
        return LinkClosed("it closed its output")
