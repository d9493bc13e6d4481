"""The two ways in which a command reaches a tool: by servers of its own, or by an instance."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import attrs
import trio

from actors import errors
from actors.catalog import names
from actors.endpoint.own_tools import SEARCH
from actors.kernel import background
from actors.permissions.syntax import BUILTIN_TOOLS
from runtime.app.status import ServerStatus
from runtime.app.wiring import open_actors
from runtime.config import Config
from runtime.config.toolsets import with_only_servers
from runtime.control.attaching import attach_params, check_toolset
from runtime.control.instances import Instance, connect
from runtime.library.local_client import open_local_client
from transports import identity
from transports.decoder import decode
from transports.jsonrpc import INVALID_PARAMS, METHOD_NOT_FOUND, Fields, Request, RpcError, pack
from transports.lines import LineLink
from transports.outbox import Outbox
from transports.protocol import LATEST_LEGACY_VERSION
from transports.rpc_peer import RpcPeer

from ..control_requests import Unanswered, request
from ..errors import FAILED, WRONG_USAGE, CommandError


@attrs.frozen
class ToolCaller:
    request: Callable[[str, Fields], Awaitable[Fields]]  # Raises RpcError.
    statuses: Callable[[], list[ServerStatus]]  # Of the servers that the tool may belong to.
    toolset: str | None


@asynccontextmanager
async def open_own_caller(
    config: Config, tool: str, toolset: str | None
) -> AsyncIterator[ToolCaller]:
    config = _with_only_servers_for(tool, config)
    async with open_actors(config, sole_project=Path(), searches=tool == SEARCH) as actors:
        await actors.catalog.wait_until(lambda snapshot: snapshot.has_listed_tool(tool))
        await actors.search.settle()  # There is no later search to use the model.
        async with open_local_client(actors.endpoint, toolset=toolset) as client:
            yield ToolCaller(client.request, actors.statuses, toolset)


@asynccontextmanager
async def open_attached_caller(
    instance: Instance, tool: str, toolset: str | None
) -> AsyncIterator[ToolCaller]:
    def statuses() -> list[ServerStatus]:
        try:
            servers = [ServerStatus(**each) for each in request(instance, "status")["servers"]]
        except Unanswered:
            return []
        return [
            each for each in servers if tool.startswith(names.prefix(names.safe(each.name), None))
        ]

    try:
        stream = trio.SocketStream(trio.socket.from_stdlib_socket(connect(instance)))
    except OSError:
        raise Unanswered(instance) from None
    async with stream, background() as nursery:
        outbox = Outbox(stream)
        peer = _InstancePeer(LineLink(stream, outbox, decode), _answer_nothing)
        nursery.start_soon(outbox.run)
        nursery.start_soon(peer.run, nursery)
        opening = {"protocolVersion": LATEST_LEGACY_VERSION, "clientInfo": identity.INFO}
        await _attach(peer, toolset)
        # Its answer would wait for servers' instructions, and says nothing that we need.
        peer.send(Request("open", "initialize", pack(opening | {"capabilities": {}})))
        yield ToolCaller(peer.request, statuses, toolset)


async def _attach(peer: RpcPeer, toolset: str | None) -> None:
    try:
        answer = await peer.request("attach", pack(attach_params() | {"toolset": toolset}))
        check_toolset(toolset, answer)
    except RpcError as error:
        status = WRONG_USAGE if error.code == INVALID_PARAMS else FAILED
        raise CommandError(f"The instance refuses: {error}", status) from None


class _InstancePeer(RpcPeer):
    def _closed_error(self) -> RpcError:
        return RpcError(errors.INTERRUPTED, "The instance has stopped. The call may have run.")


async def _answer_nothing(request: Request) -> Fields:
    raise RpcError(METHOD_NOT_FOUND, f"The caller does not support {request.method}.")


def _with_only_servers_for(tool: str, config: Config) -> Config:
    """Disable the servers that this tool cannot belong to, so that they are not started."""
    prefixes = {
        name: names.prefix(slug, config.servers[name].prefix)
        for name, slug in names.slugs(config.servers).items()
    }
    owners = [name for name, prefix in prefixes.items() if prefix and tool.startswith(prefix)]
    if not (owners or (config.builtin and tool in BUILTIN_TOOLS)):
        return config
    return with_only_servers(owners, config)
