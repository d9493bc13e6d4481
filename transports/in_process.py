"""A minimal server in this process, behind a linked pair: each request is a call of a function."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TypeAlias

import attrs
import trio

from . import identity
from .faults import run_link_task
from .jsonrpc import (
    INTERNAL_ERROR,
    METHOD_NOT_FOUND,
    Fields,
    Id,
    Message,
    Notification,
    Request,
    RpcError,
    members,
    pack,
    read_id,
    respond,
)
from .link import Link, LinkClosed
from .memory import MemoryLink, linked_pair
from .protocol import LATEST_LEGACY_VERSION

logger = logging.getLogger(__name__)


@attrs.define
class Invocation:
    params: Fields
    context: object = None
    _send: Callable[[Message], None] | None = None

    def progress(self, progress: float, total: float | None, message: str | None) -> None:
        if self._send and (token := members(self.params, "_meta").get("progressToken")):
            news = {
                "progressToken": token,
                "progress": progress,
                "total": total,
                "message": message,
            }
            self._send(Notification("notifications/progress", pack(news)))


InProcessHandler: TypeAlias = Callable[[Invocation], Awaitable[Fields]]


class _HandlerServer:
    def __init__(self, link: MemoryLink, handlers: Mapping[str, InProcessHandler]) -> None:
        self._link = link
        self._handlers = handlers
        self._running: dict[Id | None, trio.CancelScope] = {}

    async def serve(self, nursery: trio.Nursery) -> None:
        with suppress(LinkClosed):
            while True:
                match message := await self._link.receive():
                    case Request():
                        self._running[message.id] = trio.CancelScope()
                        nursery.start_soon(self._answer, message, name=message.method)
                    case Notification(method="notifications/cancelled"):
                        if scope := self._running.get(read_id(message.params, "requestId")):
                            scope.cancel()

    async def _answer(self, request: Request) -> None:
        answer: Fields | RpcError
        with self._running[request.id]:
            try:
                if not (handler := self._handlers.get(request.method)):
                    raise RpcError(METHOD_NOT_FOUND, "Method not found")
                answer = await handler(Invocation(request.params, request.context, self._send))
            except RpcError as error:
                answer = error
            except Exception:
                logger.exception("An in-process server failed at %s", request.method)
                answer = RpcError(INTERNAL_ERROR, "Internal error; see the runtime's log.")
            self._send(respond(request.id, answer))
        del self._running[request.id]

    def _send(self, message: Message) -> None:
        try:  # noqa: SIM105 - This is on the path of every call.
            self._link.send(message)
        except LinkClosed:
            pass


def constant(result: Mapping[str, object]) -> InProcessHandler:
    async def answer(invocation: Invocation) -> Fields:
        return pack(result)

    return answer


@asynccontextmanager
async def open_hosted(
    handlers: Mapping[str, InProcessHandler], instructions: str | None = None
) -> AsyncIterator[Link]:
    """`handlers` are by method. It speaks the legacy era, whose requests carry less."""
    greeting: dict[str, object] = {
        "protocolVersion": LATEST_LEGACY_VERSION,
        "capabilities": {method.partition("/")[0]: {} for method in handlers},
        "serverInfo": identity.INFO,
        "instructions": instructions,
    }
    ours, theirs = linked_pair()
    async with trio.open_nursery() as nursery:
        server = _HandlerServer(theirs, {"initialize": constant(greeting), **handlers})
        nursery.start_soon(
            run_link_task,
            partial(server.serve, nursery),
            lambda failure: theirs.close(str(failure)),
        )
        try:
            yield ours
        finally:
            ours.close()
            nursery.cancel_scope.cancel()
