"""The running instance's end of the control channel.

Beside the operations there are three requests. `watch` brings `event` notifications, and `approve`
requests that `notifications/cancelled` may withdraw. `attach` turns the connection into MCP, for
the console or, with `window`, for `runtime attach`. After `stop`, it closes when the process ends.
"""

import logging
from typing import Final

import msgspec
import trio

from actors import errors
from actors.approvals import AddApprover, ApprovalAnswer, ApprovalRequest, Approver, RemoveApprover
from actors.kernel import Stopped, background
from runtime.app.events import Watcher
from runtime.app.settings import own_name
from runtime.config.toolsets import unknown_toolset
from transports.decoder import decode
from transports.identity import VERSION
from transports.jsonrpc import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    Failure,
    Fields,
    Notification,
    Request,
    RpcError,
    Success,
    pack,
    read,
)
from transports.link import Link, LinkClosed
from transports.outbox import Outbox
from transports.own_stdio import FLUSH_TIMEOUT, ClientLink
from transports.rpc_peer import RpcPeer

from .instances import WINDOW_PROTOCOL
from .lifetime import InstanceLifetime
from .operations import Operations, launch_of

logger = logging.getLogger(__name__)

# A client that does not read is dropped after this long, or sooner if others need the memory.
_STALL_TIMEOUT: Final = 3600.0


async def serve_control(
    operations: Operations, lifetime: InstanceLifetime, stream: trio.SocketStream
) -> None:
    outbox = Outbox(stream, stall_timeout=_STALL_TIMEOUT)

    async def write() -> None:
        await outbox.run()
        stream.socket.close()

    try:
        async with background() as nursery:
            nursery.start_soon(write)
            link = ClientLink(stream, outbox, decode)
            await _ControlSession(operations, lifetime, link, nursery).run(stream)
    except Exception:  # Whatever goes wrong here, the endpoint goes on.
        logger.exception("The control channel failed")


class _ControlSession:
    """One connection to the control socket, from a command or from the console."""

    def __init__(
        self, operations: Operations, lifetime: InstanceLifetime, link: Link, nursery: trio.Nursery
    ) -> None:
        self._lifetime = lifetime
        self._operations = operations
        self._actors = operations.actors
        self._link = link
        self._nursery = nursery
        self._peer = RpcPeer(link, self._perform)

    async def run(self, stream: trio.SocketStream) -> None:
        try:
            while True:
                match message := await self._link.receive():
                    case Request(method="attach"):
                        return await self._serve_client(message)
                    case Request(method="stop"):
                        stream.socket.dup().detach()  # Never closed, so our exit closes it.
                        timeout = self._actors.config.limits.drain_timeout
                        self._peer.send(Success(message.id, pack({"drain_timeout": timeout})))
                        await self._link.flush()
                        self._lifetime.stop("it was asked to")
                    case Request(method="watch"):
                        await self._nursery.start(self._watch)
                        self._peer.send(Success(message.id, {}))
                    case Notification():
                        pass  # An operation is never cancelled, since it could stop halfway.
                    case _:
                        self._peer.dispatch(message, self._nursery)
        except LinkClosed:
            pass
        finally:
            self._peer.close()

    async def _serve_client(self, request: Request) -> None:
        params = request.params
        is_window, toolset = "window" in params, read(params, "toolset", str)
        refusal = self._refusal_of_window(params) if is_window else None
        if refusal := refusal or await self._refusal_of_toolset(toolset):
            self._peer.send(Failure(request.id, refusal))
        else:
            answer = {"window": WINDOW_PROTOCOL if is_window else None, "toolset": toolset}
            self._peer.send(Success(request.id, pack(answer)))
            await self._actors.endpoint.serve_link(
                self._link,
                native=not is_window,
                launch=launch_of(params),
                toolset=toolset,
                is_window=is_window,
            )
        with trio.move_on_after(FLUSH_TIMEOUT):
            await self._link.flush()

    async def _refusal_of_toolset(self, name: str | None) -> RpcError | None:
        if name is None or name in self._actors.config.toolsets:
            return None
        reloader = self._operations.reloader
        await reloader.catch_up()  # It may have been added a moment ago.
        if not (mistake := unknown_toolset(name, self._actors.config)):
            return None
        stale = " The config as it was last saved was refused; see `runtime status`."
        return RpcError(INVALID_PARAMS, mistake + (stale if reloader.error else ""))

    def _refusal_of_window(self, params: Fields) -> RpcError | None:
        path = self._actors.config.path
        if own_name(path) in (read(params, "lineage", str) or ""):
            return RpcError(INVALID_PARAMS, "its config has itself as a server; remove that entry.")
        self._lifetime.stop_if_upgraded(read(params, "release", str))
        if self._lifetime.stopping.is_set():
            return errors.busy("The runtime is stopping, and")
        if read(params, "window", int) != WINDOW_PROTOCOL:
            return RpcError(
                INVALID_PARAMS,
                f"it is release {VERSION}, which cannot serve this one of "
                "`runtime attach`. Run `runtime stop`, and restart this client.",
            )
        return None

    async def _perform(self, request: Request) -> Fields:
        try:
            return pack(await self._operations.perform(request.method, request.params))
        except Stopped:
            reason = "The server was just replaced; try again."
            raise RpcError(INTERNAL_ERROR, reason) from None

    async def _watch(self, task_status: trio.TaskStatus[None]) -> None:
        approver, approvals = Approver("console", self._ask), self._actors.approvals.mailbox
        approvals.post(AddApprover(approver))
        try:
            self._actors.events.add(watcher := Watcher())
            task_status.started()
            async for event in watcher.receiver:
                if not self._link.congested:
                    self._peer.send(Notification("event", pack({type(event).__name__: event})))
        finally:
            approvals.post(RemoveApprover(approver))

    async def _ask(self, approval: ApprovalRequest) -> ApprovalAnswer | None:
        # As text, so that the console shows the very JSON that the server will get.
        fields = msgspec.json.decode(approval.arguments, type=Fields)
        arguments = {name: str(value, "utf-8") for name, value in fields.items()}
        params = pack({"client": approval.client, "tool": approval.tool, "arguments": arguments})
        try:
            return read(await self._peer.request("approve", params), "answer", ApprovalAnswer)
        except (RpcError, LinkClosed):
            return None
