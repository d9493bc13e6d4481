"""Forwarding: sending a client's request to a server's connection, and getting the response."""

from collections.abc import Callable, Mapping
from functools import partial

import outcome
import trio

from actors import errors
from actors.connection import (
    Call,
    Cancel,
    Connection,
    Pool,
    ServerMessage,
    ServerSpec,
    Subscribe,
)
from actors.kernel import Busy, Reply, Scheduler, Stopped
from transports.jsonrpc import Fields, Notification, RpcError, without
from transports.protocol import PROGRESS

from . import eras
from .client import Client
from .input_requests import InputRequests
from .recipients import make_recipient
from .request import ClientRequest


def offer(pool: Pool, server: str, message: Call | Subscribe, client: Client) -> Connection:
    """Offer a client's work to a server's connection, and return that. Raises RpcError."""
    if (connection := pool.get(server)) is None:
        raise errors.unavailable(server, "it was removed")
    try:
        connection.mailbox.offer(message)
    except Busy:
        raise errors.busy(f"Server {server}") from None
    except Stopped:
        raise connection.stopped_error() from None
    if connection.spec.isolated and client.isolated_on is not None:
        client.isolated_on.add(connection)
    return connection


class ForwardedRequest:
    """A client's request at a server. It is sent once more for each round of input."""

    spec: ServerSpec  # Of the connection that it was last sent to.
    response: Fields | RpcError  # The latest.

    def __init__(
        self,
        scheduler: Scheduler,
        pool: Pool,
        input_requests: InputRequests,
        request: ClientRequest,
        server: str,
        headers: Mapping[str, str] | None,
        caller: object,
    ) -> None:
        self._scheduler = scheduler
        self._pool = pool
        self._input_requests = input_requests
        self.request = request
        self.server = server
        self._headers = headers
        self._caller = caller
        self._owner = request.client.owner  # A retry may come on another connection.
        self._in_flight: tuple[Connection, Call] | None = None
        self._waiter: Callable[[], object] | None = None

    @property
    def is_in_flight(self) -> bool:
        return self._in_flight is not None

    def send(self, params: Fields) -> None:
        """Raises RpcError."""
        request, scheduler = self.request, self._scheduler
        if request.status.has_ended:  # Its task was already awake, and so missed the cancellation.
            raise errors.cancelled()
        self.params = params
        call = Call(
            method=request.method,
            params=params,
            meta=request.meta and without(request.meta, *eras.ENVELOPE_KEYS),
            client_context=request.client_context,
            recipient=make_recipient(scheduler, self._from_server),
            owner=self._owner,
            wants_progress="progressToken" in request.meta,
            headers=self._headers,
            caller=self._caller,
            reply=Reply(scheduler.via_mailbox(self._responded)),
        )
        connection = offer(self._pool, self.server, call, request.client)
        self.spec, self._in_flight = connection.spec, (connection, call)

    def on_response(self, action: Callable[[], object]) -> None:
        """Wait for the response without a task."""
        self._waiter = action

    async def wait(self) -> None:
        """Wait for the response."""
        responded = trio.Event()
        self.on_response(responded.set)
        if self._in_flight or self.request.status.has_ended:  # Else it is here already.
            await responded.wait()

    def cancel(self) -> None:
        if self._in_flight:
            (connection, call), self._in_flight, self._waiter = self._in_flight, None, None
            connection.mailbox.post(Cancel(call))

    def _responded(self, result: outcome.Maybe[Fields]) -> None:
        if isinstance(result, outcome.Value):
            self.response = result.value
        elif isinstance(result.error, RpcError):
            self.response = result.error
        else:
            self.response = errors.unavailable(self.server, "the runtime stopped it")
        waiter, self._waiter, self._in_flight = self._waiter, None, None
        if waiter:
            waiter()

    def _from_server(self, message: ServerMessage) -> None:
        request = self.request
        if not isinstance(message, Notification):
            self._input_requests.receive(request, message)
        elif message.method == PROGRESS:
            if token := request.meta.get("progressToken"):
                params = message.params | {"progressToken": token}
                request.emit(Notification(message.method, params))
        elif eras.wants_log(request.client_context, message) and not request.emit(message):
            request.client.relay(message)


class Forwarder:
    def __init__(self, scheduler: Scheduler, pool: Pool, input_requests: InputRequests) -> None:
        self._create = partial(ForwardedRequest, scheduler, pool, input_requests)
        self._forwarded: dict[ClientRequest, ForwardedRequest] = {}

    def count_in_flight(self) -> int:
        return sum(each.is_in_flight for each in self._forwarded.values())

    def forward(
        self,
        request: ClientRequest,
        server: str,
        params: Fields,
        *,
        headers: Mapping[str, str] | None = None,
        caller: object = None,
    ) -> ForwardedRequest:
        """Send a request on with these params. Ending it cancels it there. Raises RpcError."""
        forwarded = self._create(request, server, headers, caller)
        forwarded.send(without(params, "_meta", "task"))  # We offer no tasks, so ask for none.
        self._forwarded[request] = forwarded
        request.when_ended(self._request_ended)
        return forwarded

    def stop(self) -> None:
        for request, forwarded in list(self._forwarded.items()):
            request.answer(errors.interrupted(forwarded.server, "the runtime stopped"))

    def _request_ended(self, request: ClientRequest) -> None:
        self._forwarded.pop(request).cancel()
