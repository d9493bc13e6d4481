"""A client of the endpoint: a legacy session, a link, or one HTTP connection of a modern client."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Final, Protocol

import attrs

from actors.connection import ClientContext, Connection, InputRequest, Owner, ServerMessage
from actors.permissions import ClientLifetime
from actors.principal import LOCAL, Principal
from transports.jsonrpc import Id, Notification, Request, Response

if TYPE_CHECKING:
    from .actor import Endpoint
    from .request import ClientRequest

_MAX_OWED: Final = 1000


class Responder(Protocol):
    """The way back for one request."""

    def emit(self, message: Notification | Request, /) -> bool:
        """Send something ahead of the response. False if it cannot reach the client."""

    def finish(self, response: Response | None, /) -> None:
        """None: the request was cancelled, and gets no response."""


@attrs.frozen
class Heard:
    by: Callable[[ServerMessage], None]
    news: ServerMessage


@attrs.define(eq=False)
class Client:
    endpoint: "Endpoint"
    principal: Principal = LOCAL
    client_context: ClientContext | None = None  # Set by `initialize`.
    side: Responder | None = None  # For what belongs to no request.
    exchanges: dict[Id, "ClientRequest"] = attrs.field(factory=dict)
    asked: dict[Id | None, InputRequest] = attrs.field(factory=dict)
    subscriptions: dict[str, Callable[[], None]] = attrs.field(factory=dict)  # How to end each.
    isolating: set[Connection] = attrs.field(factory=set)  # Those that hold a link for it alone.
    stands_for: "Client | None" = None  # The named client whose connection this is.
    lifetime: ClientLifetime | None = attrs.field(
        factory=ClientLifetime
    )  # None for a mere connection.
    _owed: dict[str, Notification] = attrs.field(factory=dict)

    _owner: Owner | None = None

    @property
    def owner(self) -> Owner:
        client = self.stands_for or self
        client._owner = client._owner or Owner(client.principal, client.hear)
        return client._owner

    def hear(self, news: ServerMessage) -> None:
        self.endpoint.mailbox.post(Heard(lambda news: self.endpoint.overhear(self, news), news))

    def cancel(self, id: Id | None) -> None:
        if id is not None and (exchange := self.exchanges.get(id)):
            exchange.cancel()

    def emit(self, message: Notification | Request) -> bool:
        return self.side is not None and self.side.emit(message)

    def tell(self, topic: str, notification: Notification) -> None:
        """A client with no stream open hears the latest of each topic when it opens one."""
        if not self.emit(notification) and len(self._owed) < _MAX_OWED:
            self._owed[topic] = notification

    def catch_up(self) -> None:
        owed, self._owed = self._owed, {}
        for topic, notification in owed.items():
            self.tell(topic, notification)
