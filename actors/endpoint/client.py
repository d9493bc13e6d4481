"""A client of the endpoint: a legacy session, a link, or one HTTP connection of a modern client."""

from typing import Final, Protocol

import attrs

from actors.connection import ClientContext, Connection, Owner
from actors.permissions import ClientLifetime
from actors.principal import Principal
from transports.jsonrpc import Id, Notification, Request, Response

from . import eras

MAX_UNDELIVERED: Final = 1000


class Responder(Protocol):
    """The way back to a client for one request."""

    def emit(self, message: Notification | Request, /) -> bool:
        """Send something ahead of the response. Return whether it can reach the client."""

    def finish(self, response: Response | None, /) -> None:
        """Send the response. With None, the request was cancelled and gets none."""


class Cancellable(Protocol):
    def cancel(self) -> None: ...


@attrs.define(eq=False, kw_only=True)
class Client:
    principal: Principal
    owner: Owner = attrs.field(init=False)  # How connections know it.
    # The connections that hold a link for it alone. None if its links belong to its principal.
    isolated_on: set[Connection] | None
    lifetime: ClientLifetime | None  # None for a mere connection.
    context: ClientContext | None = None  # Set by `initialize`.
    stream: Responder | None = None  # For messages that belong to no request.
    requests: dict[Id, Cancellable] = attrs.field(factory=dict)  # Whose responses it awaits.
    _undelivered: dict[str, Notification] = attrs.field(factory=dict)

    def emit(self, message: Notification | Request) -> bool:
        return self.stream is not None and self.stream.emit(message)

    def relay(self, notification: Notification) -> None:
        """Pass on a server's notification outside any request, as only the legacy era allows."""
        is_log = notification.method == "notifications/message"
        if self.context and (not is_log or eras.wants_log(self.context, notification)):
            self.emit(notification)

    def notify(self, topic: str, notification: Notification) -> None:
        """Send a notification. With no stream open, keep the latest of each topic for the next."""
        if not self.emit(notification) and len(self._undelivered) < MAX_UNDELIVERED:
            self._undelivered[topic] = notification

    def replace_stream(self, stream: Responder | None) -> None:
        if self.stream:
            self.stream.finish(None)
        self.stream = stream
        undelivered, self._undelivered = self._undelivered, {}
        for topic, notification in undelivered.items():
            self.notify(topic, notification)
