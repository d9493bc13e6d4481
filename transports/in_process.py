"""A minimal MCP server in this process, which answers each request by calling a function."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeAlias

import attrs
import trio

from . import identity
from .faults import run_link_task
from .jsonrpc import METHOD_NOT_FOUND, Fields, Request, RpcError, internal_error, pack
from .link import Link, LinkClosed
from .memory import linked_pair
from .protocol import LATEST_LEGACY_VERSION
from .rpc_peer import RpcPeer

logger = logging.getLogger(__name__)


@attrs.define
class Invocation:
    """One request, as its handler sees it."""

    params: Fields
    context: object
    _peer: RpcPeer

    def progress(self, progress: float, total: float | None, message: str | None) -> None:
        self._peer.send_progress(self.params, progress, total, message)


InProcessHandler: TypeAlias = Callable[[Invocation], Awaitable[Fields]]


def constant(result: Mapping[str, object]) -> InProcessHandler:
    """Returns a handler that always gives the same result."""

    async def answer(invocation: Invocation) -> Fields:
        return pack(result)

    return answer


def _handler_crashed(request: Request) -> RpcError:
    logger.exception("An in-process server failed at %s", request.method)
    return internal_error()


@asynccontextmanager
async def open_hosted(
    handlers: Mapping[str, InProcessHandler], instructions: str | None = None
) -> AsyncIterator[Link]:
    """Opens a link to a server with one handler for each method.

    The server speaks the legacy era, whose requests carry less.
    """
    initialize_result: dict[str, object] = {
        "protocolVersion": LATEST_LEGACY_VERSION,
        "capabilities": {method.partition("/")[0]: {} for method in handlers},
        "serverInfo": identity.INFO,
        "instructions": instructions,
    }
    by_method = {"initialize": constant(initialize_result), **handlers}

    def call_handler(request: Request) -> Awaitable[Fields]:
        if not (handler := by_method.get(request.method)):
            raise RpcError(METHOD_NOT_FOUND, "Method not found")
        return handler(Invocation(request.params, request.context, server))

    def close(failure: LinkClosed) -> None:
        theirs.close(str(failure))

    ours, theirs = linked_pair()
    server = RpcPeer(theirs, call_handler, _handler_crashed)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(run_link_task, partial(server.run, nursery), close)
        try:
            yield ours
        finally:
            ours.close()
            nursery.cancel_scope.cancel()
