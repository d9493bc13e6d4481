"""Decompression of response bodies. We ask for no compression, but some servers apply it."""

import zlib
from collections.abc import Awaitable, Callable, Mapping
from typing import Final

import trio

from .connection import ConnectionFailed

# A body can expand a thousandfold, and the limit on a message's size applies only afterwards.
MAX_PIECE_SIZE: Final = 1 << 16
_ZLIB_OR_GZIP_HEADER: Final = 32 + zlib.MAX_WBITS
_NO_HEADER: Final = -zlib.MAX_WBITS


def is_compressed(headers: Mapping[str, str]) -> bool:
    return headers.get("content-encoding", "").lower() in ("gzip", "x-gzip", "deflate")


class Decompressor:
    """Reads a gzip or deflate body, and gives it out in pieces of a bounded size."""

    def __init__(self, receive: Callable[[], Awaitable[bytes]]) -> None:
        self._receive = receive
        self._zlib = zlib.decompressobj(_ZLIB_OR_GZIP_HEADER)
        self._at_start = True
        self._has_more = False

    async def receive(self) -> bytes:
        """Returns the next piece, which is empty at the end. Raises ConnectionFailed."""
        while True:
            if self._has_more:
                await trio.lowlevel.checkpoint()
                data = self._zlib.unconsumed_tail
            elif not (data := await self._receive()):
                return b""
            # zlib would keep whatever follows the end of the compressed data.
            piece = b"" if self._zlib.eof else self._decompress(data)
            self._has_more = len(piece) == MAX_PIECE_SIZE
            if piece:
                return piece

    def _decompress(self, data: bytes) -> bytes:
        at_start, self._at_start = self._at_start, False
        try:
            return self._zlib.decompress(data, MAX_PIECE_SIZE)
        except zlib.error:
            if not at_start:
                raise ConnectionFailed.broke("its response is not valid HTTP") from None
        self._zlib = zlib.decompressobj(_NO_HEADER)  # Some servers send deflate without a header.
        return self._decompress(data)
