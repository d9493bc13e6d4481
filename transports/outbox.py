"""A write buffer that lets its owner write to a stream without waiting."""

import math
from collections import deque
from typing import Final

import trio

from .descriptors import fileno_of, try_to_send

# A stall is measured per slice, so a slow reader of a big message does not count as stalled.
_SLICE: Final = 1 << 20
# Chunks are joined up to this size. A bigger one is not worth copying.
_JOINED: Final = 1 << 18


class Outbox:
    """Buffers bytes for a stream. All that is written in one turn goes in one system call."""

    def __init__(self, stream: trio.abc.SendStream, *, stall_timeout: float = math.inf) -> None:
        self._stream = stream
        self._fileno = fileno_of(stream)
        self._stall_timeout = stall_timeout
        self._chunks: deque[bytes | memoryview] = deque()
        self._writer = trio.lowlevel.ParkingLot()
        self._asleep = False
        self._flushers = trio.lowlevel.ParkingLot()
        self.backlog = 0
        self.broken = False

    def write(self, chunk: bytes | memoryview) -> None:
        if not self.broken:
            self._chunks.append(chunk)
            self.backlog += len(chunk)
            if self._asleep:
                self._asleep = False
                self._writer.unpark()

    def write_now(self, *chunks: bytes | memoryview) -> None:
        """Write at once, for data that nothing will follow soon.

        If the system takes all of it, the task in `run` is not woken.
        """
        if (
            self._fileno
            and not self.backlog
            and not self.broken
            and sum(map(len, chunks)) < _JOINED
        ):
            data = b"".join(chunks)
            if (sent := try_to_send(self._fileno, data)) < len(data):
                self.write(data[sent:])
        else:
            for chunk in chunks:
                self.write(chunk)

    async def flush(self) -> None:
        """Wait until everything has been sent, or never will be."""
        while self.backlog:
            await self._flushers.park()

    async def run(self) -> None:
        """Send until the stream breaks or stalls."""
        try:
            while True:
                if not self._chunks:
                    if self._flushers:
                        self._flushers.unpark_all()
                    self._asleep = True
                    await self._writer.park()
                data = self._next_piece()
                if (sent := try_to_send(self._fileno, data)) < len(data):
                    with trio.fail_after(self._stall_timeout):
                        await self._stream.send_all(memoryview(data)[sent:])
                self.backlog -= len(data)
        except (trio.BrokenResourceError, trio.ClosedResourceError, trio.TooSlowError):
            pass
        finally:
            self.broken = True
            self.backlog = 0
            self._chunks.clear()
            self._flushers.unpark_all()

    def _next_piece(self) -> bytes | memoryview:
        chunks = self._chunks
        if self.backlog <= _JOINED:
            data = b"".join(chunks)
            chunks.clear()
            return data
        if len(chunks[0]) > _JOINED:
            view = memoryview(chunks.popleft())
            chunks.appendleft(view[_SLICE:])
            return view[:_SLICE]
        small, size = [], 0
        while chunks and size < _JOINED and len(chunks[0]) <= _JOINED:
            small.append(chunks.popleft())
            size += len(small[-1])
        return b"".join(small)
