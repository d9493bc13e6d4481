"""Clients on a link: the one on stdio, and callers in this process."""

from typing import TYPE_CHECKING

import attrs

from actors.connection import ClientContext
from transports.decoder import Batch, Unreadable
from transports.jsonrpc import (
    Failure,
    Fields,
    Message,
    Notification,
    Request,
    Response,
    RpcError,
    members,
)
from transports.link import Incoming, Link, LinkClosed, Lost
from transports.protocol import LATEST_LEGACY_VERSION

from . import eras
from .batches import BatchResponder, check_batch
from .client import Client, Responder
from .request import ClientRequest

if TYPE_CHECKING:
    from .actor import Endpoint


@attrs.frozen
class LinkResponder:
    link: Link

    def emit(self, message: Notification | Request, /) -> bool:
        return not self.link.congested and self._send(message)

    def finish(self, response: Response | list[Response] | None, /) -> None:
        if response:
            self._send(response)

    def _send(self, message: Message | list[Response]) -> bool:
        try:
            self.link.send(message)
        except LinkClosed:
            return False
        return True


class LinkSession:
    def __init__(self, endpoint: "Endpoint", link: Link, *, native: bool) -> None:
        self._endpoint = endpoint
        self._native = native
        self._responder = LinkResponder(link)
        self.client = Client(endpoint, side=self._responder)

    def receive(self, message: Incoming) -> None:
        match message:
            case Request():
                self._requested(message, self._responder)
            case Unreadable():
                self._responder.finish(Failure(message.id, message.error))
            case Batch():
                self._batched(message)
            case Lost():
                pass
            case _:
                self._endpoint.told(self.client, message)

    def _batched(self, batch: Batch) -> None:
        try:
            check_batch(self.client)
        except RpcError as error:
            return self._responder.finish(Failure(None, error))
        BatchResponder(self._responder.emit, self._responder.finish).take(self.client, batch)

    def _requested(self, request: Request, responder: Responder) -> None:
        meta = members(request.params, "_meta")
        try:
            client_context = self._terms(request, meta)
        except RpcError as error:
            return responder.finish(Failure(request.id, error))
        self._endpoint.begin(ClientRequest(self.client, request, meta, client_context, responder))

    def _terms(self, request: Request, meta: Fields) -> ClientContext:
        modern = self._endpoint.settings.modern
        if modern and eras.claims_modern(meta):
            return eras.modern_context(meta)
        if request.method == "initialize":
            self.client.client_context = attrs.evolve(
                eras.legacy_context(request.params), native=self._native
            )
        if self.client.client_context:
            return self.client.client_context
        if request.method == "ping" or not modern:
            return ClientContext(LATEST_LEGACY_VERSION)
        return eras.modern_context(meta)
