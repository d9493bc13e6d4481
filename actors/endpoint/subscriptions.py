"""Telling clients of changes to lists and to resources, in each era's way."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Final

import attrs
import outcome
import trio

from actors import errors
from actors.connection import Cancel, ChannelNotification, Connection, ServerMessage, Subscribe
from actors.kernel import Reply
from transports.jsonrpc import INVALID_PARAMS, Fields, Notification, RpcError, pack, read, without
from transports.protocol import LIST_FLAGS, SUBSCRIPTION_ID

from .client import Client, Heard
from .forwarding import connection_to, offer
from .request import ClientRequest

if TYPE_CHECKING:
    from .actor import Endpoint

# Changes this close together are announced as one.
DAMPING: Final = 0.1
MAX_SUBSCRIPTIONS: Final = 10_000
# A server that is slower than this to take a subscription is assumed to be about to.
_CONFIRMATION_WAIT: Final = 5.0
_UPDATED: Final = "notifications/resources/updated"


@attrs.frozen
class Announce:
    pass


class _Subscription:
    """One client's interest in one resource."""

    def __init__(
        self,
        exchange: ClientRequest,
        uri: str,
        route: tuple[str, str],
        deliver: Callable[[Fields], object],
    ) -> None:
        self._endpoint = exchange.client.endpoint
        self._client = exchange.client
        self._server, self._original = route
        self._terms = exchange.client_context
        self._is_alias = uri != self._original
        self._deliver = deliver
        self._ended = False
        self.settled = trio.Event()
        self.error: BaseException | None = None
        self._start()
        self._endpoint.announcer.subscriptions.add(self)

    def follow_server(self) -> None:
        """A reload may have given it another connection."""
        if self._endpoint.pool.get(self._server) not in (None, self._connection):
            with suppress(RpcError):
                self._start()

    def _start(self) -> None:
        self._connection: Connection = connection_to(self._endpoint, self._server)
        self._watch = Subscribe(
            uri=self._original,
            recipient=self.hear,
            owner=self._client.owner,
            client_context=self._terms,
            reply=Reply(self._settle),
        )
        offer(self._connection, self._watch, self._client)

    def hear(self, news: ServerMessage) -> None:
        self._endpoint.mailbox.post(Heard(self._pass_on, news))

    def end(self) -> None:
        self._ended = True
        self._endpoint.announcer.subscriptions.discard(self)
        self._connection.mailbox.post(Cancel(self._watch))

    def _settle(self, result: outcome.Maybe[None]) -> None:
        self.error = result.error if isinstance(result, outcome.Error) else None
        self.settled.set()

    def _pass_on(self, news: ServerMessage) -> None:
        view = self._endpoint.view(self._client)
        if isinstance(news, Notification) and not self._ended and view.sees(self._server):
            params = without(news.params, "_meta")
            self._deliver(view.uris.with_alias(self._server, params) if self._is_alias else params)


class Subscriptions:
    def __init__(self, endpoint: "Endpoint") -> None:
        self._endpoint = endpoint
        self._changed: set[str] = set()
        self._listeners: dict[ClientRequest, set[str]] = {}
        # Legacy clients that have read a list. The others have nothing to bring up to date.
        self._readers: set[Client] = set()
        self.subscriptions: set[_Subscription] = set()
        self._sessions: set[Client] = set()

    def opened(self, client: Client) -> None:
        if client.client_context:
            self._sessions.add(client)

    def push(self, pushed: ChannelNotification) -> None:
        for client in self._sessions:
            if self._endpoint.view(client).sees(pushed.server):
                client.emit(pushed.notification)

    def listed(self, client: Client) -> None:
        if client.client_context:
            self._readers.add(client)

    def subscribe(self, exchange: ClientRequest, uri: str, route: tuple[str, str]) -> None:
        """For a legacy client."""
        client = exchange.client
        if uri in client.subscriptions:
            return exchange.answer({})
        if len(client.subscriptions) >= MAX_SUBSCRIPTIONS:
            raise _too_many()
        subscription = _Subscription(
            exchange, uri, route, lambda params: client.tell(uri, Notification(_UPDATED, params))
        )
        client.subscriptions[uri] = subscription.end

        def answer() -> None:
            if (error := subscription.error) is not None:
                self.unsubscribe(client, uri)
                raise error if isinstance(error, RpcError) else errors.cancelled()
            exchange.answer({})

        deadline = trio.current_time() + _CONFIRMATION_WAIT
        self._endpoint.after_waiting(subscription.settled.wait, deadline, exchange, answer)

    def unsubscribe(self, client: Client, uri: str) -> None:
        if end := client.subscriptions.pop(uri, None):
            end()

    def listen(
        self, exchange: ClientRequest, wanted: Fields, routes: dict[str, tuple[str, str]]
    ) -> None:
        """For a modern client."""
        if len(routes) > MAX_SUBSCRIPTIONS:
            raise _too_many()
        subscriptions: dict[str, _Subscription] = {}
        lists = {each for each, flag in LIST_FLAGS.items() if read(wanted, flag, bool)}

        def deliver(params: Fields) -> None:
            if exchange in self._listeners:
                _tell(exchange, _UPDATED, params)

        def end() -> None:
            self._listeners.pop(exchange, None)
            for each in subscriptions.values():
                each.end()

        async def confirmed() -> None:
            for each in subscriptions.values():
                await each.settled.wait()

        def acknowledge() -> None:
            accepted: dict[str, object] = {LIST_FLAGS[each]: True for each in sorted(lists)}
            if uris := [uri for uri, each in subscriptions.items() if each.error is None]:
                accepted["resourceSubscriptions"] = uris
            acknowledgement = pack({"notifications": accepted})
            if not _tell(exchange, "notifications/subscriptions/acknowledged", acknowledgement):
                raise RpcError(
                    INVALID_PARAMS, "subscriptions/listen must accept text/event-stream."
                )
            self._listeners[exchange] = lists

        exchange.at_end(end)
        for uri, route in routes.items():
            subscriptions[uri] = _Subscription(exchange, uri, route, deliver)
        if not subscriptions:
            return acknowledge()
        deadline = trio.current_time() + _CONFIRMATION_WAIT
        self._endpoint.after_waiting(confirmed, deadline, exchange, acknowledge)

    def is_listening(self, exchange: ClientRequest) -> bool:
        return exchange in self._listeners

    def changed(self, capability: str) -> None:
        if not self._changed:
            self._endpoint.after(DAMPING, Announce())
        self._changed.add(capability)

    def announce(self) -> None:
        changed, self._changed = self._changed, set()
        for capability in sorted(changed):
            method = f"notifications/{capability}/list_changed"
            for exchange, lists in self._listeners.items():
                if capability in lists:
                    _tell(exchange, method, {})
            for client in self._readers:
                client.tell(method, Notification(method, {}))

    def forget(self, client: Client) -> None:
        self._readers.discard(client)
        self._sessions.discard(client)
        for uri in list(client.subscriptions):
            self.unsubscribe(client, uri)

    def stop(self) -> None:
        self._changed.clear()
        for exchange in list(self._listeners):
            exchange.answer(_tag(exchange))


def _too_many() -> RpcError:
    return RpcError(INVALID_PARAMS, f"A client may watch up to {MAX_SUBSCRIPTIONS} resources.")


def _tag(exchange: ClientRequest) -> Fields:
    return pack({"_meta": {SUBSCRIPTION_ID: exchange.request.id}})


def _tell(exchange: ClientRequest, method: str, params: Fields) -> bool:
    return exchange.emit(Notification(method, params | _tag(exchange)))
