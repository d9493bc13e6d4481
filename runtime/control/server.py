"""The running instance's end of the control channel.

Beside the operations there are two requests. `watch` brings `event` notifications, and `approve`
requests that `notifications/cancelled` may withdraw. `attach` turns the connection into MCP.
"""

import logging
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from functools import partial

import msgspec
import trio

from actors.approvals import AddApprover, ApprovalAnswer, ApprovalRequest, Approver, RemoveApprover
from actors.kernel import Stopped, background
from runtime.app.events import Watcher
from transports.decoder import decode
from transports.jsonrpc import (
    INTERNAL_ERROR,
    Fields,
    Notification,
    Request,
    RpcError,
    Success,
    pack,
    read,
)
from transports.lines import LineLink
from transports.link import Link, LinkClosed
from transports.outbox import Outbox
from transports.rpc_peer import RpcPeer

from .instances import open_instance
from .operations import Operations

logger = logging.getLogger(__name__)


@asynccontextmanager
async def open_control(operations: Operations, serving: str) -> AsyncIterator[None]:
    """Serves the control socket for the length of the block."""
    with ExitStack() as stack:
        async with background() as nursery:
            try:
                sock = stack.enter_context(open_instance(operations.actors.config.path, serving))
            except OSError as error:
                logger.warning("`runtime status` will not find this instance: %s", error)
            else:
                listener = trio.SocketListener(trio.socket.from_stdlib_socket(sock))
                nursery.start_soon(trio.serve_listeners, partial(_serve, operations), [listener])
            yield


async def _serve(operations: Operations, stream: trio.abc.Stream) -> None:
    outbox = Outbox(stream)
    try:
        async with background() as nursery:
            nursery.start_soon(outbox.run)
            await _ControlSession(operations, LineLink(stream, outbox, decode), nursery).run()
    except Exception:  # Whatever goes wrong here, the endpoint goes on.
        logger.exception("The control channel failed")


class _ControlSession:
    """One connection to the control socket, from a command or from the console."""

    def __init__(self, operations: Operations, link: Link, nursery: trio.Nursery) -> None:
        self._operations = operations
        self._actors = operations.actors
        self._link = link
        self._nursery = nursery
        self._peer = RpcPeer(link, self._perform)

    async def run(self) -> None:
        try:
            while True:
                match message := await self._link.receive():
                    case Request(method="attach"):
                        self._peer.send(Success(message.id, {}))
                        return await self._actors.endpoint.serve_link(self._link, native=True)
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
