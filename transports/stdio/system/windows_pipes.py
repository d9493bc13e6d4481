"""The pipes to a child on Windows. Our end is overlapped, so that trio can wait for it."""

import sys

assert sys.platform == "win32"

from asyncio.windows_utils import pipe
from typing import Any, TypeAlias

import pywintypes
import trio

from ...descriptors import RECEIVE_SIZE

Handle: TypeAlias = Any  # pywin32's, which closes only once, and at the latest when it is dropped.


class _PipeEnd(trio.abc.AsyncResource):
    def __init__(self, handle: int) -> None:
        self._handle = pywintypes.HANDLE(handle)
        trio.lowlevel.register_with_iocp(handle)

    def _number(self) -> int:
        if not self._handle:
            raise trio.ClosedResourceError
        return int(self._handle)

    def close(self) -> None:
        self._handle.close()

    async def aclose(self) -> None:
        self.close()
        await trio.lowlevel.checkpoint()


class PipeWriter(_PipeEnd, trio.abc.SendStream):
    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        try:
            await trio.lowlevel.write_overlapped(self._number(), data)
        except OSError as error:
            raise trio.BrokenResourceError from error

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()


class PipeReader(_PipeEnd, trio.abc.ReceiveStream):
    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        buffer = bytearray(max_bytes or RECEIVE_SIZE)
        try:
            # A read of nothing is not the end here. It means that the child wrote nothing.
            while not (size := await trio.lowlevel.readinto_overlapped(self._number(), buffer)):
                pass
        except BrokenPipeError:
            await trio.lowlevel.checkpoint()
            return b""
        return bytes(memoryview(buffer)[:size])


def pipe_to_child() -> tuple[PipeWriter, Handle]:
    theirs, ours = pipe(overlapped=(False, True))
    return PipeWriter(ours), pywintypes.HANDLE(theirs)


def pipe_from_child() -> tuple[PipeReader, Handle]:
    ours, theirs = pipe(overlapped=(True, False))
    return PipeReader(ours), pywintypes.HANDLE(theirs)
