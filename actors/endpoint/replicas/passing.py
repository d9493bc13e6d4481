"""Passing a client's messages to another replica, and what that sends back to the client."""

import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Final
from weakref import WeakSet

from actors import errors
from actors.kernel import Scheduler
from transports.cluster.interface import StoreUnavailable
from transports.cluster.pair import ReplicaGone
from transports.cluster.stream import ReplicaStream
from transports.cluster.streams import ReplicaStreams
from transports.http.mirrors import wrap
from transports.jsonrpc import (
    Failure,
    Fields,
    Id,
    Notification,
    Request,
    Response,
    RpcError,
    answer_of,
    raw,
    read,
)
from transports.protocol import LOG_MESSAGE

from ..active_requests import memory_for
from ..client import Client
from ..request import ClientRequest, size_of_answer
from .exchange import ReplicaExchange
from .opening import StreamOpener
from .owner_homes import digest_of

QUESTION_GONE: Final = "question", "Its call has ended."


class Passing:
    def __init__(self, scheduler: Scheduler, streams: ReplicaStreams) -> None:
        self._scheduler = scheduler
        self._opener = StreamOpener(streams)
        self._exchanges: dict[ClientRequest, ReplicaExchange] = {}
        self._hung_up = WeakSet[ClientRequest]()
        self._answering: set[Id | None] = set()  # The questions whose answers are on their way.

    async def open(self, home: str, client: Client) -> ReplicaStream:
        """Raises ReplicaGone or RpcError, and then nothing has been sent."""
        try:
            return await self._opener.open(home, digest_of(client.principal))
        except StoreUnavailable as cause:
            raise errors.store_unavailable(cause) from None
        except ConnectionError as cause:
            raise errors.not_passed(cause) from None

    async def relay(self, request: ClientRequest, stream: ReplicaStream, home: str) -> None:
        """Have the other replica serve a request, and end it as that does. Raises RpcError."""
        with self._exchange_for(request, stream) as exchange:
            await exchange.send(*_as_sent(request))
            while isinstance(message := await exchange.receive(), Request | Notification):
                self._emit(request, message, home)
        if message:
            request.answer(answer_of(message))
        else:
            request.cancel()

    async def ask(self, request: ClientRequest, stream: ReplicaStream) -> Fields:
        """Return the other replica's result, for one of several. Raises RpcError."""
        with ReplicaExchange(stream, request.client) as exchange:
            own = Request(_new_id(), request.method, request.params)
            await exchange.send(own, request.headers or {})
            message = await exchange.receive()
        if message is None or isinstance(message, Request | Notification):
            raise errors.cancelled()
        if isinstance(message, Failure):
            raise message.error
        return message.result

    def pass_response(
        self,
        home: str,
        client: Client,
        response: Response,
        headers: Mapping[str, str],
        report: Callable[[RpcError | None], object] = lambda _: None,
    ) -> None:
        """Pass on a legacy client's answer to a question, and then `report` why not, or None."""

        async def send() -> None:
            error: RpcError | None = errors.not_passed("the runtime stopped")
            try:
                with ReplicaExchange(await self.open(home, client), client) as exchange:
                    await exchange.send(response, headers)
                    refusal = await exchange.receive()
                error = refusal.error if isinstance(refusal, Failure) else None
            except ReplicaGone as gone:
                error = errors.home_gone(gone, *QUESTION_GONE)
            except RpcError as failure:
                error = failure
            finally:
                self._answering.remove(response.id)
                memory.give_back(size)
                report(error)

        memory, size = client.shares.memory, memory_for(size_of_answer(answer_of(response)))
        if response.id in self._answering:  # Only the first answer counts.
            report(None)
        elif memory.take(size):
            self._answering.add(response.id)
            self._scheduler.spawn(send)
        else:
            report(errors.share_used(errors.MEMORY))

    def hung_up(self, request: ClientRequest) -> None:
        self._hung_up.add(request)
        if exchange := self._exchanges.get(request):
            exchange.hang_up()

    def stop(self) -> None:
        for request, exchange in list(self._exchanges.items()):
            request.answer(exchange.interrupted("the runtime stopped"))

    @contextmanager
    def _exchange_for(
        self, request: ClientRequest, stream: ReplicaStream
    ) -> Iterator[ReplicaExchange]:
        with ReplicaExchange(stream, request.client) as exchange:
            self._exchanges[request] = exchange
            if request in self._hung_up:
                exchange.hang_up()
            try:
                yield exchange
            finally:
                del self._exchanges[request]

    def _emit(self, request: ClientRequest, message: Request | Notification, home: str) -> None:
        client = request.client
        if request.emit(message):
            return
        if isinstance(message, Notification):
            if message.method == LOG_MESSAGE:
                client.emit_log(message)
        elif not client.emit(message):
            error = errors.no_stream()
            self.pass_response(home, client, Failure(message.id, error), request.headers or {})


def _as_sent(request: ClientRequest) -> tuple[Request, Mapping[str, str]]:
    """A script's call goes as if the script's client had made it."""
    if not (parent := request.parent):
        return Request(request.id, request.method, request.params), request.headers or {}
    params = request.params | {"_meta": raw(request.meta)}
    name = wrap(read(params, "name", str) or "")
    return Request(_new_id(), request.method, params), (parent.headers or {}) | {"mcp-name": name}


def _new_id() -> str:
    """Return an id that none of the client's own requests has."""
    return secrets.token_hex(16)
