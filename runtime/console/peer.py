"""The console's end of one control connection.

This does for asyncio, on which Textual runs, what `transports.rpc_peer` does for trio. That class
consists of trio's ways to wait, spawn and cancel, so the two share only the protocol's names.
"""

import asyncio
import itertools
import json
from collections.abc import Awaitable, Callable
from typing import Any, Self, TypeAlias

from runtime.control.instances import Instance, connect
from runtime.errors import RequestError
from runtime.library.results import Result
from transports.decoder import MAX_MESSAGE_SIZE
from transports.jsonrpc import INTERNAL_ERROR, pack
from transports.protocol import CANCELLED, PROGRESS

Json: TypeAlias = dict[str, Any]

_STOPPED = "The runtime has stopped."


class ControlClient:
    """A JSON-RPC client on the control socket. After `attach`, it speaks MCP."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._ids = itertools.count()
        self._waiting: dict[object, tuple[asyncio.Future[Json], Callable[[Json], None] | None]] = {}
        self._answering: dict[object, asyncio.Task[None]] = {}

    @classmethod
    async def open(cls, instance: Instance) -> Self:
        return cls(
            *await asyncio.open_connection(sock=connect(instance), limit=3 * MAX_MESSAGE_SIZE)
        )

    async def request(
        self,
        method: str,
        params: Json | None = None,
        progress: Callable[[Json], None] | None = None,
    ) -> Json:
        """Returns the result, or raises RequestError. Cancelling the task cancels the request."""
        if self._writer.is_closing():
            raise RequestError(_STOPPED, INTERNAL_ERROR)
        id, future = next(self._ids), asyncio.Future[Json]()
        self._waiting[id] = future, progress
        meta = {"_meta": {"progressToken": id}} if progress else {}
        self._send(id=id, method=method, params=(params or {}) | meta)
        try:
            response = await future
        except asyncio.CancelledError:
            self._send(method=CANCELLED, params={"requestId": id})
            raise
        finally:
            del self._waiting[id]
        if error := response.get("error"):
            raise RequestError(error["message"], error["code"])
        return dict(response["result"])

    async def call(
        self, tool: str, arguments: object, progress: Callable[[Json], None] | None = None
    ) -> Result:
        """Calls a tool. A JSON-RPC error is returned as a result with `is_error` set."""
        try:
            params = {"name": tool, "arguments": arguments}
            return Result._of(pack(await self.request("tools/call", params, progress)))
        except RequestError as error:
            return Result([{"type": "text", "text": str(error)}], is_error=True)

    async def listen(
        self, answer: Callable[[Json], Awaitable[Json]], notified: Callable[[str], None]
    ) -> None:
        """Receives responses, requests and notifications, until the connection ends."""
        try:
            while line := await self._reader.readline():
                self._dispatch(json.loads(line), answer, notified)
        except (OSError, ValueError):
            pass
        finally:
            self._writer.close()
            for task in self._answering.values():
                task.cancel()
            for future, _ in self._waiting.values():
                if not future.done():
                    future.set_result({"error": {"code": INTERNAL_ERROR, "message": _STOPPED}})

    def _dispatch(
        self,
        message: Json,
        answer: Callable[[Json], Awaitable[Json]],
        notified: Callable[[str], None],
    ) -> None:
        method, id, params = message.get("method"), message.get("id"), message.get("params", {})

        async def reply() -> None:
            try:
                self._send(id=id, result=await answer(params))
            finally:
                del self._answering[id]

        if method is None:
            if id in self._waiting and not self._waiting[id][0].done():
                self._waiting[id][0].set_result(message)
        elif id is not None:
            self._answering[id] = asyncio.create_task(reply())
        elif method == CANCELLED:
            if task := self._answering.get(params["requestId"]):
                task.cancel()
        elif method == PROGRESS:
            if (waiter := self._waiting.get(params["progressToken"])) and waiter[1]:
                waiter[1](params)
        else:
            notified(method)

    def _send(self, **message: object) -> None:
        if not self._writer.is_closing():
            self._writer.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
