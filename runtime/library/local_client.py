"""The MCP client through which the library and the commands call the endpoint in this process."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial

from actors import errors
from actors.endpoint import NO_LAUNCH, Endpoint, Launch
from actors.kernel import background
from transports import identity
from transports.jsonrpc import INTERNAL_ERROR, METHOD_NOT_FOUND, Fields, Request, RpcError, pack
from transports.memory import MemoryLink, linked_pair
from transports.protocol import LATEST_LEGACY_VERSION
from transports.rpc_peer import RpcPeer

logger = logging.getLogger(__name__)

RequestHandler = Callable[[str, Fields], Awaitable[Fields]]


async def _answer_nothing(method: str, params: Fields) -> Fields:
    raise RpcError(METHOD_NOT_FOUND, f"The caller does not support {method}.")


def _handler_crashed(request: Request) -> RpcError:
    logger.exception("The handler for %s failed", request.method)
    return RpcError(INTERNAL_ERROR, "The client failed to answer.")


class LocalClient(RpcPeer):
    """A client on one end of a linked pair. The endpoint treats it like any other client.

    Its `request` raises only RpcError, even once the runtime has stopped.
    """

    def __init__(self, link: MemoryLink, answer: RequestHandler) -> None:
        super().__init__(
            link, lambda request: answer(request.method, request.params), _handler_crashed
        )
        self._close_link = link.close

    def close(self) -> None:
        self._close_link()
        super().close()

    def _closed_error(self) -> RpcError:
        return RpcError(errors.INTERRUPTED, "The runtime has stopped.")


@asynccontextmanager
async def open_local_client(
    endpoint: Endpoint,
    capabilities: Mapping[str, object] = {},
    answer: RequestHandler = _answer_nothing,
    launch: Launch = NO_LAUNCH,
    toolset: str | None = None,
) -> AsyncIterator[LocalClient]:
    """Connects a client to the endpoint. `answer` handles the requests that it is sent."""
    ours, theirs = linked_pair()
    caller = LocalClient(ours, answer)
    opening = {"protocolVersion": LATEST_LEGACY_VERSION, "clientInfo": identity.INFO}
    # Its answer would wait for servers' instructions, and says nothing that we need.
    ours.send(Request("open", "initialize", pack(opening | {"capabilities": capabilities})))
    async with background() as nursery:
        nursery.start_soon(
            partial(endpoint.serve_link, theirs, native=True, launch=launch, toolset=toolset)
        )
        nursery.start_soon(caller.run, nursery)
        yield caller
