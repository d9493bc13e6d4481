"""The endpoint actor. It owns every client, session and unanswered request."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Final, TypeAlias, TypeVarTuple, assert_never

import attrs
import trio
from msgspec import Struct

from actors import errors
from actors.approvals import Approvals
from actors.audit import AuditLog
from actors.catalog import Catalog, CatalogChanged
from actors.connection import (
    ChannelNotification,
    InputRequest,
    InputRequestCancelled,
    OwnerLeft,
    Pool,
    RootsChanged,
    ServerMessage,
)
from actors.kernel import Actor, Busy, Handle, Reply, Stopped
from actors.permissions import Policy
from actors.principal import LOCAL, Principal
from transports.http.listener import ClientConnection, HttpResponse, serve_http
from transports.http.parser import HttpRequest
from transports.jsonrpc import (
    INTERNAL_ERROR,
    INVALID_REQUEST,
    Failure,
    Notification,
    Response,
    RpcError,
    read_id,
)
from transports.link import Incoming, Link, LinkClosed
from transports.protocol import LIST_FLAGS, TARGET_KEYS

from . import eras, methods
from .client import Client, Heard
from .client_lifetimes import ClientLifetimes
from .forwarding import ForwardedRequest, Settled
from .http.routes import HttpError
from .http.streamable import StreamableHttp
from .input_requests import InputRequests
from .link_sessions import LinkSession
from .request import ClientRequest
from .result_pages import ResultPages
from .settings import EndpointSettings
from .subscriptions import Announce, Subscriptions
from .views import View

logger = logging.getLogger(__name__)

Args = TypeVarTuple("Args")

TICK: Final = 5.0
# A client that closes its input, as a shell pipeline does, still gets answers for this long.
PARTING_GRACE: Final = 3.0


class _FromLink(Struct, frozen=True):
    front: LinkSession
    message: Incoming


class _FromHttp(Struct, frozen=True):
    request: HttpRequest
    response: HttpResponse


@attrs.frozen
class _Left:
    client: Client


@attrs.frozen
class _Disconnected:
    peer: ClientConnection


@attrs.frozen
class _Resume:
    exchange: ClientRequest
    step: Callable[[], None]


@attrs.frozen
class Reconfigure:
    settings: EndpointSettings
    reply: Reply[None]


@attrs.frozen
class _Tick:
    pass


EndpointMessage: TypeAlias = (
    _FromLink
    | _FromHttp
    | _Left
    | _Disconnected
    | _Resume
    | _Tick
    | Settled
    | Heard
    | CatalogChanged
    | Announce
    | ChannelNotification
    | Reconfigure
)


class Endpoint(Actor[EndpointMessage], Handle[EndpointMessage]):
    def __init__(
        self,
        pool: Pool,
        catalog: Catalog,
        approvals: Approvals,
        audit_log: AuditLog,
        settings: EndpointSettings,
    ) -> None:
        Handle.__init__(self, "endpoint")
        Actor.__init__(self, self.mailbox)
        self.pool = pool
        self.catalog = catalog
        self.settings = settings
        self.configured_at = trio.current_time()
        self.was_ready = self.draining = False
        self.result_pages = ResultPages()
        self.indexing = trio.CapacityLimiter(1)
        self.relays: set[ForwardedRequest] = set()
        self.announcer = Subscriptions(self)
        self.input_requests = InputRequests()
        self.approvals = approvals
        self.audit_log = audit_log
        self.lifetimes = ClientLifetimes()
        self._views: dict[str, View] = {}
        self._http = StreamableHttp(self)
        self._waiting: set[ClientRequest] = set()

    # The tasks that bring clients' messages in. They run in their caller's nursery.

    async def serve_link(self, link: Link, *, native: bool = False) -> None:
        """Serve one client until it leaves."""
        front = LinkSession(self, link, native=native)
        try:
            with suppress(LinkClosed):
                while True:
                    # No offer: a link gives one read a turn, and each turn empties the mailbox.
                    self.mailbox.post(_FromLink(front, await link.receive()))
            with trio.move_on_after(PARTING_GRACE):
                await self._answered(front.client)
        finally:
            self.mailbox.post(_Left(front.client))

    async def _answered(self, client: Client) -> None:
        while True:
            await trio.sleep(0.01)
            if all(map(self.announcer.is_listening, client.exchanges.values())):
                return

    async def drain(self) -> None:
        """Refuse new calls, and wait until those in flight have been answered."""
        self.draining = True
        while self.relays or self._waiting:  # noqa: ASYNC110 - An event would cost every call.
            await trio.sleep(0.05)
        await trio.sleep(0.05)  # For the last answers to leave.

    async def serve_http(self, listeners: Sequence[trio.abc.Listener[trio.abc.Stream]]) -> None:
        await serve_http(listeners, self)

    def requested(self, request: HttpRequest, response: HttpResponse) -> None:
        try:
            self.mailbox.offer(_FromHttp(request, response))
        except (Busy, Stopped):
            HttpError(503, errors.busy("The endpoint")).send(response)

    def disconnected(self, peer: ClientConnection) -> None:
        self.mailbox.post(_Disconnected(peer))

    # The actor itself.

    def after(self, delay: float, message: EndpointMessage) -> None:
        self._scheduler.call_later(delay, partial(self.mailbox.post, message))

    def started(self) -> None:
        self.after(TICK, _Tick())

    def create_actor(self) -> "Endpoint":
        return self

    def stopped(self, *, crashed: bool) -> None:
        self.announcer.stop()
        for exchange in list(self._waiting):
            exchange.answer(errors.busy("The endpoint"))
        self._waiting.clear()
        while self.relays:
            self.relays.pop().abort()
        self.input_requests.stop()

    def handle(self, message: EndpointMessage) -> None:
        match message:
            case Settled():
                message.relay.settled(message.result)
            case _FromLink():
                message.front.receive(message.message)
            case _FromHttp():
                self._http.requested(message.request, message.response)
            case Heard():
                message.by(message.news)
            case _Resume():
                self._waiting.discard(message.exchange)
                self.proceed(message.exchange, message.step)
            case _Left():
                self.part(message.client)
                self.input_requests.abandon(message.client)
            case _Disconnected():
                self._http.disconnected(message.peer)
            case CatalogChanged():
                self.announcer.changed(message.capability)
            case ChannelNotification():
                self.announcer.push(message)
            case Reconfigure():
                self._reconfigure(message.settings)
                message.reply.succeed(None)
            case Announce():
                self.announcer.announce()
            case _Tick():
                self._http.tick()
                self.input_requests.expire()
                self.result_pages.expire()
                self.lifetimes.expire(self.settings.session_timeout, self.settings.max_sessions)
                self.after(TICK, message)
            case _:
                assert_never(message)

    def _reconfigure(self, settings: EndpointSettings) -> None:
        before, self.settings = self.settings, settings
        self.configured_at = trio.current_time()
        self._views.clear()
        self._http.reconfigure(before)
        for subscription in self.announcer.subscriptions:
            subscription.follow_server()
        if settings != before:
            for capability in LIST_FLAGS:
                self.announcer.changed(capability)

    # For its own parts: the fronts, the method handlers and the relays.

    @property
    def local_view(self) -> View:
        return self.view_for(LOCAL)

    def view(self, client: Client) -> View:
        return self._views.get(client.principal.name) or self.view_for(client.principal)

    def view_for(self, who: Principal) -> View:
        if (view := self._views.get(name := who.name)) is None:
            policy = self.settings.policies.get(name) or Policy(servers=frozenset())
            view = self._views[name] = View(self.catalog, policy)
        return view

    def begin(self, exchange: ClientRequest) -> None:
        id, exchanges = exchange.request.id, exchange.client.exchanges
        if id in exchanges:
            error = RpcError(INVALID_REQUEST, "A request with this id is still in progress.")
            return exchange.responder.finish(Failure(id, error))
        exchanges[id] = exchange
        if len(self.relays) + len(self._waiting) >= self.settings.max_calls:
            return exchange.answer(errors.busy("The endpoint"))
        if (
            self.draining
            and exchange.request.method in TARGET_KEYS
            and "requestState" not in exchange.request.params
        ):
            return exchange.answer(errors.busy("The runtime is stopping, and"))
        self.proceed(exchange, methods.dispatch, self, exchange)

    def proceed(self, exchange: ClientRequest, step: Callable[[*Args], None], *args: *Args) -> None:
        if exchange.done:
            return
        try:
            step(*args)
        except RpcError as error:
            exchange.answer(error)
        except Exception:  # One odd request must not cost the other clients theirs.
            logger.exception("A %s request failed", exchange.request.method[:100])
            exchange.answer(RpcError(INTERNAL_ERROR, "Internal error; see the runtime's log."))

    def once(
        self,
        ready: Callable[[], bool],
        deadline: float,
        exchange: ClientRequest,
        step: Callable[[], None],
    ) -> None:
        """Take the step when the catalog is ready, or at the deadline."""
        if ready() or deadline <= trio.current_time():
            step()
        else:
            self.after_waiting(
                partial(self.catalog.wait_until, lambda _: ready()), deadline, exchange, step
            )

    def after_waiting(
        self,
        wait: Callable[[], Awaitable[object]],
        deadline: float,
        exchange: ClientRequest,
        step: Callable[[], None],
    ) -> None:
        scope = trio.CancelScope(deadline=deadline)

        async def wait_and_resume() -> None:
            next_step = step
            try:
                with scope:
                    await wait()
            except RpcError as error:
                next_step = partial(exchange.answer, error)
            except (Busy, Stopped):
                next_step = partial(exchange.answer, errors.busy("The server"))
            self.mailbox.post(_Resume(exchange, next_step))

        exchange.on_cancel = scope.cancel
        self._waiting.add(exchange)
        self._scheduler.spawn(wait_and_resume)

    def told(self, client: Client, message: Notification | Response) -> None:
        if not isinstance(message, Notification):
            self.input_requests.answered(client, message)
        elif message.method == "notifications/cancelled":
            client.cancel(read_id(message.params, "requestId"))
        elif message.method == "notifications/roots/list_changed":
            for connection in client.isolating:
                connection.mailbox.post(RootsChanged(client.owner))

    def overhear(self, client: Client, news: ServerMessage) -> None:
        """Take what a server has for this client outside any request."""
        if isinstance(news, InputRequest):
            self.input_requests.ask_aside(client, news)
        elif isinstance(news, InputRequestCancelled):
            self.input_requests.withdraw(client, None, news.input_request)
        elif client.client_context and (
            news.method != "notifications/message" or eras.wants_log(client.client_context, news)
        ):
            client.emit(news)

    def part(self, client: Client) -> None:
        for exchange in list(client.exchanges.values()):
            exchange.cancel()
        for question in list(client.asked.values()):
            self.input_requests.withdraw(client, None, question)
        if client.side:
            client.side.finish(None)
        client.side = None
        if client.lifetime:
            client.lifetime.left.set()
        self.announcer.forget(client)
        for connection in client.isolating:
            connection.mailbox.post(OwnerLeft(client.owner))
