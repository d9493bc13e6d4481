"""Blocking reads and writes of lines. A big line's memory goes back to the system when it ends."""

import mmap
import os
from collections.abc import Callable
from typing import Final

from transports.decoder import EDGE, MAX_MESSAGE_SIZE, Unreadable, oversized

from .system import new_buffer

_READ_SIZE: Final = 1 << 16


class LineReader:
    def __init__(self, receive: Callable[[int], bytes], *, is_limited: bool) -> None:
        self._receive = receive
        self._is_limited = is_limited
        self._data = b""
        self._start = 0  # Of what is left of the data.

    def read(self) -> memoryview | Unreadable:
        """Returns the next line, with its end. At the end of input it lacks that, or is empty."""
        piece = self._next_piece()
        if _is_last(piece):
            return piece
        # Pages are taken only as they are written. The heap would keep them afterwards.
        buffer = new_buffer(MAX_MESSAGE_SIZE + 1)
        while True:
            if buffer.tell() + len(piece) > len(buffer):
                if self._is_limited:
                    tail = buffer[buffer.tell() - EDGE : buffer.tell()]
                    return self._skip_rest(buffer[:EDGE], tail, piece)
                buffer = _doubled(buffer)
            buffer.write(piece)
            if _is_last(piece):
                return memoryview(buffer)[: buffer.tell()]
            piece = self._next_piece()

    def _skip_rest(self, head: bytes, tail: bytes, piece: memoryview) -> Unreadable:
        while not _is_last(piece):
            tail, piece = (tail + piece)[-EDGE:], self._next_piece()
        return oversized(head, (tail + piece)[-EDGE:])

    def _next_piece(self) -> memoryview:
        if self._start == len(self._data):
            try:
                self._data = self._receive(_READ_SIZE)
            except OSError:
                self._data = b""
            self._start = 0
        start = self._start
        self._start = self._data.find(b"\n", start) + 1 or len(self._data)
        return memoryview(self._data)[start : self._start]


def is_whole(line: memoryview) -> bool:
    return bytes(line[-1:]) == b"\n"


def write_all(descriptor: int, data: bytes | memoryview) -> None:
    """Raises OSError."""
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def _is_last(piece: memoryview) -> bool:
    return not piece or is_whole(piece)


def _doubled(buffer: mmap.mmap) -> mmap.mmap:
    bigger = new_buffer(2 * len(buffer))
    bigger.write(memoryview(buffer)[: buffer.tell()])
    return bigger
