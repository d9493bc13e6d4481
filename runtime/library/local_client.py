"""A caller in this process. It is a client like any other, on a linked pair."""

import itertools
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial

import outcome
import trio

from actors import errors
from actors.endpoint import Endpoint
from actors.kernel import background
from transports import identity
from transports.jsonrpc import (
    INTERNAL_ERROR,
    METHOD_NOT_FOUND,
    Failure,
    Fields,
    Id,
    Notification,
    Request,
    RpcError,
    Success,
    pack,
    raw,
    read_id,
    respond,
)
from transports.link import LinkClosed
from transports.memory import MemoryLink, linked_pair
from transports.protocol import LATEST_LEGACY_VERSION

logger = logging.getLogger(__name__)

RequestHandler = Callable[[str, Fields], Awaitable[Fields]]


async def _answer_nothing(method: str, params: Fields) -> Fields:
    raise RpcError(METHOD_NOT_FOUND, f"The caller does not support {method}.")


class LocalClient:
    def __init__(self, link: MemoryLink, answer: RequestHandler) -> None:
        self._link = link
        self._answer = answer
        self._ids = itertools.count()
        self._waiting: dict[
            Id | None, tuple[trio.lowlevel.Task, Callable[[Fields], None] | None]
        ] = {}
        self._answering: dict[Id | None, trio.CancelScope] = {}
        self.notified: Callable[[Notification], None] = lambda notification: None

    async def request(
        self, method: str, params: Fields, progress: Callable[[Fields], None] | None = None
    ) -> Fields:
        """Raises RpcError. Cancelling the task cancels the request."""
        await trio.lowlevel.checkpoint_if_cancelled()
        id = next(self._ids)
        if progress:
            params = params | {"_meta": raw({"progressToken": id})}
        try:
            self._link.send(Request(id, method, params))
        except LinkClosed:
            raise _stopped() from None
        self._waiting[id] = trio.lowlevel.current_task(), progress

        def abort(_: object) -> trio.lowlevel.Abort:
            del self._waiting[id]
            with suppress(LinkClosed):
                self._link.send(Notification("notifications/cancelled", pack({"requestId": id})))
            return trio.lowlevel.Abort.SUCCEEDED

        result: Fields = await trio.lowlevel.wait_task_rescheduled(abort)
        return result

    async def listen(self, nursery: trio.Nursery) -> None:
        try:
            with suppress(LinkClosed):
                while True:
                    match message := await self._link.receive():
                        case Success():
                            self._settle(message.id, outcome.Value(message.result))
                        case Failure():
                            self._settle(message.id, outcome.Error(message.error))
                        case Notification():
                            self._notified(message)
                        case Request():
                            self._answering[message.id] = trio.CancelScope()
                            nursery.start_soon(self._reply_to, message)
        finally:
            self._link.close()
            for id in list(self._waiting):
                self._settle(id, outcome.Error(_stopped()))

    def _settle(self, id: Id | None, result: outcome.Maybe[Fields]) -> None:
        if waiter := self._waiting.pop(id, None):
            trio.lowlevel.reschedule(waiter[0], result)

    def _notified(self, notification: Notification) -> None:
        params = notification.params
        if notification.method == "notifications/progress":
            if (waiter := self._waiting.get(read_id(params, "progressToken"))) and waiter[1]:
                waiter[1](params)
        elif notification.method == "notifications/cancelled":
            if scope := self._answering.get(read_id(params, "requestId")):
                scope.cancel()
        else:
            self.notified(notification)

    async def _reply_to(self, question: Request) -> None:
        answer: Fields | RpcError
        with self._answering[question.id], suppress(LinkClosed):
            try:
                answer = await self._answer(question.method, question.params)
            except RpcError as error:
                answer = error
            except Exception:
                logger.exception("The handler for %s failed", question.method)
                answer = RpcError(INTERNAL_ERROR, "The client failed to answer.")
            self._link.send(respond(question.id, answer))
        del self._answering[question.id]


def _stopped() -> RpcError:
    return RpcError(errors.INTERRUPTED, "The runtime has stopped.")


@asynccontextmanager
async def open_local_client(
    endpoint: Endpoint,
    capabilities: Mapping[str, object] = {},
    answer: RequestHandler = _answer_nothing,
) -> AsyncIterator[LocalClient]:
    ours, theirs = linked_pair()
    caller = LocalClient(ours, answer)
    opening = {"protocolVersion": LATEST_LEGACY_VERSION, "clientInfo": identity.INFO}
    # Its answer would wait for servers' instructions, and says nothing that we need.
    ours.send(Request("open", "initialize", pack(opening | {"capabilities": capabilities})))
    async with background() as nursery:
        nursery.start_soon(partial(endpoint.serve_link, theirs, native=True))
        nursery.start_soon(caller.listen, nursery)
        yield caller
