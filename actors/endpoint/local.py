"""A caller in this process. It is a client like any other, on a linked pair."""

import trio

from transports import identity
from transports.jsonrpc import Failure, Fields, Request, Success, pack
from transports.memory import linked_pair
from transports.protocol import LATEST_LEGACY_VERSION

from .actor import Endpoint


async def request_once(endpoint: Endpoint, method: str, params: Fields) -> Fields:
    """Raises RpcError."""
    ours, theirs = linked_pair()
    opening = {
        "protocolVersion": LATEST_LEGACY_VERSION,
        "capabilities": {},
        "clientInfo": identity.INFO,
    }
    async with trio.open_nursery() as nursery:
        nursery.start_soon(endpoint.serve_link, theirs)
        ours.send(Request("open", "initialize", pack(opening)))
        ours.send(Request("ask", method, params))
        while not (
            isinstance(reply := await ours.receive(), Success | Failure) and reply.id == "ask"
        ):
            pass
        nursery.cancel_scope.cancel()
    if isinstance(reply, Failure):
        raise reply.error
    return reply.result
