"""The runtime's end of the worker: it starts the process, and exchanges messages with it."""

import math
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Final

import msgspec
import trio

from actors.display import one_line
from actors.worker_process import Worker, WorkerGone, WorkerNotStarted, open_worker_process
from transports.stdio import Launcher

from . import worker
from .worker.messages import LoadModel, ModelError, WorkerRequest, WorkerResponse

TIMEOUT: Final = 60.0


class ModelProcess:
    def __init__(self, process: Worker) -> None:
        self._process = process
        self._turns = trio.Lock()

    async def ask(self, request: WorkerRequest) -> Any:
        """Return the result, or raise ModelError. Once this is cancelled, stop the process."""
        async with self._turns:
            # A download has the hub's own time limits.
            with trio.move_on_after(math.inf if isinstance(request, LoadModel) else TIMEOUT):
                try:
                    await self._process.send(msgspec.msgpack.encode(request))
                    data = await self._process.receive()
                except WorkerGone:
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


@asynccontextmanager
async def open_worker(launcher: Launcher) -> AsyncIterator[ModelProcess]:
    try:
        async with open_worker_process(launcher, worker.__name__, os.environ) as process:
            yield ModelProcess(process)
    except WorkerNotStarted as error:
        raise ModelError(f"The model's process could not start: {error}.") from None
