"""The endpoint's end of the process that runs one script, which is `actors.script_worker`."""

import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Final

import msgspec
import trio

from actors import script_worker
from actors.script_worker.messages import LENGTH, WorkerMessage
from transports.descriptors import RECEIVE_SIZE
from transports.stdio.launcher import ChildProcess, Command, Launcher, ProcessRole

# What Python and Monty may need in order to start. Any other variable may hold a secret.
_INHERITED: Final = "PATH", "HOME", "PYTHONHOME", "LD_LIBRARY_PATH", "MONTY_BIN"
_SEND_SIZE: Final = 256 << 10

_decoder: Final = msgspec.json.Decoder(WorkerMessage)


class WorkerGone(Exception):
    pass


class ScriptWorker:
    """Each method raises WorkerGone once the process has."""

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

    async def receive(self) -> WorkerMessage:
        await trio.lowlevel.checkpoint()
        (length,) = LENGTH.unpack(await self._read(LENGTH.size))
        message: WorkerMessage = _decoder.decode(await self._read(length))
        return message

    async def _read(self, length: int) -> bytearray:
        while len(self._buffer) < length:
            if not (data := await self._process.stdout.receive_some(RECEIVE_SIZE)):
                raise WorkerGone
            self._buffer += data
        wanted = self._buffer[:length]
        del self._buffer[:length]
        return wanted


@asynccontextmanager
async def open_worker(launcher: Launcher) -> AsyncIterator[ScriptWorker]:
    """Start a worker, or raise OSError. Leaving the block kills it."""
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    # It imports from where we do, and not from the folder that it happens to run in.
    env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    env["TOKIO_WORKER_THREADS"] = "1"  # Else Monty's bindings start a thread for each core.
    command = Command([sys.executable, "-P", "-m", script_worker.__name__], env)
    process = await launcher.start(command, ProcessRole.WORKER)
    try:
        yield ScriptWorker(process)
    finally:
        await process.stop()
