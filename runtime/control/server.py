"""The running instance's end of the control channel.

Beside the operations there are two requests. `watch` brings `event` notifications, and `approve`
requests that `notifications/cancelled` may withdraw. `attach` turns the connection into MCP.
"""

import itertools
import logging
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial

import msgspec
import trio

from actors.approvals import AddApprover, ApprovalAnswer, ApprovalRequest, Approver, RemoveApprover
from actors.kernel import Busy, Stopped, background
from runtime.app.events import Watcher
from transports.decoder import decode
from transports.jsonrpc import (
    INTERNAL_ERROR,
    Failure,
    Fields,
    Id,
    Message,
    Notification,
    Request,
    RpcError,
    Success,
    pack,
    read,
    respond,
)
from transports.lines import LineLink
from transports.link import Link, LinkClosed
from transports.outbox import Outbox

from .instances import announced
from .operations import Operations

logger = logging.getLogger(__name__)


@asynccontextmanager
async def open_control(operations: Operations, serving: str) -> AsyncIterator[None]:
    with ExitStack() as stack:
        async with background() as nursery:
            try:
                sock = stack.enter_context(announced(operations.actors.config.path, serving))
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
    def __init__(self, operations: Operations, link: Link, nursery: trio.Nursery) -> None:
        self._operations = operations
        self._actors = operations.actors
        self._link = link
        self._nursery = nursery
        self._ids = itertools.count()
        self._asked: dict[Id | None, trio.MemorySendChannel[ApprovalAnswer | None]] = {}

    async def run(self) -> None:
        try:
            while True:
                match message := await self._link.receive():
                    case Request(method="attach"):
                        self._send(Success(message.id, {}))
                        return await self._actors.endpoint.serve_link(self._link, native=True)
                    case Request(method="watch"):
                        await self._nursery.start(self._watch)
                        self._send(Success(message.id, {}))
                    case Request():
                        self._nursery.start_soon(self._perform, message)
                    case Success():
                        self._answered(message.id, read(message.result, "answer", ApprovalAnswer))
                    case Failure():
                        self._answered(message.id, None)
        except LinkClosed:
            pass
        finally:
            for id in list(self._asked):
                self._answered(id, None)

    def _send(self, message: Message) -> None:
        with suppress(LinkClosed):
            self._link.send(message)

    async def _perform(self, request: Request) -> None:
        answer: Fields | RpcError
        try:
            answer = pack(await self._operations.perform(request.method, request.params))
        except RpcError as error:
            answer = error
        except (Busy, Stopped):
            answer = RpcError(INTERNAL_ERROR, "The server is busy or was just replaced; try again.")
        self._send(respond(request.id, answer))

    async def _watch(self, task_status: trio.TaskStatus[None]) -> None:
        approver, approvals = Approver("console", self._ask), self._actors.approvals.mailbox
        approvals.post(AddApprover(approver))
        try:
            self._actors.events.add(watcher := Watcher())
            task_status.started()
            async for event in watcher.receiver:
                if not self._link.congested:
                    self._send(Notification("event", pack({type(event).__name__: event})))
        finally:
            approvals.post(RemoveApprover(approver))

    async def _ask(self, approval: ApprovalRequest) -> ApprovalAnswer | None:
        id = next(self._ids)
        self._asked[id], receiver = trio.open_memory_channel[ApprovalAnswer | None](1)
        about = {"client": approval.client, "tool": approval.tool}
        self._send(
            Request(id, "approve", pack(about | {"arguments": msgspec.Raw(approval.arguments)}))
        )
        try:
            return await receiver.receive()
        finally:
            if self._asked.pop(id, None):
                self._send(Notification("notifications/cancelled", pack({"requestId": id})))

    def _answered(self, id: Id | None, answer: ApprovalAnswer | None) -> None:
        if sender := self._asked.pop(id, None):
            sender.send_nowait(answer)
