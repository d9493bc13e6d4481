"""The runtime's end of a worker: a module of ours, in a process of its own, that speaks frames."""

import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Final

import msgspec
import trio

from transports.descriptors import RECEIVE_SIZE
from transports.stdio import Command
from transports.stdio.launcher import ChildProcess, Launcher, ProcessRole

from .frames import LENGTH

_SEND_SIZE: Final = 256 << 10


class WorkerNotStarted(Exception):
    """Its text is the system's reason."""


class WorkerGone(Exception):
    pass


class Worker:
    """`send` and `receive` raise WorkerGone once the process has."""

    def __init__(self, process: ChildProcess) -> None:
        self._process = process
        self._buffer = bytearray()

    async def send(self, data: bytes | msgspec.Raw) -> None:
        stdin, view = self._process.stdin, memoryview(data)
        assert stdin is not None
        try:
            await stdin.send_all(LENGTH.pack(len(view)))
            for start in range(0, len(view), _SEND_SIZE):
                await stdin.send_all(view[start : start + _SEND_SIZE])
        except trio.BrokenResourceError:
            raise WorkerGone from None

    async def receive(self) -> bytearray:
        await trio.lowlevel.checkpoint()
        return await self._read(*LENGTH.unpack(await self._read(LENGTH.size)))

    async def wait(self) -> int:
        return await self._process.wait()

    async def _read(self, length: int) -> bytearray:
        while len(self._buffer) < length:
            if not (data := await self._process.stdout.receive_some(RECEIVE_SIZE)):
                raise WorkerGone
            self._buffer += data
        wanted = self._buffer[:length]
        del self._buffer[:length]
        return wanted


@asynccontextmanager
async def open_worker_process(
    launcher: Launcher, module: str, env: Mapping[str, str]
) -> AsyncIterator[Worker]:
    """Raises WorkerNotStarted. Leaving the block kills the process."""
    # -P, because the current folder may hold an `actors` of its own.
    command = Command([sys.executable, "-P", "-m", module], env)
    try:
        process = await launcher.start(command, ProcessRole.WORKER)
    except OSError as error:
        raise WorkerNotStarted(error.strerror) from None
    try:
        yield Worker(process)
    finally:
        await process.stop()
