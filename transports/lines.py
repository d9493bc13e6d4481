"""The framing of one message to a line, over any pair of byte streams."""

import io
from collections import deque
from collections.abc import Callable, Iterator
from typing import Final

import trio

from .decoder import EDGE, MAX_MESSAGE_SIZE, Decoded, Unreadable, oversized
from .descriptors import RECEIVE_SIZE, StreamReader
from .jsonrpc import Message, Response, encode
from .link import Link, LinkClosed
from .outbox import Outbox
from .partial_message import PartialMessage
from .quota import Share

# A reader lets other tasks run after this many lines, however many one read has brought.
LINES_PER_TURN: Final = 32
_MAX_BACKLOG: Final = 4 * MAX_MESSAGE_SIZE


def in_steps(data: bytes, line_end: bytes = b"\n") -> Iterator[bytes]:
    """Cuts data into pieces of a few lines, without copying a piece that is all of it."""
    if len(data) <= RECEIVE_SIZE and data.count(line_end) <= LINES_PER_TURN:
        yield data
        return
    start = 0
    while start < len(data):
        end = start
        for _ in range(LINES_PER_TURN):
            if not (end := data.find(line_end, end) + 1):
                end = len(data)
                break
        yield data[start:end]
        start = end


class MessageBuffer:
    """Collects the pieces of one message. Of one that is too big, it keeps only the ends."""

    def __init__(self, limit: int = MAX_MESSAGE_SIZE) -> None:
        self._limit = limit
        self._buffer = io.BytesIO()  # Grows in place, and gives its bytes away without a copy.
        self.size = 0

    @property
    def held(self) -> int:
        return self._buffer.tell()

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

    @property
    def held(self) -> int:
        return self._partial.held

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
        self._next_step = b""  # With the next, what is left of the last read.
        self._steps: Iterator[bytes] = iter(())
        self._partial = PartialMessage(None)
        self._ended = False

    @property
    def congested(self) -> bool:
        # A peer that is reading will catch up, and one client's big calls must not bar the others'.
        backlog = self._outbox.backlog
        return backlog > MAX_MESSAGE_SIZE and (
            backlog > _MAX_BACKLOG or self._outbox.is_not_being_read
        )

    @property
    def backlog(self) -> int:
        return self._outbox.backlog

    async def flush(self) -> None:
        await self._outbox.flush()

    def charge_to(self, memory: Share | None) -> None:
        self._outbox.charge_to(memory)
        self._partial.release()
        self._partial = PartialMessage(memory)

    def send(self, message: Message | list[Response], /) -> None:
        if self._outbox.broken:
            raise LinkClosed("it no longer reads its input")
        self._outbox.write(encode(message))
        self._outbox.write(b"\n")

    async def receive(self) -> Decoded:
        # No checkpoint between the lines of one step, so they reach their actor together.
        while True:
            while self._lines:
                line = self._lines.popleft()
                if isinstance(line, Unreadable):
                    return line
                if line and not line.isspace():
                    return self._decode(line)
            if self._ended:
                raise await self._cause_of_end()
            if self._next_step:
                await trio.lowlevel.checkpoint()
            else:
                await self._read_steps()
            self._lines += self._splitter.feed(self._next_step)
            self._next_step = next(self._steps, b"")
            if self._partial.charged and self._lines:
                self._partial.release()

    async def _read_steps(self) -> None:
        if held := self._splitter.held:
            await self._partial.resize(held)
        data = await self._read()
        self._ended = not data
        self._steps = in_steps(data or b"\n")
        self._next_step = next(self._steps)

    async def _read(self) -> bytes:
        return await self._reader.receive()

    async def _cause_of_end(self) -> LinkClosed:
        return LinkClosed("it closed its output")
