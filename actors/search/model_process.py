"""The runtime's end of the worker: it starts the process, and exchanges messages with it."""

import math
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Final

import msgspec
import trio

from actors.display import one_line
from transports.stdio.launcher import ChildProcess, Command, Launcher, ProcessRole

from .worker.messages import SIZE, LoadModel, ModelError, WorkerRequest, WorkerResponse, framed

# -P, because the current folder may hold an `actors` of its own.
COMMAND: Final = sys.executable, "-P", "-m", "actors.search.worker"
TIMEOUT: Final = 60.0


class ModelProcess:
    def __init__(self, process: ChildProcess) -> None:
        self._process = process
        self._turns = trio.Lock()

    async def ask(self, request: WorkerRequest) -> Any:
        """Return the result, or raise ModelError. Once this is cancelled, stop the process."""
        assert self._process.stdin is not None
        async with self._turns:
            # A download has the hub's own time limits.
            with trio.move_on_after(math.inf if isinstance(request, LoadModel) else TIMEOUT):
                try:
                    await self._process.stdin.send_all(framed(request))
                    data = await self._receive(*SIZE.unpack(await self._receive(SIZE.size)))
                except (trio.BrokenResourceError, EOFError):
                    raise await self._ended() from None
                response = msgspec.msgpack.decode(data, type=WorkerResponse)
                if response.error:
                    raise ModelError(one_line(response.error, 1000))
                return response.result
        raise ModelError(f"The model gave no answer in {TIMEOUT:g} s. Choose a smaller one.")

    async def watch(self) -> None:
        """Raise ModelError when the process ends."""
        raise await self._ended()

    async def _ended(self) -> ModelError:
        code = await self._process.wait()
        how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        return ModelError(f"The model's process {how}. If memory is short, choose a smaller model.")

    async def _receive(self, size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            if not (more := await self._process.stdout.receive_some(size - len(data))):
                raise EOFError
            data += more
        return data


@asynccontextmanager
async def open_worker(launcher: Launcher) -> AsyncIterator[ModelProcess]:
    try:
        process = await launcher.start(Command(COMMAND, os.environ), ProcessRole.WORKER)
    except OSError as error:
        raise ModelError(f"The model's process could not start: {error.strerror}.") from None
    try:
        yield ModelProcess(process)
    finally:
        await process.stop()
