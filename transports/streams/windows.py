"""The stream helpers on Windows.

An inherited pipe is seldom open for overlapped I/O, so trio cannot wait for it. A thread does.
"""

import sys

assert sys.platform == "win32"

import msvcrt
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Final

import trio

_READ_SIZE: Final = 1 << 16


def fileno_of(stream: object) -> Callable[[], int] | None:
    return None  # Neither a socket nor trio's end of a pipe is a file descriptor.


def widen_pipe(descriptor: int, size: int) -> None:
    """A pipe's size is fixed when it is made."""


def stdio_streams(stdin: int, stdout: int) -> tuple[trio.abc.ReceiveStream, trio.abc.SendStream]:
    for descriptor in stdin, stdout:
        msvcrt.setmode(descriptor, os.O_BINARY)
    return _ThreadReceiveStream(stdin), _ThreadSendStream(stdout)


def descriptor_limit() -> int | None:
    return None


def raise_descriptor_limit(most: int) -> None:
    """There is none to raise."""


class _ThreadReceiveStream(trio.abc.ReceiveStream):
    """Its thread stays one read ahead, so that a cancelled `receive_some` loses nothing."""

    def __init__(self, descriptor: int) -> None:
        self._sender, self._receiver = trio.open_memory_channel[bytes](0)
        self._rest = b""
        arguments = descriptor, trio.lowlevel.current_trio_token()
        threading.Thread(target=self._read, args=arguments, name="stdin", daemon=True).start()

    def _read(self, descriptor: int, token: trio.lowlevel.TrioToken) -> None:
        # The thread closes the descriptor, because closing it would wait for a read to end.
        with suppress(trio.RunFinishedError, trio.Cancelled, trio.BrokenResourceError):
            with suppress(OSError), open(descriptor, "rb", buffering=0) as file:
                while data := file.read(_READ_SIZE):
                    trio.from_thread.run(self._sender.send, data, trio_token=token)
            token.run_sync_soon(self._sender.close)

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        if self._rest:
            await trio.lowlevel.checkpoint()
        else:
            self._rest = await anext(self._receiver, b"")
        data = self._rest[:max_bytes]
        self._rest = self._rest[len(data) :]
        return data

    async def aclose(self) -> None:
        await self._receiver.aclose()


class _ThreadSendStream(trio.abc.SendStream):
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._thread = trio.CapacityLimiter(1)  # Its own, so that busy workers cannot delay it.
        self._is_closed = False

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        if self._is_closed:
            raise trio.ClosedResourceError
        try:
            await trio.to_thread.run_sync(
                self._write, memoryview(data), abandon_on_cancel=True, limiter=self._thread
            )
        except OSError as error:
            raise trio.BrokenResourceError from error

    def _write(self, rest: memoryview) -> None:
        while rest:
            rest = rest[os.write(self._descriptor, rest) :]

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()

    async def aclose(self) -> None:
        was_closed, self._is_closed = self._is_closed, True
        # Closing would wait for a write that was abandoned, perhaps for good.
        if not (was_closed or self._thread.borrowed_tokens):
            os.close(self._descriptor)
        await trio.lowlevel.checkpoint()
