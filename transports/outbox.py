"""Writing to a stream without waiting for it."""

import math
from typing import Final

import trio

# A stall is measured per slice, so a slow reader of a big message does not count as stalled.
_SLICE: Final = 1 << 20


class Outbox:
    """Bytes on their way out. All that is written in one turn goes in one system call."""

    def __init__(self, stream: trio.abc.SendStream, *, stall_timeout: float = math.inf) -> None:
        self._stream = stream
        self._stall_timeout = stall_timeout
        self._chunks: list[bytes] = []
        self._writer = trio.lowlevel.ParkingLot()
        self._flushers = trio.lowlevel.ParkingLot()
        self.backlog = 0
        self.broken = False

    def write(self, *chunks: bytes) -> None:
        if not self.broken:
            self._chunks += chunks
            self.backlog += sum(map(len, chunks))
            if self._writer:
                self._writer.unpark()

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
                    await self._writer.park()
                data = b"".join(self._chunks)
                self._chunks.clear()
                await self._send(data)
        except (trio.BrokenResourceError, trio.ClosedResourceError, trio.TooSlowError):
            pass
        finally:
            self.broken = True
            self.backlog = 0
            self._chunks.clear()
            self._flushers.unpark_all()

    async def _send(self, data: bytes) -> None:
        view = memoryview(data)
        for start in range(0, len(view), _SLICE):
            piece = view[start : start + _SLICE]
            with trio.fail_after(self._stall_timeout):
                await self._stream.send_all(piece)
            self.backlog -= len(piece)
