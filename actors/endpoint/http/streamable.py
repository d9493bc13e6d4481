"""Streamable HTTP, for both eras on one path."""

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

import trio

from actors import errors
from actors.principal import LOCAL, Principal
from transports.decoder import Batch, Unreadable, decode
from transports.http.listener import ClientConnection, HttpResponse
from transports.http.mirrors import unwrap
from transports.http.parser import HttpRequest
from transports.jsonrpc import (
    Fields,
    Request,
    RpcError,
    members,
    pack,
    read,
)
from transports.protocol import HEADER_MISMATCH, LEGACY_VERSIONS, TARGET_KEYS, TRACE_KEYS

from .. import eras
from ..batches import BatchResponder, check_batch, wants_answer
from ..client import Client
from ..request import ClientRequest
from ..settings import EndpointSettings
from .auth import KeysNotFetched
from .responder import EVENT_STREAM, MODERN_STATUSES, HttpResponder, accepts
from .routes import METHODS, HttpError, Routes
from .sessions import HttpSession, HttpSessions

if TYPE_CHECKING:
    from ..actor import Endpoint


class StreamableHttp:
    def __init__(self, endpoint: "Endpoint") -> None:
        self._endpoint = endpoint
        settings = endpoint.settings
        self._admission = Routes(endpoint)
        self._sessions = HttpSessions(settings, endpoint.part)
        self._responders: dict[ClientConnection, HttpResponder] = {}
        self._clients: dict[ClientConnection, Client] = {}
        self._named: WeakValueDictionary[Principal, Client] = WeakValueDictionary()

    def reconfigure(self, before: EndpointSettings) -> None:
        now = self._sessions.settings = self._endpoint.settings
        self._admission = Routes(self._endpoint)
        revoked = cache(lambda name: before.credentials_of(name) != now.credentials_of(name))
        self._endpoint.lifetimes.end(revoked)
        for session in self._sessions:
            if revoked(session.client.principal.name):
                self._sessions.end(session)
        for peer, client in list(self._clients.items()):
            if revoked(client.principal.name):
                self._endpoint.part(self._clients.pop(peer))

    def requested(self, request: HttpRequest, response: HttpResponse) -> None:
        try:
            if not (who := self._admission.admit(request, response)):
                return
            match request.method:
                case "POST":
                    self._post(request, response, who)
                case "GET" if "mcp-session-id" in request.headers:
                    self._open_side_stream(request, response, who)
                case "DELETE" if "mcp-session-id" in request.headers:
                    self._sessions.end(self._session(request, who))
                    response.send(200)
                case _:
                    response.headers["allow"] = METHODS
                    raise HttpError(405, "This is an MCP endpoint (Streamable HTTP). POST to it.")
        except HttpError as refusal:
            refusal.send(response)
        except KeysNotFetched:
            self._endpoint._scheduler.spawn(self._come_back, request, response)

    async def _come_back(self, request: HttpRequest, response: HttpResponse) -> None:
        await self._admission.authenticator.prepare()
        if not response.peer.gone:
            self._endpoint.requested(request, response)

    def disconnected(self, peer: ClientConnection) -> None:
        # A modern client cancels by hanging up. A legacy one's call goes on, once approved.
        if responder := self._responders.get(peer):
            exchange = responder.exchange
            responder.abandon()
            if exchange and exchange.approving:
                exchange.cancel()
        if client := self._clients.pop(peer, None):
            self._endpoint.part(client)

    def tick(self) -> None:
        now = trio.current_time()
        for responder in self._responders.values():
            responder.beat(now)
        self._sessions.expire()

    def _post(self, request: HttpRequest, response: HttpResponse, who: Principal) -> None:
        headers = request.headers
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise HttpError(415, "Send Content-Type: application/json.")
        if headers.get("content-encoding", "identity").lower() != "identity":
            raise HttpError(415, "Send the body uncompressed.")
        match message := decode(request.body):
            case Request():
                self._take_request(message, request, response, who)
            case Unreadable():
                raise HttpError(400, message.error, message.id)
            case Batch():
                self._take_batch(message, request, response, who)
            case _:
                if "mcp-session-id" in headers or not self._header_is_modern(headers):
                    self._endpoint.told(self._session(request, who).client, message)
                response.send(202)

    def _take_batch(
        self, batch: Batch, request: HttpRequest, response: HttpResponse, who: Principal
    ) -> None:
        session = self._session(request, who)
        try:
            check_batch(session.client)
        except RpcError as error:
            raise HttpError(400, error) from None
        if wants_answer(batch):
            responder = self._responder(request, response, session)
            BatchResponder(responder.emit, responder.finish).take(session.client, batch)
        else:
            BatchResponder(session.client.emit, lambda _: None).take(session.client, batch)
            response.send(202)

    def _take_request(
        self, message: Request, request: HttpRequest, response: HttpResponse, who: Principal
    ) -> None:
        meta, headers = members(message.params, "_meta"), request.headers
        if "traceparent" in headers and "traceparent" not in meta:
            meta = meta | pack({key: headers.get(key) for key in TRACE_KEYS})
        opening = message.method == "initialize"
        stateless = "mcp-session-id" not in headers and not opening
        try:
            if (self._endpoint.settings.modern and eras.claims_modern(meta)) or (
                stateless and self._header_is_modern(headers)
            ):
                _check_mirrors(message, meta, headers)
                client_context = eras.modern_context(meta)
                client = self._modern_client(response.peer, who)
                responder = self._responder(request, response, None)
                exchange = ClientRequest(client, message, meta, client_context, responder, headers)
            else:
                session = (
                    self._create(message, response, who) if opening else self._session(request, who)
                )
                assert session.client.client_context
                responder = self._responder(request, response, session)
                exchange = ClientRequest(
                    session.client, message, meta, session.client.client_context, responder
                )
        except RpcError as error:
            raise HttpError(400, error, message.id) from None
        except HttpError as refusal:
            raise HttpError(refusal.status, refusal.failure.error, message.id) from None
        responder.exchange = exchange
        self._endpoint.begin(exchange)

    def _header_is_modern(self, headers: Mapping[str, str]) -> bool:
        version = headers.get("mcp-protocol-version")
        return self._endpoint.settings.modern and version not in (None, *LEGACY_VERSIONS)

    def _modern_client(self, peer: ClientConnection, who: Principal) -> Client:
        """Without a token, nothing but the connection tells one modern client from another."""
        client = self._clients.get(peer)
        if client is None or client.principal != who:
            if client:
                self._endpoint.part(client)
            client = self._clients[peer] = Client(self._endpoint, who, lifetime=None)
            if who is not LOCAL:
                client.stands_for = self._named.setdefault(who, Client(self._endpoint, who))
        return client

    def _create(self, initialize: Request, response: HttpResponse, who: Principal) -> HttpSession:
        session = self._sessions.create(
            Client(self._endpoint, who, eras.legacy_context(initialize.params))
        )
        if session is None:
            raise HttpError(503, errors.busy("The endpoint has no room for another session and"))
        response.headers["mcp-session-id"] = session.id
        return session

    def _session(self, request: HttpRequest, who: Principal) -> HttpSession:
        if (id := request.headers.get("mcp-session-id")) is None:
            raise HttpError(400, "Send `initialize` first, then its Mcp-Session-Id header.")
        if (session := self._sessions.find(id)) is None or session.client.principal != who:
            raise HttpError(404, "This session has ended. Send `initialize` to start another.")
        if request.headers.get("mcp-protocol-version", LEGACY_VERSIONS[0]) not in LEGACY_VERSIONS:
            raise HttpError(400, f"A session's protocol is one of {', '.join(LEGACY_VERSIONS)}.")
        return session

    def _open_side_stream(
        self, request: HttpRequest, response: HttpResponse, who: Principal
    ) -> None:
        if not accepts(_accept(request), EVENT_STREAM):
            raise HttpError(406, f"A GET must accept {EVENT_STREAM}.")
        session = self._session(request, who)
        responder = self._responder(request, response, session)
        responder.start()
        # The older stream is most likely dead, and its client has come to replace it.
        if session.client.side:
            session.client.side.finish(None)
        session.client.side = responder
        session.client.catch_up()

    def _responder(
        self, request: HttpRequest, response: HttpResponse, session: HttpSession | None
    ) -> HttpResponder:
        def ended(responder: HttpResponder) -> None:
            del self._responders[response.peer]
            if session:
                self._sessions.release(session)

        if session:
            self._sessions.hold(session)
        responder = HttpResponder(
            response, _accept(request), {} if session else MODERN_STATUSES, ended
        )
        self._responders[response.peer] = responder
        return responder


def _accept(request: HttpRequest) -> str:
    return request.headers.get("accept", "").lower() or "*/*"


def _check_mirrors(request: Request, meta: Fields, headers: Mapping[str, str]) -> None:
    """A proxy in front of us may have routed by these headers, so they must tell the truth."""
    said = {
        "MCP-Protocol-Version": (headers.get("mcp-protocol-version"), eras.check_envelope(meta)),
        "Mcp-Method": (headers.get("mcp-method"), request.method),
    }
    if (key := TARGET_KEYS.get(request.method)) and (name := read(request.params, key, str)):
        said["Mcp-Name"] = unwrap(headers.get("mcp-name")), name
    for header, (given, wanted) in said.items():
        if given != wanted:
            raise RpcError(HEADER_MISMATCH, f"The {header} header does not match the body.")
