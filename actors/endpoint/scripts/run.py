"""One run of a script, from the start of its worker to its result."""

import math
import os
import sys
from collections.abc import Callable
from typing import Final, assert_never

import msgspec
import trio

from actors import script_worker
from actors.script_worker.messages import (
    Blocked,
    CallEnded,
    CallWanted,
    Printed,
    ScriptFailed,
    ScriptReturned,
    ScriptSource,
    ScriptStarted,
    WorkerMessage,
)
from actors.worker_process import Worker, WorkerGone, WorkerNotStarted, open_worker_process
from transports.jsonrpc import Fields, pack, read
from transports.protocol import failure
from transports.stdio import Launcher

from ..settings import ScriptSettings
from .calls import ScriptCalls

START_TIMEOUT: Final = 60.0
_NULL: Final = msgspec.Raw(b"null")
# What Python and Monty may need in order to start. Any other variable may hold a secret.
_INHERITED: Final = "PATH", "HOME", "PYTHONHOME", "LD_LIBRARY_PATH", "MONTY_BIN"

_decode: Final[Callable[[bytearray], WorkerMessage]] = msgspec.json.Decoder(WorkerMessage).decode


class ScriptRun:
    def __init__(self, settings: ScriptSettings, calls: ScriptCalls) -> None:
        self._settings = settings
        self._calls = calls
        self._printed: list[str] = []
        self._has_started = False
        self._time = trio.CancelScope()  # Its deadline is when the script's own time is up.

    async def result(self, code: str, launcher: Launcher) -> Fields:
        source = ScriptSource(code, self._settings.memory_mb << 20, self._settings.calls)
        try:
            async with open_worker_process(launcher, script_worker.__name__, _env()) as worker:
                self._time.relative_deadline = START_TIMEOUT
                with self._time:
                    await worker.send(msgspec.json.encode(source))
                    return await self._follow(worker)
        except WorkerNotStarted as error:
            return self.failure(f"Its process could not be started: {error}.")
        except WorkerGone:
            if self._has_started:
                return self.failure("Its process crashed, perhaps for lack of memory.")
        if not self._has_started:
            return self.failure("Its process did not start. Install the extra `scripts` again.")
        return self.failure(
            f"TimeoutError: it ran for {self._settings.timeout:g} s, not counting its calls. "
            "Do less in one script, or raise `limits.script_timeout`."
        )

    def failure(self, reason: str) -> Fields:
        printed = ["It printed:\n" + "".join(self._printed)] if self._printed else []
        parts = f"The script failed.\n{reason}", self._calls.summary(), *printed
        return failure("\n\n".join(parts))

    async def _follow(self, worker: Worker) -> Fields:
        while True:
            match message := _decode(await worker.receive()):
                case ScriptStarted():
                    self._has_started = True
                    self._time.relative_deadline = self._settings.timeout
                case Printed():
                    self._printed.append(message.text)
                case CallWanted():
                    self._calls.start(message)
                case Blocked():
                    await _send_result(worker, await self._wait(message))
                case ScriptReturned():
                    return self._success(message)
                case ScriptFailed():
                    return self.failure(message.reason)
                case _:
                    assert_never(message)

    async def _wait(self, blocked: Blocked) -> tuple[int, Fields] | None:
        left = self._time.relative_deadline
        # Sleep alone counts as running. Else a script could hold its place for ever.
        if is_free := self._calls.are_running:
            self._time.deadline = math.inf
        ended = None
        with trio.move_on_after(blocked.timeout or math.inf):
            ended = await self._calls.next_result()
        if is_free:
            self._time.relative_deadline = max(left, 0)
        return ended

    def _success(self, returned: ScriptReturned) -> Fields:
        notes = []
        if returned.unstarted:
            notes.append(f"Calls that did not run, for lack of `await`: {returned.unstarted}.")
        if self._calls.are_running:
            notes.append(f"It ended before its calls did. {self._calls.summary()}")
        return _result("".join(self._printed), returned.value, *notes)


def _env() -> dict[str, str]:
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))  # It imports as we do.
    env["TOKIO_WORKER_THREADS"] = "1"  # Else Monty's bindings start a thread for each core.
    return env


async def _send_result(worker: Worker, ended: tuple[int, Fields] | None) -> None:
    """Send the one member that the script is to get. Only the worker decodes it."""
    if ended is None:
        return await worker.send(_NULL)
    id, result = ended
    is_error = bool(read(result, "isError", bool))
    content, structured = result.get("content", _NULL), result.get("structuredContent", _NULL)
    is_structured = structured != _NULL and not (is_error and len(content) > len(_NULL))
    await worker.send(msgspec.json.encode(CallEnded(id, is_error, is_structured)))
    await worker.send(structured if is_structured else content)


def _result(*texts: str | None) -> Fields:
    shown = list(filter(None, texts)) or ["[No output.]"]
    return pack({"content": [{"type": "text", "text": text} for text in shown]})
